//! Determines from `managedFields` whether a server-side apply would be a no-op.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// For each registered field manager, the `fieldsV1` JSON of the fields that it has applied.
#[derive(PartialEq)]
pub(super) struct AppliedFields(Box<[(String, Box<str>)]>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedFieldsEntry<'a> {
    #[serde(default)]
    manager: String,
    operation: Option<&'a str>,
    fields_v1: Option<&'a RawValue>,
}

impl AppliedFields {
    /// Keeps only the entries of `field_managers`. Those of users and other tools are never read.
    pub(super) fn parse(managed_fields: Option<&str>, field_managers: &[String]) -> Self {
        let mut entries: Vec<ManagedFieldsEntry> = managed_fields
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        entries.retain(|entry| {
            entry.operation == Some("Apply") && field_managers.contains(&entry.manager)
        });
        Self(
            entries
                .into_iter()
                .filter_map(|entry| Some((entry.manager, entry.fields_v1?.get().into())))
                .collect(),
        )
    }

    /// Whether applying `desired` to the JSON text `current` neither sets a new value nor omits,
    /// and so removes, a field that `manager` applied before.
    pub(super) fn is_noop_apply(&self, manager: &str, desired: &Value, current: &str) -> bool {
        let Some((_, fields)) = self.0.iter().find(|(name, _)| name == manager) else {
            return false;
        };
        let (Ok(owned_fields), Ok(current)) =
            (serde_json::from_str(fields), serde_json::from_str(current))
        else {
            return false;
        };
        has_owned_fields(desired, &owned_fields) && is_subset(desired, &current, &owned_fields)
    }
}

/// Whether `desired` has every field of the `fieldsV1` tree `owned_fields`.
fn has_owned_fields(desired: &Value, owned_fields: &Value) -> bool {
    let items = || desired.as_array().into_iter().flatten();
    owned_fields
        .as_object()
        .into_iter()
        .flatten()
        .all(
            |(path_element, owned_children)| match path_element.split_once(':') {
                Some(("f", field)) => desired
                    .get(field)
                    .is_some_and(|child| has_owned_fields(child, owned_children)),
                Some(("v", value)) => serde_json::from_str::<Value>(value)
                    .is_ok_and(|value| items().any(|item| *item == value)),
                Some(("k", _)) => items().any(|item| {
                    matches_list_key(path_element, item) && has_owned_fields(item, owned_children)
                }),
                _ => true,
            },
        )
}

/// Whether `current` has every value of `desired`. An atomically owned value must be equal.
fn is_subset(desired: &Value, current: &Value, owned_value: &Value) -> bool {
    let owned_fields = owned_value
        .as_object()
        .filter(|owned_fields| !owned_fields.is_empty());
    match (desired, current) {
        (Value::Object(fields), _)
            if owned_fields.is_some() || owned_value.is_null() || fields.is_empty() =>
        {
            fields.iter().all(|(field, value)| {
                is_subset(value, &current[field], &owned_value[format!("f:{field}")])
            })
        }
        (Value::Array(desired_items), Value::Array(items)) if owned_fields.is_some() => {
            desired_items.iter().all(|value| {
                let owned_item = owned_fields
                    .into_iter()
                    .flatten()
                    .find(|(key, _)| matches_list_key(key, value));
                let owned_children = owned_item.map_or(&Value::Null, |(_, children)| children);
                items
                    .iter()
                    .any(|item| is_subset(value, item, owned_children))
            })
        }
        _ => desired == current,
    }
}

/// Whether a `fieldsV1` `path_element` such as `k:{"uid":"1"}` selects the list `item`.
fn matches_list_key(path_element: &str, item: &Value) -> bool {
    let key = path_element
        .strip_prefix("k:")
        .and_then(|key| serde_json::from_str::<Map<String, Value>>(key).ok());
    key.is_some_and(|key| key.iter().all(|(field, value)| item[field] == *value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FIELD_MANAGER: &str = "test-controller";

    /// Returns the object as `FIELD_MANAGER` last applied it.
    fn build_applied_object() -> Value {
        json!({
            "metadata": {"name": "m", "labels": {"a": "1"}, "finalizers": ["owned"]},
            "spec": {"selector": {"x": "1", "y": "2"}, "gates": [{"type": "A"}]},
        })
    }

    /// Checks `desired` against an object that other managers have added fields to.
    fn is_noop_apply(registered_manager: &str, applying_manager: &str, desired: &Value) -> bool {
        let managed_fields = json!([{
            "manager": FIELD_MANAGER,
            "operation": "Apply",
            "fieldsV1": {
                "f:metadata": {"f:labels": {"f:a": {}}, "f:finalizers": {r#"v:"owned""#: {}}},
                "f:spec": {"f:selector": {}, "f:gates": {r#"k:{"type":"A"}"#: {".": {}, "f:type": {}}}},
            },
        }]);
        let current = json!({
            "metadata": {"name": "m", "labels": {"a": "1", "other": "2"}, "finalizers": ["other", "owned"]},
            "spec": {"selector": {"x": "1", "y": "2"}, "gates": [{"type": "B"}, {"type": "A"}], "providerID": "p"},
        });
        let applied_fields = AppliedFields::parse(
            Some(&managed_fields.to_string()),
            &[registered_manager.into()],
        );
        applied_fields.is_noop_apply(applying_manager, desired, &current.to_string())
    }

    #[test]
    fn repeated_apply_is_noop() {
        assert!(is_noop_apply(
            FIELD_MANAGER,
            FIELD_MANAGER,
            &build_applied_object()
        ));
    }

    #[test]
    fn apply_by_other_manager_is_not_noop() {
        assert!(!is_noop_apply(
            FIELD_MANAGER,
            "other-controller",
            &build_applied_object()
        ));
    }

    #[test]
    fn apply_by_unregistered_manager_is_not_noop() {
        assert!(!is_noop_apply(
            "other-controller",
            FIELD_MANAGER,
            &build_applied_object()
        ));
    }

    #[test]
    fn apply_that_sets_or_removes_field_is_not_noop() {
        let changes = [
            ("/metadata/labels", json!({"a": "2"})),
            ("/metadata/labels", json!({})),
            ("/metadata/labels", json!({"a": "1", "b": "1"})),
            ("/metadata/finalizers", json!([])),
            ("/spec/gates", json!([{"type": "B"}])),
            ("/spec/selector", json!({"x": "1"})),
        ];
        for (pointer, value) in changes {
            let mut desired = build_applied_object();
            *desired.pointer_mut(pointer).unwrap() = value;
            assert!(
                !is_noop_apply(FIELD_MANAGER, FIELD_MANAGER, &desired),
                "{desired}"
            );
        }
    }
}
