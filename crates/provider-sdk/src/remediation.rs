//! The phases and the replacement fallback that the providers' remediation controllers share.

use capyard_api::conditions::names::OWNER_REMEDIATED;
use capyard_api::{Condition, HasConditions, Machine};
use capyard_runtime::ReconcileContext;

/// The values of a remediation's `status.phase`, as upstream's providers spell them.
pub mod phase {
    /// A reboot was requested, and retries remain.
    pub const RUNNING: &str = "Running";
    /// The last permitted reboot was requested, and its timeout has not elapsed.
    pub const WAITING: &str = "Waiting";
    /// The Machine's owner was asked to replace it.
    pub const DELETING_MACHINE: &str = "Deleting machine";
}

/// The message for [`request_owner_remediation`] when a reboot cannot make the Machine healthy.
pub const REBOOT_FAILED_MESSAGE: &str = "The Machine cannot be remediated by a reboot";

/// Sets `OwnerRemediated=False` with `message`, so that the owner of `machine` replaces it.
///
/// Call it on every reconcile while the remediation exists, because the MachineHealthCheck removes
/// the condition whenever it is not certain that the Machine is unhealthy.
pub fn request_owner_remediation(machine: &Machine, message: &str, cx: &mut ReconcileContext) {
    if capyard_controller_util::remediation::needs_external_remediation(machine)
        && !machine.conditions().is_false(OWNER_REMEDIATED)
    {
        let mut updated_machine = machine.clone();
        cx.set_condition(
            &mut updated_machine,
            Condition::new(OWNER_REMEDIATED, false, "WaitingForRemediation").with_message(message),
        );
        updated_machine.update_legacy_status();
        cx.patch_status(machine, |machine| *machine = updated_machine);
    }
}
