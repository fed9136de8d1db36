//! Converts JSON to CEL values.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_manifest::parse_duration_format;
use kube_cel::cel::{Value as CelValue, functions};
use serde_json::Value;

pub(super) fn get_field_schema<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"]
        .get(name)
        .unwrap_or(&schema["additionalProperties"])
}

/// Converts `value`, using `schema` to distinguish an integer from a float, and a string from a
/// timestamp, duration or bytes.
pub(super) fn to_cel_value(value: &Value, schema: &Value) -> CelValue {
    match value {
        Value::Null => CelValue::Null,
        Value::Bool(flag) => CelValue::Bool(*flag),
        Value::Number(number) => match number.as_i64().filter(|_| schema["type"] != "number") {
            Some(integer) => CelValue::Int(integer),
            None => CelValue::Float(number.as_f64().unwrap_or_default()),
        },
        Value::String(text) => {
            let parsed_value = match schema["format"].as_str().unwrap_or_default() {
                "date-time" => functions::timestamp(text.clone().into()).ok(),
                "date" => functions::timestamp(format!("{text}T00:00:00Z").into()).ok(),
                "duration" => parse_duration_format(text).and_then(|nanoseconds| {
                    functions::duration(format!("{nanoseconds}ns").into()).ok()
                }),
                "byte" => BASE64_STANDARD.decode(text).ok().map(CelValue::from),
                _ => None,
            };
            parsed_value.unwrap_or_else(|| text.as_str().into())
        }
        Value::Array(items) => Vec::from_iter(
            items
                .iter()
                .map(|item| to_cel_value(item, &schema["items"])),
        )
        .into(),
        Value::Object(fields) => {
            let to_key = |name: &str| {
                if schema["properties"].is_object() {
                    escape_identifier(name)
                } else {
                    name.into()
                }
            };
            HashMap::<_, _>::from_iter(fields.iter().map(|(name, field)| {
                (
                    to_key(name),
                    to_cel_value(field, get_field_schema(schema, name)),
                )
            }))
            .into()
        }
    }
}

/// Escapes a field name as Kubernetes does, so that it is a valid CEL identifier.
fn escape_identifier(name: &str) -> String {
    name.replace("__", "__underscores__")
        .replace('.', "__dot__")
        .replace('-', "__dash__")
        .replace('/', "__slash__")
}
