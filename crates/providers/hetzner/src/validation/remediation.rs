//! The validation rules of HCloudRemediation and HCloudRemediationTemplate.

use capyard_api::FieldPath;
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::INVALID_VALUE;

use crate::api::{HCloudRemediation, HCloudRemediationTemplate};

const UNSUPPORTED_TYPE_MESSAGE: &str = "the only supported remediation type is Reboot";

pub(super) fn validate_remediation(
    remediation: &HCloudRemediation,
    context: &mut ValidationContext,
) {
    if remediation.spec.strategy.kind != "Reboot" {
        context.warn_if_ignored(
            "spec.strategy.type",
            UNSUPPORTED_TYPE_MESSAGE,
            "set type to Reboot",
        );
    }
    check_durations(context, &"spec.strategy".into());
}

pub(super) fn validate_remediation_template(
    template: &HCloudRemediationTemplate,
    context: &mut ValidationContext,
) {
    let strategy_path = FieldPath::from("spec.template.spec.strategy");
    if !["", "Reboot"].contains(&template.spec.template.spec.strategy.kind.as_str()) {
        let finding =
            Finding::error(INVALID_VALUE, UNSUPPORTED_TYPE_MESSAGE).help("set type to Reboot");
        context.report(strategy_path.key("type"), finding);
    }
    check_durations(context, &strategy_path);
}

fn check_durations(context: &mut ValidationContext, strategy_path: &FieldPath) {
    context.check_duration(strategy_path.key("timeout"));
    let cooldown_path = strategy_path.key("cooldown");
    if context
        .subject
        .get_str(&cooldown_path)
        .is_some_and(|text| text.starts_with('-'))
    {
        context.report_invalid(
            cooldown_path,
            "cooldown must not be negative",
            "set cooldown to 0s to disable the cooldown",
        );
    } else {
        context.check_duration(cooldown_path);
    }
}
