//! The MachinePool controller. The provider scales and replaces the instances, and this controller
//! matches them to Nodes.

mod machines;
mod nodes;
mod status;

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::reason;
use capyard_api::contract::ContractObject;
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_controller_util::cluster::is_unreachable_past_timeout;
use capyard_controller_util::ownership::{delete_all, ensure_cluster_metadata};
use capyard_runtime::{Access, Controller, ReconcileContext, ReconcileError, ReconcileResult};

use crate::node_deletion::should_abandon_node_deletion;
use crate::provider_objects::{adopt_provider_object, delete_provider_object};

pub(crate) struct MachinePoolReconciler;

impl Controller for MachinePoolReconciler {
    type Object = MachinePool;
    type Output = ();

    fn declare_access(&self) -> Access {
        let access = Access::default().adopt::<MachinePool>().manage::<Machine>();
        access
            .manage_providers()
            .read::<Secret>()
            .watch_with_predicate::<Cluster>()
    }

    fn reconcile(
        &self,
        pool: &MachinePool,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let cluster = cx.get::<Cluster>(pool.namespace(), &pool.spec.cluster_name)?;
        cx.ensure_not_paused(cluster.as_deref(), pool)?;
        if pool.is_deleting() {
            return reconcile_delete(pool, cluster.as_deref(), cx);
        }
        let cluster = cx.get_required::<Cluster>(pool.namespace(), &pool.spec.cluster_name)?;
        ensure_cluster_metadata(cx, pool, &cluster, MachinePool::FINALIZER);
        let spec = &pool.spec.template.spec;
        let mut adopt = |reference| {
            adopt_provider_object(
                cx,
                pool,
                reference,
                cluster.name(),
                pool.to_controller_reference(),
            )
        };
        let config = spec.bootstrap.config_ref.as_ref().map(&mut adopt);
        let infrastructure = adopt(&spec.infrastructure_ref);
        let (config, infrastructure) = (config.transpose()?, infrastructure?);

        let provider_ids = get_provider_ids(pool, &infrastructure);
        cx.patch(pool, |pool| {
            if let Some(name) = config.as_deref().and_then(ContractObject::data_secret_name) {
                pool.spec.template.spec.bootstrap.data_secret_name = Some(name.into());
            }
            if let Some(ids) = &provider_ids {
                pool.spec.provider_ids = ids.clone();
            }
        });
        let machines_result = machines::reconcile_machines(pool, &cluster, &infrastructure, cx);
        if cluster.is_control_plane_initialized()
            && !machines_result
                .as_ref()
                .is_err_and(ReconcileError::is_incomplete)
        {
            nodes::initialize_nodes(
                pool,
                &cluster,
                provider_ids.as_ref().unwrap_or(&pool.spec.provider_ids),
                cx,
            )?;
            if let Some(ids) = &provider_ids {
                nodes::delete_stale_nodes(pool, &cluster, ids, cx)?;
            }
        }
        machines_result
    }

    fn update_status(
        &self,
        pool: &mut MachinePool,
        outcome: &ReconcileResult,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::update_status(pool, outcome, cx)
    }
}

/// Returns the provider IDs of the pool's instances, or `None` while the provider's list may be
/// incomplete. Nodes that are missing from the result get deleted.
fn get_provider_ids(pool: &MachinePool, infrastructure: &ContractObject) -> Option<Vec<String>> {
    let ids = infrastructure.provider_ids();
    let is_incomplete = ids.is_empty()
        && (pool.replicas() > 0 || infrastructure.get_replica_count("replicas") > Some(0));
    (infrastructure.is_provisioned() && !is_incomplete).then_some(ids)
}

/// Deletes the infrastructure pool before the Machines, because the provider would replace a
/// deleted Machine and may need the Machines to drain their Nodes.
fn reconcile_delete(
    pool: &MachinePool,
    cluster: Option<&Cluster>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = &pool.spec.template.spec;
    delete_provider_object(
        cx,
        pool,
        Some(&spec.infrastructure_ref),
        reason::WAITING_FOR_INFRASTRUCTURE_DELETION,
    )?;
    let machines = cx.list_owned::<Machine>(pool)?;
    delete_all(cx, &machines, "Deleting")?;
    delete_provider_object(
        cx,
        pool,
        spec.bootstrap.config_ref.as_ref(),
        "WaitingForBootstrapDeletion",
    )?;
    // A MachinePool has no status field for the start of this step.
    let is_node_deletion_abandoned =
        should_abandon_node_deletion(pool, pool.metadata.deletion_timestamp, &spec.deletion, cx);
    if let Some(cluster) = cluster.filter(|cluster| {
        cluster.is_control_plane_initialized()
            && !cluster.is_deleting()
            && !is_node_deletion_abandoned
    }) {
        match nodes::delete_stale_nodes(pool, cluster, &[], cx) {
            Err(ReconcileError::Unreachable(_)) if is_unreachable_past_timeout(cluster, cx) => {}
            outcome => outcome?,
        }
    }
    cx.remove_finalizer(pool, MachinePool::FINALIZER);
    Ok(())
}
