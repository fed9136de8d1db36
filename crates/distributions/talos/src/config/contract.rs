//! The version contract: the Talos release that a config is generated for.

use std::fmt;
use std::str::FromStr;

/// The major and minor version of a Talos release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VersionContract(pub u64, pub u64);

impl FromStr for VersionContract {
    type Err = ();

    /// Parses `v1.12` or `1.12`. Anything after the minor version is ignored.
    fn from_str(text: &str) -> Result<Self, ()> {
        let mut numbers = text
            .strip_prefix('v')
            .unwrap_or(text)
            .split(['.', '-'])
            .map(|number| number.parse().ok());
        numbers
            .next()
            .flatten()
            .zip(numbers.next().flatten())
            .map(|(major, minor)| Self(major, minor))
            .ok_or(())
    }
}

impl fmt::Display for VersionContract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}", self.0, self.1)
    }
}
