//! A small client for the Kubernetes API, over a replaceable [`Transport`].
//!
//! Includes watches, port forwarding, RBAC reviews and a step-by-step connectivity check.

mod check_result;
mod client;
pub mod codes;
mod connectivity_check;
mod direct;
mod error;
mod error_mapping;
mod https;
mod in_cluster;
mod install;
mod kubeconfig_source;
mod manifest_object;
mod object_ref;
mod proxy;
pub mod raw_json;
pub mod rbac;
mod resettable_pool;
mod spdy;
mod storage_migration;
mod transport;
mod watch;
mod write;

pub use check_result::{CheckResult, CheckStatus};
pub use client::{
    DiscoveredResource, FIELD_MANAGER, KubeClient, ObjectList, parse_response, to_request_json,
};
pub use connectivity_check::{build_kubeconfig_blocker, run_connectivity_checks};
pub use direct::resolve_socket_addresses;
pub use error::{ApiError, ConnectError, StatusCause, StatusError};
pub use error_mapping::map_api_error;
pub use in_cluster::{IN_CLUSTER_KUBECONFIG, is_in_cluster};
pub use install::InstallError;
pub use kubeconfig_source::KubeconfigSource;
pub use manifest_object::{TargetResolver, sort_dependencies_first};
pub use object_ref::{ListParams, ObjectRef, pluralize_kind};
pub use storage_migration::StorageMigration;
pub use transport::{Body, Transport};
pub use watch::{WatchEvent, Watcher};
pub use write::{ApplyOptions, WriteRequest};
