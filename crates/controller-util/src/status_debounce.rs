//! Decides whether a status write only reports progress, so that it can be debounced.

use capyard_api::conditions::names;
use capyard_api::{Condition, ConditionStatus, HasConditions};

/// Returns whether a status update of an owner of Machines can be debounced: work is in progress in
/// both `stored` and `updated`, and no condition that other controllers wait for has changed.
pub fn is_progress_only<R: HasConditions>(stored: &R, updated: &R) -> bool {
    const AWAITED_CONDITIONS: [&str; 7] = [
        names::AVAILABLE,
        names::INITIALIZED,
        names::CONTROL_PLANE_INITIALIZED,
        names::INFRASTRUCTURE_READY,
        names::REMOTE_CONNECTION_PROBE,
        names::TOPOLOGY_RECONCILED,
        names::ROLLING_OUT,
    ];
    let get_awaited_state = |object: &R| {
        (
            object.observed_generation(),
            AWAITED_CONDITIONS.map(|name| object.conditions().is_true(name)),
        )
    };
    let is_in_progress = |object: &R| object.conditions().iter().any(indicates_work_in_progress);
    is_in_progress(stored)
        && is_in_progress(updated)
        && get_awaited_state(stored) == get_awaited_state(updated)
}

fn indicates_work_in_progress(condition: &Condition) -> bool {
    match condition.name.as_str() {
        names::ROLLING_OUT | names::SCALING_UP | names::SCALING_DOWN | names::DELETING => {
            condition.is_true()
        }
        name if name.ends_with(names::MACHINES_UP_TO_DATE) => {
            condition.status == ConditionStatus::False
        }
        name => name.ends_with(names::MACHINES_READY) && !condition.is_true(),
    }
}
