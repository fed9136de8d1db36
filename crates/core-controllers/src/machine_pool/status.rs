//! Computes a MachinePool's status from its provider objects and Nodes.

use std::sync::Arc;

use capyard_api::builtin::Node;
use capyard_api::conditions::names::{self, reason};
use capyard_api::contract::ContractObject;
use capyard_api::{
    Cluster, Condition, ConditionStatus, KubernetesVersion, Machine, MachinePool, NodeRef,
    PoolNodeRef, PoolPhase, Resource,
};
use capyard_controller_util::cluster::is_unreachable_past_timeout;
use capyard_controller_util::replicas::{build_scaling_conditions, count_items, sum_versions};
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult};

use super::nodes;
use crate::diagnosis::{check_node, check_provider_object};
use crate::node_deletion::build_owner_deleting_condition;
use crate::provider_objects::{build_bootstrap_ready_condition, mirror_ready_condition};

pub(super) fn update_status(
    pool: &mut MachinePool,
    outcome: &ReconcileResult,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = pool.spec.template.spec.clone();
    let cluster = cx.get::<Cluster>(pool.namespace(), &pool.spec.cluster_name)?;
    let config = spec
        .bootstrap
        .config_ref
        .as_ref()
        .map(|reference| cx.get_provider_object(pool.namespace(), reference))
        .transpose()?
        .flatten();
    let infrastructure = cx.get_provider_object(pool.namespace(), &spec.infrastructure_ref)?;
    let is_node_state_known = match cluster.as_deref().map(|cluster| {
        (
            cluster,
            nodes::list_nodes_by_provider_id(cluster, &pool.spec.provider_ids, cx),
        )
    }) {
        Some((_, Ok(nodes))) => {
            update_node_counts(pool, &nodes, cx);
            true
        }
        Some((cluster, Err(ReconcileError::Unreachable(_)))) => {
            !is_unreachable_past_timeout(cluster, cx)
        }
        Some((_, Err(stop))) => return Err(stop),
        None => false,
    };

    let (has_data, initialization) = (
        spec.bootstrap.data_secret_name.is_some(),
        &mut pool.status.initialization,
    );
    let is_provisioned = initialization.infrastructure_provisioned == Some(true)
        || infrastructure
            .as_deref()
            .is_some_and(ContractObject::is_provisioned);
    initialization.bootstrap_data_secret_created = has_data.then_some(true);
    initialization.infrastructure_provisioned = is_provisioned.then_some(true);
    let listed_count = count_items(&pool.spec.provider_ids);
    let current = infrastructure
        .as_ref()
        .and_then(|infrastructure| infrastructure.get_replica_count("replicas"))
        .unwrap_or(listed_count);
    pool.status.replicas = Some(current);
    pool.status.phase = Some(compute_phase(pool, current));

    let error = outcome.as_ref().err();
    let deleting_condition = build_owner_deleting_condition(pool, outcome, cx);
    let conditions = [
        build_available_condition(pool, is_node_state_known),
        build_bootstrap_ready_condition(&spec.bootstrap, config.as_deref()),
        mirror_ready_condition(
            names::INFRASTRUCTURE_READY,
            &spec.infrastructure_ref,
            infrastructure.as_deref(),
            is_provisioned,
        ),
        Condition::from_bool(
            names::MACHINES_READY,
            pool.status.ready_replicas >= Some(current),
            reason::READY,
        ),
        build_rolling_out_condition(pool),
        deleting_condition,
    ];
    for condition in conditions.into_iter().chain(build_scaling_conditions(
        pool,
        current,
        pool.replicas(),
        error,
    )) {
        cx.set_condition(pool, condition);
    }
    if infrastructure
        .as_ref()
        .is_some_and(|infrastructure| infrastructure.machine_kind().is_some())
    {
        let condition = build_machines_up_to_date_condition(pool);
        cx.set_condition(pool, condition);
    } else {
        pool.status.conditions.remove(names::MACHINES_UP_TO_DATE);
    }

    let Some(cluster) =
        cluster.filter(|cluster| cluster.is_control_plane_initialized() && !pool.is_deleting())
    else {
        return Ok(());
    };
    for object in config
        .iter()
        .chain(infrastructure.iter().filter(|_| has_data))
    {
        check_provider_object(pool, object, cx)?;
    }
    // If the pool has Machines, each of them reports the blockers of its own Node.
    if infrastructure.is_some_and(|infrastructure| infrastructure.machine_kind().is_none()) {
        check_nodes(pool, &cluster, cx)
    } else {
        Ok(())
    }
}

/// Blocks on a Node that cannot become ready. Connection errors are reported on the Cluster
/// instead.
fn check_nodes(
    pool: &MachinePool,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let nodes =
        nodes::list_nodes_by_provider_id(cluster, &pool.spec.provider_ids, cx).unwrap_or_default();
    nodes
        .iter()
        .filter(|node| !node.is_ready() || node.is_uninitialized())
        .try_for_each(|node| {
            let mut machine = Machine::default();
            machine.spec.provider_id = Some(node.spec.provider_id.clone());
            machine.status.node_ref = Some(NodeRef {
                name: node.name().into(),
            });
            check_node(&machine, cluster, cx)
        })
}

