//! Builds the config file for `k8s bootstrap` and `k8s join-cluster`, and selects the snap's
//! source. Performs no I/O.

mod error;
mod source;
#[cfg(test)]
mod tests;
mod user_config;

use capyard_api::{ClusterNetwork, StringMap};
use capyard_pki::{Endpoint, ServingNames};
use serde_json::{Map, Value, json};

pub(crate) use self::error::ConfigError;
pub(crate) use self::source::Source;
pub(crate) use self::user_config::UserConfig;
use crate::api::CK8sConfigSpec;

/// The settings that are read from Secrets, keyed by the snap's config keys.
pub(crate) type SecretSettings = Map<String, Value>;

pub(crate) const DQLITE: &str = "k8s-dqlite";
/// The cluster annotation that makes k8sd skip its version check at a control-plane join. k8sd tests
/// only for its presence.
pub(crate) const SKIP_VERSION_CHECK_KEY: &str =
    "k8sd/v1alpha/lifecycle/disable-separate-feature-upgrades";
const EXTRA_SANS_KEY: &str = "extra-sans";
const TAINTS_KEY: &str = "control-plane-taints";

/// Returns the SANs for every API server certificate: at bootstrap, at a join and at a refresh.
pub(crate) fn build_serving_names(
    endpoint: &Endpoint,
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
) -> ServingNames {
    ServingNames::from_endpoint(endpoint)
        .with_names(&spec.control_plane.extra_sans)
        .with_names(user_config.get_list(EXTRA_SANS_KEY))
}

/// Returns false if the user keeps k8sd's version check by setting [`SKIP_VERSION_CHECK_KEY`] to
/// `false`. `user_config` takes precedence over `spec`.
pub(crate) fn should_skip_version_check(spec: &CK8sConfigSpec, user_config: &UserConfig) -> bool {
    match &user_config.0["cluster-config"]["annotations"][SKIP_VERSION_CHECK_KEY] {
        Value::Null => spec
            .init_config
            .annotations
            .get(SKIP_VERSION_CHECK_KEY)
            .is_none_or(|value| value != "false"),
        value => *value != "false" && *value != false,
    }
}

/// Builds the config for `k8s bootstrap`. It merges the settings generated from `spec`, then
/// `user_config`, then the feature flags that are set. `user_config` may repeat a required setting,
/// such as a CA or a CIDR, but not change it.
pub(crate) fn build_bootstrap_config(
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
    network: &ClusterNetwork,
    names: &ServingNames,
    secret_settings: SecretSettings,
) -> Result<Value, ConfigError> {
    let settings = &spec.control_plane;
    let datastore = user_config.resolve_datastore(spec);
    let mut required_config = remove_empty_fields(json!({
        "pod-cidr": network.pods.cidr_blocks.join(","),
        "service-cidr": network.services.cidr_blocks.join(","),
        "secure-port": network.api_server_port,
        "cluster-config": { "dns": { "cluster-domain": network.service_domain } },
        "datastore-type": datastore,
    }));
    merge(&mut required_config, &secret_settings.into());
    user_config.check_conflicts(&required_config)?;

    let port_or_default = |port: i32, default: i32| if port == 0 { default } else { port };
    let mut config = build_node_arguments(spec, Some(datastore));
    // k8sd is reached through its Node. If k8sd deleted the Node or stopped its services, a
    // partially failed removal could not be finished without `force`.
    let skip_annotations = ["cleanup-kubernetes-node", "stop-services"].map(|step| {
        (
            format!("k8sd/v1alpha/lifecycle/skip-{step}-on-remove"),
            "true".into(),
        )
    });
    config["cluster-config"] = json!({ "annotations": Map::from_iter(skip_annotations) });
    merge(
        &mut config,
        &remove_empty_fields(json!({
            "cluster-config": { "cloud-provider": settings.cloud_provider, "annotations": spec.init_config.annotations },
            "etcd-port": (datastore == "etcd").then(|| port_or_default(settings.etcd_port, 2379)),
            // The snap's default peer port, 2380, conflicts with k8sd's port.
            "etcd-peer-port": (datastore == "etcd").then(|| port_or_default(settings.etcd_peer_port, 2381)),
            "k8s-dqlite-port": (datastore == DQLITE).then(|| port_or_default(settings.dqlite_port, 2379)),
        })),
    );

    let mut taints = Vec::from_iter(user_config.get_list(TAINTS_KEY));
    taints.extend(
        settings
            .node_taints
            .iter()
            .map(String::as_str)
            .filter(|taint| {
                !user_config
                    .get_list(TAINTS_KEY)
                    .any(|existing| existing == *taint)
            }),
    );
    let lists = remove_empty_fields(json!({ EXTRA_SANS_KEY: names.to_vec(), TAINTS_KEY: taints }));
    for layer in [
        &user_config.0,
        &required_config,
        &build_features(spec, user_config),
        &lists,
    ] {
        merge(&mut config, layer);
    }
    if let Some(annotations) = config
        .pointer_mut("/cluster-config/annotations")
        .and_then(Value::as_object_mut)
    {
        if should_skip_version_check(spec, user_config) {
            annotations.insert(SKIP_VERSION_CHECK_KEY.into(), "true".into());
        } else {
            annotations.remove(SKIP_VERSION_CHECK_KEY);
        }
    }
    check_features(&config["cluster-config"])?;
    Ok(config)
}

