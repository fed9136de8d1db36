//! HCloudRemediation and HCloudRemediationTemplate.

use capyard_api::conditions::LegacyCondition;
use capyard_api::conditions::legacy::V1Beta2Status;
use capyard_api::names::group;
use capyard_api::{ObjectMeta, model, resource};
use jiff::Timestamp;

/// A MachineHealthCheck's request to remediate the Machine of the same name.
#[model]
pub struct HCloudRemediation {
    pub metadata: ObjectMeta,
    pub spec: HCloudRemediationSpec,
    pub status: HCloudRemediationStatus,
}
resource!(
    HCloudRemediation,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hcloudremediations",
    older_contract,
    &[]
);

/// The desired remediation.
#[model]
pub struct HCloudRemediationSpec {
    pub strategy: RemediationStrategy,
}

/// The remediation to attempt before the machine is replaced.
#[model]
pub struct RemediationStrategy {
    /// The remediation type. Only Reboot is supported.
    #[field(rename = "type", default = "Reboot")]
    pub kind: String,
    /// The maximum number of reboots. With 0, the machine is replaced immediately.
    pub retry_limit: i32,
    /// How long to wait for a healthy Node after each reboot, such as 3m.
    #[field(required)]
    pub timeout: String,
    /// A machine that fails again within this duration after a reboot is replaced immediately.
    #[field(default = "30m")]
    pub cooldown: String,
}

/// The progress of the remediation.
#[model]
pub struct HCloudRemediationStatus {
    /// The phase: Running, Waiting, Succeeded or Deleting machine.
    pub phase: String,
    /// The number of reboots so far.
    pub retry_count: i32,
    /// The time of the last reboot.
    pub last_remediated: Option<Timestamp>,
    /// Conditions in the v1beta1 form.
    pub conditions: Vec<LegacyCondition>,
    pub v1beta2: V1Beta2Status,
}

/// A template from which a MachineHealthCheck creates HCloudRemediations.
#[model]
pub struct HCloudRemediationTemplate {
    pub metadata: ObjectMeta,
    pub spec: RemediationTemplateSpec,
    pub status: RemediationTemplateStatus,
}
resource!(
    HCloudRemediationTemplate,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hcloudremediationtemplates"
);

/// The spec of the template.
#[model]
pub struct RemediationTemplateSpec {
    #[field(required)]
    pub template: RemediationResource,
}

/// The content of each HCloudRemediation that is created from the template.
#[model]
pub struct RemediationResource {
    #[field(required)]
    pub spec: HCloudRemediationSpec,
}

/// Unused.
#[model]
pub struct RemediationTemplateStatus {
    pub status: HCloudRemediationStatus,
}
