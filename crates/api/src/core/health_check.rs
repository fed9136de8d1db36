//! The MachineHealthCheck kind.

use crate::conditions::legacy::update_legacy_conditions;
use crate::conditions::names::REMEDIATION_ALLOWED;
use crate::crd::CrdDefinition;
use crate::names::{annotation, group};
use crate::{
    ConditionStatus, Conditions, Deprecated, IntOrString, LabelSelector, LegacyConditions, Machine,
    ObjectMeta, model, patterns, resource,
};

/// Defines when Machines are unhealthy, so that their owner remediates them.
#[model]
pub struct MachineHealthCheck {
    pub metadata: ObjectMeta,
    #[field(required)]
    pub spec: MachineHealthCheckSpec,
    pub status: MachineHealthCheckStatus,
}

resource!(
    MachineHealthCheck,
    group::CORE,
    "v1beta2",
    "machinehealthchecks",
    reconciled,
    update_legacy_status
);

fn update_legacy_status(MachineHealthCheck { status, .. }: &mut MachineHealthCheck) {
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &[(REMEDIATION_ALLOWED, &[REMEDIATION_ALLOWED])],
    );
}

impl MachineHealthCheck {
    /// Returns the CRD definition of this kind.
    pub fn build_crd_definition() -> CrdDefinition {
        CrdDefinition::for_resource::<Self>()
            .with_older_version("v1beta1", super::v1beta1::build_health_check_rules())
            .short_names(&["mhc", "mhcs"])
            .string_column("Cluster", ".spec.clusterName")
            .integer_column("Replicas", ".status.expectedMachines")
            .integer_column("Healthy", ".status.currentHealthy")
    }

    /// Returns whether `machine` matches `spec.selector` and has no `skip-remediation` annotation.
    pub fn selects(&self, machine: &Machine) -> bool {
        let is_exempt = machine
            .metadata
            .annotation(annotation::SKIP_REMEDIATION)
            .is_some();
        !is_exempt && self.spec.selector.matches(&machine.metadata.labels)
    }
}

/// The desired state of the MachineHealthCheck.
#[model]
pub struct MachineHealthCheckSpec {
    /// The name of the Cluster whose Machines are checked.
    #[field(required, len = 1..=63)]
    pub cluster_name: String,
    /// The label selector for the Machines to check.
    #[field(required)]
    pub selector: LabelSelector,
    pub checks: HealthChecks,
    pub remediation: HealthRemediation,
}

/// The health checks. A Machine that fails any of them is unhealthy.
#[model(non_empty)]
pub struct HealthChecks {
    /// The maximum time in seconds for a Machine's Node to register. The default is 600, and 0
    /// disables this check.
    #[field(range = 0..)]
    pub node_startup_timeout_seconds: Option<i32>,
    /// The Node conditions that make a Machine unhealthy after their timeout.
    #[field(items = 1..=100)]
    pub unhealthy_node_conditions: Vec<UnhealthyNodeCondition>,
    /// The Machine conditions that make a Machine unhealthy after their timeout.
    #[field(items = 1..=100)]
    pub unhealthy_machine_conditions: Vec<UnhealthyMachineCondition>,
    /// The CEL expressions that make a Machine unhealthy while they are true.
    #[field(items = 1..=10)]
    pub unhealthy_expressions: Vec<UnhealthyExpression>,
}

/// A CEL expression over the conditions of a Machine and its Node.
#[model]
pub struct UnhealthyExpression {
    /// A boolean expression. The variables `machine` and `node` have the methods
    /// `has_condition(type, status[, reason])` and
    /// `has_condition_since(type, status[, reason], duration)`. An expression that refers to `node`
    /// is false while the Machine has no Node.
    #[field(required, len = 1..=1024)]
    pub expression: String,
    /// The message of the Machine's HealthCheckSucceeded condition while the expression is true.
    #[field(required, len = 1..=256)]
    pub message: String,
}

/// A Node condition that makes a Machine unhealthy after a timeout.
#[model]
pub struct UnhealthyNodeCondition {
    /// The condition's type, such as Ready.
    #[field(required, rename = "type", len = 1..)]
    pub name: String,
    /// The status that counts as unhealthy.
    #[field(required, len = 1..)]
    pub status: String,
    /// The time in seconds that the condition must have this status before the Machine is
    /// unhealthy.
    #[field(required, range = 0..)]
    pub timeout_seconds: i32,
}

/// A Machine condition that makes the Machine unhealthy after a timeout.
#[model]
pub struct UnhealthyMachineCondition {
    /// The condition's type, such as InfrastructureReady.
    #[field(required, rename = "type", len = 1..=316, pattern = patterns::CONDITION_TYPE)]
    pub name: String,
    /// The status that counts as unhealthy.
    #[field(required)]
    pub status: ConditionStatus,
    /// The time in seconds that the condition must have this status before the Machine is
    /// unhealthy.
    #[field(required, range = 0..)]
    pub timeout_seconds: i32,
}

/// The remediation settings for unhealthy Machines.
#[model(non_empty)]
pub struct HealthRemediation {
    pub trigger_if: RemediationTrigger,
    pub template_ref: Option<RemediationTemplateRef>,
}

/// Suspends remediation when so many Machines are unhealthy that the cause is probably external.
#[model(non_empty)]
pub struct RemediationTrigger {
    /// The maximum number of unhealthy Machines at which remediation is allowed, as a count or a
    /// percentage.
    pub unhealthy_less_than_or_equal_to: Option<IntOrString>,
    /// The range of unhealthy Machine counts in which remediation is allowed, such as `[3-5]`. It
    /// takes precedence over the maximum.
    #[field(len = 1..=32, pattern = patterns::COUNT_RANGE)]
    pub unhealthy_in_range: Option<String>,
}

/// A provider's template for external remediation, which is used instead of replacing the Machine.
#[model]
pub struct RemediationTemplateRef {
    /// The template's group and version.
    #[field(required, len = 1..=317, pattern = patterns::API_VERSION)]
    pub api_version: String,
    /// The template's kind.
    #[field(required, len = 1..=63, pattern = patterns::KIND)]
    pub kind: String,
    /// The template's name.
    #[field(required, len = 1..=253, pattern = patterns::DNS_SUBDOMAIN)]
    pub name: String,
}

/// The observed state of the MachineHealthCheck.
#[model(non_empty)]
pub struct MachineHealthCheckStatus {
    pub conditions: Conditions,
    /// The number of Machines that are checked.
    #[field(range = 0..)]
    pub expected_machines: Option<i32>,
    /// The number of checked Machines that are healthy.
    #[field(range = 0..)]
    pub current_healthy: Option<i32>,
    /// The number of additional Machines that can become unhealthy before remediation is suspended.
    #[field(range = 0..)]
    pub remediations_allowed: Option<i32>,
    /// The names of the checked Machines.
    #[field(items = ..=10000, each = 1..=253)]
    pub targets: Vec<String>,
    /// The metadata.generation that this status was computed from.
    #[field(range = 1..)]
    pub observed_generation: i64,
    pub deprecated: Deprecated<LegacyConditions>,
}
