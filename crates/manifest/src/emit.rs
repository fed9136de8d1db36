//! Serializes YAML that Kubernetes and cloud-init both parse back to the same value.

use serde_json::Value;

/// Serializes `value` as YAML. A string that looks like a number, a boolean or a template is
/// quoted.
pub fn to_yaml(value: &Value) -> String {
    // Folding would break long commands and keys over several lines.
    let options =
        serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX, min_fold_chars: usize::MAX };
    // JSON is valid YAML, so it serves as the fallback.
    serde_saphyr::to_string_with_options(value, options).unwrap_or_else(|_| format!("{value}\n"))
}

/// Serializes `documents` as a YAML stream, with `---` before each one.
pub fn to_yaml_stream<'a>(documents: impl IntoIterator<Item = &'a Value>) -> String {
    documents
        .into_iter()
        .map(|document| format!("---\n{}", to_yaml(document)))
        .collect()
}

#[cfg(test)]
mod tests {
    use capyard_findings::Source;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::parse_values;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn round_trips_any_string(text in r#"[ \t\r\n:#'"{}\[\]&*!|>%@`<~_,.0-9a-fxyno\\-]{0,10}|\PC{0,6}|[\x00-\x1f\u{85}\u{2028}a]{1,4}"#) {
            let value = json!({ "value": text, "list": [text, { "nested": text }], "map": { &text: 1 } });
            let yaml = to_yaml(&value);
            prop_assert_eq!(parse_values(&Source::new("out.yaml", &yaml)).ok(), Some(vec![value]), "{}", yaml);
        }
    }
}
