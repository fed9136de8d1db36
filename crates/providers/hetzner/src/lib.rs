//! The Hetzner Cloud provider, with upstream's kinds, names and labels.
//!
//! A reconciler reads list queries that all of a cluster's objects share, and sends the one request
//! that corrects the first difference from the spec. So recovering from a crash or a lost response
//! takes only a new list request.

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
    descriptor.inherited_variables = &["HCLOUD_ENDPOINT"];
    descriptor
}

/// Registers the provider's kinds, validation rules, cluster template, diagnostics and controllers.
pub fn register(registry: &mut Registry, clients: &ClientPool) {
    registry.add_definitions("hetzner", api::build_crd_definitions());
    validation::register_rules(&mut registry.scheme);
    registry.provider_templates.push(ClusterTemplate {
        name: "hetzner",
        variables: json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1",
            "cluster": "HetznerCluster",
            "machineTemplate": "HCloudMachineTemplate",
            "distributions": ["talos", "kubeadm"],
        }),
        template: include_str!("starter.yaml"),
    });
    registry
        .diagnostics
        .push(Box::new(diagnostics::HetznerDiagnostics(clients.clone())));
    registry.add_controller(
        "hetzner",
        InfraClusterReconciler(controllers::cluster::HetznerClusterProvider(
            clients.clone(),
        )),
    );
    registry.add_controller(
        "hetzner",
        InfraMachineReconciler(controllers::machine::HCloudMachineProvider(clients.clone())),
    );
    registry.add_controller(
        "hetzner",
        controllers::machine_template::MachineTemplateReconciler(clients.clone()),
    );
    registry.add_controller(
        "hetzner",
        controllers::remediation::RemediationReconciler(clients.clone()),
    );
}
