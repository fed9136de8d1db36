//! The Machine kind.

use jiff::Timestamp;

use crate::builtin::NodeSystemInfo;
use crate::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use crate::conditions::names::{
    API_SERVER_POD_HEALTHY, BOOTSTRAP_CONFIG_READY, ETCD_MEMBER_HEALTHY, HEALTH_CHECK_SUCCEEDED,
    INFRASTRUCTURE_READY, NODE_HEALTHY, OWNER_REMEDIATED, READY, reason,
};
use crate::crd::CrdDefinition;
use crate::names::{group, label};
use crate::{
    ConditionGate, Conditions, Deprecated, KubernetesVersion, LegacyStatus, MachineAddress,
    ObjectMeta, ProviderRef, TemplateMeta, model, patterns, resource,
};

/// One instance or host that runs a Node. It is immutable: an upgrade replaces it with a new
/// Machine.
#[model]
pub struct Machine {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachineSpec,
    pub status: MachineStatus,
}

resource!(
    Machine,
    group::CORE,
    "v1beta2",
    "machines",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(Machine { status, .. }: &mut Machine) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        (READY, &[READY]),
        (API_SERVER_POD_HEALTHY, &[API_SERVER_POD_HEALTHY]),
        ("BootstrapReady", &[BOOTSTRAP_CONFIG_READY]),
        (
            "ControllerManagerPodHealthy",
            &["ControllerManagerPodHealthy"],
        ),
        (ETCD_MEMBER_HEALTHY, &[ETCD_MEMBER_HEALTHY]),
        ("EtcdPodHealthy", &["EtcdPodHealthy"]),
        (HEALTH_CHECK_SUCCEEDED, &[HEALTH_CHECK_SUCCEEDED]),
        (INFRASTRUCTURE_READY, &[INFRASTRUCTURE_READY]),
        (NODE_HEALTHY, &[NODE_HEALTHY]),
        (OWNER_REMEDIATED, &[OWNER_REMEDIATED]),
        ("SchedulerPodHealthy", &["SchedulerPodHealthy"]),
    ];
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        MAPPINGS,
    );
}

impl Machine {
    /// The finalizer that the Machine controller adds.
    pub const FINALIZER: &str = "machine.cluster.x-k8s.io";

    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_machine_rules())
            .short_names(&["ma"])
            .string_column("Cluster", ".spec.clusterName")
            .string_column("Node Name", ".status.nodeRef.name")
            .condition_column("Ready", "Ready")
            .condition_column("Available", "Available")
            .condition_column("Up-to-date", "UpToDate")
            .string_column("Phase", ".status.phase")
            .string_column("Version", ".spec.version")
    }

    /// Returns whether the Machine has the `cluster.x-k8s.io/control-plane` label.
    pub fn is_control_plane(&self) -> bool {
        self.metadata.labels.contains_key(label::CONTROL_PLANE)
    }

    /// Returns the name of the Machine's Node, once it has one.
    pub fn node_name(&self) -> Option<&str> {
        self.status.node_ref.as_ref().map(|node| node.name.as_str())
    }

    /// Returns whether `status.version` has not reached `spec.version`. It is false if either is
    /// absent or invalid.
    pub fn is_behind_spec_version(&self) -> bool {
        let versions = [&self.status.version, &self.spec.version]
            .map(|version| version.as_ref()?.parse::<KubernetesVersion>().ok());
        matches!(versions, [Some(running), Some(desired)] if !running.has_reached(&desired))
    }

    /// Returns whether the infrastructure provider reports that the instance failed permanently.
    pub fn has_failed(&self) -> bool {
        self.status
            .conditions
            .get(INFRASTRUCTURE_READY)
            .is_some_and(|ready| ready.reason == reason::FAILED)
    }

    /// Returns the time at which `InfrastructureReady` became true, or `None` if it is not true.
    pub fn running_since(&self) -> Option<Timestamp> {
        let ready_condition = self.status.conditions.get(INFRASTRUCTURE_READY)?;
        ready_condition
            .is_true()
            .then_some(ready_condition.last_transition_time)
    }

    /// Returns whether `status.initialization.infrastructureProvisioned` is true.
    pub fn is_infrastructure_provisioned(&self) -> bool {
        self.status.initialization.infrastructure_provisioned == Some(true)
    }
}

