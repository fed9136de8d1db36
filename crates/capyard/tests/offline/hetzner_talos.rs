//! Validation rules of the Hetzner and Talos providers.

use crate::{TestDirectory, apply_edits, generate_talos_example};

const EXAMPLE: &str = include_str!("../../../../examples/hetzner-talos.yaml");

#[test]
fn example_matches_new_output() {
    assert_eq!(generate_talos_example("hetzner"), EXAMPLE);
}

#[test]
fn private_network_example_has_no_findings() {
    let directory = TestDirectory::with_files(&[(
        "a.yaml",
        include_str!("../../../../examples/hetzner-talos-private.yaml"),
    )]);
    assert_eq!(directory.list_findings("-f a.yaml"), [""; 0]);
}

#[test]
fn reports_bug_report_errors_but_accepts_absent_endpoint() {
    let files = [
        ("a.yaml", include_str!("../reports/hetzner-talos.yaml")),
        ("a.env", include_str!("../reports/hetzner-talos.env")),
    ];
    assert_eq!(
        TestDirectory::with_files(&files).list_findings("-f a.yaml --env-file a.env"),
        [
            "note secret-missing spec.hetznerSecretRef.name",
            "error image-missing spec.template.spec.imageName",
            "error image-missing spec.template.spec.imageName",
            "warning no-cloud-controller spec.controlPlaneConfig.controlplane.strategicPatches[0]",
            "warning ignored-field spec.controlPlaneConfig.controlplane.strategicPatches[1]",
            "warning ignored-field spec.template.spec.strategicPatches[1]",
        ]
    );
}

