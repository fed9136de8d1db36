//! The controllers of TalosConfig and TalosControlPlane.

mod bootstrap;
mod control_plane;

use capyard_control_plane::ControlPlane;
use capyard_runtime::Registry;

pub(crate) use self::bootstrap::TalosConfigReconciler;
pub(crate) use self::control_plane::Talos;
use crate::api::TalosControlPlane;

/// Registers the field managers, Secret suffixes and deletion hook that the controllers use.
pub(crate) fn register_names(registry: &mut Registry) {
    registry.add_field_managers(["capi-taloscontrolplane", "capi-taloscontrolplane-metadata"]);
    let cluster_secrets = &mut registry.move_hints.cluster_secrets;
    cluster_secrets.key_suffixes.push("talos");
    cluster_secrets.credential_suffixes.push("talosconfig");
    registry
        .member_removal_hooks
        .insert(TalosControlPlane::PRE_TERMINATE_HOOK);
}
