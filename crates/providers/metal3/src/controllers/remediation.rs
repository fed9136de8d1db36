//! The Metal3Remediation controller. It power-cycles an unhealthy Machine's host, and delegates
//! remediation to the Machine's owner if the Machine does not recover.
//!
//! While the host is powered off, its Node has the out-of-service taint, so that its pods and
//! volumes can move to other Nodes.

use std::sync::Arc;

use capyard_api::builtin::{Node, Secret, Taint};
use capyard_api::{Cluster, Machine, Resource};
use capyard_provider_sdk::remediation::phase::{DELETING_MACHINE, RUNNING, WAITING};
use capyard_provider_sdk::remediation::{REBOOT_FAILED_MESSAGE, request_owner_remediation};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, WorkloadCluster};

use super::host_claim::{
    build_remediation_annotation, get_claimed_host, remove_remediation_annotations,
};
use crate::api::{BareMetalHost, Metal3Machine, Metal3Remediation, annotation};

const FINALIZER: &str = "metal3remediation.infrastructure.cluster.x-k8s.io";
const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

const FAILED: &str = "Failed";

/// The maximum time that a host stays powered off while volumes are attached to its Node.
const VOLUME_DETACH_TIMEOUT_SECONDS: i64 = 60;

pub(crate) struct RemediationReconciler;

impl Controller for RemediationReconciler {
    type Object = Metal3Remediation;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default()
            .patch_status::<Machine>()
            .watch_with_predicate::<Metal3Machine>()
            .patch::<BareMetalHost>()
            .watch_with_predicate::<Cluster>()
            .read::<Secret>()
    }

    fn reconcile(
        &self,
        remediation: &Metal3Remediation,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(machine) = cx
            .get_owner::<Machine>(remediation)?
            .filter(|machine| !machine.is_deleting())
        else {
            cx.remove_finalizer(remediation, FINALIZER);
            return Ok(());
        };
        let cluster =
            cx.get_required::<Cluster>(remediation.namespace(), &machine.spec.cluster_name)?;
        cx.ensure_not_paused(Some(&cluster), remediation)?;
        let host = match cx
            .get::<Metal3Machine>(machine.namespace(), &machine.spec.infrastructure_ref.name)?
        {
            Some(metal3_machine) => get_claimed_host(&metal3_machine, cx)?,
            None => None,
        };
        let target = RemediationTarget {
            machine: &machine,
            cluster: &cluster,
        };

        let strategy = &remediation.spec.strategy;
        let status = &remediation.status;
        if let Some(host) = &host
            && (remediation.is_deleting()
                || status.phase == WAITING
                || status.phase == DELETING_MACHINE)
        {
            cx.patch(host.as_ref(), remove_remediation_annotations);
        }
        if remediation.is_deleting() {
            target.remove_out_of_service_taint(cx)?;
            cx.remove_finalizer(remediation, FINALIZER);
            return Ok(());
        }
        cx.add_finalizer(remediation, FINALIZER);
        let Some(host) =
            host.filter(|host| host.spec.specifies_os() && status.phase != DELETING_MACHINE)
        else {
            return delegate_to_owner(remediation, &machine, cx);
        };
        // The user set `spec.online` to false, so remediation must not power the host on.
        if !host.spec.online {
            cx.patch_status(remediation, |remediation| {
                remediation.status.phase = FAILED.into()
            });
            return Ok(());
        } else if host.spec.disable_power_off {
            return delegate_to_owner(remediation, &machine, cx);
        }

        // The timeout excludes any time during which the manager was not observing the Node.
        let now = cx.now();
        let timeout_seconds = strategy.timeout_seconds.unwrap_or(600);
        let has_timed_out = status.last_remediated.is_some_and(|since| {
            cx.has_elapsed_or_requeue(since.max(cx.observed_since()), timeout_seconds)
        });
        let (phase, retry_count) = match status.phase.as_str() {
            WAITING if has_timed_out && status.retry_count < strategy.retry_limit.unwrap_or(1) => {
                (RUNNING, status.retry_count + 1)
            }
            RUNNING | WAITING if has_timed_out => {
                cx.set_annotation(
                    host.as_ref(),
                    annotation::UNHEALTHY[0],
                    "capm3/UnhealthyNode",
                );
                return delegate_to_owner(remediation, &machine, cx);
            }
            WAITING if host.status.powered_on == Some(true) => {
                return target.remove_out_of_service_taint(cx);
            }
            WAITING => return Ok(()),
            RUNNING => {
                let key = build_remediation_annotation(&remediation.metadata.uid);
                cx.set_annotation(host.as_ref(), &key, r#"{"mode":"hard"}"#);
                if host.metadata.annotation(&key).is_none() || host.status.powered_on != Some(false)
                {
                    return Err(ReconcileError::waiting(format_args!(
                        "host {} to be powered off",
                        host.name()
                    )));
                }
                target.add_out_of_service_taint(cx)?;
                (WAITING, status.retry_count)
            }
            _ => (RUNNING, status.retry_count),
        };
        cx.patch_status(remediation, |Metal3Remediation { status, .. }| {
            status.phase = phase.into();
            status.retry_count = retry_count;
            status.last_remediated = Some(now);
        });
        Ok(())
    }
}

/// Asks the Machine's owner to replace it, because a reboot has failed or is impossible.
fn delegate_to_owner(
    remediation: &Metal3Remediation,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    cx.patch_status(remediation, |remediation| {
        remediation.status.phase = DELETING_MACHINE.into()
    });
    request_owner_remediation(machine, REBOOT_FAILED_MESSAGE, cx);
    Ok(())
}

struct RemediationTarget<'a> {
    machine: &'a Machine,
    cluster: &'a Cluster,
}

impl RemediationTarget<'_> {
    fn get_node(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Option<(WorkloadCluster, Arc<Node>)>, ReconcileError> {
        let Some(name) = self.machine.node_name() else {
            return Ok(None);
        };
        let workload = cx.get_workload_cluster(self.cluster)?;
        Ok(workload.get_node(cx, name)?.map(|node| (workload, node)))
    }

    /// Taints the Node and waits for its volumes to detach. Does nothing if the workload cluster is
    /// unreachable, because the cluster may need this host to be powered on again.
    fn add_out_of_service_taint(&self, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        let (workload, node) = match self.get_node(cx) {
            Ok(Some(found)) => found,
            Ok(None) | Err(ReconcileError::Unreachable(_)) => return Ok(()),
            Err(stop) => return Err(stop),
        };
        if let Some(taint) = node
            .spec
            .taints
            .iter()
            .find(|taint| taint.key == OUT_OF_SERVICE_TAINT)
        {
            let tainted_at = taint.time_added.unwrap_or_default();
            if node.status.volumes_attached.is_empty()
                || cx.has_elapsed_or_requeue(tainted_at, VOLUME_DETACH_TIMEOUT_SECONDS)
            {
                return Ok(());
            }
        } else {
            let taint = Taint {
                key: OUT_OF_SERVICE_TAINT.into(),
                value: Some("nodeshutdown".into()),
                effect: "NoExecute".into(),
                time_added: Some(cx.now()),
            };
            workload.patch(cx, node.as_ref(), |node| node.spec.taints.push(taint));
        }
        Err(ReconcileError::waiting("the Node's volumes to be detached"))
    }

    fn remove_out_of_service_taint(&self, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        if let Some((workload, node)) = self.get_node(cx)? {
            workload.patch(cx, node.as_ref(), |node| {
                node.spec
                    .taints
                    .retain(|taint| taint.key != OUT_OF_SERVICE_TAINT)
            });
        }
        Ok(())
    }
}