fn update_node_counts(pool: &mut MachinePool, nodes: &[Arc<Node>], cx: &mut ReconcileContext) {
    let (spec, status) = (&pool.spec.template.spec, &mut pool.status);
    let build_reference = |node: &Arc<Node>| PoolNodeRef {
        api_version: Node::KIND.api_version(),
        kind: Node::KIND.name.into(),
        name: node.name().into(),
        uid: node.metadata.uid.clone(),
        ..PoolNodeRef::default()
    };
    let iter_ready_nodes = || nodes.iter().filter(|node| node.is_ready());
    let is_available = |node: &&Arc<Node>| {
        let since = node
            .condition("Ready")
            .and_then(|iter_ready_nodes| iter_ready_nodes.last_transition_time);
        since
            .zip(spec.min_ready_seconds)
            .is_none_or(|(since, seconds)| cx.has_elapsed_or_requeue(since, seconds))
    };
    let iter_kubelet_versions = || {
        nodes
            .iter()
            .map(|node| node.status.node_info.as_ref())
            .map(|node_info| {
                Some(&node_info?.kubelet_version).filter(|version| !version.is_empty())
            })
    };
    let desired = spec
        .version
        .as_deref()
        .and_then(|version| version.parse::<KubernetesVersion>().ok());
    let is_up_to_date = |kubelet: &Option<&String>| {
        let running_version = kubelet.and_then(|version| version.parse::<KubernetesVersion>().ok());
        running_version
            .zip(desired.as_ref())
            .is_none_or(|(running, desired)| running.has_reached(desired))
    };
    status.node_refs = nodes.iter().map(build_reference).collect();
    status.ready_replicas = Some(count_items(iter_ready_nodes()));
    status.available_replicas = Some(count_items(iter_ready_nodes().filter(is_available)));
    status.up_to_date_replicas = Some(count_items(iter_kubelet_versions().filter(is_up_to_date)));
    status.versions = sum_versions(
        iter_kubelet_versions()
            .flatten()
            .map(|version| (version, 1)),
    );
}

fn compute_phase(pool: &MachinePool, current: i32) -> PoolPhase {
    let (initialization, ready_count) = (
        &pool.status.initialization,
        pool.status.ready_replicas.unwrap_or(0),
    );
    match pool.replicas() {
        _ if pool.is_deleting() => PoolPhase::Deleting,
        _ if initialization.infrastructure_provisioned.is_none()
            && initialization.bootstrap_data_secret_created.is_none() =>
        {
            PoolPhase::Pending
        }
        _ if initialization.infrastructure_provisioned.is_none() => PoolPhase::Provisioning,
        desired if (ready_count, current) == (desired, desired) => PoolPhase::Running,
        _ if pool.is_scaled_by_provider() => PoolPhase::Scaling,
        desired if current > desired => PoolPhase::ScalingDown,
        _ => PoolPhase::ScalingUp,
    }
}

fn build_available_condition(pool: &MachinePool, is_node_state_known: bool) -> Condition {
    let unavailable_condition = Condition::from_bool(names::AVAILABLE, false, reason::AVAILABLE);
    match (pool.status.available_replicas.unwrap_or(0), pool.replicas()) {
        _ if pool.is_deleting() => unavailable_condition.with_message("Deletion in progress"),
        _ if !is_node_state_known => Condition::new(
            names::AVAILABLE,
            ConditionStatus::Unknown,
            reason::CONNECTION_DOWN,
        )
        .with_message("The cluster's API server does not respond"),
        (available, required_count) if available < required_count => unavailable_condition
            .with_message(format!(
                "{available} available replicas, at least {required_count} required"
            )),
        _ => Condition::from_bool(names::AVAILABLE, true, reason::AVAILABLE),
    }
}

fn build_rolling_out_condition(pool: &MachinePool) -> Condition {
    match count_items(&pool.status.node_refs).saturating_sub(pool.status.up_to_date_replicas.unwrap_or(0)) {
        ..=0 => Condition::from_bool(names::ROLLING_OUT, false, reason::ROLLING_OUT),
        outdated_count => Condition::from_bool(names::ROLLING_OUT, true, reason::ROLLING_OUT).with_message(format!(
            "Waiting for the provider to replace {outdated_count} instances that run an older version"
        )),
    }
}

fn build_machines_up_to_date_condition(pool: &MachinePool) -> Condition {
    if pool.status.node_refs.is_empty() {
        return Condition::new(names::MACHINES_UP_TO_DATE, true, reason::NO_REPLICAS);
    }
    let rolling_out = build_rolling_out_condition(pool);
    Condition::from_bool(
        names::MACHINES_UP_TO_DATE,
        !rolling_out.is_true(),
        reason::UP_TO_DATE,
    )
    .with_message(rolling_out.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machines_are_up_to_date_if_every_node_is() {
        let get_reason = |(node_count, up_to_date_count)| {
            let mut pool = MachinePool::default();
            pool.status.node_refs = vec![PoolNodeRef::default(); node_count];
            pool.status.up_to_date_replicas = Some(up_to_date_count);
            build_machines_up_to_date_condition(&pool).reason
        };
        assert_eq!(
            [(0, 0), (2, 1), (2, 2)].map(get_reason),
            ["NoReplicas", "NotUpToDate", "UpToDate"]
        );
    }
}
