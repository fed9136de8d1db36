//! Conversion between a kind's older API version and its storage version. One table of rules
//! converts in both directions and derives the older schema.

mod rule;
mod schema;
mod tree;
mod value;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::rule::ConversionRule;
use self::rule::{Operation, Transform};
pub use self::tree::Direction;
use self::tree::{Tree, get_field};
pub use self::value::{
    format_duration_seconds, parse_duration_nanoseconds, parse_duration_seconds,
};
use crate::json::{as_str_or_empty, iter_items};
use crate::names::annotation::CONVERSION_DATA;
use crate::{FieldPath, PathSegment};

/// Maps a group and a kind to the version that implements the provider contract, or to `None` if
/// the kind is not installed.
pub type VersionLookup<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

/// A problem with a field, found while converting an object from the older version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConversionWarning {
    /// The field has no effect. The string tells the user what to do.
    Ignored(&'static str),
    /// The value is not a valid duration, so the object cannot be stored.
    InvalidDuration,
}

/// The rules that convert one kind between its older version and its storage version.
pub struct ConversionTable {
    pub(crate) old_api_version: String,
    pub(crate) new_api_version: String,
    pub(crate) rules: Vec<ConversionRule>,
}

impl ConversionTable {
    /// Converts `old` to the storage version, whose schema is `schema`. The warnings have paths in
    /// the older version.
    pub(crate) fn convert_up(
        &self,
        old: Value,
        schema: &Value,
    ) -> (Value, Vec<(FieldPath, ConversionWarning)>) {
        let (mut new, warnings) = self.apply_rules_up(old);
        let annotations = new
            .pointer_mut("/metadata/annotations")
            .and_then(Value::as_object_mut);
        if let Some(saved_data) =
            annotations.and_then(|annotations| annotations.remove(CONVERSION_DATA))
        {
            if new["metadata"]["annotations"] == json!({}) {
                Tree::take(&mut new["metadata"], "annotations");
            }
            if let Ok(mut saved_data @ Value::Object(_)) =
                serde_json::from_str(saved_data.as_str().unwrap_or_default())
            {
                Tree::take(&mut saved_data, "metadata");
                self.restore_saved_data(&mut new, saved_data, schema);
            }
        }
        crate::json::remove_zero_values(&mut new, schema);
        (new, warnings)
    }

    /// Converts `new` to the older version. If that loses data, the `conversion-data` annotation
    /// stores the original, as it does upstream.
    pub fn convert_down(&self, mut new: Value, lookup_version: VersionLookup) -> Value {
        let metadata = Tree::take(&mut new, "metadata").unwrap_or_default();
        let mut old = self.apply_rules_down(
            new.clone(),
            as_str_or_empty(&metadata["namespace"]),
            lookup_version,
        );
        let round_trip_value = self.apply_rules_up(old.clone()).0;
        old.put("metadata", metadata);
        if round_trip_value != new {
            remove_unchanged_lists(&mut new, &round_trip_value);
            old.put(
                "metadata.annotations",
                json!({ CONVERSION_DATA: new.to_string() }),
            );
        }
        old
    }

    pub(crate) fn derive_older_schema(&self, storage_schema: &Value) -> Value {
        schema::derive_older_schema(storage_schema, &self.rules)
    }

    /// Returns the equivalent of `path` in the other version, or `None` if there is none.
    pub fn translate_path(&self, path: &FieldPath, direction: Direction) -> Option<FieldPath> {
        translate_segments(&path.0, &self.rules, direction).map(FieldPath)
    }

    fn apply_rules_up(&self, mut object: Value) -> (Value, Vec<(FieldPath, ConversionWarning)>) {
        let mut warnings = Vec::new();
        value::convert_up(
            &mut object,
            &self.rules,
            &FieldPath::default(),
            &mut warnings,
        );
        object.put("apiVersion", self.new_api_version.as_str().into());
        (object, warnings)
    }

    fn apply_rules_down(
        &self,
        mut object: Value,
        namespace: &str,
        lookup_version: VersionLookup,
    ) -> Value {
        value::convert_down(&mut object, &self.rules, namespace, lookup_version);
        object.put("apiVersion", self.old_api_version.as_str().into());
        object
    }

