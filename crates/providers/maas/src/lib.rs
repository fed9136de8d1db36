//! The MAAS provider, with upstream's kinds and names.
//!
//! A MaasMachine allocates a machine under its owner ID, deploys it, and publishes its address in
//! an annotation. The MaasCluster writes those addresses to one DNS record, which is the endpoint.

pub mod api;
mod client;
pub mod codes;
mod controllers;
mod diagnostics;
mod validation;

use capyard_provider_sdk::{Descriptor, InfraClusterReconciler, InfraMachineReconciler};
use capyard_runtime::{ClusterTemplate, Registry};
use serde_json::json;

pub use self::client::ClientPool;

/// Returns the provider's descriptor. Its client is configured from the environment.
pub fn build_descriptor<Adapter>() -> Descriptor<Adapter> {
    let mut descriptor = Descriptor::new(|registry| register(registry, &ClientPool::from_env()));
    descriptor.secret_variables = &[client::credentials::API_KEY_VARIABLE];
    descriptor
}

/// Registers the provider's kinds, validation rules, cluster template, diagnostics and controllers.
pub fn register(registry: &mut Registry, clients: &ClientPool) {
    registry.add_definitions("maas", api::build_crd_definitions());
    validation::register_rules(&mut registry.scheme);
    registry
        .move_hints
        .implicit_secret_names
        .push(client::credentials::SECRET_NAME);
    registry.provider_templates.push(ClusterTemplate {
        name: "maas",
        variables: json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1",
            "cluster": "MaasCluster",
            "machineTemplate": "MaasMachineTemplate",
            "distributions": ["ck8s", "kubeadm"],
            // A deployment can take 30 minutes, and a control plane deploys machines sequentially.
            "timeout": "4h",
        }),
        template: include_str!("starter.yaml"),
    });
    registry
        .diagnostics
        .push(Box::new(diagnostics::MaasDiagnostics(clients.clone())));
    registry.add_controller(
        "maas",
        InfraClusterReconciler(controllers::cluster::MaasClusterProvider(clients.clone())),
    );
    registry.add_controller(
        "maas",
        InfraMachineReconciler(controllers::machine::MaasMachineProvider(clients.clone())),
    );
}
