//! Rejects counts, percentages and ranges that are negative or inverted.

use capyard_api::names::annotation;
use capyard_api::{FieldPath, IntOrString};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::INVALID_VALUE;
use serde::Deserialize;
use serde_json::Value;

/// The integer fields that may be negative: a drain order, and the bounds of a class variable.
const SIGNED_FIELDS: [&str; 3] = ["order", "minimum", "maximum"];

/// Reports each negative integer in the spec of a served kind whose schema sets no minimum for it.
pub(super) fn check_negative_integers(context: &mut ValidationContext) {
    let (subject, scheme) = (context.subject, context.scheme);
    let Some(definition) =
        scheme.find_definition(subject.document.group(), subject.document.kind())
    else {
        return;
    };
    let path = FieldPath::from("spec");
    check_integers_below(
        context,
        &path,
        subject.get(&path),
        &definition.schema()["properties"]["spec"],
    );
}

fn check_integers_below(
    context: &mut ValidationContext,
    path: &FieldPath,
    value: &Value,
    schema: &Value,
) {
    let can_hold_negative = |value: &Value| {
        value.is_object() || value.is_array() || value.as_i64().is_some_and(|number| number <= 0)
    };
    match value {
        _ if schema.is_null() => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                if can_hold_negative(field) && !SIGNED_FIELDS.contains(&name.as_str()) {
                    check_integers_below(
                        context,
                        &path.key(name),
                        field,
                        &schema["properties"][name],
                    );
                }
            }
        }
        Value::Array(list) => {
            for (index, item) in list
                .iter()
                .enumerate()
                .filter(|(_, item)| can_hold_negative(item))
            {
                check_integers_below(context, &path.index(index), item, &schema["items"]);
            }
        }
        Value::Number(number)
            if schema["type"] == "integer" && !context.has_error_at_path(path) =>
        {
            let written_value = context.subject.get_document_value(path);
            let is_negative = match written_value {
                // Conversion from v1beta1 turns a negative duration into 0 seconds, which disables
                // a timeout.
                Value::String(duration) => duration.starts_with('-'),
                // A default is derived from another field, which has its own finding.
                Value::Null => false,
                _ => schema["minimum"].is_null() && number.as_i64() != Some(0),
            };
            if is_negative {
                let written_path = context.subject.to_written_path(path);
                let message =
                    format!("`{written_path}` cannot be negative, and is {written_value}");
                context.report(
                    path,
                    Finding::error(INVALID_VALUE, message).help("set a non-negative value"),
                );
            }
        }
        _ => {}
    }
}

/// Validates a field that holds a count or a percentage. Returns it as a percentage or count, if it
/// is set and valid.
pub fn check_count_or_percentage(context: &mut ValidationContext, path: &FieldPath) -> Option<i32> {
    let value = context.subject.get(path);
    let amount = IntOrString::deserialize(value).ok()?;
    match amount.scale_rounding_down(100) {
        Some(number @ 0..) => return Some(number),
        Some(_) => {
            let message = format!(
                "`{}` cannot be negative, and is {value}",
                context.subject.to_written_path(path)
            );
            context.report_invalid(path, message, "set a non-negative value");
        }
        None => {
            let help = "write a count without quotes, such as 1, or a percentage, such as 25%";
            context.report_invalid(
                path,
                format!("{value} is neither a count nor a percentage"),
                help,
            );
        }
    }
    None
}

/// Validates the rolling update of the MachineDeployment spec, class or topology at `parent_path`.
pub fn check_rolling_update(context: &mut ValidationContext, parent_path: &FieldPath) {
    let path = parent_path.join("rollout.strategy.rollingUpdate");
    let limits = ["maxSurge", "maxUnavailable"]
        .map(|field| check_count_or_percentage(context, &path.key(field)));
    if limits == [Some(0), Some(0)] {
        let message = "with maxSurge and maxUnavailable both 0, no machine could ever be replaced";
        context.report_invalid(
            path.key("maxSurge"),
            message,
            "set maxSurge or maxUnavailable to at least 1",
        );
    }
}

/// Validates the autoscaler's size annotations in the metadata at `metadata_path`.
pub fn check_autoscaler_sizes(context: &mut ValidationContext, metadata_path: &FieldPath) {
    let subject = context.subject;
    let [min_path, max_path] = [annotation::AUTOSCALER_MIN, annotation::AUTOSCALER_MAX]
        .map(|key| metadata_path.key("annotations").key(key));
    let sizes = [&min_path, &max_path].map(|path| {
        let text = subject.get(path).as_str()?;
        let size = text.parse::<i32>();
        if !matches!(size, Ok(0..)) {
            let mut finding = Finding::error(
                INVALID_VALUE,
                format!("{text:?} is not a valid machine count"),
            );
            // Upstream parses the annotations only to default `spec.replicas`.
            finding.is_refused = size.is_err()
                && *metadata_path == "metadata".into()
                && subject.get_document_value("spec.replicas").is_null();
            context.report(path, finding.help("set a non-negative integer, in quotes"));
        }
        size.ok().filter(|size| *size >= 0)
    });
    if let [Some(min_size), Some(max_size)] = sizes
        && min_size > max_size
    {
        let message = format!(
            "the autoscaler's minimum size {min_size} is above its maximum size {max_size}"
        );
        let finding = Finding::error(INVALID_VALUE, message)
            .related(subject.locate(max_path), "the maximum size");
        context.report(min_path, finding.help("swap the minimum and the maximum"));
    }
}

/// Validates a range of the form `[3-5]`. The schema checks its syntax.
pub(super) fn check_unhealthy_range(context: &mut ValidationContext, path: &FieldPath) {
    let Some(text) = context.subject.get_str(path) else {
        return;
    };
    if let Some((start, end)) = text.trim_matches(['[', ']']).split_once('-')
        && let (Ok(start), Ok(end)) = (start.parse::<u64>(), end.parse::<u64>())
        && start > end
    {
        let finding = Finding::error(
            INVALID_VALUE,
            format!("the range {text} is inverted, so it contains no value"),
        );
        context.report(
            path,
            finding.help(format!("write the range as [{end}-{start}]")),
        );
    }
}
