use serde_json::json;

use super::schema::Schema;
use super::settings::MOVED_KEYS;
use super::*;

fn create_inputs(minor: u64) -> ConfigInputs {
    let mut inputs = ConfigInputs::build_sample(VersionContract(1, minor));
    let create_pair = |name: &str| {
        KeyPair::from_pem(&format!("{name}\ncertificate\n"), &format!("{name}\nkey\n"))
    };
    let bundle = &mut inputs.bundle;
    bundle.certs = Certificates {
        etcd: create_pair("etcd"),
        k8s: create_pair("kubernetes"),
        k8saggregator: create_pair("aggregator"),
        k8sserviceaccount: create_pair("service account"),
        os: create_pair("talos"),
    };
    bundle.secrets.bootstraptoken = "bootstrap.token".into();
    bundle.secrets.secretboxencryptionsecret = "secretbox-secret".into();
    bundle.trustdinfo.token = "trustd.token".into();
    inputs
}

fn create_spec(generate_type: &str, patches: &[&str]) -> TalosConfigSpec {
    TalosConfigSpec {
        generate_type: generate_type.into(),
        strategic_patches: patches.iter().map(|patch| (*patch).into()).collect(),
        ..TalosConfigSpec::default()
    }
}

fn build_config(
    generate_type: &str,
    minor: u64,
    patches: &[&str],
) -> Result<MachineConfig, ConfigError> {
    MachineConfig::build(&create_spec(generate_type, patches), &create_inputs(minor))
        .map_err(|error| error.error)
}

/// Formats a patch for the document `kind`, with the flow-style `fields`.
fn format_patch(kind: &str, fields: &str) -> String {
    format!("{{apiVersion: v1alpha1, kind: {kind}, {fields}}}")
}

#[test]
fn generated_configs_match_snapshots() {
    for minor in 13..=15 {
        for generate_type in ["controlplane", "worker"] {
            let config = build_config(generate_type, minor, &[]).unwrap();
            insta::assert_snapshot!(format!("{generate_type}_v1_{minor}"), config.to_yaml());
        }
    }
}

#[test]
fn newer_release_gets_the_newest_known_config() {
    let newest_minor = VersionContract::MAX_SUPPORTED.1;
    assert_eq!(
        build_config("controlplane", newest_minor + 1, &[]),
        build_config("controlplane", newest_minor, &[])
    );
}

#[test]
fn generated_config_is_accepted_as_user_supplied_data() {
    for release in RELEASES {
        let generated = build_config("controlplane", release.contract.1, &[]).unwrap();
        let spec = TalosConfigSpec {
            data: generated.to_yaml(),
            ..create_spec("none", &[])
        };
        assert_eq!(MachineConfig::build_sample(&spec).unwrap(), generated);
    }
}

#[test]
fn reads_authorities_for_each_contract() {
    for release in RELEASES {
        let config = build_config("controlplane", release.contract.1, &[]).unwrap();
        let certs = create_inputs(release.contract.1).bundle.certs;
        assert!(
            config.get_kubernetes_ca() == certs.k8s,
            "{}",
            release.contract
        );
        assert!(config.get_talos_ca() == certs.os, "{}", release.contract);
    }
}

#[test]
fn early_bundle_gets_aescbc_and_no_discovery() {
    let mut inputs = create_inputs(14);
    inputs.bundle.cluster = Default::default();
    inputs.bundle.secrets.secretboxencryptionsecret.clear();
    inputs.bundle.secrets.aescbcencryptionsecret = "aescbc-secret".into();
    let config = MachineConfig::build(&create_spec("controlplane", &[]), &inputs).unwrap();
    assert!(config.get("DiscoveryServiceConfig").is_null());
    assert_eq!(
        config.get("KubeEtcdEncryptionConfig.config.resources[0].providers"),
        &json!([{ "aescbc": { "keys": [{ "name": "key1", "secret": "aescbc-secret" }] } }])
    );
}

#[test]
fn tables_name_only_paths_in_the_schema() {
    let moved_keys = MOVED_KEYS
        .iter()
        .flat_map(|(key, replacement)| [*key, *replacement]);
    let new_keys = RELEASES
        .iter()
        .flat_map(|release| release.keys.split_whitespace());
    for path in moved_keys.chain(new_keys.filter(|key| !key.contains('*'))) {
        let (kind, fields) = split_kind(path);
        let schema = Schema::for_document(kind).and_then(|schema| {
            fields
                .split_terminator('.')
                .try_fold(schema, |schema, key| {
                    schema.get_item().unwrap_or(schema).get_field(key)
                })
        });
        assert!(schema.is_some(), "{path}");
    }
}

