//! sprig's functions for Go's types. Every value has the type that Go's JSON decoder would give it.

use serde_json::Value::{self, String as Text};

use super::heap::get_struct_type;
use super::table::functions;

functions! {
    "kindOf" [value] => get_kind_name(value),
    "kindIs" [Text(kind), value] => kind == get_kind_name(value),
    "typeOf" [value] => get_type_name(value),
    "typeIs" [Text(name), value] => name == get_type_name(value),
    "typeIsLike" [Text(name), value] => name == get_type_name(value) || get_type_name(value).strip_prefix('*') == Some(name.as_str()),
}

/// Returns the name of Go's `reflect.Kind` for `value`.
fn get_kind_name(value: &Value) -> &str {
    match (get_struct_type(value), value) {
        (Some(name), _) if name.starts_with('*') => "ptr",
        (Some(_), _) => "struct",
        (None, Value::Null) => "invalid",
        (None, Value::Array(_)) => "slice",
        (None, Value::Object(_)) => "map",
        (None, scalar) => get_type_name(scalar),
    }
}

fn get_type_name(value: &Value) -> &str {
    match value {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Number(_) => "float64",
        Text(_) => "string",
        Value::Array(_) => "[]interface {}",
        Value::Object(_) => get_struct_type(value).unwrap_or("map[string]interface {}"),
    }
}
