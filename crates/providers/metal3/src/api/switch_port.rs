//! The switch port settings of a BareMetalHost. capyard does not configure switches.

use capyard_api::model;

/// The switch port configuration for one network interface.
#[model]
pub struct HostNetworkInterface {
    /// Selects the interface by its name.
    pub name: String,
    /// Selects the interface by its MAC address.
    pub mac_address: String,
    #[field(required)]
    pub host_network_attachment: AttachmentRef,
    pub switch_port: Option<SwitchPortRef>,
}

/// The HostNetworkAttachment that has the port's VLAN settings.
#[model]
pub struct AttachmentRef {
    /// The name of the HostNetworkAttachment.
    #[field(required)]
    pub name: String,
    /// The namespace of the HostNetworkAttachment. The default is the host's.
    pub namespace: String,
}

/// The switch port that an interface is connected to. The default is the one that LLDP reports.
#[model]
pub struct SwitchPortRef {
    /// The switch's chassis ID, which is a MAC address.
    #[field(required, rename = "switchID")]
    pub switch_id: String,
    /// The switch's system name.
    pub switch_system_name: String,
    /// The port's ID.
    #[field(required, rename = "portID")]
    pub port_id: String,
}

/// The switch port configuration that upstream's operator applied for one interface.
#[model]
pub struct AppliedAttachment {
    /// The interface's name.
    #[field(required)]
    pub name: String,
    /// The interface's MAC address.
    #[field(required)]
    pub mac_address: String,
    pub switch_port: Option<SwitchPortRef>,
    #[field(required)]
    pub switch_port_config: SwitchPortConfig,
}

/// The VLAN settings of a switch port.
#[model]
pub struct SwitchPortConfig {
    /// The port's mode: access, trunk or hybrid.
    #[field(required)]
    pub mode: String,
    /// The ID of the untagged VLAN.
    #[field(required, rename = "nativeVLAN")]
    pub native_vlan: i64,
    /// The IDs of the tagged VLANs.
    #[field(rename = "allowedVLANs")]
    pub allowed_vlans: Vec<i64>,
    /// The port's MTU in bytes.
    pub mtu: Option<i64>,
}
