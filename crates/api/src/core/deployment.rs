//! The MachineDeployment kind.

use jiff::Timestamp;

use crate::conditions::LegacyCondition;
use crate::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use crate::conditions::names::{AVAILABLE, MACHINES_READY, READY, SCALING_DOWN, SCALING_UP};
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{
    Conditions, Deprecated, IntOrString, LabelSelector, MachineNaming, MachineTemplate, ObjectMeta,
    SetDeletion, VersionCount, model, resource,
};

/// A group of worker Machines that is rolled out when its template changes.
#[model]
pub struct MachineDeployment {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachineDeploymentSpec,
    pub status: MachineDeploymentStatus,
}

resource!(
    MachineDeployment,
    group::CORE,
    "v1beta2",
    "machinedeployments",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(deployment: &mut MachineDeployment) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (READY, &[AVAILABLE]),
        (AVAILABLE, &[AVAILABLE]),
        (
            "MachineSetReady",
            &[SCALING_UP, SCALING_DOWN, MACHINES_READY],
        ),
    ];
    let desired = deployment.replicas();
    let status = &mut deployment.status;
    let legacy_status = &mut status.deprecated.v1beta1;
    update_legacy_conditions(&mut legacy_status.conditions, &status.conditions, MAPPINGS);
    legacy_status.updated_replicas = status.up_to_date_replicas;
    legacy_status.ready_replicas = status.ready_replicas;
    legacy_status.available_replicas = status.available_replicas;
    legacy_status.unavailable_replicas = status
        .available_replicas
        .map(|available| desired.saturating_sub(available).max(0));
}

impl MachineDeployment {
    /// The finalizer that the MachineDeployment controller adds.
    pub const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";
    /// The finalizer that upstream adds under a ClusterClass to delete the templates. In capyard,
    /// the Cluster controller deletes them.
    pub const TOPOLOGY_FINALIZER: &str = "machinedeployment.topology.cluster.x-k8s.io";

    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_machine_deployment_rules())
            .short_names(&["md"])
            .string_column("Cluster", ".spec.clusterName")
            .with_scale_subresource()
            .string_column("Phase", ".status.phase")
            .string_column("Version", ".spec.template.spec.version")
    }

    /// Returns the desired replica count. It defaults to 1 and is never negative.
    pub fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1).max(0)
    }
}

/// The desired state of the MachineDeployment.
#[model]
pub struct MachineDeploymentSpec {
    /// The name of the Cluster that the Machines belong to.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
    /// The desired number of Machines. The default is 1.
    pub replicas: Option<i32>,
    /// The label selector for the Machines. It must match the template's labels. The default is a
    /// label with the name of the MachineDeployment.
    pub selector: LabelSelector,
    #[field(required)]
    pub template: MachineTemplate,
    pub rollout: DeploymentRollout,
    pub machine_naming: MachineNaming,
    pub remediation: DeploymentRemediation,
    pub deletion: SetDeletion,
    /// Pauses rollouts while true. Scaling continues.
    pub paused: Option<bool>,
}

/// The trigger and strategy of rollouts.
#[model(non_empty)]
pub struct DeploymentRollout {
    /// After this time, the Machines that were created before it are rolled out.
    pub after: Option<Timestamp>,
    pub strategy: Option<DeploymentStrategy>,
}

/// The strategy for replacing outdated Machines.
#[model(non_empty)]
pub struct DeploymentStrategy {
    /// RollingUpdate, the default, replaces outdated Machines automatically. OnDelete replaces each
    /// one when you delete it.
    #[field(rename = "type")]
    pub kind: Option<DeploymentStrategyKind>,
    pub rolling_update: RollingUpdate,
}

/// The type of a rollout strategy.
#[model]
pub enum DeploymentStrategyKind {
    RollingUpdate,
    OnDelete,
}

/// The limits of a rolling update, as counts or as percentages of the replicas.
#[model(non_empty)]
pub struct RollingUpdate {
    /// The maximum number of unavailable Machines. A percentage is rounded down. The default is 0.
    pub max_unavailable: Option<IntOrString>,
    /// The maximum number of Machines above the replica count. A percentage is rounded up. The
    /// default is 1.
    pub max_surge: Option<IntOrString>,
}

/// The remediation settings for unhealthy Machines.
#[model(non_empty)]
pub struct DeploymentRemediation {
    /// The maximum number of concurrent remediations, as a count or a percentage. The default is
    /// unlimited.
    pub max_in_flight: Option<IntOrString>,
}

/// The observed state of the MachineDeployment.
#[model(non_empty)]
pub struct MachineDeploymentStatus {
    pub conditions: Conditions,
    /// The label selector as a query string, for `kubectl scale` and autoscalers.
    #[field(len = 1..=4096)]
    pub selector: String,
    /// The number of Machines, including outdated ones.
    pub replicas: Option<i32>,
    /// The number of Ready Machines.
    pub ready_replicas: Option<i32>,
    /// The number of Available Machines.
    pub available_replicas: Option<i32>,
    /// The number of Machines that match the template.
    pub up_to_date_replicas: Option<i32>,
    /// The number of Machines that run each Kubernetes version.
    #[field(items = 1..=100, keys = ["version"])]
    pub versions: Vec<VersionCount>,
    /// The lifecycle phase of the MachineDeployment.
    pub phase: Option<DeploymentPhase>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyDeploymentStatus>,
}

/// The lifecycle phase of a MachineDeployment.
#[model]
pub enum DeploymentPhase {
    ScalingUp,
    ScalingDown,
    Running,
    Failed,
    Unknown,
}

/// The v1beta1 status fields of a MachineDeployment.
#[model]
pub struct LegacyDeploymentStatus {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
    /// The number of Machines that match the template.
    pub updated_replicas: Option<i32>,
    /// The number of Machines that have a Ready Node.
    pub ready_replicas: Option<i32>,
    /// The number of Machines whose Node has been Ready for minReadySeconds.
    pub available_replicas: Option<i32>,
    /// The number of desired Machines that are missing or not available.
    pub unavailable_replicas: Option<i32>,
}
