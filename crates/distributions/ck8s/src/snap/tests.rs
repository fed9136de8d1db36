//! Tests of the snap's config.

use super::*;

fn build_config(spec: Value, user_config: &str) -> Result<Value, ConfigError> {
    let spec = serde_json::from_value(spec).unwrap();
    let user_config = UserConfig::parse(user_config)?;
    let network = json!({ "pods": { "cidrBlocks": ["10.1.0.0/16", "fd01::/108"] }, "serviceDomain": "lab.local" });
    let names = build_serving_names(
        &Endpoint::new("lab.maas", 6443).unwrap(),
        &spec,
        &user_config,
    );
    build_bootstrap_config(
        &spec,
        &user_config,
        &serde_json::from_value(network).unwrap(),
        &names,
        SecretSettings::from_iter([("ca-crt".into(), "CA\n".into())]),
    )
}

#[test]
fn merges_user_config_with_generated_settings() {
    let spec = json!({
        "initConfig": { "enableDefaultIngress": false, "annotations": { "a": "ours", "empty": "" } },
        "extraKubeletArgs": { "--v": "2", "--max-pods": "50" },
        "controlPlane": { "extraSANs": ["spec.example"], "nodeTaints": ["a:NoSchedule", "b:NoSchedule"], "ExtraK8sDqliteArgs": { "--x": "1" } },
    });
    let user_config = r#"
        datastore-type: k8s-dqlite
        pod-cidr: 10.1.0.0/16, fd01::/108
        extra-sans: [own.example, LAB.maas]
        control-plane-taints: ["b:NoSchedule"]
        extra-node-kubelet-args: {--v: 1.10, --feature: off, --gone: null, --name: "{{ v1.local_hostname }}"}
        key-of-a-newer-snap: 3
        cluster-config: {network: {enabled: true}, ingress: {enabled: true, default-tls-secret: tls}, annotations: {a: own}}
    "#;
    let expected = json!({
        "ca-crt": "CA\n",
        "pod-cidr": "10.1.0.0/16,fd01::/108",
        "extra-sans": ["lab.maas", "spec.example", "own.example"],
        "control-plane-taints": ["b:NoSchedule", "a:NoSchedule"],
        "datastore-type": "k8s-dqlite",
        "k8s-dqlite-port": 2379,
        "extra-node-k8s-dqlite-args": { "--x": "1" },
        "extra-node-kubelet-args": { "--v": "1.10", "--feature": "off", "--gone": null, "--name": "{{ v1.local_hostname }}", "--max-pods": "50" },
        "key-of-a-newer-snap": 3,
        "cluster-config": {
            "network": { "enabled": true },
            "ingress": { "enabled": false, "default-tls-secret": "tls" },
            "dns": { "cluster-domain": "lab.local" },
            "annotations": {
                "a": "own",
                "empty": "",
                "k8sd/v1alpha/lifecycle/disable-separate-feature-upgrades": "true",
                "k8sd/v1alpha/lifecycle/skip-cleanup-kubernetes-node-on-remove": "true",
                "k8sd/v1alpha/lifecycle/skip-stop-services-on-remove": "true",
            },
        },
    });
    assert_eq!(build_config(spec, user_config), Ok(expected));
}

#[test]
fn disables_dependent_features_when_network_is_disabled() {
    let config = build_config(
        json!({ "initConfig": { "enableDefaultNetwork": false } }),
        "# nothing",
    )
    .unwrap();
    let enabled_features = config["cluster-config"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, feature)| feature["enabled"] == true);
    assert_eq!(
        Vec::from_iter(enabled_features.map(|(name, _)| name)),
        ["dns", "local-storage", "metrics-server"]
    );
}

#[test]
fn omits_version_check_annotation_that_is_set_to_false() {
    let spec = json!({ "initConfig": { "annotations": { SKIP_VERSION_CHECK_KEY: "false" } } });
    let user_config =
        format!("cluster-config: {{annotations: {{{SKIP_VERSION_CHECK_KEY}: false}}}}");
    for config in [
        build_config(spec, ""),
        build_config(json!({}), &user_config),
    ] {
        let annotations = &config.unwrap()["cluster-config"]["annotations"];
        assert_eq!(annotations.get(SKIP_VERSION_CHECK_KEY), None);
    }
}

#[test]
fn does_not_panic_if_cluster_config_is_not_a_map() {
    let spec = CK8sConfigSpec::default();
    let user_config = UserConfig::parse("cluster-config: text").unwrap();
    let endpoint = Endpoint::new("lab.maas", 6443).unwrap();
    let _ = build_bootstrap_config(
        &spec,
        &user_config,
        &ClusterNetwork::default(),
        &build_serving_names(&endpoint, &spec, &user_config),
        SecretSettings::new(),
    );
}

#[test]
fn defaults_to_etcd_ports() {
    let config = build_config(json!({}), "# nothing").unwrap();
    assert_eq!(config["etcd-peer-port"], 2381);
    assert_eq!(config.get("k8s-dqlite-port"), None);
}

#[test]
fn null_does_not_remove_required_settings() {
    let config = build_config(
        json!({}),
        "{ca-crt: null, extra-sans: null, cluster-config: null}",
    )
    .unwrap();
    let required_settings = [
        &config["ca-crt"],
        &config["extra-sans"][0],
        &config["cluster-config"]["dns"]["cluster-domain"],
    ];
    assert_eq!(required_settings, ["CA\n", "lab.maas", "lab.local"]);
}

#[test]
fn errors_name_the_key_without_quoting_values() {
    let etcd_spec = json!({ "controlPlane": { "datastoreType": "etcd" } });
    for (user_config, expected_message) in [
        ("a: [secret", "not YAML"),
        ("[secret]", "a single map"),
        ("extra-sans: secret", "`extra-sans`"),
        (
            "ca-crt: secret",
            "`ca-crt` in the bootstrapConfig contradicts the cluster's CA",
        ),
        (
            "cluster-config: {dns: {cluster-domain: secret}}",
            "`cluster-config.dns.cluster-domain`",
        ),
        ("datastore-type: secret", "controlPlane.datastoreType"),
        ("k8s-dqlite-port: 9000", "another datastore"),
        (
            "cluster-config: {gateway: {enabled: true}}",
            "gateway is enabled",
        ),
    ] {
        let cause = build_config(etcd_spec.clone(), user_config)
            .unwrap_err()
            .cause;
        assert!(
            cause.contains(expected_message) && !cause.contains("secret"),
            "{cause}"
        );
    }
}

#[test]
fn join_config_has_only_sans_and_node_settings() {
    let user_config = UserConfig::parse(
        "{extra-sans: [own], pod-cidr: a, extra-node-kube-apiserver-args: {--oidc: a}}",
    )
    .unwrap();
    let spec = CK8sConfigSpec::default();
    let names = build_serving_names(
        &Endpoint::new("lab.maas", 6443).unwrap(),
        &spec,
        &user_config,
    );
    let expected = json!({ "extra-sans": ["lab.maas", "own"], "extra-node-kube-apiserver-args": { "--oidc": "a" } });
    assert_eq!(
        build_control_plane_join_config(&spec, &user_config, &names),
        expected
    );
}
