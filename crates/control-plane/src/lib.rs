//! The control-plane reconciler that all distributions share.
//!
//! It handles replicas, failure domains, rollouts, remediation, the status and the kubeconfig. A
//! [`Distribution`] supplies the rest: Secrets, bootstrap configs, health and the etcd client.

pub mod certificates;
pub mod codes;
pub mod diagnosis;
mod distribution;
mod etcd_upgrade;
mod expiry;
pub mod key_provenance;
pub mod logs;
mod machine_state;
mod observation;
mod placement;
mod planner;
pub mod pods;
mod reconciler;
mod remediation;
mod resource;
mod scope;
pub mod secrets;
mod status;
pub mod validation;

pub use distribution::{BootstrapRole, Distribution};
pub use etcd_upgrade::DesiredEtcd;
pub use machine_state::is_instance_stopped;
pub use reconciler::ControlPlaneReconciler;
pub use resource::{
    ControlPlane, ControlPlaneSpec, ControlPlaneStatus, RemediationData, RemediationStrategy,
};
pub use scope::ControlPlaneScope;
