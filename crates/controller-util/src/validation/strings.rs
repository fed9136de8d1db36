//! Access to the strings of an object, for rules that apply to any field.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::{FieldPath, PathSegment};
use capyard_manifest::Object;
use serde_json::Value;

/// Finds the strings at or below `path` in `object` that satisfy `predicate`, with list items in
/// order.
pub fn find_strings<'a>(
    object: &'a Object,
    path: &FieldPath,
    predicate: fn(&str) -> bool,
) -> Vec<(FieldPath, &'a str)> {
    let mut matches = Vec::new();
    visit_strings(object.get(path), &mut path.clone(), &mut |path, text| {
        if predicate(text) {
            matches.push((path.clone(), text));
        }
    });
    matches
}

fn visit_strings<'a>(
    value: &'a Value,
    path: &mut FieldPath,
    visit: &mut impl FnMut(&FieldPath, &'a str),
) {
    if let Value::String(text) = value {
        return visit(path, text);
    }
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, item)| (PathSegment::Index(index), item));
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, field)| (PathSegment::Key(key.clone()), field));
    for (step, child) in items.chain(fields) {
        path.0.push(step);
        visit_strings(child, path, visit);
        path.0.pop();
    }
}

/// Returns the path and decoded text of the value `key` in `secret`. As in the API server,
/// `stringData` overrides `data`.
pub fn read_secret_value(secret: &Object, key: &str) -> Option<(FieldPath, String)> {
    let [plain_path, encoded_path] =
        ["stringData", "data"].map(|field| FieldPath::from(field).key(key));
    if let Some(text) = secret.get(&plain_path).as_str() {
        return Some((plain_path, text.into()));
    }
    let bytes = BASE64_STANDARD
        .decode(secret.get_str(&encoded_path)?.replace(['\r', '\n'], ""))
        .ok()?;
    Some((encoded_path, String::from_utf8(bytes).ok()?))
}