/// The desired state of the Machine.
#[model]
pub struct MachineSpec {
    /// The name of the Cluster that the Machine belongs to.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
    #[field(required)]
    pub bootstrap: Bootstrap,
    /// The infrastructure machine that provisions the instance. In a template, it refers to an
    /// infrastructure machine template.
    #[field(required)]
    pub infrastructure_ref: ProviderRef,
    /// The Kubernetes version, such as v1.34.3.
    #[field(len = 1..=256)]
    pub version: Option<String>,
    /// The provider ID of the instance, which links the Machine to its Node. The controller sets
    /// it.
    #[field(rename = "providerID", len = 1..=512)]
    pub provider_id: Option<String>,
    /// The failure domain to create the Machine in.
    #[field(len = 1..=256)]
    pub failure_domain: Option<String>,
    /// The time in seconds that the Machine must be Ready before it is Available.
    #[field(range = 0..)]
    pub min_ready_seconds: Option<i32>,
    /// Additional conditions that the Machine requires to be Ready.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub readiness_gates: Vec<ConditionGate>,
    pub deletion: DeletionTimeouts,
    /// The taints to set on the Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}

/// The source of the bootstrap data that turns the instance into a Node.
#[model]
pub struct Bootstrap {
    /// The bootstrap config that generates the data, such as a KubeadmConfig. In a template, it
    /// refers to a bootstrap config template.
    pub config_ref: Option<ProviderRef>,
    /// The name of the bootstrap data Secret. Set it to supply your own data; otherwise the
    /// controller sets it.
    #[field(len = 0..=253)]
    pub data_secret_name: Option<String>,
}

/// The timeouts for the steps of a Machine's deletion. 0 means no timeout.
#[model(non_empty)]
pub struct DeletionTimeouts {
    /// The timeout for draining the Node. The default is no timeout.
    #[field(range = 0..)]
    pub node_drain_timeout_seconds: Option<i32>,
    /// The timeout for detaching volumes. The default is no timeout.
    #[field(range = 0..)]
    pub node_volume_detach_timeout_seconds: Option<i32>,
    /// The timeout for deleting the Node. The default is 10.
    #[field(range = 0..)]
    pub node_deletion_timeout_seconds: Option<i32>,
}

/// A taint to set on a Machine's Node.
#[model]
pub struct MachineTaint {
    /// The taint's key.
    #[field(required, len = 1..=317, pattern = patterns::LABEL_KEY)]
    pub key: String,
    /// The taint's value.
    #[field(len = 1..=63, pattern = patterns::LABEL_VALUE)]
    pub value: Option<String>,
    /// The taint's effect on pods that do not tolerate it.
    #[field(required)]
    pub effect: TaintEffect,
    /// Whether the taint is continuously reconciled on the Node (Always), or set once
    /// (OnInitialization).
    #[field(required)]
    pub propagation: TaintPropagation,
}

/// The effect of a taint on pods that do not tolerate it.
#[model]
#[derive(Default)]
pub enum TaintEffect {
    #[default]
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// When a taint is propagated from a Machine to its Node.
#[model]
#[derive(Default)]
pub enum TaintPropagation {
    #[default]
    Always,
    OnInitialization,
}

/// The template for each Machine.
#[model]
pub struct MachineTemplate {
    pub metadata: TemplateMeta,
    #[field(required)]
    pub spec: MachineSpec,
}

/// The observed state of the Machine.
#[model(non_empty)]
pub struct MachineStatus {
    pub conditions: Conditions,
    pub initialization: MachineInitialization,
    pub node_ref: Option<NodeRef>,
    pub node_info: Option<NodeSystemInfo>,
    /// The Kubernetes version that the Node's kubelet reports.
    #[field(len = 1..=256)]
    pub version: Option<String>,
    /// The addresses of the instance, as the infrastructure provider reports them.
    #[field(items = ..=256)]
    pub addresses: Vec<MachineAddress>,
    /// The failure domain that the instance is in.
    #[field(len = 1..=256)]
    pub failure_domain: Option<String>,
    /// The lifecycle phase of the Machine.
    pub phase: Option<MachinePhase>,
    /// The time at which the phase last changed.
    pub last_updated: Option<Timestamp>,
    /// The expiry time of a control-plane Machine's certificates.
    pub certificates_expiry_date: Option<Timestamp>,
    pub deletion: DeletionProgress,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyStatus>,
}

/// The completed provisioning steps. A field that is true never reverts to false.
#[model(non_empty)]
pub struct MachineInitialization {
    /// Whether the instance exists and has a provider ID.
    pub infrastructure_provisioned: Option<bool>,
    /// Whether the bootstrap data Secret has been created.
    pub bootstrap_data_secret_created: Option<bool>,
}

/// A reference to the Machine's Node.
#[model]
pub struct NodeRef {
    /// The Node's name.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
}

/// The start time of each deletion step.
#[model]
pub struct DeletionProgress {
    /// The time at which the wait for pre-drain hooks started.
    pub wait_for_pre_drain_hook_start_time: Option<Timestamp>,
    /// The time at which the drain started.
    pub node_drain_start_time: Option<Timestamp>,
    /// The time at which the wait for volumes to detach started.
    pub wait_for_node_volume_detach_start_time: Option<Timestamp>,
    /// The time at which the wait for pre-terminate hooks started.
    pub wait_for_pre_terminate_hook_start_time: Option<Timestamp>,
    /// The time at which the deletion of the Node started.
    pub node_deletion_start_time: Option<Timestamp>,
}

/// The lifecycle phase of a Machine.
#[model]
pub enum MachinePhase {
    Pending,
    Provisioning,
    Provisioned,
    Running,
    Updating,
    Deleting,
    Deleted,
    Failed,
    Unknown,
}
