//! Builds the nodes of a status tree from the conditions and replica counts of a cluster's objects.

use capyard_api::conditions::names::{self, AVAILABLE, DELETING, PAUSED, READY, UP_TO_DATE};
use capyard_api::conditions::{ConditionSummary, ListMessage, format_name_list};
use capyard_api::contract::ContractObject;
use capyard_api::{
    AddressKind, Cluster, Condition, Machine, MachineDeployment, MachinePool, MachineSet, Resource,
};
use capyard_core_controllers::ResourceCause;
use capyard_core_controllers::diagnosis::find_object_blocker;
use capyard_findings::{Blocker, to_printable};

use super::class::check_topology;
use super::scope::ClusterScope;
use super::tree::{NodeState, TreeNode};
use crate::fleet::has_kind;

/// `Ok` has the summary of a ready object, and `Err` has the wait reason of an unready one.
type Readiness = Result<String, String>;

pub(super) fn build_cluster_node(scope: &ClusterScope) -> TreeNode {
    let mut children = Vec::new();
    if let Some(infrastructure) = scope.get_infrastructure() {
        let condition = infrastructure.mirror_ready_as(READY, infrastructure.is_provisioned());
        children.push(build_node(
            infrastructure,
            require_true(condition).map(|()| "Provisioned".into()),
            Vec::new(),
        ));
    }
    children.extend(
        scope
            .get_control_plane()
            .map(|control_plane| build_pool_node(scope, control_plane)),
    );
    let list_standalone = |kind| {
        scope
            .members
            .iter()
            .filter(move |object| has_kind(object, &kind) && object.metadata.controller().is_none())
    };
    for kind in [MachineDeployment::KIND, MachinePool::KIND, MachineSet::KIND] {
        children.extend(list_standalone(kind).map(|pool| build_pool_node(scope, pool)));
    }
    children
        .extend(list_standalone(Machine::KIND).map(|machine| build_machine_node(scope, machine)));
    children.extend(build_resource_set_nodes(scope));
    build_node(scope.cluster, get_cluster_readiness(scope), children)
}

fn get_cluster_readiness(scope: &ClusterScope) -> Readiness {
    let cluster = scope.cluster;
    let deferral_message = check_topology(scope.fleet, cluster)?;
    for (condition_type, wait_reason) in [
        (
            names::INFRASTRUCTURE_READY,
            "Waiting for its infrastructure",
        ),
        (
            names::CONTROL_PLANE_AVAILABLE,
            "Waiting for its control plane",
        ),
        (names::WORKERS_AVAILABLE, "Waiting for its workers"),
    ] {
        if !is_condition_true(cluster, condition_type) {
            return Err(wait_reason.into());
        }
    }
    require_true(cluster.mirror_available_as(AVAILABLE, false))?;
    let summary = cluster
        .endpoint()
        .map(|endpoint| format!("Available at {}:{}", endpoint.host, endpoint.port));
    let summary = summary.unwrap_or_default();
    Ok(match deferral_message {
        Some(message) => format!("{summary}. {message}"),
        None => summary,
    })
}

fn build_resource_set_nodes(scope: &ClusterScope) -> Vec<TreeNode> {
    if scope.cluster.is_deleting() {
        return Vec::new();
    }
    let binding = scope.fleet.get_resource_set_binding(scope.cluster);
    let blocker = Blocker::from_annotation(&binding.metadata);
    let mut nodes = Vec::new();
    for (object, set) in scope.fleet.list_resource_sets(scope.cluster) {
        let unapplied = binding.list_unapplied_resources(&set);
        let readiness = match unapplied.first() {
            Some(resource) => Err(format!("Waiting for {resource} to be applied")),
            None => Ok("Applied".into()),
        };
        let mut node = build_node(object, readiness, Vec::new());
        if let Some(blocker) = &blocker
            && ResourceCause::decode(&blocker.cause, &unapplied).is_some()
        {
            mark_blocked(&mut node, blocker);
        }
        nodes.push(node);
    }
    nodes
}

