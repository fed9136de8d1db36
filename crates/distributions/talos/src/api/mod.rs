//! The Talos kinds, in their storage version.

mod config;
mod control_plane;

use capyard_api::crd::CrdDefinition;

pub use self::config::*;
pub use self::control_plane::*;

/// Lists the CRD definitions of all Talos kinds.
pub fn list_definitions() -> [CrdDefinition; 4] {
    [
        TalosConfig::definition(),
        TalosConfigTemplate::definition(),
        TalosControlPlane::definition(),
        TalosControlPlaneTemplate::definition(),
    ]
}
