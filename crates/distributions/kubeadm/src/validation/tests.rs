//! Unit tests of the rules for versions, and of the locations of Ignition findings.

use capyard_api::FieldPath;
use capyard_findings::{Finding, Source};
use capyard_manifest::{Document, InputOrigin, LoadedManifests, Scheme};
use serde_json::{Value, json};

use super::SKIP_COREDNS_ANNOTATION;
use crate::api::{KubeadmConfig, KubeadmControlPlane};

/// Validates `manifest`, as an update if there is a `live_object`.
fn validate_manifest(manifest: &str, live_object: Option<Value>) -> Vec<Finding> {
    let mut scheme = Scheme::default();
    scheme.add_kinds([
        KubeadmConfig::definition(),
        KubeadmControlPlane::definition(),
    ]);
    super::register(&mut scheme);
    let mut manifests = LoadedManifests::new(None, "default");
    manifests.add_source(Ok(Source::new("a.yaml", manifest)), InputOrigin::Explicit);
    let (mut objects, mut findings) = scheme.load_objects(&mut manifests);
    if let Some(value) = live_object {
        let (object, _) = scheme.load_object(Document::from_value(value), None);
        objects.insert_live_object(object.document.key(), Some(object));
    }
    findings.extend(scheme.validate_objects(&objects));
    manifests.collect_findings(findings)
}

fn build_control_plane(version: &str, cluster_configuration: &Value) -> Value {
    let reference = json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "LocalMachineTemplate", "name": "a" });
    json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2",
        "kind": "KubeadmControlPlane",
        "metadata": { "namespace": "default", "name": "a" },
        "spec": {
            "version": version,
            "machineTemplate": { "spec": { "infrastructureRef": reference } },
            "kubeadmConfigSpec": { "clusterConfiguration": cluster_configuration },
        },
    })
}

fn list_finding_codes(object: &Value, live_object: Option<Value>) -> Vec<String> {
    let findings = validate_manifest(&object.to_string(), live_object);
    findings
        .iter()
        .map(|finding| format!("{:?} {}", finding.severity, finding.code.name()))
        .collect()
}

fn check_versions(version: &str, etcd_tag: &str) -> Vec<String> {
    let configuration = json!({ "etcd": { "local": { "imageTag": etcd_tag } } });
    list_finding_codes(&build_control_plane(version, &configuration), None)
}

fn check_coredns_upgrade(new_tag: &str) -> Vec<String> {
    let [previous, updated] = ["v1.14.1", new_tag]
        .map(|tag| build_control_plane("v1.37.0", &json!({ "dns": { "imageTag": tag } })));
    list_finding_codes(&updated, Some(previous))
}

#[test]
fn accepts_known_kubernetes_releases() {
    for version in ["v1.35.0", "v1.36.4", "v1.37.0", "v1.38.9"] {
        assert_eq!(check_versions(version, "3.6.8-0"), [""; 0], "{version}");
    }
}

#[test]
fn warns_about_newer_kubernetes_release() {
    assert_eq!(
        check_versions("v1.39.0", "3.7.0-0"),
        ["Warning kubeadm-release-unknown"]
    );
}

#[test]
fn rejects_etcd_3_5_from_kubernetes_1_36() {
    assert_eq!(check_versions("v1.35.8", "3.5.16-0"), [""; 0]);
    assert_eq!(
        check_versions("v1.36.0", "3.5.16-0"),
        ["Error etcd-too-old"]
    );
}

#[test]
fn accepts_etcd_tag_without_etcd_version() {
    for tag in ["latest", "v1.2.0-vendor"] {
        assert_eq!(check_versions("v1.37.0", tag), [""; 0], "{tag}");
    }
}

#[test]
fn accepts_upgrade_to_coredns_1_15() {
    assert_eq!(check_coredns_upgrade("v1.15.0"), [""; 0]);
}

#[test]
fn warns_about_newer_coredns_release() {
    assert_eq!(
        check_coredns_upgrade("v1.16.0"),
        ["Warning kubeadm-release-unknown"]
    );
}

#[test]
fn rejects_coredns_downgrade() {
    assert_eq!(check_coredns_upgrade("v1.13.0"), ["Error invalid-value"]);
}

/// Asserts that `object` has one finding, whose fix contains `expected_fix`, and that it has none
/// after `apply_fix`.
#[track_caller]
fn assert_fix_is_clean(
    mut object: Value,
    live_object: Option<Value>,
    expected_fix: &str,
    apply_fix: impl FnOnce(&mut Value),
) {
    let findings = validate_manifest(&object.to_string(), live_object.clone());
    let fixes = Vec::from_iter(findings.iter().filter_map(|finding| finding.help.clone()));
    assert!(
        fixes.len() == 1 && fixes[0].contains(expected_fix),
        "{fixes:?}"
    );
    apply_fix(&mut object);
    assert_eq!(list_finding_codes(&object, live_object), [""; 0]);
}

fn set_cluster_configuration(object: &mut Value, path: &str, value: &str) {
    FieldPath::from("spec.kubeadmConfigSpec.clusterConfiguration")
        .join(path)
        .set(object, value);
}

#[test]
fn each_fix_for_old_etcd_gives_a_clean_result() {
    let configuration = json!({ "etcd": { "local": { "imageTag": "3.5.16-0" } } });
    for version in ["v1.36.0", "v1.37.0", "v1.38.0"] {
        let object = build_control_plane(version, &configuration);
        assert_fix_is_clean(object.clone(), None, "an etcd 3.6 release", |object| {
            set_cluster_configuration(object, "etcd.local.imageTag", "3.6.0-0");
        });
        assert_fix_is_clean(object, None, "or remove it", |object| {
            object["spec"]["kubeadmConfigSpec"] = json!({ "format": "cloud-config" });
        });
    }
}

#[test]
fn each_fix_for_coredns_downgrade_gives_a_clean_result() {
    let [previous, updated] = ["v1.14.1", "v1.13.0"]
        .map(|tag| build_control_plane("v1.37.0", &json!({ "dns": { "imageTag": tag } })));
    let previous = Some(previous);
    assert_fix_is_clean(updated.clone(), previous.clone(), "v1.14.1", |object| {
        set_cluster_configuration(object, "dns.imageTag", "v1.14.1");
    });
    assert_fix_is_clean(updated, previous, SKIP_COREDNS_ANNOTATION, |object| {
        object["metadata"]["annotations"] = json!({ SKIP_COREDNS_ANNOTATION: "" });
    });
}

#[test]
fn fix_for_skipped_minor_version_gives_a_clean_result() {
    let configuration = json!({ "imageRepository": "registry.example" });
    for minor in 33..=36 {
        let [previous, updated] = [minor, minor + 2]
            .map(|minor| build_control_plane(&format!("v1.{minor}.0"), &configuration));
        let next_version = format!("v1.{}", minor + 1);
        assert_fix_is_clean(updated, Some(previous), &next_version, |object| {
            object["spec"]["version"] = format!("{next_version}.0").into();
        });
    }
}

#[test]
fn locates_additional_config_error_in_manifest() {
    let manifest = "\
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata: {name: a}
spec:
  format: ignition
  ignition:
    containerLinuxConfig:
      additionalConfig: |
        systemd:
          units:
            - name: a.service
            - name: b
";
    let findings = validate_manifest(manifest, None);
    insta::assert_snapshot!(
        findings
            .iter()
            .map(|finding| finding.render(false))
            .collect::<String>()
    );
}
