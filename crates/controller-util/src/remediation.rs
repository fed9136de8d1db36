//! The remediation requests that a MachineHealthCheck records on a Machine.

use capyard_api::conditions::names::{EXTERNALLY_REMEDIATED, OWNER_REMEDIATED, PAUSED};
use capyard_api::{Condition, HasConditions, Machine};
use capyard_runtime::ReconcileContext;

/// Returns whether a MachineHealthCheck requests that the owner replace `machine`. A request made
/// before a pause or a watch interruption is ignored until it is made again.
pub fn needs_remediation(machine: &Machine, cx: &ReconcileContext) -> bool {
    let conditions = machine.conditions();
    let resumed_at = conditions
        .get(PAUSED)
        .filter(|paused| !paused.is_true())
        .map(|condition| condition.last_transition_time.min(cx.now()));
    let is_fresh = |condition: &Condition| {
        resumed_at.is_some_and(|resumed_at| {
            (resumed_at.max(cx.observed_since())..=cx.now())
                .contains(&condition.last_transition_time)
        })
    };
    conditions.is_false(OWNER_REMEDIATED)
        && conditions.get(OWNER_REMEDIATED).is_some_and(is_fresh)
        && !machine.metadata.is_paused()
}

/// Returns whether the last health check requested remediation of `machine` by its provider.
pub fn needs_external_remediation(machine: &Machine) -> bool {
    machine.conditions().is_false(EXTERNALLY_REMEDIATED)
}
