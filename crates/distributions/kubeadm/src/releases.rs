//! The table of what depends on the Kubernetes version.

use capyard_api::KubernetesVersion;
use capyard_findings::Blocker;
use capyard_runtime::DistributionRelease;

use crate::api::ClusterConfiguration;
use crate::codes::ETCD_TOO_OLD;

/// A major and a minor version.
pub(crate) type MinorVersion = (u64, u64);

/// The API version of kubeadm's configuration file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ConfigVersion {
    V1beta3,
    V1beta4,
}

/// kubeadm's behaviour from the Kubernetes `version` until that of the next row.
#[derive(Debug, PartialEq)]
pub(crate) struct Release {
    pub version: MinorVersion,
    pub config_version: ConfigVersion,
    /// False if an upgrade to the next minor version needs changes to the kubelet's ConfigMap or to
    /// roles that capyard does not make.
    pub is_upgradable: bool,
    /// Whether capyard enables the feature gate `ControlPlaneKubeletLocalMode`.
    pub has_kubelet_local_mode_gate: bool,
    /// The etcd that kubeadm runs if `etcd.local.imageTag` is not set.
    pub default_etcd_version: MinorVersion,
    /// The oldest etcd that accepts the flags that kubeadm passes. `None` means no known limit.
    pub min_etcd_version: Option<MinorVersion>,
}

/// The releases, in ascending order.
#[rustfmt::skip]
static RELEASES: [Release; 8] = {
    use ConfigVersion::{V1beta3, V1beta4};
    [
        Release { version: (1, 22), config_version: V1beta3, is_upgradable: false, has_kubelet_local_mode_gate: false, default_etcd_version: (3, 5), min_etcd_version: None },
        Release { version: (1, 29), config_version: V1beta3, is_upgradable: true,  has_kubelet_local_mode_gate: false, default_etcd_version: (3, 5), min_etcd_version: None },
        Release { version: (1, 31), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: true,  default_etcd_version: (3, 5), min_etcd_version: None },
        Release { version: (1, 34), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: true,  default_etcd_version: (3, 6), min_etcd_version: None },
        Release { version: (1, 35), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: true,  default_etcd_version: (3, 6), min_etcd_version: None },
        Release { version: (1, 36), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: false, default_etcd_version: (3, 6), min_etcd_version: Some((3, 6)) },
        Release { version: (1, 37), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: false, default_etcd_version: (3, 7), min_etcd_version: Some((3, 6)) },
        Release { version: (1, 38), config_version: V1beta4, is_upgradable: true,  has_kubelet_local_mode_gate: false, default_etcd_version: (3, 7), min_etcd_version: Some((3, 6)) },
    ]
};

/// The newest Kubernetes version in the table.
pub(crate) const NEWEST_KUBERNETES_VERSION: MinorVersion = RELEASES[RELEASES.len() - 1].version;

/// The newest CoreDNS version that is known to accept the Corefile of earlier versions.
pub(crate) const NEWEST_COREDNS_VERSION: MinorVersion = (1, 15);

/// Lists the table's version ranges.
pub(crate) fn list_releases() -> Vec<DistributionRelease> {
    let first_minors = RELEASES.each_ref().map(|release| release.version.1);
    DistributionRelease::from_kubernetes_minors(
        "kubeadm",
        &first_minors,
        NEWEST_KUBERNETES_VERSION.1,
    )
}

/// Returns the row for `version`: the last row if `version` is newer than the table, and `None` if
/// it is older.
pub(crate) fn find_release(version: &KubernetesVersion) -> Option<&'static Release> {
    RELEASES
        .iter()
        .rfind(|release| release.version <= version.major_minor())
}

/// Rejects an `etcd.local.imageTag` that cannot start with the flags of kubeadm `version`. A tag
/// that is not an etcd 3 version is accepted, because its etcd version is unknown.
pub(crate) fn check_etcd_tag(
    configuration: &ClusterConfiguration,
    version: &KubernetesVersion,
) -> Result<(), Blocker> {
    if configuration.etcd.external.is_none()
        && let Some(tag) = &configuration.etcd.local.image_tag
        && let Some(etcd_version) = parse_tag_version(tag)
        && let Some((major, minor)) =
            find_release(version).and_then(|release| release.min_etcd_version)
        && ((3, 0)..(major, minor)).contains(&etcd_version.major_minor())
    {
        return Err(Blocker::new(
            ETCD_TOO_OLD,
            format!(
                "Kubernetes {version} needs etcd {major}.{minor} or later, and etcd.local.imageTag is {tag}"
            ),
            format!(
                "set etcd.local.imageTag to an etcd {major}.{minor} release, or remove it to use kubeadm's default"
            ),
        ));
    }
    Ok(())
}

/// Returns the etcd that kubeadm `version` runs with `configuration`, or `None` if it is unknown:
/// the tag is not an etcd 3 version, or there is no tag and `version` is not in the table.
pub(crate) fn find_etcd_version(
    configuration: &ClusterConfiguration,
    version: &KubernetesVersion,
) -> Option<MinorVersion> {
    match &configuration.etcd.local.image_tag {
        Some(tag) => Some(parse_tag_version(tag)?.major_minor()).filter(|(major, _)| *major == 3),
        None if version.major_minor() > NEWEST_KUBERNETES_VERSION => None,
        None => Some(find_release(version)?.default_etcd_version),
    }
}

/// Parses the leading version of a tag such as `v1.11.3-eks.1`.
pub(crate) fn parse_tag_version(tag: &str) -> Option<KubernetesVersion> {
    let mut numbers = tag
        .trim_start_matches('v')
        .split(|character: char| !character.is_ascii_digit())
        .map(|digits| digits.parse().ok());
    Some(KubernetesVersion::new(
        numbers.next()??,
        numbers.next()??,
        numbers.next()??,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_row_version(version: &str) -> Option<MinorVersion> {
        find_release(&version.parse().unwrap()).map(|release| release.version)
    }

    #[test]
    fn table_is_in_ascending_order() {
        assert!(RELEASES.is_sorted_by_key(|release| release.version));
    }

    #[test]
    fn row_applies_until_next_row() {
        assert_eq!(find_row_version("v1.21.14"), None);
        assert_eq!(find_row_version("v1.33.4"), Some((1, 31)));
        assert_eq!(find_row_version("v1.36.0-rc.1"), Some((1, 36)));
    }

    fn find_etcd_version_for_tag(tag: Option<&str>, version: &str) -> Option<MinorVersion> {
        let mut configuration = ClusterConfiguration::default();
        configuration.etcd.local.image_tag = tag.map(Into::into);
        find_etcd_version(&configuration, &version.parse().unwrap())
    }

    #[test]
    fn etcd_tag_overrides_default_etcd_version() {
        assert_eq!(find_etcd_version_for_tag(None, "v1.37.0"), Some((3, 7)));
        assert_eq!(
            find_etcd_version_for_tag(Some("3.6.18-0"), "v1.37.0"),
            Some((3, 6))
        );
    }

    #[test]
    fn etcd_version_is_unknown_for_custom_tag_or_newer_release() {
        assert_eq!(find_etcd_version_for_tag(Some("2026.1.2"), "v1.37.0"), None);
        assert_eq!(find_etcd_version_for_tag(None, "v1.99.0"), None);
    }

    #[test]
    fn newer_version_uses_last_row() {
        assert_eq!(find_row_version("v1.99.0"), Some(NEWEST_KUBERNETES_VERSION));
    }
}
