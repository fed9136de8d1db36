//! The identity of a Kubernetes API resource.

use std::borrow::Cow;
use std::fmt;

/// The group, version, kind and plural of an API resource, which determine its URLs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    /// The API group. It is empty for the core group.
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    /// The kind, such as `Machine`.
    pub name: Cow<'static, str>,
    /// The resource name in URLs, such as `machines`.
    pub plural: Cow<'static, str>,
}

impl Kind {
    /// Creates a kind from static strings.
    pub const fn new(
        group: &'static str,
        version: &'static str,
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        use Cow::Borrowed;
        Self {
            group: Borrowed(group),
            version: Borrowed(version),
            name: Borrowed(name),
            plural: Borrowed(plural),
        }
    }

    /// Creates a kind by copying the strings, for a kind that is discovered at run time.
    pub fn new_owned(group: &str, version: &str, name: &str, plural: &str) -> Self {
        let to_cow = |text: &str| Cow::Owned(text.to_owned());
        Self {
            group: to_cow(group),
            version: to_cow(version),
            name: to_cow(name),
            plural: to_cow(plural),
        }
    }

    /// Returns the `apiVersion` of objects of this kind.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.to_string()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Splits `api_version` into its group and its version. The core group is empty.
    pub fn split_api_version(api_version: &str) -> (&str, &str) {
        api_version.split_once('/').unwrap_or(("", api_version))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
