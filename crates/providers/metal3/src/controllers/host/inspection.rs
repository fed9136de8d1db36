//! Inspects a host's hardware. The result is also stored in a HardwareData, which survives a move.

use capyard_api::{ObjectMeta, Resource};
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::scope::{HostScope, wait_for_retry};
use crate::api::{BareMetalHost, Hardware, HardwareData, HardwareDataSpec, HostState, annotation};
use crate::client::bmc::AGENT_INSPECT_INTERFACE;
use crate::client::{InventoryQuery, ProvisionState};

/// Returns whether the annotation `inspect.metal3.io` requests a new inspection.
pub(super) fn is_inspection_requested(host: &BareMetalHost) -> bool {
    host.is_inspection_enabled() && host.metadata.annotation(annotation::INSPECT) == Some("")
}

/// Returns `Ok` once the inspection result is stored, or if inspection is disabled.
pub(super) fn inspect_host(
    scope @ HostScope { host, node, .. }: &HostScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if node.get_state() == ProvisionState::Inspecting && is_inspection_requested(host) {
        cx.remove_annotation(*host, annotation::INSPECT);
    } else if node.get_state() == ProvisionState::Inspecting
        && node.is_waiting_for_ramdisk()
        && !host.is_inspection_enabled()
    {
        return Err(scope.send_requests(
            "abort the inspection",
            [node.build_provision_request("abort")],
            cx,
        ));
    }
    scope.wait_until_idle(cx)?;
    let interface = if host.spec.uses_fast_inspection() {
        scope
            .bmc
            .get_fast_inspect_interface()
            .map_err(ReconcileError::Blocked)?
    } else {
        AGENT_INSPECT_INTERFACE
    };
    let has_interface = node.inspect_interface.as_deref() == Some(interface);
    let make_manageable = |cx: &mut ReconcileContext| {
        scope.send_requests(
            "make the host manageable",
            [node.build_provision_request("manage")],
            cx,
        )
    };
    let previous_failure = match node.get_state() {
        ProvisionState::Manageable if !host.is_inspection_enabled() => return Ok(()),
        // Ironic rejects a change of the interface in the state `inspect failed`.
        ProvisionState::InspectFailed if !has_interface => return Err(make_manageable(cx)),
        ProvisionState::Manageable | ProvisionState::InspectFailed
            if is_inspection_requested(host) =>
        {
            None
        }
        ProvisionState::Manageable => {
            match cx.run_query(InventoryQuery {
                ironic: scope.node_query.ironic.clone(),
                node: node.clone(),
            })?? {
                Some(hardware) => return store_hardware(host, hardware, cx),
                None => None,
            }
        }
        ProvisionState::InspectFailed if host.is_inspection_enabled() => Some(
            scope.build_failure_blocker("inspection", host.status.operation_history.inspect.start),
        ),
        _ => return Err(make_manageable(cx)),
    };
    let mut requests = Vec::new();
    if !has_interface {
        requests.push(node.build_patch([("inspect_interface", interface.into())]));
    }
    requests.push(node.build_provision_request("inspect"));
    if host.spec.uses_fast_inspection() {
        if let Some(blocker) = previous_failure {
            wait_for_retry(host, blocker, cx)?;
        }
        return Err(scope.send_requests("inspect the host", requests, cx));
    }
    scope.wait_until_boot_allowed(previous_failure, cx)?;
    Err(scope.boot_ramdisk("inspect the host", requests, cx))
}

/// Stores the hardware from the `hardwaredetails` annotation. Without that annotation, it fills in
/// a missing `status.hardware` or HardwareData from the other.
pub(super) fn sync_hardware_data(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    // A host that has `status.hardware` but no state would be treated as one that lost its status.
    if let Some(hardware_json) = host.metadata.annotation(annotation::HARDWARE)
        && host.state() != HostState::Unknown
        && (!host.is_inspection_enabled() || host.status.hardware.is_none())
    {
        let hardware = serde_json::from_str(hardware_json).map_err(|error| {
            let cause = format!(
                "the annotation {} is not a valid hardware description: {error}",
                annotation::HARDWARE
            );
            ReconcileError::blocked(
                INVALID_VALUE,
                cause,
                "set the annotation to JSON in the format of a host's status.hardware",
            )
        })?;
        store_hardware(host, hardware, cx)?;
        cx.remove_annotation(host, annotation::HARDWARE);
        return Err(ReconcileError::Requeue);
    }
    let data = cx.get::<HardwareData>(host.namespace(), host.name())?;
    // A HardwareData that is being deleted belongs to an earlier host with the same name.
    let stored_hardware = data
        .as_ref()
        .filter(|data| !data.is_deleting())
        .and_then(|data| data.spec.hardware.clone());
    match (&host.status.hardware, stored_hardware) {
        (None, Some(hardware)) => {
            store_hardware(host, hardware, cx).and(Err(ReconcileError::Requeue))
        }
        (Some(hardware), _) if data.is_none() => store_hardware(host, hardware.clone(), cx),
        _ => Ok(()),
    }
}

/// Writes `hardware` to the host's HardwareData and to its status.
fn store_hardware(
    host: &BareMetalHost,
    hardware: Hardware,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let spec = HardwareDataSpec {
        hardware: Some(hardware.clone()),
    };
    match cx.get::<HardwareData>(host.namespace(), host.name())? {
        Some(data) => cx.patch(data.as_ref(), |data| {
            data.metadata.set_owner(host.to_owner_reference());
            data.spec = spec;
        }),
        None if host.is_deleting() => {}
        None => cx.create(&HardwareData {
            metadata: ObjectMeta::new(host.namespace(), host.name())
                .with_owner(host.to_owner_reference()),
            spec,
        }),
    }
    cx.patch_status(host, |host| host.status.hardware = Some(hardware));
    Ok(())
}
