//! Environment variables of a container, as in a Pod.

use capyard_api::{IntOrString, model, patterns};

/// An environment variable of a container.
#[model]
pub struct EnvVar {
    /// The variable's name.
    #[field(required)]
    pub name: String,
    /// The variable's value.
    pub value: Option<String>,
    pub value_from: Option<EnvSource>,
}

/// The source of the variable's value, as an alternative to value.
#[model]
pub struct EnvSource {
    /// A value of a ConfigMap.
    pub config_map_key_ref: Option<KeyRef>,
    /// A value of a Secret.
    pub secret_key_ref: Option<KeyRef>,
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<ResourceFieldRef>,
    pub file_key_ref: Option<FileKeyRef>,
}

/// Selects a key of a ConfigMap or a Secret.
#[model(atomic)]
pub struct KeyRef {
    /// The name of the ConfigMap or Secret.
    #[field(default = "")]
    pub name: Option<String>,
    /// The key to select.
    #[field(required)]
    pub key: String,
    /// Whether the object or the key may be missing.
    pub optional: Option<bool>,
}

/// A field of the pod.
#[model(atomic)]
pub struct FieldRef {
    /// The API version that fieldPath refers to. The default is v1.
    pub api_version: Option<String>,
    /// The path of the field, such as status.podIP.
    #[field(required)]
    pub field_path: String,
}

/// A container's request or limit.
#[model(atomic)]
pub struct ResourceFieldRef {
    /// The container's name. The default is the container that has the variable.
    pub container_name: Option<String>,
    /// The resource to select, such as limits.memory.
    #[field(required)]
    pub resource: String,
    /// The quantity by which the value is divided. The default is 1.
    #[field(pattern = patterns::QUANTITY)]
    pub divisor: Option<IntOrString>,
}

/// A variable in a file of a volume.
#[model(atomic)]
pub struct FileKeyRef {
    /// The name of the volume that contains the file.
    #[field(required)]
    pub volume_name: String,
    /// The path of the file, relative to the volume.
    #[field(required)]
    pub path: String,
    /// The variable in the file.
    #[field(required)]
    pub key: String,
    /// Whether the file or the key may be missing.
    #[field(default = false)]
    pub optional: Option<bool>,
}
