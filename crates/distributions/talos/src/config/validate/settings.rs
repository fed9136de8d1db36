//! Checks the settings of the main document, also where another document has replaced them.

use std::net::IpAddr;

use capyard_api::json::iter_items;
use capyard_api::syntax::{is_label_key, is_label_value};
use ipnet::IpNet;
use serde_json::Value;

use super::is_set;
use crate::config::error::reject_if;
use crate::config::min_version::list_role_releases;
use crate::config::{ConfigError, MachineConfig, MachineType, VersionContract};

pub(super) fn check_settings(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    check_required_fields(config)?;
    check_machine_role(config)?;
    check_node(config)?;
    check_allowed_roles(config, contract)?;
    check_hostname(config)?;
    check_network(config)?;
    check_cluster(config)
}

fn check_required_fields(config: &MachineConfig) -> Result<(), ConfigError> {
    let endpoint_path = config.resolve_path("cluster.controlPlane.endpoint");
    reject_if(
        !config.is_set("machine") || !config.is_set("cluster"),
        "the config needs both `machine` and `cluster`",
        "supply a complete machine config",
    )?;
    reject_if(
        config.get_machine_type().is_none(),
        "`machine.type` is not a valid machine type",
        "use controlplane or worker",
    )?;
    reject_if(
        !config.is_set("machine.ca.crt") && !config.is_set("machine.acceptedCAs"),
        "the config has no `machine.ca`",
        "do not remove `machine.ca`",
    )?;
    reject_if(
        !config
            .get(endpoint_path)
            .as_str()
            .is_some_and(|url| url.starts_with("https://")),
        format!("`{endpoint_path}` must be an https URL"),
        "set the endpoint in the format https://host:6443",
    )?;
    reject_if(
        config.is_set("cluster.controlPlane") && !config.is_set("cluster.controlPlane.endpoint"),
        "`cluster.controlPlane` has no `endpoint`",
        "remove `cluster.controlPlane`; only a control-plane machine has a port, in `KubeAPIServerConfig.apiPort`",
    )?;
    reject_if(
        config.get("persist") == false,
        "`persist` must be true",
        "remove `persist`",
    )
}

fn check_node(config: &MachineConfig) -> Result<(), ConfigError> {
    const PROTECTED_KUBELET_FIELDS: [&str; 13] = [
        "apiVersion",
        "authentication",
        "authorization",
        "cgroupRoot",
        "kind",
        "kubeletCgroups",
        "port",
        "protectKernelDefaults",
        "resolvConf",
        "rotateCertificates",
        "seccompDefault",
        "staticPodPath",
        "systemCgroups",
    ];
    let list_entries = |path| {
        config
            .get(path)
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (key, value.as_str().unwrap_or_default()))
    };
    let is_taint = |text: &str| {
        let (value, effect) = text.split_once(':').unwrap_or(("", text));
        is_label_value(value) && ["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)
    };
    let [labels_path, taints_path, kubelet_path] = [
        "machine.nodeLabels",
        "machine.nodeTaints",
        "machine.kubelet.extraConfig",
    ]
    .map(|path| config.resolve_path(path));
    reject_if(
        list_entries(labels_path).any(|(key, value)| !is_label_key(key) || !is_label_value(value)),
        format!("`{labels_path}` has a label that Kubernetes would reject"),
        "use at most 63 letters, digits, `-`, `_` and `.`",
    )?;
    reject_if(
        list_entries(taints_path).any(|(key, taint)| !is_label_key(key) || !is_taint(taint)),
        format!("`{taints_path}` has a taint that Kubernetes would reject"),
        "set each taint in the format `dedicated: gpu:NoSchedule`",
    )?;
    reject_if(
        list_entries(kubelet_path).any(|(key, _)| PROTECTED_KUBELET_FIELDS.contains(&key.as_str())),
        format!("`{kubelet_path}` has a field that only Talos may set"),
        "remove the settings for the port, the cgroups, the paths, authentication and certificate rotation",
    )
}

fn check_allowed_roles(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    let is_known = |role: &str| list_role_releases().any(|(_, known_role)| known_role == role);
    let path = config.resolve_path("machine.features.kubernetesTalosAPIAccess");
    reject_if(
        !contract.is_newer_than_known() && !config.list_allowed_roles().all(is_known),
        format!("`{path}` allows an unknown Talos role"),
        "use roles such as os:reader, os:operator and os:admin",
    )
}

fn check_machine_role(config: &MachineConfig) -> Result<(), ConfigError> {
    const CONTROL_PLANE_ONLY_FIX: &str = "set this field only in the control plane's config";
    if config.get_machine_type() != Some(MachineType::Worker) {
        let fix = "do not remove `machine.ca.key`";
        return reject_if(
            !config.is_set("machine.ca.key"),
            "a control-plane machine needs `machine.ca.key`",
            fix,
        );
    }
    let mut interfaces = iter_items(config.get("machine.network.interfaces"))
        .flat_map(|device| iter_items(&device["vlans"]).chain([device]));
    reject_if(
        config.is_set("cluster.etcd"),
        "a worker cannot have `cluster.etcd`",
        CONTROL_PLANE_ONLY_FIX,
    )?;
    reject_if(
        config.is_set("machine.ca.key") || config.is_set("cluster.ca.key"),
        "a worker cannot have a CA's key",
        CONTROL_PLANE_ONLY_FIX,
    )?;
    reject_if(
        interfaces.any(|interface| is_set(&interface["vip"])),
        "a worker cannot have a shared address (`vip`)",
        CONTROL_PLANE_ONLY_FIX,
    )?;
    reject_if(
        config.is_set("machine.features.kubernetesTalosAPIAccess.enabled"),
        "a worker cannot have `kubernetesTalosAPIAccess`",
        CONTROL_PLANE_ONLY_FIX,
    )
}

