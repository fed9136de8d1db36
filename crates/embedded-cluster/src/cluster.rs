//! The handle of the embedded management cluster, and the layout of its state directory.

use std::path::{Path, PathBuf};

use capyard_kube_client::{KubeClient, KubeconfigSource};

use crate::error::EmbeddedClusterError;
use crate::files;
use crate::service::Service;

pub(crate) const ADMIN_USER: &str = "admin";
pub(crate) const CONTROLLER_MANAGER_USER: &str = "kube-controller-manager";
/// The manager's user name. It belongs to no group, so it has only the role that is bound to it.
pub const MANAGER_USER: &str = "capyard-manager";

/// The embedded management cluster of one `CAPYARD_HOME`. It need not be running or exist yet.
#[derive(Clone, Debug)]
pub struct EmbeddedCluster {
    /// The state directory, with mode 0700.
    ///
    /// ```text
    /// id  plane.json  pki/  etcd/          persistent state
    /// lock  status.json  run/  logs/       runtime state
    /// kubeconfigs/<namespace>/<cluster>    copies of the workload clusters' kubeconfigs
    /// ```
    pub(crate) directory: PathBuf,
}

impl EmbeddedCluster {
    /// Returns the handle for the `home` directory. Performs no I/O.
    pub fn from_home(home: &Path) -> Self {
        Self {
            directory: home.join("plane"),
        }
    }

    /// Returns whether the management cluster has ever been started.
    pub fn exists(&self) -> bool {
        self.id_file().exists()
    }

    /// Returns the path of the file that holds the management cluster's random, permanent ID.
    pub fn id_file(&self) -> PathBuf {
        self.directory.join("id")
    }

    /// Returns the path of the log file of `service`.
    pub fn log_file(&self, service: Service) -> PathBuf {
        self.directory.join(format!("logs/{service}.log"))
    }

    /// Reads the administrator's kubeconfig. Fails with `NeverStarted` if there is none.
    pub fn read_admin_kubeconfig(&self) -> Result<String, EmbeddedClusterError> {
        files::read(&self.kubeconfig_file(ADMIN_USER))?.ok_or(EmbeddedClusterError::NeverStarted)
    }

    /// Creates an API client with the administrator's credentials.
    pub async fn create_client(&self) -> Result<KubeClient, EmbeddedClusterError> {
        Ok(
            KubeClient::from_kubeconfig(&self.read_admin_kubeconfig()?, KubeconfigSource::User)
                .await?,
        )
    }

    /// Returns the path of a key or certificate that persists across restarts.
    pub(crate) fn pki_file(&self, name: &str) -> PathBuf {
        self.directory.join("pki").join(name)
    }

    /// Returns the path of a file that is regenerated at each start.
    pub(crate) fn runtime_file(&self, name: &str) -> PathBuf {
        self.directory.join("run").join(name)
    }

    pub(crate) fn data_directory(&self) -> PathBuf {
        self.directory.join("etcd")
    }

    pub(crate) fn kubeconfig_file(&self, user: &str) -> PathBuf {
        self.directory.join(format!("run/{user}.kubeconfig"))
    }
}
