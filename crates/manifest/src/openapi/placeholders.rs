//! Placeholders for missing required values, so that an incomplete object still deserializes for
//! its validators.

use capyard_api::FieldPath;
use capyard_api::json::iter_items;
use serde_json::{Value, json};

/// Fills each absent required field and each null list item below `path`. Appends their paths to
/// `filled_paths`.
pub(crate) fn fill_placeholders(
    value: &mut Value,
    schema: &Value,
    path: &FieldPath,
    filled_paths: &mut Vec<FieldPath>,
) {
    if value.is_null() && !schema.is_null() {
        *value = create_placeholder(schema);
        filled_paths.push(path.clone());
    }
    match value {
        Value::Object(fields) => {
            for name in iter_items(&schema["required"]).filter_map(Value::as_str) {
                fields.entry(name).or_insert(Value::Null);
            }
            for (name, field) in fields {
                let is_required = iter_items(&schema["required"]).any(|required| required == name);
                if is_required || !field.is_null() {
                    fill_placeholders(
                        field,
                        &schema["properties"][name],
                        &path.key(name),
                        filled_paths,
                    );
                }
            }
        }
        Value::Array(list) => {
            for (index, item) in list.iter_mut().enumerate() {
                fill_placeholders(item, &schema["items"], &path.index(index), filled_paths);
            }
        }
        _ => {}
    }
}

fn create_placeholder(schema: &Value) -> Value {
    match (schema["enum"].get(0), schema["type"].as_str()) {
        (Some(first_choice), _) => first_choice.clone(),
        (None, Some("object")) => json!({}),
        (None, Some("array")) => json!([]),
        (None, Some("boolean")) => json!(false),
        (None, Some("integer" | "number")) => json!(0),
        (None, _) if schema["format"] == "date-time" => {
            json!(jiff::Timestamp::UNIX_EPOCH.to_string())
        }
        (None, _) => json!(""),
    }
}
