//! The findings of `check` for ClusterClasses, Clusters with a topology, and ClusterResourceSets.

use insta::assert_snapshot;

use crate::{TestDirectory, apply_edits};

pub(super) const CLASS: &str = include_str!("../../../../examples/class.yaml");
const HETZNER: &str = include_str!("../e2e/nodes/long/hetzner-class.yaml");
const RESOURCE_SET: &str = include_str!("../../../../examples/resource-set.yaml");

pub(super) fn check_edited_manifest(text: &str, edits: &[(&str, &str)]) -> Vec<String> {
    TestDirectory::with_files(&[("a.yaml", apply_edits(text, edits))]).list_findings("-f a.yaml")
}

#[test]
fn examples_have_no_findings() {
    for example in [CLASS, HETZNER, RESOURCE_SET] {
        assert_eq!(check_edited_manifest(example, &[]), [""; 0]);
    }
}

#[test]
fn maps_generated_object_errors_to_variable_patch_or_setting() {
    let edits = [
        ("enum: [fsn1, nbg1, hel1]", "minLength: 1"),
        ("value: nbg1", "value: ash"),
        (
            "      controlPlaneRegions: [fsn1]",
            "      hcloudNetwork: {enabled: true}\n      controlPlaneRegions: [fsn1]",
        ),
        ("controlPlane: {replicas: 1}", "controlPlane: {replicas: 2}"),
    ];
    assert_snapshot!(
        TestDirectory::with_files(&[("a.yaml", apply_edits(HETZNER, &edits))])
            .run("check -f a.yaml")
    );
}

#[test]
fn reports_cluster_errors_at_their_paths() {
    let audit = "value: 50\n      - {name: auditDays, value: 1.5}";
    let cases: &[(&[(&str, &str)], &str)] = &[
        (
            &[("value: 50", "value: 5")],
            "error variable-invalid spec.topology.variables[0].value",
        ),
        (
            &[("value: 50", audit)],
            "error variable-invalid spec.topology.variables[1].value",
        ),
        (
            &[
                ("name: maxPods", "name: maxPod"),
                ("          default: 110\n", ""),
            ],
            "error variable-unknown spec.topology.variables[0].name",
        ),
        (
            &[
                ("name: maxPods", "name: auditDays"),
                ("          default: 110\n", ""),
            ],
            "error variable-missing spec.topology.variables",
        ),
        (
            &[
                ("self >= oldSelf", "self % 7 == 0"),
                ("name: maxPods", "name: auditDays"),
            ],
            "error variable-invalid spec.topology.variables[0].value",
        ),
        (
            &[(
                "class: general\n",
                "class: general\n          variables: {overrides: [{name: maxPods, value: many}]}\n",
            )],
            "error variable-invalid spec.topology.workers.machineDeployments[0].variables.overrides[0].value",
        ),
        (
            &[("class: general", "class: genral")],
            "error reference-missing spec.topology.workers.machineDeployments[0].class",
        ),
        (
            &[("name: lab", "name: lap")],
            "error reference-missing spec.topology.classRef.name",
        ),
        (
            &[(
                "  variables:\n    - name",
                "  kubernetesVersions: [v1.33.4]\n  variables:\n    - name",
            )],
            "error version-invalid spec.topology.version",
        ),
        (
            &[(
                "replicas: 1\n    workers",
                "healthCheck: {enabled: true}\n    workers",
            )],
            "error missing-field spec.topology.controlPlane.healthCheck.enabled",
        ),
        (
            &[("replicas: 1\n    workers", "replicas: 2\n    workers")],
            "error even-replicas spec.topology.controlPlane.replicas",
        ),
    ];
    for (edits, expected) in cases {
        assert_eq!(
            check_edited_manifest(CLASS, edits),
            [*expected],
            "{edits:?}"
        );
    }
}

