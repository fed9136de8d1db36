//! The ClusterClass kind: the templates that clusters with a managed topology are generated from.

use crate::conditions::legacy::{LegacyConditionMapping, update_legacy_conditions};
use crate::conditions::names::{REF_VERSIONS_UP_TO_DATE, VARIABLES_READY};
use crate::crd::CrdDefinition;
use crate::names::group;
use crate::{
    ClassPatch, ClassTemplate, ClassTemplateRef, ClassVariable, ConditionGate, Conditions,
    DeletionTimeouts, DeploymentStrategy, DeploymentTopologyDeletion, Deprecated, FieldPath,
    HealthChecks, HealthRemediation, InlineTemplate, LegacyConditions, MachineTaint, ObjectMeta,
    TemplateMeta, TemplateSource, VariableStatus, WorkerRemediation, model, resource,
};

/// The templates that clusters are generated from, and the variables that customize each cluster.
#[model]
pub struct ClusterClass {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: ClusterClassSpec,
    pub status: ClusterClassStatus,
}

resource!(
    ClusterClass,
    group::CORE,
    "v1beta2",
    "clusterclasses",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(ClusterClass { status, .. }: &mut ClusterClass) {
    const MAPPINGS: &[LegacyConditionMapping] = &[
        ("VariablesReconciled", &[VARIABLES_READY]),
        (REF_VERSIONS_UP_TO_DATE, &[REF_VERSIONS_UP_TO_DATE]),
    ];
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        MAPPINGS,
    );
}

impl ClusterClass {
    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_cluster_class_rules())
            .short_names(&["cc"])
            .condition_column("Variables Ready", "VariablesReady")
    }

    /// Returns the template of the infrastructure cluster.
    pub fn get_infrastructure_template(&self) -> TemplateSource<'_> {
        let class = &self.spec.infrastructure;
        TemplateSource::new(
            "spec.infrastructure".into(),
            class.template_ref.as_ref(),
            class.template.as_ref(),
        )
    }

    /// Returns the template of the control plane.
    pub fn get_control_plane_template(&self) -> TemplateSource<'_> {
        let class = &self.spec.control_plane;
        TemplateSource::new(
            "spec.controlPlane".into(),
            class.template_ref.as_ref(),
            class.template.as_ref(),
        )
    }

    /// Returns the infrastructure template of the control-plane Machines, if there are any.
    pub fn get_control_plane_machine_template(&self) -> Option<TemplateSource<'_>> {
        let template = self.spec.control_plane.machine_infrastructure.as_ref()?;
        Some(template.to_source("spec.controlPlane.machineInfrastructure".into()))
    }

    /// Returns each template that a cluster's objects are generated from.
    pub fn list_templates(&self) -> Vec<TemplateSource<'_>> {
        let mut templates = vec![
            self.get_infrastructure_template(),
            self.get_control_plane_template(),
        ];
        templates.extend(self.get_control_plane_machine_template());
        let workers = &self.spec.workers;
        let deployments = workers
            .machine_deployments
            .iter()
            .map(|class| (&class.bootstrap, &class.infrastructure));
        let pools = workers
            .machine_pools
            .iter()
            .map(|class| (&class.bootstrap, &class.infrastructure));
        for (list_field, classes) in [
            ("machineDeployments", Vec::from_iter(deployments)),
            ("machinePools", pools.collect()),
        ] {
            for (index, (bootstrap, infrastructure)) in classes.into_iter().enumerate() {
                let path = FieldPath::from("spec.workers").key(list_field).index(index);
                templates.push(bootstrap.to_source(path.key("bootstrap")));
                templates.push(infrastructure.to_source(path.key("infrastructure")));
            }
        }
        templates
    }
}

/// The desired state of the ClusterClass.
#[model]
pub struct ClusterClassSpec {
    /// Additional conditions that each Cluster requires to be Available, unless the Cluster sets
    /// its own availabilityGates.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub availability_gates: Vec<ConditionGate>,
    #[field(required)]
    pub infrastructure: InfrastructureClass,
    #[field(required)]
    pub control_plane: ControlPlaneClass,
    pub workers: WorkersClass,
    /// The variables that a Cluster can set and that patches can read.
    #[field(items = 1..=1000)]
    pub variables: Vec<ClassVariable>,
    /// The patches to apply to each cluster's copies of the templates, in order.
    #[field(items = 1..=1000)]
    pub patches: Vec<ClassPatch>,
    pub upgrade: ClassUpgrade,
    /// The Kubernetes versions that a Cluster may use, oldest first and without skipping a minor
    /// version. An upgrade steps through them.
    #[field(items = 1..=100, each = 1..=256)]
    pub kubernetes_versions: Vec<String>,
}

