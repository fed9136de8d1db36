//! Kubernetes versions.

use std::fmt;
use std::str::FromStr;

/// A version such as `v1.34.3`. The leading `v` is optional when parsing, and always formatted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KubernetesVersion(semver::Version);

/// The error for a string that is not a semantic version.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a Kubernetes version such as v1.34.3")]
pub struct InvalidVersion(String);

impl KubernetesVersion {
    /// Creates a version without a pre-release or build suffix.
    pub const fn new(major: u64, minor: u64, patch: u64) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// Returns the major and minor numbers, which determine features and version skew.
    pub fn major_minor(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    /// Compares the major, minor and patch numbers, and ignores any suffix.
    pub fn is_older_than(&self, other: &Self) -> bool {
        (self.major_minor(), self.0.patch) < (other.major_minor(), other.0.patch)
    }

    /// Returns whether this running version is `target` or newer. A managed service may add a
    /// suffix to the version, or omit the suffix of `target`.
    pub fn has_reached(&self, target: &Self) -> bool {
        let has_no_suffix = |version: &Self| version.0.pre.is_empty() && version.0.build.is_empty();
        let is_prerelease = ["alpha", "beta", "rc"]
            .iter()
            .any(|stage| self.0.pre.starts_with(stage));
        let is_matching_suffix =
            self == target || has_no_suffix(self) || has_no_suffix(target) && !is_prerelease;
        target.is_older_than(self) || !self.is_older_than(target) && is_matching_suffix
    }
}

impl FromStr for KubernetesVersion {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, InvalidVersion> {
        text.strip_prefix('v')
            .unwrap_or(text)
            .parse()
            .map(Self)
            .map_err(|_| InvalidVersion(text.into()))
    }
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_version_without_leading_v() {
        assert_eq!("1.34.3".parse(), Ok(KubernetesVersion::new(1, 34, 3)));
    }

    #[test]
    fn preserves_build_suffix() {
        assert_eq!(
            "v1.33.0+k3s1"
                .parse::<KubernetesVersion>()
                .unwrap()
                .to_string(),
            "v1.33.0+k3s1"
        );
    }

    #[test]
    fn rejects_version_without_patch() {
        assert!("v1.34".parse::<KubernetesVersion>().is_err());
    }

    fn has_reached(running_version: &str, target: &str) -> bool {
        running_version
            .parse::<KubernetesVersion>()
            .unwrap()
            .has_reached(&target.parse().unwrap())
    }

    #[test]
    fn compares_patch_number_with_target() {
        assert!(has_reached("1.34.4", "1.34.3"));
        assert!(!has_reached("1.34.2", "1.34.3"));
    }

    #[test]
    fn ignores_vendor_suffix_that_only_one_version_has() {
        assert!(has_reached("1.34.3-eks-a1", "1.34.3"));
        assert!(has_reached("1.34.3", "1.34.3+k3s1"));
    }

    #[test]
    fn different_suffix_or_prerelease_has_not_reached_target() {
        assert!(!has_reached("1.34.3+rke2r1", "1.34.3+rke2r2"));
        assert!(!has_reached("1.34.0-rc.1", "1.34.0"));
    }
}
