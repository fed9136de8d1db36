//! The result of the server-side dry run of one object.

use std::sync::OnceLock;

use capyard_api::json::iter_items;
use capyard_api::names::annotation;
use capyard_api::{ClusterClass, Kind, Resource};
use capyard_controller_util::field_diff;
use capyard_kube_client::{ObjectRef, pluralize_kind};
use capyard_manifest::Document;
use serde_json::{Value, json};

use crate::fleet::ObjectId;

/// One object of a batch, before and after the apply.
pub struct DryRunObject<'a> {
    pub(crate) target: ObjectRef,
    /// The manifest of the object.
    pub document: &'a Document,
    /// The stored object, or `None` if it does not exist.
    pub(crate) before: Option<Value>,
    /// The API server's response to the dry run.
    pub(crate) after: Value,
    /// Whether the apply takes the ownership of fields from other field managers.
    pub(super) is_forced: bool,
    /// The API server's response to the real apply.
    pub(super) applied: OnceLock<Value>,
}

impl<'a> DryRunObject<'a> {
    /// Assumes that `document` is a new object that the API server stores unmodified.
    pub(super) fn from_document(document: &'a Document) -> Self {
        let kind = Kind::new_owned(
            document.group(),
            document.version(),
            document.kind(),
            &pluralize_kind(document.kind()),
        );
        Self {
            target: ObjectRef::new(kind, document.namespace(), document.name()),
            document,
            before: None,
            after: document.value.clone(),
            is_forced: false,
            applied: OnceLock::new(),
        }
    }

    pub(crate) fn to_object_id(&self) -> ObjectId {
        ObjectId::new(&self.target.kind, &self.target.namespace, &self.target.name)
    }

    /// Returns the paths of the fields that the apply changes. It is empty for a new object.
    pub(crate) fn list_changed_fields(&self) -> Vec<String> {
        let Some(before) = &self.before else {
            return Vec::new();
        };
        let mut fields = field_diff::diff_fields(
            "",
            &strip_server_fields(before),
            &strip_server_fields(&self.after),
        );
        fields.retain(|field| !field.ends_with(annotation::CONVERSION_DATA));
        fields
    }

    /// Returns whether the apply creates or modifies the object.
    pub fn is_changed(&self) -> bool {
        self.before.is_none() || !self.list_changed_fields().is_empty()
    }

    /// Returns the names of the ClusterClasses that own the object.
    pub(super) fn list_owner_classes(&self) -> impl Iterator<Item = &str> {
        iter_items(&self.after["metadata"]["ownerReferences"])
            .filter(|owner| owner["kind"] == *ClusterClass::KIND.name)
            .filter_map(|owner| owner["name"].as_str())
    }
}

/// Removes the status, and all metadata except labels and annotations.
fn strip_server_fields(object: &Value) -> Value {
    let mut stripped_object = object.clone();
    stripped_object["status"] = Value::Null;
    stripped_object["metadata"] = json!({ "labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"] });
    stripped_object
}
