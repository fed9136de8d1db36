//! sprig's functions for defaults, lists and maps that do not modify their arguments.

use std::collections::HashSet;

use serde_json::Value::{self, Array, Bool, Object, String as Text};

use super::heap::{ID_KEY, remove_ids};
use super::numbers::to_integer;
use super::table::{check_output_size, format_value, functions};

functions! {
    // Overrides Go's built-in functions, because the engine's distinguish an absent field from nil.
    "eq" [first, others @ ..] => others.contains(first),
    "ne" [left, right] => left != right,

    "default" [fallback, given @ ..] => given.first().filter(|value| !is_empty(value)).unwrap_or(fallback).clone(),
    "empty" [value] => is_empty(value),
    "coalesce" [values @ ..] => values.iter().find(|value| !is_empty(value)).cloned(),
    "all" [values @ ..] => !values.iter().any(is_empty),
    "any" [values @ ..] => !values.iter().all(is_empty),
    "ternary" [if_true, if_false, Bool(condition)] => if *condition { if_true } else { if_false }.clone(),
    "deepEqual" [left, right] => left == right,
    "deepCopy" | "mustDeepCopy" [value] => value.clone(),

    "list" | "tuple" [values @ ..] => values,
    "first" | "mustFirst" [Array(items)] => items.first().cloned(),
    "last" | "mustLast" [Array(items)] => items.last().cloned(),
    "rest" | "mustRest" [Array(items)] => items.get(1..).unwrap_or_default(),
    "initial" | "mustInitial" [Array(items)] => &items[..items.len().saturating_sub(1)],
    "append" | "push" | "mustAppend" | "mustPush" [Array(items), item] => Vec::from_iter(items.iter().chain([item]).cloned()),
    "prepend" | "mustPrepend" [Array(items), item] => Vec::from_iter([item].into_iter().chain(items).cloned()),
    "concat" [lists @ ..] => Vec::from_iter(lists.iter().filter_map(Value::as_array).flatten().cloned()),
    "reverse" | "mustReverse" [Array(items)] => Vec::from_iter(items.iter().rev().cloned()),
    "uniq" | "mustUniq" [Array(items)] => {
        let mut seen = HashSet::new();
        filter_items(items, |item| seen.insert(remove_ids(item)))
    },
    "without" | "mustWithout" [Array(items), excluded @ ..] => {
        let excluded = HashSet::<_>::from_iter(excluded.iter().map(remove_ids));
        filter_items(items, |item| !excluded.contains(&remove_ids(item)))
    },
    "slice" | "mustSlice" [list, bounds @ ..] => slice_list(list, bounds)?,
    "chunk" | "mustChunk" [size, Array(items)] => match usize::try_from(to_integer(size)) {
        Ok(size @ 1..) => Value::from_iter(items.chunks(size)),
        _ => Err("the size is not positive")?,
    },
    "compact" | "mustCompact" [Array(items)] => filter_items(items, |item| !is_empty(item)),
    "has" | "mustHas" [item, list] => list.as_array().is_some_and(|items| items.contains(item)),
    "toStrings" [list] => to_strings(list),
    "join" [Text(separator), list] => {
        check_output_size(to_strings(list).len().saturating_mul(separator.len()))?;
        to_strings(list).join(separator)
    },
    "sortAlpha" [list] => {
        let mut texts = to_strings(list);
        texts.sort();
        texts
    },

    "dict" [pairs @ ..] => Value::from_iter(pairs.chunks(2).map(|pair| (format_value(&pair[0]), pair.get(1).cloned().unwrap_or("".into())))),
    "get" [map, Text(key)] => map.get(key).cloned().unwrap_or("".into()),
    "hasKey" [map, Text(key)] => map.get(key).is_some(),
    "keys" [maps @ ..] => Vec::from_iter(maps.iter().filter_map(Value::as_object).flat_map(|map| map.keys().cloned())),
    "values" [map] => Vec::from_iter(iter_entries(map).map(|(_, value)| value.clone())),
    "pluck" [Text(key), maps @ ..] => Vec::from_iter(maps.iter().filter_map(|map| map.get(key).cloned())),
    "pick" [map, keys @ ..] => filter_entries(map, |key| keys.iter().any(|name| name == key)),
    "omit" [map, keys @ ..] => filter_entries(map, |key| keys.iter().all(|name| name != key)),
    "dig" [keys @ .., fallback, map] => keys.iter().try_fold(map, |map, key| map.get(key.as_str()?)).unwrap_or(fallback).clone(),
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.),
        Text(text) => text.is_empty(),
        Array(items) => items.is_empty(),
        Object(_) => iter_entries(value).next().is_none(),
    }
}

fn filter_items(items: &[Value], mut is_kept: impl FnMut(&Value) -> bool) -> Vec<Value> {
    items.iter().filter(|item| is_kept(item)).cloned().collect()
}

/// Returns the items between `bounds`. Like Go's function of that name, it also accepts a string.
fn slice_list(list: &Value, bounds: &[Value]) -> Result<Value, String> {
    let get_range = |length: usize| {
        let get_bound = |index: usize, default: usize| {
            bounds.get(index).map_or(default, |bound| {
                to_integer(bound).try_into().unwrap_or(usize::MAX)
            })
        };
        get_bound(0, 0)..get_bound(1, length)
    };
    let slice = match list {
        Array(items) if items.is_empty() => Some(Value::Null),
        Array(items) => items.get(get_range(items.len())).map(Value::from),
        Text(text) => text.get(get_range(text.len())).map(Value::from),
        _ => return Err("the first argument is not a list".into()),
    };
    slice.ok_or_else(|| "the bounds are out of range".into())
}

/// Iterates over the entries of `map`. An absent map has none.
fn iter_entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != ID_KEY)
}

fn filter_entries(map: &Value, is_kept: impl Fn(&str) -> bool) -> Value {
    iter_entries(map)
        .filter(|(key, _)| is_kept(key))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

fn to_strings(list: &Value) -> Vec<String> {
    let items = list
        .as_array()
        .map_or(std::slice::from_ref(list), Vec::as_slice);
    items
        .iter()
        .filter(|item| !item.is_null())
        .map(format_value)
        .collect()
}
