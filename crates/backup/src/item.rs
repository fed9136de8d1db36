//! An untyped Kubernetes object in a snapshot.

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::conditions::format_name_list;
use capyard_api::json::iter_items;
use capyard_api::names::label;
use capyard_api::{Cluster, Kind, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;
use serde_json::Value;

use crate::error::{Result, TransferError};

/// An object of any kind, as the API server returned it.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// The object's kind, namespace and name.
    pub target: ObjectRef,
    /// Always a JSON object, with an object as its `metadata`.
    pub(crate) object: Value,
}

impl Item {
    /// Returns `None` if `object` has no `metadata.name`.
    pub(crate) fn new(kind: &Kind, mut object: Value) -> Option<Self> {
        let metadata = object.get("metadata")?;
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let name = metadata["name"].as_str()?;
        let target = ObjectRef::new(kind.clone(), namespace, name);
        // The API server omits these two fields in a list of a built-in kind.
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.name.as_ref().into();
        Some(Self { target, object })
    }

    /// Whether the object has the group and name of `kind`, in any API version.
    pub fn is_kind(&self, kind: &Kind) -> bool {
        self.target.kind.name == kind.name && self.target.kind.group == kind.group
    }

    /// Whether the object is a Cluster.
    pub fn is_cluster(&self) -> bool {
        self.is_kind(&Cluster::KIND)
    }

    /// Whether the object controls hardware even when no cluster uses it.
    pub(crate) fn is_hardware(&self, move_hints: &MoveHints) -> bool {
        move_hints
            .hardware_kinds
            .iter()
            .any(|(kind, _)| self.is_kind(kind))
    }

    /// No controller reconciles these kinds, so they need no pause annotation.
    pub(crate) fn is_secret_or_config_map(&self) -> bool {
        self.is_kind(&Secret::KIND) || self.is_kind(&ConfigMap::KIND)
    }

    pub(crate) fn get_metadata_field(&self, field: &str) -> &Value {
        &self.object["metadata"][field]
    }

    /// The object as the server returned it.
    pub fn as_json(&self) -> &Value {
        &self.object
    }

    pub(crate) fn uid(&self) -> &str {
        self.get_metadata_field("uid").as_str().unwrap_or_default()
    }

    pub(crate) fn get_label(&self, key: &str) -> Option<&str> {
        self.get_metadata_field("labels")[key].as_str()
    }

    pub(crate) fn get_annotation(&self, key: &str) -> Option<&str> {
        self.get_metadata_field("annotations")[key].as_str()
    }

    pub(crate) fn owner_references(&self) -> &[Value] {
        iter_items(self.get_metadata_field("ownerReferences")).as_slice()
    }

    /// Lists the object's own name if it is a Cluster, or else the clusters that it belongs to by
    /// `spec.clusterName` or its label; then those of its owner references.
    pub(crate) fn list_cluster_names(&self) -> impl Iterator<Item = &str> {
        let own_name = self.is_cluster().then_some(self.target.name.as_str());
        let primary_name = own_name
            .or(self.object["spec"]["clusterName"].as_str())
            .or(self.get_label(label::CLUSTER_NAME));
        let owners = self
            .owner_references()
            .iter()
            .filter(|owner| owner["kind"] == *Cluster::KIND.name);
        primary_name
            .into_iter()
            .chain(owners.filter_map(|owner| owner["name"].as_str()))
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.get_metadata_field("deletionTimestamp").is_string()
    }

