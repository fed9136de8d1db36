//! The Cluster API kinds of kOps. Their specs are empty, because all configuration is in the kOps
//! Cluster.

pub(crate) mod external_types;

use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{Conditions, ObjectMeta, StringMap, model, resource};

/// Returns the CRD definitions of the kOps kinds.
pub fn definitions() -> [CrdDefinition; 4] {
    [
        CrdDefinition::for_resource::<KopsConfig>()
            .with_v1beta1_contract()
            .cluster_column(),
        CrdDefinition::for_resource::<KopsConfigTemplate>().with_v1beta1_contract(),
        // Upstream serves a scale subresource with no backing field. Its short name is omitted,
        // because it conflicts with KubeadmControlPlane's.
        CrdDefinition::for_resource::<KopsControlPlane>()
            .with_scale_subresource()
            .cluster_column(),
        CrdDefinition::for_resource::<KopsControlPlaneTemplate>(),
    ]
}

/// A worker's bootstrap data: a script that downloads nodeup and runs it.
#[model]
pub struct KopsConfig {
    pub metadata: ObjectMeta,
    pub spec: Option<EmptySpec>,
    pub status: KopsConfigStatus,
    #[serde(skip)]
    conditions: Conditions,
}
resource!(
    KopsConfig,
    group::BOOTSTRAP,
    "v1beta1",
    "kopsconfigs",
    without_conditions
);

/// An empty object.
#[model]
pub struct EmptySpec {}

/// The observed state of a KopsConfig.
#[model]
pub struct KopsConfigStatus {
    /// Whether the bootstrap data Secret has been created.
    pub ready: bool,
    /// The name of the Secret that holds the bootstrap script.
    pub data_secret_name: String,
}

/// A template for the KopsConfigs of a MachineDeployment or MachineSet.
#[model]
pub struct KopsConfigTemplate {
    pub metadata: ObjectMeta,
    pub spec: ConfigTemplateSpec,
}
resource!(
    KopsConfigTemplate,
    group::BOOTSTRAP,
    "v1beta1",
    "kopsconfigtemplates"
);

/// The spec of the template.
#[model]
pub struct ConfigTemplateSpec {
    #[field(required)]
    pub template: ConfigTemplate,
}

/// The metadata and spec of each KopsConfig that is created from the template.
#[model]
pub struct ConfigTemplate {
    pub metadata: TemplateMetadata,
    pub spec: Option<EmptySpec>,
}

/// Labels and annotations for the objects that are created from a template.
#[model]
pub struct TemplateMetadata {
    /// Labels to set on each object.
    pub labels: StringMap,
    /// Annotations to set on each object.
    pub annotations: StringMap,
}

/// Represents the control plane that kOps manages. This object does not scale or upgrade it.
#[model]
pub struct KopsControlPlane {
    pub metadata: ObjectMeta,
    pub spec: Option<EmptySpec>,
    pub status: KopsControlPlaneStatus,
}
resource!(
    KopsControlPlane,
    group::CONTROL_PLANE,
    "v1beta1",
    "kopscontrolplanes"
);

/// The observed state of a KopsControlPlane.
#[model]
pub struct KopsControlPlaneStatus {
    pub initialization: Initialization,
    /// The control-plane endpoints, with one entry for each pair of service and address.
    pub system_endpoints: Vec<SystemEndpoint>,
}

/// The initialization state of the control plane.
#[model(non_empty)]
pub struct Initialization {
    /// Always true, because the manager runs in this cluster.
    pub control_plane_initialized: Option<bool>,
}

/// The address of one control-plane service.
#[model]
pub struct SystemEndpoint {
    /// The service: kube-apiserver or kops-controller.
    #[field(required, rename = "type")]
    pub service: String,
    /// An IP address or a DNS name.
    #[field(required)]
    pub endpoint: String,
    /// The network scope of the address: internal or external.
    #[field(required)]
    pub scope: String,
}

/// A template from which a ClusterClass creates a KopsControlPlane.
#[model]
pub struct KopsControlPlaneTemplate {
    pub metadata: ObjectMeta,
    pub spec: ControlPlaneTemplateSpec,
}
resource!(
    KopsControlPlaneTemplate,
    group::CONTROL_PLANE,
    "v1beta1",
    "kopscontrolplanetemplates"
);

/// The spec of the template.
#[model]
pub struct ControlPlaneTemplateSpec {
    #[field(required)]
    pub template: ControlPlaneTemplate,
}

/// The metadata and spec of each KopsControlPlane that is created from the template.
#[model]
pub struct ControlPlaneTemplate {
    pub metadata: TemplateMetadata,
    #[field(required)]
    pub spec: EmptySpec,
}
