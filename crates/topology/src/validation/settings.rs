//! Validates the machine settings of a ClusterClass or a topology, which need no template.

use capyard_api::json::iter_items;
use capyard_api::{FieldPath, HealthChecks, MachineTaint, RemediationTrigger};
use capyard_controller_util::validation::check_taints;
use capyard_core_controllers::validation::{
    check_autoscaler_sizes, check_count_or_percentage, check_health_settings, check_namespace,
    check_pool_taints, check_rolling_update,
};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::INVALID_VALUE;
use serde::Deserialize;
use serde_json::Value;

/// The pairs of keywords that bound a value in the schema of a variable.
const BOUND_KEYWORDS: [(&str, &str); 4] = [
    ("minimum", "maximum"),
    ("minLength", "maxLength"),
    ("minItems", "maxItems"),
    ("minProperties", "maxProperties"),
];

/// Validates the fields `controlPlane` and `workers` below `parent_path`.
pub(super) fn check_machine_settings(context: &mut ValidationContext, parent_path: &FieldPath) {
    check_shared_settings(context, &parent_path.key("controlPlane"), true);
    for field in ["machineDeployments", "machinePools"] {
        let list_path = parent_path.key("workers").key(field);
        for index in 0..iter_items(context.subject.get(&list_path)).count() {
            let path = list_path.index(index);
            check_shared_settings(context, &path, false);
            check_rolling_update(context, &path);
            check_count_or_percentage(context, &path.join("healthCheck.remediation.maxInFlight"));
            check_autoscaler_sizes(context, &path.key("metadata"));
            if field == "machinePools" {
                check_pool_taints(context, path.key("taints"));
            }
        }
    }
}

fn check_shared_settings(
    context: &mut ValidationContext,
    path: &FieldPath,
    is_control_plane: bool,
) {
    let settings = context.subject.get(path);
    context.check_labels(path.key("metadata"));
    let taints = Vec::<MachineTaint>::deserialize(&settings["taints"]).unwrap_or_default();
    check_taints(context, path.key("taints"), &taints, is_control_plane);
    let health_check = &settings["healthCheck"];
    let checks = HealthChecks::deserialize(&health_check["checks"]).unwrap_or_default();
    let trigger = RemediationTrigger::deserialize(&health_check["remediation"]["triggerIf"])
        .unwrap_or_default();
    check_health_settings(context, &path.key("healthCheck"), &checks, &trigger);
}

/// Reports each lower bound that is above its upper bound, in the schemas of a class's variables.
pub(super) fn check_variable_bounds(context: &mut ValidationContext) {
    let list_path = FieldPath::from("spec.variables");
    for (index, variable) in iter_items(context.subject.get(&list_path)).enumerate() {
        let path = list_path.index(index).join("schema.openAPIV3Schema");
        check_schema_bounds(context, &path, &variable["schema"]["openAPIV3Schema"]);
    }
}

fn check_schema_bounds(context: &mut ValidationContext, path: &FieldPath, schema: &Value) {
    for (min_keyword, max_keyword) in BOUND_KEYWORDS {
        if let (Some(min), Some(max)) = (schema[min_keyword].as_i64(), schema[max_keyword].as_i64())
            && min > max
        {
            let message =
                format!("{min_keyword} {min} is above {max_keyword} {max}, so no value is valid");
            context.report(
                path.key(min_keyword),
                Finding::error(INVALID_VALUE, message).help("swap the minimum and the maximum"),
            );
        }
    }
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        check_schema_bounds(context, &path.key("properties").key(name), property);
    }
    for keyword in ["items", "additionalProperties"]
        .into_iter()
        .filter(|keyword| schema[keyword].is_object())
    {
        check_schema_bounds(context, &path.key(keyword), &schema[keyword]);
    }
}

/// Checks the remediation template of the control plane or worker group at each of `paths`.
pub(super) fn check_remediation_namespaces(
    context: &mut ValidationContext,
    paths: impl IntoIterator<Item = FieldPath>,
) {
    for path in paths {
        check_namespace(context, &path.join("healthCheck.remediation.templateRef"));
    }
}
