//! The provider's API groups, and the annotations of a BareMetalHost.

/// The API group of BareMetalHost and HardwareData.
pub(crate) const HOST_GROUP: &str = "metal3.io";
/// The API group of IPPool, IPClaim and IPAddress.
pub(crate) const IPAM_GROUP: &str = "ipam.metal3.io";

/// The annotations of a BareMetalHost. Upstream ignores those under `capyard.io`.
pub(crate) mod annotation {
    pub(crate) const PAUSED: &str = "baremetalhost.metal3.io/paused";
    pub(crate) const DETACHED: &str = "baremetalhost.metal3.io/detached";
    /// A JSON status that is restored to a host without a status.
    pub(crate) const STATUS: &str = "baremetalhost.metal3.io/status";
    /// Requests one reboot. With the suffix `/<key>`, the host stays powered off until the
    /// annotation is removed.
    pub(crate) const REBOOT: &str = "reboot.metal3.io";
    /// Requests a new inspection if empty, and disables inspection if `disabled`.
    pub(crate) const INSPECT: &str = "inspect.metal3.io";
    /// A JSON hardware description that replaces inspection.
    pub(crate) const HARDWARE: &str = "inspect.metal3.io/hardwaredetails";
    /// Excludes the host from selection. The second key is from older upstream releases.
    pub(crate) const UNHEALTHY: [&str; 2] =
        ["capm3.metal3.io/unhealthy", "capi.metal3.io/unhealthy"];
    /// Records that `spec.image` was removed deliberately, so that a host that loses its status is
    /// still deprovisioned.
    pub(crate) const DEPROVISION: &str = "capyard.io/deprovision";
    /// Records that the host's Metal3Machine is releasing it, so another machine can wait for it.
    pub(crate) const RELEASING: &str = "capyard.io/returning";
    /// The endpoint of the Ironic that has the host's node.
    pub(crate) const IRONIC_ENDPOINT: &str = "capyard.io/ironic-endpoint";
    /// The UUID of the host's Ironic node. A move loses the copy in the status.
    pub(crate) const IRONIC_NODE: &str = "capyard.io/ironic-node";
}
