//! The kOps distribution: kOps creates the control plane, and Cluster API runs inside that cluster
//! and adds workers.
//!
//! ```text
//! kOps's Cluster ─┬─► the kubeconfig Secret
//!                 └─► Cluster ─┬─ KopsControlPlane: API addresses ──► KopsConfig: nodeup script
//!                              └─ GCPCluster, for the GCP provider
//! ```

pub mod api;
pub mod codes;
mod controllers;
mod diagnostics;
mod installation;
mod nodeup;
mod versions;

use capyard_api::Resource;
use capyard_provider_sdk::{ClusterSource, Descriptor};
use capyard_runtime::Registry;

/// Returns the descriptor of the kOps distribution. It has no simulator adapter, because its
/// controllers create no Machines.
pub fn build_descriptor<Adapter>() -> Descriptor<Adapter> {
    let mut descriptor = Descriptor::new(register);
    descriptor.cluster_source = Some(ClusterSource {
        component: "kops",
        display_name: "kOps",
        group: api::external_types::GROUP,
        derive_cluster_name: controllers::cluster::to_cluster_name,
    });
    descriptor
}

/// Registers the kOps kinds, controllers and diagnostics.
pub fn register(registry: &mut Registry) {
    registry.add_definitions("kops", api::definitions());
    registry
        .distribution_releases
        .extend(versions::list_releases());
    let extensions = &mut registry.scheme.extensions;
    extensions
        .externally_managed_kinds
        .push(api::KopsControlPlane::KIND);
    extensions.cluster_sources.push((
        api::external_types::GROUP,
        controllers::cluster::to_cluster_name,
    ));
    registry
        .diagnostics
        .push(Box::new(diagnostics::KopsDiagnostics));
    registry.add_controller("kops", controllers::cluster::KopsClusterReconciler);
    registry.add_controller(
        "kops",
        controllers::bootstrap::KopsConfigReconciler {
            base_url: std::env::var("KOPS_BASE_URL").unwrap_or_default(),
        },
    );
}

#[cfg(test)]
mod tests {
    use capyard_api::contract::ContractObject;

    use super::*;

    #[test]
    fn control_plane_is_externally_managed_even_if_not_served() {
        let mut registry = Registry::default();
        register(&mut registry);
        registry.scheme.retain_kinds(|_| false);
        let control_plane = ContractObject {
            kind: api::KopsControlPlane::KIND,
            ..ContractObject::default()
        };
        assert!(
            registry
                .scheme
                .extensions
                .is_externally_managed(&control_plane)
        );
    }
}
