//! Initializes and deletes the Nodes of a MachinePool.

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::builtin::Node;
use capyard_api::names::UNINITIALIZED_TAINT;
use capyard_api::names::annotation::node as annotation;
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

/// Annotates the Nodes with `provider_ids` as the pool's, and removes their uninitialized taint.
pub(super) fn initialize_nodes(
    pool: &MachinePool,
    cluster: &Cluster,
    provider_ids: &[String],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let (workload, kind) = (cx.get_workload_cluster(cluster)?, MachinePool::KIND.name);
    let annotations = [
        (annotation::CLUSTER_NAME, cluster.name()),
        (annotation::CLUSTER_NAMESPACE, pool.namespace()),
        (annotation::OWNER_KIND, &kind),
        (annotation::OWNER_NAME, pool.name()),
        (annotation::LISTED_BY, pool.name()),
    ];
    for node in list_nodes_by_provider_id(cluster, provider_ids, cx)? {
        workload.patch(cx, node.as_ref(), |node| {
            node.metadata
                .annotations
                .extend(annotations.map(|(key, value)| (key.into(), value.into())));
            node.spec
                .taints
                .retain(|taint| taint.key != UNINITIALIZED_TAINT);
        });
    }
    Ok(())
}

/// Deletes each Node whose provider ID the pool once listed and `provider_ids` lacks. A Node that
/// has a Machine is left to the Machine controller.
pub(super) fn delete_stale_nodes(
    pool: &MachinePool,
    cluster: &Cluster,
    provider_ids: &[String],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let (workload, machines) = (
        cx.get_workload_cluster(cluster)?,
        cx.list_by_cluster::<Machine>(cluster)?,
    );
    let retained_ids = BTreeSet::from_iter(
        provider_ids.iter().chain(
            machines
                .iter()
                .filter_map(|machine| machine.spec.provider_id.as_ref()),
        ),
    );
    for node in workload
        .list_nodes(cx)?
        .iter()
        .filter(|node| !retained_ids.contains(&node.spec.provider_id))
    {
        let was_listed = node.metadata.annotation(annotation::LISTED_BY) == Some(pool.name());
        if was_listed || pool.spec.provider_ids.contains(&node.spec.provider_id) {
            workload.delete(cx, node.as_ref());
        }
    }
    Ok(())
}

pub(super) fn list_nodes_by_provider_id(
    cluster: &Cluster,
    provider_ids: &[String],
    cx: &mut ReconcileContext,
) -> Result<Vec<Arc<Node>>, ReconcileError> {
    if provider_ids.is_empty() {
        return Ok(Vec::new());
    }
    let workload = cx.get_workload_cluster(cluster)?;
    provider_ids
        .iter()
        .filter_map(|id| workload.get_node_by_provider_id(cx, id).transpose())
        .collect()
}
