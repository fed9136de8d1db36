//! Functions on unstructured objects, represented as `serde_json::Value`.

use serde_json::{Map, Value};

/// Iterates over the items of an array. Any other value has no items.
pub fn iter_items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}

/// Returns the content of a string, or `""` for any other value.
pub fn as_str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns false for the zero values that Go serializes for an unset field, such as `{name: ""}`.
pub fn has_content(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().any(has_content),
        Value::Array(items) => !items.is_empty(),
        scalar => !scalar.is_null() && scalar != "",
    }
}

/// Returns the JSON merge patch from `before` to `after`.
///
/// With a partial type, a map that is empty locally may have more keys on the server. So `spec`,
/// `status`, `metadata` and `annotations` are cleared key by key, and never set to null.
pub fn create_merge_patch(before: &Value, after: &Value) -> Map<String, Value> {
    let mut patch = Map::new();
    for (field, old) in before.as_object().into_iter().flatten() {
        if after.get(field).is_none() {
            let is_partial = matches!(
                field.as_str(),
                "spec" | "status" | "metadata" | "annotations"
            ) && old.is_object();
            patch.insert(
                field.clone(),
                if is_partial {
                    create_merge_patch(old, &Value::Null).into()
                } else {
                    Value::Null
                },
            );
        }
    }
    for (field, new) in after
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, new)| before.get(field) != Some(new))
    {
        let is_nested = new.is_object() && before[field].is_object();
        patch.insert(
            field.clone(),
            if is_nested {
                create_merge_patch(&before[field], new).into()
            } else {
                new.clone()
            },
        );
    }
    patch
}

/// Removes null fields, as the API server does, except where `schema` preserves unknown fields.
pub fn remove_nulls(value: &mut Value, schema: &Value) {
    prune(value, schema, &|value, _| value.is_null());
}

/// Removes null fields at any depth.
pub fn remove_all_nulls(value: &mut Value) {
    remove_nulls(value, &Value::Null);
}

/// Applies the defaults of `schema`. Like the API server, it creates no missing parent object.
pub fn apply_defaults(value: &mut Value, schema: &Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                apply_defaults(item, &schema["items"]);
            }
        }
        Value::Object(fields) => {
            for (name, schema) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = schema.get("default") {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
                if let Some(field) = fields.get_mut(name) {
                    apply_defaults(field, schema);
                }
            }
            if let Some(schema) = schema.get("additionalProperties") {
                for field in fields.values_mut() {
                    apply_defaults(field, schema);
                }
            }
        }
        _ => {}
    }
}

/// Removes the fields that have Go's zero value where `schema` rejects that value. Older API
/// versions use the zero value for an unset field.
pub fn remove_zero_values(value: &mut Value, schema: &Value) {
    let is_zero = |value: &Value, schema: &Value| {
        let is_positive = |keyword: &str| schema[keyword].as_i64() > Some(0);
        match value {
            Value::Null => true,
            Value::Bool(_) => false,
            Value::Number(number) => number.as_i64() == Some(0) && is_positive("minimum"),
            Value::String(text) => text.is_empty() && is_positive("minLength"),
            Value::Array(items) => items.is_empty() && is_positive("minItems"),
            Value::Object(fields) => {
                fields.is_empty() && (is_positive("minProperties") || schema["required"].is_array())
            }
        }
    };
    prune(value, schema, &is_zero);
}

fn prune(value: &mut Value, schema: &Value, should_remove: &dyn Fn(&Value, &Value) -> bool) {
    match value {
        _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
        Value::Array(items) => {
            for item in items {
                prune(item, &schema["items"], should_remove);
            }
        }
        Value::Object(fields) => fields.retain(|name, field| {
            let schema = schema["properties"]
                .get(name)
                .unwrap_or(&schema["additionalProperties"]);
            prune(field, schema, should_remove);
            !should_remove(field, schema)
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn merge_patch_contains_only_changes_and_preserves_unknown_fields() {
        let before = json!({
            "metadata": {"name": "n", "labels": {"a": "1", "b": "2"}, "annotations": {"c": "3"}},
            "spec": {"taints": [1]},
            "status": {"deletion": {"at": 1}, "same": 1},
        });
        let after = json!({"metadata": {"name": "n", "labels": {"a": "9", "b": "2"}}, "status": {"same": 1, "new": [2]}});
        let expected = json!({
            "metadata": {"labels": {"a": "9"}, "annotations": {"c": null}},
            "spec": {"taints": null},
            "status": {"deletion": null, "new": [2]},
        });
        assert_eq!(Value::from(create_merge_patch(&before, &after)), expected);
    }
}
