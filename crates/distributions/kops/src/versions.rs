//! The behaviour that depends on the kOps version. A release that is newer than [`RELEASES`] uses
//! the last row.

use capyard_findings::Blocker;
use capyard_runtime::DistributionRelease;

use crate::codes::KOPS_RELEASE_UNKNOWN;

/// The form in which a release publishes nodeup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Artifact {
    /// `nodeup`, with the checksum of the executable.
    Executable,
    /// `nodeup.xz`, with the checksum of the archive.
    XzArchive,
}

impl Artifact {
    /// Returns the suffix that follows `nodeup` in the file name.
    pub(crate) fn get_extension(self) -> &'static str {
        match self {
            Self::Executable => "",
            Self::XzArchive => ".xz",
        }
    }
}

/// The newest minor version whose source was read.
const NEWEST_KNOWN_VERSION: (u64, u64) = (1, 37);

/// Each minor version that changed the behaviour, oldest first, with its artifacts in lookup order.
/// The second artifact covers prereleases and custom builds: 1.37.0-alpha.1 has no archive. An
/// older version uses the first row.
const RELEASES: [((u64, u64), [Artifact; 2]); 2] = [
    ((1, 34), [Artifact::Executable, Artifact::XzArchive]),
    ((1, 37), [Artifact::XzArchive, Artifact::Executable]),
];

/// Lists the table's version ranges.
pub(crate) fn list_releases() -> Vec<DistributionRelease> {
    let first_minors = RELEASES.map(|((_, minor), _)| minor);
    let mut releases =
        DistributionRelease::from_kubernetes_minors("kops", &first_minors, NEWEST_KNOWN_VERSION.1);
    // The kOps Cluster selects the Kubernetes version.
    for release in &mut releases {
        release.kubernetes_minors = None;
    }
    releases
}

/// Parses only the major and minor numbers, because a custom build's label need not be a semantic
/// version.
fn parse_minor_version(version: &str) -> Option<(u64, u64)> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    numbers.next()?.zip(numbers.next()?)
}

/// Returns the artifacts of `version` in lookup order. A missing or invalid `version` counts as the
/// newest.
pub(crate) fn list_artifacts(version: Option<&str>) -> [Artifact; 2] {
    let version = version
        .and_then(parse_minor_version)
        .unwrap_or(NEWEST_KNOWN_VERSION);
    let (_, artifacts) = RELEASES
        .iter()
        .rfind(|(first_version, _)| *first_version <= version)
        .unwrap_or(&RELEASES[0]);
    *artifacts
}

/// Returns a warning if `version` is newer than every known release.
pub(crate) fn check_version(version: &str) -> Option<Blocker> {
    let (major, minor) = NEWEST_KNOWN_VERSION;
    (parse_minor_version(version)? > NEWEST_KNOWN_VERSION).then(|| {
        Blocker::new(
            KOPS_RELEASE_UNKNOWN,
            format!(
                "kOps {version} is newer than {major}.{minor}, so workers are bootstrapped as for {major}.{minor}"
            ),
            "update capyard if a new worker does not join",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefers_executable_before_1_37() {
        assert_eq!(list_artifacts(Some("1.36.3"))[0], Artifact::Executable);
    }

    #[test]
    fn prefers_archive_for_1_37_and_for_newer_or_unknown_versions() {
        for version in [Some("1.37.0-beta.1"), Some("1.99.0"), Some("dev"), None] {
            assert_eq!(
                list_artifacts(version)[0],
                Artifact::XzArchive,
                "{version:?}"
            );
        }
    }

    #[test]
    fn warns_only_about_newer_minor_version() {
        assert_eq!(
            ["1.34.0", "1.37.9", "1.38.0-alpha.1"].map(|version| check_version(version).is_some()),
            [false, false, true]
        );
    }
}
