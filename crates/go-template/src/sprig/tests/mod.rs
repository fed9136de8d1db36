//! Each line of a table has a template, ` => ` and the expected result.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::*;

const RANDOM_TEMPLATE: &str =
    r#"{{ randInt 0 1000000 }} {{ shuffle "abcdefgh" }} {{ encryptAES "a" "b" }}"#;

fn render_text(template: &str) -> Result<String, String> {
    let variables = json!({ "version": "v1.34.3+k3s", "list": ["b", "a", "b"], "map": { "x": 1, "y": { "z": "<2>" } } });
    render_template(template, &variables).map(|text| text.replace('\n', "\\n"))
}

/// Returns the lines of `table` whose result `is_match` rejects, with that result.
fn find_mismatches(
    table: &str,
    is_match: fn(&Result<String, String>, &str) -> bool,
) -> Vec<String> {
    let cases = table.lines().map(|line| line.rsplit_once(" => ").unwrap());
    let mismatches = cases.filter_map(|(template, expected)| {
        let actual = render_text(template);
        (!is_match(&actual, expected))
            .then(|| format!("{template} => {actual:?}, not {expected:?}"))
    });
    mismatches.collect()
}

fn render_for_cluster(name: &str, version: &str) -> String {
    let cluster =
        json!({ "namespace": "default", "name": name, "topology": { "version": version } });
    render_template(
        RANDOM_TEMPLATE,
        &json!({ "builtin": { "cluster": cluster } }),
    )
    .unwrap()
}

/// `names.txt` has the keys of sprig 3.3.0's `HermeticTxtFuncMap`.
#[test]
fn defines_every_function_of_upstream() {
    let names = include_str!("names.txt").split_whitespace();
    let undefined = names.filter(|name| parse_template(&format!("{{{{ {name} }}}}")).is_err());
    assert_eq!(Vec::from_iter(undefined), [""; 0]);
}

/// `outputs.txt` has the output of sprig 3.3.0.
#[test]
fn matches_sprig_output() {
    let mismatches = find_mismatches(include_str!("outputs.txt"), |actual, expected| {
        actual.as_deref() == Ok(expected)
    });
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn rejects_invalid_and_expensive_calls() {
    let mismatches = find_mismatches(include_str!("errors.txt"), |actual, fragment| {
        actual
            .as_ref()
            .is_err_and(|reason| reason.contains(fragment))
    });
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn accepts_operands_whose_types_go_rejects() {
    let template = r#"{{ eq .absent nil }} {{ ne .map.x 1 }} {{ eq "b" "a" "b" }} {{ omit .absent "a" | len }} {{ slice "abc" 1 }}"#;
    assert_eq!(render_text(template).unwrap(), "true false true 0 bc");
}

#[test]
fn no_function_panics_on_extreme_arguments() {
    let operands = [
        json!(null),
        json!(i64::MIN),
        json!(i64::MAX),
        json!(1),
        json!("é é"),
        json!(""),
        json!([1]),
        json!({ "a": 1 }),
    ]
    .map(|operand| heap::store_value(&operand));
    let slow_names = ["bcrypt", "htpasswd"];
    for (_, function) in FUNCTIONS
        .iter()
        .filter(|(name, _)| !slow_names.contains(name))
    {
        for first in &operands {
            for second in &operands {
                let arguments = [first.clone(), second.clone(), "é é é é é".into()];
                for count in 0..=arguments.len() {
                    crate::budget::start_evaluation();
                    let _ = function(&arguments[..count]);
                }
            }
        }
    }
}

#[test]
fn error_has_line_number_of_source() {
    let reason = render_text("{{ $a := dict\n  \"a\" .map.x\n}}\n{{ .version.x }}").unwrap_err();
    assert!(reason.starts_with("line 4: "), "{reason}");
}

#[test]
fn nesting_limit_includes_inserted_parentheses() {
    let template = format!("{{{{ {}.a{} }}}}", "or (".repeat(50), ").a 1".repeat(50));
    assert!(
        render_text(&template)
            .unwrap_err()
            .contains("nested too deeply")
    );
}

#[test]
fn random_values_do_not_depend_on_other_variables() {
    assert_eq!(
        render_for_cluster("a", "v1.34.0"),
        render_for_cluster("a", "v1.35.0")
    );
}

#[test]
fn random_values_differ_between_clusters() {
    assert_ne!(
        render_for_cluster("a", "v1.34.0"),
        render_for_cluster("b", "v1.34.0")
    );
}

/// A change to these values would replace the machines of existing clusters.
#[test]
fn random_values_are_stable_across_releases() {
    assert_eq!(
        render_for_cluster("a", "v1.34.0"),
        "82698 hcgfabde iUsGCj4jNxKKy6JxmfYpwkcR/XebqIXSCz+UBUwhTmU="
    );
}

#[test]
fn htpasswd_gives_a_verifiable_hash() {
    let entry = render_text(r#"{{ htpasswd "me" "secret" }}"#).unwrap();
    assert!(entry.starts_with("me:$2a$10$"), "{entry}");
    assert!(bcrypt::verify("secret", &entry["me:".len()..]).unwrap());
}

#[test]
fn custom_certificate_has_decoded_fields() {
    let generated = rcgen::generate_simple_self_signed(["example.com".into()]).unwrap();
    let (certificate, key) = (generated.cert.pem(), generated.signing_key.serialize_pem());
    let variables = json!({ "cert": BASE64_STANDARD.encode(&certificate), "key": BASE64_STANDARD.encode(&key) });
    let template = "{{ with buildCustomCert .cert .key }}{{ .Cert }}{{ .Key }}{{ end }}";
    assert_eq!(
        render_template(template, &variables).unwrap(),
        certificate + &key
    );
}
