//! `explain`, `new`, and the descriptions of fields.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use crate::{TestDirectory, run_capyard};

#[test]
fn each_code_is_declared_once() {
    let output = run_capyard("explain --format json").parse_json();
    let names = Vec::from_iter(
        output["codes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|entry| entry["code"].as_str().unwrap()),
    );
    assert!(
        names.contains(&"quorum-at-risk") && names.contains(&"yaml-syntax"),
        "{names:?}"
    );
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len(), "{names:?}");
}

#[test]
fn explain_accepts_condition_reason() {
    assert!(
        run_capyard("explain QuorumAtRisk")
            .assert_success()
            .contains("majority")
    );
}

#[test]
fn explain_suggests_code_for_typo() {
    let output = run_capyard("explain quorum-at-rsik");
    assert!(
        output.status == 2 && output.stderr.contains("did you mean quorum-at-risk?"),
        "{output}"
    );
}

#[test]
fn new_output_passes_check_for_each_provider_and_distribution() {
    let list_choices = |flag: &str| {
        let stderr = run_capyard(&format!("new --{flag} none")).stderr;
        stderr
            .split_once("use one of: ")
            .unwrap()
            .1
            .trim()
            .split(", ")
            .map(|name| format!("--{flag} {name}"))
            .collect::<Vec<_>>()
    };
    for provider in list_choices("provider") {
        for distribution in list_choices("distribution") {
            for extra_flags in [
                "",
                "--kubernetes v1.35.0",
                "--kubernetes v1.36.4",
                "--kubernetes v1.37.0",
                "no -n 123 --control-planes 3 --workers 0 --kubernetes 1.33.4",
            ] {
                let new = run_capyard(&format!("new {provider} {distribution} {extra_flags}"));
                let pair =
                    [&provider, &distribution].map(|choice| choice.split_once(' ').unwrap().1);
                if matches!(
                    pair,
                    ["local" | "maas", "talos"] | ["local" | "hetzner" | "metal3", "ck8s"]
                ) {
                    assert!(
                        new.status == 2 && new.stderr.contains("or another --provider"),
                        "{new}"
                    );
                    continue;
                }
                let manifest = new.assert_success();
                assert_eq!(
                    TestDirectory::with_files(&[("a.yaml", &manifest)]).list_findings("-f a.yaml"),
                    [""; 0],
                    "{manifest}"
                );
            }
        }
    }
}

#[test]
fn new_selects_the_newest_release_that_runs_the_kubernetes_version() {
    for (flags, expected_lines) in [
        ("", &["version: v1.38.0"][..]),
        ("--provider maas", &["version: v1.38.0"]),
        (
            "--provider hetzner",
            &[
                "version: v1.38.0",
                "talosVersion: v1.15",
                "imageName: talos-v1.15",
            ],
        ),
        (
            "--provider hetzner --kubernetes v1.37.0",
            &["version: v1.37.0", "talosVersion: v1.15"],
        ),
        (
            "--provider metal3 --kubernetes v1.31.2",
            &["version: v1.31.2", "talosVersion: v1.13"],
        ),
        (
            "--provider metal3 --kubernetes v1.20.0",
            &["version: v1.20.0", "talosVersion: v1.7"],
        ),
        (
            "--provider metal3 --kubernetes v1.99.0",
            &["version: v1.99.0", "talosVersion: v1.15"],
        ),
    ] {
        let manifest = run_capyard(&format!("new {flags}")).assert_success();
        for expected in expected_lines {
            assert!(
                manifest.lines().any(|line| line.trim() == *expected),
                "{flags}: {manifest}"
            );
        }
    }
}

fn list_undescribed_fields(schema: &Value, path: &str) -> Vec<String> {
    let fields = schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(|(name, field)| {
            let path = format!("{path}.{name}");
            let is_described = field["description"]
                .as_str()
                .is_some_and(|description| description.ends_with('.'));
            list_undescribed_fields(field, &path)
                .into_iter()
                .chain((!is_described).then_some(path))
        });
    let nested_schemas = ["items", "additionalProperties"]
        .into_iter()
        .filter_map(|keyword| schema.get(keyword));
    fields
        .chain(nested_schemas.flat_map(|inner| list_undescribed_fields(inner, path)))
        .collect()
}

#[test]
fn every_field_of_every_version_has_a_description() {
    for crd in run_capyard("crds --format json").parse_json()["items"]
        .as_array()
        .unwrap()
    {
        for version in crd["spec"]["versions"].as_array().unwrap() {
            // The API server forbids a description on `metadata`, and adds its own.
            assert_eq!(
                list_undescribed_fields(&version["schema"]["openAPIV3Schema"], ""),
                [".metadata"],
                "{}",
                crd["metadata"]["name"]
            );
        }
    }
}

#[test]
fn json_schema_forbids_unknown_fields_and_allows_null() {
    let schema = run_capyard("crds --format json-schema").parse_json();
    let is_v1beta1_machine_deployment = |case: &&Value| {
        let identity = &case["if"]["properties"];
        identity["kind"]["const"] == "MachineDeployment"
            && identity["apiVersion"]["const"] == "cluster.x-k8s.io/v1beta1"
    };
    let spec = &schema["allOf"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_v1beta1_machine_deployment)
        .unwrap()["then"]["properties"]["spec"];
    let surge = spec
        .pointer("/properties/strategy/properties/rollingUpdate/properties/maxSurge/type")
        .unwrap();
    assert_eq!(
        format!("{} {surge}", spec["additionalProperties"]),
        r#"false ["integer","string","null"]"#
    );
}

#[test]
fn json_schema_omits_kubernetes_extensions() {
    let schema = run_capyard("crds --format json-schema").parse_json();
    // ClusterClass has properties named `x-kubernetes-*`. Their values are schemas, so `{` is allowed.
    assert!(
        !Regex::new(r#""x-kubernetes[a-z-]*":[^{]"#)
            .unwrap()
            .is_match(&schema.to_string())
    );
}
