//! Metal3Cluster and Metal3ClusterTemplate.

use capyard_api::conditions::legacy::update_legacy_conditions;
use capyard_api::conditions::names::READY;
use capyard_api::names::group;
use capyard_api::{
    ApiEndpoint, Conditions, Deprecated, FailureDomain, LegacyStatus, ObjectMeta, TemplateSpec,
    model, resource,
};
use jiff::Timestamp;

/// The infrastructure of a Metal3 cluster: a control-plane endpoint that the user provides.
#[model]
pub struct Metal3Cluster {
    pub metadata: ObjectMeta,
    pub spec: Metal3ClusterSpec,
    pub status: Metal3ClusterStatus,
}
resource!(Metal3Cluster, group::INFRASTRUCTURE, "v1beta2", "metal3clusters", conditions_in conditions, derive_legacy_status);

fn derive_legacy_status(Metal3Cluster { status, .. }: &mut Metal3Cluster) {
    const INFRASTRUCTURE_READY: &str = "BaremetalInfrastructureReady";
    status
        .conditions
        .set_aliases(&[(INFRASTRUCTURE_READY, READY)]);
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &[(READY, &[READY]), (INFRASTRUCTURE_READY, &[READY])],
    );
}

/// The desired state of a Metal3Cluster.
#[model]
pub struct Metal3ClusterSpec {
    /// The address of a load balancer or a virtual IP in front of the API servers.
    pub control_plane_endpoint: ApiEndpoint,
    /// If true, a cloud controller manager sets the Nodes' provider IDs.
    pub cloud_provider_enabled: Option<bool>,
    /// The values of the host label infrastructure.cluster.x-k8s.io/failure-domain.
    #[field(keys = ["name"])]
    pub failure_domains: Vec<FailureDomain>,
}

/// The observed state of a Metal3Cluster.
#[model]
pub struct Metal3ClusterStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// A copy of spec.failureDomains.
    #[field(keys = ["name"])]
    pub failure_domains: Vec<FailureDomain>,
    /// Unused. Each condition has its own lastTransitionTime.
    pub last_updated: Option<Timestamp>,
    pub deprecated: Deprecated<LegacyStatus>,
}

/// The completed initialization steps.
#[model]
pub struct Initialization {
    /// True once the infrastructure is provisioned.
    pub provisioned: Option<bool>,
}

/// A template from which a ClusterClass creates each Metal3Cluster.
#[model]
pub struct Metal3ClusterTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<Metal3ClusterSpec>,
}
resource!(
    Metal3ClusterTemplate,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3clustertemplates"
);
