//! KubeadmControlPlane and KubeadmControlPlaneTemplate.

use capyard_api::conditions::LegacyCondition;
use capyard_api::conditions::legacy::{
    LegacyConditionMapping, MACHINE_OWNER_MAPPINGS, update_legacy_conditions,
};
use capyard_api::conditions::names::{
    AVAILABLE, CERTIFICATES_AVAILABLE, CONTROL_PLANE_COMPONENTS_HEALTHY, ETCD_CLUSTER_HEALTHY,
};
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    ConditionGate, Conditions, DeletionTimeouts, Deprecated, IntOrString, MachineNaming,
    MachineTaint, ObjectMeta, ProviderRef, Template, TemplateMeta, TemplateSpec, VersionCount,
    model, resource,
};
use jiff::Timestamp;

use super::KubeadmConfigSpec;

/// The control-plane machines of a cluster, set up by kubeadm.
#[model]
pub struct KubeadmControlPlane {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: KubeadmControlPlaneSpec,
    pub status: KubeadmControlPlaneStatus,
}

resource!(
    KubeadmControlPlane,
    group::CONTROL_PLANE,
    "v1beta2",
    "kubeadmcontrolplanes",
    reconciled,
    derive_v1beta1_status
);

impl KubeadmControlPlane {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_control_plane_rules())
            .short_names(&["kcp"])
            .cluster_column()
            .with_scale_subresource()
            .string_column(
                "Initialized",
                ".status.initialization.controlPlaneInitialized",
            )
            .string_column("Version", ".spec.version")
    }
}

/// The desired state of a KubeadmControlPlane.
#[model]
pub struct KubeadmControlPlaneSpec {
    /// The number of control-plane machines. The default is 1. It must be odd, unless etcd is
    /// external.
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3.
    #[field(required, len = 1..=256)]
    pub version: String,
    #[field(required)]
    pub machine_template: ControlPlaneMachineTemplate,
    pub kubeadm_config_spec: KubeadmConfigSpec,
    pub rollout: ControlPlaneRollout,
    pub remediation: ControlPlaneRemediation,
    pub machine_naming: MachineNaming,
}

/// The template for each control-plane Machine.
#[model]
pub struct ControlPlaneMachineTemplate {
    pub metadata: TemplateMeta,
    #[field(required)]
    pub spec: ControlPlaneMachineSpec,
}

