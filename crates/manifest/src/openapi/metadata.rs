//! Validates the metadata of any kind, and the data of Secrets and ConfigMaps.

use std::sync::LazyLock;

use capyard_api::FieldPath;
use capyard_api::syntax::{is_dns_label, is_dns_subdomain, is_label_key, is_label_value};
use capyard_findings::Finding;
use serde_json::{Map, Value, json};

use crate::Document;
use crate::codes::INVALID_VALUE;

pub(super) const NAME_HELP: &str =
    "use lower-case letters, digits and `-`, with a letter or a digit at each end";

fn build_object_schema(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    json!({ "type": "object", "properties": Map::from_iter(fields.into_iter().map(|(name, schema)| (name.into(), schema))) })
}

fn build_map_schema(values: Value) -> Value {
    json!({ "type": "object", "additionalProperties": values })
}

static METADATA_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let string_schema = json!({ "type": "string" });
    let server_fields = [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "generation",
        "managedFields",
        "resourceVersion",
        "selfLink",
        "uid",
    ];
    let user_fields = [
        ("name", string_schema.clone()),
        ("generateName", string_schema.clone()),
        ("namespace", string_schema.clone()),
        ("labels", build_map_schema(string_schema.clone())),
        ("annotations", build_map_schema(string_schema.clone())),
        (
            "finalizers",
            json!({ "type": "array", "items": string_schema }),
        ),
        ("ownerReferences", json!({ "type": "array" })),
    ];
    let mut schema = build_object_schema([(
        "metadata",
        build_object_schema(
            server_fields
                .map(|name| (name, json!({})))
                .into_iter()
                .chain(user_fields),
        ),
    )]);
    schema["additionalProperties"] = json!({});
    schema
});

fn build_data_schema(document: &Document) -> Option<Value> {
    let (string_schema, bytes_schema) = (
        json!({ "type": "string" }),
        json!({ "type": "string", "format": "byte" }),
    );
    let data_fields = match (document.api_version(), document.kind()) {
        ("v1", "Secret") => vec![
            ("data", build_map_schema(bytes_schema)),
            ("stringData", build_map_schema(string_schema.clone())),
            ("type", string_schema),
        ],
        ("v1", "ConfigMap") => {
            vec![
                ("binaryData", build_map_schema(bytes_schema)),
                ("data", build_map_schema(string_schema)),
            ]
        }
        _ => return None,
    };
    let common_fields =
        ["apiVersion", "kind", "metadata", "immutable"].map(|name| (name, json!({})));
    Some(build_object_schema(
        data_fields.into_iter().chain(common_fields),
    ))
}

/// Validates the metadata of `document` and, for a Secret or a ConfigMap, its data.
pub(crate) fn validate_common_fields(document: &Document) -> Vec<Finding> {
    let data = build_data_schema(document);
    let metadata = &document.value["metadata"];
    let schemas = std::iter::once(&*METADATA_SCHEMA).chain(&data);
    let mut findings: Vec<_> = schemas
        .flat_map(|schema| super::validate_document(document, &document.value, schema, None))
        .collect();

    // Some built-in kinds, such as Role, accept names that are not DNS subdomains.
    let requires_dns_name = data.is_some() || document.group().ends_with("cluster.x-k8s.io");
    let names = [
        (
            "name",
            !requires_dns_name || is_dns_subdomain(document.name()),
        ),
        (
            "namespace",
            !document.has_explicit_namespace() || is_dns_label(document.namespace()),
        ),
    ];
    for (field, _) in names.into_iter().filter(|(_, is_valid)| !is_valid) {
        let finding = Finding::refusal(
            INVALID_VALUE,
            format!("{} is not a valid {field}", metadata[field]),
        );
        findings.push(document.attach_location(
            finding.help(NAME_HELP),
            &FieldPath::from("metadata").key(field),
        ));
    }
    let labels = validate_labels(metadata, &"metadata".into());
    findings.extend(
        labels
            .into_iter()
            .map(|(path, finding)| document.attach_location(finding, &path)),
    );
    findings
}

/// Validates the labels and annotations of `metadata`, the field at `path`. Returns each finding
/// with the path of its key.
pub(crate) fn validate_labels(metadata: &Value, path: &FieldPath) -> Vec<(FieldPath, Finding)> {
    const SYNTAX_HELP: &str =
        "at most 63 letters, digits, `-`, `_` and `.`, with a letter or a digit at each end";
    let mut findings = Vec::new();
    for (field, noun) in [("labels", "label"), ("annotations", "annotation")] {
        for (key, value) in metadata[field].as_object().into_iter().flatten() {
            let is_label = field == "labels";
            let normalized_key = if is_label {
                key.clone()
            } else {
                key.to_lowercase()
            };
            let (message, help) = if !is_label_key(&normalized_key) {
                (
                    format!("{key:?} is not a valid {noun} key"),
                    format!("use an optional domain and `/`, then {SYNTAX_HELP}"),
                )
            } else if is_label && !value.as_str().is_none_or(is_label_value) {
                (
                    format!("{value} is not a valid label value"),
                    format!("use {SYNTAX_HELP}"),
                )
            } else {
                continue;
            };
            findings.push((
                path.key(field).key(key),
                Finding::refusal(INVALID_VALUE, message).help(help),
            ));
        }
    }
    findings
}
