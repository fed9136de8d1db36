//! Validation of the Machine fields that control planes also have.

use capyard_api::names::{UNINITIALIZED_TAINT, label};
use capyard_api::syntax::is_dns_subdomain;
use capyard_api::{FieldPath, KubernetesVersion, MachineNaming, MachineTaint};
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;

use crate::codes::{TEMPLATE_INVALID, VERSION_INVALID};
use crate::machine_factory::render_name;

/// Prefixes `version` with `v` if it starts with a digit.
pub fn add_version_prefix(version: &mut String) {
    if version.starts_with(|character: char| character.is_ascii_digit()) {
        version.insert(0, 'v');
    }
}

/// Rejects `version`, the value at `path`, unless it is a full Kubernetes version.
pub fn check_version(context: &mut ValidationContext, path: impl Into<FieldPath>, version: &str) {
    if let Err(error) = version.parse::<KubernetesVersion>() {
        let finding = Finding::refusal(VERSION_INVALID, error.to_string());
        context.report(
            path,
            finding.help("specify the major, minor and patch version"),
        );
    }
}

/// Rejects the reserved keys among `taints`, the list at `path`.
pub fn check_taints(
    context: &mut ValidationContext,
    path: impl Into<FieldPath>,
    taints: &[MachineTaint],
    is_control_plane: bool,
) {
    let path = path.into();
    for (index, MachineTaint { key, .. }) in taints.iter().enumerate() {
        let owner = match key.as_str() {
            "node.kubernetes.io/out-of-service" => continue,
            UNINITIALIZED_TAINT | capyard_api::names::OUTDATED_TAINT => "Cluster API",
            "node-role.kubernetes.io/master" => "old versions of kubeadm",
            label::NODE_CONTROL_PLANE if !is_control_plane => "control-plane nodes",
            _ if key.starts_with("node.kubernetes.io/")
                || key.starts_with("node.cloudprovider.kubernetes.io/") =>
            {
                "Kubernetes"
            }
            _ => continue,
        };
        context.report_invalid(
            path.index(index).key("key"),
            format!("the taint {key} is reserved for {owner}"),
            "use a key with your own domain prefix",
        );
    }
}

/// Rejects the `naming` template at `path` unless it renders valid, unique names. `owner_kind` is
/// the kind that creates the Machines.
pub fn check_naming(
    context: &mut ValidationContext,
    path: impl Into<FieldPath>,
    naming: &MachineNaming,
    owner_kind: &str,
) {
    let reason = match render_name(&naming.template, owner_kind, "owner", "cluster", "x7k2p") {
        _ if naming.template.is_empty() => return,
        Ok(name) if is_dns_subdomain(&name) => return,
        Ok(name) => format!("the template renders names such as {name:?}"),
        Err(reason) => reason,
    };
    let finding = Finding::refusal(
        TEMPLATE_INVALID,
        format!("this template cannot name a Machine: {reason}"),
    );
    context.report(
        path.into().key("template"),
        finding.help("use a template such as {{ .cluster.name }}-{{ .random }}"),
    );
}
