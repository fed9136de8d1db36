//! The errors of downloading and caching programs.

use std::io;
use std::path::{Path, PathBuf};

use capyard_api::KubernetesVersion;

use crate::catalog::{DEFAULT_KUBERNETES_VERSION, PINNED_KUBERNETES_VERSIONS};

/// The reason that a program could not be provided. Each `url` has its credentials removed.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("cannot download {url}")]
    Download { url: String, source: reqwest::Error },
    #[error("{url} does not exist")]
    NotPublished { url: String },
    #[error("checksum mismatch for {url}: expected SHA-256 {expected}, got {found}")]
    Checksum {
        url: String,
        expected: String,
        found: String,
    },
    #[error("{url} exceeds the download size limit of {mebibytes} MiB")]
    TooLarge { url: String, mebibytes: u64 },
    #[error("the download of {url} is slower than {kibibytes} KiB/s")]
    TooSlow { url: String, kibibytes: u64 },
    #[error("{url} has no checksum for {file}")]
    NoChecksum { url: String, file: String },
    #[error("cannot get {packages} from this host's Debian mirror: {detail}")]
    Debian { packages: String, detail: String },
    #[error("the cached bundle {bundle} does not contain {}", path.display())]
    Incomplete { bundle: String, path: PathBuf },
    #[error("{0} is not available for this platform")]
    Unavailable(String),
    #[error("cannot write {}", path.display())]
    Io { path: PathBuf, source: io::Error },
}

impl FetchError {
    /// Returns the action that the user can take.
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Download { .. } | Self::TooSlow { .. } | Self::Debian { .. } => {
                "check the network and the proxy variables, or set CAPYARD_PROGRAMS to a directory created by `capyard fetch --to`"
            }
            Self::NotPublished { .. } => "use a Kubernetes version that has been released",
            Self::Checksum { .. } | Self::NoChecksum { .. } | Self::TooLarge { .. } => {
                "try again; if the error persists, check whether a proxy or mirror modifies downloads"
            }
            Self::Incomplete { .. } => "delete that bundle's directory in the cache, and try again",
            Self::Unavailable(_) => "use Linux on amd64 or arm64",
            Self::Io { .. } => "free some disk space, or set CAPYARD_CACHE to a writable directory",
        }
    }

    /// Returns the fix for a machine of the Kubernetes `version`. If that version's official
    /// release cannot be downloaded, the fix also names the sources that do not need it.
    pub fn format_machine_fix(&self, version: &KubernetesVersion) -> String {
        let is_download_error = !matches!(
            self,
            Self::Debian { .. } | Self::Incomplete { .. } | Self::Unavailable(_) | Self::Io { .. }
        );
        if !is_download_error || PINNED_KUBERNETES_VERSIONS.contains(version) {
            return self.fix().into();
        }
        format!(
            "{}. Alternatively, create the cluster with `capyard new --kubernetes {DEFAULT_KUBERNETES_VERSION}`, \
             or put your own binaries in $CAPYARD_PROGRAMS/{version}",
            self.fix()
        )
    }
}

/// Converts an I/O error to a [`FetchError`] that names the file.
pub(crate) trait WithPath<T> {
    fn with_path(self, path: &Path) -> Result<T, FetchError>;
}

impl<T> WithPath<T> for io::Result<T> {
    fn with_path(self, path: &Path) -> Result<T, FetchError> {
        self.map_err(|source| FetchError::Io {
            path: path.into(),
            source,
        })
    }
}
