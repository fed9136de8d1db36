//! Table-driven tests of the validation rules. Each YAML document in this directory is one
//! [`Case`].

use capyard_findings::{Finding, Severity, Source};
use capyard_manifest::{InputOrigin, LoadedManifests, Scheme, parse_values, to_yaml};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::SCHEME;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    /// Each is merged over the entry of `defaults.yaml` for its kind.
    objects: Vec<Value>,
    /// A merge patch that gives the stored version of the first object, if the case is an update.
    previous: Option<Value>,
    /// Each finding's severity, code and path, in any order. The severity `refused` is an error
    /// that admission refuses.
    expected: Vec<String>,
}

fn parse_documents(text: &str) -> Vec<Value> {
    parse_values(&Source::new("", text)).unwrap()
}

fn apply_defaults(defaults: &Value, patch: &Value) -> Value {
    let kind = patch["kind"].as_str().unwrap();
    let mut object = json!({ "metadata": { "name": "test" } });
    for layer in [&defaults[kind], patch]
        .into_iter()
        .filter(|layer| !layer.is_null())
    {
        json_patch::merge(&mut object, layer);
    }
    object
}

fn collect_findings(scheme: &Scheme, objects: &[Value], previous: Option<Value>) -> Vec<Finding> {
    let mut reading = LoadedManifests::new(None, "default");
    let text = Vec::from_iter(objects.iter().map(to_yaml)).join("---\n");
    reading.add_source(Ok(Source::new("case.yaml", text)), InputOrigin::Explicit);
    let (mut objects, mut findings) = scheme.load_objects(&mut reading);
    // As in admission, a reference to an absent object produces no finding.
    objects.is_partial = true;
    if let Some(previous) = previous {
        let previous = scheme
            .load_object(capyard_manifest::Document::from_value(previous), None)
            .0;
        let key = objects.iter().next().unwrap().document.key();
        objects.insert_live_object(key, Some(previous));
    }
    findings.extend(scheme.validate_objects(&objects));
    reading.collect_findings(findings)
}

fn format_finding(finding: &Finding) -> String {
    let severity = match finding.severity {
        _ if finding.is_refused => "refused",
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Note => "note",
    };
    assert!(
        finding.help.is_some() && finding.location.is_some(),
        "{finding:?}"
    );
    format!(
        "{severity} {} {}",
        finding.code,
        finding.path.clone().unwrap_or_default()
    )
}

fn assert_cases(text: &str) {
    let defaults = parse_documents(include_str!("defaults.yaml")).remove(0);
    let mut failures = Vec::new();
    for document in parse_documents(text) {
        let Case {
            name,
            objects,
            previous,
            mut expected,
        } = serde_json::from_value(document).unwrap();
        let objects = Vec::from_iter(
            objects
                .iter()
                .map(|object| apply_defaults(&defaults, object)),
        );
        let previous = previous.map(|patch| {
            let mut previous = objects[0].clone();
            json_patch::merge(&mut previous, &patch);
            previous
        });
        let findings = collect_findings(&SCHEME, &objects, previous);
        let mut actual = Vec::from_iter(findings.iter().map(format_finding));
        actual.sort();
        expected.sort();
        if actual != expected {
            let messages = Vec::from_iter(findings.iter().map(|finding| &finding.message));
            failures.push(format!(
                "{name}\n  expected {expected:?}\n  actual   {actual:?}\n  {messages:?}"
            ));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn reports_negative_and_inverted_limits() {
    assert_cases(include_str!("limits.yaml"));
}

#[test]
fn reports_malformed_images_flags_and_bmc_addresses() {
    assert_cases(include_str!("syntax.yaml"));
}

#[test]
fn reports_overlapping_selectors_and_addresses() {
    assert_cases(include_str!("overlaps.yaml"));
}

#[test]
fn distinguishes_third_party_kinds_from_typos() {
    assert_cases(include_str!("kinds.yaml"));
}

#[test]
fn reports_independent_errors_in_one_run() {
    assert_cases(include_str!("multiple-errors.yaml"));
}

#[test]
fn refuses_what_upstream_webhooks_refuse() {
    assert_cases(include_str!("upstream-webhooks.yaml"));
}
