//! Object metadata. An absent field is represented by its zero value instead of an `Option`.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::names::{annotation, label};
use crate::{Kind, model};

/// A sorted map of strings, such as labels or annotations.
pub type StringMap = BTreeMap<String, String>;

/// The fields of `metav1.ObjectMeta` that capyard uses.
#[model]
pub struct ObjectMeta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: StringMap,
    pub annotations: StringMap,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
}

impl ObjectMeta {
    /// Creates metadata with only a namespace and a name.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            ..Self::default()
        }
    }

    /// Sets the label `key` to `value`.
    pub fn with_label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Adds an owner reference, as [`Self::set_owner`] does.
    pub fn with_owner(mut self, owner: OwnerReference) -> Self {
        self.set_owner(owner);
        self
    }

    /// Returns the value of the label `key`.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Returns the value of the annotation `key`.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Sets the annotation `key` to `value`, or removes it if `value` is `None`.
    pub fn set_annotation(&mut self, key: &str, value: Option<impl Into<String>>) {
        match value {
            Some(value) => self.annotations.insert(key.into(), value.into()),
            None => self.annotations.remove(key),
        };
    }

    /// Returns whether `finalizers` contains `finalizer`.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|name| name == finalizer)
    }

    /// Returns the value of the `cluster.x-k8s.io/cluster-name` label.
    pub fn cluster_name(&self) -> Option<&str> {
        self.label(label::CLUSTER_NAME)
    }

    /// Returns whether `deletionTimestamp` is set.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Returns whether the object has the `cluster.x-k8s.io/paused` annotation.
    pub fn is_paused(&self) -> bool {
        self.annotations.contains_key(annotation::PAUSED)
    }

    /// Returns the controller owner reference.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    /// Returns the first owner reference of `kind`.
    pub fn find_owner(&self, kind: &Kind) -> Option<&OwnerReference> {
        self.owner_references
            .iter()
            .find(|owner| owner.has_kind(kind))
    }

    /// Adds `owner`, or updates the existing reference to it. A controller reference replaces any
    /// other controller reference.
    pub fn set_owner(&mut self, owner: OwnerReference) {
        let is_same_owner = |other: &OwnerReference| {
            (other.group(), &other.kind, &other.name) == (owner.group(), &owner.kind, &owner.name)
        };
        if owner.controller == Some(true) {
            self.owner_references
                .retain(|other| other.controller != Some(true) || is_same_owner(other));
        }
        match self
            .owner_references
            .iter_mut()
            .find(|other| is_same_owner(other))
        {
            // A non-controller reference must not clear an existing `controller: true`.
            Some(existing) if owner.controller.is_none() => existing.uid = owner.uid,
            Some(existing) => *existing = owner,
            None => self.owner_references.push(owner),
        }
    }
}

/// A `metav1.OwnerReference`.
#[model]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
    pub block_owner_deletion: Option<bool>,
}

impl OwnerReference {
    /// Returns the API group of the owner.
    pub fn group(&self) -> &str {
        Kind::split_api_version(&self.api_version).0
    }

    /// Returns whether the owner has the group and name of `kind`, in any version.
    pub fn has_kind(&self, kind: &Kind) -> bool {
        self.kind == kind.name && self.group() == kind.group
    }
}

/// Labels and annotations for the objects that are created from a template.
#[model(non_empty)]
pub struct TemplateMeta {
    /// The labels to set on each object.
    pub labels: StringMap,
    /// The annotations to set on each object.
    pub annotations: StringMap,
}
