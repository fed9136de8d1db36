//! TalosControlPlane and TalosControlPlaneTemplate.

use capyard_api::conditions::LegacyCondition;
use capyard_api::conditions::legacy::{
    LegacyConditionMapping, convert_conditions, update_legacy_conditions,
};
use capyard_api::conditions::names::{
    AVAILABLE, ETCD_CLUSTER_HEALTHY, INITIALIZED, MACHINES_READY, MACHINES_UP_TO_DATE, READY,
    SCALING_DOWN, SCALING_UP,
};
use capyard_api::conversion::ConversionRule;
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
pub use capyard_api::parts::RollingUpdate;
use capyard_api::{
    ConditionGate, Conditions, DeletionTimeouts, Deprecated, MachineNaming, MachineTaint,
    ObjectMeta, ProviderRef, TemplateMeta, TemplateSpec, model, resource,
};
use serde_json::json;

use super::TalosConfigSpec;

/// The control-plane machines of a cluster, which run Talos.
#[model]
pub struct TalosControlPlane {
    pub metadata: ObjectMeta,
    pub spec: TalosControlPlaneSpec,
    pub status: TalosControlPlaneStatus,
}
resource!(
    TalosControlPlane,
    group::CONTROL_PLANE,
    "v1beta1",
    "taloscontrolplanes",
    reconciled,
    derive_upstream_status
);

impl TalosControlPlane {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1alpha3", build_v1alpha3_rules())
            .short_names(&["tcp"])
            .cluster_column()
            .with_scale_subresource()
            .string_column(
                "Initialized",
                ".status.initialization.controlPlaneInitialized",
            )
            .string_column("Version", ".spec.version")
    }
}

fn build_v1alpha3_rules() -> Vec<ConversionRule> {
    let spec = [
        ConversionRule::group_reference(
            "infrastructureTemplate",
            "machineTemplate.spec.infrastructureRef",
        ),
        ConversionRule::added("machineTemplate"),
        ConversionRule::added("machineNamingStrategy"),
    ];
    let status = [
        ConversionRule::moved("conditions", "deprecated.v1beta1.conditions"),
        ConversionRule::moved("failureMessage", "deprecated.v1beta1.failureMessage"),
        ConversionRule::moved("failureReason", "deprecated.v1beta1.failureReason"),
        ConversionRule::moved("initialized", "deprecated.v1beta1.initialized"),
        ConversionRule::moved("ready", "deprecated.v1beta1.ready"),
        ConversionRule::moved(
            "unavailableReplicas",
            "deprecated.v1beta1.unavailableReplicas",
        ),
        ConversionRule::moved("v1beta2Status.conditions", "conditions"),
        // A controller on the v1beta1 contract sets only `initialized`.
        ConversionRule::copied(
            "deprecated.v1beta1.initialized",
            "initialization.controlPlaneInitialized",
        ),
        ConversionRule::added("deprecated.v1beta1.updatedReplicas"),
        ConversionRule::copied("upToDateReplicas", "deprecated.v1beta1.updatedReplicas"),
    ];
    vec![
        ConversionRule::nested("spec", spec),
        ConversionRule::nested("status", status),
    ]
}

/// Derives upstream's condition types and the v1alpha3 conditions from the reconciler's conditions.
fn derive_upstream_status(TalosControlPlane { status, .. }: &mut TalosControlPlane) {
    const MAPPINGS: [LegacyConditionMapping; 4] = [
        ("MachinesAllReady", &[MACHINES_READY]),
        ("MachinesCreated", &[SCALING_UP]),
        ("MachinesSpecUpToDate", &[MACHINES_UP_TO_DATE]),
        ("Resized", &[SCALING_UP, SCALING_DOWN]),
    ];
    status.conditions.set_aliases(&[
        (READY, AVAILABLE),
        ("EtcdClusterHealthyCondition", ETCD_CLUSTER_HEALTHY),
        ("MachinesBootstrapped", INITIALIZED),
    ]);
    // Upstream also sets these types in `status.conditions`, where they are stale after a takeover.
    for (name, _) in MAPPINGS {
        status.conditions.remove(name);
    }
    let legacy_conditions = &mut status.deprecated.v1beta1.conditions;
    *legacy_conditions = convert_conditions(&status.conditions);
    update_legacy_conditions(legacy_conditions, &status.conditions, &MAPPINGS);
}

/// The desired state of a TalosControlPlane.
#[model]
pub struct TalosControlPlaneSpec {
    /// The number of control-plane machines. The default is 1.
    pub replicas: Option<i32>,
    /// The Kubernetes version, such as v1.34.3.
    #[field(required, len = 2..)]
    pub version: String,
    pub machine_template: ControlPlaneMachineTemplate<ControlPlaneMachineSpec>,
    pub machine_naming_strategy: MachineNamingStrategy,
    /// How long a Machine must be Ready before it is Available, in seconds. The default is 0.
    pub min_ready_seconds: Option<i32>,
    #[field(required)]
    pub control_plane_config: ControlPlaneConfig,
    #[field(default = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } }))]
    pub rollout_strategy: RolloutStrategy,
}

