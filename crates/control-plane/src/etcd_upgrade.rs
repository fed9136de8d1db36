//! Checks a rollout against etcd's upgrade path, which is independent of Kubernetes's.

use capyard_api::KubernetesVersion;
use capyard_etcd::Members;
use capyard_findings::Blocker;

use crate::codes::ETCD_VERSION_SKEW;

/// For each minor version, the oldest patch release from which etcd's upgrade guide supports an
/// upgrade to the next minor version.
const MIN_UPGRADABLE_VERSIONS: [KubernetesVersion; 2] = [
    KubernetesVersion::new(3, 5, 32),
    KubernetesVersion::new(3, 6, 11),
];

/// The etcd that a new Machine would run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DesiredEtcd {
    /// The major and minor version.
    pub version: (u64, u64),
    /// Whether the Machine's image may have a newer etcd than `version`.
    pub is_lower_bound: bool,
    /// The setting with which a user selects the etcd version, for messages.
    pub setting_name: &'static str,
}

/// Fails if `desired` is a downgrade from the cluster's version or skips a minor version. Returns a
/// warning if etcd's upgrade guide asks for a newer patch release first.
///
/// The cluster's version is that of its oldest member, so a rollout can be reverted while an old
/// member remains. Nothing is checked unless every member has reported its version.
pub(crate) fn check_upgrade_path(
    members: &Members,
    desired: &DesiredEtcd,
) -> Result<Option<String>, Blocker> {
    // `None` orders before every version.
    let versions = members.list.iter().map(|member| member.version.as_ref());
    let Some(current) = versions.min().flatten() else {
        return Ok(None);
    };
    let (major, minor) = current.major_minor();
    let (desired_major, desired_minor) = desired.version;
    let setting_name = desired.setting_name;
    let summary = format!(
        "the cluster runs etcd {current}, and new machines would run etcd {desired_major}.{desired_minor}"
    );
    if desired.version < (major, minor) && !desired.is_lower_bound {
        return Err(Blocker::new(
            ETCD_VERSION_SKEW,
            format!("{summary}, which cannot join a cluster of a newer minor version"),
            format!("set {setting_name} to an etcd {major}.{minor} release"),
        ));
    }
    let next_minor = minor.saturating_add(1);
    if desired_major == major && desired_minor > next_minor {
        return Err(Blocker::new(
            ETCD_VERSION_SKEW,
            format!("{summary}, which skips a minor version"),
            format!(
                "set {setting_name} to an etcd {major}.{next_minor} release, and wait for that rollout to finish"
            ),
        ));
    }
    Ok(MIN_UPGRADABLE_VERSIONS
        .into_iter()
        .filter(|_| desired.version == (major, next_minor))
        .find(|minimum| minimum.major_minor() == (major, minor) && current < minimum)
        .map(|minimum| {
            format!(
                "{summary}; etcd's upgrade guide asks for {minimum} or later first. If the new member does not start, set {setting_name} to such a {major}.{minor} release, and upgrade after that rollout"
            )
        }))
}

#[cfg(test)]
mod tests {
    use capyard_etcd::Member;

    use super::*;

    const UNREPORTED: &str = "";

    fn build_members(versions: &[&str]) -> Members {
        let build_member = |version: &&str| Member {
            version: version.parse().ok(),
            ..Member::default()
        };
        Members {
            list: versions.iter().map(build_member).collect(),
            alarms: Vec::new(),
        }
    }

    fn build_desired_etcd(version: (u64, u64)) -> DesiredEtcd {
        DesiredEtcd {
            version,
            is_lower_bound: false,
            setting_name: "imageTag",
        }
    }

    fn check_versions(versions: &[&str], desired: (u64, u64)) -> Result<Option<String>, Blocker> {
        check_upgrade_path(&build_members(versions), &build_desired_etcd(desired))
    }

    #[test]
    fn rejects_skipped_minor_version() {
        let blocker = check_versions(&["3.6.18", "3.5.37"], (3, 7)).unwrap_err();
        assert!(blocker.fix.contains("etcd 3.6 release"), "{blocker:?}");
    }

    #[test]
    fn rejects_downgrade() {
        let blocker = check_versions(&["3.7.0"], (3, 6)).unwrap_err();
        assert!(blocker.fix.contains("etcd 3.7 release"), "{blocker:?}");
    }

    #[test]
    fn allows_revert_while_old_member_remains() {
        assert_eq!(check_versions(&["3.7.0", "3.6.8"], (3, 6)), Ok(None));
    }

    #[test]
    fn allows_lower_bound_below_cluster_version() {
        let desired = DesiredEtcd {
            is_lower_bound: true,
            ..build_desired_etcd((3, 5))
        };
        let result = check_upgrade_path(&build_members(&["3.7.0"]), &desired);
        assert_eq!(result, Ok(None));
    }

    #[test]
    fn warns_of_upgrade_from_old_patch_release() {
        let warning = check_versions(&["3.6.8"], (3, 7)).unwrap().unwrap();
        assert!(warning.contains("v3.6.11 or later"), "{warning}");
    }

    #[test]
    fn allows_upgrade_from_recent_patch_release() {
        assert_eq!(check_versions(&["3.6.11"], (3, 7)), Ok(None));
        assert_eq!(check_versions(&["3.7.0"], (3, 8)), Ok(None));
    }

    #[test]
    fn skips_check_if_member_version_is_unknown() {
        assert_eq!(check_versions(&["3.7.0", UNREPORTED], (3, 6)), Ok(None));
    }
}
