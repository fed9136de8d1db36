//! Charges a template's execution to the [`budget`](super::budget).
//!
//! The engine copies a value each time a template refers to it, and has no hook for that. So the
//! source is rewritten to pass every operand through a function that charges its size: `{{ len $a
//! }}` becomes `{{ len (METER $a) }}`.

use std::collections::HashMap;
use std::sync::LazyLock;

use gtmpl_ng::{Func, FuncError, Template, Value};

use crate::budget::{self, BYTES_PER_UNIT};
use crate::scanner::get_token_length;

/// Returns its argument, and charges its size.
const METER: &str = "capyardMeter";
/// Also charges the iterations of a `range` over an integer.
const RANGE_METER: &str = "capyardRangeMeter";

static BUILTINS: LazyLock<HashMap<String, Func>> = LazyLock::new(|| Template::default().funcs);

/// Registers the meters, and metered versions of Go's functions. `and` and `or` are excluded
/// because a wrapper would not short-circuit.
pub(super) fn register_functions(template: &mut Template) {
    macro_rules! meter_builtins {
        ($($name:literal)*) => { $(template.add_func($name, |arguments| call_builtin($name, arguments));)* };
    }
    meter_builtins!("html" "js" "urlquery" "print" "println" "printf" "index" "slice");
    template.add_func(METER, meter_operand);
    template.add_func(RANGE_METER, |arguments| {
        if let [Value::Number(count)] = arguments {
            charge_cost(
                count
                    .as_i64()
                    .and_then(|count| count.try_into().ok())
                    .unwrap_or(0),
            )?;
        }
        meter_operand(arguments)
    });
}

/// Removes the meters from an error message that quotes the rewritten source.
pub(super) fn strip_meters(message: &str) -> String {
    [RANGE_METER, METER]
        .iter()
        .fold(message.into(), |message: String, name| {
            message
                .replace(&format!(" | {name}"), "")
                .replace(&format!("{name} "), "")
        })
}

fn charge_cost(cost: usize) -> Result<(), FuncError> {
    budget::charge_cost(cost).map_err(FuncError::Generic)
}

/// Returns the cost of copying `value`.
pub(crate) fn measure_value(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_UNIT,
        Value::Array(items) => items.iter().map(measure_value).sum(),
        Value::Map(fields) | Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| 1 + name.len() / BYTES_PER_UNIT + measure_value(field))
            .sum(),
        _ => 0,
    }
}

fn meter_operand(arguments: &[Value]) -> Result<Value, FuncError> {
    match arguments {
        [] => charge_cost(1).map(|()| Value::NoValue),
        [value] => charge_cost(measure_value(value)).map(|()| value.clone()),
        _ => Err(FuncError::Generic(
            "only a function can take arguments".into(),
        )),
    }
}

/// Calls Go's built-in function `name`, and charges for its result.
pub(crate) fn call_builtin(name: &str, arguments: &[Value]) -> Result<Value, FuncError> {
    if let ("printf", [Value::String(format), values @ ..]) = (name, arguments) {
        charge_cost(estimate_printf_cost(format, values))?;
    }
    let function = BUILTINS
        .get(name)
        .ok_or_else(|| FuncError::Generic(format!("{name} is not defined")))?;
    let result = function(arguments)?;
    charge_cost(measure_value(&result)).map(|()| result)
}

/// An upper bound on what widths and indexed verbs such as `%[1]s` add, which must be charged
/// before allocation.
fn estimate_printf_cost(format: &str, values: &[Value]) -> usize {
    const MAX_WIDTH: usize = 1_000_000;
    let largest_value = values.iter().map(measure_value).max().unwrap_or(0);
    let estimate_verb = |verb: &str| {
        let flags = verb.split(char::is_alphabetic).next().unwrap_or_default();
        let numbers = flags
            .split(|flag: char| !flag.is_ascii_digit())
            .filter_map(|digits| digits.parse::<usize>().ok());
        let width = if flags.contains('*') {
            MAX_WIDTH
        } else {
            numbers.max().unwrap_or(0).min(MAX_WIDTH)
        };
        width / BYTES_PER_UNIT
            + if flags.contains('[') {
                largest_value
            } else {
                0
            }
    };
    format
        .split('%')
        .skip(1)
        .map(estimate_verb)
        .fold(0, usize::saturating_add)
}

/// Rewrites [`ScannedTemplate::text`](crate::scanner::ScannedTemplate::text), keeping its line
/// numbers.
pub(super) fn insert_meters(source: &str) -> String {
    let (mut output, mut rest) = (String::new(), source);
    while let Some((text, action)) = rest.split_once("{{") {
        output.extend([text, "{{"]);
        rest = rewrite_action(action, &mut output);
    }
    output + rest
}

/// Appends the action that `source` starts with, after its `{{`, to `output`. Returns the text
/// after its `}}`.
fn rewrite_action<'a>(source: &'a str, output: &mut String) -> &'a str {
    // The tokens so far, without whitespace, comments and trim markers.
    let (mut tokens, mut rest) = (Vec::<&str>::new(), source);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(get_token_length(rest));
        if token == "}}" || token == "-" && after.starts_with("}}") {
            match tokens.as_slice() {
                ["range", _, ..] => output.extend([" | ", RANGE_METER, " "]),
                ["template", _] => output.extend([" ", METER, " "]),
                _ => {}
            }
            let (delimiter, after) = rest.split_at(if token == "-" {
                "-}}".len()
            } else {
                "}}".len()
            });
            output.push_str(delimiter);
            return after;
        }
        let is_field_of_result = token.starts_with('.') && output.ends_with(')');
        let is_declaration =
            token.starts_with('$') && after.trim_start().starts_with([':', '=', ',']);
        let is_template_name = matches!(tokens.as_slice(), ["define" | "template" | "block"]);
        if token == "|" {
            output.extend(["| ", METER, " | "]);
        } else if !is_operand(token) || is_field_of_result || is_declaration || is_template_name {
            output.push_str(token);
        } else if matches!(
            tokens.last(),
            None | Some(&("(" | "|" | "=" | "if" | "with" | "range"))
        ) {
            // Parentheses at the start of a command would make the engine ignore any arguments.
            output.extend([" ", METER, " ", token]);
        } else {
            output.extend([" (", METER, " ", token, ")"]);
        }
        if !(token.trim().is_empty() || token.starts_with("/*") || token == "-") {
            tokens.push(token);
        }
        rest = after;
    }
    rest
}

/// Whether `token` is a variable, a field or a literal other than `nil`.
fn is_operand(token: &str) -> bool {
    let unsigned = token.trim_start_matches(['-', '+']);
    unsigned.starts_with(|first: char| first.is_ascii_digit() || "$.\"'".contains(first))
        || ["true", "false"].contains(&token)
}
