//! Validation rules of the MAAS and Canonical Kubernetes providers.

use capyard_findings::Source;
use capyard_manifest::{Document, ObjectSet, parse_values};

use crate::{SCHEME, TestDirectory, apply_edits, run_capyard};

const EXAMPLE: &str = include_str!("../../../../examples/maas-ck8s.yaml");

#[test]
fn example_matches_new_output() {
    assert_eq!(
        run_capyard("new --provider maas --kubernetes v1.34.3").assert_success(),
        EXAMPLE
    );
}

#[test]
fn example_and_kubeadm_variant_have_no_findings() {
    for manifest in [
        EXAMPLE,
        &run_capyard("new --provider maas --distribution kubeadm").assert_success(),
    ] {
        assert_eq!(
            TestDirectory::with_files(&[("a.yaml", manifest)]).list_findings("-f a.yaml"),
            [""; 0]
        );
    }
}

#[test]
fn warns_about_worker_flag_on_control_plane() {
    let directory =
        TestDirectory::with_files(&[("a.yaml", include_str!("../reports/maas-ck8s.yaml"))]);
    assert_eq!(
        directory.list_findings("-f a.yaml"),
        ["warning ignored-field spec.spec.ExtraK8sAPIServerProxyArgs"]
    );
}

#[test]
fn warns_about_bootstrap_only_change_on_running_cluster() {
    let load = |text: &str| {
        let mut objects = parse_values(&Source::new("", text)).unwrap().into_iter();
        let mut object = objects
            .find(|object| object["kind"] == "CK8sControlPlane")
            .unwrap();
        object["status"]["initialized"] = true.into();
        SCHEME.load_object(Document::from_value(object), None).0
    };
    let running = load(EXAMPLE);
    let mut objects = ObjectSet::default();
    objects.is_partial = true;
    objects.insert_live_object(running.document.key(), Some(running));
    let findings = SCHEME.validate_object(
        &load(&apply_edits(EXAMPLE, &[(":NoSchedule", ":NoExecute")])),
        &objects,
    );
    let actual = Vec::from_iter(
        findings
            .iter()
            .map(|finding| format!("{} {}", finding.code, finding.path.as_ref().unwrap())),
    );
    assert_eq!(actual, ["ignored-field spec.spec.controlPlane.nodeTaints"]);
}

