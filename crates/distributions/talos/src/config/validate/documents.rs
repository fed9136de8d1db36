//! Checks the documents that hold the Kubernetes, etcd, discovery and installation settings.

use capyard_api::FieldPath;
use capyard_api::syntax::is_dns_subdomain;
use serde_json::Value;

use super::is_set;
use crate::config::error::{config_error, reject_if};
use crate::config::min_version::get_min_release;
use crate::config::{ConfigError, MachineConfig, MachineType, VersionContract, split_kind};

const CONTROL_PLANE_KINDS: &[&str] = &[
    "EtcdCAConfig",
    "EtcdMemberConfig",
    "KubeAPIServerConfig",
    "KubeAdmissionControlConfig",
    "KubeAggregatorCAConfig",
    "KubeAuditPolicyConfig",
    "KubeAuthenticationConfig",
    "KubeAuthenticationWebhookConfig",
    "KubeAuthorizerConfig",
    "KubeControllerManagerConfig",
    "KubeCoreDNSConfig",
    "KubeEtcdEncryptionConfig",
    "KubeFlannelCNIConfig",
    "KubeProxyConfig",
    "KubeSchedulerConfig",
    "KubeServiceAccountConfig",
    "KubeTalosAPIAccessConfig",
];

/// The fields that each document of a kind needs, unless it has `enabled: false`.
const REQUIRED_FIELDS: &[&str] = &[
    "DiscoveryIdentityConfig.clusterID",
    "DiscoveryIdentityConfig.clusterSecret",
    "DiscoveryServiceConfig.name",
    "DiscoveryServiceConfig.endpoint",
    "EtcdCAConfig.issuingCA",
    "KubeAPIServerConfig.image",
    "KubeAdmissionControlConfig.name",
    "KubeAggregatorCAConfig.issuingCA",
    "KubeAuthenticationWebhookConfig.kubeconfig",
    "KubeAuthorizerConfig.name",
    "KubeAuthorizerConfig.type",
    "KubeClusterConfig.clusterName",
    "KubeControllerManagerConfig.image",
    "KubeEtcdEncryptionConfig.config",
    "KubeExternalManifestConfig.name",
    "KubeExternalManifestConfig.url",
    "KubeFlannelCNIConfig.backendType",
    "KubeInlineManifestConfig.name",
    "KubePrismConfig.port",
    "KubeProxyConfig.image",
    "KubeSchedulerConfig.image",
    "KubeServiceAccountConfig.issuer",
    "KubeStaticPodConfig.name",
    "KubeStaticPodConfig.pod",
    "KubeletConfig.image",
    "UnattendedInstallConfig.provisioning.diskSelector.match",
];

/// The fields that have a fixed set of values.
const ENUM_FIELDS: [(&str, &[&str]); 2] = [
    ("KubeAuthorizerConfig.type", &["Node", "RBAC", "Webhook"]),
    ("KubeProxyConfig.mode", &["nftables", "iptables", "ipvs"]),
];

/// The prefixes of the API server's flags that Talos rejects, each with the kind that replaces it.
const REPLACED_FLAGS: [(&str, &str); 7] = [
    ("anonymous-auth", "KubeAuthenticationConfig"),
    ("oidc-", "KubeAuthenticationConfig"),
    ("authentication-config", "KubeAuthenticationConfig"),
    (
        "authentication-token-webhook-",
        "KubeAuthenticationWebhookConfig",
    ),
    ("authorization-config", "KubeAuthorizerConfig"),
    ("authorization-mode", "KubeAuthorizerConfig"),
    ("authorization-webhook-", "KubeAuthorizerConfig"),
];

pub(super) fn check_documents(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    check_machine_role(config)?;
    check_required_fields(config)?;
    // A newer release may have more values.
    if !contract.is_newer_than_known() {
        check_enum_fields(config)?;
    }
    check_names(config)?;
    check_dependencies(config)?;
    check_api_server_flags(config, contract)
}

/// Lists the value at `path` in each enabled document of the kind that starts `path`.
fn list_values<'a>(
    config: &'a MachineConfig,
    path: &'static str,
) -> impl Iterator<Item = &'a Value> {
    let (kind, field) = split_kind(path);
    config
        .list_documents(kind)
        .filter(|document| document["enabled"] != false)
        .map(move |document| FieldPath::from(field).get(document))
}