#[test]
fn reports_class_errors_at_their_paths() {
    const PATCH_PATH: &str = "spec.patches[0].definitions[0].jsonPatches[0]";
    const SCHEMA_PATH: &str = "schema.openAPIV3Schema";
    let naming = "  infrastructure:\n    naming: {template: '{{ .cluster.nam }}'}\n";
    let cases = [
        ("| quote", "| toYaml", format!("error patch-invalid {PATCH_PATH}.valueFrom.template")),
        (".maxPods | quote", ".maxPods", format!("error wrong-type {PATCH_PATH}.valueFrom.template")),
        (".maxPods | quote", ".maxPods | upper", format!("error patch-failed {PATCH_PATH}.valueFrom.template")),
        ("topologyName", "topologyNam", format!("warning variable-missing {PATCH_PATH}.valueFrom.template")),
        ("nodeRegistration/kubeletExtraArgs", "nodeRegistration/kubeletArgs", format!("error unknown-field {PATCH_PATH}.path")),
        ("nodeRegistration/kubeletExtraArgs", "nodeRegistraton/kubeletExtraArgs", format!("error unknown-field {PATCH_PATH}.path")),
        ("if .auditDays", "if .auditDay", "warning variable-unknown spec.patches[1].enabledIf".into()),
        ("op: add", "op: replace", format!("error patch-failed {PATCH_PATH}.path")),
        ("path: /spec/template/spec/join", "path: spec/template/spec/join", format!("error patch-invalid {PATCH_PATH}.path")),
        ("names: [\"*\"]", "names: [gpu]", "error patch-invalid spec.patches[0].definitions[0].selector.matchResources.machineDeploymentClass.names[0]".into()),
        ("{{ end }}\"", "\"", "error patch-invalid spec.patches[1].enabledIf".into()),
        ("default: 110", "default: 1", format!("error variable-invalid spec.variables[0].{SCHEMA_PATH}.default")),
        ("self >= oldSelf", "self >= (", format!("error variable-invalid spec.variables[1].{SCHEMA_PATH}.x-kubernetes-validations[0].rule")),
        ("type: integer\n          x-", "type: array\n          items: {typ: string}\n          x-", format!("warning ignored-field spec.variables[1].{SCHEMA_PATH}.items.typ")),
        ("  infrastructure:\n", naming, "error template-invalid spec.infrastructure.naming.template".into()),
        ("Template\n      name: lab", "Template\n      name: lob", "error reference-missing spec.infrastructure.templateRef.name".into()),
        ("  variables:\n    - name", "  kubernetesVersions: [v1.32.0, v1.34.3]\n  variables:\n    - name", "error invalid-value spec.kubernetesVersions[1]".into()),
        ("  patches:\n", "  patches:\n    - {name: far, external: {generatePatchesExtension: a.b}}\n", "warning unsupported spec.patches[0].external".into()),
    ];
    for (old, new, expected) in cases {
        assert_eq!(
            check_edited_manifest(CLASS, &[(old, new)]),
            [expected],
            "{new}"
        );
    }
}

#[test]
fn rejects_taints_of_pool_class() {
    let template =
        |group: &str, kind: &str| format!("{{template: {{apiVersion: {group}, kind: {kind}}}}}");
    let pool_class = format!(
        "\n  workers:\n    machinePools:\n      - {{class: pool, bootstrap: {}, infrastructure: {}, taints: [{{key: a, effect: NoSchedule, propagation: Always}}]}}\n",
        template(
            "bootstrap.cluster.x-k8s.io/v1beta2",
            "KubeadmConfigTemplate"
        ),
        template(
            "infrastructure.cluster.x-k8s.io/v1alpha1",
            "LocalMachineTemplate"
        ),
    );
    assert_eq!(
        check_edited_manifest(CLASS, &[("\n  workers:\n", &pool_class)]),
        ["error invalid-value spec.workers.machinePools[0].taints"]
    );
}

#[test]
fn reports_reason_of_failed_cel_rule() {
    let rule = (
        "self >= oldSelf",
        "self > 60\n              reason: FieldValueForbidden",
    );
    let directory = TestDirectory::with_files(&[(
        "a.yaml",
        apply_edits(CLASS, &[rule, ("name: maxPods", "name: auditDays")]),
    )]);
    assert!(
        directory
            .run("check -f a.yaml")
            .stdout
            .contains("it is forbidden: audit logs")
    );
}

