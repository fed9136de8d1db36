//! The CK8sControlPlane and CK8sControlPlaneTemplate kinds.

use capyard_api::conditions::names::{AVAILABLE, READY};
use capyard_api::conditions::{LegacyCondition, legacy};
use capyard_api::names::group;
use capyard_api::parts::{RollingUpdate, TemplateRef};
use capyard_api::{Conditions, ObjectMeta, StringMap, model, resource};
use jiff::Timestamp;
use serde_json::json;

use super::CK8sConfigSpec;

/// The control-plane machines of a cluster, which run Canonical Kubernetes.
#[model]
pub struct CK8sControlPlane {
    pub metadata: ObjectMeta,
    pub spec: CK8sControlPlaneSpec,
    pub status: CK8sControlPlaneStatus,
}
resource!(
    CK8sControlPlane,
    group::CONTROL_PLANE,
    "v1beta2",
    "ck8scontrolplanes",
    reconciled,
    add_upstream_condition_aliases
);

fn add_upstream_condition_aliases(control_plane: &mut CK8sControlPlane) {
    control_plane.status.conditions.set_aliases(&[
        (READY, AVAILABLE),
        ("MachinesSpecUpToDate", "MachinesUpToDate"),
    ]);
}

/// The desired state of the control plane.
#[model]
pub struct CK8sControlPlaneSpec {
    /// The number of control-plane machines. Defaults to 1.
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3.
    #[field(required)]
    pub version: String,
    pub machine_template: MachineTemplate,
    pub spec: CK8sConfigSpec,
    /// After this time, machines that were created before it are replaced.
    pub rollout_after: Option<Timestamp>,
    #[field(default = json!({ "rollingUpdate": { "maxSurge": 1 } }))]
    pub rollout_strategy: RolloutStrategy,
    pub remediation_strategy: RemediationStrategy,
}

/// The template for control-plane Machines.
#[model]
pub struct MachineTemplate {
    pub metadata: MachineMeta,
    #[field(required)]
    pub infrastructure_template: TemplateRef,
    /// The timeout for draining a Node, such as 10m. Unlimited by default.
    pub node_drain_timeout: String,
    /// The timeout for detaching a Node's volumes. Unlimited by default.
    pub node_volume_detach_timeout: String,
    /// The timeout for deleting a Node. Defaults to 10s.
    pub node_deletion_timeout: String,
}

/// Labels and annotations for each Machine.
#[model]
pub struct MachineMeta {
    /// Labels to set on each Machine.
    pub labels: StringMap,
    /// Annotations to set on each Machine.
    pub annotations: StringMap,
}

/// The strategy for replacing outdated machines.
#[model]
pub struct RolloutStrategy {
    pub rolling_update: RollingUpdate,
}

/// Limits on retries of a remediation, when the replacement machine also fails.
#[model]
pub struct RemediationStrategy {
    /// The maximum number of retries. Unlimited by default.
    pub max_retry: Option<i32>,
    /// The delay before each retry, such as 2m.
    pub retry_period: String,
    /// How long a replacement must exist before its failure no longer counts as a retry. Defaults
    /// to 1h.
    pub min_healthy_period: String,
}

/// The observed state of the control plane.
#[model]
pub struct CK8sControlPlaneStatus {
    /// The current conditions of the object.
    #[serde(
        serialize_with = "legacy::serialize",
        deserialize_with = "legacy::deserialize"
    )]
    #[schemars(with = "Vec<LegacyCondition>")]
    pub conditions: Conditions,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    pub failure_message: Option<String>,
    /// Whether the first machine has initialized the cluster, so that others can join.
    pub initialized: bool,
    /// Whether at least one machine is Ready.
    pub ready: bool,
    /// The number of machines.
    pub replicas: Option<i32>,
    /// The number of Ready machines.
    pub ready_replicas: Option<i32>,
    /// The number of machines that are not Ready.
    pub unavailable_replicas: Option<i32>,
    /// The number of machines that match the current spec.
    pub updated_replicas: Option<i32>,
    /// The label selector of the Machines, for the scale subresource.
    pub selector: String,
    /// The lowest Kubernetes version among the Machines.
    pub version: Option<String>,
    pub last_remediation: Option<LastRemediation>,
}

/// The most recent remediation.
#[model]
pub struct LastRemediation {
    /// The name of the Machine that was replaced.
    #[field(required)]
    pub machine: String,
    /// The time of the remediation.
    #[field(required)]
    pub timestamp: Timestamp,
    /// The number of consecutive replacements that had failed before this remediation.
    #[field(required)]
    pub retry_count: i32,
}

/// A template from which a ClusterClass creates each cluster's CK8sControlPlane.
#[model]
pub struct CK8sControlPlaneTemplate {
    pub metadata: ObjectMeta,
    pub spec: CK8sControlPlaneTemplateSpec,
}
resource!(
    CK8sControlPlaneTemplate,
    group::CONTROL_PLANE,
    "v1beta2",
    "ck8scontrolplanetemplates"
);

/// The spec of the template.
#[model]
pub struct CK8sControlPlaneTemplateSpec {
    #[field(required)]
    pub template: ControlPlaneTemplate,
}

/// The spec of each CK8sControlPlane that is created from the template.
#[model]
pub struct ControlPlaneTemplate {
    pub metadata: EmptyMetadata,
    #[field(required)]
    pub spec: ControlPlaneTemplateSpec,
}

/// An empty object, as in upstream's schema.
#[model]
pub struct EmptyMetadata {}

/// A control-plane spec without the fields that the cluster's topology sets.
#[model]
pub struct ControlPlaneTemplateSpec {
    pub machine_template: MachineTemplate,
    pub spec: CK8sConfigSpec,
    /// After this time, machines that were created before it are replaced.
    pub rollout_after: Option<Timestamp>,
    #[field(default = json!({ "rollingUpdate": { "maxSurge": 1 } }))]
    pub rollout_strategy: RolloutStrategy,
    pub remediation_strategy: RemediationStrategy,
}
