//! Resolves unquoted YAML scalars by the YAML 1.1 rules that Kubernetes uses.

use serde_json::{Number, Value};

/// Returns the null, boolean, number or string that the unquoted scalar `text` denotes.
pub(crate) fn resolve_plain_scalar(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            false.into()
        }
        _ => parse_number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn parse_number(text: &str) -> Option<Number> {
    if !text.starts_with(|character: char| {
        character.is_ascii_digit() || matches!(character, '+' | '-' | '.')
    }) {
        return None;
    }
    let without_underscores = text.replace('_', "");
    parse_integer(&without_underscores).or_else(|| parse_float(&without_underscores))
}

fn parse_integer(text: &str) -> Option<Number> {
    let unsigned_text = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned_text.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned_text.starts_with('0') => (8, unsigned_text),
        _ => (10, unsigned_text),
    };
    let magnitude = i128::from(
        u64::from_str_radix(digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'))?,
    );
    Number::from_i128(if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    })
}

fn parse_float(text: &str) -> Option<Number> {
    let value: f64 = text.parse().ok()?;
    // Kubernetes converts an integral float to a JSON integer, so `replicas: 3.0` is valid.
    if value.fract() == 0.0 && value.abs() < 1e15 {
        Some((value as i64).into())
    } else {
        Number::from_f64(value)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn resolves_scalars_like_kubectl() {
        let cases = [
            ("no", json!(false)),
            ("On", json!(true)),
            ("~", json!(null)),
            ("0644", json!(420)),
            ("0x1F", json!(31)),
            ("-1_000", json!(-1000)),
            ("1.30", json!(1.3)),
            ("3.0", json!(3)),
            ("089", json!(89)),
            ("1.30.2", json!("1.30.2")),
            ("12:30", json!("12:30")),
            ("2026-01-01", json!("2026-01-01")),
            ("-inf", json!("-inf")),
            ("nO", json!("nO")),
            ("-", json!("-")),
        ];
        for (text, expected) in cases {
            assert_eq!(resolve_plain_scalar(text), expected, "{text}");
        }
    }
}
