//! The Cluster API kinds, the provider contract, conditions and version conversion. This crate does
//! no I/O.

extern crate self as capyard_api;

pub mod addons;
mod address;
pub mod builtin;
pub mod conditions;
pub mod contract;
pub mod conversion;
mod core;
pub mod crd;
pub mod ipam;
pub mod json;
pub mod json_schema;
mod kind;
mod meta;
pub mod names;
pub mod parts;
mod path;
pub mod patterns;
mod resource;
mod selector;
pub mod syntax;
mod values;
mod version;

/// Declares a struct or enum as an API type, with camelCase JSON and a schema for the CRD.
///
/// Doc comments become the CRD's descriptions. Do not put one on an enum variant: it turns the
/// schema's `enum` into a `oneOf`.
///
/// A field is optional, and omitted from the JSON while it equals its type's default. These options
/// of `#[field(…)]` change that, or add constraints:
///
/// | Option | Meaning |
/// |---|---|
/// | `required` | Must be present |
/// | `len = 1..=63`, `pattern = P`, `format = "byte"` | Constraints on a string |
/// | `range = 0..` | Bounds of a number |
/// | `items = 1..=32`, `each = 1..=253` | Length of a list, and of each string in it |
/// | `keys = ["name"]` | Server-side apply merges the list by these fields |
/// | `default = V`, `rename = "providerID"` | The API server's default; the name in JSON |
///
/// `#[model(non_empty)]` rejects `{}`, and `#[model(atomic)]` makes server-side apply replace the
/// whole struct.
pub use capyard_api_macros::model;

pub use self::address::{AddressKind, MachineAddress};
pub use self::conditions::{Condition, ConditionStatus, Conditions};
pub use self::core::*;
pub use self::kind::Kind;
pub use self::meta::{ObjectMeta, OwnerReference, StringMap, TemplateMeta};
pub use self::path::{FieldPath, PathSegment};
pub use self::resource::{HasConditions, Resource};
pub use self::selector::{LabelRequirement, LabelSelector};
pub use self::values::{AnyJson, IntOrString};
pub use self::version::{InvalidVersion, KubernetesVersion};

/// Returns whether `value` equals its type's default. `#[model]` uses it to omit a field.
#[doc(hidden)]
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Returns the CRD definitions of the kinds in `cluster.x-k8s.io`.
pub fn build_crd_definitions() -> Vec<crd::CrdDefinition> {
    vec![
        Cluster::build_crd_definition(),
        Machine::build_crd_definition(),
        MachineSet::build_crd_definition(),
        MachineDeployment::build_crd_definition(),
        MachineHealthCheck::build_crd_definition(),
        MachineDrainRule::build_crd_definition(),
        MachinePool::build_crd_definition(),
        ClusterClass::build_crd_definition(),
    ]
}
