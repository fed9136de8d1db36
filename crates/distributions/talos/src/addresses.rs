//! Selects the addresses at which a Machine's Talos API is reached.

use capyard_api::{AddressKind, Machine};
use capyard_pki::{DialAddress, DialAddressError};

/// Parses the IP addresses of `machine`. Both the client and the talosconfig's endpoints use this,
/// so an address that must not be dialled is an error for both.
pub(crate) fn parse_machine_addresses(
    machine: &Machine,
) -> impl Iterator<Item = Result<DialAddress, DialAddressError>> {
    let entries = machine.status.addresses.iter();
    entries
        .filter(|entry| {
            matches!(
                entry.kind,
                AddressKind::InternalIP | AddressKind::ExternalIP
            )
        })
        .map(|entry| entry.address.parse())
}
