//! Server-side apply and `managedFields`. Each field manager's field set is a `fieldsV1` tree whose
//! path elements are `f:name`, `k:{keys}` or `v:value`.

use std::sync::LazyLock;

use capyard_kube_client::FIELD_MANAGER;
use serde_json::{Map, Value, json};

static METADATA_SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let owners = json!({ "x-kubernetes-list-map-keys": ["uid"], "items": { "x-kubernetes-map-type": "atomic" } });
    json!({ "properties": { "finalizers": { "x-kubernetes-list-type": "set" }, "ownerReferences": owners } })
});

/// Returns the object that results when `manager` applies `applied_object` to `before`.
pub(super) fn apply_fields(
    before: Option<&Value>,
    manager: &str,
    applied_object: &Value,
    schema: &Value,
) -> Value {
    let mut fields = build_field_set(applied_object, schema, true);
    let mut object = before.cloned().unwrap_or_default();
    merge_fields(&mut object, applied_object, &fields);
    if let Some(before) = before {
        release_changed_fields(&mut object, before);
    }

    for unowned_field in ["f:apiVersion", "f:kind", "f:name", "f:namespace", "f:uid"] {
        if let Some(root) = fields.as_object_mut() {
            root.remove(unowned_field);
        }
        if let Some(metadata) = fields.get_mut("f:metadata").and_then(Value::as_object_mut) {
            metadata.remove(unowned_field);
        }
    }

    let mut entries = object["metadata"]["managedFields"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let entry = json!({ "manager": manager, "operation": "Apply", "fieldsV1": fields });
    match entries.iter().position(|entry| entry["manager"] == manager) {
        Some(index) => {
            let previous_entry = std::mem::replace(&mut entries[index], entry);
            remove_fields(
                &mut object,
                &previous_entry["fieldsV1"],
                &Vec::from_iter(entries.iter().map(|entry| &entry["fieldsV1"])),
            );
        }
        None => entries.push(entry),
    }
    object["metadata"]["managedFields"] = entries.into();
    object
}

/// Makes capyard's field manager own the fields of `request_body` that a create or patch changed,
/// so that a later apply does not remove them.
pub(super) fn record_update(
    after: &mut Value,
    before: &Value,
    request_body: &Value,
    schema: &Value,
) {
    fn add_changed_fields(owned_fields: &mut Value, fields: &Value, before: &Value, after: &Value) {
        for (path_element, child_fields) in fields.as_object().into_iter().flatten() {
            let (old, new) = (
                get_child(before, path_element).unwrap_or(&Value::Null),
                get_child(after, path_element).unwrap_or(&Value::Null),
            );
            if old != new && !new.is_null() {
                if owned_fields[path_element].is_null() {
                    owned_fields[path_element] = json!({});
                }
                add_changed_fields(&mut owned_fields[path_element], child_fields, old, new);
            }
        }
    }
    release_changed_fields(after, before);
    // Kinds without a schema are never applied after their creation, so they need no owner.
    if schema.is_null() {
        return;
    }
    let mut entries = after["metadata"]["managedFields"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let mut entry = match entries
        .iter()
        .position(|entry| entry["manager"] == FIELD_MANAGER)
    {
        Some(index) => entries.remove(index),
        None => json!({ "manager": FIELD_MANAGER, "operation": "Update", "fieldsV1": {} }),
    };
    add_changed_fields(
        &mut entry["fieldsV1"],
        &build_field_set(request_body, schema, true),
        before,
        after,
    );
    entries.push(entry);
    after["metadata"]["managedFields"] = entries.into();
}

/// Removes each field that differs between `before` and `after` from every manager's field set.
fn release_changed_fields(after: &mut Value, before: &Value) {
    fn retain_unchanged_fields(fields: &mut Value, before: &Value, after: &Value) {
        let Some(children) = fields.as_object_mut() else {
            return;
        };
        children.retain(|path_element, child_fields| {
            let (Some(before), Some(after)) = (
                get_child(before, path_element),
                get_child(after, path_element),
            ) else {
                return false;
            };
            if is_leaf(child_fields) {
                return before == after || before.as_object().is_some_and(Map::is_empty);
            }
            retain_unchanged_fields(child_fields, before, after);
            !is_leaf(child_fields)
        });
    }
    let Some(mut entries) = after
        .pointer_mut("/metadata/managedFields")
        .map(Value::take)
    else {
        return;
    };
    for entry in entries.as_array_mut().into_iter().flatten() {
        retain_unchanged_fields(&mut entry["fieldsV1"], before, after);
    }
    after["metadata"]["managedFields"] = entries;
}

/// Returns the `fieldsV1` tree of `value`. An atomic map or list is a leaf.
fn build_field_set(value: &Value, schema: &Value, is_root: bool) -> Value {
    let children: Map<_, _> = match (value, schema["x-kubernetes-list-map-keys"].as_array()) {
        (Value::Object(fields), _) if schema["x-kubernetes-map-type"] != "atomic" => {
            let get_property_schema = |name: &str| {
                if is_root && name == "metadata" {
                    &*METADATA_SCHEMA
                } else {
                    &schema["properties"][name]
                }
            };
            fields
                .iter()
                .map(|(name, field)| {
                    (
                        format!("f:{name}"),
                        build_field_set(field, get_property_schema(name), false),
                    )
                })
                .collect()
        }
        (Value::Array(items), Some(keys)) => {
            let build_key = |item: &Value| {
                Value::from_iter(
                    keys.iter()
                        .filter_map(Value::as_str)
                        .map(|key| (key, item[key].clone())),
                )
            };
            items
                .iter()
                .map(|item| {
                    (
                        format!("k:{}", build_key(item)),
                        build_field_set(item, &schema["items"], false),
                    )
                })
                .collect()
        }
        (Value::Array(items), _) if schema["x-kubernetes-list-type"] == "set" => items
            .iter()
            .map(|item| (format!("v:{item}"), json!({})))
            .collect(),
        _ => Map::new(),
    };
    children.into()
}

fn is_leaf(fields: &Value) -> bool {
    fields.as_object().is_none_or(Map::is_empty)
}

fn find_item_index(list: &Value, path_element: &str) -> Option<usize> {
    let key: Value = serde_json::from_str(path_element.get(2..)?).ok()?;
    let has_keys = |item: &Value| {
        key.as_object()
            .is_some_and(|keys| keys.iter().all(|(name, value)| item[name] == *value))
    };
    list.as_array()?
        .iter()
        .position(|item| *item == key || has_keys(item))
}

fn get_child<'a>(value: &'a Value, path_element: &str) -> Option<&'a Value> {
    match path_element.strip_prefix("f:") {
        Some(name) => value.get(name),
        None => value.get(find_item_index(value, path_element)?),
    }
}

