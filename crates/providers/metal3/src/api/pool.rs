//! IPPool, IPClaim and IPAddress.

use capyard_api::{Conditions, ObjectMeta, StringMap, model, resource};
use jiff::Timestamp;

use super::names::IPAM_GROUP;
use super::references::ObjectRef;

/// A pool that allocates IP addresses to IPClaims and IPAddressClaims.
#[model]
pub struct IPPool {
    pub metadata: ObjectMeta,
    pub spec: IPPoolSpec,
    pub status: IPPoolStatus,
    #[serde(skip)]
    conditions: Conditions,
}
resource!(
    IPPool,
    IPAM_GROUP,
    "v1alpha1",
    "ippools",
    without_conditions
);

/// The address ranges of a pool, and their default network settings.
#[model]
pub struct IPPoolSpec {
    /// The Cluster that owns the pool. Pausing or deleting that Cluster also applies to the pool.
    pub cluster_name: String,
    /// The prefix of the name of each IPAddress.
    #[field(required)]
    pub name_prefix: String,
    /// The address ranges, in allocation order.
    pub pools: Vec<PoolRange>,
    /// How an address is selected within a range. It is immutable.
    #[field(default = "sequential")]
    pub allocation_strategy: Option<AllocationStrategy>,
    /// A map from a claim's name to the address that is reserved for it.
    pub pre_allocations: StringMap,
    /// The network's prefix length.
    #[field(range = 0..=128)]
    pub prefix: i32,
    /// The network's default gateway.
    pub gateway: String,
    /// The network's DNS servers.
    pub dns_servers: Vec<String>,
}

/// Whether a claim gets the lowest free address of a range, or a random one.
#[model]
#[serde(rename_all = "lowercase")]
pub enum AllocationStrategy {
    Sequential,
    Random,
}

/// A range of consecutive addresses. Either start or subnet is required.
#[model]
pub struct PoolRange {
    /// The first address. The default is the first address of the subnet.
    pub start: String,
    /// The last address. The default is the last address of the subnet.
    pub end: String,
    /// The CIDR block that contains the range, such as 10.0.0.0/24.
    pub subnet: String,
    /// Overrides the pool's prefix length.
    #[field(range = 0..=128)]
    pub prefix: i32,
    /// Overrides the pool's gateway.
    pub gateway: String,
    /// Overrides the pool's DNS servers.
    pub dns_servers: Vec<String>,
}

/// The allocations of a pool.
#[model]
pub struct IPPoolStatus {
    /// A map from a claim's name to its allocated address.
    pub indexes: StringMap,
    /// The number of allocatable addresses. It is unset if a range is invalid.
    pub capacity: Option<i64>,
    /// True if the number of addresses exceeds 2^63 - 1, which capacity then holds.
    pub capacity_capped: bool,
    /// The number of addresses that are neither allocated nor reserved, unless capacity is capped.
    #[field(rename = "availableIPCount")]
    pub available_ip_count: Option<i64>,
    /// The time at which indexes last changed.
    pub last_updated: Option<Timestamp>,
}

/// A request for one address from an IPPool.
#[model]
pub struct IPClaim {
    pub metadata: ObjectMeta,
    pub spec: IPClaimSpec,
    pub status: IPClaimStatus,
}
resource!(IPClaim, IPAM_GROUP, "v1alpha1", "ipclaims");

/// The desired allocation.
#[model]
pub struct IPClaimSpec {
    /// The IPPool to allocate from.
    #[field(required)]
    pub pool: ObjectRef,
}

/// The allocation result.
#[model]
pub struct IPClaimStatus {
    /// The allocated IPAddress.
    pub address: ObjectRef,
    /// The reason why no address can be allocated.
    pub error_message: String,
}

/// An address that an IPPool has allocated to an IPClaim.
#[model]
pub struct IPAddress {
    pub metadata: ObjectMeta,
    pub spec: IPAddressSpec,
}
resource!(IPAddress, IPAM_GROUP, "v1alpha1", "ipaddresses");

/// The allocated address and its network settings.
#[model]
pub struct IPAddressSpec {
    /// The IPClaim that the address is allocated to.
    #[field(required)]
    pub claim: ObjectRef,
    /// The IPPool that allocated the address.
    #[field(required)]
    pub pool: ObjectRef,
    /// The IP address.
    #[field(required)]
    pub address: String,
    /// The network's prefix length.
    #[field(range = 0..=128)]
    pub prefix: i32,
    /// The network's default gateway.
    pub gateway: String,
    /// The network's DNS servers.
    pub dns_servers: Vec<String>,
}
