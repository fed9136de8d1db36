//! The behaviour that depends on the snap's minor version. A release that is newer than
//! [`RELEASES`] uses the last row.
//!
//! The path of containerd's socket is not listed. A revision or a local snap does not identify its
//! version, so `load-images.sh` detects the path on the machine.

use capyard_findings::Finding;
use capyard_runtime::DistributionRelease;

use crate::codes::CK8S_RELEASE_UNKNOWN;

/// A release's support for the datastore `k8s-dqlite`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DqliteSupport {
    Supported,
    Deprecated,
    Removed,
}

/// The newest minor version whose source was read.
const NEWEST_KNOWN_VERSION: (u64, u64) = (1, 38);

/// Each minor version that changed the behaviour, oldest first. An older one uses the first row.
const RELEASES: [((u64, u64), DqliteSupport); 3] = [
    ((1, 32), DqliteSupport::Supported),
    ((1, 35), DqliteSupport::Deprecated),
    ((1, 36), DqliteSupport::Removed),
];

/// Lists the table's version ranges.
pub(crate) fn list_releases() -> Vec<DistributionRelease> {
    let first_minors = RELEASES.map(|((_, minor), _)| minor);
    DistributionRelease::from_kubernetes_minors("ck8s", &first_minors, NEWEST_KNOWN_VERSION.1)
}

pub(crate) fn get_dqlite_support(version: (u64, u64)) -> DqliteSupport {
    let (_, dqlite_support) = RELEASES
        .iter()
        .rfind(|(first_version, _)| *first_version <= version)
        .unwrap_or(&RELEASES[0]);
    *dqlite_support
}

/// Returns a warning if `version` is newer than every known release.
pub(crate) fn check_version(version: (u64, u64)) -> Option<Finding> {
    let [actual, newest] =
        [version, NEWEST_KNOWN_VERSION].map(|(major, minor)| format!("{major}.{minor}"));
    (version > NEWEST_KNOWN_VERSION).then(|| {
        Finding::warning(
            CK8S_RELEASE_UNKNOWN,
            format!("Canonical Kubernetes {actual} is newer than {newest}, so machines are configured as for {newest}"),
        )
        .help("update capyard if a new machine does not join")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dqlite_is_deprecated_in_1_35_and_absent_from_all_later_releases() {
        use DqliteSupport::{Deprecated, Removed, Supported};
        assert_eq!(
            [34, 35, 36, 99].map(|minor| get_dqlite_support((1, minor))),
            [Supported, Deprecated, Removed, Removed]
        );
    }

    #[test]
    fn warns_only_about_newer_minor_version() {
        assert!(check_version(NEWEST_KNOWN_VERSION).is_none());
        assert!(!check_version((1, 99)).unwrap().is_error());
    }
}
