//! References between the provider's objects.

use capyard_api::{Resource, model};

/// A reference to an object whose kind is implied by the field.
#[model(atomic)]
pub struct NameRef {
    /// The name of the referenced object.
    pub name: String,
    /// The namespace of the referenced object. If set, it must equal this object's namespace.
    pub namespace: String,
}

impl NameRef {
    pub(crate) fn from_object(object: &impl Resource) -> Self {
        Self {
            name: object.name().into(),
            namespace: object.namespace().into(),
        }
    }

    /// Returns `None` for an empty reference.
    pub(crate) fn name(&self) -> Option<&str> {
        Some(self.name.as_str()).filter(|name| !name.is_empty())
    }

    pub(crate) fn is_outside_namespace(&self, namespace: &str) -> bool {
        !self.namespace.is_empty() && self.namespace != namespace
    }
}

/// A reference to an object of any kind.
#[model(atomic)]
pub struct ObjectRef {
    /// The API group and version of the referenced object.
    pub api_version: String,
    /// The kind of the referenced object.
    pub kind: String,
    /// The name of the referenced object.
    pub name: String,
    /// The namespace of the referenced object. If set, it must equal this object's namespace.
    pub namespace: String,
    /// Ignored.
    pub uid: String,
    /// Ignored.
    pub resource_version: String,
    /// Ignored.
    pub field_path: String,
}

impl ObjectRef {
    pub(crate) fn from_object<R: Resource>(object: &R) -> Self {
        let NameRef { name, namespace } = NameRef::from_object(object);
        Self {
            api_version: R::KIND.api_version(),
            kind: R::KIND.name.into(),
            name,
            namespace,
            ..Self::default()
        }
    }
}

/// The object that a data template reads a name, label or annotation from.
#[model]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum SourceObject {
    #[default]
    Machine,
    Metal3Machine,
    BareMetalHost,
}
