//! The additional references of the etcd and CoreDNS images, with which a manifest needs no image
//! tags.

use std::path::Path;

use anyhow::Result;
use capyard_api::KubernetesVersion;
use capyard_binary_cache::{MachineRelease, Program};

use crate::guest::{IMAGE_ALIASES_PATH, ImageAliases};
use crate::host::records::{Machine, machine_directory};
use crate::system::store;

/// Formats the tag that kubeadm's image of `program` has at `version`.
pub(super) fn format_tag(program: Program, version: &str) -> String {
    match program {
        Program::Etcd => format!("{version}-0"),
        _ => format!("v{version}"),
    }
}

/// Lists the tags of the table's rows up to `kubernetes_version` that `program` at `version` can
/// replace, so that a manifest with such a tag can be upgraded. etcd's flags and its upgrade path
/// depend on its minor version, so it replaces only tags of that version.
pub(super) fn list_compatible_tags(
    program: Program,
    version: &KubernetesVersion,
    kubernetes_version: &KubernetesVersion,
) -> Vec<String> {
    let has_same_minor_version = |other: &&str| {
        other
            .parse::<KubernetesVersion>()
            .is_ok_and(|other| other.major_minor() == version.major_minor())
    };
    MachineRelease::iter_up_to(kubernetes_version)
        .filter_map(|release| match program {
            Program::Etcd => Some(release.etcd_version).filter(has_same_minor_version),
            Program::CoreDns => Some(release.coredns_version),
            _ => None,
        })
        .map(|version| format_tag(program, version))
        .collect()
}

/// Adds the CoreDNS references of `peers` to the aliases of the new machine at `root`. The CoreDNS
/// Deployment keeps the image that `kubeadm init` set, also after an upgrade.
pub(in crate::host) fn inherit_coredns_aliases(root: &Path, peers: &[Machine]) -> Result<()> {
    let path = root.join(IMAGE_ALIASES_PATH);
    let mut aliases: ImageAliases = store::read_json(&path)?.unwrap_or_default();
    for peer in peers {
        let peer_path = machine_directory(&peer.id)?
            .join("root")
            .join(IMAGE_ALIASES_PATH);
        // Ignore errors, so that a failed peer does not block its replacement.
        if let Ok(Some(peer_aliases)) = store::read_json::<ImageAliases>(&peer_path) {
            aliases.coredns.aliases.extend(peer_aliases.coredns.aliases);
        }
    }
    store::write_json(&path, &aliases)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_tags(program: Program, version: &str, kubernetes_version: &str) -> Vec<String> {
        list_compatible_tags(
            program,
            &version.parse().unwrap(),
            &kubernetes_version.parse().unwrap(),
        )
    }

    #[test]
    fn etcd_replaces_only_tags_of_its_minor_version() {
        assert_eq!(
            list_tags(Program::Etcd, "3.5.37", "1.35.0"),
            ["3.5.16-0", "3.5.37-0"]
        );
        assert_eq!(list_tags(Program::Etcd, "3.6.8", "1.36.0"), ["3.6.18-0"]);
    }

    #[test]
    fn coredns_replaces_tags_of_earlier_rows() {
        assert_eq!(
            list_tags(Program::CoreDns, "1.13.1", "1.35.0"),
            ["v1.8.4", "v1.13.1"]
        );
    }
}
