//! Converts a host's status into the wait or blocker that its Metal3Machine reports.

use capyard_api::Resource;
use capyard_api::conditions::names::{BLOCKED, PAUSED};
use capyard_findings::Blocker;
use capyard_findings::codes::KEEPS_FAILING;
use capyard_runtime::ReconcileError;

use crate::api::{BareMetalHost, HostStatus, annotation};

/// Returns the host's blocker, with the host's name in its cause.
///
/// Upstream's baremetal-operator neither sets nor removes the `Blocked` and `Paused` conditions. So
/// conditions of an older generation are ignored, and `status.errorMessage` is used if there is no
/// current `Paused` condition.
pub(super) fn get_host_blocker(host: &BareMetalHost) -> Option<Blocker> {
    let HostStatus {
        conditions,
        error_message,
        ..
    } = &host.status;
    let get_current_condition = |name| {
        conditions
            .get(name)
            .filter(|condition| condition.observed_generation == host.metadata.generation)
    };
    let blocker = if let Some(condition) = get_current_condition(BLOCKED) {
        Blocker::from_condition(condition)
    } else if get_current_condition(PAUSED).is_none() && !error_message.is_empty() {
        Blocker::new(
            KEEPS_FAILING,
            error_message,
            "read the baremetal-operator log for details, and correct the reported error",
        )
    } else {
        return None;
    };
    Some(add_host_name(host, blocker))
}

/// Prefixes `blocker.cause` with the name of `host`.
pub(super) fn add_host_name(host: &BareMetalHost, blocker: Blocker) -> Blocker {
    Blocker {
        cause: format!("host {}: {}", host.name(), blocker.cause),
        ..blocker
    }
}

/// Returns the host's blocker, or else `Waiting`. `target_state` is a verb phrase, such as
/// "be provisioned".
pub(super) fn build_host_wait_error(host: &BareMetalHost, target_state: &str) -> ReconcileError {
    if let Some(blocker) = get_host_blocker(host) {
        return ReconcileError::Blocked(blocker);
    }
    let suspending_annotation = [annotation::PAUSED, annotation::DETACHED]
        .into_iter()
        .find(|key| host.metadata.annotation(key).is_some());
    let detail = match suspending_annotation {
        Some(key) => format!("the host has the annotation {key}"),
        None => format!("its provisioning state is {}", host.state()),
    };
    ReconcileError::waiting(format_args!(
        "host {} to {target_state}; {detail}",
        host.name()
    ))
}
