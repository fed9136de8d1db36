//! Metal3Remediation and Metal3RemediationTemplate.

use capyard_api::names::group;
use capyard_api::{Conditions, ObjectMeta, model, resource};
use jiff::Timestamp;

/// A MachineHealthCheck's request to remediate the Machine of the same name.
#[model]
pub struct Metal3Remediation {
    pub metadata: ObjectMeta,
    pub spec: Metal3RemediationSpec,
    pub status: Metal3RemediationStatus,
    #[serde(skip)]
    conditions: Conditions,
}
resource!(
    Metal3Remediation,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3remediations",
    without_conditions
);

/// The desired remediation.
#[model]
pub struct Metal3RemediationSpec {
    pub strategy: RemediationStrategy,
}

/// The remediation to attempt before the Machine is replaced.
#[model]
pub struct RemediationStrategy {
    /// The strategy type. Only Reboot is supported.
    #[field(rename = "type")]
    pub kind: String,
    /// The maximum number of reboots after the first.
    #[field(default = 1, range = 1..)]
    pub retry_limit: Option<i32>,
    /// The time in seconds that the Machine has to recover after each reboot.
    #[field(default = 600, range = 100..)]
    pub timeout_seconds: Option<i32>,
}

/// The observed state of a remediation.
#[model]
pub struct Metal3RemediationStatus {
    /// The current phase: Running, Waiting, Deleting machine or Failed.
    pub phase: String,
    /// The number of reboots after the first.
    pub retry_count: i32,
    /// The time at which the current phase began.
    pub last_remediated: Option<Timestamp>,
}

/// A template from which a MachineHealthCheck creates each Metal3Remediation.
#[model]
pub struct Metal3RemediationTemplate {
    pub metadata: ObjectMeta,
    pub spec: RemediationTemplateSpec,
    pub status: RemediationTemplateStatus,
}
resource!(
    Metal3RemediationTemplate,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3remediationtemplates"
);

/// The spec of a Metal3RemediationTemplate.
#[model]
pub struct RemediationTemplateSpec {
    #[field(required)]
    pub template: RemediationResource,
}

/// The content of each Metal3Remediation that is created from the template.
#[model]
pub struct RemediationResource {
    #[field(required)]
    pub spec: Metal3RemediationSpec,
}

/// Unused.
#[model]
pub struct RemediationTemplateStatus {
    pub status: Metal3RemediationStatus,
}