/// Builds a control-plane join config. It includes the node-level settings of `user_config`, which
/// the first rollout would otherwise drop.
pub(crate) fn build_control_plane_join_config(
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
    names: &ServingNames,
) -> Value {
    let mut config = build_node_arguments(spec, Some(user_config.resolve_datastore(spec)));
    let is_node_setting =
        |key: &String| key.starts_with("extra-node-") || key == "containerd-base-dir";
    let settings = user_config
        .0
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| is_node_setting(key));
    merge(
        &mut config,
        &settings
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    );
    config[EXTRA_SANS_KEY] = names.to_vec().into();
    config
}

pub(crate) fn build_worker_join_config(spec: &CK8sConfigSpec) -> Value {
    build_node_arguments(spec, None)
}

/// Builds the `extra-node-*-args` settings, only for services that the node runs, because the snap
/// rejects any others. `datastore` is `None` for a worker.
fn build_node_arguments(spec: &CK8sConfigSpec, datastore: Option<&str>) -> Value {
    let settings = &spec.control_plane;
    let is_control_plane = datastore.is_some();
    let services: [(&str, &StringMap, bool); 8] = [
        ("kubelet", &spec.extra_kubelet_args, true),
        ("kube-proxy", &spec.extra_kube_proxy_args, true),
        ("containerd", &spec.extra_containerd_args, true),
        (
            "k8s-apiserver-proxy",
            &spec.extra_api_server_proxy_args,
            !is_control_plane,
        ),
        (
            "kube-apiserver",
            &settings.extra_api_server_args,
            is_control_plane,
        ),
        (
            "kube-controller-manager",
            &settings.extra_kube_controller_manager_args,
            is_control_plane,
        ),
        (
            "kube-scheduler",
            &settings.extra_kube_scheduler_args,
            is_control_plane,
        ),
        (
            DQLITE,
            &settings.extra_dqlite_args,
            datastore == Some(DQLITE),
        ),
    ];
    let configured_services = services
        .into_iter()
        .filter(|(_, flags, is_running)| *is_running && !flags.is_empty());
    configured_services
        .map(|(service, flags, _)| (format!("extra-node-{service}-args"), json!(flags)))
        .collect()
}

/// Builds the feature flags. Defaults apply only if `user_config` is empty, because they could
/// contradict it.
fn build_features(
    CK8sConfigSpec { init_config, .. }: &CK8sConfigSpec,
    user_config: &UserConfig,
) -> Value {
    let has_network = init_config.enable_default_network.unwrap_or(true);
    let features = [
        ("network", init_config.enable_default_network, true),
        ("dns", init_config.enable_default_dns, true),
        (
            "local-storage",
            init_config.enable_default_local_storage,
            true,
        ),
        (
            "metrics-server",
            init_config.enable_default_metrics_server,
            true,
        ),
        (
            "load-balancer",
            init_config.enable_default_load_balancer,
            has_network,
        ),
        ("gateway", init_config.enable_default_gateway, has_network),
        ("ingress", init_config.enable_default_ingress, has_network),
    ];
    let build_setting = |(name, flag, default): (&str, Option<bool>, bool)| {
        Some((
            name.to_owned(),
            json!({ "enabled": flag.or(user_config.is_empty().then_some(default))? }),
        ))
    };
    remove_empty_fields(
        json!({ "cluster-config": Map::from_iter(features.into_iter().filter_map(build_setting)) }),
    )
}

fn check_features(features: &Value) -> Result<(), ConfigError> {
    let is_enabled = |name: &&str| features[*name]["enabled"] == true;
    match ["gateway", "ingress", "load-balancer"]
        .into_iter()
        .find(is_enabled)
        .filter(|_| !is_enabled(&"network"))
    {
        Some(name) => Err(ConfigError::new(
            format!("{name} is enabled, and the snap requires its network feature for that"),
            format!("enable the network feature, or disable {name}"),
        )),
        None => Ok(()),
    }
}

/// Merges `layer` into `base` recursively. Unlike a JSON merge patch it keeps `null`, which tells
/// the snap to remove a flag.
fn merge(base: &mut Value, layer: &Value) {
    match (base, layer) {
        (Value::Object(fields), Value::Object(layer_fields)) => {
            for (key, value) in layer_fields {
                merge(fields.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Object(_), Value::Null) => {}
        (base, layer) => *base = layer.clone(),
    }
}

/// Removes null and empty fields recursively, except inside `annotations`, where an empty value is
/// valid.
fn remove_empty_fields(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        for (key, field) in fields.iter_mut() {
            if key != "annotations" {
                *field = remove_empty_fields(field.take());
            }
        }
        fields.retain(|_, field| ![json!(null), json!(""), json!([]), json!({})].contains(field));
    }
    value
}
