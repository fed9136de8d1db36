use capyard_findings::Finding;
use capyard_manifest::{Document, ObjectSet, Scheme};
use serde_json::{Value, json};

use crate::api::list_definitions;
use crate::config::{RELEASES, VersionContract};

const KUBELET_PATCH: &str = "machine: {kubelet: {extraArgs: {max-pods: '150'}}}";

/// The fields of a TalosControlPlane and its Cluster that the tests vary.
#[derive(Clone, Debug, Default)]
struct Manifest {
    talos_version: String,
    kubernetes_version: String,
    patches: Vec<&'static str>,
    cluster_network: Value,
}

impl Manifest {
    fn new(talos_version: &str, kubernetes_minor: u64, patches: &[&'static str]) -> Self {
        Self {
            talos_version: talos_version.into(),
            kubernetes_version: format!("v1.{kubernetes_minor}.0"),
            patches: patches.into(),
            cluster_network: json!({}),
        }
    }

    fn validate(&self) -> Vec<Finding> {
        let mut scheme = Scheme::default();
        scheme.add_kinds(list_definitions());
        super::register(&mut scheme);
        let control_plane = json!({
            "apiVersion": "controlplane.cluster.x-k8s.io/v1beta1",
            "kind": "TalosControlPlane",
            "metadata": { "name": "lab", "namespace": "default" },
            "spec": {
                "version": self.kubernetes_version,
                "machineTemplate": { "spec": { "infrastructureRef": { "apiGroup": "infrastructure.example", "kind": "ExampleMachineTemplate", "name": "lab" } } },
                "controlPlaneConfig": { "controlplane": { "generateType": "controlplane", "talosVersion": self.talos_version, "strategicPatches": self.patches } },
            },
        });
        let cluster = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Cluster",
            "metadata": { "name": "lab", "namespace": "default" },
            "spec": {
                "clusterNetwork": self.cluster_network,
                "controlPlaneRef": { "apiGroup": "controlplane.cluster.x-k8s.io", "kind": "TalosControlPlane", "name": "lab" },
            },
        });
        let mut objects = ObjectSet::default();
        objects.is_partial = true;
        for value in [control_plane, cluster] {
            objects.add(scheme.load_object(Document::from_value(value), None).0);
        }
        scheme.validate_objects(&objects)
    }

    fn list_findings(&self) -> Vec<String> {
        let format_finding = |finding: &Finding| {
            let severity = if finding.is_error() {
                "error"
            } else {
                "warning"
            };
            format!("{severity} {}", finding.code)
        };
        self.validate().iter().map(format_finding).collect()
    }

    /// Returns one manifest for each alternative edit in the help text of `finding`.
    fn apply_fixes(&self, finding: &Finding) -> Vec<Self> {
        let help = finding.help.as_deref().unwrap();
        let parse_version_after = |prefix: &str| {
            let (_, rest) = help.split_once(prefix)?;
            rest.split([',', ';', ' ']).next().map(String::from)
        };
        let mut manifests = Vec::new();
        if let Some(talos_version) = parse_version_after("set talosVersion to ") {
            let mut manifest = Self {
                talos_version,
                ..self.clone()
            };
            if help.contains("patches for its config format") {
                manifest.patches.clear();
            }
            manifests.push(manifest);
        }
        if let Some(version) = parse_version_after("use Kubernetes ") {
            manifests.push(Self {
                kubernetes_version: format!("{version}.0"),
                ..self.clone()
            });
        }
        manifests
    }
}

/// Asserts that each fix of the single finding of `manifest` gives a manifest with no finding.
fn assert_fixes_are_clean(manifest: &Manifest) {
    let findings = manifest.validate();
    assert!(findings.len() <= 1, "{manifest:?}: {findings:?}");
    for finding in &findings {
        let fixed_manifests = manifest.apply_fixes(finding);
        assert!(!fixed_manifests.is_empty(), "{manifest:?}: {finding:?}");
        for fixed in fixed_manifests {
            assert_eq!(fixed.list_findings(), [""; 0], "{manifest:?}: {finding:?}");
        }
    }
}

#[test]
fn each_version_fix_gives_a_clean_result() {
    let mut talos_versions =
        Vec::from_iter(RELEASES.iter().map(|release| release.contract.to_string()));
    talos_versions.extend(["", "latest", "v1.5"].map(String::from));
    for talos_version in &talos_versions {
        for kubernetes_minor in 25..=38 {
            assert_fixes_are_clean(&Manifest::new(talos_version, kubernetes_minor, &[]));
        }
    }
}

#[test]
fn fix_for_kubernetes_newer_than_the_table_gives_a_clean_result() {
    let newest = VersionContract::MAX_SUPPORTED;
    let manifest = Manifest::new(
        &newest.to_string(),
        newest.get_kubernetes_minors().end() + 1,
        &[],
    );
    assert_eq!(manifest.list_findings(), ["warning version-skew"]);
    assert_fixes_are_clean(&manifest);
}

#[test]
fn skew_fix_mentions_patches_that_the_newer_contract_rejects() {
    let manifest = Manifest::new("v1.13", 37, &[KUBELET_PATCH]);
    assert_eq!(manifest.list_findings(), ["warning version-skew"]);
    assert_fixes_are_clean(&manifest);
}

