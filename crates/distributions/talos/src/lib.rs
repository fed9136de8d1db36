//! The Talos distribution: renders TalosConfig as a machine config, and reconciles
//! TalosControlPlane.
//!
//! ```text
//! secrets ── config: generate, patch, validate ── bootstrap data ── a machine boots and waits
//!    └────── talosconfig ── client: bootstrap etcd on one machine; list and remove etcd members
//! ```

mod addresses;
pub mod api;
mod client;
pub mod codes;
pub mod config;
mod controllers;
mod diagnostics;
mod secrets;
pub mod simulation;
mod validation;

use std::sync::Arc;

use capyard_control_plane::{ControlPlane, ControlPlaneReconciler};
use capyard_provider_sdk::Descriptor;
use capyard_runtime::{ClusterTemplate, Registry};
use capyard_simulation::SimulatorAdapter;
use serde_json::json;

pub use self::secrets::talosconfig::{TALOSCONFIG_KEY, format_talosconfig_secret_name};

/// Returns the descriptor of the Talos distribution.
pub fn build_descriptor() -> Descriptor<SimulatorAdapter> {
    let mut descriptor = Descriptor::new(register);
    descriptor.simulator_adapter = Some(SimulatorAdapter {
        register_controllers: simulation::register,
        bootstrap_simulator: Arc::new(simulation::TalosBootstrapSimulator),
    });
    descriptor
}

/// Registers the Talos kinds, validation rules, cluster template, diagnostics and controllers.
pub fn register(registry: &mut Registry) {
    registry.add_definitions("talos", api::list_definitions());
    registry
        .move_hints
        .capyard_hooks
        .push(api::TalosControlPlane::PRE_TERMINATE_HOOK);
    registry.move_hints.required_keys.push((
        <api::TalosControlPlane as capyard_api::Resource>::KIND,
        secrets::list_required_keys,
    ));
    registry
        .scheme
        .extensions
        .gzip_predicates
        .push(secrets::contract_annotation::accepts_gzip);
    validation::register(&mut registry.scheme);
    registry
        .distribution_releases
        .extend(config::list_releases());
    registry.distribution_templates.push(ClusterTemplate {
        name: "talos",
        variables: json!({ "controlPlane": "TalosControlPlane", "configTemplate": "TalosConfigTemplate" }),
        template: include_str!("cluster-template.yaml"),
    });
    registry
        .diagnostics
        .push(Box::new(diagnostics::TalosDiagnostics));
    registry.add_controller("talos", controllers::TalosConfigReconciler);
    registry.add_controller(
        "talos",
        ControlPlaneReconciler(controllers::Talos(Arc::new(client::GrpcMachineApi))),
    );
    controllers::register_names(registry);
}
