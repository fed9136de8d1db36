//! The `baremetalhost.metal3.io/detached` annotation, which removes a host from Ironic without
//! erasing it or powering it off.

use capyard_api::Resource;
use capyard_findings::Blocker;
use serde_json::Value;

use crate::api::{BareMetalHost, HostState, annotation};

/// The options in the annotation's value.
pub(super) struct Detachment {
    /// `deleteAction` is `delay`, so a deleted host keeps its finalizer.
    pub delays_deletion: bool,
}

/// Returns the options of the host's detached annotation, if it is in effect. It takes effect once
/// the host is in a steady state or is being deleted, and immediately with `force`.
pub(super) fn get_detachment(host: &BareMetalHost) -> Option<Detachment> {
    let options: Value =
        serde_json::from_str(host.metadata.annotation(annotation::DETACHED)?).unwrap_or_default();
    let is_stable_state = matches!(
        host.state(),
        HostState::Available | HostState::Provisioned | HostState::ExternallyProvisioned
    );
    let detachment = Detachment {
        delays_deletion: options["deleteAction"] == "delay",
    };
    (is_stable_state || host.is_deleting() || options["force"] == true).then_some(detachment)
}

/// Returns whether the user has allowed a deletion that neither erases the host nor powers it off.
pub(super) fn allows_deletion_without_deprovisioning(host: &BareMetalHost) -> bool {
    get_detachment(host).is_some_and(|detachment| !detachment.delays_deletion)
}

/// Appends to `blocker.fix` how to delete a host that cannot be deprovisioned. The controller never
/// skips deprovisioning by itself, however often it fails.
pub(super) fn add_detach_advice(mut blocker: Blocker) -> Blocker {
    blocker.fix += &format!(
        ". To delete the host now without erasing it, add the annotation {}",
        annotation::DETACHED
    );
    blocker
}
