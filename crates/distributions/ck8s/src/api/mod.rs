//! The API types of Canonical Kubernetes.

mod config;
mod control_plane;

use capyard_api::crd::CrdDefinition;

pub use self::config::*;
pub use self::control_plane::*;

/// Returns the CRD definitions of the Canonical Kubernetes kinds.
pub fn definitions() -> [CrdDefinition; 4] {
    [
        CrdDefinition::for_resource::<CK8sConfig>()
            .cluster_column()
            .string_column("Ready", ".status.ready"),
        CrdDefinition::for_resource::<CK8sConfigTemplate>(),
        CrdDefinition::for_resource::<CK8sControlPlane>()
            .cluster_column()
            .with_scale_subresource()
            .string_column("Initialized", ".status.initialized")
            .string_column("Version", ".spec.version"),
        CrdDefinition::for_resource::<CK8sControlPlaneTemplate>().with_empty_status(),
    ]
    .map(CrdDefinition::with_v1beta1_contract)
}
