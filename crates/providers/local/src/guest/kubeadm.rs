//! Adjusts a kubeadm cluster for machines that share the host's kernel and use locally built
//! images.

use std::path::Path;

use anyhow::{Context, Result};
use capyard_findings::Source;
use capyard_manifest::parse_values;
use fs_err as fs;
use regex::Regex;
use serde::Deserialize;

use super::cloud_config::CommandEntry;
use super::{CGROUP_V1_CONFIG_PATH, IMAGE_ALIASES_PATH, ImageAliases};
use crate::system::command::{build_isolated_command, run_command};
use crate::system::store;

/// Exists only on the machine that initializes the cluster.
const INIT_CONFIGURATION_PATH: &str = "/run/kubeadm/kubeadm.yaml";
const JOIN_CONFIGURATION_PATH: &str = "/run/kubeadm/kubeadm-join-config.yaml";

/// The fields of kubeadm's `nodeRegistration` that the adjustments depend on.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeRegistration {
    image_pull_policy: String,
    ignore_preflight_errors: Vec<String>,
}

impl NodeRegistration {
    /// Whether the manifest asks for the preloaded images. Otherwise kubeadm's default tags refer to
    /// the registry's images.
    pub(super) fn uses_preloaded_images(&self) -> bool {
        self.image_pull_policy == "Never"
    }

    fn parse(configuration: &str) -> Option<Self> {
        let documents = parse_values(&Source::new("", configuration)).ok()?;
        documents
            .iter()
            .find_map(|document| Self::deserialize(document.get("nodeRegistration")?).ok())
    }
}

/// Reads `nodeRegistration` from the machine's kubeadm configuration. Returns the default if there
/// is no valid configuration, which kubeadm reports itself.
pub(super) fn read_node_registration() -> NodeRegistration {
    [INIT_CONFIGURATION_PATH, JOIN_CONFIGURATION_PATH]
        .into_iter()
        .find_map(|path| NodeRegistration::parse(&fs::read_to_string(path).ok()?))
        .unwrap_or_default()
}

/// Tags the preloaded etcd and CoreDNS images with their aliases.
pub(super) fn tag_image_aliases() -> Result<()> {
    let images: ImageAliases =
        store::read_json(&Path::new("/").join(IMAGE_ALIASES_PATH))?.unwrap_or_default();
    for image in [images.etcd, images.coredns] {
        for alias in image
            .aliases
            .iter()
            .filter(|alias| **alias != image.reference)
        {
            run_command(
                build_isolated_command("ctr")
                    .args([
                        "--namespace",
                        "k8s.io",
                        "images",
                        "tag",
                        "--local",
                        "--force",
                    ])
                    .args([&image.reference, alias]),
            )
            .with_context(|| format!("cannot tag the image {} as {alias}", image.reference))?;
        }
    }
    Ok(())
}

/// Makes kubeadm ignore the preflight check `SystemVerification` if it would reject this host for
/// its cgroup v1.
pub(super) fn allow_cgroup_v1(commands: &mut [CommandEntry], registration: &NodeRegistration) {
    let is_cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    if !is_cgroup_v2 && Path::new("/").join(CGROUP_V1_CONFIG_PATH).exists() {
        ignore_system_verification(commands, registration);
    }
}

fn ignore_system_verification(commands: &mut [CommandEntry], registration: &NodeRegistration) {
    // kubeadm adds the flag's value to the configured list, and rejects a list with `all` and a name.
    let ignored_checks = &registration.ignore_preflight_errors;
    if ignored_checks
        .iter()
        .any(|check| check.eq_ignore_ascii_case("all"))
    {
        return;
    }
    for command in commands {
        for prefix in ["kubeadm init ", "kubeadm join "] {
            if let CommandEntry::Shell(line) = command
                && line.starts_with(&format!("{prefix}--config /run/kubeadm/"))
            {
                line.insert_str(
                    prefix.len(),
                    "--ignore-preflight-errors=SystemVerification ",
                );
            }
        }
    }
}

