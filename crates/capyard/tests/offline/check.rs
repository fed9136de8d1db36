//! The findings of `check`.

use insta::assert_snapshot;

use crate::{DEMO, TEMPLATE, TestDirectory, apply_edits};

fn render_report(text: &str) -> String {
    TestDirectory::with_files(&[("a.yaml", text)])
        .run("check -f a.yaml")
        .to_string()
}

fn check_manifest(text: &str) -> Vec<String> {
    TestDirectory::with_files(&[("a.yaml", text)]).list_findings("-f a.yaml")
}

#[test]
fn reports_schema_errors_with_line_and_fix() {
    assert_snapshot!(render_report(&apply_edits(
        DEMO,
        &[
            (
                "  name: demo\nspec:",
                "  name: demo\n  labels: {tier: 1.30}\nspec:"
            ),
            (
                "apiGroup: controlplane.cluster.x-k8s.io",
                "apiVersion: controlplane.cluster.x-k8s.io/v1beta2"
            ),
            ("  replicas: 1\n  version", "  replicas: '1'\n  version"),
            (
                "    initConfiguration:\n",
                "    clusterConfiguration:\n      apiServer:\n        extraArgs: {v: '2'}\n    initConfiguration:\n"
            ),
            (
                "  clusterName: demo\n  replicas: 1",
                "  clustrName: demo\n  version: v1.34.3\n  deletion: {order: oldest}"
            ),
            (
                "      bootstrap:",
                "      nodeDrainTimeout: 5m\n      bootstrap:"
            ),
        ]
    )));
}

#[test]
fn reports_v1beta1_errors_with_v1beta1_paths() {
    assert_snapshot!(render_report(&apply_edits(
        TEMPLATE,
        &[
            ("COUNT:=1", "COUNT:=2"),
            ("nodeDrainTimeout: 2m", "nodeDrainTimeout: 2 minutes"),
            (
                "      etcd:",
                "      networking: {podSubnet: 10.0.0.0/8}\n      etcd:"
            ),
            (
                "  selector:",
                "  rollout: {after: 2030-01-01T00:00:00Z}\n  strategy:\n    rollingUpdate: {maxSurge: 0}\n  selector:"
            ),
            (
                "          name: \"${CLUSTER_NAME}-md-0\"",
                "          name: \"${CLUSTER_NAME}-md0\""
            ),
        ]
    )));
}

