//! The timeout of the last step in deleting a Machine or MachinePool: deleting its Nodes.

use capyard_api::builtin::Node;
use capyard_api::conditions::names::{BLOCKED, DELETING};
use capyard_api::{Condition, DeletionTimeouts, HasConditions, Resource};
use capyard_controller_util::replicas::build_deleting_condition;
use capyard_runtime::{ReconcileContext, ReconcileResult};
use jiff::Timestamp;

/// The reason of the `Deleting` condition during the last step, which deletes the Node.
pub(crate) const DELETING_NODE: &str = "DeletingNode";

/// Builds the `Deleting` condition of a Machine or MachinePool. Its reason is [`DELETING_NODE`] if
/// this reconcile has failed to delete a Node.
pub(crate) fn build_owner_deleting_condition(
    owner: &impl Resource,
    outcome: &ReconcileResult,
    cx: &ReconcileContext,
) -> Condition {
    let mut condition = build_deleting_condition(owner, outcome.as_ref().err());
    if owner.is_deleting() && cx.has_failed_to_delete::<Node>() {
        condition.reason = DELETING_NODE.into();
    }
    condition
}

/// Returns whether the reason of the `Deleting` condition of `owner` is [`DELETING_NODE`].
pub(crate) fn is_deleting_node(owner: &impl HasConditions) -> bool {
    let deleting_condition = owner.conditions().get(DELETING);
    deleting_condition.is_some_and(|condition| condition.reason == DELETING_NODE)
}

/// Returns whether Node deletion is blocked and `nodeDeletionTimeoutSeconds` has elapsed since
/// `started_at`.
pub(crate) fn should_abandon_node_deletion(
    owner: &impl HasConditions,
    started_at: Option<Timestamp>,
    timeouts: &DeletionTimeouts,
    cx: &mut ReconcileContext,
) -> bool {
    is_deleting_node(owner)
        && owner.conditions().is_true(BLOCKED)
        && has_node_deletion_timed_out(started_at, timeouts, cx)
}

/// Returns whether `nodeDeletionTimeoutSeconds` has elapsed since `started_at`. 0 disables it.
pub(crate) fn has_node_deletion_timed_out(
    started_at: Option<Timestamp>,
    timeouts: &DeletionTimeouts,
    cx: &mut ReconcileContext,
) -> bool {
    let timeout = timeouts.node_deletion_timeout_seconds.unwrap_or(10);
    timeout > 0
        && started_at.is_some_and(|started_at| cx.has_elapsed_or_requeue(started_at, timeout))
}
