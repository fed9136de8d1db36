//! The embedded management cluster: etcd, kube-apiserver, kube-controller-manager and the manager,
//! listening on loopback.
//!
//! A supervisor process runs them and restarts any that exits. Other processes read its status from
//! files in the state directory, so there is no control socket that could hang.

mod cluster;
mod commands;
mod control;
mod error;
mod files;
mod install;
mod kubeconfigs;
mod pki;
mod ports;
mod record;
mod service;
mod supervisor;
mod webhook;

pub use self::cluster::{EmbeddedCluster, MANAGER_USER};
pub use self::control::{Process, Status};
pub use self::error::EmbeddedClusterError;
pub use self::service::{Service, build_current_exe_command};
pub use self::supervisor::SupervisorConfig;
pub use self::webhook::WebhookClientConfigs;
