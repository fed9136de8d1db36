//! Finds the object references in the spec of any kind by their structure, without a schema.

use std::collections::BTreeSet;

use capyard_api::contract::ContractObject;
use capyard_api::{FieldPath, Resource};
use serde_json::Value;

use super::object::{ObjectId, get_object_id};
use super::store::Fleet;

/// Returns each map in `value` that has a `kind` and a `name`. `path` is the path of `value`.
pub(crate) fn find_references(value: &Value, path: FieldPath) -> Vec<(FieldPath, &Value)> {
    match value {
        _ if value["kind"].is_string() && value["name"].is_string() => vec![(path, value)],
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, field)| find_references(field, path.key(name)))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| find_references(item, path.index(index)))
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns whether the spec of `referrer` may refer to `object`. Some providers' references have
/// no `kind`, and those match an object of any kind.
pub(crate) fn may_refer_to(referrer: &ContractObject, object: &ContractObject) -> bool {
    referrer.namespace() == object.namespace() && contains_reference(&referrer.spec, object)
}

fn contains_reference(value: &Value, object: &ContractObject) -> bool {
    match value {
        Value::Object(fields) => {
            let is_reference = value["name"] == object.name()
                && value["kind"]
                    .as_str()
                    .is_none_or(|kind| kind.is_empty() || kind == object.kind.name);
            // A field name may end with the kind, as in `ipAddressFromIPPool: nodes`.
            let has_name_field = fields
                .iter()
                .any(|(key, name)| key.ends_with(&*object.kind.name) && name == object.name());
            is_reference
                || has_name_field
                || fields
                    .values()
                    .any(|field| contains_reference(field, object))
        }
        Value::Array(items) => items.iter().any(|item| contains_reference(item, object)),
        _ => false,
    }
}

/// Returns the IDs of `roots` and of all objects that they refer to, transitively.
pub(crate) fn find_reachable<'a>(
    fleet: &'a Fleet,
    roots: impl IntoIterator<Item = &'a ContractObject>,
) -> BTreeSet<ObjectId> {
    let mut pending_objects = Vec::from_iter(roots);
    let mut visited_ids = BTreeSet::new();
    while let Some(object) = pending_objects.pop() {
        if visited_ids.insert(get_object_id(object)) {
            for (_, reference) in find_references(&object.spec, "spec".into()) {
                pending_objects.extend(fleet.resolve_reference(object, reference));
            }
            pending_objects.extend(fleet.get_class(object));
        }
    }
    visited_ids
}