#[test]
fn reports_cross_object_errors_once_in_both_versions() {
    let workers = "      clusterName: demo\n      version: v1.34.3";
    let endpoint = |host: &str| {
        format!(
            "kind: LocalCluster\nspec: {{controlPlaneEndpoint: {{host: '{host}', port: 1}}}}\nmetadata"
        )
    };
    let cases = [
        (
            DEMO,
            "kind: KubeadmConfigTemplate\n          name",
            "kind: KubeadmConfig\n          name",
            "reference-kind spec.template.spec.bootstrap.configRef.kind",
        ),
        (
            DEMO,
            "apiGroup: infrastructure.",
            "apiGroup: infra.",
            "reference-missing spec.infrastructureRef.apiGroup",
        ),
        (
            DEMO,
            "        name: demo\n  kubeadm",
            "        name: dmeo\n  kubeadm",
            "reference-missing spec.machineTemplate.spec.infrastructureRef.name",
        ),
        (
            DEMO,
            workers,
            "      clusterName: old\n      version: v1.34.3",
            "cluster-name-mismatch spec.template.spec.clusterName",
        ),
        (
            DEMO,
            workers,
            "      clusterName: demo\n      version: 1.35.0",
            "version-skew spec.template.spec.version",
        ),
        (
            DEMO,
            workers,
            "      clusterName: demo\n      version: v1.30.9",
            "version-skew spec.template.spec.version",
        ),
        (
            DEMO,
            "matchLabels:",
            "matchLabels:\n      a: b",
            "selector-mismatch spec.selector.matchLabels.a",
        ),
        (
            DEMO,
            "10.96.0.0/16",
            "10.0.0.0/8",
            "range-overlap spec.clusterNetwork.pods.cidrBlocks[0]",
        ),
        (
            DEMO,
            "kind: LocalCluster\nmetadata",
            &endpoint("10.96.0.7"),
            "range-overlap spec.clusterNetwork.services.cidrBlocks[0]",
        ),
        (
            DEMO,
            "kind: LocalCluster\nmetadata",
            &endpoint("https://a.example"),
            "endpoint-invalid spec.controlPlaneEndpoint.host",
        ),
        (
            DEMO,
            "kind: LocalCluster\nmetadata",
            &endpoint("fe80::1%eth0"),
            "endpoint-invalid spec.controlPlaneEndpoint.host",
        ),
        (
            DEMO,
            "kind: MachineDeployment",
            "kind: MachineDeploymnet",
            "unknown-kind kind",
        ),
        (
            DEMO,
            "v1beta2\nkind: MachineDeployment",
            "v1alpha4\nkind: MachineDeployment",
            "unknown-version apiVersion",
        ),
        (
            TEMPLATE,
            "    kind: LocalCluster\n",
            "    kind: LocalCluster\n    namespace: default\n    uid: x\n",
            "",
        ),
        (
            TEMPLATE,
            "kind: LocalCluster\nmetadata:",
            "kind: LocalCluster\nmetadata:\n  namespace: a",
            "reference-missing spec.infrastructureRef.name",
        ),
        (
            DEMO,
            "kind: KubeadmConfigTemplate",
            "kind: KubeadmConfigTemplte",
            "reference-missing spec.template.spec.bootstrap.configRef.kind",
        ),
        (
            DEMO,
            "    initConfiguration:",
            "    clusterConfiguration:\n      scheduler: {extraArgs: [{name: v, value: '1'}, {name: v, value: '2'}]}\n    initConfiguration:",
            "duplicate-key spec.kubeadmConfigSpec.clusterConfiguration.scheduler.extraArgs[1]",
        ),
        (
            TEMPLATE,
            "      kind: LocalMachineTemplate\n",
            "",
            "missing-field spec.machineTemplate.infrastructureRef.kind",
        ),
        (
            TEMPLATE,
            "  machineTemplate:",
            "  rolloutStrategy: {rollingUpdate: {maxSurge: 0}}\n  machineTemplate:",
            "invalid-value spec.rolloutStrategy.rollingUpdate.maxSurge",
        ),
        (
            TEMPLATE,
            "  selector:",
            "  machineNamingStrategy: {template: fixed}\n  selector:",
            "template-invalid spec.machineNamingStrategy.template",
        ),
    ];
    for (valid_manifest, old, new, expected) in cases {
        let expected = Vec::from_iter((!expected.is_empty()).then(|| format!("error {expected}")));
        assert_eq!(
            check_manifest(&apply_edits(valid_manifest, &[(old, new)])),
            expected,
            "{new}"
        );
    }
}

