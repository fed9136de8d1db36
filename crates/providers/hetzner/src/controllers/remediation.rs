//! Reconciles HCloudRemediation: reboots the server of an unhealthy Machine, and has the Machine's
//! owner replace it if that fails.

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::NODE_HEALTHY;
use capyard_api::conversion::parse_duration_seconds;
use capyard_api::names::annotation::REMEDIATE_MACHINE;
use capyard_api::{Cluster, HasConditions, Machine, Resource};
use capyard_findings::Failure;
use capyard_provider_sdk::codes::PROVIDER_REFUSED;
use capyard_provider_sdk::remediation::phase::{DELETING_MACHINE, RUNNING, WAITING};
use capyard_provider_sdk::remediation::{REBOOT_FAILED_MESSAGE, request_owner_remediation};
use capyard_runtime::{
    Access, ActionKey, ActionState, Controller, ReconcileContext, ReconcileError,
};
use serde_json::Value;

use crate::api::{HCloudMachine, HCloudRemediation, HetznerCluster};
use crate::client::resources::Server;
use crate::client::{ClientPool, MutationRequest};
use crate::controllers::scope::ClusterScope;
use crate::controllers::servers::find_server;

const SUCCEEDED: &str = "Succeeded";

pub(crate) struct RemediationReconciler(pub ClientPool);

impl Controller for RemediationReconciler {
    type Object = HCloudRemediation;
    type Output = ();

    fn declare_access(&self) -> Access {
        let access = Access::default()
            .watch_with_predicate::<Cluster>()
            .watch_with_predicate::<HetznerCluster>()
            .read::<Secret>();
        access
            .patch::<Machine>()
            .patch_status::<Machine>()
            .patch_status::<HCloudMachine>()
    }

    fn reconcile(
        &self,
        remediation: &HCloudRemediation,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let machine = cx
            .get_owner::<Machine>(remediation)?
            .ok_or_else(|| ReconcileError::waiting("a Machine that owns this object"))?;
        let cluster =
            cx.get_required::<Cluster>(remediation.namespace(), &machine.spec.cluster_name)?;
        cx.ensure_not_paused(Some(&cluster), remediation)?;
        let strategy = &remediation.spec.strategy;
        let status = &remediation.status;
        let is_healthy = machine.conditions().is_true(NODE_HEALTHY);
        if machine.is_deleting()
            || remediation.is_deleting()
            || status.phase == SUCCEEDED && is_healthy
        {
            return Ok(());
        } else if [DELETING_MACHINE, SUCCEEDED].contains(&status.phase.as_str()) {
            return request_replacement(remediation, &machine, cx);
        }

        // A reboot cannot remediate a machine whose Node was deleted.
        if is_node_deleted(&machine, &cluster, cx)? {
            return request_replacement(remediation, &machine, cx);
        }

        if let Some(last_reboot_at) = status.last_remediated {
            // The timeout excludes any period in which the manager was not observing the Node.
            if !cx.has_elapsed_or_requeue(
                last_reboot_at.max(cx.observed_since()),
                parse_duration_seconds(&strategy.timeout).unwrap_or(0),
            ) {
                return Ok(());
            } else if is_healthy {
                cx.remove_annotation(machine.as_ref(), REMEDIATE_MACHINE);
                cx.patch_status(remediation, |remediation| {
                    remediation.status.phase = SUCCEEDED.into()
                });
                return Ok(());
            }
        }

        let object =
            cx.get::<HCloudMachine>(machine.namespace(), &machine.spec.infrastructure_ref.name)?;
        let Some(object) = object.filter(|object| {
            object.spec.provider_id.is_some() && status.retry_count < strategy.retry_limit
        }) else {
            return request_replacement(remediation, &machine, cx);
        };
        // The MachineHealthCheck deletes the remediation once the Node is healthy, so only the
        // HCloudMachine records the reboot of an earlier remediation.
        let previous_reboot_at = object
            .status
            .last_remediated_at
            .filter(|_| status.retry_count == 0);
        let cooldown_seconds = parse_duration_seconds(&strategy.cooldown).unwrap_or(0);
        let is_in_cooldown = previous_reboot_at
            .is_some_and(|reboot_at| !cx.has_elapsed_or_requeue(reboot_at, cooldown_seconds));
        let scope = ClusterScope::open_for_machine(&self.0, &cluster, &object, cx)?;
        let Some(server) = find_server(&scope, &object, cx)?.filter(|_| !is_in_cooldown) else {
            return request_replacement(remediation, &machine, cx);
        };

        // A powered-off server ignores the reboot signal.
        let action = if server.status == "off" {
            "poweron"
        } else {
            "reboot"
        };
        let key = format!(
            "hetzner/remediation/{}/{}",
            remediation.metadata.uid, status.retry_count
        );
        match cx.start_action(
            ActionKey::new(key),
            scope.build_mutation::<Server>(MutationRequest::start_action(
                &server,
                action,
                Value::Null,
            )),
        ) {
            ActionState::Failed(failure) if has_reboot_timed_out(remediation, &failure, cx) => {
                return request_replacement(remediation, &machine, cx);
            }
            progress => progress.or_wait("the server to be rebooted")?,
        }
        let now = Some(cx.now());
        let retry_count = status.retry_count + 1;
        cx.patch_status(remediation, |HCloudRemediation { status, .. }| {
            status.retry_count = retry_count;
            status.last_remediated = now;
            status.phase = if retry_count < strategy.retry_limit {
                RUNNING
            } else {
                WAITING
            }
            .into();
        });
        cx.patch_status(object.as_ref(), |object| {
            object.status.last_remediated_at = now
        });
        Ok(())
    }
}

/// Reads the Nodes of the workload cluster, because the MachineHealthCheck creates the remediation
/// before it updates the Machine's condition.
fn is_node_deleted(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let Some(node_name) = machine.node_name() else {
        return Ok(false);
    };
    match cx
        .get_workload_cluster(cluster)
        .and_then(|workload| workload.list_nodes(cx))
    {
        Ok(nodes) => Ok(nodes.iter().all(|node| node.name() != node_name)),
        Err(ReconcileError::CacheNotSynced) => Err(ReconcileError::CacheNotSynced),
        // An unreachable cluster is no evidence of a deletion.
        Err(_) => Ok(false),
    }
}

/// Whether the reboot request has kept failing for `strategy.timeout` per attempt. Project-wide
/// blockers, such as a rejected token or a rate limit, never time out.
fn has_reboot_timed_out(
    remediation: &HCloudRemediation,
    failure: &Failure,
    cx: &mut ReconcileContext,
) -> bool {
    let started_at = remediation
        .metadata
        .creation_timestamp
        .unwrap_or_default()
        .max(cx.observed_since());
    let attempt_count = i64::from(remediation.status.retry_count) + 1;
    let is_project_wide = match failure {
        Failure::Blocked(blocker) if blocker.code == PROVIDER_REFUSED => false,
        failure => matches!(failure, Failure::Blocked(_)),
    };
    !is_project_wide
        && cx.has_elapsed_or_requeue(
            started_at,
            parse_duration_seconds(&remediation.spec.strategy.timeout)
                .unwrap_or(0)
                .saturating_mul(attempt_count),
        )
}

fn request_replacement(
    remediation: &HCloudRemediation,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    cx.patch_status(remediation, |remediation| {
        remediation.status.phase = DELETING_MACHINE.into()
    });
    request_owner_remediation(machine, REBOOT_FAILED_MESSAGE, cx);
    Ok(())
}
