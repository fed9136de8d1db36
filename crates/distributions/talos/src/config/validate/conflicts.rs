//! Rejects a key of the main document beside the document that replaces it.

use serde_json::Value;

use crate::config::error::config_error;
use crate::config::min_version::get_min_release;
use crate::config::settings::MOVED_KEYS;
use crate::config::{ConfigError, MachineConfig, VersionContract, split_kind};

pub(super) fn check_conflicts(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    // ResolverConfig is older than its `hostDNS`, and conflicts only if it has that field.
    let host_dns = ("machine.features.hostDNS", "ResolverConfig.hostDNS");
    let host_dns = config.is_set(host_dns.1).then_some(host_dns);
    let mut moved_keys = MOVED_KEYS.iter().copied().chain(host_dns);
    let Some((key, replacement)) = moved_keys.find(|(key, replacement)| {
        is_present(config.get(key)) && config.has_document_of(replacement)
    }) else {
        return Ok(());
    };
    let (kind, _) = split_kind(replacement);
    let release = get_min_release(replacement).max(get_min_release(kind));
    let fix = if contract < release {
        format!(
            "patch `{key}` instead; or, for an image of {release} or newer, set talosVersion to {release}"
        )
    } else {
        describe_migration(key, replacement)
    };
    config_error(
        format!("`{key}` cannot be set in a config that has the document {kind}"),
        fix,
    )
}

/// Talos tests most of these keys for a nil pointer, so `{}` and `false` are present.
fn is_present(value: &Value) -> bool {
    !(value.is_null() || value == "" || value == 0 || value.as_array().is_some_and(Vec::is_empty))
}

fn describe_migration(key: &str, replacement: &str) -> String {
    match key {
        "cluster.network.cni" => format!(
            "remove `{key}`. To disable Flannel, add the patch `{{apiVersion: v1alpha1, kind: {replacement}, $patch: delete}}`"
        ),
        "cluster.allowSchedulingOnControlPlanes" | "cluster.allowSchedulingOnMasters" => format!(
            "remove `{key}`. To allow scheduling, delete `node-role.kubernetes.io/control-plane` from `{replacement}` with `$patch: delete`"
        ),
        _ => format!("patch `{replacement}` instead of `{key}`"),
    }
}