#[test]
fn warns_about_ignored_fields() {
    let workers = |spec: &str| {
        apply_edits(
            TEMPLATE,
            &[(
                "-md-0\"\nspec:\n  template:\n    spec: {}",
                &format!("-md-0\"\nspec:\n  template:\n    spec: {spec}"),
            )],
        )
    };
    let build_object = |kind: &str, spec: &str| {
        format!(
            "{{apiVersion: cluster.x-k8s.io/v1beta1, kind: {kind}, metadata: {{name: a}}, spec: {spec}}}"
        )
    };
    let pool = |extra_fields: &str| {
        let references = "bootstrap: {dataSecretName: a}, infrastructureRef: {apiVersion: a.b/v1, kind: A, name: a}";
        build_object(
            "MachinePool",
            &format!(
                "{{clusterName: a, template: {{spec: {{clusterName: a, {references}, {extra_fields}}}}}}}"
            ),
        )
    };
    let health = |max_unhealthy: &str| {
        let limits = format!("unhealthyRange: '[1-2]', maxUnhealthy: {max_unhealthy}");
        build_object(
            "MachineHealthCheck",
            &format!("{{clusterName: a, selector: {{matchLabels: {{a: b}}}}, {limits}}}"),
        )
    };
    let topology = |extra_fields: &str| {
        build_object(
            "Cluster",
            &format!("{{topology: {{class: a, version: v1.34.3, {extra_fields}}}}}"),
        )
    };
    let cross_namespace_ref = "{apiVersion: a.b/v1, kind: ATemplate, name: a, namespace: far}";
    let same_namespace_ref = "{apiVersion: a.b/v1, kind: ATemplate, name: a}";
    let timeout = (
        "    initConfiguration:\n",
        "    initConfiguration:\n      timeouts: {tlsBootstrapSeconds: 9}\n",
    );
    let cases = [
        (
            workers(
                "{clusterConfiguration: {dns: {}, etcd: {}}, initConfiguration: {localAPIEndpoint: {}}}",
            ),
            "",
        ),
        (
            workers("{clusterConfiguration: {apiServer: {timeoutForControlPlane: 4m}}}"),
            "",
        ),
        (
            workers("{clusterConfiguration: {imageRepository: a}}"),
            "spec.template.spec.clusterConfiguration",
        ),
        (
            workers("{initConfiguration: {nodeRegistration: {name: a}}}"),
            "spec.template.spec.initConfiguration",
        ),
        (
            workers("{joinConfiguration: {controlPlane: {localAPIEndpoint: {bindPort: 1}}}}"),
            "spec.template.spec.joinConfiguration.controlPlane",
        ),
        (apply_edits(DEMO, &[timeout]), ""),
        (
            apply_edits(DEMO, &[timeout]).replace("v1.34.3", "v1.30.9"),
            "spec.kubeadmConfigSpec.initConfiguration.timeouts.tlsBootstrapSeconds",
        ),
        (
            pool("readinessGates: [{conditionType: A}]"),
            "spec.template.spec.readinessGates",
        ),
        (pool("providerID: a"), "spec.template.spec.providerID"),
        (health("100%"), ""),
        (health("0"), "spec.maxUnhealthy"),
        (
            topology("variables: [{name: a, value: 1, definitionFrom: b}]"),
            "spec.topology.variables[0].definitionFrom",
        ),
        (
            topology(&format!(
                "controlPlane: {{machineHealthCheck: {{remediationTemplate: {cross_namespace_ref}}}}}"
            )),
            "spec.topology.controlPlane.machineHealthCheck.remediationTemplate.namespace",
        ),
        (
            build_object(
                "ClusterClass",
                &format!(
                    "{{infrastructure: {{ref: {cross_namespace_ref}}}, controlPlane: {{ref: {same_namespace_ref}}}}}"
                ),
            ),
            "spec.infrastructure.ref.namespace",
        ),
    ];
    for (manifest, expected) in cases {
        let actual = check_manifest(&manifest);
        let ignored_fields = Vec::from_iter(
            actual
                .iter()
                .filter_map(|finding| finding.strip_prefix("warning ignored-field ")),
        );
        assert_eq!(
            ignored_fields.join("\n"),
            expected,
            "{actual:?} in {manifest}"
        );
    }
}

/// The field coverage test does not assert these errors.
#[test]
fn reports_machine_pool_taints_and_ignition_settings() {
    let config = |spec: &str| {
        format!(
            "{{apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfig, metadata: {{name: a}}, spec: {spec}}}"
        )
    };
    let pool = "{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: a}, spec: {clusterName: a,
        template: {spec: {clusterName: a, bootstrap: {dataSecretName: a}, infrastructureRef: {apiGroup: a.b, kind: A, name: a},
        taints: [{key: a, effect: NoSchedule, propagation: Always}]}}}}";
    for (manifest, expected) in [
        (pool.into(), "error invalid-value spec.template.spec.taints"),
        (
            config("{ignition: {containerLinuxConfig: {strict: true}}}"),
            "error invalid-value spec.ignition",
        ),
        (
            config(
                "{format: ignition, ignition: {containerLinuxConfig: {additionalConfig: '[]'}}}",
            ),
            "error ignition-invalid spec.ignition.containerLinuxConfig.additionalConfig",
        ),
    ] {
        assert!(
            check_manifest(&manifest)
                .iter()
                .any(|finding| finding == expected),
            "{expected}"
        );
    }
}

#[test]
fn wrong_type_does_not_hide_other_errors() {
    let edits = [
        ("replicas: 1", "replicas: 2"),
        (
            "  kubeadmConfigSpec:",
            "  kubeadmConfigSpec:\n    files: [{path: /a, permissions: 0644}]",
        ),
    ];
    let expected = [
        "error even-replicas spec.replicas",
        "error wrong-type spec.kubeadmConfigSpec.files[0].permissions",
    ];
    assert_eq!(check_manifest(&apply_edits(DEMO, &edits)), expected);
}

