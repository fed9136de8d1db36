//! Checks that a controller writes every status leaf in some case, unless `status-waivers.yaml`
//! lists it. This proves that a leaf is set, not that its value is correct.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use capyard_api::crd::CrdDefinition;
use serde_json::{Value, json};

use super::case::{Baseline, Case};
use super::coverage::{
    CoverageMap, FieldCoverage, Waivers, apply_waivers, parse_documents, print_counts,
    read_data_file,
};
use super::leaf::{UPSTREAM_SCHEME, generate_value, get_kind_label};
use super::status_writes::{LeafNames, collect_changed_leaves};

static WAIVERS: LazyLock<Waivers> =
    LazyLock::new(|| parse_documents(&read_data_file("status-waivers.yaml")).remove(0));

/// Returns a message for each uncovered status leaf and each obsolete waiver. `baselines` are the
/// runs of the spec cases. `edit_schema` is first called with each stored schema.
pub(super) fn list_failures(
    baselines: &[Baseline],
    edit_schema: fn(&str, &mut Value),
) -> Vec<String> {
    let cases: Vec<Case> = parse_documents(&read_data_file("status-cases.yaml"));
    let status_baselines = Vec::from_iter(cases.iter().map(Case::run_baseline));
    let written_leaves = BTreeSet::from_iter(
        baselines
            .iter()
            .chain(&status_baselines)
            .flat_map(|baseline| &baseline.written),
    );
    let mut coverage_map = CoverageMap::new();
    for definition in UPSTREAM_SCHEME.definitions() {
        let kind_label = get_kind_label(definition);
        let mut schema = definition.schema().clone();
        edit_schema(&definition.kind.name, &mut schema);
        for name in list_status_leaves(
            &kind_label,
            &schema,
            &build_full_status(definition, &schema),
        ) {
            let coverage = written_leaves
                .contains(&name)
                .then_some(FieldCoverage::Written);
            coverage_map.insert(name, coverage);
        }
        for version in definition.versions().skip(1) {
            let (kind_label, schema) = (
                format!("{version} {kind_label}"),
                definition.get_version_schema(version).unwrap(),
            );
            let api_version = format!("{}/{version}", definition.kind.group);
            let converted_object = definition.convert_to_version(
                build_full_status(definition, definition.schema()),
                &api_version,
                &|_, _| None,
            );
            let converted_leaves = list_status_leaves(&kind_label, schema, &converted_object);
            for name in
                list_status_leaves(&kind_label, schema, &build_full_status(definition, schema))
            {
                let coverage = converted_leaves
                    .contains(&name)
                    .then_some(FieldCoverage::Converted);
                coverage_map.insert(name, coverage);
            }
        }
    }
    let failures = apply_waivers(
        &mut coverage_map,
        &WAIVERS,
        "no controller writes this field in any case",
    );
    print_counts(&coverage_map);
    failures
}

/// Returns an object that sets every status leaf of `schema`.
fn build_full_status(CrdDefinition { kind, .. }: &CrdDefinition, schema: &Value) -> Value {
    let status = schema["properties"]
        .get("status")
        .map(|schema| generate_value(schema, ""));
    let metadata = json!({ "namespace": "a", "name": "a" });
    json!({ "apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, "status": status })
}

fn list_status_leaves(kind_label: &str, schema: &Value, object: &Value) -> LeafNames {
    let mut names = LeafNames::new();
    collect_changed_leaves(
        &format!("{kind_label} status"),
        &schema["properties"]["status"],
        &Value::Null,
        &object["status"],
        &mut names,
    );
    names
}

#[test]
fn status_leaf_set_only_by_a_case_is_not_covered() {
    let cases: Vec<Case> = parse_documents(
        "{name: status patch, fixture: local, steps: [{KubeadmControlPlane demo status.lastRemediation: fill}, 2]}",
    );
    let written_leaves = cases[0].run_baseline().written;
    assert!(written_leaves.contains("KubeadmControlPlane status.selector"));
    assert!(!written_leaves.contains("KubeadmControlPlane status.lastRemediation.machine"));
}