/// `pool` is a control plane, a MachineDeployment, a MachinePool or a MachineSet.
fn build_pool_node<'a>(scope: &ClusterScope<'a>, pool: &'a ContractObject) -> TreeNode {
    let sets = scope
        .list_controlled_objects(pool)
        .filter(|object| has_kind(object, &MachineSet::KIND));
    let controlled_objects = sets
        .chain([pool])
        .flat_map(|owner| scope.list_controlled_objects(owner));
    let mut machines: Vec<_> = controlled_objects
        .filter(|object| has_kind(object, &Machine::KIND))
        .collect();
    machines.sort_by_key(|machine| machine.metadata.creation_timestamp);
    let children: Vec<_> = machines
        .into_iter()
        .map(|machine| build_machine_node(scope, machine))
        .collect();

    let mut readiness = get_pool_readiness(scope, pool);
    if let Err(summary) = &mut readiness
        && children.iter().all(TreeNode::is_ready)
        && let Some(wait_reason) = find_pool_wait_reason(scope, pool)
        && !summary.contains(&wait_reason)
    {
        *summary = format!("{summary}. {wait_reason}");
    }
    build_node(pool, readiness, children)
}

fn get_pool_readiness<'a>(scope: &ClusterScope<'a>, pool: &'a ContractObject) -> Readiness {
    let is_machine_set = has_kind(pool, &MachineSet::KIND);
    let availability = if is_machine_set {
        Ok(())
    } else {
        require_true(pool.mirror_available_as(AVAILABLE, pool.is_control_plane_initialized()))
    };
    // A hosted control plane has no replicas.
    if pool.desired_replicas().is_none() && pool.get_replica_count("replicas").is_none() {
        return availability.map(|()| "Available".into());
    }
    let desired_count = pool.desired_replicas().unwrap_or(1);
    let current_count = pool.get_replica_count("replicas").unwrap_or(0);
    let available_count = pool
        .get_replica_count("availableReplicas")
        .or(pool.get_replica_count("readyReplicas"))
        .unwrap_or(0);
    let outdated_count = match pool.get_replica_count("upToDateReplicas") {
        Some(up_to_date_count) => current_count.saturating_sub(up_to_date_count),
        None => scope
            .list_controlled_objects(pool)
            .filter(|machine| is_outdated(machine))
            .count() as i32,
    };
    let summary = format!("{available_count} of {desired_count} available");
    if outdated_count > 0
        && pool.has_automatic_rollout()
        && !is_machine_set
        && is_condition_true(pool, names::ROLLING_OUT)
    {
        Err(format!("{summary}, {outdated_count} to replace"))
    } else if current_count != desired_count
        || available_count != desired_count
        || !are_sets_scaled(scope, pool)
    {
        Err(summary)
    } else {
        availability.map(|()| summary)
    }
}

/// Returns the reason why `pool` does not scale up, or why a provider's control plane is not ready.
fn find_pool_wait_reason<'a>(scope: &ClusterScope<'a>, pool: &'a ContractObject) -> Option<String> {
    for object in scope.list_controlled_objects(pool).chain([pool]) {
        if let Some(condition) = object.condition(names::SCALING_UP) {
            let causes = ListMessage::decode(&condition.message).items;
            if !causes.is_empty() {
                return Some(summarize_message(&causes.join("\n")));
            }
        }
    }
    if pool.kind.group == Cluster::KIND.group {
        return None;
    }
    Some(summarize_message(
        find_unready_condition(pool)?.message_or_reason(),
    ))
}

/// Returns whether each MachineSet of `pool` has its desired replicas. When a rollout starts, the
/// new MachineSet appears before the MachineDeployment's counters change.
fn are_sets_scaled<'a>(scope: &ClusterScope<'a>, pool: &'a ContractObject) -> bool {
    let mut sets = scope
        .list_controlled_objects(pool)
        .filter(|object| has_kind(object, &MachineSet::KIND));
    sets.all(|set| {
        is_generation_observed(set) && set.get_replica_count("replicas") == set.desired_replicas()
    })
}

fn build_machine_node(scope: &ClusterScope, machine: &ContractObject) -> TreeNode {
    let mut node = build_node(machine, get_machine_readiness(machine), Vec::new());
    let references = [
        &machine.spec["bootstrap"]["configRef"],
        &machine.spec["infrastructureRef"],
    ];
    let mut referenced_objects = references
        .into_iter()
        .filter_map(|reference| scope.fleet.resolve_reference(machine, reference));
    if !machine.is_deleting()
        && let Some(blocker) = referenced_objects.find_map(find_object_blocker)
    {
        mark_blocked(&mut node, &blocker);
    }
    node
}

