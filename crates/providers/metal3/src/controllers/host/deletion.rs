//! Deletes a host, which deprovisions it and powers it off, or detaches it, which does neither.

use capyard_api::Resource;
use capyard_runtime::{ReconcileContext, ReconcileError};
use http::Method;
use serde_json::{Value, json};

use super::binding;
use super::detachment::Detachment;
use super::finalizer::finalize_host;
use super::power::{self, DesiredPowerState};
use super::scope::run_action;
use super::status::enter_state;
use crate::api::{BareMetalHost, HostState, Metal3Machine, annotation};
use crate::client::{Node, NodeQuery, ProvisionState};

/// The maintenance reason that is set before a node is deleted. Ironic deletes an active node only
/// while it is in maintenance.
pub(super) const MAINTENANCE_REASON: &str = "capyard is removing this node";

/// After more failures than this, a host without an operating system is deleted while it may be
/// powered on.
const MAX_POWER_OFF_FAILURES: i32 = 3;

/// Deletes the host's node, and then finalizes a deleted host or unbinds any other from this
/// Ironic.
pub(super) fn detach_host(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    node: Option<&Node>,
    detachment: &Detachment,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    delete_node(host, node_query, node, cx)?;
    if !host.is_deleting() {
        binding::remove_binding(host, cx);
        Ok(())
    } else if detachment.delays_deletion {
        Err(ReconcileError::waiting(format_args!(
            "the annotation {} to allow deletion",
            annotation::DETACHED
        )))
    } else {
        finalize_host(host, cx)
    }
}

/// Returns `Waiting` while a Metal3Machine uses the deleted `host`. Its Machine must be drained and
/// removed from the cluster first.
pub(super) fn get_consumer_wait(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<Option<ReconcileError>, ReconcileError> {
    let Some(name) = host
        .get_machine_name()
        .filter(|_| host.is_deleting() && host.spec.specifies_os())
    else {
        return Ok(None);
    };
    let machine = cx.get::<Metal3Machine>(host.namespace(), name)?;
    Ok(machine.map(|machine| {
        ReconcileError::waiting(format_args!(
            "{} to be deleted, since it runs on this host",
            machine.display_name()
        ))
    }))
}

/// Runs the next deletion step. Returns `true` once the host is finalized, and `false` if the
/// normal reconcile must run first, for example to deprovision it.
pub(super) fn advance_deletion(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    node: Option<&Node>,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let is_external = host.spec.externally_provisioned;
    let is_controllable = |node: &Node| !node.maintenance && !node.is_unverified();
    let is_off = node.is_some_and(|node| node.is_powered_on() == Some(false));
    let needs_power_off = !host.spec.disable_power_off && !is_off;
    let next_state = match (host.state(), node) {
        (HostState::Provisioned, _) if is_external => HostState::PoweringOff,
        (HostState::Provisioned, Some(node)) if node.get_state() == ProvisionState::Available => {
            return Ok(false);
        }
        (HostState::Provisioning | HostState::Provisioned, _) => HostState::Deprovisioning,
        (HostState::Deprovisioning, _) => return Ok(false),
        (HostState::Deleting, _) => {
            delete_node(host, node_query, node, cx)?;
            finalize_host(host, cx)?;
            return Ok(true);
        }
        // A missing node does not prove that the host is powered off, so the host is registered
        // again first.
        (HostState::PoweringOff, _)
            if is_external && needs_power_off && !node.is_some_and(is_controllable) =>
        {
            return Ok(false);
        }
        (HostState::Registering, _) | (HostState::PoweringOff, None) => HostState::Deleting,
        (HostState::PoweringOff, Some(node)) => {
            wait_until_unlocked(host, node_query, node, cx)?;
            if needs_power_off && !is_external && host.status.error_count > MAX_POWER_OFF_FAILURES {
                cx.record_warning_event(
                    host,
                    "PowerOffFailed",
                    "Deleting the host although Ironic could not power it off",
                );
            } else if needs_power_off && is_controllable(node) {
                power::set_power_state(host, node_query, node, DesiredPowerState::HardOff, cx)?;
            }
            HostState::Deleting
        }
        _ => HostState::PoweringOff,
    };
    Err(enter_state(host, next_state, cx))
}

/// Aborts a pending inspection, and waits for the node's lock to be released.
fn wait_until_unlocked(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    node: &Node,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if node.get_state() == ProvisionState::Inspecting
        && node.is_waiting_for_ramdisk()
        && !node.is_locked()
    {
        return Err(run_action(
            host,
            node_query.build_action(
                "abort the inspection",
                [node.build_provision_request("abort")],
            ),
            cx,
        ));
    } else if node.is_locked() {
        return Err(ReconcileError::waiting("Ironic to release the node's lock"));
    }
    Ok(())
}

fn delete_node(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    node: Option<&Node>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(node) = node else { return Ok(()) };
    let requests = [
        node.build_request(
            Method::PUT,
            "/maintenance",
            json!({ "reason": MAINTENANCE_REASON }),
        ),
        node.build_request(Method::DELETE, "", Value::Null),
    ];
    Err(run_action(
        host,
        node_query.build_action("delete the host's node", requests),
        cx,
    ))
}
