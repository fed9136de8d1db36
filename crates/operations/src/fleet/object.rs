//! Identifies and converts the untyped objects of a fleet.

use capyard_api::contract::ContractObject;
use capyard_api::{Kind, Resource};
use serde_json::json;

/// Identifies an object regardless of its API version. The field order is the sort order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ObjectId {
    pub namespace: String,
    pub group: String,
    pub kind: String,
    pub name: String,
}

impl ObjectId {
    pub(crate) fn new(kind: &Kind, namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            group: kind.group.to_string(),
            kind: kind.name.to_string(),
            name: name.into(),
        }
    }
}

pub(crate) fn get_object_id(object: &ContractObject) -> ObjectId {
    ObjectId::new(&object.kind, object.namespace(), object.name())
}

/// Returns whether `object` has the group and name of `kind`, in any API version.
pub(crate) fn has_kind(object: &ContractObject, kind: &Kind) -> bool {
    object.kind.name == kind.name && object.kind.group == kind.group
}

pub(crate) fn is_template(object: &ContractObject) -> bool {
    object.kind.name.ends_with("Template")
}

/// Deserialises `object` as `R`. Returns `None` if it has another kind or is malformed.
pub(crate) fn to_typed<R: Resource>(object: &ContractObject) -> Option<R> {
    if !has_kind(object, &R::KIND) {
        return None;
    }
    serde_json::from_value(json!(object)).ok()
}
