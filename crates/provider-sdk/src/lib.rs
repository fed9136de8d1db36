//! The [`Descriptor`] of a provider or distribution, the generic infrastructure reconcilers, and
//! the HTTP and credential support that providers share.
//!
//! The reconcilers handle finalizers, pausing, the waits for an owner and for bootstrap data, the
//! provider ID and the status. A provider implements [`ClusterProvider`] and [`MachineProvider`].
//! Their methods must be idempotent: each can be called repeatedly, and after a crash at any point.

mod cluster;
pub mod codes;
pub mod credentials;
mod descriptor;
mod finalizers;
pub mod http;
mod machine;
mod readiness;
pub mod remediation;
mod secret_finalizer;
mod tracking;
pub mod transport;

pub use self::cluster::{
    ClusterInfrastructure, ClusterProvider, InfraClusterReconciler, get_infra_cluster,
    list_cluster_members,
};
pub use self::descriptor::{ClusterSource, Descriptor, LocalProvider};
pub use self::machine::{
    BootstrapData, InfraMachineReconciler, Instance, MachineProvider, MachineScope,
};
pub use self::secret_finalizer::SecretFinalizer;
pub use self::tracking::{
    get_owner_id, is_create_requested, mark_create_requested, preserve_tracking_annotations,
    wait_for_pending_create,
};
