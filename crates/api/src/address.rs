//! The addresses of instances, which Machines report and Nodes are matched by.

use crate::model;

/// An IP address or host name of an instance.
#[model]
pub struct MachineAddress {
    /// The type of the address.
    #[field(required, rename = "type")]
    pub kind: AddressKind,
    /// The IP address or host name.
    #[field(required, len = 1..=256)]
    pub address: String,
}

/// The type of an instance's address.
#[model]
#[derive(Default)]
pub enum AddressKind {
    #[default]
    Hostname,
    ExternalIP,
    InternalIP,
    ExternalDNS,
    InternalDNS,
}