/// The settings of each Machine.
#[model]
pub struct ControlPlaneMachineSpec {
    /// The infrastructure template for each Machine, such as a LocalMachineTemplate.
    #[field(required)]
    pub infrastructure_ref: ProviderRef,
    /// Additional conditions that must be true for the Machine to be Ready.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub readiness_gates: Vec<ConditionGate>,
    pub deletion: DeletionTimeouts,
    /// Taints to add to the Machine's Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}

/// When and how machines are replaced.
#[model(non_empty)]
pub struct ControlPlaneRollout {
    pub before: RolloutBefore,
    /// After this time, machines that were created before it are replaced.
    pub after: Option<Timestamp>,
    pub strategy: Option<ControlPlaneStrategy>,
}

/// Triggers a rollout before certificates expire.
#[model(non_empty)]
pub struct RolloutBefore {
    /// Replaces a machine this many days before its certificates expire.
    #[field(range = 7..)]
    pub certificates_expiry_days: Option<i32>,
}

/// The strategy for replacing outdated machines.
#[model(non_empty)]
pub struct ControlPlaneStrategy {
    /// The strategy type. Only RollingUpdate is supported.
    #[field(rename = "type")]
    pub kind: Option<ControlPlaneStrategyKind>,
    pub rolling_update: ControlPlaneRollingUpdate,
}

/// The type of a rollout strategy.
#[model]
pub enum ControlPlaneStrategyKind {
    RollingUpdate,
}

/// The parameters of a rolling update.
#[model(non_empty)]
pub struct ControlPlaneRollingUpdate {
    /// The number of machines above replicas during a rollout. 1, the default, creates a machine
    /// before it deletes one. 0 deletes first, and requires at least 3 replicas.
    pub max_surge: Option<IntOrString>,
}

/// Limits the remediation of a machine that was itself created by a remediation.
#[model(non_empty)]
pub struct ControlPlaneRemediation {
    /// The maximum number of consecutive remediation retries. The default is no limit.
    pub max_retry: Option<i32>,
    /// The minimum time between two remediation retries, in seconds.
    #[field(range = 0..)]
    pub retry_period_seconds: Option<i32>,
    /// How long a replacement must stay healthy for its failure to reset the retry count, in
    /// seconds. The default is 3600.
    #[field(range = 0..)]
    pub min_healthy_period_seconds: Option<i32>,
}

/// The observed state of a KubeadmControlPlane.
#[model(non_empty)]
pub struct KubeadmControlPlaneStatus {
    pub conditions: Conditions,
    pub initialization: ControlPlaneInitialization,
    /// The label selector of the Machines, for `kubectl scale`.
    #[field(len = 1..=4096)]
    pub selector: String,
    /// The number of control-plane Machines.
    pub replicas: Option<i32>,
    /// The number of Machines that are Ready.
    pub ready_replicas: Option<i32>,
    /// The number of Machines that are Available.
    pub available_replicas: Option<i32>,
    /// The number of Machines that match the spec.
    pub up_to_date_replicas: Option<i32>,
    /// The Kubernetes versions of the Machines, each with its Machine count.
    #[field(items = 1..=100, keys = ["version"])]
    pub versions: Vec<VersionCount>,
    /// The lowest Kubernetes version of any Machine.
    #[field(len = 1..=256)]
    pub version: Option<String>,
    pub last_remediation: Option<LastRemediation>,
    /// The generation of the spec that this status describes.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyControlPlaneStatus>,
}

/// The completed initialization steps.
#[model(non_empty)]
pub struct ControlPlaneInitialization {
    /// Whether the API server has responded, so that further machines can join.
    pub control_plane_initialized: Option<bool>,
}

/// The most recent remediation.
#[model]
pub struct LastRemediation {
    /// The name of the remediated Machine.
    #[field(required, len = 1..=253)]
    pub machine: String,
    /// When the remediation started.
    #[field(required)]
    pub time: Timestamp,
    /// The number of consecutive remediations before this one.
    #[field(required, range = 0..)]
    pub retry_count: i32,
}

/// The status fields that only v1beta1 has.
#[model]
pub struct LegacyControlPlaneStatus {
    /// Conditions in the v1beta1 form.
    pub conditions: Vec<LegacyCondition>,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    #[field(len = 1..=10240)]
    pub failure_message: Option<String>,
    /// The number of Machines that match the spec.
    pub updated_replicas: Option<i32>,
    /// The number of Machines with a Ready Node.
    pub ready_replicas: Option<i32>,
    /// The number of Machines without a Ready Node.
    pub unavailable_replicas: Option<i32>,
}

/// The template for the KubeadmControlPlane of each Cluster of a ClusterClass.
#[model]
pub struct KubeadmControlPlaneTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<ControlPlaneTemplateSpec>,
}

resource!(
    KubeadmControlPlaneTemplate,
    group::CONTROL_PLANE,
    "v1beta2",
    "kubeadmcontrolplanetemplates"
);

impl KubeadmControlPlaneTemplate {
    /// Returns the CRD definition, with its versions and printer columns.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version(
                "v1beta1",
                super::v1beta1::build_control_plane_template_rules(),
            )
            .string_column(
                "ClusterClass",
                r#".metadata.ownerReferences[?(@.kind=="ClusterClass")].name"#,
            )
    }
}

/// A KubeadmControlPlane's spec, without the fields that the Cluster's topology supplies.
#[model(non_empty)]
pub struct ControlPlaneTemplateSpec {
    pub machine_template: Template<TemplateMachineSpec>,
    pub kubeadm_config_spec: KubeadmConfigSpec,
    pub rollout: ControlPlaneRollout,
    pub remediation: ControlPlaneRemediation,
    pub machine_naming: MachineNaming,
}

/// The settings of each Machine.
#[model(non_empty)]
pub struct TemplateMachineSpec {
    pub deletion: DeletionTimeouts,
    /// Taints to add to the Machine's Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}

fn derive_v1beta1_status(KubeadmControlPlane { status, .. }: &mut KubeadmControlPlane) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (AVAILABLE, &[AVAILABLE]),
        (CERTIFICATES_AVAILABLE, &[CERTIFICATES_AVAILABLE]),
        (
            CONTROL_PLANE_COMPONENTS_HEALTHY,
            &[CONTROL_PLANE_COMPONENTS_HEALTHY],
        ),
        (ETCD_CLUSTER_HEALTHY, &[ETCD_CLUSTER_HEALTHY]),
    ];
    let legacy_status = &mut status.deprecated.v1beta1;
    update_legacy_conditions(
        &mut legacy_status.conditions,
        &status.conditions,
        &[&MACHINE_OWNER_MAPPINGS, MAPPINGS].concat(),
    );
    legacy_status.updated_replicas = status.up_to_date_replicas;
    legacy_status.ready_replicas = status.ready_replicas;
    legacy_status.unavailable_replicas = status
        .replicas
        .zip(status.ready_replicas)
        .map(|(total, ready)| total.saturating_sub(ready));
}