/// The template for each control-plane Machine.
#[model]
pub struct ControlPlaneMachineTemplate<T: Default + PartialEq> {
    pub metadata: TemplateMeta,
    pub spec: T,
}

/// The settings of each Machine.
#[model(non_empty)]
pub struct ControlPlaneMachineSpec {
    /// The infrastructure template for each Machine, such as an HCloudMachineTemplate.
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

/// The naming strategy for new Machines.
#[model]
pub struct MachineNamingStrategy {
    /// A Go template. It must use {{ .random }}, and may use {{ .cluster.name }} and
    /// {{ .talosControlPlane.name }}.
    #[field(len = 1..=256)]
    pub template: String,
}

impl MachineNamingStrategy {
    pub(crate) fn to_machine_naming(&self) -> MachineNaming {
        MachineNaming {
            template: self.template.clone(),
        }
    }
}

/// The TalosConfig specs of the control-plane machines.
#[model]
pub struct ControlPlaneConfig {
    #[field(required)]
    pub controlplane: TalosConfigSpec,
    /// The config of the first machine, which then bootstraps etcd itself. Deprecated upstream.
    pub init: TalosConfigSpec,
}

/// The strategy for replacing outdated machines.
#[model]
pub struct RolloutStrategy {
    /// RollingUpdate, or OnDelete, which replaces only the machines that you delete.
    #[field(rename = "type")]
    pub kind: String,
    pub rolling_update: RollingUpdate,
}

/// The observed state of a TalosControlPlane.
#[model]
pub struct TalosControlPlaneStatus {
    pub conditions: Conditions,
    pub initialization: ControlPlaneInitialization,
    /// Whether etcd has been bootstrapped.
    pub bootstrapped: bool,
    /// The number of control-plane Machines.
    pub replicas: Option<i32>,
    /// The number of Machines that are Ready.
    pub ready_replicas: Option<i32>,
    /// The number of Machines that are Available.
    pub available_replicas: Option<i32>,
    /// The number of Machines that match the spec.
    pub up_to_date_replicas: Option<i32>,
    /// The label selector of the Machines, for `kubectl scale`.
    pub selector: String,
    /// The lowest Kubernetes version of any Machine.
    pub version: Option<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyControlPlaneStatus>,
}

/// The completed initialization steps.
#[model(non_empty)]
pub struct ControlPlaneInitialization {
    /// Whether the API server has responded, so that further machines can join.
    pub control_plane_initialized: Option<bool>,
}

/// The status fields of the v1beta1 contract, which v1alpha3 implements.
#[model]
pub struct LegacyControlPlaneStatus {
    /// Conditions in the v1alpha3 format.
    pub conditions: Vec<LegacyCondition>,
    /// Whether the API server has responded, so that further machines can join.
    pub initialized: bool,
    /// Whether at least one Machine is Ready.
    pub ready: bool,
    /// The number of Machines that match the spec.
    pub updated_replicas: Option<i32>,
    /// The number of Machines that are not Ready.
    pub unavailable_replicas: Option<i32>,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    pub failure_message: Option<String>,
}

/// The template for the TalosControlPlane of each Cluster of a ClusterClass.
#[model]
pub struct TalosControlPlaneTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<ControlPlaneTemplateSpec>,
}
resource!(
    TalosControlPlaneTemplate,
    group::CONTROL_PLANE,
    "v1beta1",
    "taloscontrolplanetemplates"
);

impl TalosControlPlaneTemplate {
    /// Returns the CRD definition.
    pub fn definition() -> CrdDefinition {
        let spec = ["machineTemplate", "machineNamingStrategy"].map(ConversionRule::added);
        // Upstream has no v1alpha3 of this kind, but capyard has stored objects in that version.
        CrdDefinition::for_resource::<Self>()
            .with_older_version(
                "v1alpha3",
                vec![ConversionRule::nested("spec.template.spec", spec)],
            )
            .short_names(&["tcpt"])
    }
}

/// A TalosControlPlane's spec, without the fields that the Cluster's topology supplies.
#[model]
pub struct ControlPlaneTemplateSpec {
    pub machine_template: ControlPlaneMachineTemplate<TemplateMachineSpec>,
    pub machine_naming_strategy: MachineNamingStrategy,
    /// How long a Machine must be Ready before it is Available, in seconds. The default is 0.
    pub min_ready_seconds: Option<i32>,
    #[field(required)]
    pub control_plane_config: ControlPlaneConfig,
    #[field(default = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } }))]
    pub rollout_strategy: RolloutStrategy,
}

/// The settings of each Machine.
#[model(non_empty)]
pub struct TemplateMachineSpec {
    pub deletion: DeletionTimeouts,
    /// Taints to add to the Machine's Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}
