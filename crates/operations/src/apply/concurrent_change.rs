//! Detects that another `up` has changed an object. Writes by controllers and other tools are
//! ignored.

use capyard_api::json::iter_items;
use serde_json::Value;

use super::FIELD_MANAGER;

/// Returns whether an `up` has written to the object between two reads. `None` means that the
/// object did not exist.
pub(super) fn is_reapplied(previous_object: Option<&Value>, current: Option<&Value>) -> bool {
    let (Some(previous_object), Some(current)) = (previous_object, current) else {
        return previous_object
            .or(current)
            .and_then(find_manager_entry)
            .is_some();
    };
    let [earlier_entry, current_entry] =
        [previous_object, current].map(|object| find_manager_entry(object).unwrap_or(&Value::Null));
    // The field paths of another API version do not apply to these objects.
    if !current_entry.is_null() && current_entry["apiVersion"] != current["apiVersion"] {
        return earlier_entry != current_entry;
    }
    // A field that another manager changes moves to that manager, so it is not in `current_entry`.
    has_matching_field(
        &current_entry["fieldsV1"],
        previous_object,
        current,
        &is_changed,
    ) || has_matching_field(
        &earlier_entry["fieldsV1"],
        previous_object,
        current,
        &|earlier, current| !earlier.is_null() && current.is_null(),
    )
}

fn find_manager_entry(object: &Value) -> Option<&Value> {
    iter_items(&object["metadata"]["managedFields"]).find(|entry| entry["manager"] == FIELD_MANAGER)
}

/// Compares only the keys of `previous_object`. Other field managers may add keys to a map that
/// `up` owns without its fields, such as `spec: {}`.
fn is_changed(previous_object: &Value, current: &Value) -> bool {
    match previous_object.as_object() {
        Some(fields) => fields
            .iter()
            .any(|(name, field)| is_changed(field, &current[name])),
        None => previous_object != current,
    }
}

/// Returns whether `predicate` is true for the two values of any leaf of the `fieldsV1` tree
/// `field_set`. A list without keys is one leaf.
fn has_matching_field(
    field_set: &Value,
    previous_value: &Value,
    current: &Value,
    predicate: &impl Fn(&Value, &Value) -> bool,
) -> bool {
    field_set
        .as_object()
        .into_iter()
        .flatten()
        .any(|(key, child)| {
            let [previous_value, current] = match key.split_once(':') {
                // Controllers append to these lists.
                Some(("f", "finalizers" | "ownerReferences")) => return false,
                Some(("f", name)) => [&previous_value[name], &current[name]],
                Some(("k", keys)) => [previous_value, current].map(|list| find_item(list, keys)),
                _ => return false,
            };
            let is_child_key = |key: &String| key.starts_with("f:") || key.starts_with("k:");
            if child
                .as_object()
                .is_some_and(|children| children.keys().any(is_child_key))
            {
                has_matching_field(child, previous_value, current, predicate)
            } else {
                predicate(previous_value, current)
            }
        })
}

/// Finds the item of `list` that matches `keys`, the JSON object in a `k:` key of `fieldsV1`.
fn find_item<'a>(list: &'a Value, keys: &str) -> &'a Value {
    let keys: serde_json::Map<_, _> = serde_json::from_str(keys).unwrap_or_default();
    iter_items(list)
        .find(|item| keys.iter().all(|(name, value)| item[name] == *value))
        .unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_object(spec: Value, owned_fields: &[&str]) -> Value {
        let fields = Value::from_iter(
            owned_fields
                .iter()
                .map(|name| (format!("f:{name}"), json!({}))),
        );
        let entry = json!({ "manager": FIELD_MANAGER, "apiVersion": "a/v1", "fieldsV1": { "f:spec": fields } });
        json!({ "apiVersion": "a/v1", "metadata": { "managedFields": [entry] }, "spec": spec })
    }

    #[test]
    fn detects_changed_added_and_removed_fields() {
        let previous_object = build_object(
            json!({ "replicas": 1, "paused": true }),
            &["replicas", "paused"],
        );
        for current in [
            build_object(
                json!({ "replicas": 2, "paused": true }),
                &["replicas", "paused"],
            ),
            build_object(
                json!({ "replicas": 1, "paused": true, "version": "v1" }),
                &["replicas", "paused", "version"],
            ),
            build_object(json!({ "replicas": 1 }), &["replicas"]),
        ] {
            assert!(
                is_reapplied(Some(&previous_object), Some(&current)),
                "{current}"
            );
        }
    }

    #[test]
    fn compares_only_the_owned_items_of_a_keyed_list() {
        let build_with_variables = |variables: Value| {
            let mut object = build_object(json!({ "variables": variables }), &[]);
            let item = json!({ r#"k:{"name":"a"}"#: { ".": {}, "f:name": {}, "f:value": {} } });
            object["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"] =
                json!({ "f:variables": item });
            object
        };
        let previous_object = build_with_variables(json!([{ "name": "a", "value": 1 }]));
        let defaulted_object =
            build_with_variables(json!([{ "name": "a", "value": 1 }, { "name": "b", "value": 2 }]));
        assert!(!is_reapplied(
            Some(&previous_object),
            Some(&defaulted_object)
        ));
        assert!(is_reapplied(
            Some(&previous_object),
            Some(&build_with_variables(json!([{ "name": "a", "value": 3 }])))
        ));
    }

    #[test]
    fn ignores_fields_that_controllers_write() {
        let previous_object = build_object(
            json!({ "online": false, "image": "a" }),
            &["online", "image"],
        );
        let current = build_object(
            json!({ "online": true, "image": "a", "endpoint": "b" }),
            &["image"],
        );
        assert!(!is_reapplied(Some(&previous_object), Some(&current)));
    }
}
