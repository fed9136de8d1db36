//! Stores the maps of one render, and converts between JSON and the engine's values.
//!
//! Go's maps are references, so `set` changes a map for every variable that holds it. The engine
//! copies values. It therefore gets only references, which are `Object`s that hold an index into
//! this heap. A struct, such as a version or a time, is an `Object` with its type and state.

use std::cell::RefCell;
use std::collections::BTreeMap;

use gtmpl_ng::Value as GoValue;
use serde_json::{Value, json};

use crate::budget::{self, BYTES_PER_UNIT};
use crate::engine::to_go_value;
use crate::metering::measure_value;

/// The key of a map's index in the heap.
pub(super) const ID_KEY: &str = "\0id";
const TYPE_KEY: &str = "\0type";
const STATE_KEY: &str = "\0state";
const TEXT_KEY: &str = "\0text";
/// The limit on nesting, which also ends the traversal of a map that contains itself.
const MAX_DEPTH: usize = 128;

pub(super) type Entries = BTreeMap<String, GoValue>;

thread_local! {
    static MAPS: RefCell<Vec<Entries>> = const { RefCell::new(Vec::new()) };
}

/// How [`load_value`] represents maps and structs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Representation {
    /// A map has only its entries, and a struct is the text that Go prints for it.
    Plain,
    /// A map also has [`ID_KEY`], and a struct is an object, so [`store_value`] restores both.
    Tagged,
}

/// A reference to a map in the heap.
#[derive(Clone, Copy)]
pub(super) struct MapReference(usize);

impl MapReference {
    pub(super) fn allocate_map(entries: Entries) -> Self {
        MAPS.with_borrow_mut(|maps| {
            maps.push(entries);
            Self(maps.len() - 1)
        })
    }

    pub(super) fn from_value(value: &GoValue) -> Option<Self> {
        match value {
            GoValue::Object(fields) if let Some(GoValue::Number(id)) = fields.get(ID_KEY) => {
                id.as_u64()?.try_into().ok().map(Self)
            }
            _ => None,
        }
    }

    pub(super) fn to_value(self) -> GoValue {
        GoValue::Object([(ID_KEY.into(), self.0.into())].into())
    }

    /// Calls `access` with the map's entries. `access` must not use the heap.
    pub(super) fn access_entries<T>(self, access: impl FnOnce(&mut Entries) -> T) -> T {
        MAPS.with_borrow_mut(|maps| access(maps.get_mut(self.0).unwrap_or(&mut Entries::new())))
    }

    /// Returns a copy of the entry `key`, and charges its size.
    pub(super) fn copy_entry(self, key: &str) -> Result<Option<GoValue>, String> {
        let entry = self.access_entries(|entries| entries.get(key).cloned());
        budget::charge_cost(entry.as_ref().map_or(0, measure_value)).map(|()| entry)
    }

    /// Returns a shallow copy of the entries, and charges its size.
    pub(super) fn copy_entries(self) -> Result<Entries, String> {
        self.access_entries(|entries| {
            let costs = entries
                .iter()
                .map(|(key, value)| 1 + key.len() / BYTES_PER_UNIT + measure_value(value));
            budget::charge_cost(1 + costs.sum::<usize>()).map(|()| entries.clone())
        })
    }
}

/// Frees all maps. References to them must not be used afterwards.
pub(super) fn clear_maps() {
    MAPS.take();
}

/// Converts `value`, and allocates each of its maps that is not already in the heap.
pub(super) fn store_value(value: &Value) -> GoValue {
    match value {
        Value::Array(items) => GoValue::Array(items.iter().map(store_value).collect()),
        Value::Object(fields) => {
            if let Some(id) = value[ID_KEY].as_u64().and_then(|id| id.try_into().ok()) {
                return MapReference(id).to_value();
            }
            let entries = fields
                .iter()
                .map(|(key, field)| (key.clone(), store_value(field)));
            if get_struct_type(value).is_some() {
                GoValue::Object(entries.collect())
            } else {
                MapReference::allocate_map(entries.collect()).to_value()
            }
        }
        scalar => to_go_value(scalar),
    }
}

/// Converts `value` to JSON, and charges for the maps that it refers to.
pub(super) fn load_value(value: &GoValue, representation: Representation) -> Result<Value, String> {
    load_nested_value(value, representation, 0)
}

fn load_nested_value(
    value: &GoValue,
    representation: Representation,
    depth: usize,
) -> Result<Value, String> {
    check_depth(depth)?;
    let load_child = |child: &GoValue| load_nested_value(child, representation, depth + 1);
    let load_entry =
        |(key, child): (&String, &GoValue)| load_child(child).map(|child| (key.clone(), child));
    if let Some(map) = MapReference::from_value(value) {
        let id =
            (representation == Representation::Tagged).then(|| Ok((ID_KEY.into(), map.0.into())));
        return map
            .copy_entries()?
            .iter()
            .map(load_entry)
            .chain(id)
            .collect();
    }
    match value {
        GoValue::Bool(flag) => Ok((*flag).into()),
        GoValue::String(text) => Ok(text.as_str().into()),
        GoValue::Number(number) => Ok(number.as_i64().map_or_else(
            || {
                number
                    .as_f64()
                    .or(number.as_u64().map(|large| large as f64))
                    .into()
            },
            Into::into,
        )),
        GoValue::Array(items) => items.iter().map(load_child).collect(),
        GoValue::Object(fields) if representation == Representation::Plain => {
            fields.get(TEXT_KEY).map_or(Ok(Value::Null), load_child)
        }
        GoValue::Map(fields) | GoValue::Object(fields) => fields.iter().map(load_entry).collect(),
        GoValue::NoValue | GoValue::Nil | GoValue::Function(_) => Ok(Value::Null),
    }
}

pub(super) fn check_depth(depth: usize) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!(
            "a map contains itself, or is nested more than {MAX_DEPTH} levels deep"
        ));
    }
    Ok(())
}

/// Returns `value` without its [`ID_KEY`]s, so that equal maps compare as equal.
pub(super) fn remove_ids(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(remove_ids).collect(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| *key != ID_KEY)
            .map(|(key, field)| (key, remove_ids(field)))
            .collect(),
        scalar => scalar.clone(),
    }
}

/// Builds a struct of the Go type `type_name`. Its methods read `state`, and it prints as `text`.
pub(super) fn build_struct(type_name: &str, state: Value, text: &str) -> Value {
    json!({ TYPE_KEY: type_name, STATE_KEY: state, TEXT_KEY: text })
}

pub(super) fn get_struct_type(value: &Value) -> Option<&str> {
    value[TYPE_KEY].as_str()
}

/// Returns the state of `value`, which must be a struct of the type `type_name`.
pub(super) fn get_struct_state<'a>(value: &'a Value, type_name: &str) -> Result<&'a Value, String> {
    if get_struct_type(value) == Some(type_name) {
        Ok(&value[STATE_KEY])
    } else {
        Err(format!("an argument is not a {type_name}"))
    }
}
