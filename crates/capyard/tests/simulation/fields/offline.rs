//! Coverage that needs no simulation: a warning about the leaf, or its conversion to the stored
//! version.

use capyard_api::FieldPath;
use capyard_api::crd::CrdDefinition;
use capyard_api::json::iter_items;
use capyard_manifest::{Document, ObjectSet};
use serde_json::{Value, json};

use super::coverage::FieldCoverage;
use super::leaf::{
    Leaf, UPSTREAM_SCHEME, generate_value, get_kind_label, list_leaves, prune_to_path,
};

/// Returns the name and the coverage of every spec leaf of `version`. The names of an older version
/// start with that version.
pub(super) fn list_static_coverage(
    definition: &CrdDefinition,
    version: &str,
    schema: &Value,
) -> Vec<(String, Option<FieldCoverage>)> {
    let full_object = generate_value(schema, "");
    let spec_schema = &schema["properties"]["spec"];
    let build_object = |spec: Value| {
        let (api_version, kind) = (
            format!("{}/{version}", definition.kind.group),
            &definition.kind.name,
        );
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "a" }, "spec": spec })
    };
    let build_object_with_path = |path: &FieldPath| {
        build_object(prune_to_path(
            &full_object["spec"],
            spec_schema,
            &path.0[1..],
        ))
    };
    let baseline_warnings = list_warning_paths(build_object_with_path(&"spec".into()));
    // A namespace is validated only in a complete reference, and the schemas require none of its
    // fields.
    let reference_warnings = ["A", "ATemplate"]
        .map(|kind| {
            list_warning_paths(build_object(prune_to_references(
                &full_object["spec"],
                spec_schema,
                kind,
            )))
        })
        .concat();
    let classify_leaf = |Leaf {
                             name,
                             path,
                             value,
                             schema,
                         }| {
        let build_object_with_value = |value: &Value| {
            let mut object = build_object_with_path(&path);
            *path.get_mut(&mut object).unwrap() = value.clone();
            object
        };
        let is_reported = || {
            let choices = schema["enum"]
                .as_array()
                .cloned()
                .unwrap_or(vec![value.clone()]);
            let mut warning_paths = choices
                .iter()
                .flat_map(|choice| list_warning_paths(build_object_with_value(choice)));
            reference_warnings.contains(&path)
                || warning_paths.any(|warning_path| {
                    path.strip_prefix(&warning_path).is_some()
                        && !baseline_warnings.contains(&warning_path)
                })
        };
        if version == definition.kind.version {
            return (name, is_reported().then_some(FieldCoverage::Reported));
        }
        // The values `1s` and `a/v1` are for duration fields and apiVersion fields.
        let convert_to_stored_value = |value: &Value| {
            definition
                .convert_to_storage_version(build_object_with_value(value))
                .0
        };
        let is_converted = [json!(false), json!("1s"), json!("a/v1")]
            .iter()
            .any(|other_value| {
                convert_to_stored_value(other_value) != convert_to_stored_value(&value)
            });
        let coverage = is_converted
            .then_some(FieldCoverage::Converted)
            .or_else(|| is_reported().then_some(FieldCoverage::Reported));
        (format!("{version} {name}"), coverage)
    };
    list_leaves(&get_kind_label(definition), schema, &full_object)
        .into_iter()
        .map(classify_leaf)
        .collect()
}

/// Returns `value` with only the required fields, and with each ObjectReference complete and
/// pointing to `kind`.
fn prune_to_references(value: &Value, schema: &Value, kind: &str) -> Value {
    const REFERENCE_KEY: &str = "resourceVersion";
    match value {
        Value::Array(list) => list
            .iter()
            .map(|item| prune_to_references(item, &schema["items"], kind))
            .collect(),
        Value::Object(fields) if fields.contains_key(REFERENCE_KEY) => {
            json!({ "apiVersion": "a/v1", "kind": kind, "name": "a", "namespace": value["namespace"] })
        }
        Value::Object(fields) => Value::from_iter(fields.iter().filter_map(|(name, field)| {
            let is_retained = field.to_string().contains(REFERENCE_KEY)
                || iter_items(&schema["required"]).any(|required_name| required_name == name);
            is_retained.then(|| {
                (
                    name,
                    prune_to_references(field, &schema["properties"][name], kind),
                )
            })
        })),
        scalar => scalar.clone(),
    }
}

/// Returns the paths that are reported as having no effect. Ordinary validation errors are
/// excluded.
fn list_warning_paths(object: Value) -> Vec<FieldPath> {
    let (object, load_findings) = UPSTREAM_SCHEME.load_object(Document::from_value(object), None);
    let findings = load_findings
        .into_iter()
        .chain(UPSTREAM_SCHEME.validate_object(&object, &ObjectSet::default()));
    findings
        .filter(|finding| {
            finding.code.name() == "unsupported"
                || finding.code.name() == "ignored-field"
                || finding.code.name() == "reference-namespace"
        })
        .filter_map(|finding| finding.path.clone())
        .collect()
}
