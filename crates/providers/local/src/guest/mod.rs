//! The code that runs inside a machine: its init process, and the subset of cloud-init and systemd
//! that bootstrap data needs.

mod cloud_config;
mod confine;
mod first_boot;
mod init;
mod kubeadm;
mod mounts;
mod restart;
mod script;
mod systemctl;
mod unit;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use capyard_binary_cache::MachineRelease;
use serde::{Deserialize, Serialize};

pub(crate) use self::confine::restrict_privileges;
pub(crate) use self::first_boot::run_first_boot;
pub(crate) use self::init::run_init;
pub(crate) use self::restart::restore_services;
pub(crate) use self::systemctl::run_systemctl;
pub(crate) use self::unit::supervise_unit;

// The files through which the helper and the machine communicate, relative to the machine's root.
pub(crate) const USER_DATA_PATH: &str = "var/lib/cloud/user-data";
/// A directory of container image archives, which the first boot imports.
pub(crate) const EXTRA_IMAGES_PATH: &str = "var/lib/images";
/// The machine's [`ImageAliases`].
pub(crate) const IMAGE_ALIASES_PATH: &str = "var/lib/image-aliases.json";
/// The last file that the helper writes. The machine waits for it before it boots.
pub(crate) const METADATA_PATH: &str = "var/lib/cloud/metadata.json";
/// Written by the machine after its user data has run.
pub(crate) const BOOTSTRAP_RESULT_PATH: &str = "var/lib/cloud/verdict.json";
/// Created by the helper for a machine that must boot again. The machine starts no service while it
/// exists.
pub(crate) const RESTART_PENDING_PATH: &str = "var/lib/cloud/restart-pending";
/// The helper renames `RESTART_PENDING_PATH` to this once the network is connected. The machine
/// removes it when the restart has finished.
pub(crate) const RESTARTING_PATH: &str = "var/lib/cloud/restarting";
pub(crate) const FIREWALL_RULES_PATH: &str = "etc/nftables.conf";

/// The kubelet drop-in for cgroup v1. It exists only if the machine's Kubernetes version needs it.
const CGROUP_V1_CONFIG_PATH: &str = "etc/kubernetes/kubelet.conf.d/20-cgroup-v1.conf";

/// The file that signals a successful bootstrap in the Cluster API contract.
const SENTINEL_PATH: &str = "/run/cluster-api/bootstrap-success.complete";

/// The paths and contents of the files that a cloud's machine image would provide.
pub(crate) const IMAGE_FILES: [(&str, &str); 8] = [
    (
        "etc/systemd/system/containerd.service",
        include_str!("files/containerd.service"),
    ),
    (
        "etc/systemd/system/kubelet.service",
        include_str!("files/kubelet.service"),
    ),
    (
        "etc/kubernetes/kubelet.conf.d/10-local.conf",
        include_str!("files/kubelet.conf"),
    ),
    (
        "etc/passwd",
        "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n",
    ),
    (
        "etc/group",
        "root:x:0:\nsudo:x:27:\nusers:x:100:\nnogroup:x:65534:\n",
    ),
    (
        "etc/nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files dns\n",
    ),
    ("etc/ld.so.conf", "/usr/local/lib\n"),
    ("etc/fstab", ""),
];

/// Lists the paths and contents of the files that depend on the versions of a machine's programs.
pub(crate) fn list_versioned_files(
    release: &MachineRelease,
    containerd_major_version: u64,
) -> Vec<(&'static str, &'static str)> {
    let containerd_config = if containerd_major_version < 2 {
        include_str!("files/containerd-1.toml")
    } else {
        include_str!("files/containerd-2.toml")
    };
    let mut files = vec![("etc/containerd/config.toml", containerd_config)];
    if release.rejects_cgroup_v1 {
        files.push((
            CGROUP_V1_CONFIG_PATH,
            include_str!("files/kubelet-cgroup-v1.conf"),
        ));
    }
    files
}

/// The preloaded images whose versions differ from kubeadm's defaults.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ImageAliases {
    pub etcd: AliasedImage,
    pub coredns: AliasedImage,
}

/// A preloaded image, and the other references under which a cluster may ask for it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AliasedImage {
    /// The reference with the program's own version.
    pub reference: String,
    pub aliases: BTreeSet<String>,
}

/// The instance metadata that is available to Jinja templates in the user data.
#[derive(Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub id: String,
    pub hostname: String,
    pub address: Ipv4Addr,
}

/// The outcome of the first boot. `failure` is `None` on success.
#[derive(Serialize, Deserialize)]
pub(crate) struct BootstrapResult {
    pub failure: Option<String>,
}
