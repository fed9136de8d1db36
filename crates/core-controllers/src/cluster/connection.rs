//! The `RemoteConnectionProbe` condition, and when a connection failure becomes a blocker.

use std::sync::Arc;

use capyard_api::conditions::names::{
    CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, REMOTE_CONNECTION_PROBE,
};
use capyard_api::{Cluster, Condition, HasConditions, Machine};
use capyard_findings::codes::KEEPS_FAILING;
use capyard_findings::{Blocker, Failure};
use capyard_kube_client::codes::{API_NOT_READY, ENDPOINT_CLOSED, NAME_UNRESOLVED};
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError, WorkloadConnection};

/// The time for the API server to become reachable after the first control-plane instance runs.
const STARTUP_TIMEOUT_SECONDS: i64 = 600;

/// Sets `RemoteConnectionProbe`, and returns the failure if the API server is unreachable.
pub(super) fn update_condition(
    cluster: &mut Cluster,
    cx: &mut ReconcileContext,
) -> Result<Option<Failure>, ReconcileError> {
    let WorkloadConnection {
        workload,
        dns_fallback_warning,
    } = cx.get_workload_connection(cluster)?;
    let condition = match (&workload, dns_fallback_warning) {
        (Ok(_), None) => Condition::new(REMOTE_CONNECTION_PROBE, true, "ProbeSucceeded"),
        (Ok(_), Some(mut dns_warning)) => {
            dns_warning.cause += ". capyard dials the control-plane machines by address instead";
            let condition = dns_warning
                .to_condition()
                .mirror_as_type(REMOTE_CONNECTION_PROBE);
            if cluster
                .conditions()
                .get(REMOTE_CONNECTION_PROBE)
                .is_none_or(|previous| previous.reason != condition.reason)
            {
                cx.record_warning_event(cluster, &condition.reason, &condition.message);
            }
            condition
        }
        (Err(failure), _) => Condition::new(REMOTE_CONNECTION_PROBE, false, "ProbeFailed")
            .with_message(ReconcileError::Unreachable(failure.cause().into()).to_string()),
    };
    cx.set_condition(cluster, condition);
    Ok(workload.err())
}

/// Returns whether a healthy cluster also has this connection failure while it starts.
fn is_expected_during_startup(blocker: &Blocker) -> bool {
    blocker.code == NAME_UNRESOLVED
        || blocker.code == ENDPOINT_CLOSED
        || blocker.code == API_NOT_READY
}

/// Returns `failure` as a blocker after its grace period. A failure that also occurs during startup
/// is ignored until the control plane is initialized or [`STARTUP_TIMEOUT_SECONDS`] has elapsed.
pub(super) fn check_failure(
    cluster: &Cluster,
    failure: Failure,
    control_plane_machines: &[Arc<Machine>],
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let (blocker, grace_period_seconds, is_permanent) = match failure {
        Failure::Blocked(blocker) if blocker.code == REFERENCE_MISSING => (blocker, 60, false),
        Failure::Blocked(blocker) if is_expected_during_startup(&blocker) => (blocker, 5, false),
        Failure::Blocked(blocker) => (blocker, 5, true),
        Failure::Transient(cause) => {
            let cause = format!("the cluster's API server does not respond: {cause}");
            (
                Blocker::new(
                    KEEPS_FAILING,
                    cause,
                    "run `capyard doctor` to test DNS, TCP, TLS and credentials",
                ),
                60,
                false,
            )
        }
    };
    let ready_conditions = control_plane_machines
        .iter()
        .filter_map(|machine| machine.conditions().get(INFRASTRUCTURE_READY))
        .filter(|condition| condition.is_true());
    let is_reportable = is_permanent
        || cluster.is_control_plane_initialized()
        || ready_conditions
            .map(|condition| condition.last_transition_time)
            .min()
            .is_some_and(|since| cx.has_elapsed_or_requeue(since, STARTUP_TIMEOUT_SECONDS));
    let transition_times = [REMOTE_CONNECTION_PROBE, CONTROL_PLANE_INITIALIZED].map(|name| {
        cluster
            .conditions()
            .get(name)
            .map(|condition| condition.last_transition_time)
    });
    let since = transition_times
        .into_iter()
        .flatten()
        .max()
        .unwrap_or_default();
    if is_reportable && cx.has_elapsed_or_requeue(since, grace_period_seconds) {
        Err(ReconcileError::Blocked(blocker))
    } else {
        Ok(())
    }
}
