//! Applies conversion rules to a JSON object.

use serde_json::{Map, Value, json};

use super::rule::{ConversionRule, Operation, Transform};
use super::tree::{Direction, Tree, get_field, move_fields};
use super::{ConversionWarning, VersionLookup};
use crate::{FieldPath, Kind};

pub(super) fn convert_up(
    object: &mut Value,
    rules: &[ConversionRule],
    path: &FieldPath,
    warnings: &mut Vec<(FieldPath, ConversionWarning)>,
) {
    if let Value::Array(items) = object {
        for (index, item) in items.iter_mut().enumerate() {
            convert_up(item, rules, &path.index(index), warnings);
        }
        return;
    }
    for rule in rules {
        // `false` is kept: unlike the other zero values, it is valid in the storage version.
        if matches!(&rule.operation, Operation::Filled(zero) if !zero.is_boolean() && get_field(object, rule.old) == zero)
        {
            Tree::take(object, rule.old);
        } else if let Operation::Negated = rule.operation
            && let Some(Value::Bool(flag)) = Tree::take(object, rule.old)
        {
            object.put(rule.new, (!flag).into());
        } else if let Operation::Rewritten { up, .. } = rule.operation
            && let Value::Object(fields) = object
        {
            up(fields);
        }
    }
    move_fields(object, rules, Direction::Up, |rule, field| {
        match &rule.operation {
            Operation::Within(rules) => convert_up(field, rules, &path.join(rule.old), warnings),
            Operation::Dropped {
                advice: Some(advice),
                ..
            } if !is_zero(field) => {
                warnings.push((path.join(rule.old), ConversionWarning::Ignored(advice)));
            }
            Operation::Move(transform) => match transform_up(*transform, field) {
                Some(converted) => *field = converted,
                None if *transform == Transform::Seconds => {
                    *field = Value::Null;
                    warnings.push((path.join(rule.old), ConversionWarning::InvalidDuration));
                }
                None => {}
            },
            _ => {}
        }
    });
    for rule in rules
        .iter()
        .filter(|rule| matches!(rule.operation, Operation::Copy))
    {
        let original_value = get_field(object, rule.old);
        if !original_value.is_null() && get_field(object, rule.new).is_null() {
            object.put(rule.new, original_value.clone());
        }
    }
}

pub(super) fn convert_down(
    object: &mut Value,
    rules: &[ConversionRule],
    namespace: &str,
    lookup_version: VersionLookup,
) {
    if let Value::Array(items) = object {
        for item in items {
            convert_down(item, rules, namespace, lookup_version);
        }
        return;
    }
    move_fields(object, rules, Direction::Down, |rule, field| {
        match &rule.operation {
            Operation::Within(rules) if *field != json!({}) => {
                convert_down(field, rules, namespace, lookup_version);
                if *field == json!({}) {
                    *field = Value::Null;
                }
            }
            Operation::Move(transform) => {
                if let Some(converted_field) =
                    transform_down(*transform, field, namespace, lookup_version)
                {
                    *field = converted_field;
                }
            }
            _ => {}
        }
    });
    for rule in rules {
        match &rule.operation {
            Operation::Filled(zero) if get_field(object, rule.old).is_null() => {
                object.put(rule.old, zero.clone())
            }
            Operation::Derived { compute, .. } => object.put(rule.old, compute(object)),
            Operation::Rewritten { down, .. } => {
                if let Value::Object(fields) = object {
                    down(fields);
                }
            }
            _ => {}
        }
    }
}

fn is_zero(value: &Value) -> bool {
    value == ""
        || value == false
        || value
            .as_object()
            .is_some_and(|fields| fields.values().all(is_zero))
}

/// Returns `None` if `old` needs no change, or does not have the type that its schema requires.
fn transform_up(transform: Transform, old: &Value) -> Option<Value> {
    let entries = || {
        Some(
            old.as_object()?
                .iter()
                .filter(|(_, value)| !value.is_null()),
        )
    };
    Some(match transform {
        Transform::Identity => return None,
        Transform::Seconds => parse_duration_seconds(old.as_str()?)?.into(),
        Transform::Text => old.as_number()?.to_string().into(),
        Transform::Pairs(field) => entries()?
            .map(|(name, value)| json!({ "name": name, field: value }))
            .collect(),
        Transform::Named => entries()?
            .map(|(name, fields)| with_string_field(fields.clone(), "name", name))
            .collect(),
        Transform::GroupReference => {
            let group = Kind::split_api_version(old["apiVersion"].as_str().unwrap_or_default()).0;
            with_string_field(select_fields(old, &["kind", "name"])?, "apiGroup", group)
        }
        Transform::TrimmedReference => select_fields(old, &["apiVersion", "kind", "name"])?,
        Transform::NodeReference => select_fields(old, &["name"])?,
    })
}