/// The naming strategy for the generated object.
#[model(non_empty)]
pub struct ClassNaming {
    /// A Go template that may use {{ .cluster.name }} and {{ .random }}, and for workers
    /// {{ .machineDeployment.topologyName }} or {{ .machinePool.topologyName }}.
    #[field(len = 1..=1024)]
    pub template: String,
}

/// The template for the cluster's infrastructure, such as its networks and load balancer.
#[model]
pub struct InfrastructureClass {
    pub template_ref: Option<ClassTemplateRef>,
    pub template: Option<InlineTemplate>,
    pub naming: ClassNaming,
}

/// The template and settings for the control plane.
#[model]
pub struct ControlPlaneClass {
    pub metadata: TemplateMeta,
    pub template_ref: Option<ClassTemplateRef>,
    pub template: Option<InlineTemplate>,
    /// The infrastructure template for the control-plane Machines. A hosted control plane has none.
    pub machine_infrastructure: Option<ClassTemplate>,
    pub health_check: ClassHealthCheck<HealthRemediation>,
    pub naming: ClassNaming,
    pub deletion: DeletionTimeouts,
    /// Additional conditions that each Machine requires to be Ready.
    #[field(items = 1..=32, keys = ["conditionType"])]
    pub readiness_gates: Vec<ConditionGate>,
    /// The taints to set on each Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}

/// The MachineHealthCheck for these Machines.
#[model(non_empty)]
pub struct ClassHealthCheck<R: Default + PartialEq> {
    pub checks: HealthChecks,
    pub remediation: R,
}

/// The worker classes that a Cluster can use.
#[model(non_empty)]
pub struct WorkersClass {
    /// The classes that generate MachineDeployments.
    #[field(items = 1..=100, keys = ["class"])]
    pub machine_deployments: Vec<DeploymentClass>,
    /// The classes that generate MachinePools.
    #[field(items = 1..=100, keys = ["class"])]
    pub machine_pools: Vec<PoolClass>,
}

/// The templates and settings for a MachineDeployment.
#[model]
pub struct DeploymentClass {
    pub metadata: TemplateMeta,
    /// The name that a Cluster's topology refers to this class by.
    #[field(required, len = 1..=256)]
    pub class: String,
    #[field(required)]
    pub bootstrap: ClassTemplate,
    #[field(required)]
    pub infrastructure: ClassTemplate,
    pub health_check: ClassHealthCheck<WorkerRemediation>,
    /// The failure domain to create the Machines in.
    #[field(len = 1..=256)]
    pub failure_domain: Option<String>,
    pub naming: ClassNaming,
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
    pub rollout: DeploymentClassRollout,
}

/// The rollout settings of the MachineDeployment.
#[model(non_empty)]
pub struct DeploymentClassRollout {
    pub strategy: Option<DeploymentStrategy>,
}

/// The templates and settings for a MachinePool.
#[model]
pub struct PoolClass {
    pub metadata: TemplateMeta,
    /// The name that a Cluster's topology refers to this class by.
    #[field(required, len = 1..=256)]
    pub class: String,
    #[field(required)]
    pub bootstrap: ClassTemplate,
    #[field(required)]
    pub infrastructure: ClassTemplate,
    /// The failure domains to spread the Machines over.
    #[field(items = ..=100, each = 1..=256)]
    pub failure_domains: Vec<String>,
    pub naming: ClassNaming,
    pub deletion: DeletionTimeouts,
    /// The time in seconds that a Machine must be Ready before it is Available.
    #[field(range = 0..)]
    pub min_ready_seconds: Option<i32>,
    /// The taints to set on each Node.
    #[field(items = 1..=64, keys = ["key", "effect"])]
    pub taints: Vec<MachineTaint>,
}

/// The settings for computing an upgrade plan.
#[model(non_empty)]
pub struct ClassUpgrade {
    pub external: ExternalUpgrade,
}

/// An upgrade plan from a runtime extension, which capyard does not support.
#[model(non_empty)]
pub struct ExternalUpgrade {
    /// The name of the extension handler that generates the plan.
    #[field(len = 1..=512)]
    pub generate_upgrade_plan_extension: String,
}

/// The observed state of the ClusterClass.
#[model(non_empty)]
pub struct ClusterClassStatus {
    pub conditions: Conditions,
    /// The definitions of the variables, for tools that generate a form from them.
    #[field(items = ..=1000)]
    pub variables: Vec<VariableStatus>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyConditions>,
}
