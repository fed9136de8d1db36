//! The MachinePool kind.

use crate::conditions::LegacyCondition;
use crate::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use crate::conditions::names::{
    AVAILABLE, BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY, MACHINES_READY, READY,
};
use crate::crd::CrdDefinition;
use crate::names::{annotation, group};
use crate::{
    Conditions, Deprecated, MachineInitialization, MachineTemplate, ObjectMeta, VersionCount,
    model, resource,
};

/// A group of workers that the infrastructure provider scales and replaces, such as a cloud's
/// autoscaling group.
#[model]
pub struct MachinePool {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachinePoolSpec,
    pub status: MachinePoolStatus,
}

resource!(
    MachinePool,
    group::CORE,
    "v1beta2",
    "machinepools",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(pool: &mut MachinePool) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (
            READY,
            &[BOOTSTRAP_CONFIG_READY, INFRASTRUCTURE_READY, AVAILABLE],
        ),
        ("BootstrapReady", &[BOOTSTRAP_CONFIG_READY]),
        (INFRASTRUCTURE_READY, &[INFRASTRUCTURE_READY]),
        ("ReplicasReady", &[MACHINES_READY]),
    ];
    let desired = pool.replicas();
    let status = &mut pool.status;
    let legacy_status = &mut status.deprecated.v1beta1;
    update_legacy_conditions(&mut legacy_status.conditions, &status.conditions, MAPPINGS);
    legacy_status.ready_replicas = status.ready_replicas;
    legacy_status.available_replicas = status.available_replicas;
    legacy_status.unavailable_replicas = status
        .available_replicas
        .map(|available| desired.saturating_sub(available).max(0));
}

impl MachinePool {
    /// The finalizer that the MachinePool controller adds.
    pub const FINALIZER: &str = "machinepool.cluster.x-k8s.io";

    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_machine_pool_rules())
            .short_names(&["mp"])
            .string_column("Cluster", ".spec.clusterName")
            .with_scale_subresource()
            .string_column("Phase", ".status.phase")
            .string_column("Version", ".spec.template.spec.version")
    }

    /// Returns the desired replica count. It defaults to 1 and is never negative.
    pub fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1).max(0)
    }

    /// Returns whether the provider's autoscaler manages the replica count.
    pub fn is_scaled_by_provider(&self) -> bool {
        self.metadata
            .annotation(annotation::REPLICAS_MANAGED_BY)
            .is_some_and(|manager| manager != "false")
    }
}

/// The desired state of the MachinePool.
#[model]
pub struct MachinePoolSpec {
    /// The name of the Cluster that the Machines belong to.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
    /// The desired number of Machines. The default is 1.
    pub replicas: Option<i32>,
    /// The Machine template. It refers to one bootstrap config and one infrastructure machine pool,
    /// not to templates.
    #[field(required)]
    pub template: MachineTemplate,
    /// The provider IDs of the instances. The controller sets them.
    #[field(rename = "providerIDList", items = ..=10000, each = 1..=512)]
    pub provider_ids: Vec<String>,
    /// The failure domains to spread the Machines over.
    #[field(items = ..=100, each = 1..=256)]
    pub failure_domains: Vec<String>,
}

/// The observed state of the MachinePool.
#[model(non_empty)]
pub struct MachinePoolStatus {
    pub conditions: Conditions,
    pub initialization: MachineInitialization,
    /// References to the Nodes of the instances.
    #[field(items = ..=10000)]
    pub node_refs: Vec<PoolNodeRef>,
    /// The number of instances that the provider reports.
    pub replicas: Option<i32>,
    /// The number of instances that have a Ready Node.
    pub ready_replicas: Option<i32>,
    /// The number of instances whose Node has been Ready for minReadySeconds.
    pub available_replicas: Option<i32>,
    /// The number of instances that run the template's Kubernetes version.
    pub up_to_date_replicas: Option<i32>,
    /// The number of Machines that run each Kubernetes version.
    #[field(items = 1..=100, keys = ["version"])]
    pub versions: Vec<VersionCount>,
    /// The lifecycle phase of the MachinePool.
    pub phase: Option<PoolPhase>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyPoolStatus>,
}

/// A reference to a Node of a MachinePool.
#[model(atomic)]
pub struct PoolNodeRef {
    /// Always v1.
    pub api_version: String,
    /// Always Node.
    pub kind: String,
    /// The Node's name.
    pub name: String,
    /// The Node's UID.
    pub uid: String,
    /// Unused.
    pub namespace: String,
    /// Unused.
    pub resource_version: String,
    /// Unused.
    pub field_path: String,
}

/// The lifecycle phase of a MachinePool.
#[model]
pub enum PoolPhase {
    Pending,
    Provisioning,
    Provisioned,
    Running,
    ScalingUp,
    ScalingDown,
    Scaling,
    Deleting,
    Failed,
    Unknown,
}

/// The v1beta1 status fields of a MachinePool.
#[model]
pub struct LegacyPoolStatus {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
    /// The machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    #[field(len = 1..=10240)]
    pub failure_message: Option<String>,
    /// The number of Machines that have a Ready Node.
    pub ready_replicas: Option<i32>,
    /// The number of Machines whose Node has been Ready for minReadySeconds.
    pub available_replicas: Option<i32>,
    /// The number of desired Machines that are missing or not available.
    pub unavailable_replicas: Option<i32>,
}