fn get_machine_readiness(machine: &ContractObject) -> Readiness {
    for name in [
        names::BOOTSTRAP_CONFIG_READY,
        names::INFRASTRUCTURE_READY,
        names::NODE_HEALTHY,
        READY,
        AVAILABLE,
    ] {
        require_true(
            machine
                .condition(name)
                .unwrap_or_else(|| Condition::new(name, false, "Starting")),
        )?;
    }
    let find_address = |kind| {
        machine
            .addresses()
            .into_iter()
            .find(|address| address.kind == kind)
    };
    let address =
        find_address(AddressKind::InternalIP).or_else(|| find_address(AddressKind::ExternalIP));
    let mut details = vec!["Ready"];
    details.extend(machine.version());
    details.extend(address.as_ref().map(|address| address.address.as_str()));
    if is_outdated(machine) {
        details.push("out of date");
    }
    Ok(details.join(", "))
}

/// Builds the node of `object`. A pause, a blocker or a deletion takes precedence over `readiness`.
fn build_node(object: &ContractObject, readiness: Readiness, children: Vec<TreeNode>) -> TreeNode {
    let (state, detail) = if object.spec["paused"] == true && has_kind(object, &Cluster::KIND) {
        (NodeState::Paused, "Paused".into())
    } else if let Some(condition) = object.condition(PAUSED).filter(Condition::is_true) {
        (NodeState::Paused, condition.message_or_reason().to_owned())
    } else if let Some(blocker) = find_object_blocker(object) {
        (NodeState::Blocked, get_heading(&blocker.cause).into())
    } else if object.is_deleting() {
        let message = match object.condition(DELETING) {
            Some(condition) if !condition.message.is_empty() => condition.message,
            _ => format!(
                "Waiting for the finalizer {} to be removed",
                format_name_list(&object.metadata.finalizers)
            ),
        };
        // Keep the items, because a drain message names the PodDisruptionBudget in one of them.
        let ListMessage { heading, items } = ListMessage::decode(&message);
        (
            NodeState::Deleting,
            [vec![heading], items].concat().join("; "),
        )
    } else {
        match readiness {
            Ok(summary) if is_generation_observed(object) => (NodeState::Ready, summary),
            Ok(_) => (
                NodeState::Waiting,
                "Waiting for its controller to observe the change".into(),
            ),
            Err(wait_reason) => (NodeState::Waiting, wait_reason),
        }
    };
    let transition_time =
        find_unready_condition(object).map(|condition| condition.last_transition_time);
    let since = object
        .metadata
        .deletion_timestamp
        .or(transition_time)
        .max(object.metadata.creation_timestamp);
    TreeNode {
        since: since.filter(|_| state != NodeState::Ready),
        kind: object.kind.name.to_string(),
        name: object.name().into(),
        state,
        detail: summarize_message(&detail),
        children,
    }
}

fn mark_blocked(node: &mut TreeNode, blocker: &Blocker) {
    node.state = NodeState::Blocked;
    node.detail = to_printable(get_heading(&blocker.cause));
}

fn find_unready_condition(object: &ContractObject) -> Option<Condition> {
    [AVAILABLE, READY]
        .into_iter()
        .filter_map(|name| object.condition(name))
        .find(|condition| !condition.is_true())
}

fn is_outdated(machine: &ContractObject) -> bool {
    machine
        .condition(UP_TO_DATE)
        .is_some_and(|condition| condition.status == false.into())
}

fn is_generation_observed(object: &ContractObject) -> bool {
    !object.status.is_null() && object.is_generation_observed()
}

fn is_condition_true(object: &ContractObject, condition_type: &str) -> bool {
    object
        .condition(condition_type)
        .is_some_and(|condition| condition.is_true())
}

/// Returns the message of `condition` as an error, unless its status is True.
fn require_true(condition: Condition) -> Result<(), String> {
    if condition.is_true() {
        Ok(())
    } else {
        Err(condition.message_or_reason().into())
    }
}

/// Returns the first line of `message`, without a trailing colon.
fn get_heading(message: &str) -> &str {
    message
        .lines()
        .next()
        .unwrap_or_default()
        .trim_end_matches(':')
}

/// Reduces a condition's `message` to one printable line.
fn summarize_message(message: &str) -> String {
    to_printable(ConditionSummary::decode_first_issue(message))
}
