//! Field types that the kinds of several providers share.

use crate::{IntOrString, Kind, ProviderRef, model};

/// The encoding of a file's content.
#[model]
pub enum Encoding {
    #[serde(rename = "base64")]
    Base64,
    #[serde(rename = "gzip")]
    Gzip,
    #[serde(rename = "gzip+base64")]
    GzipBase64,
}

/// A value that is read from a Secret.
#[model]
pub struct SecretSource {
    #[field(required)]
    pub secret: SecretKey,
}

/// A reference to one data entry of a Secret in the same namespace.
#[model]
pub struct SecretKey {
    /// The Secret's name.
    #[field(required, len = 1..=253)]
    pub name: String,
    /// The key in the Secret's data.
    #[field(required, len = 1..=256)]
    pub key: String,
}

/// A reference to the infrastructure machine template for each Machine.
#[model(atomic)]
pub struct TemplateRef {
    /// The template's API group and version.
    pub api_version: String,
    /// The template's kind.
    pub kind: String,
    /// The template's name.
    pub name: String,
    /// The template's namespace, which must be that of the referring object.
    pub namespace: String,
    /// Ignored.
    pub uid: String,
    /// Ignored.
    pub resource_version: String,
    /// Ignored.
    pub field_path: String,
}

impl TemplateRef {
    /// Converts to a v1beta2 reference, which has an API group instead of an API version.
    pub fn to_provider_ref(&self) -> ProviderRef {
        let api_group = Kind::split_api_version(&self.api_version).0.into();
        ProviderRef {
            api_group,
            kind: self.kind.clone(),
            name: self.name.clone(),
        }
    }
}

/// The limits of a rolling update.
#[model]
pub struct RollingUpdate {
    /// The number of extra Machines during a rollout. 1, the default, creates a Machine before it
    /// deletes one. 0 deletes first, and requires three replicas.
    pub max_surge: Option<IntOrString>,
}