fn check_hostname(config: &MachineConfig) -> Result<(), ConfigError> {
    let Some(document) = config.find_document("HostnameConfig") else {
        return Ok(());
    };
    let has_hostname = is_set(&document["hostname"]);
    reject_if(
        config.is_set("machine.network.hostname")
            || config.is_set("machine.features.stableHostname"),
        "from Talos 1.12 on the host name is in HostnameConfig, and cannot be under `machine` too",
        "set hostname.source in the spec instead; or, for an older image, set talosVersion",
    )?;
    reject_if(
        has_hostname && is_set(&document["auto"]) && document["auto"] != "off",
        "HostnameConfig has both `hostname` and `auto`",
        "add `auto: off`",
    )?;
    reject_if(
        !has_hostname && (!is_set(&document["auto"]) || document["auto"] == "off"),
        "HostnameConfig needs `hostname`, or an `auto` that is not off",
        "set `auto: stable`",
    )
}

fn check_network(config: &MachineConfig) -> Result<(), ConfigError> {
    let is_address_or_cidr =
        |text: &str| text.parse::<IpNet>().is_ok() || text.parse::<IpAddr>().is_ok();
    let is_address = |value: &Value| value.as_str().is_some_and(is_address_or_cidr);
    let is_subnet_filter = |value: &Value| {
        value
            .as_str()
            .is_some_and(|text| is_address_or_cidr(text.trim_start_matches('!')))
    };
    let interfaces = iter_items(config.get("machine.network.interfaces"))
        .filter(|interface| interface["ignore"] != true);
    let is_route = |route: &Value| {
        let is_valid_field = |key, is_valid: fn(&str) -> bool| {
            route[key]
                .as_str()
                .is_none_or(|text| text.is_empty() || is_valid(text))
        };
        is_valid_field("network", |text| text.parse::<IpNet>().is_ok())
            && is_valid_field("gateway", |text| text.parse::<IpAddr>().is_ok())
    };
    let has_resolver = ["nameservers", "searchDomains", "disableSearchDomain"]
        .iter()
        .any(|key| is_set(&config.get("machine.network")[key]));
    let subnet_filter_paths = [
        "machine.kubelet.nodeIP.validSubnets",
        "cluster.etcd.advertisedSubnets",
        "cluster.etcd.listenSubnets",
        "KubeNodeConfig.nodeIP.validSubnets",
        "EtcdMemberConfig.advertisedSubnets",
        "EtcdMemberConfig.listenSubnets",
    ];
    reject_if(
        interfaces.clone().any(|interface| {
            is_set(&interface["interface"]) == is_set(&interface["deviceSelector"])
        }),
        "each of `machine.network.interfaces` needs either `interface` or `deviceSelector`",
        "set exactly one of `interface` and `deviceSelector`",
    )?;
    reject_if(
        !interfaces
            .clone()
            .flat_map(|interface| iter_items(&interface["routes"]))
            .all(is_route),
        "an interface has a route whose network or gateway is not a valid address",
        "set `network` to a CIDR such as 10.0.0.0/16, and `gateway` to an IP address such as 10.0.0.1",
    )?;
    reject_if(
        has_resolver && config.find_document("ResolverConfig").is_some(),
        "name servers and search domains cannot be both under `machine.network` and in ResolverConfig",
        "move the name servers and search domains to ResolverConfig",
    )?;
    reject_if(
        !interfaces
            .flat_map(|interface| iter_items(&interface["addresses"]))
            .all(is_address),
        "an interface has an address that is not an IP address or a CIDR",
        "set the address in the format 10.0.0.2/24",
    )?;
    reject_if(
        !subnet_filter_paths
            .into_iter()
            .flat_map(|path| iter_items(config.get(path)))
            .all(is_subnet_filter),
        "a subnet of the kubelet or of etcd is not a valid CIDR",
        "set the subnet to a CIDR such as 10.0.0.0/24",
    )?;
    reject_if(
        (config.is_set("machine.network.kubespan.enabled")
            || config.is_set("KubeSpanConfig.enabled"))
            && !config.is_set("cluster.discovery.enabled")
            && !config.is_set("DiscoveryServiceConfig"),
        "KubeSpan needs cluster discovery",
        "do not disable `cluster.discovery` or delete DiscoveryServiceConfig",
    )
}

fn check_cluster(config: &MachineConfig) -> Result<(), ConfigError> {
    // Talos ignores the CNI settings on a worker.
    let cni = if config.get_machine_type() == Some(MachineType::Worker) {
        &Value::Null
    } else {
        config.get("cluster.network.cni")
    };
    let names = Vec::from_iter(
        iter_items(config.get("cluster.inlineManifests")).map(|manifest| &manifest["name"]),
    );
    reject_if(
        is_set(cni)
            && ["flannel", "custom", "none"]
                .iter()
                .all(|name| cni["name"] != *name),
        "`cluster.network.cni.name` is not a CNI that Talos supports",
        "use flannel, custom with `urls`, or none",
    )?;
    reject_if(
        is_set(&cni["urls"]) && cni["name"] != "custom",
        "only a custom CNI has `urls`",
        "set `cluster.network.cni.name` to custom",
    )?;
    reject_if(
        config.is_set("cluster.externalCloudProvider.manifests")
            && !config.is_set("cluster.externalCloudProvider.enabled"),
        "`cluster.externalCloudProvider` has manifests, but is not enabled",
        "add `enabled: true`",
    )?;
    reject_if(
        names
            .iter()
            .enumerate()
            .any(|(index, name)| !is_set(name) || names[..index].contains(name)),
        "each of `cluster.inlineManifests` needs a unique name",
        "use distinct names; a second patch appends to the list and does not replace an item",
    )
}
