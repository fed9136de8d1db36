//! Metadata accessors for Kubernetes objects in JSON form, and the name of a kind's CRD.

use capyard_api::Kind;
use capyard_api::json::as_str_or_empty;
use serde_json::Value;

pub(crate) fn get_name(object: &Value) -> &str {
    as_str_or_empty(&object["metadata"]["name"])
}

pub(crate) fn get_label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub(crate) fn get_annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Returns the kind, namespace and name, such as `Deployment capi-system/capi-controller-manager`.
pub(crate) fn get_display_name(object: &Value) -> String {
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!(
            "{} {namespace}/{}",
            as_str_or_empty(&object["kind"]),
            get_name(object)
        ),
        None => format!("{} {}", as_str_or_empty(&object["kind"]), get_name(object)),
    }
}

/// Returns `<plural>.<group>`, the name of the CRD that serves `kind`.
pub(crate) fn get_crd_name(kind: &Kind) -> String {
    format!("{}.{}", kind.plural, kind.group)
}
