//! Computes the `Ready` condition of an infrastructure object.

use capyard_api::conditions::names::{READY, reason};
use capyard_api::{Condition, HasConditions, Resource};
use capyard_findings::CodeClass;
use capyard_runtime::ReconcileError;

use crate::codes::RATE_LIMITED;

/// Whether `object` keeps `Ready=True` despite `error`. An unavailable provider API reveals nothing
/// about the instances, and its outage must not trigger a rollout.
pub(crate) fn should_stay_ready(
    object: &impl HasConditions,
    error: Option<&ReconcileError>,
) -> bool {
    error.is_some_and(is_provider_outage)
        && !object.is_deleting()
        && object.conditions().is_true(READY)
}

fn is_provider_outage(error: &ReconcileError) -> bool {
    match error {
        ReconcileError::Blocked(blocker) => {
            blocker.code == RATE_LIMITED || blocker.code.class() == CodeClass::Outage
        }
        ReconcileError::Failed(_) => true,
        _ => false,
    }
}

/// Builds the `Ready` condition: true if there is no `error` and `object` is not being deleted.
pub(crate) fn build_ready_condition(
    object: &impl Resource,
    error: Option<&ReconcileError>,
) -> Condition {
    let default_reason = if object.is_deleting() {
        "Deleting"
    } else {
        "NotReady"
    };
    match error {
        Some(error) => Condition::new(READY, false, error.reason_or(default_reason))
            .with_message(error.to_string()),
        None => Condition::from_bool(READY, !object.is_deleting(), reason::READY),
    }
}
