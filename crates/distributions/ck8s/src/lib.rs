//! The Canonical Kubernetes distribution. A CK8sConfig is rendered as cloud-config, and the generic
//! control-plane reconciler manages a CK8sControlPlane.
//!
//! ```text
//! spec + bootstrapConfig ── snap: config file for `k8s` ── bootstrap: cloud-config ── machine
//! k8sd on each Node ── join tokens, member removal, in-place upgrades, certificate refresh
//! ```

pub mod api;
mod client;
pub mod codes;
mod controllers;
mod diagnostics;
pub mod simulation;
mod snap;
mod validation;
mod versions;

use std::sync::Arc;

use capyard_control_plane::ControlPlane;
use capyard_provider_sdk::Descriptor;
use capyard_runtime::{ClusterTemplate, Registry};
use capyard_simulation::SimulatorAdapter;
use serde_json::json;

/// Returns the descriptor of the Canonical Kubernetes distribution.
pub fn build_descriptor() -> Descriptor<SimulatorAdapter> {
    let mut descriptor = Descriptor::new(register);
    descriptor.simulator_adapter = Some(SimulatorAdapter {
        register_controllers: simulation::register,
        bootstrap_simulator: Arc::new(simulation::Ck8sBootstrapSimulator),
    });
    descriptor
}

/// Registers the Canonical Kubernetes kinds, validation, controllers and diagnostics.
pub fn register(registry: &mut Registry) {
    registry.add_definitions("ck8s", api::definitions());
    registry
        .move_hints
        .capyard_hooks
        .push(api::CK8sControlPlane::PRE_TERMINATE_HOOK);
    registry.move_hints.required_keys.push((
        <api::CK8sControlPlane as capyard_api::Resource>::KIND,
        |_| &["ca", controllers::secrets::CLIENT_CA, "token"],
    ));
    registry
        .scheme
        .extensions
        .machine_template_paths
        .push(api::CK8sControlPlane::TEMPLATE_FIELD);
    validation::register(&mut registry.scheme);
    registry
        .distribution_releases
        .extend(versions::list_releases());
    registry.distribution_templates.push(ClusterTemplate {
        name: "ck8s",
        variables: json!({ "controlPlane": "CK8sControlPlane", "configTemplate": "CK8sConfigTemplate" }),
        template: include_str!("starter.yaml"),
    });
    registry
        .diagnostics
        .push(Box::new(diagnostics::Ck8sDiagnostics));
    controllers::register(registry, Arc::new(client::NodeProxy));
}