    /// Restores into `object` what the conversion of `saved_data` to the older version lost.
    fn restore_saved_data(&self, object: &mut Value, mut saved_data: Value, schema: &Value) {
        let mut round_trip_value = self.round_trip(&saved_data);
        for rule in &self.rules {
            if matches!(rule.operation, Operation::Indivisible)
                && get_field(object, rule.new) != get_field(&round_trip_value, rule.new)
            {
                Tree::take(&mut saved_data, rule.new);
                Tree::take(&mut round_trip_value, rule.new);
            }
        }
        restore_unedited_fields(object, &saved_data, &round_trip_value, schema);
    }

    fn round_trip(&self, new: &Value) -> Value {
        self.apply_rules_up(self.apply_rules_down(new.clone(), "", &|_, _| None))
            .0
    }
}

/// Restores from `saved_data` the data that a round trip lost, in each field where `object` still
/// equals `round_trip_value`. Any other field has been edited since, and is kept. The items of a
/// list are matched by the keys that `schema` declares for it.
fn restore_unedited_fields(
    object: &mut Value,
    saved_data: &Value,
    round_trip_value: &Value,
    schema: &Value,
) {
    if saved_data == round_trip_value {
        return;
    }
    if object == round_trip_value {
        *object = saved_data.clone();
        return;
    }
    if let Some(keys) = schema["x-kubernetes-list-map-keys"].as_array()
        && let Some(items) = object.as_array_mut()
    {
        let format_key = |item: &Value| {
            Value::from_iter(keys.iter().map(|key| item[as_str_or_empty(key)].clone())).to_string()
        };
        let [saved_items, round_trip_items] = [saved_data, round_trip_value]
            .map(|list| BTreeMap::from_iter(iter_items(list).map(|item| (format_key(item), item))));
        for item in items {
            let key = format_key(item);
            if let Some((saved_item, round_trip_item)) =
                saved_items.get(&key).zip(round_trip_items.get(&key))
            {
                restore_unedited_fields(item, saved_item, round_trip_item, &schema["items"]);
            }
        }
    } else if [&*object, saved_data, round_trip_value]
        .iter()
        .all(|value| value.is_object() || value.is_null())
    {
        let names: BTreeSet<_> = [saved_data, round_trip_value]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys())
            .collect();
        for name in names {
            let mut field = object
                .as_object_mut()
                .and_then(|fields| fields.remove(name))
                .unwrap_or_default();
            restore_unedited_fields(
                &mut field,
                &saved_data[name],
                &round_trip_value[name],
                &schema["properties"][name],
            );
            if !field.is_null() {
                object[name] = field;
            }
        }
    }
}

/// Removes from `saved_data` the lists that survive a round trip. Lists are most of an object's
/// size, and annotations have a size limit.
fn remove_unchanged_lists(saved_data: &mut Value, round_trip_value: &Value) {
    if let Value::Object(fields) = saved_data {
        fields.retain(|name, field| {
            remove_unchanged_lists(field, &round_trip_value[name]);
            !field.is_array() || *field != round_trip_value[name]
        });
    }
}

fn translate_segments(
    path: &[PathSegment],
    rules: &[ConversionRule],
    direction: Direction,
) -> Option<Vec<PathSegment>> {
    if let [index @ PathSegment::Index(_), rest @ ..] = path {
        return Some(
            [
                vec![index.clone()],
                translate_segments(rest, rules, direction)?,
            ]
            .concat(),
        );
    }
    let strip_rule_prefix =
        |rule: &ConversionRule| path.strip_prefix(&*FieldPath::from(direction.get_paths(rule).0).0);
    let applicable_rules = rules
        .iter()
        .filter(|rule| rule.is_structural() && !direction.get_paths(rule).0.is_empty());
    let longest_match = applicable_rules
        .filter_map(|rule| Some((rule, strip_rule_prefix(rule)?)))
        .min_by_key(|(_, rest)| rest.len());
    let Some((rule, rest)) = longest_match else {
        return Some(path.to_vec());
    };
    let rest = match (&rule.operation, rest) {
        (Operation::Within(rules), _) => translate_segments(rest, rules, direction)?,
        (Operation::Move(Transform::Pairs(_) | Transform::Named), _) => Vec::new(),
        (Operation::Move(Transform::GroupReference), [PathSegment::Key(key)])
            if key.starts_with("api") =>
        {
            vec![PathSegment::Key(
                if matches!(direction, Direction::Up) {
                    "apiGroup"
                } else {
                    "apiVersion"
                }
                .into(),
            )]
        }
        (Operation::Move(_), _) => rest.to_vec(),
        _ => return None,
    };
    Some([FieldPath::from(direction.get_paths(rule).1).0, rest].concat())
}
