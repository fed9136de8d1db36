//! sprig's functions that modify a map in place, and return it.

use gtmpl_ng::{Func, FuncError, Value};

use super::heap::{Entries, MapReference, check_depth};

pub(super) fn list_functions() -> Vec<(&'static str, Func)> {
    let merge: Func = |arguments| to_result("merge", merge_all(arguments, false));
    let overwrite: Func = |arguments| to_result("mergeOverwrite", merge_all(arguments, true));
    vec![
        ("merge", merge),
        ("mustMerge", merge),
        ("mergeOverwrite", overwrite),
        ("mustMergeOverwrite", overwrite),
        ("set", |arguments| to_result("set", set_entry(arguments))),
        ("unset", |arguments| {
            to_result("unset", remove_entry(arguments))
        }),
    ]
}

fn to_result(name: &str, map: Result<MapReference, String>) -> Result<Value, FuncError> {
    map.map(MapReference::to_value)
        .map_err(|reason| FuncError::Generic(format!("{name}: {reason}")))
}

/// Returns the map that `value` refers to. An absent value gives a new, empty map.
fn to_map(value: &Value) -> Result<MapReference, String> {
    match value {
        Value::NoValue | Value::Nil | Value::Map(_) => {
            Ok(MapReference::allocate_map(Entries::new()))
        }
        _ => MapReference::from_value(value).ok_or_else(|| "an argument is not a map".into()),
    }
}

fn set_entry(arguments: &[Value]) -> Result<MapReference, String> {
    let [map, Value::String(key), value] = arguments else {
        return Err("the arguments must be a map, a string and a value".into());
    };
    if matches!(map, Value::NoValue | Value::Nil) {
        return Err("its argument 1 has no value".into());
    }
    let map = to_map(map)?;
    let value = match value {
        Value::NoValue => Value::Nil,
        value => value.clone(),
    };
    map.access_entries(|entries| entries.insert(key.clone(), value));
    Ok(map)
}

fn remove_entry(arguments: &[Value]) -> Result<MapReference, String> {
    let [map, Value::String(key)] = arguments else {
        return Err("the arguments must be a map and a string".into());
    };
    let map = to_map(map)?;
    map.access_entries(|entries| entries.remove(key));
    Ok(map)
}

fn merge_all(arguments: &[Value], overwrites: bool) -> Result<MapReference, String> {
    let (destination, sources) = arguments
        .split_first()
        .ok_or("the destination map is missing")?;
    let destination = to_map(destination)?;
    for source in sources {
        merge_map(destination, to_map(source)?, overwrites, 0)?;
    }
    Ok(destination)
}

/// Merges nested maps recursively. Without `overwrites`, only absent and empty entries are set.
fn merge_map(
    destination: MapReference,
    source: MapReference,
    overwrites: bool,
    depth: usize,
) -> Result<(), String> {
    check_depth(depth)?;
    for (key, value) in source.copy_entries()? {
        let current = destination.copy_entry(&key)?.unwrap_or(Value::Nil);
        let is_replaced = match (
            MapReference::from_value(&current),
            MapReference::from_value(&value),
        ) {
            (Some(current), Some(nested)) => {
                merge_map(current, nested, overwrites, depth + 1)?;
                false
            }
            _ => overwrites || value != Value::Nil && is_empty(&current),
        };
        if is_replaced {
            destination.access_entries(|entries| entries.insert(key, value));
        }
    }
    Ok(())
}

fn is_empty(value: &Value) -> bool {
    match MapReference::from_value(value) {
        Some(map) => map.access_entries(|entries| entries.is_empty()),
        None => gtmpl_ng::funcs::not(std::slice::from_ref(value))
            .is_ok_and(|negated| negated == Value::Bool(true)),
    }
}
