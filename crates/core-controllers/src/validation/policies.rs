//! Validates MachineHealthChecks, MachineDrainRules and label selectors.

use std::ops::RangeInclusive;

use capyard_api::names::label;
use capyard_api::syntax::{is_label_key, is_label_value};
use capyard_api::{
    DrainBehavior, FieldPath, HealthChecks, LabelSelector, MachineDrainRule, MachineHealthCheck,
    RemediationTrigger,
};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;

use super::limits::{check_count_or_percentage, check_unhealthy_range};
use super::selectors::check_health_check_overlap;
use crate::codes::CLUSTER_NAME_MISMATCH;
use crate::machine_health_check::expressions::find_compile_error;

/// The Machine conditions that depend on a health check's result, so that it cannot check them.
const CIRCULAR_CONDITIONS: [&str; 5] = [
    "Ready",
    "Available",
    "HealthCheckSucceeded",
    "OwnerRemediated",
    "ExternallyRemediated",
];

const MAX_EXPRESSION_COUNT: usize = 10;
const EXPRESSION_LENGTHS: RangeInclusive<usize> = 1..=1024;

pub(super) fn check_machine_health_check(
    MachineHealthCheck { spec, .. }: &MachineHealthCheck,
    context: &mut ValidationContext,
) {
    context.check_immutable(
        "spec.clusterName",
        "create a new health check for the other cluster",
    );
    check_selector(context, "spec.selector", &spec.selector);
    if spec.selector == LabelSelector::default() {
        context.report_invalid(
            "spec.selector",
            "spec.selector is empty",
            "select the Machines by a label",
        );
    } else {
        check_health_check_overlap(context, &spec.selector);
    }
    if let Some(other) = spec
        .selector
        .match_labels
        .get(label::CLUSTER_NAME)
        .filter(|name| **name != spec.cluster_name)
    {
        let message = format!(
            "the selector is for cluster {other}, and the health check for {}",
            spec.cluster_name
        );
        let finding = Finding::refusal(CLUSTER_NAME_MISMATCH, message)
            .help("use the same cluster name in spec.selector and spec.clusterName");
        let path = FieldPath::from("spec.selector.matchLabels").key(label::CLUSTER_NAME);
        context.report(
            path,
            finding.related(
                context.subject.locate("spec.clusterName"),
                "the health check's clusterName",
            ),
        );
    }
    check_health_settings(
        context,
        &"spec".into(),
        &spec.checks,
        &spec.remediation.trigger_if,
    );
}

/// Validates `checks` and `trigger`, the fields `checks` and `remediation.triggerIf` below
/// `parent_path`.
pub fn check_health_settings(
    context: &mut ValidationContext,
    parent_path: &FieldPath,
    checks: &HealthChecks,
    trigger: &RemediationTrigger,
) {
    if let Some(seconds @ 1..30) = checks.node_startup_timeout_seconds {
        let message =
            format!("a Node startup timeout of {seconds} seconds is too short for any machine");
        context.report_invalid(
            parent_path.join("checks.nodeStartupTimeoutSeconds"),
            message,
            "set nodeStartupTimeoutSeconds to at least 30, or to 0 for no timeout",
        );
    }
    for (index, condition) in checks.unhealthy_machine_conditions.iter().enumerate() {
        if CIRCULAR_CONDITIONS.contains(&condition.name.as_str()) {
            let path = parent_path
                .join("checks.unhealthyMachineConditions")
                .index(index)
                .key("type");
            let message = format!("{} depends on the health check itself", condition.name);
            context.report_invalid(
                path,
                message,
                "check one of the conditions that it summarizes",
            );
        }
    }
    // The schema reports a longer list, and an expression of another length.
    for (index, entry) in checks
        .unhealthy_expressions
        .iter()
        .enumerate()
        .take(MAX_EXPRESSION_COUNT)
    {
        if EXPRESSION_LENGTHS.contains(&entry.expression.chars().count())
            && let Some(reason) = find_compile_error(&entry.expression)
        {
            context.report_invalid(
                parent_path.join("checks.unhealthyExpressions").index(index).key("expression"),
                format!("the CEL expression is invalid: {reason}"),
                r#"write a boolean expression such as `node.has_condition_since("Ready", "False", "5m")`"#,
            );
        }
    }
    check_unhealthy_range(
        context,
        &parent_path.join("remediation.triggerIf.unhealthyInRange"),
    );
    let path = parent_path.join("remediation.triggerIf.unhealthyLessThanOrEqualTo");
    check_count_or_percentage(context, &path);
    // Upstream stores a default of 100%, which the user has not written.
    if trigger.unhealthy_in_range.is_some() && context.subject.get(&path) != "100%" {
        context.warn_if_ignored(path, "unhealthyInRange overrides this limit", "remove one");
    }
}

