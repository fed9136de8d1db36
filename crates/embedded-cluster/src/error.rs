//! The error type of this crate.

use std::io;
use std::io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, StorageFull};
use std::path::PathBuf;

use capyard_binary_cache::FetchError;
use capyard_kube_client::{ConnectError, InstallError};
use capyard_pki::{InvalidEndpoint, PkiError};

use crate::service::Service;

/// An error from starting, stopping or reading the embedded management cluster.
#[derive(Debug, thiserror::Error)]
pub enum EmbeddedClusterError {
    /// The home directory has no administrator kubeconfig.
    #[error("no management cluster in $CAPYARD_HOME")]
    NeverStarted,
    /// Another supervisor holds the lock file.
    #[error("the management cluster in $CAPYARD_HOME is already running")]
    AlreadyRunning,
    /// The supervisor exited during startup. Holds the last error in its log.
    #[error("the management cluster did not start: {0}")]
    StartFailed(String),
    /// A service exited repeatedly before the management cluster became ready.
    #[error("{service} exits repeatedly: {last_error_line}")]
    CrashLoop {
        service: Service,
        last_error_line: String,
    },
    /// The named operation, `start` or `stop`, timed out.
    #[error("timed out waiting for the management cluster to {0}")]
    Timeout(&'static str),
    /// The state directory has a format version that this build does not support.
    #[error("{} has format {format}, and was written by a newer capyard", path.display())]
    NewerFormat { path: PathBuf, format: u64 },
    /// A persistent file is missing or cannot be parsed.
    #[error("{} is missing or corrupt", .0.display())]
    Corrupt(PathBuf),
    /// The API server did not accept a CRD or another object that the manager requires.
    #[error(transparent)]
    Install(#[from] InstallError),
    /// A file, socket or process operation failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A key or certificate could not be generated or parsed.
    #[error(transparent)]
    Pki(#[from] PkiError),
    /// The API server's endpoint is invalid.
    #[error(transparent)]
    Endpoint(#[from] InvalidEndpoint),
    /// No client could be created from the kubeconfig.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// A required executable is unavailable.
    #[error(transparent)]
    Programs(#[from] FetchError),
}

impl EmbeddedClusterError {
    /// Returns the action that resolves the error, if one is known.
    pub fn fix(&self) -> Option<&'static str> {
        Some(match self {
            Self::NeverStarted => {
                "run `capyard up` or `capyard plane start`, or set CAPYARD_HOME to the directory that contains the management cluster"
            }
            Self::AlreadyRunning => "run `capyard plane stop` first",
            Self::StartFailed(_) | Self::CrashLoop { .. } | Self::Timeout(_) | Self::Install(_) => {
                "run `capyard plane logs` for details"
            }
            Self::NewerFormat { .. } => "upgrade capyard",
            Self::Corrupt(_) => {
                "restore the file from a backup of $CAPYARD_HOME; capyard does not regenerate it, because the stored clusters depend on it"
            }
            Self::Programs(error) => error.fix(),
            Self::Io(error)
                if matches!(
                    error.kind(),
                    PermissionDenied | ReadOnlyFilesystem | StorageFull
                ) =>
            {
                "set CAPYARD_HOME to a writable directory with free space"
            }
            Self::Io(_) | Self::Pki(_) | Self::Endpoint(_) | Self::Connect(_) => return None,
        })
    }
}
