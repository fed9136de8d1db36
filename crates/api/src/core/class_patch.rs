//! The patches of a ClusterClass.

use crate::{AnyJson, StringMap, model, patterns};

/// A named group of patches to the templates of a ClusterClass.
#[model]
pub struct ClassPatch {
    /// The patch's name, which must be unique in the ClusterClass.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// A human-readable description of the patch.
    #[field(len = 1..=1024)]
    pub description: String,
    /// A Go template. The patch is applied only if it evaluates to `true`.
    #[field(len = 1..=256)]
    pub enabled_if: String,
    /// The inline patch definitions, applied in order.
    #[field(items = ..=100)]
    pub definitions: Vec<PatchDefinition>,
    pub external: Option<ExternalPatch>,
}

/// JSON patches, and the templates to apply them to.
#[model]
pub struct PatchDefinition {
    #[field(required)]
    pub selector: PatchSelector,
    /// The JSON patches to apply to each selected template, in order.
    #[field(required, items = 1..=100)]
    pub json_patches: Vec<JsonPatch>,
}

/// Selects the templates to patch.
#[model]
pub struct PatchSelector {
    /// The templates' API group and version, as written in the ClusterClass.
    #[field(required, len = 1..=317, pattern = patterns::API_VERSION)]
    pub api_version: String,
    /// The templates' kind.
    #[field(required, len = 1..=63, pattern = patterns::KIND)]
    pub kind: String,
    #[field(required)]
    pub match_resources: PatchTargets,
}

/// The components whose templates are selected. A template needs to match only one.
#[model(non_empty)]
pub struct PatchTargets {
    /// Selects the templates of the control plane and of its Machines.
    pub control_plane: Option<bool>,
    /// Selects the infrastructure cluster template.
    pub infrastructure_cluster: Option<bool>,
    pub machine_deployment_class: Option<ClassNames>,
    pub machine_pool_class: Option<ClassNames>,
}

/// Selects the templates of worker classes by name.
#[model]
pub struct ClassNames {
    /// The class names. A `*` at either end matches any string.
    #[field(items = ..=100, each = 1..=256)]
    pub names: Vec<String>,
}

/// One JSON patch operation.
#[model]
pub struct JsonPatch {
    /// The operation: add, replace or remove.
    #[field(required)]
    pub op: PatchOperation,
    /// A JSON pointer that starts with /spec/. In a list, `add` accepts 0 to prepend and - to
    /// append.
    #[field(required, len = 1..=512)]
    pub path: String,
    /// A literal value.
    pub value: Option<AnyJson>,
    pub value_from: Option<PatchValueSource>,
}

/// The operation of a JSON patch.
#[model]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum PatchOperation {
    #[default]
    Add,
    Replace,
    Remove,
}

/// A value that is computed from the Cluster's variables.
#[model]
pub struct PatchValueSource {
    /// The path of a variable or of a nested field, such as `network.ranges[0]` or
    /// `builtin.cluster.name`.
    #[field(len = 1..=256)]
    pub variable: String,
    /// A Go template that renders the value as YAML.
    #[field(len = 1..=10240)]
    pub template: String,
}

/// A patch from a runtime extension, which capyard does not support.
#[model]
pub struct ExternalPatch {
    /// The name of the extension handler that generates the patches.
    #[field(len = 1..=512)]
    pub generate_patches_extension: String,
    /// The name of the extension handler that validates the patched topology.
    #[field(len = 1..=512)]
    pub validate_topology_extension: String,
    /// The name of the extension handler that defines variables.
    #[field(len = 1..=512)]
    pub discover_variables_extension: String,
    /// The settings that are passed to the handlers.
    pub settings: StringMap,
}