pub(super) fn check_drain_rule(
    MachineDrainRule { spec, .. }: &MachineDrainRule,
    context: &mut ValidationContext,
) {
    if spec.drain.order.is_some() && spec.drain.behavior != DrainBehavior::Drain {
        context.report_invalid(
            "spec.drain.order",
            "spec.drain.order applies only if spec.drain.behavior is Drain",
            "remove it",
        );
    }
    let machines = spec.machines.iter().map(|entry| {
        [
            ("selector", &entry.selector),
            ("clusterSelector", &entry.cluster_selector),
        ]
    });
    let pods = spec.pods.iter().map(|entry| {
        [
            ("selector", &entry.selector),
            ("namespaceSelector", &entry.namespace_selector),
        ]
    });
    for (list, entries) in [
        ("spec.machines", Vec::from_iter(machines)),
        ("spec.pods", Vec::from_iter(pods)),
    ] {
        for (index, entry) in entries.iter().enumerate() {
            let path = FieldPath::from(list).index(index);
            if entries[..index].contains(entry) {
                context.report_invalid(
                    &path,
                    "this entry duplicates an earlier entry",
                    "remove it",
                );
            }
            for (field, selector) in entry {
                if let Some(selector) = selector {
                    check_selector(context, path.key(field), selector);
                }
            }
        }
    }
}

/// Reports the errors in `selector`, the value at `path`. Returns whether it is valid.
pub(super) fn check_selector(
    context: &mut ValidationContext,
    path: impl Into<FieldPath>,
    selector: &LabelSelector,
) -> bool {
    let (path, mut errors) = (path.into(), Vec::new());
    let is_valid_label = |key: &str, values: &[String]| {
        is_label_key(key) && values.iter().all(|value| is_label_value(value))
    };
    for (key, value) in selector
        .match_labels
        .iter()
        .filter(|(key, value)| !is_valid_label(key, &[(*value).clone()]))
    {
        errors.push((
            path.key("matchLabels").key(key),
            format!("{key:?}: {value:?} is not a valid label"),
            "correct the key or the value",
        ));
    }
    for (index, expression) in selector.match_expressions.iter().enumerate() {
        let (message, help) = match (expression.operator.as_str(), expression.values.is_empty()) {
            _ if !is_valid_label(&expression.key, &expression.values) => (
                "the key or a value is not valid in a label".into(),
                "correct the key or the values",
            ),
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => continue,
            ("In" | "NotIn", true) => (
                format!("{} has no values", expression.operator),
                "add at least one value",
            ),
            ("Exists" | "DoesNotExist", false) => (
                format!("{} takes no values", expression.operator),
                "remove `values`",
            ),
            (other, _) => (
                format!("unknown selector operator {other:?}"),
                "use In, NotIn, Exists or DoesNotExist",
            ),
        };
        errors.push((path.key("matchExpressions").index(index), message, help));
    }
    for (path, message, help) in &errors {
        context.report_invalid(path, message, *help);
    }
    errors.is_empty()
}
