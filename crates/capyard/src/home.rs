//! capyard's data directories, and the management cluster that a command uses.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use capyard_binary_cache::{BinaryCache, DEFAULT_KUBERNETES_VERSION, Program, ProgramPaths};
use capyard_embedded_cluster::{EmbeddedCluster, EmbeddedClusterError, Status};
use capyard_kube_client::KubeClient;
use capyard_local::client::ManagementClusterRef;
use capyard_operations::format::format_time;
use capyard_operations::{usage_error, user_error};
use semver::Version;

use crate::output::{DownloadProgress, ProgressStep, print_message};
use crate::remote::RemoteArgs;

pub(crate) struct Home {
    /// The absolute path of `$CAPYARD_HOME`.
    pub directory: PathBuf,
    pub embedded_cluster: EmbeddedCluster,
    pub binary_cache: BinaryCache,
    /// Selects a management cluster other than `embedded_cluster`.
    pub remote: RemoteArgs,
}

impl Home {
    pub(crate) fn from_env(remote: RemoteArgs) -> Result<Self> {
        let directory = resolve_directory("CAPYARD_HOME", "XDG_DATA_HOME", ".local/share")?;
        let binary_cache = BinaryCache::from_env(resolve_directory(
            "CAPYARD_CACHE",
            "XDG_CACHE_HOME",
            ".cache",
        )?);
        Ok(Self {
            embedded_cluster: EmbeddedCluster::from_home(&directory),
            directory,
            binary_cache,
            remote,
        })
    }

    /// Returns whether a remote management cluster is selected, or the embedded one has been
    /// created.
    pub(crate) fn has_management_cluster(&self) -> bool {
        self.remote.is_set() || self.embedded_cluster.exists()
    }

    /// Connects to the management cluster, and starts it first if it is the embedded one. Commands
    /// that write use this.
    pub(crate) async fn ensure_management_cluster(&self) -> Result<KubeClient> {
        if self.remote.is_set() {
            self.remote.connect_and_verify_installation().await
        } else {
            self.start_embedded_cluster().await
        }
    }

    /// Connects to the management cluster without starting it. Read-only commands use this.
    pub(crate) async fn connect_management_cluster(&self) -> Result<KubeClient> {
        if self.remote.is_set() {
            self.remote.connect_and_verify_installation().await
        } else {
            self.connect_embedded_cluster().await
        }
    }

    pub(crate) async fn fetch_embedded_binaries(&self) -> Result<ProgramPaths> {
        Ok(self
            .binary_cache
            .fetch(
                Program::EMBEDDED_CLUSTER,
                &DEFAULT_KUBERNETES_VERSION,
                &DownloadProgress::default(),
            )
            .await?)
    }

    /// Starts the embedded management cluster, or restarts it if an older version of capyard runs
    /// it.
    pub(crate) async fn start_embedded_cluster(&self) -> Result<KubeClient> {
        let mut status = self.embedded_cluster.get_status()?;
        if let Status::Running { version, .. } = &status
            && is_older_version(version)
        {
            print_message(format_args!(
                "Restarting the management cluster, which capyard {version} started. Its clusters keep running."
            ));
            self.embedded_cluster.stop().await?;
            status = self.embedded_cluster.get_status()?;
        }
        let mut step = None;
        if !matches!(status, Status::Running { is_ready: true, .. }) {
            self.fetch_embedded_binaries().await?;
            step = Some(ProgressStep::start("Starting the management cluster"));
        }
        let mut supervisor = Command::new(get_executable_path()?);
        // Pass absolute paths, because the supervisor has another working directory.
        supervisor
            .args(["plane", "supervise"])
            .env("CAPYARD_HOME", &self.directory);
        supervisor.env("CAPYARD_CACHE", &self.binary_cache.cache_directory);
        if let Some(directory) = &self.binary_cache.program_directory {
            supervisor.env("CAPYARD_PROGRAMS", directory);
        }
        self.embedded_cluster.start(supervisor).await?;
        if let Some(step) = step {
            step.finish();
        }
        Ok(self.embedded_cluster.create_client().await?)
    }

    /// Fails unless the embedded management cluster is running and ready.
    pub(crate) async fn connect_embedded_cluster(&self) -> Result<KubeClient> {
        match self.embedded_cluster.get_status()? {
            Status::Running { is_ready: true, .. } => {
                Ok(self.embedded_cluster.create_client().await?)
            }
            Status::Running { .. } => Err(user_error(
                "the management cluster is still starting",
                "try again in a few seconds",
            )),
            Status::Down { since: None } => Err(EmbeddedClusterError::NeverStarted.into()),
            Status::Down { since: Some(time) } => Err(user_error(
                format!(
                    "the management cluster has been down since {}; its clusters keep running, without remediation",
                    format_time(time)
                ),
                "run `capyard plane start`",
            )),
        }
    }

    /// Reads the identity that marks local machines as owned by the embedded management cluster.
    pub(crate) fn read_embedded_cluster_id(&self) -> Result<ManagementClusterRef> {
        let id_path = self.embedded_cluster.id_file();
        Ok(ManagementClusterRef {
            home: self.directory.clone(),
            id: fs_err::read_to_string(&id_path)?.trim().into(),
            file: id_path,
        })
    }
}

pub(crate) fn get_executable_path() -> Result<PathBuf> {
    std::env::current_exe().context("cannot determine the path of capyard's executable")
}

/// Returns whether `version` is older than the version of this binary.
fn is_older_version(version: &str) -> bool {
    Version::parse(version)
        .is_ok_and(|version| Some(version) < env!("CARGO_PKG_VERSION").parse().ok())
}

/// Returns `$override_variable`, or else `$xdg_variable/capyard`, or else
/// `~/<xdg_default>/capyard`.
fn resolve_directory(
    override_variable: &str,
    xdg_variable: &str,
    xdg_default: &str,
) -> Result<PathBuf> {
    let read_path = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let directory = if let Some(directory) = read_path(override_variable) {
        directory
    } else if let Some(base_directory) = read_path(xdg_variable).filter(|path| path.is_absolute()) {
        base_directory.join("capyard")
    } else if let Some(home_directory) = std::env::home_dir() {
        home_directory.join(xdg_default).join("capyard")
    } else {
        return Err(usage_error(
            "this user has no home directory",
            format!("set {override_variable}"),
        ));
    };
    Ok(std::path::absolute(directory)?)
}
