//! The kubeadm kinds, in their storage version.

mod cloud_init;
mod cluster_configuration;
mod config;
mod control_plane;
mod env;
mod node_configuration;
mod v1beta1;

pub use cloud_init::*;
pub use cluster_configuration::*;
pub use config::*;
pub use control_plane::*;
pub use env::*;
pub use node_configuration::*;
