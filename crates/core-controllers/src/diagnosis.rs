//! Derives blockers for objects that do not report their own: third-party provider objects and
//! Nodes.

use std::sync::Arc;

use capyard_api::builtin::{Node, Pod};
use capyard_api::conditions::names::{BLOCKED, NODE_READY, PAUSED};
use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, group};
use capyard_api::{Cluster, ConditionStatus, HasConditions, Machine, Resource};
use capyard_findings::Blocker;
use capyard_findings::codes::{KEEPS_FAILING, NO_CLOUD_CONTROLLER, NO_CNI, PROVIDER_FAILED};
use capyard_runtime::{PROVIDER_INSTALLATION_HINT, ReconcileContext, ReconcileError};

use crate::codes::{NO_CONTROLLER, PROVIDER_ID_MISMATCH};

/// How long a state that also occurs during a healthy startup may last before it is a blocker.
const GRACE_PERIOD_SECONDS: i64 = 15;
/// The grace period while a pod that would resolve the state, such as a CNI, exists.
const ADDON_GRACE_PERIOD_SECONDS: i64 = 300;

/// Returns the blocker that `object` reports in a condition, an annotation or a failure field.
/// Returns `None` if its status is for an older generation.
pub fn find_object_blocker(object: &ContractObject) -> Option<Blocker> {
    let condition_blocker = object
        .condition(BLOCKED)
        .filter(|condition| condition.is_true())
        .map(|condition| Blocker::from_condition(&condition));
    condition_blocker
        .or_else(|| Blocker::from_annotation(&object.metadata))
        .or_else(|| find_provider_failure(object))
        .filter(|_| object.is_generation_observed())
}

/// Converts the failure or error that a third-party provider's `object` reports to a blocker.
pub(crate) fn find_provider_failure(object: &ContractObject) -> Option<Blocker> {
    const FIX: &str =
        "correct the reported error; see the log of the provider's controller for details";
    // A core kind only mirrors the errors of its provider objects.
    if object.kind.group == group::CORE
        || object.condition(BLOCKED).is_some()
        || !object.is_generation_observed()
    {
        return None;
    }
    let to_terminal_blocker = |message| {
        Blocker::new(
            PROVIDER_FAILED,
            format!("{} has failed: {message}", object.display_name()),
            FIX,
        )
    };
    let to_transient_blocker = |message| {
        Blocker::new(
            KEEPS_FAILING,
            format!("{} reports an error: {message}", object.display_name()),
            FIX,
        )
    };
    object
        .terminal_failure()
        .map(to_terminal_blocker)
        .or_else(|| object.retryable_error().map(to_transient_blocker))
}

/// Blocks if a third-party provider's `object` reports a failure or has no controller. A built-in
/// provider reports blockers on its own objects. Call this only when `object` can make progress.
pub(crate) fn check_provider_object(
    owner: &impl HasConditions,
    object: &ContractObject,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    find_provider_failure(object).map_or_else(
        || check_has_controller(owner, object, cx),
        |blocker| Err(ReconcileError::Blocked(blocker)),
    )
}

/// Blocks if no controller has written a status or finalizer to `object` within the grace period.
pub(crate) fn check_has_controller(
    owner: &impl HasConditions,
    object: &ContractObject,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let metadata = &object.metadata;
    let has_status = object
        .status
        .as_object()
        .is_some_and(|status| !status.is_empty());
    let is_unreconciled = !has_status
        && metadata.finalizers.is_empty()
        && metadata.annotation(annotation::BLOCKED).is_none();
    let is_paused_or_external =
        metadata.is_paused() || metadata.annotation(annotation::MANAGED_BY).is_some();
    let resumed_at = owner
        .conditions()
        .get(PAUSED)
        .map(|condition| condition.last_transition_time);
    let since = metadata
        .creation_timestamp
        .max(resumed_at)
        .unwrap_or_default()
        .max(cx.observed_since());
    if is_unreconciled
        && !is_paused_or_external
        && !cx.reconciles_object(object)
        && cx.has_elapsed_or_requeue(since, GRACE_PERIOD_SECONDS)
    {
        let cause = format!(
            "no controller has acted on {}: it has no status and no finalizer",
            object.display_name()
        );
        return Err(ReconcileError::blocked(
            NO_CONTROLLER,
            cause,
            format!(
                "{} is not built in, or its controller is disabled; {PROVIDER_INSTALLATION_HINT}",
                object.kind
            ),
        ));
    }
    Ok(())
}

