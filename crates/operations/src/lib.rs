//! The operations behind capyard's commands: status, plan, apply, doctor, delete, backup, restore,
//! move, install and takeover.
//!
//! Operations return typed results, report progress through a [`Reporter`], and never print or
//! prompt. They depend on no provider or distribution: the caller passes those in as [`Builtins`].

pub mod apply;
pub mod backup;
mod builtins;
pub mod codes;
mod connection;
pub mod convergence;
pub mod delete;
pub mod doctor;
mod error;
pub mod fleet;
pub mod format;
pub mod install;
pub mod kubeconfig;
mod lease;
mod manager_config;
pub mod move_fleet;
pub mod pause;
pub mod plan;
mod raw_object;
pub mod replace;
mod reporter;
mod serialization;
pub mod status;
pub mod takeover;
pub mod wait;

pub use self::builtins::Builtins;
pub use self::connection::{ClusterLocation, Connection};
pub use self::error::{UserError, usage_error, user_error};
pub use self::lease::generate_holder_identity;
pub use self::manager_config::ManagerConfig;
pub use self::reporter::{Reporter, StepHandle, TreeView};
