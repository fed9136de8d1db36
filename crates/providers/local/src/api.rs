//! The API types of the local provider.

use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    ApiEndpoint, Conditions, FailureDomain, MachineAddress, ObjectMeta, TemplateSpec, model,
    resource,
};

/// Returns the CRD definitions of the provider's kinds.
pub fn definitions() -> [CrdDefinition; 4] {
    [
        LocalCluster::definition(),
        LocalClusterTemplate::definition(),
        LocalMachine::definition(),
        LocalMachineTemplate::definition(),
    ]
}

/// A private network on this host for one cluster's machines, with a load balancer for its API
/// servers.
#[model]
pub struct LocalCluster {
    pub metadata: ObjectMeta,
    pub spec: LocalClusterSpec,
    pub status: LocalClusterStatus,
}

resource!(
    LocalCluster,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "localclusters",
    reconciled
);

impl LocalCluster {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .cluster_column()
            .condition_column("Ready", "Ready")
            .string_column("Endpoint", ".spec.controlPlaneEndpoint.host")
    }
}

/// The desired state of the network.
#[model]
pub struct LocalClusterSpec {
    /// The load balancer's address, which both the host and the machines use. The controller sets
    /// it, unless it is a DNS name.
    pub control_plane_endpoint: ApiEndpoint,
    /// Routed, the default, connects pods without an add-on. With None, you install a CNI yourself.
    pub pod_network: Option<PodNetwork>,
    /// Whether machines have outbound access through NAT on the host. Defaults to true.
    pub egress: Option<bool>,
    /// Failure domain names to report, for testing how Machines are distributed. All are on this
    /// host.
    #[field(items = 1..=100, each = 1..=256)]
    pub failure_domains: Vec<String>,
}

/// How pods on different machines are connected.
#[model]
pub enum PodNetwork {
    Routed,
    None,
}

/// The observed state of the network.
#[model]
pub struct LocalClusterStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// The available failure domains.
    #[field(items = 1..=100, keys = ["name"])]
    pub failure_domains: Vec<FailureDomain>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
}

/// The progress of the initial provisioning.
#[model]
pub struct Initialization {
    /// Whether the resource has been created on the host.
    pub provisioned: Option<bool>,
}

/// A template from which a ClusterClass creates each cluster's LocalCluster.
#[model]
pub struct LocalClusterTemplate {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: TemplateSpec<LocalClusterSpec>,
}

resource!(
    LocalClusterTemplate,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "localclustertemplates"
);

impl LocalClusterTemplate {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
    }
}

/// A machine that runs in Linux namespaces on this host, with the Kubernetes version of its
/// Machine.
#[model]
pub struct LocalMachine {
    pub metadata: ObjectMeta,
    pub spec: LocalMachineSpec,
    pub status: LocalMachineStatus,
}

resource!(
    LocalMachine,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "localmachines",
    reconciled
);

impl LocalMachine {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .cluster_column()
            .condition_column("Ready", "Ready")
            .string_column(
                "Address",
                r#".status.addresses[?(@.type=="InternalIP")].address"#,
            )
    }
}

/// The desired state of the machine.
#[model]
pub struct LocalMachineSpec {
    /// The provider ID that links the machine to its Node. The controller sets it.
    #[field(rename = "providerID", len = 1..=512)]
    pub provider_id: Option<String>,
}

/// The observed state of the machine.
#[model]
pub struct LocalMachineStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// The machine's host name and its IP address on the cluster's network.
    pub addresses: Vec<MachineAddress>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
}

/// A template for the LocalMachines of a MachineSet or a control plane.
#[model]
pub struct LocalMachineTemplate {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: TemplateSpec<LocalMachineSpec>,
}

resource!(
    LocalMachineTemplate,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "localmachinetemplates"
);

impl LocalMachineTemplate {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
    }
}
