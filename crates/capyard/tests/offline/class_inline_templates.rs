//! The validation and conversion of a ClusterClass with inline templates.

use capyard_findings::Source;
use capyard_manifest::parse_values;
use serde_json::{Value, json};

use crate::SCHEME;
use crate::class::{CLASS, check_edited_manifest};
use crate::destructive_edits::{list_refused_paths, merge_patch};

/// Returns the example with every template inline, and without the template objects.
fn build_inline_manifest() -> String {
    let (manifest, _) = CLASS.split_once("---\napiVersion: infrastructure").unwrap();
    let mut manifest = manifest.replace("templateRef:", "template:");
    for indentation in [6, 8, 12].map(|width| " ".repeat(width)) {
        manifest = manifest.replace(&format!("Template\n{indentation}name: lab\n"), "Template\n");
    }
    manifest
}

fn parse_class(manifest: &str) -> Value {
    parse_values(&Source::new("", manifest)).unwrap().remove(1)
}

fn list_errors(edits: &[(&str, &str)]) -> Vec<String> {
    let mut findings = check_edited_manifest(&build_inline_manifest(), edits);
    findings.retain(|finding| finding.starts_with("error"));
    findings
}

#[test]
fn accepts_class_without_template_objects() {
    assert_eq!(list_errors(&[]), [""; 0]);
}

#[test]
fn validates_patched_inline_template() {
    assert_eq!(
        list_errors(&[(
            "nodeRegistration/kubeletExtraArgs",
            "nodeRegistration/kubeletArgs"
        )]),
        ["error unknown-field spec.patches[0].definitions[0].jsonPatches[0].path"]
    );
}

#[test]
fn rejects_inline_kind_that_is_not_a_template() {
    assert_eq!(
        list_errors(&[("kind: LocalClusterTemplate", "kind: LocalCluster")]),
        ["error reference-kind spec.infrastructure.template.kind"]
    );
}

#[test]
fn rejects_component_with_reference_and_inline_template() {
    let both = "  infrastructure:\n    template: {apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1, kind: LocalClusterTemplate}\n";
    assert_eq!(
        check_edited_manifest(CLASS, &[("  infrastructure:\n", both)]),
        ["error invalid-value spec.infrastructure.template"]
    );
}

#[test]
fn rejects_component_without_template() {
    let patch = json!({ "spec": { "infrastructure": { "templateRef": null } } });
    assert_eq!(
        list_refused_paths("missing-field", &parse_class(CLASS), &patch, &[]),
        ["spec.infrastructure"]
    );
}

#[test]
fn switch_to_inline_template_must_keep_kind() {
    let list_refusals = |kind: &str| {
        let template =
            json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1", "kind": kind });
        let patch =
            json!({ "spec": { "infrastructure": { "templateRef": null, "template": template } } });
        list_refused_paths("class-incompatible", &parse_class(CLASS), &patch, &[])
    };
    assert_eq!(list_refusals("LocalClusterTemplate"), [""; 0]);
    assert_eq!(
        list_refusals("AcmeClusterTemplate"),
        ["spec.infrastructure.template.kind"]
    );
}

#[test]
fn inline_templates_survive_v1beta1_edit_of_worker_class() {
    let definition = SCHEME
        .find_definition("cluster.x-k8s.io", "ClusterClass")
        .unwrap();
    let set_failure_domain = |class: &mut Value| {
        class["spec"]["workers"]["machineDeployments"][0]["failureDomain"] = "a".into();
    };
    let mut class = merge_patch(
        parse_class(&build_inline_manifest()),
        &json!({ "spec": { "variables": null, "patches": null } }),
    );
    let mut older_class =
        definition.convert_to_version(class.clone(), "cluster.x-k8s.io/v1beta1", &|_, _| None);
    set_failure_domain(&mut older_class);
    set_failure_domain(&mut class);
    assert_eq!(definition.convert_to_storage_version(older_class).0, class);
}