#[test]
fn accepts_published_class_patterns_that_upstream_accepts() {
    let json_patches = "          jsonPatches:
            - {op: add, path: /spec, value: {template: {spec: {files: []}}}}
            - {op: add, path: /spec/template/spec/preKubeadmCommands/-, valueFrom: {variable: builtin.cluster.uid}}
            - op: add
              path: /spec/template/spec/preKubeadmCommands/-
              valueFrom: {variable: builtin.machineDeployment.infrastructureRef.name}
";
    let list = "{type: array, items: {type: string, enum: [], pattern: '^[\\w-.]+$'}, x-kubernetes-list-type: set, nullable: true}";
    let variable = format!(
        "  variables:\n    - name: disks\n      required: false\n      schema:\n        openAPIV3Schema: {{type: object, default: {{names: [a-b]}}, properties: {{names: {list}}}}}\n    - name"
    );
    assert_eq!(
        check_edited_manifest(
            CLASS,
            &[
                ("          jsonPatches:\n", json_patches),
                ("\n  variables:\n    - name", &format!("\n{variable}"))
            ]
        ),
        [""; 0]
    );
}

#[test]
fn talos_and_ck8s_classes_accept_only_supported_machine_fields() {
    let (kubeadm, _) = CLASS.split_once("---\napiVersion: controlplane").unwrap();
    let start = kubeadm.find("  variables:\n    - name").unwrap();
    let unpatched_manifest = kubeadm[..start].replace(
        "    variables:\n      - name: maxPods\n        value: 50\n",
        "",
    ) + &kubeadm[start + kubeadm[start..].find("---").unwrap()..];
    let talos = [
        "{controlPlaneConfig: {controlplane: {generateType: controlplane, talosVersion: v1.12}}}",
        "{generateType: worker, talosVersion: v1.12}",
    ];
    let unsupported_gates = ["error unsupported spec.topology.controlPlane.readinessGates"];
    for (name, version, [control_plane, workers], expected_findings) in [
        ("Talos", "v1beta1", talos, &[][..]),
        ("Talos", "v1alpha3", talos, &[]),
        ("CK8s", "v1beta2", ["{}", "{}"], &unsupported_gates),
    ] {
        let mut class = unpatched_manifest.clone();
        for (group, kind, spec) in [
            ("controlplane", "ControlPlaneTemplate", control_plane),
            ("bootstrap", "ConfigTemplate", workers),
        ] {
            let api_version = format!("{group}.cluster.x-k8s.io/{version}");
            class = class
                .replace(&format!("{group}.cluster.x-k8s.io/v1beta2"), &api_version)
                .replace(&format!("Kubeadm{kind}"), &format!("{name}{kind}"));
            class += &format!(
                "---\napiVersion: {api_version}\nkind: {name}{kind}\nmetadata: {{name: lab}}\nspec: {{template: {{spec: {spec}}}}}\n"
            );
        }
        assert_eq!(check_edited_manifest(&class, &[]), [""; 0], "{name}");
        let gate_edits = [(
            "replicas: 1\n    workers",
            "readinessGates: [{conditionType: A}]\n    workers",
        )];
        assert_eq!(
            check_edited_manifest(&class, &gate_edits),
            expected_findings
        );
    }
}

#[test]
fn rejects_resource_set_entry_without_kind() {
    assert_eq!(
        check_edited_manifest(RESOURCE_SET, &[("    kind: Namespace\n", "")]),
        ["error resource-invalid data[shop.yaml]"]
    );
}

#[test]
fn warns_about_missing_resource_set_reference() {
    assert_eq!(
        check_edited_manifest(RESOURCE_SET, &[("name: teams", "name: cni")]),
        ["warning reference-missing spec.resources[0].name"]
    );
}

#[test]
fn rejects_resource_set_secret_of_wrong_type() {
    let secret = [
        ("- kind: ConfigMap", "- kind: Secret"),
        ("\nkind: ConfigMap", "\nkind: Secret"),
        ("\ndata:", "\nstringData:"),
    ];
    assert_eq!(
        check_edited_manifest(RESOURCE_SET, &secret),
        ["error resource-invalid type"]
    );
}

#[test]
fn reports_runtime_extension_as_unsupported() {
    let extension = "{apiVersion: runtime.cluster.x-k8s.io/v1beta2, kind: ExtensionConfig, metadata: {name: a}}";
    assert!(check_edited_manifest(extension, &[]).contains(&"warning unsupported kind".into()));
}