/// Merges `applied_value` into `object`. `fields` must be the field set of `applied_value`.
fn merge_fields(object: &mut Value, applied_value: &Value, fields: &Value) {
    if is_leaf(fields) || object.is_null() {
        let is_noop = object.is_object() && applied_value.as_object().is_some_and(Map::is_empty);
        if !is_noop {
            *object = applied_value.clone();
        }
        return;
    }
    for (path_element, child_fields) in fields.as_object().into_iter().flatten() {
        let Some(applied_value) = get_child(applied_value, path_element) else {
            continue;
        };
        match (
            path_element.strip_prefix("f:"),
            find_item_index(object, path_element),
            &mut *object,
        ) {
            (Some(name), _, Value::Object(map)) => merge_fields(
                map.entry(name).or_insert(Value::Null),
                applied_value,
                child_fields,
            ),
            (None, Some(index), Value::Array(items)) => {
                merge_fields(&mut items[index], applied_value, child_fields)
            }
            (None, None, Value::Array(items)) => items.push(applied_value.clone()),
            _ => {}
        }
    }
}

/// Removes from `object` the fields of `dropped_fields` that are in none of the sets in
/// `retained_fields`, and each map or list that becomes empty as a result.
fn remove_fields(object: &mut Value, dropped_fields: &Value, retained_fields: &[&Value]) {
    for (path_element, child_fields) in dropped_fields.as_object().into_iter().flatten() {
        let retained_fields: Vec<_> = retained_fields
            .iter()
            .filter_map(|fields| fields.get(path_element))
            .collect();
        let is_removable = |field: &Value| {
            let is_empty = field.as_object().is_some_and(Map::is_empty)
                || field.as_array().is_some_and(Vec::is_empty);
            retained_fields.is_empty() && (is_leaf(child_fields) || is_empty)
        };
        match (
            path_element.strip_prefix("f:"),
            find_item_index(object, path_element),
            &mut *object,
        ) {
            (Some(name), _, Value::Object(map)) => {
                let Some(field) = map.get_mut(name) else {
                    continue;
                };
                remove_fields(field, child_fields, &retained_fields);
                if is_removable(field) {
                    map.remove(name);
                }
            }
            (None, Some(index), Value::Array(items)) => {
                remove_fields(&mut items[index], child_fields, &retained_fields);
                if is_removable(&items[index]) {
                    items.remove(index);
                }
            }
            _ => {}
        }
    }
}
