//! Validation for Metal3Remediation and Metal3RemediationTemplate.

use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::UNSUPPORTED;

use crate::api::{Metal3Remediation, Metal3RemediationTemplate};

pub(super) fn check_remediation(remediation: &Metal3Remediation, context: &mut ValidationContext) {
    if !["", "Reboot"].contains(&remediation.spec.strategy.kind.as_str()) {
        let finding = Finding::refusal(UNSUPPORTED, "the only remediation strategy is Reboot");
        context.report("spec.strategy.type", finding.help("set type to Reboot"));
    }
}

pub(super) fn check_remediation_template(
    template: &Metal3RemediationTemplate,
    context: &mut ValidationContext,
) {
    if !["", "Reboot"].contains(&template.spec.template.spec.strategy.kind.as_str()) {
        context.report_invalid(
            "spec.template.spec.strategy.type",
            "the only remediation strategy is Reboot",
            "set type to Reboot",
        );
    }
}
