//! Managed topologies: Clusters that a ClusterClass describes.
//!
//! ```text
//! Blueprint ────────┐
//! Cluster ──────────┼── DesiredState ─┬─ the controller applies it
//! CurrentComponent ─┘                 └─ `check` validates it
//! ```
//!
//! The desired state is a pure function of its inputs, with deterministic names, so an interrupted
//! reconcile creates no duplicates.

mod blueprint;
mod cel;
mod cluster;
mod cluster_class;
pub mod codes;
mod desired_state;
mod error;
mod patch;
mod pinning;
mod revision;
mod upgrade;
mod validation;
mod variables;
mod worker_groups;

use capyard_runtime::Registry;

pub use self::revision::{CLASS_REVISION, ClassRevision, has_stale_class_revision};
pub use self::upgrade::DEFERRED_UPGRADE_REASONS;

/// Adds the topology rules and controllers to `registry`. Call it after
/// `capyard_core_controllers::register`, whose Cluster controller it replaces.
pub fn register(registry: &mut Registry) {
    validation::register(&mut registry.scheme);
    registry.replace_controller("core", cluster::TopologyReconciler);
    registry.add_field_managers(["capi-topology"]);
    registry.add_controller("core", cluster_class::ClusterClassReconciler);
}
