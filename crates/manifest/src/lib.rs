//! Loads and validates Kubernetes manifests. Objects keep their source locations, so that findings
//! can point to a line.
//!
//! ```text
//! Source → LoadedManifests → Document → Scheme::load_object → Object
//!        → Scheme::validate_objects → Finding
//! ```

pub mod codes;
mod document;
mod emit;
mod encoding;
mod expansion;
mod image_reference;
mod key;
mod loader;
mod misspelling;
mod objects;
mod openapi;
mod pattern;
mod scalar;
mod scheme;
mod variables;
mod yaml;

pub use document::Document;
pub use emit::{to_yaml, to_yaml_stream};
pub use encoding::decode_source;
pub use image_reference::{is_image_reference, is_image_repository, is_image_tag};
pub use key::ObjectKey;
pub use loader::{InputOrigin, LoadedManifests};
pub use objects::{Object, ObjectSet};
pub use openapi::{find_closest_match, parse_duration_format, validate_value};
pub use pattern::compile_go_regex;
pub use scheme::{ContractExtensions, Scheme, ValidationContext};
pub use variables::Variables;
pub use yaml::{
    YamlContent, YamlEntry, YamlNode, parse_nodes, parse_values, parse_values_leniently,
};

/// The maximum total size of the manifests that one command reads.
pub const MAX_INPUT_BYTES: usize = 64 << 20;
