//! The provider's settings.

use std::path::PathBuf;

use capyard_binary_cache::BinaryCache;

use crate::protocol::ManagementClusterRef;

/// The settings that the provider's controllers take from the manager.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The cache of the executables that machine images are built from.
    pub programs: BinaryCache,
    /// The manager's management cluster, if it is an embedded one.
    pub management_cluster: Option<ManagementClusterRef>,
    /// A host directory to hide from machines.
    pub private_directory: PathBuf,
    /// Whether clusters may have outbound access. If false, it overrides `spec.egress`.
    pub egress: bool,
}
