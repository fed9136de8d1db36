//! Stores a host's state transitions, errors and conditions.

use capyard_api::Condition;
use capyard_api::conditions::names::READY;
use capyard_findings::Blocker;
use capyard_kube_client::codes::CREDENTIALS_REFUSED;
use capyard_provider_sdk::codes::{CREDENTIALS_MISMATCH, CREDENTIALS_MISSING, OWNER_CONFLICT};
use capyard_runtime::{ReconcileContext, ReconcileError, ReconcileResult, WaitCondition};

use super::detachment::get_detachment;
use super::root_device;
use super::scope::DELAYED_REASON;
use crate::api::{BareMetalHost, HostState, HostStatus, OperationHistory, OperationPeriod};
use crate::codes::{
    BMC_CREDENTIALS_REFUSED, BMC_SCHEME_UNKNOWN, BMC_UNREACHABLE, IRONIC_MISSING, POWER_FAILED,
};

/// Stores `next_state` and returns `Waiting`. The status write triggers the reconcile that runs the
/// new state's step.
pub(super) fn enter_state(
    host: &BareMetalHost,
    next_state: HostState,
    cx: &mut ReconcileContext,
) -> ReconcileError {
    let now = Some(cx.now());
    let previous_state = host.state();
    cx.patch_status(host, |BareMetalHost { spec, status, .. }| {
        if previous_state == next_state {
            return;
        }
        if let Some(period) = get_operation_period(&mut status.operation_history, previous_state) {
            period.end = now;
        }
        if let Some(period) = get_operation_period(&mut status.operation_history, next_state) {
            *period = OperationPeriod {
                start: now,
                end: None,
            };
        }
        clear_error(status);
        if next_state == HostState::Provisioned
            || (next_state == HostState::Available && spec.image().is_none())
        {
            status.provisioning_fail_count = 0;
        }
        status.last_updated = now;
        status.hardware_profile = root_device::get_profile_name(host).into();

        let provisioning = &mut status.provisioning;
        provisioning.state = next_state;
        if next_state == HostState::Available {
            provisioning.image = None;
            provisioning.custom_deploy = None;
        } else if matches!(next_state, HostState::Provisioning | HostState::Provisioned)
            && previous_state != HostState::Provisioning
        {
            provisioning.image = spec.image().cloned();
            provisioning.custom_deploy = spec.custom_deploy.clone();
            provisioning.boot_mode = Some(spec.boot_mode());
            provisioning.root_device_hints = Some(root_device::get_hints(host));
        }
    });
    ReconcileError::waiting(format_args!("the host to be {next_state}"))
}

fn get_operation_period(
    history: &mut OperationHistory,
    state: HostState,
) -> Option<&mut OperationPeriod> {
    match state {
        HostState::Registering => Some(&mut history.register),
        HostState::Inspecting => Some(&mut history.inspect),
        HostState::Provisioning => Some(&mut history.provision),
        HostState::Deprovisioning => Some(&mut history.deprovision),
        _ => None,
    }
}

fn clear_error(status: &mut HostStatus) {
    status.error_type.clear();
    status.error_message.clear();
    status.error_count = 0;
}

/// Sets the error fields, `operationalStatus` and the conditions from `outcome`. An error remains
/// in the status while its step is retried.
pub(super) fn update_status(
    host: &mut BareMetalHost,
    outcome: &ReconcileResult,
    cx: &mut ReconcileContext,
) {
    let state = host.state();
    let is_detached = get_detachment(host).is_some();
    let status = &mut host.status;
    match outcome {
        Ok(()) => clear_error(status),
        Err(ReconcileError::Blocked(blocker)) if !is_ironic_access_error(blocker) => {
            status.error_type = get_error_type(state, blocker).into();
            status.error_message.clone_from(&blocker.cause);
        }
        Err(_) => {}
    }
    let has_no_error = status.error_message.is_empty();
    status.operational_status = match outcome {
        _ if !has_no_error => "error",
        _ if state == HostState::Unmanaged => "discovered",
        Ok(()) if is_detached => "detached",
        Err(ReconcileError::Waiting(WaitCondition {
            reason: Some(DELAYED_REASON),
            ..
        })) => "delayed",
        _ => "OK",
    }
    .into();

    let is_provisioned = matches!(
        state,
        HostState::Provisioned | HostState::ExternallyProvisioned
    );
    let is_stable_state =
        is_provisioned || matches!(state, HostState::Available | HostState::Unmanaged);
    let is_manageable = !is_detached
        && !status.provisioning.id.is_empty()
        && !status.error_type.contains("registration");
    let progress_message = outcome
        .as_ref()
        .err()
        .map(ReconcileError::to_string)
        .unwrap_or_default();
    let build_condition = |name: &str, is_true: bool| {
        let reason = if is_true {
            name.to_owned()
        } else {
            format!("Not{name}")
        };
        Condition::new(name, is_true, &reason)
    };
    let conditions = [
        build_condition("Manageable", is_manageable),
        build_condition(
            "AvailableForProvisioning",
            state == HostState::Available && has_no_error && !is_detached,
        ),
        build_condition("Provisioned", is_provisioned),
        build_condition(READY, is_provisioned && has_no_error),
        build_condition("Progressing", !is_stable_state).with_message(progress_message),
    ];
    for condition in conditions {
        cx.set_condition(host, condition);
    }
}

/// Returns whether `blocker` concerns the manager's access to Ironic, which is not an error of the
/// host.
fn is_ironic_access_error(blocker: &Blocker) -> bool {
    blocker.code == IRONIC_MISSING
        || blocker.code == CREDENTIALS_REFUSED
        || blocker.code == CREDENTIALS_MISMATCH
}

/// Returns upstream's `status.errorType` for `blocker` on a host in `state`.
fn get_error_type(state: HostState, blocker: &Blocker) -> &'static str {
    let is_registration_error = blocker.code == BMC_SCHEME_UNKNOWN
        || blocker.code == BMC_CREDENTIALS_REFUSED
        || blocker.code == BMC_UNREACHABLE
        || blocker.code == CREDENTIALS_MISSING
        || blocker.code == OWNER_CONFLICT;
    match state {
        _ if blocker.code == POWER_FAILED => "power management error",
        HostState::Provisioned | HostState::ExternallyProvisioned => {
            "provisioned registration error"
        }
        _ if is_registration_error => "registration error",
        HostState::Inspecting => "inspection error",
        HostState::Preparing => "preparation error",
        HostState::Available | HostState::Provisioning | HostState::Deprovisioning => {
            "provisioning error"
        }
        _ => "registration error",
    }
}
