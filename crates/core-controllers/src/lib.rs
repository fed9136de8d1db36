//! The controllers and validation of Cluster API's core kinds.
//!
//! ```text
//! Cluster ─┬─ infrastructure cluster
//!          ├─ control plane ───────────────────── Machine ─┬─ bootstrap config
//!          ├─ MachineDeployment ── MachineSet ──┘          └─ infrastructure machine
//!          ├─ MachinePool ── bootstrap config, infrastructure pool
//!          └─ ClusterResourceSetBinding ── ClusterResourceSet
//! ```
//!
//! The lower-case objects belong to providers, and are accessed only through the provider contract.

mod cluster;
mod cluster_resource_set;
pub mod codes;
pub mod diagnosis;
mod machine;
mod machine_deployment;
mod machine_health_check;
mod machine_pool;
mod machine_set;
mod machine_template;
mod node_deletion;
mod preflight;
mod provider_objects;
pub mod validation;

use capyard_runtime::Registry;

pub use self::cluster::ClusterReconciler;
pub use self::cluster_resource_set::{ResourceCause, compute_resource_hash};

/// Adds the core kinds, with their defaults, validation rules and controllers, to `registry`.
pub fn register(registry: &mut Registry) {
    registry.add_definitions("core", capyard_api::build_crd_definitions());
    registry.add_definitions("core", capyard_api::addons::build_crd_definitions());
    registry.add_definitions("core", capyard_api::ipam::build_crd_definitions());
    validation::register(&mut registry.scheme);
    registry.add_controller("core", cluster::ClusterReconciler);
    registry.add_controller("core", machine::MachineReconciler);
    registry.add_controller("core", machine_set::MachineSetReconciler);
    registry.add_controller("core", machine_deployment::MachineDeploymentReconciler);
    registry.add_controller("core", machine_pool::MachinePoolReconciler);
    registry.add_controller("core", machine_health_check::MachineHealthCheckReconciler);
    registry.add_controller("core", cluster_resource_set::ClusterResourceSetReconciler);
    registry.add_controller("core", cluster_resource_set::BindingReconciler);
    registry.add_field_managers([
        "capi-machinedeployment",
        "capi-machineset",
        "capi-machineset-metadata",
        "machinepool-controller",
    ]);
}