    /// Returns all top-level fields except `metadata` and `status`.
    pub(crate) fn to_content(&self) -> Value {
        let fields = self.object.as_object().into_iter().flatten();
        let content_fields =
            fields.filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
        Value::Object(
            content_fields
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    /// Whether this object has all the content of `other`. It ignores additional fields, which the
    /// API server may have defaulted, and a Cluster's `spec.paused`.
    ///
    /// Conversion normalizes an object in an older API version, such as a reference's `apiVersion`
    /// or a duration's format. So such objects also match if they do in `scheme`'s storage version.
    pub(crate) fn contains_content(&self, other: &Self, scheme: &Scheme) -> bool {
        let contents = [self, other].map(Self::to_content_without_pause);
        if is_json_superset(&contents[0], &contents[1]) {
            return true;
        }
        let kind = &self.target.kind;
        let Some(definition) = scheme.find_definition(&kind.group, &kind.name) else {
            return false;
        };
        let [(actual, _), (expected, warnings)] =
            contents.map(|content| definition.convert_to_storage_version(content));
        // Each warning names a field of `other` that the conversion has dropped.
        warnings.is_empty() && is_json_superset(&actual, &expected)
    }

    fn to_content_without_pause(&self) -> Value {
        let mut content = self.to_content();
        // Mutable indexing inserts a null `spec` if there is none, which any value contains.
        if let Some(spec) = content["spec"].as_object_mut()
            && self.is_cluster()
        {
            spec.remove("paused");
        }
        content
    }

    /// The kind, namespace and name for messages, such as `Machine team/demo-x7k2p`.
    pub fn display_name(&self) -> String {
        match &self.target {
            ObjectRef { namespace, .. } if namespace.is_empty() => self.target.to_string(),
            ObjectRef {
                kind,
                namespace,
                name,
            } => format!("{kind} {namespace}/{name}"),
        }
    }

    /// Applies the merge patch `patch`. Succeeds if the object no longer exists.
    pub(crate) async fn apply_patch(&self, api: &KubeClient, patch: &Value) -> Result<()> {
        match api.merge_patch(&self.target, "", patch).await {
            Err(error) if !error.is_not_found() => Err(TransferError::from_api(format!(
                "patch {}",
                self.display_name()
            ))(error)),
            _ => Ok(()),
        }
    }

    /// Deletes the object. Returns whether it still exists because it has finalizers.
    pub(crate) async fn delete(&self, api: &KubeClient) -> Result<bool> {
        let result = api.delete(&self.target, self.uid()).await;
        Ok(result
            .map_err(TransferError::from_api(format!(
                "delete {}",
                self.display_name()
            )))?
            .is_some())
    }
}

/// Whether `actual` has every non-null value of `expected`. Arrays must have the same length.
fn is_json_superset(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, field)| is_json_superset(&actual[name], field)),
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual
                    .iter()
                    .zip(expected)
                    .all(|(actual, expected)| is_json_superset(actual, expected))
        }
        _ => actual == expected || expected.is_null(),
    }
}

/// Fails unless `items` is empty. `build_error` receives their display names.
pub(crate) fn ensure_none<'a>(
    items: impl Iterator<Item = &'a Item>,
    build_error: fn(String) -> TransferError,
) -> Result<()> {
    let names = format_name_list(items.map(Item::display_name));
    if names.is_empty() {
        Ok(())
    } else {
        Err(build_error(names))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::build_item;

    /// Returns whether a TalosControlPlane that was backed up as v1alpha3 matches its restored copy,
    /// after `edit_stored_object` has modified that copy in the storage version.
    fn matches_restored_copy(edit_stored_object: fn(&mut Value)) -> bool {
        const API_VERSION: &str = "controlplane.cluster.x-k8s.io/v1alpha3";
        let mut scheme = Scheme::default();
        scheme.add_kinds(capyard_talos::api::list_definitions());
        let reference = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "AcmeMachineTemplate", "name": "demo" });
        let backup_item = build_item(json!({
            "apiVersion": API_VERSION,
            "kind": "TalosControlPlane",
            "metadata": { "name": "demo" },
            "spec": { "version": "v1.34.3", "infrastructureTemplate": reference },
        }));
        let kind = &backup_item.target.kind;
        let definition = scheme.find_definition(&kind.group, &kind.name).unwrap();
        let (mut stored_object, _) =
            definition.convert_to_storage_version(backup_item.object.clone());
        edit_stored_object(&mut stored_object);
        let copy = definition
            .convert_to_version(stored_object, API_VERSION, &|_, _| Some("v1beta2".into()));
        assert_eq!(
            copy["spec"]["infrastructureTemplate"]["apiVersion"],
            "infrastructure.cluster.x-k8s.io/v1beta2"
        );
        build_item(copy).contains_content(&backup_item, &scheme)
    }

    #[test]
    fn older_version_matches_copy_with_another_reference_version() {
        assert!(matches_restored_copy(|_| {}));
    }

    #[test]
    fn older_version_differs_from_copy_with_another_reference_name() {
        assert!(!matches_restored_copy(|object| {
            object["spec"]["machineTemplate"]["spec"]["infrastructureRef"]["name"] = "other".into();
        }));
    }
}
