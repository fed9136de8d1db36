//! An example provider, whose instances and load balancers exist only in memory.
//!
//! It is not linked into the binary. Copy it to start a provider; `docs/internals/new-provider.md`
//! describes each part.

pub mod api;
mod client;
pub mod codes;
mod controllers;
#[cfg(test)]
mod tests;
mod validation;

use capyard_provider_sdk::{Descriptor, InfraClusterReconciler, InfraMachineReconciler};
use capyard_runtime::{ClusterTemplate, Registry};
use serde_json::json;

pub use self::client::CloudClient;
use self::controllers::{ExampleClusterProvider, ExampleMachineProvider};

/// The provider's name in `--controllers` and in `capyard new --provider`.
const COMPONENT: &str = "example";

/// Returns the provider's descriptor. Its controllers create their resources through `client`.
pub fn build_descriptor<Adapter>(client: CloudClient) -> Descriptor<Adapter> {
    Descriptor::new(move |registry| register(registry, &client))
}

fn register(registry: &mut Registry, client: &CloudClient) {
    registry.add_definitions(COMPONENT, api::build_crd_definitions());
    validation::register_rules(&mut registry.scheme);
    registry.provider_templates.push(ClusterTemplate {
        name: COMPONENT,
        variables: json!({
            "cluster": "ExampleCluster",
            "machineTemplate": "ExampleMachineTemplate",
            "distributions": ["kubeadm"],
        }),
        template: include_str!("cluster_template.yaml"),
    });
    registry.add_controller(
        COMPONENT,
        InfraClusterReconciler(ExampleClusterProvider(client.clone())),
    );
    registry.add_controller(
        COMPONENT,
        InfraMachineReconciler(ExampleMachineProvider(client.clone())),
    );
}
