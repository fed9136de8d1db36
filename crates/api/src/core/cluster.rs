//! The Cluster kind.

use crate::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use crate::conditions::names::{
    CONTROL_PLANE_AVAILABLE, CONTROL_PLANE_INITIALIZED, INFRASTRUCTURE_READY, READY,
    TOPOLOGY_RECONCILED,
};
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{
    ApiEndpoint, ConditionGate, Conditions, Deprecated, FailureDomain, LegacyStatus, ObjectMeta,
    ProviderRef, Topology, VersionCount, model, resource,
};

/// A Kubernetes cluster: its networks, and the objects that provide its infrastructure and control
/// plane.
#[model]
pub struct Cluster {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: ClusterSpec,
    pub status: ClusterStatus,
}

resource!(
    Cluster,
    group::CORE,
    "v1beta2",
    "clusters",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(Cluster { status, .. }: &mut Cluster) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (READY, &[INFRASTRUCTURE_READY, CONTROL_PLANE_AVAILABLE]),
        (CONTROL_PLANE_INITIALIZED, &[CONTROL_PLANE_INITIALIZED]),
        ("ControlPlaneReady", &[CONTROL_PLANE_AVAILABLE]),
        (INFRASTRUCTURE_READY, &[INFRASTRUCTURE_READY]),
        (TOPOLOGY_RECONCILED, &[TOPOLOGY_RECONCILED]),
    ];
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        MAPPINGS,
    );
}

impl Cluster {
    /// The finalizer that the Cluster controller adds.
    pub const FINALIZER: &str = "cluster.cluster.x-k8s.io";

    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_cluster_rules())
            .short_names(&["cl"])
            .string_column("ClusterClass", ".spec.topology.classRef.name")
            .condition_column("Available", "Available")
            .integer_column("CP Desired", ".status.controlPlane.desiredReplicas")
            .integer_column("CP Available", ".status.controlPlane.availableReplicas")
            .integer_column("W Desired", ".status.workers.desiredReplicas")
            .integer_column("W Available", ".status.workers.availableReplicas")
            .string_column("Phase", ".status.phase")
    }

    /// Returns whether `spec.paused` is true.
    pub fn is_paused(&self) -> bool {
        self.spec.paused == Some(true)
    }

    /// Returns the namespace and the name of the ClusterClass, if the Cluster has a topology.
    pub fn get_class_key(&self) -> Option<(&str, &str)> {
        let class = &self.spec.topology.as_ref()?.class_ref;
        Some((
            class
                .namespace
                .as_deref()
                .unwrap_or(&self.metadata.namespace),
            &class.name,
        ))
    }

    /// Returns whether `status.initialization.infrastructureProvisioned` is true.
    pub fn is_infrastructure_provisioned(&self) -> bool {
        self.status.initialization.infrastructure_provisioned == Some(true)
    }

    /// Returns whether `status.initialization.controlPlaneInitialized` is true.
    pub fn is_control_plane_initialized(&self) -> bool {
        self.status.initialization.control_plane_initialized == Some(true)
    }

    /// Returns whether Machines or an endpoint may exist. A move or a restore drops the status, so
    /// until the controller writes it again, the finalizer and `spec.controlPlaneEndpoint` decide.
    pub fn is_provisioned(&self) -> bool {
        let has_status = self.status.conditions.get(INFRASTRUCTURE_READY).is_some();
        let was_reconciled = self.metadata.has_finalizer(Self::FINALIZER)
            && self.spec.control_plane_endpoint.is_set();
        self.is_infrastructure_provisioned()
            || self.is_control_plane_initialized()
            || was_reconciled && !has_status
    }
}

/// The desired state of the Cluster.
#[model(non_empty)]
pub struct ClusterSpec {
    /// Pauses reconciliation of the Cluster and its objects while true.
    pub paused: Option<bool>,
    pub cluster_network: ClusterNetwork,
    /// The endpoint of the API server. The infrastructure provider usually sets it.
    pub control_plane_endpoint: ApiEndpoint,
    /// The object that manages the control plane, such as a KubeadmControlPlane.
    pub control_plane_ref: Option<ProviderRef>,
    /// The object that provisions the cluster's infrastructure, such as its networks and load
    /// balancer.
    pub infrastructure_ref: Option<ProviderRef>,
    pub topology: Option<Topology>,
    /// Additional conditions that the Cluster requires to be Available.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub availability_gates: Vec<ConditionGate>,
}

/// The network configuration of the cluster.
#[model(non_empty)]
pub struct ClusterNetwork {
    /// The port that each API server binds. The default is 6443.
    #[field(range = 1..=65535)]
    pub api_server_port: Option<i32>,
    /// The CIDR blocks that Service addresses are allocated from.
    pub services: NetworkRanges,
    /// The CIDR blocks that pod addresses are allocated from.
    pub pods: NetworkRanges,
    /// The DNS domain of Services, such as cluster.local.
    #[field(len = 1..=253)]
    pub service_domain: Option<String>,
}

/// A list of IP address ranges.
#[model]
pub struct NetworkRanges {
    /// Ranges in CIDR notation, such as 10.244.0.0/16.
    #[field(required, items = 1..=100, each = 1..=43)]
    pub cidr_blocks: Vec<String>,
}

/// The observed state of the Cluster.
#[model(non_empty)]
pub struct ClusterStatus {
    pub conditions: Conditions,
    pub initialization: ClusterInitialization,
    /// The replica counts of the control-plane Machines.
    pub control_plane: Option<ReplicaSummary>,
    /// The replica counts of the worker Machines.
    pub workers: Option<ReplicaSummary>,
    /// The failure domains that the infrastructure provider reports.
    #[field(items = 1..=100, keys = ["name"])]
    pub failure_domains: Vec<FailureDomain>,
    /// The lifecycle phase of the Cluster.
    pub phase: Option<ClusterPhase>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyStatus>,
}

/// The completed provisioning steps. A field that is true never reverts to false.
#[model(non_empty)]
pub struct ClusterInitialization {
    /// Whether the infrastructure is provisioned, so that Machines can be created.
    pub infrastructure_provisioned: Option<bool>,
    /// Whether the API server accepts requests, so that more Machines can join.
    pub control_plane_initialized: Option<bool>,
}

/// The replica counts and Kubernetes versions of a group of Machines.
#[model]
pub struct ReplicaSummary {
    /// The desired number of Machines.
    pub desired_replicas: Option<i32>,
    /// The current number of Machines.
    pub replicas: Option<i32>,
    /// The number of Machines that match their template.
    pub up_to_date_replicas: Option<i32>,
    /// The number of Ready Machines.
    pub ready_replicas: Option<i32>,
    /// The number of Available Machines.
    pub available_replicas: Option<i32>,
    /// The number of Machines that run each Kubernetes version.
    #[field(items = 1..=32)]
    pub versions: Vec<VersionCount>,
    /// The remaining versions of the current upgrade, in order.
    #[field(items = 1..=32)]
    pub upgrade_plan: Vec<UpgradeStep>,
}

/// One step of an upgrade plan.
#[model]
pub struct UpgradeStep {
    /// The Kubernetes version.
    #[field(required, len = 1..=256)]
    pub version: String,
}

/// The lifecycle phase of a Cluster.
#[model]
pub enum ClusterPhase {
    Pending,
    Provisioning,
    Provisioned,
    Deleting,
    Failed,
    Unknown,
}