#[test]
fn reports_each_error_once_at_its_path() {
    const SETTINGS: &str = "    controlPlane:\n";
    const CONFIG: &str = "error bootstrap-config-invalid spec.spec.bootstrapConfig.content";
    let spec = |extra_fields: &str| (SETTINGS, format!("    {extra_fields}\n{SETTINGS}"));
    let settings = |extra_fields: &str| (SETTINGS, format!("{SETTINGS}      {extra_fields}\n"));
    let bootstrap_config = |text: &str| spec(&format!("bootstrapConfig: {{content: '{text}'}}"));
    let workers = |spec: &str| ("spec: {}", format!("spec: {spec}"));
    let secret =
        "contentFrom: {secret: {name: capmaas-manager-bootstrap-credentials, key: MAAS_ENDPOINT}}";
    let dqlite = |channel: &str| {
        (
            SETTINGS,
            format!(
                "    channel: {channel}-classic/stable\n{SETTINGS}      datastoreType: k8s-dqlite\n"
            ),
        )
    };
    let cases = [
        (bootstrap_config("{pod-cidr: 10.244.0.0/16, cluster-config: {network: {enabled: false}}}"), ""),
        (bootstrap_config("cluster-config: [a"), CONFIG),
        (bootstrap_config("pod-cidr: 10.1.0.0/16"), CONFIG),
        (bootstrap_config("ca-crt: mine"), CONFIG),
        (bootstrap_config("extra-sans: [a]"), "warning no-cni spec.spec.bootstrapConfig.content"),
        (
            spec("initConfig: {enableDefaultNetwork: false, enableDefaultIngress: true}"),
            "error bootstrap-config-invalid spec.spec.initConfig",
        ),
        (
            spec("bootstrapConfig: {contentFrom: {secret: {name: a, key: b}}}"),
            "note secret-missing spec.spec.bootstrapConfig.contentFrom.secret.name",
        ),
        (dqlite("1.34"), ""),
        (dqlite("1.36"), "warning version-skew spec.version\nerror invalid-value spec.spec.controlPlane.datastoreType"),
        (settings("datastoreType: postgres"), "error missing-field spec.spec.controlPlane.datastoreType"),
        (settings("etcdPeerPort: 2380"), "error invalid-value spec.spec.controlPlane.datastoreType"),
        (
            settings("microclusterAddress: 10.0.0.1:2380"),
            "error invalid-value spec.spec.controlPlane.microclusterAddress",
        ),
        (spec("revision: '1'\n    localPath: /a.snap"), "error invalid-value spec.spec.localPath"),
        (spec("snapstoreProxyDomain: store.example"), "error invalid-value spec.spec.snapstoreProxyDomain"),
        (spec("additionalUserData: {runcmd: '[a]'}"), "warning ignored-field spec.spec.additionalUserData.runcmd"),
        (spec("additionalUserData: {packages: '[a'}"), "error invalid-value spec.spec.additionalUserData.packages"),
        (workers("{channel: 1.33-classic/stable}"), "warning version-skew spec.template.spec.version"),
        (spec("version: v1.34.0"), ""),
        (spec("version: v1.33.0"), "warning version-skew spec.version"),
        (spec("version: latest"), "warning ignored-field spec.spec.version"),
        (settings("k8sDqlitePort: 9000"), "warning ignored-field spec.spec.controlPlane.k8sDqlitePort"),
        (
            settings("datastoreType: k8s-dqlite\n      etcdPort: 9000"),
            "warning ignored-field spec.spec.controlPlane.etcdPort",
        ),
        (spec("ExtraK8sAPIServerProxyArgs: {--a: b}"), "warning ignored-field spec.spec.ExtraK8sAPIServerProxyArgs"),
        (workers("{initConfig: {}, controlPlane: {microclusterPort: 2390, cloudProvider: ''}}"), ""),
        (workers("{initConfig: {enableDefaultDNS: false}}"), "warning ignored-field spec.template.spec.initConfig"),
        (
            workers("{controlPlane: {nodeTaints: [a]}}"),
            "warning ignored-field spec.template.spec.controlPlane.nodeTaints",
        ),
        (
            spec(&format!("files: [{{path: /a, content: a, {secret}}}]")),
            "warning ignored-field spec.spec.files[0].content",
        ),
        (
            spec(&format!("bootstrapConfig: {{content: '{{}}', {secret}}}")),
            "warning ignored-field spec.spec.bootstrapConfig.contentFrom",
        ),
        (
            ("  machineTemplate:\n", "  machineTemplate:\n    nodeDrainTimeout: '10'\n".into()),
            "error invalid-value spec.machineTemplate.nodeDrainTimeout",
        ),
        (
            (
                "kind: MachineDeployment\nmetadata:\n",
                "kind: MachineDeployment\nmetadata:\n  annotations: {v1beta2.k8sd.io/in-place-upgrade-to: '1.35'}\n"
                    .into(),
            ),
            "error invalid-value metadata.annotations[v1beta2.k8sd.io/in-place-upgrade-to]",
        ),
        (("dnsDomain: maas", "dnsDomain: 'http://maas'".into()), "error invalid-value spec.dnsDomain"),
        (("dnsDomain: maas", "dnsDomain: maas\n  lxdConfig: {enabled: false}".into()), ""),
        (
            ("dnsDomain: maas", "dnsDomain: maas\n  lxdConfig: {enabled: true}".into()),
            "warning unsupported spec.lxdConfig.enabled",
        ),
        (
            ("minCPU: 2", "minCPU: 2\n      lxd: {enabled: true}".into()),
            "warning unsupported spec.template.spec.lxd.enabled",
        ),
        (("minMemory: 4096", "minMemory: 8".into()), "warning invalid-value spec.template.spec.minMemory"),
        (("  MAAS_API_KEY:", "  MAAS_KEY:".into()), "error secret-key-missing metadata.name"),
    ];
    for ((old, new), expected) in cases {
        let findings =
            TestDirectory::with_files(&[("a.yaml", apply_edits(EXAMPLE, &[(old, &new)]))])
                .list_findings("-f a.yaml");
        assert_eq!(findings.join("\n"), expected, "{new}");
    }
}
