//! The key that identifies an object.

use std::fmt;

use capyard_api::{Kind, Resource};

/// Identifies an object independently of its API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectKey {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// Creates a key from its parts. `group` is empty for the core group.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Creates the key of an object of type `R`.
    pub fn for_resource<R: Resource>(namespace: &str, name: &str) -> Self {
        Self::new(&R::KIND.group, &R::KIND.name, namespace, name)
    }

    /// Creates the key that represents all objects of type `R`. Its namespace and name are empty.
    pub fn for_kind<R: Resource>() -> Self {
        Self::for_resource::<R>("", "")
    }

    /// Returns whether the key has the group and name of `kind`.
    pub fn has_kind(&self, kind: &Kind) -> bool {
        self.kind == kind.name && self.group == kind.group
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
