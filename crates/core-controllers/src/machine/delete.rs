//! Deletes a Machine: pre-drain hooks, drain, volume detachment, pre-terminate hooks, provider
//! objects, and then the Node.

use std::sync::Arc;

use capyard_api::builtin::Node;
use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::reason;
use capyard_api::names::annotation;
use capyard_api::{Cluster, Machine, Resource};
use capyard_controller_util::cluster::is_unreachable_past_timeout;
use capyard_runtime::{ReconcileContext, ReconcileError, WorkloadCluster};
use jiff::Timestamp;

use super::drain::{self, DRAINING};
use crate::node_deletion::{
    DELETING_NODE, has_node_deletion_timed_out, should_abandon_node_deletion,
};
use crate::provider_objects::delete_provider_object;

pub(super) const PRE_DRAIN_HOOK_REASON: &str = "WaitingForPreDrainHook";
pub(super) const VOLUME_DETACH_REASON: &str = "WaitingForVolumeDetach";
pub(super) const PRE_TERMINATE_HOOK_REASON: &str = "WaitingForPreTerminateHook";

pub(super) fn reconcile_delete(
    machine: &Machine,
    cluster: Option<&Cluster>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let liveness = cluster.map_or(Ok(ClusterLiveness::Terminating), |cluster| {
        get_cluster_liveness(cluster, machine, cx)
    })?;
    let infrastructure =
        cx.get_provider_object(machine.namespace(), &machine.spec.infrastructure_ref)?;
    // A Machine that is deleted while it boots may still register a Node, which is found by this
    // ID.
    if let Some(provider_id) = infrastructure
        .as_ref()
        .and_then(|infrastructure| infrastructure.provider_id())
        .filter(|_| machine.spec.provider_id.is_none())
    {
        cx.patch(machine, |machine| {
            machine.spec.provider_id = Some(provider_id.into())
        });
        return Err(ReconcileError::Requeue);
    }
    // After the instance starts terminating, its pods can no longer be evicted gracefully.
    let is_running = infrastructure.is_some_and(|infrastructure| !infrastructure.is_deleting());
    if let Some(cluster) = cluster.filter(|_| is_running && liveness == ClusterLiveness::Running) {
        wait_for_hooks(
            machine,
            annotation::PRE_DRAIN_HOOK,
            PRE_DRAIN_HOOK_REASON,
            cx,
        )?;
        drain_and_detach_volumes(machine, cluster, cx)?;
    }
    wait_for_hooks(
        machine,
        annotation::PRE_TERMINATE_HOOK,
        PRE_TERMINATE_HOOK_REASON,
        cx,
    )?;
    delete_provider_object(
        cx,
        machine,
        Some(&machine.spec.infrastructure_ref),
        reason::WAITING_FOR_INFRASTRUCTURE_DELETION,
    )?;
    delete_provider_object(
        cx,
        machine,
        machine.spec.bootstrap.config_ref.as_ref(),
        "WaitingForBootstrapDeletion",
    )?;
    if let Some(cluster) = cluster.filter(|_| liveness != ClusterLiveness::Terminating) {
        delete_node(machine, cluster, cx)?;
    }
    cx.remove_finalizer(machine, Machine::FINALIZER);
    Ok(())
}

/// Whether the workload cluster keeps running after this Machine is deleted.
#[derive(Clone, Copy, PartialEq)]
enum ClusterLiveness {
    Running,
    /// All other control-plane Machines are being deleted. Evicted pods could not be rescheduled,
    /// but the Node must be deleted because a replacement control plane would still list it.
    ControlPlaneDeleting,
    Terminating,
}

