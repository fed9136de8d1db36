//! One Kubernetes object as written in a manifest, with its source locations.

use std::sync::Arc;

use capyard_api::{FieldPath, Kind};
use capyard_findings::{Finding, Location, Source};
use serde_json::Value;

use crate::ObjectKey;
use crate::yaml::YamlNode;

/// A Kubernetes object before conversion and defaulting.
#[derive(Debug)]
pub struct Document {
    /// The object as JSON.
    pub value: Value,
    /// The source file and the root YAML node. `None` for an object from an API server.
    origin: Option<(Arc<Source>, YamlNode)>,
    default_namespace: String,
}

impl Document {
    /// Creates a document without source locations, for an object from an API server.
    pub fn from_value(value: Value) -> Self {
        Self {
            value,
            origin: None,
            default_namespace: String::new(),
        }
    }

    /// Creates a document from a YAML node. `default_namespace` applies if the object sets no
    /// namespace.
    pub(crate) fn from_node(source: &Arc<Source>, root: YamlNode, default_namespace: &str) -> Self {
        Self {
            value: root.to_value(),
            origin: Some((source.clone(), root)),
            default_namespace: default_namespace.into(),
        }
    }

    fn get_str(&self, pointer: &str) -> &str {
        self.value
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    /// Returns `apiVersion`, or `""` if it is missing.
    pub fn api_version(&self) -> &str {
        self.get_str("/apiVersion")
    }

    /// Returns the group part of `apiVersion`.
    pub fn group(&self) -> &str {
        Kind::split_api_version(self.api_version()).0
    }

    /// Returns the version part of `apiVersion`.
    pub fn version(&self) -> &str {
        Kind::split_api_version(self.api_version()).1
    }

    /// Returns `kind`, or `""` if it is missing.
    pub fn kind(&self) -> &str {
        self.get_str("/kind")
    }

    /// Returns `metadata.name`, or `""` if it is missing.
    pub fn name(&self) -> &str {
        self.get_str("/metadata/name")
    }

    /// Returns whether the document sets `metadata.namespace`.
    pub fn has_explicit_namespace(&self) -> bool {
        !self.get_str("/metadata/namespace").is_empty()
    }

    /// Returns `metadata.namespace`, or else the default namespace.
    pub fn namespace(&self) -> &str {
        if self.has_explicit_namespace() {
            self.get_str("/metadata/namespace")
        } else {
            &self.default_namespace
        }
    }

    /// Returns the group, kind, namespace and name that identify the object.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.group(), self.kind(), self.namespace(), self.name())
    }

    /// Returns the kind and the name for use in messages.
    pub fn display_name(&self) -> String {
        format!("{} {}", self.kind(), self.name())
    }

    /// Returns whether the object has the group and name of `kind`, in any version.
    pub fn has_kind(&self, kind: &Kind) -> bool {
        self.kind() == kind.name && self.group() == kind.group
    }

    /// Returns whether SOPS has encrypted the object's values. Such an object counts as present,
    /// but is never applied.
    pub fn is_encrypted(&self) -> bool {
        self.value["sops"].is_object()
    }

    /// Returns the location of the value at `path`, or of its nearest ancestor if it is absent.
    pub fn locate(&self, path: &FieldPath) -> Option<Location> {
        self.origin
            .as_ref()
            .map(|(source, root)| Location::new(source, root.locate(path).1))
    }

    /// Sets the location, path and object of `finding` to the value at `path`.
    pub fn attach_location(&self, mut finding: Finding, path: &FieldPath) -> Finding {
        finding.location = self.locate(path);
        finding.path = Some(path.clone()).filter(|path| !path.0.is_empty());
        if self.kind().is_empty() || self.name().is_empty() {
            finding
        } else {
            finding.about(self.kind(), self.name())
        }
    }

    /// Sets the location, path and object of `finding` to the key of the field at `path`.
    pub fn attach_key_location(&self, finding: Finding, path: &FieldPath) -> Finding {
        let mut finding = self.attach_location(finding, path);
        finding.location = self
            .origin
            .as_ref()
            .map(|(source, root)| Location::new(source, root.locate(path).0));
        finding
    }
}
