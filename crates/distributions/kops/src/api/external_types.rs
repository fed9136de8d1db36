//! Partial types for kinds that other controllers own, with only the fields that this crate uses.

use capyard_api::names::group;
use capyard_api::{Conditions, ObjectMeta, model, resource};

/// The API group of the kOps Cluster kind.
pub(crate) const GROUP: &str = "kops.k8s.io";

/// The kOps Cluster, which holds the cluster's configuration.
#[model]
pub(crate) struct Cluster {
    pub metadata: ObjectMeta,
    pub spec: ClusterSpec,
    #[serde(skip)]
    conditions: Conditions,
}
resource!(Cluster, GROUP, "v1alpha2", "clusters", without_conditions);

#[model]
pub(crate) struct ClusterSpec {
    pub cloud_provider: String,
    pub project: String,
    #[field(rename = "networkID")]
    pub network_id: String,
    pub subnets: Vec<Subnet>,
    pub topology: Topology,
    pub egress_proxy: EgressProxy,
    pub assets: Assets,
}

#[model]
pub(crate) struct Subnet {
    pub region: String,
    pub cidr: String,
}

#[model]
pub(crate) struct Topology {
    pub dns: Dns,
}

#[model]
pub(crate) struct Dns {
    #[field(rename = "type")]
    pub kind: String,
}

#[model]
pub(crate) struct EgressProxy {
    pub http_proxy: HttpProxy,
    pub excludes: String,
}

#[model]
pub(crate) struct HttpProxy {
    pub host: String,
    pub port: i64,
}

#[model]
pub(crate) struct Assets {
    pub file_repository: String,
}

#[model]
pub(crate) struct GCPCluster {
    pub metadata: ObjectMeta,
    pub spec: GcpSpec,
}
resource!(GCPCluster, group::INFRASTRUCTURE, "v1beta1", "gcpclusters");

#[model]
pub(crate) struct GcpSpec {
    pub project: String,
    pub region: String,
    pub network: GcpNetwork,
}

#[model]
pub(crate) struct GcpNetwork {
    pub name: String,
}

#[model]
pub(crate) struct DaemonSet {
    pub metadata: ObjectMeta,
}
resource!(DaemonSet, "apps", "v1", "daemonsets");

#[model]
pub(crate) struct EndpointSlice {
    pub metadata: ObjectMeta,
    /// `null` if the slice has no endpoints.
    pub endpoints: Option<Vec<SliceEndpoint>>,
}
resource!(EndpointSlice, "discovery.k8s.io", "v1", "endpointslices");

#[model]
pub(crate) struct SliceEndpoint {
    pub addresses: Vec<String>,
}
