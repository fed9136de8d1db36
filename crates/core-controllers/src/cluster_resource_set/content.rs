//! Reads and hashes the manifests in a ClusterResourceSet's ConfigMaps and Secrets.

use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use capyard_api::Resource;
use capyard_api::addons::{ClusterResourceSet, SetResource, SetResourceKind};
use capyard_api::builtin::{ConfigMap, Secret};
use capyard_manifest::parse_values_leniently;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde::Deserialize;
use serde_json::Value;

use super::cause::ResourceCause;
use crate::codes::RESOURCE_INVALID;

/// The ConfigMap or Secret that a resource of a ClusterResourceSet refers to.
#[derive(Clone)]
pub(super) enum ResourceSource {
    ConfigMap(Arc<ConfigMap>),
    Secret(Arc<Secret>),
}

impl ResourceSource {
    pub(super) fn load(
        namespace: &str,
        resource: &SetResource,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let build_missing_error = || {
            ReconcileError::blocked(
                REFERENCE_MISSING,
                ResourceCause::new(resource, "does not exist").to_string(),
                "create it in this namespace, or correct the name that refers to it",
            )
        };
        if resource.kind == SetResourceKind::ConfigMap {
            let config_map = cx.get::<ConfigMap>(namespace, &resource.name)?;
            return config_map
                .map(Self::ConfigMap)
                .ok_or_else(build_missing_error);
        }
        let secret = cx
            .get::<Secret>(namespace, &resource.name)?
            .ok_or_else(build_missing_error)?;
        if secret.type_ != ClusterResourceSet::SECRET_TYPE {
            let detail = "does not have the type that a ClusterResourceSet requires";
            let cause = ResourceCause::new(resource, detail).to_string();
            let fix = format!(
                "recreate the Secret with `type: {}`",
                ClusterResourceSet::SECRET_TYPE
            );
            return Err(ReconcileError::blocked(RESOURCE_INVALID, cause, fix));
        }
        Ok(Self::Secret(secret))
    }

    pub(super) fn set_owner(&self, set: &ClusterResourceSet, cx: &mut ReconcileContext) {
        match self {
            Self::ConfigMap(map) => cx.patch(map.as_ref(), |config_map| {
                config_map.metadata.set_owner(set.to_owner_reference())
            }),
            Self::Secret(secret) => cx.patch(secret.as_ref(), |secret| {
                secret.metadata.set_owner(set.to_owner_reference())
            }),
        }
    }

    /// Lists the keys and values of `data`, sorted by key.
    pub(super) fn list_entries(&self) -> Vec<(&str, &[u8])> {
        match self {
            Self::ConfigMap(map) => map
                .data
                .iter()
                .map(|(key, text)| (key.as_str(), text.as_bytes()))
                .collect(),
            Self::Secret(secret) => secret
                .data
                .iter()
                .map(|(key, value)| (key.as_str(), &*value.0))
                .collect(),
        }
    }

    /// Returns the hash of the content, computed outside the manager's lock and memoized.
    pub(super) fn get_hash(&self, cx: &mut ReconcileContext) -> Result<String, ReconcileError> {
        let metadata = match self {
            Self::ConfigMap(map) => &map.metadata,
            Self::Secret(secret) => &secret.metadata,
        };
        let source = self.clone();
        cx.memoize(
            format!(
                "resource-hash/{}@{}",
                metadata.uid, metadata.resource_version
            ),
            move || source.compute_hash(),
        )
    }

    fn compute_hash(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for (_, value) in self.list_entries() {
            digest.update(value);
        }
        format!("sha256:{}", hex::encode(digest.finish()))
    }
}

/// Computes the hash that a binding records for the ConfigMap or Secret `object`, or `None` if it
/// is malformed. The algorithm is upstream's, so that a takeover reapplies nothing.
pub fn compute_resource_hash(kind: SetResourceKind, object: &Value) -> Option<String> {
    let source = match kind {
        SetResourceKind::ConfigMap => {
            ResourceSource::ConfigMap(Deserialize::deserialize(object).ok()?)
        }
        SetResourceKind::Secret => ResourceSource::Secret(Deserialize::deserialize(object).ok()?),
    };
    Some(source.compute_hash())
}

/// Parses the objects in `value`, a YAML stream or a JSON list. The error never quotes `value`,
/// which may be secret.
pub(crate) fn parse_objects(value: &[u8]) -> Result<Vec<Value>, String> {
    let documents = capyard_manifest::decode_source("", value.to_vec())
        .and_then(|source| parse_values_leniently(&source));
    let documents = documents.map_err(|finding| match &finding.location {
        Some(location) => format!("line {} is not valid YAML", location.line()),
        None => "the text is not YAML".to_owned(),
    })?;
    let objects = Vec::from_iter(documents.into_iter().flat_map(flatten_lists));
    let has_identity = |object: &Value| {
        [
            &object["apiVersion"],
            &object["kind"],
            &object["metadata"]["name"],
        ]
        .into_iter()
        .all(Value::is_string)
    };
    match objects.iter().position(|object| !has_identity(object)) {
        Some(index) => Err(format!(
            "object number {} lacks apiVersion, kind or metadata.name",
            index + 1
        )),
        None => Ok(objects),
    }
}

fn flatten_lists(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"))
        && document["items"].is_array();
    match if is_list {
        document["items"].take()
    } else {
        document
    } {
        Value::Array(elements) => elements.into_iter().flat_map(flatten_lists).collect(),
        Value::Null => Vec::new(),
        object => vec![object],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_streams_and_lists() {
        let object = r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}}"#;
        let text = format!(
            "---\n# nothing\n---\n[{object}, {object}]\n---\nkind: List\nitems: [{object}]\n"
        );
        assert_eq!(parse_objects(text.as_bytes()).unwrap().len(), 3);
    }

    #[test]
    fn uses_last_duplicate_key() {
        assert_eq!(
            parse_objects(b"{apiVersion: v1, kind: A, kind: B, metadata: {name: a}}").unwrap()[0]["kind"],
            "B"
        );
    }

    #[test]
    fn reports_syntax_error_without_quoting_input() {
        assert_eq!(
            parse_objects(b"a: 1\nb: hunter2: c\n").unwrap_err(),
            "line 2 is not valid YAML"
        );
    }

    #[test]
    fn reports_incomplete_object_without_quoting_input() {
        let error =
            parse_objects(b"{apiVersion: v1, kind: Secret, metadata: {name: a}}\n---\nhunter2")
                .unwrap_err();
        assert_eq!(
            error,
            "object number 2 lacks apiVersion, kind or metadata.name"
        );
    }
}
