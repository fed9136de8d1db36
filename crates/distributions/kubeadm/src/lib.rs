//! The kubeadm distribution: renders KubeadmConfig as cloud-config or Ignition, and reconciles
//! KubeadmControlPlane.

pub mod api;
pub mod codes;
mod controllers;
mod diagnostics;
mod ignition;
mod pki;
mod releases;
pub mod simulation;
mod validation;

use std::sync::Arc;

use capyard_control_plane::ControlPlaneReconciler;
use capyard_provider_sdk::Descriptor;
use capyard_runtime::{ClusterTemplate, Registry};
use capyard_simulation::SimulatorAdapter;
use serde_json::json;

use self::api::{
    KubeadmConfig, KubeadmConfigTemplate, KubeadmControlPlane, KubeadmControlPlaneTemplate,
};

/// Returns the descriptor of the kubeadm distribution.
pub fn build_descriptor() -> Descriptor<SimulatorAdapter> {
    let mut descriptor = Descriptor::new(register);
    descriptor.simulator_adapter = Some(SimulatorAdapter {
        register_controllers: simulation::register,
        bootstrap_simulator: Arc::new(simulation::KubeadmBootstrapSimulator),
    });
    descriptor
}

/// Registers the kubeadm kinds, validation rules, cluster template, diagnostics and controllers.
pub fn register(registry: &mut Registry) {
    registry.add_definitions(
        "kubeadm",
        [
            KubeadmConfig::definition(),
            KubeadmConfigTemplate::definition(),
            KubeadmControlPlane::definition(),
            KubeadmControlPlaneTemplate::definition(),
        ],
    );
    registry
        .distribution_releases
        .extend(releases::list_releases());
    registry.distribution_templates.push(ClusterTemplate {
        name: "kubeadm",
        variables: json!({ "controlPlane": "KubeadmControlPlane", "configTemplate": "KubeadmConfigTemplate" }),
        template: include_str!("cluster-template.yaml"),
    });
    registry.move_hints.required_keys.push((
        <KubeadmControlPlane as capyard_api::Resource>::KIND,
        pki::list_required_keys,
    ));
    validation::register(&mut registry.scheme);
    registry
        .diagnostics
        .push(Box::new(diagnostics::KubeadmDiagnostics));
    registry.add_controller("kubeadm", controllers::KubeadmConfigReconciler);
    registry.add_controller("kubeadm", ControlPlaneReconciler(controllers::Kubeadm));
    registry.add_field_managers([
        "capi-kubeadmcontrolplane",
        "capi-kubeadmcontrolplane-metadata",
    ]);
}