fn get_cluster_liveness(
    cluster: &Cluster,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<ClusterLiveness, ReconcileError> {
    if cluster.is_deleting() {
        return Ok(ClusterLiveness::Terminating);
    }
    if let Some(reference) = &cluster.spec.control_plane_ref {
        match cx
            .get_provider_object(cluster.namespace(), reference)?
            .filter(|control_plane| !control_plane.is_deleting())
        {
            Some(hosted) if cx.scheme().extensions.is_externally_managed(&hosted) => {
                return Ok(ClusterLiveness::Running);
            }
            Some(_) => {}
            None => return Ok(ClusterLiveness::Terminating),
        }
    }
    let mut other_machines = cx.list_by_cluster::<Machine>(cluster)?;
    other_machines.retain(|other| other.is_control_plane() && other.name() != machine.name());
    if other_machines.is_empty() {
        Ok(ClusterLiveness::Terminating)
    } else if other_machines.iter().all(|other| other.is_deleting()) {
        Ok(ClusterLiveness::ControlPlaneDeleting)
    } else {
        Ok(ClusterLiveness::Running)
    }
}

fn wait_for_hooks(
    machine: &Machine,
    prefix: &str,
    reason: &'static str,
    cx: &ReconcileContext,
) -> Result<(), ReconcileError> {
    let hooks = machine
        .metadata
        .annotations
        .keys()
        .filter(|key| key.starts_with(prefix));
    // The control plane's hook is never named: removing it by hand can destroy etcd's quorum.
    let (member_removal_hooks, other_hooks): (Vec<_>, Vec<_>) =
        hooks.partition(|key| cx.member_removal_hooks().contains(key));
    match format_name_list(other_hooks).as_str() {
        "" if member_removal_hooks.is_empty() => Ok(()),
        "" => Err(ReconcileError::waiting_with_reason(
            reason,
            "etcd member removal",
        )),
        hooks => Err(ReconcileError::waiting_with_reason(
            reason,
            format_args!("the annotation {hooks} to be removed by its owner"),
        )),
    }
}

fn drain_and_detach_volumes(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let (timeouts, start_times) = (&machine.spec.deletion, &machine.status.deletion);
    let mut is_step_required =
        |exclude_annotation, started_at: Option<Timestamp>, timeout: Option<i32>| {
            let has_timed_out = started_at
                .zip(timeout)
                .is_some_and(|(started_at, timeout)| {
                    timeout > 0 && cx.has_elapsed_or_requeue(started_at, timeout)
                });
            machine.metadata.annotation(exclude_annotation).is_none() && !has_timed_out
        };
    let must_drain = is_step_required(
        annotation::EXCLUDE_DRAIN,
        start_times.node_drain_start_time,
        timeouts.node_drain_timeout_seconds,
    );
    let must_detach = is_step_required(
        annotation::EXCLUDE_VOLUME_WAIT,
        start_times.wait_for_node_volume_detach_start_time,
        timeouts.node_volume_detach_timeout_seconds,
    );

    if must_drain && let Some((workload, node)) = find_node(machine, cluster, DRAINING, cx)? {
        drain::drain_node(machine, cluster, &workload, &node, cx)?;
    }
    if must_detach
        && let Some((workload, node)) = find_node(machine, cluster, VOLUME_DETACH_REASON, cx)?
    {
        let volumes = format_name_list(drain::list_volumes_to_detach(&workload, &node, cx)?);
        if !volumes.is_empty() {
            return Err(ReconcileError::waiting_with_reason(
                VOLUME_DETACH_REASON,
                format_args!("volume {volumes} to detach"),
            ));
        }
    }
    Ok(())
}

/// Finds the Node of `machine`. Waits with `wait_reason` while the cluster is unreachable, unless
/// the Machine never had a Node.
fn find_node(
    machine: &Machine,
    cluster: &Cluster,
    wait_reason: &'static str,
    cx: &mut ReconcileContext,
) -> Result<Option<(WorkloadCluster, Arc<Node>)>, ReconcileError> {
    let Some(provider_id) = &machine.spec.provider_id else {
        return Ok(None);
    };
    let result = cx.get_workload_cluster(cluster).and_then(|workload| {
        let node = match workload.get_node_by_provider_id(cx, provider_id)? {
            // The Node may have registered before a cloud controller has set its provider ID.
            None if machine.node_name().is_none() => workload
                .get_node(cx, &machine.spec.infrastructure_ref.name)?
                .filter(|node| node.spec.provider_id.is_empty()),
            node => node,
        };
        Ok(node.map(|node| (workload, node)))
    });
    match result {
        Err(ReconcileError::Unreachable(_)) if machine.node_name().is_none() => Ok(None),
        Err(ReconcileError::Unreachable(cause)) => Err(ReconcileError::waiting_with_reason(
            wait_reason,
            format_args!("the cluster's API server to respond: {cause}"),
        )),
        found => found,
    }
}

fn delete_node(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let timeouts = &machine.spec.deletion;
    let started_at = machine.status.deletion.node_deletion_start_time;
    match find_node(machine, cluster, DELETING_NODE, cx) {
        Ok(Some(_)) if should_abandon_node_deletion(machine, started_at, timeouts, cx) => {}
        Ok(Some((workload, node))) => workload.delete(cx, node.as_ref()),
        Ok(None) => {}
        Err(error) if error.is_incomplete() => return Err(error),
        // Deleting a control-plane Machine often interrupts the connection briefly, so require both
        // timeouts.
        Err(_)
            if has_node_deletion_timed_out(started_at, timeouts, cx)
                && is_unreachable_past_timeout(cluster, cx) => {}
        // The status records the start time of the step that this reason identifies.
        Err(error) if started_at.is_none() && error.reason_or("") != DELETING_NODE => {
            return Err(ReconcileError::waiting_with_reason(
                DELETING_NODE,
                format_args!("access to the Node: {error}"),
            ));
        }
        Err(stop) => return Err(stop),
    }
    Ok(())
}
