//! Reconciles a host's power state with `spec.online` and the reboot annotations.

use capyard_findings::Blocker;
use capyard_runtime::{ReconcileContext, ReconcileError};
use http::Method;
use serde_json::{Value, json};

use super::scope::{HostScope, run_action, wait_for_retry};
use crate::api::{BareMetalHost, HostState, annotation};
use crate::client::{IronicRequest, Node, NodeAction, NodeQuery};
use crate::codes::POWER_FAILED;

/// How long Ironic waits for the operating system to shut down.
const SOFT_POWER_OFF_TIMEOUT_SECONDS: u32 = 180;

/// The variants are in ascending order of precedence.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DesiredPowerState {
    On,
    SoftOff,
    HardOff,
}

/// Returns the power state that the reboot annotations request. On a host that is not provisioned,
/// only annotations with `force` apply.
fn get_reboot_request(host: &BareMetalHost) -> Option<DesiredPowerState> {
    let is_provisioned = matches!(
        host.state(),
        HostState::Provisioned | HostState::ExternallyProvisioned
    );
    host.metadata
        .annotations
        .iter()
        .filter(|(key, _)| key.split('/').next() == Some(annotation::REBOOT))
        .map(|(_, value)| serde_json::from_str::<Value>(value).unwrap_or_default())
        .filter(|options| is_provisioned || options["force"] == true)
        .map(|options| {
            if options["mode"] == "hard" {
                DesiredPowerState::HardOff
            } else {
                DesiredPowerState::SoftOff
            }
        })
        .max()
}

pub(super) fn reconcile_power(
    scope @ HostScope {
        host,
        node,
        node_query,
        ..
    }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    scope.wait_until_idle(cx)?;
    let reboot_request = get_reboot_request(host);
    // The annotation without a suffix requests one reboot. One with a suffix keeps the host off.
    let is_single_reboot =
        reboot_request.is_some() && host.metadata.annotation(annotation::REBOOT).is_some();
    if host.spec.disable_power_off && is_single_reboot {
        // A completed reboot is not observable, so remove the annotation first to avoid a repeat.
        cx.remove_annotation(*host, annotation::REBOOT);
        return Err(scope.send_requests(
            "reboot the host",
            [build_power_request(node, "rebooting")],
            cx,
        ));
    }

    let desired = match reboot_request {
        _ if host.spec.disable_power_off => DesiredPowerState::On,
        Some(requested) => requested,
        None if host.spec.online => DesiredPowerState::On,
        None if host.state() == HostState::Available => DesiredPowerState::HardOff,
        None => DesiredPowerState::SoftOff,
    };
    set_power_state(host, node_query, node, desired, cx)?;
    if is_single_reboot {
        cx.remove_annotation(*host, annotation::REBOOT);
    }
    Ok(())
}

/// Requests the `desired` power state, and returns `Ok` once the node reports it.
pub(super) fn set_power_state(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    node: &Node,
    desired: DesiredPowerState,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if node.is_powered_on() == Some(desired == DesiredPowerState::On) {
        return Ok(());
    }
    let last_error = node.get_last_error();
    let has_soft_power_off_failed = last_error.contains("soft power off");
    if last_error.contains("Failed to change power state") && !has_soft_power_off_failed {
        let fix =
            "check that the BMC responds, and that its user has the privilege to control power";
        wait_for_retry(host, Blocker::new(POWER_FAILED, last_error, fix), cx)?;
    }
    let action = match desired {
        DesiredPowerState::On => {
            node_query.build_action("power on the host", [build_power_request(node, "power on")])
        }
        DesiredPowerState::SoftOff if !has_soft_power_off_failed => {
            let body =
                json!({ "target": "soft power off", "timeout": SOFT_POWER_OFF_TIMEOUT_SECONDS });
            let request = node.build_request(Method::PUT, "/states/power", body);
            let fallback = Some(build_power_request(node, "power off"));
            NodeAction {
                fallback,
                ..node_query.build_action("shut down the host", [request])
            }
        }
        DesiredPowerState::SoftOff | DesiredPowerState::HardOff => node_query.build_action(
            "power off the host",
            [build_power_request(node, "power off")],
        ),
    };
    Err(run_action(host, action, cx))
}

fn build_power_request(node: &Node, target: &str) -> IronicRequest {
    node.build_request(Method::PUT, "/states/power", json!({ "target": target }))
}