fn transform_down(
    transform: Transform,
    new: &Value,
    namespace: &str,
    lookup_version: VersionLookup,
) -> Option<Value> {
    let collect_by_name = |value: &dyn Fn(&Value) -> Value| {
        let entries = new
            .as_array()?
            .iter()
            .filter_map(|item| Some((item["name"].as_str()?.to_owned(), value(item))));
        Some(entries.collect::<Map<_, _>>().into())
    };
    match transform {
        Transform::Identity => None,
        Transform::Seconds => Some(format_duration_seconds(new.as_i64()?).into()),
        Transform::Text => transform_up(transform, new),
        Transform::Pairs(field) => collect_by_name(&|pair| pair[field].clone()),
        Transform::Named => collect_by_name(&|item| {
            let mut fields = item.clone();
            Tree::take(&mut fields, "name");
            fields
        }),
        Transform::GroupReference => {
            let (group, kind) = (
                new["apiGroup"].as_str()?,
                new["kind"].as_str().unwrap_or_default(),
            );
            // A kind that is not installed has no version, but the object must still be readable.
            let version = lookup_version(group, kind).unwrap_or_else(|| "v1beta1".into());
            let reference = with_string_field(
                select_fields(new, &["kind", "name"])?,
                "apiVersion",
                &format!("{group}/{version}"),
            );
            Some(with_string_field(reference, "namespace", namespace))
        }
        Transform::TrimmedReference => Some(with_string_field(new.clone(), "namespace", namespace)),
        Transform::NodeReference => Some(with_string_field(
            with_string_field(new.clone(), "apiVersion", "v1"),
            "kind",
            "Node",
        )),
    }
}

fn select_fields(object: &Value, names: &[&str]) -> Option<Value> {
    let selected_fields = object
        .as_object()?
        .iter()
        .filter(|(name, _)| names.contains(&name.as_str()));
    Some(
        selected_fields
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect(),
    )
}

fn with_string_field(mut object: Value, name: &str, text: &str) -> Value {
    if !text.is_empty() {
        object.put(name, text.into());
    }
    object
}

/// Parses a Go duration such as `1h30m` into seconds. Like upstream, it truncates fractions of a
/// second and clamps the result to `0..=i32::MAX`.
pub fn parse_duration_seconds(text: &str) -> Option<i64> {
    let seconds = parse_duration_nanoseconds(text)? / 1_000_000_000;
    Some(seconds.clamp(0, i32::MAX.into()))
}

/// Parses a Go duration such as `-1h30m` into nanoseconds. The result saturates.
pub fn parse_duration_nanoseconds(text: &str) -> Option<i64> {
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1.),
        ("us", 1e3),
        ("µs", 1e3),
        ("ms", 1e6),
        ("s", 1e9),
        ("m", 60e9),
        ("h", 3600e9),
    ];
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    let mut total = 0_i64;
    while !rest.is_empty() && text != "0" {
        let (number, suffix) = rest.split_at(
            rest.find(|character: char| !character.is_ascii_digit() && character != '.')?,
        );
        let (unit, nanoseconds) = UNITS.iter().find(|(unit, _)| suffix.starts_with(unit))?;
        // Rounding compensates for floating-point error, as in `4.35m`.
        total = total.saturating_add((number.parse::<f64>().ok()? * nanoseconds).round() as i64);
        rest = &suffix[unit.len()..];
    }
    text.contains(|character: char| character.is_ascii_digit())
        .then_some(if text.starts_with('-') { -total } else { total })
}

/// Formats `total_seconds` as Go formats a duration, such as `5m0s`.
pub fn format_duration_seconds(total_seconds: i64) -> String {
    match (
        total_seconds / 3600,
        total_seconds / 60 % 60,
        total_seconds % 60,
    ) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_and_formats_go_durations() {
        for (text, canonical_text) in [
            ("300s", "5m0s"),
            (".5h1m1h", "1h31m0s"),
            ("0", "0s"),
            ("1500ms", "1s"),
            ("-5s", "0s"),
        ] {
            assert_eq!(
                parse_duration_seconds(text)
                    .map(format_duration_seconds)
                    .as_deref(),
                Some(canonical_text),
                "{text}"
            );
        }
    }

    #[test]
    fn rejects_invalid_durations() {
        for invalid_text in ["300", "5 min", "1d", "PT5M", ""] {
            assert_eq!(parse_duration_seconds(invalid_text), None, "{invalid_text}");
        }
    }
}