#[test]
fn patch_merges_or_replaces_by_field() {
    for (kind, fields, path, expected) in [
        (
            "KubeNetworkConfig",
            "podSubnets: [10.1.0.0/16]",
            "podSubnets",
            json!(["10.1.0.0/16"]),
        ),
        (
            "KubeAuditPolicyConfig",
            "configuration: {kind: Policy}",
            "configuration",
            json!({ "kind": "Policy" }),
        ),
        (
            "KubeAdmissionControlConfig",
            "name: PodSecurity, configuration: {exemptions: {namespaces: [a]}}",
            "configuration.exemptions.namespaces",
            json!(["kube-system", "a"]),
        ),
        (
            "KubeletConfig",
            "extraArgs: {max-pods: 150}",
            "extraArgs",
            json!({ "max-pods": "150" }),
        ),
        (
            "KubeNodeConfig",
            "taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}",
            "taints",
            json!({}),
        ),
    ] {
        let config = build_config("controlplane", 15, &[&format_patch(kind, fields)]).unwrap();
        assert_eq!(config.get(&format!("{kind}.{path}")), &expected, "{kind}");
    }
}

#[test]
fn patch_replaces_search_domains_from_talos_1_14() {
    let [first, second] = ["a", "b"].map(|domain| {
        format_patch(
            "ResolverConfig",
            &format!("searchDomains: {{domains: [{domain}]}}"),
        )
    });
    for (minor, expected) in [(13, json!(["a", "b"])), (14, json!(["b"]))] {
        let config = build_config("worker", minor, &[&first, &second]).unwrap();
        assert_eq!(
            config.get("ResolverConfig.searchDomains.domains"),
            &expected
        );
    }
}

#[test]
fn deleting_absent_document_has_no_effect_from_talos_1_14() {
    let patch = format_patch("KubeFlannelCNIConfig", "$patch: delete");
    assert!(build_config("worker", 13, &[&patch]).is_err());
    assert_eq!(
        build_config("worker", 14, &[&patch]),
        build_config("worker", 14, &[])
    );
}

#[test]
fn unknown_document_passes_through() {
    let patch =
        "{apiVersion: v1beta1, kind: FutureConfig, name: a, items: [{size: 1, mode: 'off'}]}";
    assert_eq!(
        build_config("worker", 12, &[patch])
            .unwrap()
            .get("FutureConfig"),
        &json!({ "apiVersion": "v1beta1", "kind": "FutureConfig", "name": "a", "items": [{ "size": 1, "mode": "off" }] })
    );
}

#[test]
fn moved_key_error_names_its_replacement() {
    for (patch, replacement) in [
        ("machine: {kubelet: {extraArgs: {a: b}}}", "`KubeletConfig`"),
        (
            "machine: {kubelet: {nodeIP: {validSubnets: [10.0.0.0/8]}}}",
            "`KubeNodeConfig.nodeIP`",
        ),
        (
            "machine: {features: {hostDNS: {enabled: true}}}",
            "`ResolverConfig.hostDNS`",
        ),
        (
            "cluster: {allowSchedulingOnControlPlanes: false}",
            "`KubeNodeConfig.taints`",
        ),
        (
            "cluster: {network: {cni: {name: none}}}",
            "KubeFlannelCNIConfig",
        ),
        (
            "cluster: {proxy: {disabled: true}}",
            "`KubeProxyConfig.enabled`",
        ),
        (
            "cluster: {etcd: {advertisedSubnets: [10.0.0.0/8]}}",
            "`EtcdMemberConfig`",
        ),
    ] {
        let error = build_config("controlplane", 15, &[patch]).unwrap_err();
        assert!(error.fix.contains(replacement), "{patch}: {error:?}");
    }
}

#[test]
fn accepts_main_document_keys_that_have_no_generated_replacement() {
    let patch = "{machine: {install: {disk: /dev/sda}, sysctls: {a: b}}, cluster: {etcd: {advertisedSubnets: [10.0.0.0/8]}}}";
    build_config("controlplane", 14, &[patch]).unwrap();
}

