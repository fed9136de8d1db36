//! Collects the blockers and warnings of a cluster, sorted with the probable root cause first.

use std::collections::BTreeSet;

use capyard_api::conditions::names::{BLOCKED, PAUSED, READY, REMOTE_CONNECTION_PROBE};
use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, label};
use capyard_api::{Cluster, Machine, MachineDeployment, MachinePool, MachineSet, Resource};
use capyard_core_controllers::diagnosis::find_object_blocker;
use capyard_findings::{Blocker, Finding, Severity};

use super::scope::ClusterScope;
use super::tree::Cause;
use crate::fleet::{ClusterId, has_kind};

/// Bounds the walk through owner references, which may form a cycle.
const MAX_OWNER_DEPTH: usize = 8;

/// Returns the blockers in dependency order: the infrastructure, the control plane, and then the
/// workers. Transient blockers are last, because they may be symptoms of the others.
pub(super) fn find_blockers(scope: &ClusterScope) -> Vec<Cause> {
    let deleting_machines: BTreeSet<_> = scope
        .members
        .iter()
        .filter(|object| has_kind(object, &Machine::KIND) && object.is_deleting())
        .map(|machine| machine.name())
        .collect();
    // A provisioning blocker does not block deletion, so skip objects whose deletion is pending.
    let is_pending_deletion = |object: &ContractObject| {
        let machine = object.metadata.find_owner(&Machine::KIND);
        let has_deleting_machine =
            machine.is_some_and(|owner| deleting_machines.contains(&*owner.name));
        !object.is_deleting() && (scope.cluster.is_deleting() || has_deleting_machine)
    };
    let mut objects = scope.members.to_vec();
    objects.retain(|object| !is_pending_deletion(object));
    objects.sort_by_key(|object| get_dependency_rank(scope, object));

    let required_objects = scope
        .members
        .iter()
        .filter(|object| is_required_for_readiness(scope, object));
    let mut causes: Vec<_> = required_objects
        .filter_map(|object| build_pause_cause(scope, object))
        .collect();
    for object in objects {
        if let Some(blocker) = find_object_blocker(object) {
            causes.push(build_cause(
                scope,
                object,
                blocker.to_finding(object),
                &[BLOCKED, READY],
            ));
        }
    }
    let mut seen_messages = BTreeSet::new();
    causes.retain(|cause| seen_messages.insert(cause.finding.message.clone()));
    // A pause of the Cluster stays first, because it may leave the other conditions stale.
    causes.sort_by_key(|cause| {
        let is_member_pause = !cause.finding.is_error() && cause.owner_chain.len() > 1;
        (cause.finding.code.is_transient(), is_member_pause)
    });
    causes
}

/// Returns the DNS fallback warning, and a warning for each paused object that readiness does not
/// depend on.
pub(super) fn find_warnings(scope: &ClusterScope) -> Vec<Cause> {
    let mut warnings = Vec::new();
    if let Some(condition) = scope.cluster.condition(REMOTE_CONNECTION_PROBE)
        && condition.is_true()
        && condition.reason == "NameUnresolved"
    {
        let mut finding = Blocker::from_condition(&condition).to_finding(scope.cluster);
        finding.severity = Severity::Warning;
        warnings.push(build_cause(
            scope,
            scope.cluster,
            finding,
            &[REMOTE_CONNECTION_PROBE],
        ));
    }
    let optional_objects = scope
        .members
        .iter()
        .filter(|object| !is_required_for_readiness(scope, object));
    warnings.extend(optional_objects.filter_map(|object| build_pause_cause(scope, object)));
    warnings
}

/// Returns a sort key that is lower for the objects that others depend on.
fn get_dependency_rank(scope: &ClusterScope, object: &ContractObject) -> u8 {
    if has_kind(object, &Cluster::KIND) {
        0
    } else if scope.get_infrastructure() == Some(object) {
        1
    } else if scope.get_control_plane() == Some(object) {
        2
    } else if object.metadata.label(label::CONTROL_PLANE).is_some() {
        3
    } else {
        4
    }
}

/// Returns whether pausing `object` prevents readiness. Pausing a health check or a template does
/// not.
fn is_required_for_readiness(scope: &ClusterScope, object: &ContractObject) -> bool {
    let kinds = [
        Cluster::KIND,
        Machine::KIND,
        MachineSet::KIND,
        MachineDeployment::KIND,
        MachinePool::KIND,
    ];
    kinds.iter().any(|kind| has_kind(object, kind))
        || [scope.get_infrastructure(), scope.get_control_plane()].contains(&Some(object))
}

/// Attaches `finding` to `object`. The first of `condition_types` that the object has gives the
/// start time.
fn build_cause(
    scope: &ClusterScope,
    object: &ContractObject,
    finding: Finding,
    condition_types: &[&str],
) -> Cause {
    let find_controller = |object: &&ContractObject| {
        let owner = object.metadata.controller()?;
        scope
            .members
            .iter()
            .copied()
            .find(|member| owner.has_kind(&member.kind) && member.name() == owner.name)
    };
    let mut owner_chain: Vec<_> = std::iter::successors(Some(object), find_controller)
        .take(MAX_OWNER_DEPTH)
        .filter(|owner| !has_kind(owner, &Cluster::KIND))
        .chain([scope.cluster])
        .map(Resource::display_name)
        .collect();
    owner_chain.reverse();
    let condition = condition_types
        .iter()
        .find_map(|condition_type| object.condition(condition_type));
    let since = condition
        .map(|condition| condition.last_transition_time)
        .max(object.metadata.creation_timestamp);
    Cause {
        finding,
        since,
        owner_chain,
    }
}

/// Returns a cause if `object` is paused. Its severity is warning, because a pause is intentional.
fn build_pause_cause(scope: &ClusterScope, object: &ContractObject) -> Option<Cause> {
    let fix = if object.metadata.is_paused() {
        format!("remove its annotation {}", annotation::PAUSED)
    } else if has_kind(object, &Cluster::KIND) && object.spec["paused"] == true {
        format!(
            "run `capyard resume {}`",
            ClusterId::new(object.namespace(), object.name())
        )
    } else {
        return None;
    };
    let finding = Finding::warning(
        crate::codes::PAUSED,
        format!(
            "{} is paused, so it is not reconciled or remediated",
            object.display_name()
        ),
    );
    Some(build_cause(
        scope,
        object,
        finding.help(fix).about(&object.kind.name, object.name()),
        &[PAUSED],
    ))
}
