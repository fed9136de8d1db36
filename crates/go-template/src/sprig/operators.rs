//! Applies the template language's own operations to the [heap](super::heap)'s maps and structs.

use std::collections::HashMap;
use std::sync::LazyLock;

use gtmpl_ng::{Func, FuncError, Value};

use super::heap::{MapReference, Representation, get_struct_type, load_value};
use super::{time, versions};
use crate::engine::to_go_value;
use crate::metering::call_builtin;

/// Takes a field path, a receiver and any arguments. Gets the field, or calls the method.
pub(super) const FIELD: &str = "capyardField";
/// Returns its argument in a form that the engine can test for emptiness.
pub(super) const CONDITION: &str = "capyardCondition";
/// Returns its argument in a form that the engine can iterate over.
pub(super) const ENTRIES: &str = "capyardEntries";
/// Returns its argument in a form that the engine can print.
pub(super) const PRINTABLE: &str = "capyardPrintable";

/// The methods of structs, as `TYPE.METHOD`. No template can call such a name directly.
static METHODS: LazyLock<HashMap<&str, Func>> = LazyLock::new(|| {
    time::list_functions()
        .into_iter()
        .chain(versions::list_functions())
        .collect()
});

pub(super) fn list_functions() -> Vec<(&'static str, Func)> {
    macro_rules! adapt_builtin {
        ($name:literal, $convert:ident) => {
            ($name, |arguments| {
                let arguments = arguments
                    .iter()
                    .map($convert)
                    .collect::<Result<Vec<_>, _>>()?;
                call_builtin($name, &arguments)
            })
        };
    }
    let functions: [(&str, Func); _] = [
        (FIELD, get_field),
        (CONDITION, |arguments| {
            arguments.first().map_or(Ok(Value::Nil), to_condition)
        }),
        (ENTRIES, |arguments| {
            arguments.first().map_or(Ok(Value::Nil), to_entries)
        }),
        (PRINTABLE, |arguments| {
            arguments.first().map_or(Ok(Value::Nil), to_printable)
        }),
        ("index", get_item),
        adapt_builtin!("not", to_condition),
        adapt_builtin!("len", to_entries),
        adapt_builtin!("html", to_printable),
        adapt_builtin!("js", to_printable),
        adapt_builtin!("print", to_printable),
        adapt_builtin!("printf", to_printable),
        adapt_builtin!("println", to_printable),
        adapt_builtin!("urlquery", to_printable),
    ];
    functions.into()
}

/// Keeps a reference to a non-empty map, because `with` and `or` pass their operand on.
fn to_condition(value: &Value) -> Result<Value, FuncError> {
    Ok(match MapReference::from_value(value) {
        Some(map) if map.access_entries(|entries| entries.is_empty()) => Value::Map(HashMap::new()),
        _ => value.clone(),
    })
}

fn to_entries(value: &Value) -> Result<Value, FuncError> {
    match MapReference::from_value(value) {
        Some(map) => Ok(Value::Map(
            map.copy_entries()
                .map_err(FuncError::Generic)?
                .into_iter()
                .collect(),
        )),
        None if matches!(value, Value::Object(_)) => {
            Err(FuncError::Generic("a struct has no items".into()))
        }
        None => Ok(value.clone()),
    }
}

fn to_printable(value: &Value) -> Result<Value, FuncError> {
    match value {
        Value::Array(_) | Value::Object(_) => load_value(value, Representation::Plain)
            .map(|value| to_go_value(&value))
            .map_err(FuncError::Generic),
        scalar => Ok(scalar.clone()),
    }
}

fn get_item(arguments: &[Value]) -> Result<Value, FuncError> {
    let Some((collection, keys)) = arguments.split_first() else {
        return call_builtin("index", arguments);
    };
    keys.iter().try_fold(collection.clone(), |collection, key| {
        match (MapReference::from_value(&collection), key) {
            (Some(map), Value::String(key)) => Ok(map
                .copy_entry(key)
                .map_err(FuncError::Generic)?
                .unwrap_or(Value::NoValue)),
            _ => call_builtin("index", &[to_entries(&collection)?, key.clone()]),
        }
    })
}

fn get_field(arguments: &[Value]) -> Result<Value, FuncError> {
    let [Value::String(path), receiver, method_arguments @ ..] = arguments else {
        return Err(FuncError::Generic("a field has no receiver".into()));
    };
    if matches!(receiver, Value::Nil) {
        return Ok(Value::NoValue);
    }
    let mut value = receiver.clone();
    let mut names = path.split('.').peekable();
    while let Some(name) = names.next() {
        let arguments = if names.peek().is_none() {
            method_arguments
        } else {
            &[]
        };
        value = match (MapReference::from_value(&value), &value) {
            (_, Value::NoValue) => break,
            (None, Value::Object(_)) => call_method(value, name, arguments)?,
            _ if !arguments.is_empty() => {
                return Err(FuncError::Generic(format!(
                    "{name} is not a method, but has arguments"
                )));
            }
            (Some(map), _) => map
                .copy_entry(name)
                .map_err(FuncError::Generic)?
                .unwrap_or(Value::NoValue),
            // An empty map from `to_condition`.
            (None, Value::Map(_)) => Value::NoValue,
            _ => {
                return Err(FuncError::Generic(format!(
                    "cannot get the field {name} of a value that is not a map"
                )));
            }
        };
    }
    Ok(value)
}

fn call_method(receiver: Value, name: &str, arguments: &[Value]) -> Result<Value, FuncError> {
    let tagged = load_value(&receiver, Representation::Tagged).map_err(FuncError::Generic)?;
    let type_name = get_struct_type(&tagged).unwrap_or_default();
    let method = METHODS
        .get(format!("{type_name}.{name}").as_str())
        .ok_or_else(|| {
            FuncError::Generic(format!("{type_name} has no method {name} in capyard"))
        })?;
    method(&[&[receiver], arguments].concat())
}