#[test]
fn reports_each_error_once_at_its_path() {
    const BALANCER: &str = "  controlPlaneLoadBalancer:\n    region: nbg1\n";
    const REGIONS: &str = "controlPlaneRegions: [nbg1]";
    const GENERATE_TYPE: &str = "generateType: controlplane";
    const IMAGE: &str = "imageName: talos-v1.12";
    let cluster = |extra_fields: &str| (REGIONS, format!("{REGIONS}\n  {extra_fields}"));
    let balancer = |extra_fields: &str| (BALANCER, format!("{BALANCER}    {extra_fields}\n"));
    let config = |extra_fields: &str| {
        (
            GENERATE_TYPE,
            format!("{GENERATE_TYPE}\n      {extra_fields}"),
        )
    };
    let external_provider_patch = "cluster: {externalCloudProvider: {enabled: true, manifests: [https://a.example/ccm.yaml]}}";
    let keys = |extra_fields: &str| ("hcloud: []", extra_fields.to_owned());
    let rescue = |name: &str| {
        keys(&format!(
            "robotRescueSecretRef: {{name: {name}, key: {{name: {name}, privateKey: {name}, publicKey: {name}}}}}"
        ))
    };
    let port = |port: u16| {
        (
            "  clusterNetwork:\n",
            format!("  clusterNetwork:\n    apiServerPort: {port}\n"),
        )
    };
    let remediation = "{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudRemediation, metadata: {name: a}, spec: {strategy: {type: Replace, timeout: 1m}}}";
    let cases = [
        (
            (
                "hcloudToken: token",
                "hcloudToken: token\n      hetznerRobotUser: unused".into(),
            ),
            "",
        ),
        (
            (
                BALANCER,
                "  controlPlaneEndpoint: {host: api.example, port: 443}\n".into(),
            ),
            "",
        ),
        (cluster("controlPlaneEndpoint: {host: '', port: 443}"), ""),
        (
            config(&format!("strategicPatches: ['{external_provider_patch}']")),
            "",
        ),
        (
            (BALANCER, String::new()),
            "error missing-field spec.controlPlaneLoadBalancer.enabled",
        ),
        (
            ("    region: nbg1", "    type: lb21".into()),
            "error missing-field spec.controlPlaneLoadBalancer.region",
        ),
        (
            (REGIONS, "controlPlaneRegions: []".into()),
            "error missing-field spec.controlPlaneRegions",
        ),
        (
            (REGIONS, "controlPlaneRegions: [nbg1, ash]".into()),
            "error invalid-value spec.controlPlaneRegions[1]",
        ),
        (
            cluster("hcloudNetwork: {enabled: true, cidrBlock: 8.0.0.0/16}"),
            "error invalid-value spec.hcloudNetwork.cidrBlock",
        ),
        (
            cluster("hcloudNetwork: {enabled: true, cidrBlock: 10.1.0.0/16}"),
            "error invalid-value spec.hcloudNetwork.subnetCidrBlock",
        ),
        (
            cluster(
                "hcloudNetwork: {enabled: true, cidrBlock: 10.0.0.0/8, subnetCidrBlock: 10.96.0.0/24}",
            ),
            "error range-overlap spec.hcloudNetwork.subnetCidrBlock",
        ),
        (
            balancer("healthCheck: {path: /readyz}"),
            "error invalid-value spec.controlPlaneLoadBalancer.healthCheck.path",
        ),
        (
            balancer("extraServices: [{listenPort: 6443, destinationPort: 1}]"),
            "error invalid-value spec.controlPlaneLoadBalancer.extraServices[0]",
        ),
        (
            ("hcloudToken: token", "hcloudToken: hcloud".into()),
            "error secret-key-missing spec.hetznerSecretRef.name",
        ),
        (
            ("- name: control-plane", "- name: control-planes".into()),
            "error reference-missing spec.template.spec.placementGroupName",
        ),
        (
            (IMAGE, "imageURL: oci://a\n      imageURLCommand: a".into()),
            "warning unsupported spec.template.spec.imageURL",
        ),
        (
            (IMAGE, "sshKeys: []".into()),
            "error invalid-value spec.template.spec.imageName",
        ),
        (
            (GENERATE_TYPE, "generateType: worker".into()),
            "error invalid-value spec.controlPlaneConfig.controlplane.generateType",
        ),
        (
            ("generateType: worker", "generateType: node".into()),
            "error talos-config-invalid spec.template.spec.generateType",
        ),
        (
            config("strategicPatches: ['{}', 'machine: {kubelt: {}}']"),
            "error talos-config-invalid spec.controlPlaneConfig.controlplane.strategicPatches[1]",
        ),
        (
            config("configPatches: [{op: remove, path: /debug}]"),
            "error talos-config-invalid spec.controlPlaneConfig.controlplane.configPatches[0]",
        ),
        (
            config("hostname: {source: Random}"),
            "error talos-config-invalid spec.controlPlaneConfig.controlplane.hostname.source",
        ),
        (("talosVersion: v1.12", "talosVersion: v1.14".into()), ""),
        (
            ("talosVersion: v1.12", "talosVersion: v1.6".into()),
            "warning unsupported spec.controlPlaneConfig.controlplane.talosVersion",
        ),
        (
            ("talosVersion: v1.12", "talosVersion: ''".into()),
            "warning talos-version-unset spec.controlPlaneConfig.controlplane.talosVersion",
        ),
        (
            ("talosVersion: v1.12", "talosVersion: v1.10".into()),
            "warning version-skew spec.version",
        ),
        (
            (
                "worker\n      talosVersion: v1.12",
                "worker\n      talosVersion: v1.9".into(),
            ),
            "warning version-skew spec.template.spec.version",
        ),
        (
            (GENERATE_TYPE, "generateType: init".into()),
            "error invalid-value spec.controlPlaneConfig.controlplane.generateType",
        ),
        (
            config(
                "strategicPatches: ['{apiVersion: v1alpha1, kind: HostnameConfig, hostname: a, auto: off}']",
            ),
            "error invalid-value spec.controlPlaneConfig.controlplane",
        ),
        (
            config("strategicPatches: ['{apiVersion: v1alpha1, kind: KubeSpanConfig}']"),
            "warning talos-config-invalid spec.controlPlaneConfig.controlplane.talosVersion",
        ),
        (
            config("strategicPatches: ['cluster: {scheduler: {extraArgs: {a: [b]}}}']"),
            "warning talos-config-invalid spec.controlPlaneConfig.controlplane.talosVersion",
        ),
        (
            config("strategicPatches: ['cluster: {scheduler: {extraArgs: {a: b}}}']"),
            "",
        ),
        (rescue("''"), ""),
        (
            rescue("a"),
            "warning ignored-field spec.sshKeys.robotRescueSecretRef",
        ),
        (
            balancer("targetAddressFamily: ipv6"),
            "warning ignored-field spec.controlPlaneLoadBalancer.targetAddressFamily",
        ),
        (
            keys("hcloud: [{name: a, fingerprint: b}]"),
            "warning ignored-field spec.sshKeys.hcloud[0].fingerprint",
        ),
        (
            (
                IMAGE,
                format!("{IMAGE}\n      publicNetwork: {{enableIPv4: false}}"),
            ),
            "warning ignored-field spec.template.spec.publicNetwork.enableIPv4",
        ),
        (
            ("---\n", format!("---\n{remediation}\n---\n")),
            "warning ignored-field spec.strategy.type",
        ),
        (port(6443), ""),
        (
            port(8443),
            "warning ignored-field spec.clusterNetwork.apiServerPort",
        ),
        (
            config("data: 'version: v1alpha1'"),
            "warning ignored-field spec.controlPlaneConfig.controlplane.data",
        ),
        (
            (
                "    controlplane:\n",
                "    init: {generateType: '', hostname: {}}\n    controlplane:\n".into(),
            ),
            "",
        ),
        (
            (
                "    controlplane:\n",
                "    init: {generateType: '', talosVersion: v1.12}\n    controlplane:\n".into(),
            ),
            "warning ignored-field spec.controlPlaneConfig.init",
        ),
        (
            ("one.\n  replicas: 1", "one.\n  replicas: 2".into()),
            "warning even-replicas spec.replicas",
        ),
        (
            ("one.\n  replicas: 1", "one.\n  replicas: 11".into()),
            "warning placement-group-full spec.replicas",
        ),
    ];
    for ((old, new), expected) in cases {
        let findings =
            TestDirectory::with_files(&[("a.yaml", apply_edits(EXAMPLE, &[(old, &new)]))])
                .list_findings("-f a.yaml");
        assert_eq!(findings.join("\n"), expected, "{new}");
    }
}

#[test]
fn rejects_cluster_name_with_dot() {
    let directory =
        TestDirectory::with_files(&[("a.yaml", EXAMPLE.replace("my-cluster", "prod.eu"))]);
    assert_eq!(
        directory.list_findings("-f a.yaml"),
        ["error invalid-value metadata.name"; 2]
    );
}

#[test]
fn reports_dedicated_servers_as_unsupported() {
    let directory = TestDirectory::with_files(&[(
        "a.yaml",
        EXAMPLE.replace("HCloudMachineTemplate", "HetznerBareMetalMachineTemplate"),
    )]);
    assert!(
        directory
            .run("check -f a.yaml")
            .stdout
            .contains("capyard does not support dedicated (Robot) servers")
    );
}
