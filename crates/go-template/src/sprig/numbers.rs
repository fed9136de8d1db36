//! sprig's functions for numbers.

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use serde_json::Value::{self, String as Text};

use super::table::{check_output_size, format_value, functions};

functions! {
    "int" | "int64" [value] => to_integer(value),
    "atoi" [value] => format_value(value).parse().unwrap_or(0_i64),
    "toDecimal" [value] => i64::from_str_radix(&format_value(value), 8).unwrap_or(0),
    "float64" [value] => to_float(value),
    "add" [values @ ..] => values.iter().map(to_integer).fold(0, i64::wrapping_add),
    "add1" [value] => to_integer(value).wrapping_add(1),
    "sub" [left, right] => to_integer(left).wrapping_sub(to_integer(right)),
    "mul" [values @ ..] => values.iter().map(to_integer).fold(1, i64::wrapping_mul),
    "div" [left, right] => to_integer(left).checked_div(to_integer(right)).ok_or(DIVISION_BY_ZERO)?,
    "mod" [left, right] => to_integer(left).checked_rem(to_integer(right)).ok_or(DIVISION_BY_ZERO)?,
    "max" | "biggest" [values @ ..] => values.iter().map(to_integer).max(),
    "min" [values @ ..] => values.iter().map(to_integer).min(),
    "maxf" [values @ ..] => values.iter().map(to_float).reduce(f64::max),
    "minf" [values @ ..] => values.iter().map(to_float).reduce(f64::min),
    "add1f" [value] => fold_decimals(value, &[1.into()], |left, right| Some(left + right))?,
    "addf" [values @ ..] => fold_decimals(&0.into(), values, |left, right| Some(left + right))?,
    "subf" [first, others @ ..] => fold_decimals(first, others, |left, right| Some(left - right))?,
    "mulf" [first, others @ ..] => fold_decimals(first, others, |left, right| Some(left * right))?,
    "divf" [first, others @ ..] => fold_decimals(first, others, |left, right| {
        (!right.is_zero()).then(|| (left / right).with_scale_round(QUOTIENT_SCALE, RoundingMode::HalfUp))
    })?,
    "round" [value, precision, threshold @ ..] => round_number(to_float(value), to_float(precision), threshold.first().map_or(0.5, to_float)),
    "seq" [bounds @ ..] => format_sequence(&Vec::from_iter(bounds.iter().map(to_integer)))?,
    "floor" [value] => to_float(value).floor(),
    "ceil" [value] => to_float(value).ceil(),
    "until" [end] => generate_range(0, to_integer(end), to_integer(end).signum())?,
    "untilStep" [start, end, step] => generate_range(to_integer(start), to_integer(end), to_integer(step))?,
}

const DIVISION_BY_ZERO: &str = "division by zero";
/// The number of decimal places of a quotient in sprig.
const QUOTIENT_SCALE: i64 = 16;

/// Converts `value` to an integer. A non-numeric value is 0.
pub(super) fn to_integer(value: &Value) -> i64 {
    match value {
        Text(text) => parse_integer(text).unwrap_or(0),
        _ => value.as_i64().unwrap_or_else(|| to_float(value) as i64),
    }
}

/// Converts `max_count` to a limit. A negative value means no limit.
pub(super) fn to_limit(max_count: &Value) -> usize {
    to_integer(max_count).try_into().unwrap_or(usize::MAX)
}

/// Parses one of Go's integer literals, in which a leading 0 means octal. Ignores a fraction.
fn parse_integer(text: &str) -> Option<i64> {
    let is_decimal = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let literal = match unsigned.split_once('.') {
        Some((whole, fraction)) if is_decimal(whole) && is_decimal(fraction) => whole.into(),
        _ => unsigned.to_ascii_lowercase(),
    };
    let (radix, digits) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, literal.strip_prefix(prefix)?)))?;
    if literal.split('_').any(str::is_empty) || digits.starts_with(['+', '-']) {
        return None;
    }
    let sign = if text.starts_with('-') { "-" } else { "" };
    i64::from_str_radix(&format!("{sign}{}", digits.replace('_', "")), radix).ok()
}

fn to_float(value: &Value) -> f64 {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Text(text) => text.parse().unwrap_or(0.),
        _ => value.as_f64().unwrap_or(0.),
    }
}

/// Combines the operands in decimal arithmetic, in which 0.1 times 3 is 0.3. `combine` returns
/// `None` for a division by zero.
fn fold_decimals(
    first: &Value,
    others: &[Value],
    combine: fn(BigDecimal, BigDecimal) -> Option<BigDecimal>,
) -> Result<f64, String> {
    let to_decimal = |value: &Value| {
        format!("{:e}", to_float(value))
            .parse::<BigDecimal>()
            .map_err(|_| "an argument is not finite")
    };
    let result = others
        .iter()
        .try_fold(to_decimal(first)?, |result, other| {
            combine(result, to_decimal(other)?).ok_or(DIVISION_BY_ZERO)
        })?;
    let (digits, scale) = result.into_bigint_and_exponent();
    let number = format!("{digits}e{}", -scale).parse().ok();
    number
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| "the result is too large".into())
}

/// Rounds to `precision` decimal places: up if the signed remainder is at least `threshold`.
fn round_number(number: f64, precision: f64, threshold: f64) -> f64 {
    let factor = 10_f64.powf(precision);
    let scaled = number * factor;
    let rounded = if scaled.fract() >= threshold {
        scaled.ceil()
    } else {
        scaled.floor()
    };
    rounded / factor
}

/// Formats an inclusive range, with the arguments of the `seq` command.
fn format_sequence(bounds: &[i64]) -> Result<String, String> {
    let (start, step, end) = match *bounds {
        [end] => (1, None, end),
        [start, end] => (start, None, end),
        [start, step, end] => (start, Some(step), end),
        _ => return Ok(String::new()),
    };
    let direction = if end < start { -1 } else { 1 };
    let numbers = generate_range(
        start,
        end.saturating_add(direction),
        step.unwrap_or(direction),
    )?;
    Ok(Vec::from_iter(numbers.iter().map(i64::to_string)).join(" "))
}

fn generate_range(start: i64, end: i64, step: i64) -> Result<Vec<i64>, String> {
    check_output_size(
        start
            .abs_diff(end)
            .checked_div(step.unsigned_abs())
            .unwrap_or(0)
            .try_into()
            .unwrap_or(usize::MAX),
    )?;
    let numbers = std::iter::successors(Some(start), |number| number.checked_add(step));
    Ok(numbers
        .take_while(|number| step > 0 && *number < end || step < 0 && *number > end)
        .collect())
}