/// Finds the Node of `machine` among `nodes`, and returns it with the blocker that keeps it from
/// working: a wrong provider ID, no cloud controller or no CNI.
pub fn find_node_blocker<'a>(
    machine: &Machine,
    nodes: &'a [Arc<Node>],
) -> Option<(Blocker, &'a Node)> {
    let provider_id = machine.spec.provider_id.as_ref()?;
    // A Node with this address whose kubelet has stopped reporting may belong to a deleted Machine.
    let is_reporting = |node: &Node| {
        node.condition("Ready")
            .is_some_and(|ready| ready.status != ConditionStatus::Unknown)
    };
    let node = nodes
        .iter()
        .find(|node| node.spec.provider_id == *provider_id);
    // A Node that waits for a cloud controller may have no address yet.
    let matches_machine = |node: &Node| {
        node.matches_addresses(&machine.status.addresses)
            || node.name() == machine.spec.infrastructure_ref.name
    };
    let node = node.or_else(|| {
        nodes
            .iter()
            .find(|node| matches_machine(node) && is_reporting(node))
    })?;

    let (name, node_provider_id) = (node.name(), &node.spec.provider_id);
    let lacks_network = node
        .condition("Ready")
        .is_some_and(|condition| condition.message.contains("NetworkPluginNotReady"));
    let blocker = if !node_provider_id.is_empty() && node_provider_id != provider_id {
        let cause = format!(
            "Node {name} has the provider ID {node_provider_id}, and its Machine has {provider_id}"
        );
        Blocker::new(
            PROVIDER_ID_MISMATCH,
            cause,
            "correct or remove the kubelet's provider-id, and replace the machine",
        )
    } else if node.is_uninitialized() {
        let cause = format!(
            "Node {name} waits for a cloud controller: it still has the taint `uninitialized`"
        );
        let fix = "install the provider's cloud controller manager, or remove the kubelet's cloud-provider: external";
        Blocker::new(NO_CLOUD_CONTROLLER, cause, fix)
    } else if lacks_network {
        let cause = format!("Node {name} has no pod network, so it cannot become Ready");
        Blocker::new(
            NO_CNI,
            cause,
            "install a CNI, such as Cilium, Calico or Flannel, in the cluster",
        )
    } else {
        return None;
    };
    Some((blocker, node))
}

/// Blocks with the result of [`find_node_blocker`] after its grace period.
pub(crate) fn check_node(
    machine: &Machine,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let workload = cx.get_workload_cluster(cluster)?;
    let nodes = match machine.node_name() {
        Some(name) => Vec::from_iter(workload.get_node(cx, name)?),
        None => workload.list_nodes(cx)?,
    };
    let Some((blocker, node)) = find_node_blocker(machine, &nodes) else {
        return Ok(());
    };
    let transition_time = machine
        .conditions()
        .get(NODE_READY)
        .map(|condition| condition.last_transition_time);
    let since = node
        .metadata
        .creation_timestamp
        .max(transition_time)
        .unwrap_or_default();
    if !cx.has_elapsed_or_requeue(since, GRACE_PERIOD_SECONDS) {
        return Ok(());
    }
    let is_addon_starting = if blocker.code == NO_CNI {
        workload
            .list_pods_on_node(cx, node)?
            .iter()
            .any(|pod| may_be_cni(pod))
    } else if blocker.code == NO_CLOUD_CONTROLLER {
        workload
            .list_system_pods(cx)?
            .iter()
            .any(|pod| pod.name().contains("cloud-"))
    } else {
        false
    };
    if is_addon_starting && !cx.has_elapsed_or_requeue(since, ADDON_GRACE_PERIOD_SECONDS) {
        Ok(())
    } else {
        Err(ReconcileError::Blocked(blocker))
    }
}

fn may_be_cni(pod: &Pod) -> bool {
    // Without a pod network, a CNI's installer or operator must also use the host network.
    pod.spec.host_network
        && pod
            .metadata
            .controller()
            .is_some_and(|owner| owner.kind != "Node" && owner.name != "kube-proxy")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn diagnose_node(
        spec: Value,
        ready_status: &str,
        ready_message: &str,
    ) -> Option<capyard_findings::Code> {
        let addresses = json!([{ "type": "InternalIP", "address": "10.0.0.1" }]);
        let mut machine = Machine::default();
        machine.spec.provider_id = Some("a://1".into());
        machine.status.addresses = from_value(addresses.clone()).unwrap();
        let conditions =
            json!([{ "type": "Ready", "status": ready_status, "message": ready_message }]);
        let node =
            json!({ "spec": spec, "status": { "addresses": addresses, "conditions": conditions } });
        let nodes = [Arc::new(from_value(node).unwrap())];
        find_node_blocker(&machine, &nodes).map(|(blocker, _)| blocker.code)
    }

    #[test]
    fn accepts_ready_node() {
        assert_eq!(
            diagnose_node(json!({ "providerID": "a://1" }), "True", ""),
            None
        );
    }

    #[test]
    fn reports_missing_cni() {
        let code = diagnose_node(
            json!({ "providerID": "a://1" }),
            "False",
            "reason:NetworkPluginNotReady",
        );
        assert_eq!(code.unwrap(), NO_CNI);
    }

    #[test]
    fn reports_missing_cloud_controller_before_missing_cni() {
        let taint = json!({ "key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule" });
        let code = diagnose_node(
            json!({ "taints": [taint] }),
            "False",
            "reason:NetworkPluginNotReady",
        );
        assert_eq!(code.unwrap(), NO_CLOUD_CONTROLLER);
    }

    #[test]
    fn reports_provider_id_mismatch_at_same_address() {
        assert_eq!(
            diagnose_node(json!({ "providerID": "a://2" }), "True", "").unwrap(),
            PROVIDER_ID_MISMATCH
        );
    }

    #[test]
    fn ignores_unreachable_node_at_same_address() {
        assert_eq!(
            diagnose_node(json!({ "providerID": "a://2" }), "Unknown", ""),
            None
        );
    }
}