const WORKER_REFERENCE_PATHS: [&str; 3] = [
    "spec.clusterName",
    "spec.template.spec.bootstrap.configRef.name",
    "spec.template.spec.infrastructureRef.name",
];

/// Returns the documents of `DEMO` up to and including its MachineDeployment.
fn build_demo_without_worker_config() -> String {
    Vec::from_iter(DEMO.split("---\n").take(5)).join("---\n")
}

#[test]
fn missing_reference_is_a_warning_without_its_cluster() {
    let machine_deployment = DEMO.split("---\n").nth(4).unwrap();
    assert_eq!(
        check_manifest(machine_deployment),
        WORKER_REFERENCE_PATHS.map(|path| format!("warning reference-missing {path}"))
    );
}

#[test]
fn missing_reference_is_an_error_with_its_cluster() {
    let expected = [format!(
        "error reference-missing {}",
        WORKER_REFERENCE_PATHS[1]
    )];
    assert_eq!(
        check_manifest(&build_demo_without_worker_config()),
        expected
    );
}

/// The unparsable document could be the referenced object.
#[test]
fn syntax_error_suppresses_missing_references() {
    assert_eq!(
        check_manifest(&format!(
            "{}---\na: b: c",
            build_demo_without_worker_config()
        )),
        ["error yaml-syntax -"]
    );
}

fn build_third_party_manifest() -> String {
    let manifest = apply_edits(
        TEMPLATE,
        &[(
            "kind: Cluster\nmetadata:",
            "kind: Cluster\nmetadata:\n  namespace: default",
        )],
    );
    manifest
        .replace("LocalMachine", "OtherMachine")
        .replace("KubeadmControlPlane", "OtherControlPlane")
}

#[test]
fn notes_third_party_kinds() {
    assert_eq!(
        check_manifest(&build_third_party_manifest()),
        ["note unserved-kind kind"; 2]
    );
}

#[test]
fn validates_third_party_objects_against_the_contract() {
    let manifest = build_third_party_manifest();
    let edits = [
        (
            "    kind: LocalCluster\n",
            "    kind: LocalCluster\n    namespace: far\n",
        ),
        (":=v1.34.3", ":=v1.33.0"),
    ];
    let mut actual = check_manifest(&apply_edits(&manifest, &edits));
    actual.retain(|finding| finding.starts_with("error"));
    assert_eq!(
        actual,
        [
            "error reference-namespace spec.infrastructureRef.namespace",
            "error version-skew spec.template.spec.version"
        ]
    );
}

#[test]
fn groups_missing_variables_without_secondary_findings() {
    let script = "  kubeadmConfigSpec:\n    preKubeadmCommands: ['echo ${HOME_DIR} $${KEPT} ${list[0]}'] # ${IN_COMMENT}";
    let edits = [
        ("COUNT:=1", "COUNT"),
        ("  kubeadmConfigSpec:", script),
        ("2m", "2m\n    nodeDrainTimeout: 3m"),
    ];
    assert_snapshot!(render_report(
        &apply_edits(TEMPLATE, &edits).replace("CLUSTER_NAME", "NAME")
    ));
}

#[test]
fn warns_about_unfilled_variables_except_in_shell_scripts() {
    let check_file = |file: &str, flags: &str| {
        let text = apply_edits(
            DEMO,
            &[(
                "  kubeadmConfigSpec:",
                &format!("  kubeadmConfigSpec:\n    files: [{file}]"),
            )],
        );
        TestDirectory::with_files(&[("a.yaml", text)]).list_findings(&format!("-f a.yaml {flags}"))
    };
    let warning = ["warning unfilled-variable spec.kubeadmConfigSpec.files[0].content"];
    assert_eq!(
        check_file(
            "{path: /etc/a.conf, content: 'ip: ${VIP}'}",
            "--no-substitute"
        ),
        warning
    );
    assert_eq!(
        check_file(
            "{path: /etc/a.conf, encoding: base64, content: aXA6ICR7VklQfQ==}",
            ""
        ),
        warning
    );
    assert_eq!(
        check_file("{path: /etc/a.conf, content: 'ip: $${VIP}'}", ""),
        [""; 0]
    );
    assert_eq!(
        check_file("{path: /a.sh, content: 'echo ${VIP}'}", "--no-substitute"),
        [""; 0]
    );
}
