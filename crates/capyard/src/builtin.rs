//! The built-in providers and distributions. Each one is listed here and nowhere else.
//!
//! Some commands also use two of them directly: `local` for its root helper, and Talos for its
//! talosconfig.

use capyard_local::Settings;
use capyard_local::client::ManagementClusterRef;
use capyard_operations::Builtins;
use capyard_runtime::Registry;

use crate::home::Home;

/// Lists the descriptors. Their order is that of the CRDs, the controllers and `doctor`'s checks.
/// `embedded_cluster_id` is set if the controllers run against the embedded management cluster.
pub(crate) fn create_builtins(
    home: &Home,
    embedded_cluster_id: Option<ManagementClusterRef>,
) -> Builtins {
    let descriptors = vec![
        capyard_kubeadm::build_descriptor(),
        capyard_talos::build_descriptor(),
        capyard_ck8s::build_descriptor(),
        capyard_kops::build_descriptor(),
        capyard_local::build_descriptor(build_local_settings(home, embedded_cluster_id)),
        capyard_hetzner::build_descriptor(),
        capyard_maas::build_descriptor(),
        capyard_metal3::build_descriptor(),
    ];
    Builtins::new(register_core, descriptors)
}

/// Builds a registry with every built-in component of [`create_builtins`].
pub(crate) fn build_registry(
    home: &Home,
    embedded_cluster_id: Option<ManagementClusterRef>,
) -> Registry {
    create_builtins(home, embedded_cluster_id).build_registry()
}

fn register_core(registry: &mut Registry) {
    capyard_core_controllers::register(registry);
    capyard_topology::register(registry);
}

fn build_local_settings(
    home: &Home,
    embedded_cluster_id: Option<ManagementClusterRef>,
) -> Settings {
    Settings {
        programs: home.binary_cache.clone(),
        management_cluster: embedded_cluster_id,
        private_directory: home.directory.clone(),
        egress: capyard_local::is_egress_allowed(),
    }
}