#[test]
fn rejects_invalid_documents() {
    for (kind, fields, expected_cause) in [
        (
            "KubeNodeConfig",
            "labels: {a: 'b c'}",
            "`KubeNodeConfig.labels` has a label",
        ),
        (
            "KubeNodeConfig",
            "taints: {a: 'b:Never'}",
            "`KubeNodeConfig.taints` has a taint",
        ),
        (
            "KubeNodeConfig",
            "nodeIP: {validSubnets: [private]}",
            "not a valid CIDR",
        ),
        (
            "EtcdMemberConfig",
            "listenSubnets: [private]",
            "not a valid CIDR",
        ),
        ("KubeletConfig", "config: {port: 1}", "only Talos may set"),
        (
            "KubeClusterConfig",
            "endpoint: 'http://a'",
            "must be an https URL",
        ),
        (
            "KubeTalosAPIAccessConfig",
            "allowedRoles: [reader]",
            "unknown Talos role",
        ),
        (
            "KubeAPIServerConfig",
            "extraArgs: {oidc-client-id: a}",
            "cannot have `oidc-client-id`",
        ),
        ("KubeProxyConfig", "mode: userspace", "unknown value"),
        (
            "KubeInlineManifestConfig",
            "name: Cilium",
            "not a DNS subdomain",
        ),
        ("KubeExternalManifestConfig", "name: a", "url` is required"),
        ("EtcdCAConfig", "$patch: delete", "needs EtcdCAConfig"),
        (
            "DiscoveryIdentityConfig",
            "$patch: delete",
            "needs DiscoveryIdentityConfig",
        ),
        (
            "KubeEtcdEncryptionConfig",
            "$patch: delete",
            "needs KubeEtcdEncryptionConfig",
        ),
        ("ResolverConfig", "hostDNS: {enabled: false}", "is disabled"),
        (
            "KubeNetworkConfig",
            "podSubnets: [10.1.0.1/16]",
            "invalid subnet",
        ),
        (
            "KubeNetworkConfig",
            "podSubnets: [10.1.0.0/16, 10.2.0.0/16]",
            "one of each IP family",
        ),
        (
            "KubeNetworkConfig",
            "podSubnets: [10.1.0.0/16, 'fd00::/56']",
            "different numbers",
        ),
        (
            "KubeNetworkConfig",
            "podSubnets: [10.1.0.0/25]",
            "range of each Node",
        ),
        (
            "KubeNetworkConfig",
            "serviceSubnets: [10.0.0.0/8]",
            "too large",
        ),
    ] {
        let error = build_config("controlplane", 15, &[&format_patch(kind, fields)]).unwrap_err();
        assert!(
            error.cause.contains(expected_cause),
            "{kind} {fields}: {error:?}"
        );
    }
}

#[test]
fn rejects_control_plane_document_on_worker() {
    let error = build_config(
        "worker",
        14,
        &[&format_patch("KubeProxyConfig", "enabled: false")],
    )
    .unwrap_err();
    assert_eq!(
        error.cause,
        "a worker cannot have the document KubeProxyConfig"
    );
}

#[test]
fn accepts_meta_writer_role() {
    let patch = "machine: {features: {kubernetesTalosAPIAccess: {enabled: true, allowedRoles: ['os:meta:writer']}}}";
    build_config("controlplane", 13, &[patch]).unwrap();
}

#[test]
fn detects_disabled_scheduler_in_both_formats() {
    let document_patch = format_patch("KubeSchedulerConfig", "enabled: false");
    for (minor, patch) in [
        (13, "machine: {controlPlane: {scheduler: {disabled: true}}}"),
        (14, document_patch.as_str()),
    ] {
        let config = build_config("controlplane", minor, &[patch]).unwrap();
        assert!(config.is_component_disabled("machine.controlPlane.scheduler"));
        assert!(!config.is_component_disabled("machine.controlPlane.controllerManager"));
    }
}

#[test]
fn selects_newest_contract_for_which_patches_are_valid() {
    let spec = create_spec("controlplane", &["cluster: {proxy: {disabled: true}}"]);
    let (contract, _) =
        MachineConfig::build_newest_valid_sample(&spec, VersionContract::MAX_SUPPORTED).unwrap();
    assert_eq!(contract, VersionContract(1, 13));
}
