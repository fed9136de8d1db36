//! Runs controllers, and performs all I/O on their behalf.
//!
//! A [`Controller`] is a synchronous function of what it reads through its reconcile context. The
//! [`Manager`] records those reads and requeues the object when any of them changes. Writes and
//! [`Action`]s are queued and executed in order after the function returns. Reads of external
//! systems are queries, whose results are cached and refreshed in the background.

mod access;
mod action;
mod backoff;
mod cache;
pub mod codes;
mod context;
mod controller;
mod conventions;
mod diagnostics;
mod effect;
mod environment;
mod error;
mod health;
pub mod http_server;
pub mod leader_election;
mod manager;
pub mod metrics;
mod query;
mod rate_limit;
mod state;
pub mod takeover;
mod task;
mod watch_scope;

pub use access::Access;
pub use action::{Action, ActionKey, ActionState};
pub use backoff::Backoff;
pub use cache::FieldIndex;
pub use capyard_kube_client::{CheckResult, CheckStatus};
pub use context::{
    PROVIDER_INSTALLATION_HINT, ReconcileContext, WorkloadCluster, WorkloadConnection,
    list_api_server_addresses, select_contract_version,
};
pub use controller::Controller;
pub use conventions::{ClusterSecrets, MemberRemovalHooks};
pub use diagnostics::{DiagnosticContext, Diagnostics};
pub use environment::{Environment, KeyGenerator, SystemEnvironment};
pub use error::{ReconcileError, ReconcileResult, WaitCondition};
pub use health::{HealthServer, ReadinessCheck};
pub use manager::{
    ClusterTemplate, DistributionRelease, Manager, ManagerOptions, MoveHints, Registry,
};
pub use query::{Query, QueryKey};
pub use task::run_blocking;
pub use watch_scope::WatchScope;

/// The namespace in which `capyard install` deploys the manager.
pub const SYSTEM_NAMESPACE: &str = "capyard-system";
