//! Declares sprig's functions on JSON values, and adapts them to the template engine.

use gtmpl_ng::{FuncError, Value as GoValue};
use serde_json::Value;

use super::heap::{Representation, load_value, store_value};
use crate::budget::{self, BYTES_PER_UNIT};
use crate::engine::{MAX_OUTPUT_BYTES, to_go_value};

/// Declares a table of sprig functions on JSON values. Each row's pattern matches the arguments.
macro_rules! functions {
    ($($($name:literal)|+ [$($arguments:tt)*] => $body:expr,)*) => {
        #[allow(clippy::redundant_at_rest_pattern, reason = "each row has its arguments in brackets")]
        pub(super) fn list_functions() -> Vec<(&'static str, gtmpl_ng::Func)> {
            let rows: &[(&[&'static str], gtmpl_ng::Func)] = &[$((&[$($name),+], |arguments| {
                super::table::call_function([$($name),+][0], arguments, |arguments| match arguments {
                    [$($arguments)*] => Ok(serde_json::Value::from($body)),
                    #[allow(unreachable_patterns, reason = "some functions take any arguments")]
                    arguments => Err(super::table::describe_argument_error(arguments)),
                })
            })),*];
            rows.iter()
                .flat_map(|(names, function)| names.iter().map(move |name| (*name, *function)))
                .collect()
        }
    };
}
pub(super) use functions;

/// The functions whose result may share a map with an argument, or that accept a struct. A row is
/// listed by its first name.
const TAGGED_FUNCTIONS: &str = "append chunk coalesce compact concat default dict dig \
    durationRound first get initial kindIs kindOf last list mustDateModify omit pick pluck prepend \
    rest reverse slice ternary typeIs typeIsLike typeOf uniq unixEpoch values without";

pub(super) fn call_function(
    name: &str,
    arguments: &[GoValue],
    function: fn(&[Value]) -> Result<Value, String>,
) -> Result<GoValue, FuncError> {
    let is_method = name.contains('.');
    let representation = if is_method || TAGGED_FUNCTIONS.split(' ').any(|other| other == name) {
        Representation::Tagged
    } else {
        Representation::Plain
    };
    let call = || {
        let arguments = arguments
            .iter()
            .map(|argument| load_value(argument, representation))
            .collect::<Result<Vec<_>, _>>()?;
        budget::charge_cost(estimate_call_cost(name, &arguments))?;
        let result = function(&arguments)?;
        // Limit the result's size, because a loop that doubles a value would exhaust memory.
        check_output_size(result.to_string().len())?;
        budget::charge_cost(measure_json(&result))?;
        Ok(store_value(&result))
    };
    call().map_err(|reason: String| FuncError::Generic(format!("{name}: {reason}")))
}

pub(super) fn describe_argument_error(arguments: &[Value]) -> String {
    match arguments.iter().position(Value::is_null) {
        Some(index) => format!("its argument {} has no value", index + 1),
        None => "wrong number or type of arguments".into(),
    }
}

pub(super) fn check_output_size(size: usize) -> Result<usize, String> {
    if size <= MAX_OUTPUT_BYTES {
        Ok(size)
    } else {
        Err("the result is too large".into())
    }
}

/// Formats `value` as Go's `%v` does.
pub(super) fn format_value(value: &Value) -> String {
    to_go_value(value).to_string()
}

/// The cost of a call beyond the sizes of its arguments and result, which are charged separately.
fn estimate_call_cost(name: &str, arguments: &[Value]) -> usize {
    match (name, arguments) {
        ("trimAll", [set, text]) => measure_json(set).saturating_mul(measure_json(text)),
        ("pick" | "omit", [map, keys @ ..]) => measure_json(map) * keys.len() / 8,
        (
            "semverCompare" | "toDate" | "mustToDate" | "shuffle" | "snakecase" | "kebabcase",
            [Value::String(text), ..],
        )
        | ("time.Time.Format", [_, Value::String(text)]) => text.len(),
        // Each operand can add hundreds of digits to the intermediate result.
        ("addf" | "subf" | "mulf" | "divf", _) => arguments.len().saturating_pow(3),
        _ => 1,
    }
}

/// Returns the cost of storing `value`. A map also needs a reference.
fn measure_json(value: &Value) -> usize {
    const REFERENCE_COST: usize = 3;
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_UNIT,
        Value::Array(items) => items.iter().map(measure_json).sum(),
        Value::Object(fields) => fields.iter().fold(REFERENCE_COST, |cost, (name, field)| {
            cost + 1 + name.len() / BYTES_PER_UNIT + measure_json(field)
        }),
        _ => 0,
    }
}
