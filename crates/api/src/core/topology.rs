//! `Cluster.spec.topology`: the managed topology of a Cluster that uses a ClusterClass.

use jiff::Timestamp;

use crate::{
    AnyJson, ConditionGate, DeletionOrder, DeletionTimeouts, DeploymentRollout, HealthChecks,
    HealthRemediation, IntOrString, MachineTaint, RemediationTemplateRef, RemediationTrigger,
    TemplateMeta, model, patterns,
};

/// Describes the cluster as an instance of a ClusterClass.
#[model]
pub struct Topology {
    #[field(required)]
    pub class_ref: ClassRef,
    /// The Kubernetes version of the control plane, and of each worker group without a version.
    #[field(required, len = 1..=256)]
    pub version: String,
    pub control_plane: ControlPlaneTopology,
    pub workers: WorkersTopology,
    /// The values of the ClusterClass's variables.
    #[field(items = 1..=1000, keys = ["name"])]
    pub variables: Vec<Variable>,
}

/// A reference to the ClusterClass.
#[model]
pub struct ClassRef {
    /// The name of the ClusterClass.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
    /// The namespace of the ClusterClass. The default is the Cluster's namespace.
    #[field(len = 1..=63, pattern = patterns::DNS_LABEL)]
    pub namespace: Option<String>,
}

/// The value of a ClusterClass variable.
#[model]
pub struct Variable {
    /// The variable's name.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// The value, which must match the variable's schema.
    #[field(required)]
    pub value: AnyJson,
}

/// Variable values that override the Cluster's for this component.
#[model(non_empty)]
pub struct VariableOverrides {
    /// The variables and their values.
    #[field(items = 1..=1000, keys = ["name"])]
    pub overrides: Vec<Variable>,
}

/// Control plane settings that override those of the ClusterClass.
#[model(non_empty)]
pub struct ControlPlaneTopology {
    pub metadata: TemplateMeta,
    /// The desired number of control-plane Machines.
    pub replicas: Option<i32>,
    pub rollout: ControlPlaneTopologyRollout,
    pub health_check: TopologyHealthCheck<HealthRemediation>,
    pub deletion: DeletionTimeouts,
    /// Additional conditions that each Machine requires to be Ready.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub readiness_gates: Vec<ConditionGate>,
    /// The taints to set on each Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
    pub variables: VariableOverrides,
}

/// The trigger of a control plane rollout.
#[model(non_empty)]
pub struct ControlPlaneTopologyRollout {
    /// After this time, the Machines that were created before it are rolled out.
    pub after: Option<Timestamp>,
}

/// A MachineHealthCheck that overrides that of the ClusterClass.
#[model(non_empty)]
pub struct TopologyHealthCheck<R: Default + PartialEq> {
    /// Whether the Machines are checked. The default is true if the ClusterClass or this object
    /// defines a check.
    pub enabled: Option<bool>,
    pub checks: HealthChecks,
    pub remediation: R,
}

/// The remediation settings for unhealthy workers.
#[model(non_empty)]
pub struct WorkerRemediation {
    /// The maximum number of concurrent remediations, as a count or a percentage.
    pub max_in_flight: Option<IntOrString>,
    pub trigger_if: RemediationTrigger,
    pub template_ref: Option<RemediationTemplateRef>,
}

/// The cluster's workers.
#[model(non_empty)]
pub struct WorkersTopology {
    /// The MachineDeployments to generate.
    #[field(items = 1..=2000, keys = ["name"])]
    pub machine_deployments: Vec<DeploymentTopology>,
    /// The MachinePools to generate.
    #[field(items = 1..=2000, keys = ["name"])]
    pub machine_pools: Vec<PoolTopology>,
}

/// A MachineDeployment that is generated from the ClusterClass.
#[model]
pub struct DeploymentTopology {
    pub metadata: TemplateMeta,
    /// The name of a class in the ClusterClass's workers.machineDeployments.
    #[field(required, len = 1..=256)]
    pub class: String,
    /// A name that is unique among the topology's MachineDeployments.
    #[field(required, len = 1..=63, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
    /// Pins the Kubernetes version, which then does not follow spec.topology.version. It can be at
    /// most three minor versions older, and can be removed only while the two are equal.
    #[field(len = 1..=256)]
    pub version: Option<String>,
    /// The failure domain to create the Machines in.
    #[field(len = 1..=256)]
    pub failure_domain: Option<String>,
    /// The desired number of Machines. Omit it if an autoscaler manages the count.
    pub replicas: Option<i32>,
    pub health_check: TopologyHealthCheck<WorkerRemediation>,
    pub deletion: DeploymentTopologyDeletion,
    /// The time in seconds that a Machine must be Ready before it is Available.
    #[field(range = 0..)]
    pub min_ready_seconds: Option<i32>,
    /// Additional conditions that each Machine requires to be Ready.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub readiness_gates: Vec<ConditionGate>,
    /// The taints to set on each Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
    pub rollout: DeploymentRollout,
    pub variables: VariableOverrides,
}

/// The deletion order of Machines, and the timeouts for the steps of their deletion.
#[model(non_empty)]
pub struct DeploymentTopologyDeletion {
    /// The deletion order of healthy Machines.
    pub order: Option<DeletionOrder>,
    /// The timeout for draining the Node.
    #[field(range = 0..)]
    pub node_drain_timeout_seconds: Option<i32>,
    /// The timeout for detaching volumes.
    #[field(range = 0..)]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// The timeout for deleting the Node.
    #[field(range = 0..)]
    pub node_deletion_timeout_seconds: Option<i32>,
}

/// A MachinePool that is generated from the ClusterClass.
#[model]
pub struct PoolTopology {
    pub metadata: TemplateMeta,
    /// The name of a class in the ClusterClass's workers.machinePools.
    #[field(required, len = 1..=256)]
    pub class: String,
    /// A name that is unique among the topology's MachinePools.
    #[field(required, len = 1..=63, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
    /// Pins the Kubernetes version, which then does not follow spec.topology.version. It can be at
    /// most three minor versions older, and can be removed only while the two are equal.
    #[field(len = 1..=256)]
    pub version: Option<String>,
    /// The failure domains to spread the Machines over.
    #[field(items = 1..=100, each = 1..=256)]
    pub failure_domains: Vec<String>,
    pub deletion: DeletionTimeouts,
    /// The time in seconds that a Machine must be Ready before it is Available.
    #[field(range = 0..)]
    pub min_ready_seconds: Option<i32>,
    /// The desired number of Machines. Omit it if an autoscaler manages the count.
    pub replicas: Option<i32>,
    /// The taints to set on each Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
    pub variables: VariableOverrides,
}
