//! The finalizers on a host and on its BMC credentials Secret.

use capyard_api::Resource;
use capyard_provider_sdk::SecretFinalizer;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{BareMetalHost, HardwareData};

pub(super) const FINALIZER: &str = "baremetalhost.metal3.io";

pub(super) const SECRET_FINALIZER: SecretFinalizer = SecretFinalizer {
    finalizer: "baremetalhost.metal3.io/secret",
    legacy_finalizers: &[],
    labels: &[("environment.metal3.io", "baremetal")],
};

/// Deletes the host's HardwareData, and removes the finalizers from its Secret and from the host.
pub(super) fn finalize_host(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    // The garbage collector is asynchronous, so a new host with this name could otherwise adopt the
    // stale HardwareData.
    if let Some(data) = cx.get::<HardwareData>(host.namespace(), host.name())? {
        cx.patch(data.as_ref(), |data| {
            data.metadata
                .finalizers
                .retain(|name| !name.starts_with(FINALIZER))
        });
        cx.delete(data.as_ref());
    }
    SECRET_FINALIZER.remove_from_secrets(host, cx)?;
    cx.remove_finalizer(host, FINALIZER);
    Ok(())
}
