//! Starts remediations and enforces their retry limits. Upstream's two annotations store the count.

use capyard_api::conditions::names::HEALTH_CHECK_SUCCEEDED;
use capyard_api::names::annotation::{REMEDIATION_FOR, REMEDIATION_IN_PROGRESS};
use capyard_api::{HasConditions, Machine, ObjectMeta, Resource};
use capyard_findings::codes::REPAIR_HELD;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::json;

use crate::{ControlPlaneScope, RemediationData, RemediationStrategy};

fn parse_annotation(metadata: &ObjectMeta, key: &str) -> Option<RemediationData> {
    serde_json::from_str(metadata.annotation(key)?).ok()
}

pub(crate) fn find_last_remediation<C: Resource>(
    scope: &ControlPlaneScope<C>,
) -> Option<RemediationData> {
    let completed_remediations = scope
        .machines
        .iter()
        .filter_map(|machine| parse_annotation(&machine.metadata, REMEDIATION_FOR));
    let in_progress = parse_annotation(scope.control_plane.meta(), REMEDIATION_IN_PROGRESS);
    completed_remediations
        .chain(in_progress)
        .max_by_key(|remediation| remediation.timestamp)
}

/// Records the remediation on the control plane and deletes `machine`. If `is_outdated`, the
/// replacement has a different spec, so the retry count restarts at 0.
pub(crate) fn start_remediation<C: Resource>(
    scope: &ControlPlaneScope<C>,
    machine: &Machine,
    is_outdated: bool,
    strategy: RemediationStrategy,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let mut remediation = RemediationData {
        machine: machine.name().into(),
        timestamp: cx.now(),
        retry_count: 0,
    };
    if let Some(previous) = parse_annotation(&machine.metadata, REMEDIATION_FOR)
        && !is_outdated
        && get_healthy_seconds(machine, &previous) < strategy.min_healthy_period_seconds.into()
    {
        if let Some(max_retry) = strategy.max_retry
            && previous.retry_count >= max_retry
        {
            let cause = format!(
                "{} replaced an unhealthy machine and is unhealthy too, and no retry is left (maxRetry is {max_retry})",
                machine.display_name()
            );
            let fix = format!(
                "fix the failure in the Machine's conditions, then run `capyard replace {}`",
                machine.name()
            );
            return Err(ReconcileError::blocked(REPAIR_HELD, cause, fix));
        }
        if !cx.has_elapsed_or_requeue(previous.timestamp, strategy.retry_period_seconds) {
            return Err(ReconcileError::waiting(format_args!(
                "the retry period to pass, before {} is replaced",
                machine.display_name()
            )));
        }
        remediation.retry_count = previous.retry_count.saturating_add(1);
    }
    cx.set_annotation(
        scope.control_plane,
        REMEDIATION_IN_PROGRESS,
        json!(remediation).to_string(),
    );
    cx.delete(machine);
    Ok(())
}

/// Returns the time from `remediation`, which created `machine`, until its health check failed.
/// Returns 0 if `machine` never had a Node.
fn get_healthy_seconds(machine: &Machine, remediation: &RemediationData) -> i64 {
    let health_check = machine
        .conditions()
        .get(HEALTH_CHECK_SUCCEEDED)
        .filter(|_| machine.node_name().is_some());
    health_check.map_or(0, |condition| {
        condition
            .last_transition_time
            .duration_since(remediation.timestamp)
            .as_secs()
    })
}

/// Moves the remediation data from the control plane to the first Machine that was created after
/// the remediation started.
pub(crate) fn move_annotation_to_replacement<C: Resource>(
    scope: &ControlPlaneScope<C>,
    cx: &mut ReconcileContext,
) {
    let Some(remediation) = parse_annotation(scope.control_plane.meta(), REMEDIATION_IN_PROGRESS)
    else {
        return;
    };
    let replacement = scope.machines.iter().find(|machine| {
        machine.metadata.creation_timestamp >= Some(remediation.timestamp)
            && machine.name() != remediation.machine
    });
    if let Some(replacement) = replacement {
        cx.set_annotation(
            replacement.as_ref(),
            REMEDIATION_FOR,
            json!(remediation).to_string(),
        );
        cx.remove_annotation(scope.control_plane, REMEDIATION_IN_PROGRESS);
    }
}
