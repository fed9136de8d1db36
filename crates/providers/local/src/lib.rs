//! The `local` provider: machines that run unmodified kubeadm, kubelet and containerd in Linux
//! namespaces.
//!
//! ```text
//! manager ── socket ── helper (root) ─┬─ hub: a cluster's bridge and load balancer
//!                                     └─ machine: PID 1 ── cloud-config ── kubeadm, kubelet
//! ```
//!
//! The controllers and `client` are portable. `host` implements the root helper, `guest` runs
//! inside a machine, and `system` holds what both use. Hubs and machines are re-executions of this
//! binary, and keep running when the manager or the helper exits.

pub mod api;
pub mod client;
pub mod codes;
mod controllers;
#[cfg(target_os = "linux")]
mod diagnostics;
#[cfg(target_os = "linux")]
mod guest;
#[cfg(target_os = "linux")]
mod host;
mod protocol;
#[cfg(target_os = "linux")]
mod role;
mod settings;
#[cfg(feature = "simulation")]
pub mod simulation;
#[cfg(target_os = "linux")]
mod system;
mod validation;

use capyard_api::Resource;
use capyard_provider_sdk::{
    Descriptor, InfraClusterReconciler, InfraMachineReconciler, LocalProvider,
    preserve_tracking_annotations,
};
use capyard_runtime::{ClusterTemplate, Registry};
use serde_json::json;

use self::controllers::{cluster, machine};
#[cfg(target_os = "linux")]
pub use self::role::run_role;
pub use self::settings::Settings;

/// The first argument with which this binary re-executes itself in one of the provider's roles.
pub const ROLE_COMMAND: &str = "local-role";

const EGRESS_VARIABLE: &str = "CAPYARD_LOCAL_EGRESS";

/// Returns false if `CAPYARD_LOCAL_EGRESS` is `off`, `false`, `no` or `0`.
pub fn is_egress_allowed() -> bool {
    !std::env::var(EGRESS_VARIABLE)
        .is_ok_and(|value| ["off", "false", "no", "0"].contains(&value.to_lowercase().as_str()))
}

/// Returns the provider's descriptor. Its controllers use `settings`.
pub fn build_descriptor<Adapter>(settings: Settings) -> Descriptor<Adapter> {
    let mut descriptor = Descriptor::new(move |registry| register(registry, &settings));
    descriptor.inherited_variables = &[EGRESS_VARIABLE];
    descriptor.local_provider = Some(LocalProvider {
        component: "local",
        cluster_kind: api::LocalCluster::KIND,
        kinds: api::definitions().map(|definition| definition.kind).into(),
    });
    descriptor
}

/// Registers the provider's kinds, validation, controllers and diagnostics.
pub fn register(registry: &mut Registry, settings: &Settings) {
    registry.add_definitions("local", api::definitions());
    registry
        .scheme
        .add_defaulter(preserve_tracking_annotations::<api::LocalCluster>);
    registry
        .scheme
        .add_defaulter(preserve_tracking_annotations::<api::LocalMachine>);
    registry
        .scheme
        .add_validator(validation::validate_cidr_blocks);
    #[cfg(target_os = "linux")]
    registry
        .diagnostics
        .push(Box::new(diagnostics::HostDiagnostics));
    registry.provider_templates.push(ClusterTemplate {
        name: "local",
        variables: json!({ "cluster": "LocalCluster", "machineTemplate": "LocalMachineTemplate", "hasImages": true, "distributions": ["kubeadm"] }),
        template: include_str!("starter.yaml"),
    });
    registry.add_controller(
        "local",
        InfraClusterReconciler(cluster::LocalClusterProvider(settings.clone())),
    );
    registry.add_controller(
        "local",
        InfraMachineReconciler(machine::LocalMachineProvider(settings.clone())),
    );
}
