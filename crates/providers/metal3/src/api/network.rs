//! The part of a Metal3DataTemplate that is rendered to OpenStack's `network_data.json`.

use capyard_api::{AnyJson, model};

use super::references::SourceObject;

/// The host's network configuration: links, networks and DNS servers.
#[model]
pub struct NetworkData {
    pub links: Links,
    pub networks: Networks,
    pub services: Services,
}

/// The host's network links.
#[model]
pub struct Links {
    /// The physical interfaces.
    #[field(keys = ["id"])]
    pub ethernets: Vec<Ethernet>,
    /// The bonded interfaces.
    #[field(keys = ["id"])]
    pub bonds: Vec<Bond>,
    /// The VLAN interfaces, each on top of a physical or a bonded interface.
    #[field(keys = ["vlanID"])]
    pub vlans: Vec<VlanLink>,
}

/// The fields that all links have.
#[model]
pub struct Interface {
    /// The ID by which networks and other links reference this link.
    #[field(required)]
    pub id: String,
    /// The interface's name on the host.
    pub name: String,
    /// The maximum transmission unit in bytes.
    #[field(default = 1500, range = ..=9000)]
    pub mtu: i32,
    pub mac_address: MacSource,
}

/// A physical interface.
#[model]
pub struct Ethernet {
    #[serde(flatten)]
    #[field(required)]
    pub interface: Interface,
    /// The link type, such as phy.
    #[field(required, rename = "type")]
    pub kind: String,
}

/// A bond of several interfaces.
#[model]
pub struct Bond {
    #[serde(flatten)]
    #[field(required)]
    pub interface: Interface,
    /// The bonding mode, such as active-backup or 802.3ad.
    #[field(required)]
    pub bond_mode: String,
    /// The transmit hash policy: layer2, layer2+3 or layer3+4.
    pub bond_xmit_hash_policy: String,
    /// The IDs of the member links.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub bond_links: Vec<String>,
    /// Further options for the kernel's bonding driver.
    #[field(keys = ["name"])]
    pub parameters: Vec<BondParameter>,
}

/// An option of the bonding driver.
#[model]
pub struct BondParameter {
    /// The option's name, such as miimon.
    #[field(required)]
    pub name: String,
    /// The option's value.
    pub value: AnyJson,
}

/// A VLAN interface.
#[model]
pub struct VlanLink {
    #[serde(flatten)]
    #[field(required)]
    pub interface: Interface,
    /// The VLAN ID.
    #[field(required, rename = "vlanID", range = 0..=4096)]
    pub vlan_id: i32,
    /// The ID of the parent link.
    #[field(required)]
    pub vlan_link: String,
}

/// The source of a link's MAC address. Set exactly one field.
#[model]
pub struct MacSource {
    /// A literal MAC address.
    pub string: String,
    /// The name of an inspected interface whose MAC address is used.
    pub from_host_interface: String,
    pub from_annotation: Option<AnnotationSource>,
}

/// The value of an object's annotation.
#[model]
pub struct AnnotationSource {
    #[field(required)]
    pub object: SourceObject,
    /// The annotation's key.
    #[field(required)]
    pub annotation: String,
}

/// The networks, grouped by how they get their address.
#[model]
pub struct Networks {
    /// IPv4 networks with a static address from a pool.
    #[field(keys = ["id"])]
    pub ipv4: Vec<StaticNetwork>,
    /// IPv6 networks with a static address from a pool.
    #[field(keys = ["id"])]
    pub ipv6: Vec<StaticNetwork>,
    /// IPv4 networks that use DHCP.
    #[field(keys = ["id"], rename = "ipv4DHCP")]
    pub ipv4_dhcp: Vec<Network>,
    /// IPv6 networks that use DHCPv6.
    #[field(keys = ["id"], rename = "ipv6DHCP")]
    pub ipv6_dhcp: Vec<Network>,
    /// IPv6 networks that use SLAAC.
    #[field(keys = ["id"], rename = "ipv6SLAAC")]
    pub ipv6_slaac: Vec<Network>,
}

/// A network on a link.
#[model]
pub struct Network {
    /// The network's ID.
    #[field(required)]
    pub id: String,
    /// The link's ID.
    #[field(required)]
    pub link: String,
    /// The routes through this network.
    #[field(keys = ["network"])]
    pub routes: Vec<Route>,
}

/// A network with a static address. Set ipAddressFromIPPool, fromPoolRef or fromPoolAnnotation.
#[model]
pub struct StaticNetwork {
    #[serde(flatten)]
    #[field(required)]
    pub network: Network,
    /// The name of an IPPool.
    #[field(rename = "ipAddressFromIPPool")]
    pub ip_address_from_ip_pool: String,
    pub from_pool_ref: Option<PoolRef>,
    /// An annotation whose value is the name of an IPPool.
    pub from_pool_annotation: Option<AnnotationSource>,
}

/// A reference to an address pool of any kind.
#[model]
pub struct PoolRef {
    /// The pool's name.
    #[field(required)]
    pub name: String,
    /// The pool's API group.
    #[field(default = "ipam.metal3.io")]
    pub api_group: Option<String>,
    /// The pool's kind.
    #[field(default = "IPPool")]
    pub kind: Option<String>,
}

/// A static route.
#[model]
pub struct Route {
    /// The destination network's address, such as 0.0.0.0.
    #[field(required)]
    pub network: String,
    /// The destination network's prefix length.
    #[field(range = 0..=128)]
    pub prefix: Option<i32>,
    pub gateway: GatewaySource,
    pub services: Services,
}

/// The route's gateway: a literal address, or a pool whose gateway is used.
#[model]
pub struct GatewaySource {
    /// A literal gateway address.
    pub string: String,
    /// The name of an IPPool.
    #[field(rename = "fromIPPool")]
    pub from_ip_pool: String,
    pub from_pool_ref: Option<PoolRef>,
    /// An annotation whose value is the name of an IPPool.
    pub from_pool_annotation: Option<AnnotationSource>,
}

/// The DNS configuration.
#[model]
pub struct Services {
    /// The addresses of the DNS servers.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub dns: Vec<String>,
    /// The name of an IPPool whose DNS servers are appended.
    #[field(rename = "dnsFromIPPool")]
    pub dns_from_ip_pool: String,
}