#[test]
fn fix_for_unset_version_suits_the_patches() {
    let manifest = Manifest::new("", 34, &[KUBELET_PATCH]);
    assert_eq!(
        manifest.list_findings(),
        [
            "warning talos-version-unset",
            "warning talos-config-invalid"
        ]
    );
    assert_eq!(
        manifest.apply_fixes(&manifest.validate()[0])[0].list_findings(),
        [""; 0]
    );
}

#[test]
fn fix_for_document_newer_than_the_contract_gives_a_clean_result() {
    let manifest = Manifest::new(
        "v1.13",
        34,
        &["{apiVersion: v1alpha1, kind: KubeletConfig, clusterDNS: [10.0.0.1]}"],
    );
    assert_eq!(manifest.list_findings(), ["error talos-config-invalid"]);
    assert_fixes_are_clean(&manifest);
}

#[test]
fn accepts_talos_1_15_with_kubernetes_1_37() {
    assert_eq!(Manifest::new("v1.15", 37, &[]).list_findings(), [""; 0]);
}

#[test]
fn warns_once_about_release_newer_than_the_table() {
    assert_eq!(
        Manifest::new("v1.99", 122, &[]).list_findings(),
        ["warning talos-version-unknown"]
    );
}

#[test]
fn warns_about_unknown_kind_with_a_suggestion() {
    let manifest = Manifest::new("v1.14", 37, &["{apiVersion: v1alpha1, kind: KubletConfig}"]);
    assert_eq!(manifest.list_findings(), ["warning talos-config-unknown"]);
    assert_eq!(
        manifest.validate()[0].help.as_deref(),
        Some("did you mean `KubeletConfig`?")
    );
}

#[test]
fn unknown_key_is_a_warning_only_for_a_newer_release() {
    let patches = ["{apiVersion: v1alpha1, kind: KubeletConfig, futureKey: 1}"];
    assert_eq!(
        Manifest::new("v1.15", 37, &patches).list_findings(),
        ["error talos-config-invalid"]
    );
    assert_eq!(
        Manifest::new("v1.99", 37, &patches).list_findings(),
        [
            "warning talos-version-unknown",
            "warning talos-config-unknown"
        ]
    );
}

#[test]
fn warns_about_role_newer_than_the_contract() {
    let patches = [
        "{apiVersion: v1alpha1, kind: KubeTalosAPIAccessConfig, allowedRoles: ['os:content-library:reader']}",
    ];
    assert_eq!(
        Manifest::new("v1.14", 37, &patches).list_findings(),
        ["warning talos-config-invalid"]
    );
    assert_eq!(
        Manifest::new("v1.15", 37, &patches).list_findings(),
        [""; 0]
    );
}

#[test]
fn validates_flag_names_in_documents() {
    let patches = ["{apiVersion: v1alpha1, kind: KubeletConfig, extraArgs: {--max-pods: '50'}}"];
    assert_eq!(
        Manifest::new("v1.14", 37, &patches).list_findings(),
        ["error invalid-value"]
    );
}

#[test]
fn finds_cloud_controller_in_manifest_document() {
    let provider = "cluster: {externalCloudProvider: {enabled: true}}";
    let manifest = "{apiVersion: v1alpha1, kind: KubeExternalManifestConfig, name: a, url: 'https://a.example/ccm.yaml'}";
    assert_eq!(
        Manifest::new("v1.14", 37, &[provider]).list_findings(),
        ["warning no-cloud-controller"]
    );
    assert_eq!(
        Manifest::new("v1.14", 37, &[provider, manifest]).list_findings(),
        [""; 0]
    );
}

#[test]
fn compares_cluster_port_with_api_server_document() {
    let mut manifest = Manifest::new("v1.14", 37, &[]);
    manifest.cluster_network = json!({ "apiServerPort": 8443 });
    assert_eq!(manifest.list_findings(), ["warning ignored-field"]);
    manifest
        .patches
        .push("{apiVersion: v1alpha1, kind: KubeAPIServerConfig, apiPort: 8443}");
    assert_eq!(manifest.list_findings(), [""; 0]);
}

#[test]
fn rejects_cluster_subnets_that_talos_rejects() {
    let mut manifest = Manifest::new("v1.14", 37, &[]);
    manifest.cluster_network = json!({ "services": { "cidrBlocks": ["10.0.0.0/8"] } });
    assert_eq!(manifest.list_findings(), ["error talos-config-invalid"]);
}

#[test]
fn validates_patches_against_cluster_subnets() {
    const PATCH: &str = "{apiVersion: v1alpha1, kind: KubeNetworkConfig, nodeCIDRMaskSizeIPv4: 14}";
    let mut manifest = Manifest::new("v1.14", 37, &[PATCH]);
    assert_eq!(manifest.list_findings(), ["error talos-config-invalid"]);
    manifest.cluster_network = json!({ "pods": { "cidrBlocks": ["10.128.0.0/10"] } });
    assert_eq!(manifest.list_findings(), [""; 0]);
}