/// Inserts a command that stops kube-proxy from resizing the host-wide conntrack table, which no
/// KubeadmConfig field can do. It runs immediately before `kubeadm init`, because earlier commands
/// may add a KubeProxyConfiguration.
pub(super) fn disable_conntrack_sizing(commands: &mut Vec<CommandEntry>) {
    let script = format!(
        r"grep -q '^kind: *KubeProxyConfiguration' {INIT_CONFIGURATION_PATH} ||
  printf '\n---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n' >> {INIT_CONFIGURATION_PATH}
grep -q '^conntrack:' {INIT_CONFIGURATION_PATH} ||
  sed -i '/^kind: *KubeProxyConfiguration/a conntrack: {{maxPerCore: 0}}' {INIT_CONFIGURATION_PATH}"
    );
    if let Some(init_index) = commands
        .iter()
        .rposition(|line| line.to_shell().starts_with("kubeadm init "))
    {
        commands.insert(init_index, CommandEntry::Shell(script));
    }
}

/// Removes the two `disable` lines of kubeadm's Corefile if CoreDNS may be older than 1.10, which
/// rejects them. With preloaded images, a worker of an earlier Kubernetes version may have one.
pub(super) fn patch_corefile(registration: &NodeRegistration) -> Result<()> {
    let Ok(configuration) = fs::read_to_string(INIT_CONFIGURATION_PATH) else {
        return Ok(());
    };
    let run_kubectl = |arguments: &[&str]| {
        run_command(
            build_isolated_command("kubectl")
                .args([
                    "--kubeconfig=/etc/kubernetes/admin.conf",
                    "--namespace=kube-system",
                ])
                .args(arguments),
        )
    };
    if !registration.uses_preloaded_images()
        && !Regex::new(r"imageTag: v1\.[0-9]\.")?.is_match(&configuration)
    {
        return Ok(());
    }
    let corefile = run_kubectl(&[
        "get",
        "configmap",
        "coredns",
        "--ignore-not-found",
        "--output=jsonpath={.data.Corefile}",
    ])?;
    let patched_corefile =
        Regex::new(r"(?m)^ *disable (success|denial).*\n")?.replace_all(&corefile, "");
    if patched_corefile != corefile {
        let patch = serde_json::json!({ "data": { "Corefile": patched_corefile } }).to_string();
        run_kubectl(&["patch", "configmap", "coredns", "--patch", &patch])
            .context("cannot patch the Corefile")?;
        run_kubectl(&[
            "delete",
            "pods",
            "--selector=k8s-app=kube-dns",
            "--wait=false",
        ])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const JOIN_COMMAND: &str = "kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml && :";

    fn rewrite_command(line: &str, ignored_checks: &str) -> String {
        let configuration = format!(
            "kind: Other\n---\nnodeRegistration: {{ignorePreflightErrors: [{ignored_checks}]}}\n"
        );
        let mut commands = [CommandEntry::Shell(line.into())];
        ignore_system_verification(
            &mut commands,
            &NodeRegistration::parse(&configuration).unwrap(),
        );
        commands[0].to_shell()
    }

    #[test]
    fn adds_system_verification_to_ignored_checks() {
        assert_eq!(
            rewrite_command(JOIN_COMMAND, "Swap"),
            JOIN_COMMAND.replace(
                "--config",
                "--ignore-preflight-errors=SystemVerification --config"
            )
        );
    }

    #[test]
    fn keeps_command_if_all_checks_are_ignored() {
        assert_eq!(rewrite_command(JOIN_COMMAND, "all"), JOIN_COMMAND);
    }

    #[test]
    fn keeps_user_command() {
        let command = "kubeadm init phase addon all";
        assert_eq!(rewrite_command(command, "Swap"), command);
    }
}
