//! Exports the CRD schemas as standard JSON Schema.

use serde_json::{Value, json};

use crate::crd::CrdDefinition;

/// Builds one schema for editors. It selects a CRD's schema by `apiVersion` and `kind`, and accepts
/// any other kind.
pub fn build_editor_schema<'a>(definitions: impl Iterator<Item = &'a CrdDefinition>) -> Value {
    let mut cases = Vec::new();
    for definition in definitions {
        for version in definition.versions() {
            let kind = &definition.kind;
            let mut schema = definition
                .get_version_schema(version)
                .cloned()
                .unwrap_or_default();
            convert_to_json_schema(&mut schema, true);
            let type_meta = json!({ "apiVersion": { "const": format!("{}/{version}", kind.group) }, "kind": { "const": kind.name } });
            cases
                .push(json!({ "if": { "required": ["apiVersion", "kind"], "properties": type_meta }, "then": schema }));
        }
    }
    json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "Cluster API manifests", "allOf": cases })
}

/// Makes explicit what Kubernetes implies: unknown fields are errors, and an optional field may be
/// null.
fn convert_to_json_schema(schema: &mut Value, is_required: bool) {
    let Value::Object(keywords) = schema else {
        return;
    };
    let required_fields = keywords
        .get("required")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    let mut types = Vec::from_iter(keywords.remove("type"));
    if keywords.contains_key("x-kubernetes-int-or-string") {
        types = vec!["integer".into(), "string".into()];
    }
    keywords.retain(|keyword, value| {
        !keyword.starts_with("x-") && (keyword != "format" || value == "date-time")
    });
    if !types.is_empty() {
        if !is_required {
            types.push("null".into());
        }
        keywords.insert("type".into(), types.into());
    }
    if let Some(Value::Array(enum_values)) = keywords.get_mut("enum").filter(|_| !is_required) {
        enum_values.push(Value::Null);
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(child) = keywords.get_mut(keyword) {
            convert_to_json_schema(child, true);
        }
    }
    if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
        for (name, field) in fields {
            convert_to_json_schema(
                field,
                required_fields
                    .iter()
                    .any(|required_name| required_name == name),
            );
        }
        keywords.insert("additionalProperties".into(), false.into());
    }
}
