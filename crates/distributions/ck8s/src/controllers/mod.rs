//! The controllers of CK8sConfig and CK8sControlPlane.

pub(crate) mod bootstrap;
pub(crate) mod control_plane;
pub(crate) mod in_place;
pub(crate) mod secrets;
pub(crate) mod user_config;
mod version_check;

use std::sync::Arc;

use capyard_control_plane::{ControlPlane, ControlPlaneReconciler};
use capyard_runtime::Registry;

use crate::api::CK8sControlPlane;
use crate::client::K8sdTransport;

/// Registers the controllers, with the field managers, Secret suffixes and deletion hook they use.
pub(crate) fn register(registry: &mut Registry, transport: Arc<dyn K8sdTransport>) {
    registry.add_controller("ck8s", bootstrap::Ck8sConfigReconciler(transport.clone()));
    registry.add_controller(
        "ck8s",
        ControlPlaneReconciler(control_plane::Ck8sDistribution(transport)),
    );
    registry.add_field_managers([
        "capyard-ck8scontrolplane",
        "capyard-ck8scontrolplane-metadata",
    ]);
    let cluster_secrets = &mut registry.move_hints.cluster_secrets;
    cluster_secrets
        .key_suffixes
        .extend([secrets::CLIENT_CA, "token"]);
    cluster_secrets
        .machine_entry_prefixes
        .push(secrets::NODE_TOKEN_KEY_PREFIX);
    registry
        .member_removal_hooks
        .insert(CK8sControlPlane::PRE_TERMINATE_HOOK);
}