fn check_machine_role(config: &MachineConfig) -> Result<(), ConfigError> {
    let is_worker = config.get_machine_type() == Some(MachineType::Worker);
    match CONTROL_PLANE_KINDS
        .iter()
        .find(|kind| is_worker && config.is_set(kind))
    {
        Some(kind) => config_error(
            format!("a worker cannot have the document {kind}"),
            "patch this document only in the control plane's config",
        ),
        None => Ok(()),
    }
}

fn check_required_fields(config: &MachineConfig) -> Result<(), ConfigError> {
    match REQUIRED_FIELDS
        .iter()
        .find(|path| !list_values(config, path).all(is_set))
    {
        Some(path) => config_error(format!("`{path}` is required"), format!("set `{path}`")),
        None => Ok(()),
    }
}

fn check_enum_fields(config: &MachineConfig) -> Result<(), ConfigError> {
    ENUM_FIELDS
        .into_iter()
        .try_for_each(|(path, allowed_values)| {
            let mut values = list_values(config, path).filter_map(Value::as_str);
            reject_if(
                values.any(|value| !value.is_empty() && !allowed_values.contains(&value)),
                format!("`{path}` has an unknown value"),
                format!("use one of {}", allowed_values.join(", ")),
            )
        })
}

fn check_names(config: &MachineConfig) -> Result<(), ConfigError> {
    let paths = [
        "KubeExternalManifestConfig.name",
        "KubeInlineManifestConfig.name",
        "KubeStaticPodConfig.name",
    ];
    paths.into_iter().try_for_each(|path| {
        reject_if(
            !list_values(config, path)
                .filter_map(Value::as_str)
                .all(is_dns_subdomain),
            format!("`{path}` is not a DNS subdomain"),
            "use lowercase letters, digits, `-` and `.`",
        )
    })
}

fn check_dependencies(config: &MachineConfig) -> Result<(), ConfigError> {
    let has_any = |paths: &[&str]| paths.iter().any(|path| config.is_set(path));
    reject_if(
        config.is_set("DiscoveryServiceConfig")
            && !has_any(&["DiscoveryIdentityConfig", "cluster.id"]),
        "DiscoveryServiceConfig needs DiscoveryIdentityConfig",
        "keep DiscoveryIdentityConfig, or delete both documents",
    )?;
    reject_if(
        config.is_set("EtcdMemberConfig") && !config.is_set("EtcdCAConfig"),
        "EtcdMemberConfig needs EtcdCAConfig",
        "do not delete EtcdCAConfig",
    )?;
    reject_if(
        config.is_set("KubeAPIServerConfig")
            && !has_any(&[
                "KubeEtcdEncryptionConfig",
                "cluster.secretboxEncryptionSecret",
                "cluster.aescbcEncryptionSecret",
            ]),
        "the API server needs KubeEtcdEncryptionConfig",
        "do not delete KubeEtcdEncryptionConfig",
    )?;
    let host_dns = config.get("ResolverConfig.hostDNS");
    reject_if(
        !is_set(&host_dns["enabled"])
            && ["forwardKubeDNSToHost", "resolveMemberNames", "logLevel"]
                .iter()
                .any(|key| is_set(&host_dns[key])),
        "`ResolverConfig.hostDNS` is disabled, but has other settings",
        "set `forwardKubeDNSToHost` and `resolveMemberNames` to false, and remove `logLevel`",
    )
}

fn check_api_server_flags(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    let flags = config.get("KubeAPIServerConfig.extraArgs").as_object();
    for (flag, _) in flags.into_iter().flatten() {
        let replaced_flag = REPLACED_FLAGS
            .iter()
            .find(|(prefix, kind)| flag.starts_with(prefix) && get_min_release(kind) <= contract);
        if let Some((_, kind)) = replaced_flag {
            return config_error(
                format!("`KubeAPIServerConfig.extraArgs` cannot have `{flag}`"),
                format!("remove the flag, and patch {kind} instead"),
            );
        }
    }
    Ok(())
}
