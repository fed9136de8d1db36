//! The Metal3 provider, with upstream's kinds and names. Its three components communicate only
//! through API objects, so upstream's controller can replace any one of them.
//!
//! ```text
//! metal3   Metal3Machine ── claims, sets the image ──► BareMetalHost ── Ironic   metal3-hosts
//!                └── Metal3Data ── IPClaim or IPAddressClaim ◄── IPPool          metal3-ipam
//! ```

pub mod api;
mod client;
pub mod codes;
mod controllers;
mod diagnostics;
mod field_index;
mod validation;

use capyard_api::Resource;
use capyard_api::names::group;
use capyard_findings::Blocker;
use capyard_provider_sdk::{Descriptor, InfraClusterReconciler, InfraMachineReconciler};
use capyard_runtime::{ClusterTemplate, Registry};
use serde_json::json;

pub use self::client::{IronicClient, IronicSettings};
use self::controllers::{cluster, data, host, machine, pool, remediation};

/// Returns the provider's descriptor. Its client is configured from the environment.
pub fn build_descriptor<Adapter>() -> Descriptor<Adapter> {
    let mut descriptor = Descriptor::new(|registry| register(registry, IronicClient::from_env()));
    descriptor.secret_variables = &["IRONIC_PASSWORD"];
    descriptor
}

/// Adds the provider's kinds, validation rules and controllers to `registry`. If `ironic` is an
/// error, BareMetalHosts report it as their blocker, and the other kinds are not affected.
pub fn register(registry: &mut Registry, ironic: Result<IronicClient, Blocker>) {
    for definition in api::list_crd_definitions() {
        let component = match &*definition.kind.group {
            group::INFRASTRUCTURE => "metal3",
            api::IPAM_GROUP => "metal3-ipam",
            _ => "metal3-hosts",
        };
        registry.add_definitions(component, [definition]);
    }
    validation::register_rules(&mut registry.scheme);
    field_index::register_indexes(registry);
    registry
        .move_hints
        .hardware_kinds
        .push((api::BareMetalHost::KIND, api::annotation::PAUSED));
    registry.provider_templates.push(ClusterTemplate {
        name: "metal3",
        variables: json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2",
            "cluster": "Metal3Cluster",
            "machineTemplate": "Metal3MachineTemplate",
            "distributions": ["talos", "kubeadm"],
            // Each server boots four times, and control-plane machines are provisioned
            // sequentially.
            "timeout": "4h",
        }),
        template: include_str!("cluster_template.yaml"),
    });
    registry
        .diagnostics
        .push(Box::new(diagnostics::IronicDiagnostics(
            ironic.clone().ok(),
        )));
    registry.add_controller(
        "metal3",
        InfraClusterReconciler(cluster::Metal3ClusterProvider),
    );
    registry.add_controller(
        "metal3",
        InfraMachineReconciler(machine::Metal3MachineProvider),
    );
    registry.add_controller("metal3", data::DataTemplateReconciler);
    registry.add_controller("metal3", remediation::RemediationReconciler);
    registry.add_controller("metal3-hosts", host::HostReconciler(ironic));
    registry.add_controller("metal3-ipam", pool::IPPoolReconciler);
}
