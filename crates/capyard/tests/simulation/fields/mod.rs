//! Checks that every spec field has an effect or is reported as having none. The schemas supply the
//! list of leaf fields, and each leaf needs a [`FieldCoverage`].
//!
//! The first test tier requires a case to set each leaf that has no other coverage. The `full` tier
//! also requires the case's outcome to depend on that leaf, which proves an effect but not its
//! correctness. `CAPYARD_CASE=name` runs one case and prints its effects. [`status`] uses the same
//! runs.

mod case;
mod coverage;
mod effects;
mod leaf;
mod offline;
mod status;
mod status_writes;

use std::process::Command;
use std::sync::LazyLock;

use capyard_findings::Source;
use capyard_manifest::parse_values;
use serde_json::Value;

use self::case::{Baseline, Case};
use self::coverage::{
    CoverageMap, FieldCoverage, Waivers, apply_waivers, parse_documents, print_counts,
    read_data_file,
};
use self::leaf::UPSTREAM_SCHEME;

static WAIVERS: LazyLock<Waivers> =
    LazyLock::new(|| parse_documents(&read_data_file("waivers.yaml")).remove(0));

const NO_EFFECT_MESSAGE: &str =
    "no case shows an effect of this field, and no validation rule reports it";

fn load_spec_cases() -> Vec<Case> {
    parse_documents(&read_data_file("cases.yaml"))
}

/// Returns the coverage of every spec leaf. `edit_schema` is first called with each kind's schema.
fn compute_coverage(baselines: &[Baseline], edit_schema: fn(&str, &mut Value)) -> CoverageMap {
    let mut coverage_map = CoverageMap::new();
    for definition in UPSTREAM_SCHEME.definitions() {
        for version in definition.versions() {
            let mut schema = definition.get_version_schema(version).unwrap().clone();
            edit_schema(&definition.kind.name, &mut schema);
            for (name, coverage) in offline::list_static_coverage(definition, version, &schema) {
                let entry = coverage_map.entry(name).or_default();
                *entry = coverage.max(*entry);
            }
        }
    }
    // A leaf that a case sets must have an effect, even if it is reported in other configurations.
    for (baseline, assignment) in baselines.iter().flat_map(|baseline| {
        baseline
            .assignments
            .iter()
            .map(move |assignment| (baseline, assignment))
    }) {
        let entry = coverage_map
            .entry(assignment.leaf.name.clone())
            .or_default();
        *entry = Some(if baseline.has_traced_assignment(assignment) {
            FieldCoverage::Traced
        } else {
            FieldCoverage::Set
        })
        .max(*entry);
    }
    coverage_map
}

/// Reruns each case with other values for each leaf whose coverage is only [`FieldCoverage::Set`].
fn try_alternatives(coverage_map: &mut CoverageMap, baselines: &[Baseline]) {
    for baseline in baselines {
        assert!(
            !baseline.has_different_effects(None),
            "the case {} does not replay exactly",
            baseline.case.name
        );
        for assignment in &baseline.assignments {
            let entry = coverage_map.get_mut(&assignment.leaf.name).unwrap();
            if *entry == Some(FieldCoverage::Set) && baseline.depends_on(assignment) {
                *entry = Some(FieldCoverage::Changed);
            }
        }
    }
    for coverage in coverage_map.values_mut() {
        coverage.take_if(|coverage| *coverage == FieldCoverage::Set);
    }
}

/// Covers specs and statuses in one test, so that each case runs once. An unused field is added to
/// one schema, and must be the only failure.
#[test]
fn every_spec_and_status_leaf_is_covered() {
    let add_unused_field = |kind: &str, schema: &mut Value| {
        if kind == "BareMetalHost" {
            for part in ["spec", "status"] {
                schema["properties"][part]["properties"]["unused"] =
                    serde_json::json!({ "type": "string" });
            }
        }
    };
    let cases = load_spec_cases();
    let baselines = Vec::from_iter(cases.iter().map(Case::run_baseline));
    let spec_failures = apply_waivers(
        &mut compute_coverage(&baselines, add_unused_field),
        &WAIVERS,
        NO_EFFECT_MESSAGE,
    );
    assert_eq!(
        spec_failures,
        [format!("BareMetalHost spec.unused: {NO_EFFECT_MESSAGE}")]
    );
    let status_failures = status::list_failures(&baselines, add_unused_field);
    assert_eq!(
        status_failures,
        ["BareMetalHost status.unused: no controller writes this field in any case"]
    );
}

/// These fields are only copied into a Machine, a status or a template hash.
#[test]
fn copying_a_leaf_is_not_an_effect() {
    let cases: Vec<Case> = parse_documents(
        "{name: copied fields, fixture: hetzner, steps: [{
            HCloudMachineTemplate demo-workers spec.template.spec: {unused: a, sshKeys: [{name: cluster, fingerprint: fill}]},
            MachineDeployment demo spec.template.spec.providerID: fill
        }, 90]}",
    );
    let baseline = cases[0].run_baseline();
    let has_effect = |assignment: &&case::LeafAssignment| {
        baseline.has_traced_assignment(assignment) || baseline.depends_on(assignment)
    };
    let effective_leaves = Vec::from_iter(
        baseline
            .assignments
            .iter()
            .filter(has_effect)
            .map(|assignment| assignment.leaf.name.as_str()),
    );
    assert_eq!(
        (baseline.assignments.len(), effective_leaves),
        (4, vec!["HCloudMachine spec.sshKeys[].name"])
    );
}

#[test]
fn scheme_has_every_kind_that_the_binary_serves() {
    let crds = Command::new(env!("CARGO_BIN_EXE_capyard"))
        .arg("crds")
        .output()
        .unwrap()
        .stdout;
    let crds = parse_values(&Source::new("", String::from_utf8(crds).unwrap())).unwrap();
    let kinds = crds.iter().map(|crd| {
        [&crd["spec"]["group"], &crd["spec"]["names"]["kind"]].map(|field| field.as_str().unwrap())
    });
    let unlisted = kinds.filter(|[group, kind]| {
        UPSTREAM_SCHEME.find_definition(group, kind).is_none() && !kind.starts_with("Local")
    });
    assert_eq!(Vec::from_iter(unlisted), [[""; 2]; 0]);
}

mod long {
    use super::*;

    #[test]
    fn every_leaf_set_by_a_case_has_an_effect() {
        let (mut cases, selected_name) = (load_spec_cases(), std::env::var("CAPYARD_CASE").ok());
        cases.retain(|case| selected_name.as_ref().is_none_or(|name| case.name == *name));
        let baselines = Vec::from_iter(cases.iter().map(Case::run_baseline));
        let mut coverage_map = compute_coverage(&baselines, |_, _| {});
        try_alternatives(&mut coverage_map, &baselines);
        if selected_name.is_some() {
            println!("{}", baselines[0].effects.join("\n\n"));
            for assignment in &baselines[0].assignments {
                println!(
                    "{} {:?}",
                    assignment.leaf.name, coverage_map[&assignment.leaf.name]
                );
            }
            return;
        }
        let failures = apply_waivers(&mut coverage_map, &WAIVERS, NO_EFFECT_MESSAGE);
        print_counts(&coverage_map);
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}
