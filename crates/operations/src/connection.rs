//! A client for a management cluster, with the location that error messages name.

use std::fmt;

use capyard_findings::Blocker;
use capyard_kube_client::{ApiError, KubeClient, map_api_error};

use crate::error::user_error;

/// A client for a management cluster.
pub struct Connection {
    /// The client for the cluster's API server.
    pub api: KubeClient,
    /// Identifies the cluster in messages.
    pub location: ClusterLocation,
}

/// Identifies a management cluster in messages.
pub enum ClusterLocation {
    /// The management cluster that capyard runs on this host.
    Embedded,
    /// A kubeconfig context and its server URL, such as `prod (https://10.0.0.1:6443)`.
    Context(String),
}

impl fmt::Display for ClusterLocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded => formatter.write_str("the embedded management cluster"),
            Self::Context(context) => write!(formatter, "context {context}"),
        }
    }
}

impl Connection {
    /// Converts `error` to a user error whose message starts with `cannot <action> <location>`.
    pub fn map_error(&self, action: &str, error: &ApiError) -> anyhow::Error {
        let Blocker { cause, fix, .. } =
            map_api_error(&format!("{action} {}", self.location), error).into_management_blocker();
        user_error(cause, fix)
    }

    /// Converts the `error` of a get or list request to a user error.
    pub(crate) fn map_read_error(&self, error: &ApiError) -> anyhow::Error {
        self.map_error("read from", error)
    }
}
