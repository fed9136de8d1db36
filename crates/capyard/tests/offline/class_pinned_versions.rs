//! The validation of worker groups with a pinned version.

use capyard_findings::Source;
use capyard_manifest::parse_values;
use serde_json::{Value, json};

use crate::class::{CLASS, check_edited_manifest};
use crate::destructive_edits::{
    build_control_plane, build_provisioned_cluster, list_refused_paths, merge_patch,
};

const GROUP_PATH: &str = "spec.topology.workers.machineDeployments[0]";
const PIN_PATH: &str = "spec.topology.workers.machineDeployments[0].version";

/// Checks the example, whose cluster is on v1.34.3, with `version` as its workers' version.
fn check_pinned_example(version: &str, edits: &[(&str, &str)]) -> Vec<String> {
    let entry = format!("class: general\n          version: {version}\n");
    check_edited_manifest(&CLASS.replacen("class: general\n", &entry, 1), edits)
}

#[test]
fn accepts_pinned_version_within_skew() {
    assert_eq!(check_pinned_example("v1.33.4", &[]), [""; 0]);
}

#[test]
fn rejects_malformed_or_unsupported_pinned_version() {
    for (version, code) in [
        ("v1.34", "version-invalid"),
        ("1.34.3", "version-invalid"),
        ("v1.34.4", "version-skew"),
        ("v1.30.9", "version-skew"),
    ] {
        assert_eq!(
            check_pinned_example(version, &[]),
            [format!("error {code} {PIN_PATH}")],
            "{version}"
        );
    }
}

#[test]
fn rejects_pinned_version_that_class_does_not_list() {
    let versions = "  kubernetesVersions: [v1.34.3]\n  variables:\n    - name";
    assert_eq!(
        check_pinned_example("v1.33.4", &[("  variables:\n    - name", versions)]),
        [format!("error version-invalid {PIN_PATH}")]
    );
}

#[test]
fn rejects_pinned_version_with_defer_annotation() {
    let entry = "class: general\n          metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ''}}\n";
    assert_eq!(
        check_pinned_example("v1.34.3", &[("class: general\n", entry)]),
        [format!("error invalid-value {PIN_PATH}")]
    );
}

fn build_topology_patch(version: &str, pinned_version: Option<&str>) -> Value {
    let mut group = json!({ "name": "workers", "class": "general" });
    if let Some(pinned_version) = pinned_version {
        group["version"] = pinned_version.into();
    }
    let topology = json!({
        "classRef": { "name": "lab" },
        "version": version,
        "workers": { "machineDeployments": [group] },
    });
    json!({ "metadata": { "namespace": "default" }, "spec": { "topology": topology } })
}

/// Returns a provisioned Cluster on v1.35.0.
fn build_cluster(pinned_version: Option<&str>) -> Value {
    merge_patch(
        build_provisioned_cluster(),
        &build_topology_patch("v1.35.0", pinned_version),
    )
}

/// Returns a Cluster on v1.35.0 whose pinned workers are upgrading from v1.33.0 to v1.34.0.
fn build_upgrading_cluster() -> Value {
    let condition = json!({
        "type": "TopologyReconciled", "status": "False", "reason": "ClusterUpgrading", "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    });
    let versions =
        ["v1.33.0", "v1.34.0"].map(|version| json!({ "version": version, "replicas": 1 }));
    let status = json!({ "conditions": [condition], "workers": { "versions": versions } });
    merge_patch(build_cluster(Some("v1.34.0")), &json!({ "status": status }))
}

fn parse_class() -> Value {
    let class = parse_values(&Source::new("", CLASS)).unwrap().remove(1);
    merge_patch(class, &json!({ "metadata": { "namespace": "default" } }))
}

/// Returns the paths that are refused when `cluster` is updated to the two versions.
fn list_refusals(cluster: &Value, version: &str, pinned_version: Option<&str>) -> Vec<String> {
    let control_plane = merge_patch(
        build_control_plane(("v1", "AcmeControlPlane"), "v1.35.0"),
        &json!({ "metadata": { "namespace": "default" } }),
    );
    let patch = build_topology_patch(version, pinned_version);
    list_refused_paths(
        "version-skew",
        cluster,
        &patch,
        &[parse_class(), control_plane],
    )
}

#[test]
fn first_pinned_version_must_not_downgrade() {
    let cluster = build_cluster(None);
    assert_eq!(list_refusals(&cluster, "v1.35.0", Some("v1.35.0")), [""; 0]);
    assert_eq!(
        list_refusals(&cluster, "v1.35.0", Some("v1.34.0")),
        [PIN_PATH]
    );
}

#[test]
fn pinned_version_may_only_increase() {
    let cluster = build_cluster(Some("v1.33.0"));
    assert_eq!(list_refusals(&cluster, "v1.35.0", Some("v1.35.0")), [""; 0]);
    assert_eq!(
        list_refusals(&cluster, "v1.35.0", Some("v1.32.0")),
        [PIN_PATH]
    );
}

#[test]
fn refuses_pinned_version_above_running_control_plane() {
    let cluster = build_cluster(Some("v1.35.0"));
    assert_eq!(
        list_refusals(&cluster, "v1.36.0", Some("v1.36.0")),
        [PIN_PATH]
    );
}

#[test]
fn unpinning_requires_topology_version() {
    let list_for_pin = |pin| list_refusals(&build_cluster(Some(pin)), "v1.35.0", None);
    assert_eq!(list_for_pin("v1.35.0"), [""; 0]);
    assert_eq!(list_for_pin("v1.34.0"), [GROUP_PATH]);
}

#[test]
fn refuses_upgrade_beyond_skew_of_previous_pinned_version() {
    assert_eq!(
        list_refusals(&build_cluster(Some("v1.32.0")), "v1.36.0", Some("v1.35.0")),
        ["spec.topology.version"]
    );
}

#[test]
fn pinned_version_may_only_be_reverted_during_upgrade() {
    let cluster = build_upgrading_cluster();
    assert_eq!(list_refusals(&cluster, "v1.35.0", Some("v1.33.0")), [""; 0]);
    assert_eq!(
        list_refusals(&cluster, "v1.35.0", Some("v1.35.0")),
        [PIN_PATH]
    );
}
