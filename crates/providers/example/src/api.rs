//! The API types of the example provider. Their doc comments become the CRDs' descriptions.

use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    ApiEndpoint, Conditions, MachineAddress, ObjectMeta, TemplateSpec, model, resource,
};

/// Returns the CRD definitions of the provider's kinds.
pub fn build_crd_definitions() -> [CrdDefinition; 3] {
    [
        CrdDefinition::for_resource::<ExampleCluster>()
            .cluster_column()
            .condition_column("Ready", "Ready"),
        CrdDefinition::for_resource::<ExampleMachine>()
            .cluster_column()
            .condition_column("Ready", "Ready"),
        CrdDefinition::for_resource::<ExampleMachineTemplate>(),
    ]
}

/// The load balancer for one cluster's API servers.
#[model]
pub struct ExampleCluster {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: ExampleClusterSpec,
    pub status: ExampleClusterStatus,
}

resource!(
    ExampleCluster,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "exampleclusters",
    reconciled
);

/// The desired state of the load balancer.
#[model]
pub struct ExampleClusterSpec {
    /// The domain of the load balancer, whose DNS name is CLUSTER.NAMESPACE.DOMAIN.
    #[field(required, len = 1..)]
    pub dns_domain: String,
    /// The load balancer's address. The controller sets it.
    pub control_plane_endpoint: ApiEndpoint,
}

/// The observed state of the load balancer.
#[model]
pub struct ExampleClusterStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
}

/// The progress of the initial provisioning.
#[model]
pub struct Initialization {
    /// Whether the resource has been created.
    pub provisioned: Option<bool>,
}

/// The instance of one Machine.
#[model]
pub struct ExampleMachine {
    pub metadata: ObjectMeta,
    pub spec: ExampleMachineSpec,
    pub status: ExampleMachineStatus,
}

resource!(
    ExampleMachine,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "examplemachines",
    reconciled
);

/// The desired state of the instance.
#[model]
pub struct ExampleMachineSpec {
    /// The instance type: small or large.
    #[field(required, len = 1..)]
    pub instance_type: String,
    /// The provider ID that links the instance to its Node. The controller sets it.
    #[field(rename = "providerID", len = 1..=512)]
    pub provider_id: Option<String>,
}

/// The observed state of the instance.
#[model]
pub struct ExampleMachineStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// The instance's IP address.
    pub addresses: Vec<MachineAddress>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
}

/// A template for the ExampleMachines of a MachineSet or a control plane.
#[model]
pub struct ExampleMachineTemplate {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: TemplateSpec<ExampleMachineSpec>,
}

resource!(
    ExampleMachineTemplate,
    group::INFRASTRUCTURE,
    "v1alpha1",
    "examplemachinetemplates"
);
