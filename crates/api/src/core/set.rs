//! The MachineSet kind.

use crate::conditions::LegacyCondition;
use crate::conditions::legacy::{MACHINE_OWNER_MAPPINGS, update_legacy_conditions};
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{
    Conditions, Deprecated, LabelSelector, MachineNaming, MachineTemplate, ObjectMeta,
    VersionCount, model, resource,
};

/// Maintains a number of identical Machines. A MachineDeployment creates one for each revision of
/// its template.
#[model]
pub struct MachineSet {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachineSetSpec,
    pub status: MachineSetStatus,
}

resource!(
    MachineSet,
    group::CORE,
    "v1beta2",
    "machinesets",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(MachineSet { status, .. }: &mut MachineSet) {
    let legacy_status = &mut status.deprecated.v1beta1;
    update_legacy_conditions(
        &mut legacy_status.conditions,
        &status.conditions,
        &MACHINE_OWNER_MAPPINGS,
    );
    legacy_status.fully_labeled_replicas = status.replicas;
    legacy_status.ready_replicas = status.ready_replicas;
    legacy_status.available_replicas = status.available_replicas;
}

impl MachineSet {
    /// The finalizer that the MachineSet controller adds.
    pub const FINALIZER: &str = "cluster.x-k8s.io/machineset";
    /// See [`super::MachineDeployment::TOPOLOGY_FINALIZER`].
    pub const TOPOLOGY_FINALIZER: &str = "machineset.topology.cluster.x-k8s.io";

    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_machine_set_rules())
            .short_names(&["ms"])
            .string_column("Cluster", ".spec.clusterName")
            .with_scale_subresource()
            .string_column("Version", ".spec.template.spec.version")
    }

    /// Returns the desired replica count. It defaults to 1 and is never negative.
    pub fn replicas(&self) -> i32 {
        self.spec.replicas.unwrap_or(1).max(0)
    }
}

/// The desired state of the MachineSet.
#[model]
pub struct MachineSetSpec {
    /// The name of the Cluster that the Machines belong to.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
    /// The desired number of Machines. The default is 1.
    pub replicas: Option<i32>,
    /// The label selector for the Machines. It must match the template's labels. The default is a
    /// label with the name of the MachineSet.
    pub selector: LabelSelector,
    #[field(required)]
    pub template: MachineTemplate,
    pub machine_naming: MachineNaming,
    pub deletion: SetDeletion,
}

/// Determines which Machines are deleted when scaling down.
#[model(non_empty)]
pub struct SetDeletion {
    /// The deletion order of healthy Machines. Machines that are unhealthy or have the
    /// delete-machine annotation are deleted first. The default is Random.
    pub order: Option<DeletionOrder>,
}

/// The order in which healthy Machines are deleted when scaling down.
#[model]
pub enum DeletionOrder {
    Random,
    Newest,
    Oldest,
}

/// The observed state of the MachineSet.
#[model(non_empty)]
pub struct MachineSetStatus {
    pub conditions: Conditions,
    /// The label selector as a query string, for `kubectl scale` and autoscalers.
    #[field(len = 1..=4096)]
    pub selector: String,
    /// The current number of Machines.
    pub replicas: Option<i32>,
    /// The number of Ready Machines.
    pub ready_replicas: Option<i32>,
    /// The number of Available Machines.
    pub available_replicas: Option<i32>,
    /// The number of Machines that match the template of the MachineDeployment.
    pub up_to_date_replicas: Option<i32>,
    /// The number of Machines that run each Kubernetes version.
    #[field(items = 1..=100, keys = ["version"])]
    pub versions: Vec<VersionCount>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacySetStatus>,
}

/// The v1beta1 status fields of a MachineSet.
#[model]
pub struct LegacySetStatus {
    /// The conditions in the v1beta1 format.
    pub conditions: Vec<LegacyCondition>,
    /// The machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    #[field(len = 1..=10240)]
    pub failure_message: Option<String>,
    /// The number of Machines that have all the template's labels.
    pub fully_labeled_replicas: Option<i32>,
    /// The number of Machines that have a Ready Node.
    pub ready_replicas: Option<i32>,
    /// The number of Machines whose Node has been Ready for minReadySeconds.
    pub available_replicas: Option<i32>,
}
