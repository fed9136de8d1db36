//! The table of what a `local` machine runs with each Kubernetes version.

use capyard_api::KubernetesVersion;

/// The components of a machine, from `kubernetes_version` until that of the next row.
#[derive(Debug, PartialEq)]
pub struct MachineRelease {
    /// The major and minor version of Kubernetes.
    pub kubernetes_version: (u64, u64),
    /// The version of etcd.
    pub etcd_version: &'static str,
    /// The version of containerd.
    pub containerd_version: &'static str,
    /// The version of CoreDNS.
    pub coredns_version: &'static str,
    /// Whether the kubelet and kubeadm's preflight checks reject a cgroup v1 host by default.
    pub rejects_cgroup_v1: bool,
}

/// The releases, in ascending order.
///
/// The first row has the versions of the Debian and conda packages, so that every host runs the
/// same versions. The etcd versions follow etcd's upgrade path, which needs a recent patch release
/// before each minor upgrade. That is why Kubernetes 1.35 still has etcd 3.5.
#[rustfmt::skip]
static RELEASES: [MachineRelease; 5] = [
    MachineRelease { kubernetes_version: (1, 0),  etcd_version: "3.5.16", containerd_version: "1.7.24", coredns_version: "1.8.4",  rejects_cgroup_v1: false },
    MachineRelease { kubernetes_version: (1, 35), etcd_version: "3.5.37", containerd_version: "2.3.9",  coredns_version: "1.13.1", rejects_cgroup_v1: true },
    MachineRelease { kubernetes_version: (1, 36), etcd_version: "3.6.18", containerd_version: "2.3.9",  coredns_version: "1.14.2", rejects_cgroup_v1: true },
    MachineRelease { kubernetes_version: (1, 37), etcd_version: "3.7.5",  containerd_version: "2.3.9",  coredns_version: "1.14.6", rejects_cgroup_v1: true },
    MachineRelease { kubernetes_version: (1, 38), etcd_version: "3.7.5",  containerd_version: "2.3.9",  coredns_version: "1.14.6", rejects_cgroup_v1: true },
];

impl MachineRelease {
    /// Returns the row for `version`, which is the last row if `version` is newer than the table.
    pub fn find(version: &KubernetesVersion) -> &'static Self {
        Self::iter_up_to(version).last().unwrap_or(&RELEASES[0])
    }

    /// Iterates over the rows for `version` and all earlier versions, in ascending order.
    pub fn iter_up_to(version: &KubernetesVersion) -> impl Iterator<Item = &'static Self> {
        let version = version.major_minor();
        RELEASES
            .iter()
            .filter(move |release| release.kubernetes_version <= version)
    }

    /// Whether the Debian and conda packages have the versions of this row.
    pub(crate) fn is_packaged(&self) -> bool {
        *self == RELEASES[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_is_in_ascending_order() {
        assert!(RELEASES.is_sorted_by_key(|release| release.kubernetes_version));
    }

    #[test]
    fn etcd_advances_by_at_most_one_minor_version_per_row() {
        let minor_versions = RELEASES.each_ref().map(|release| {
            let version: KubernetesVersion = release.etcd_version.parse().unwrap();
            version.major_minor().1
        });
        assert!(minor_versions.is_sorted_by(|older, newer| (*older..=older + 1).contains(newer)));
    }

    #[test]
    fn pinned_kubernetes_versions_use_packages() {
        for version in &crate::PINNED_KUBERNETES_VERSIONS {
            assert!(MachineRelease::find(version).is_packaged(), "{version}");
        }
    }

    #[test]
    fn newer_version_uses_last_row() {
        let release = MachineRelease::find(&KubernetesVersion::new(1, 99, 0));
        assert_eq!(Some(release), RELEASES.last());
    }
}
