//! Starts, stops and queries the management cluster from a process other than its supervisor.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::cluster::EmbeddedCluster;
use crate::error::EmbeddedClusterError;
use crate::files;
use crate::install::{POLL_INTERVAL, is_ready};
use crate::service::Service;

/// The timeout for starting or stopping the management cluster.
const TRANSITION_TIMEOUT: Duration = Duration::from_secs(180);

/// The content of `status.json`. It is current only while the supervisor holds the lock file.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StatusReport {
    pub is_ready: bool,
    pub version: String,
    pub processes: Vec<Process>,
}

/// The status of one process of the management cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    /// The service that the process runs.
    pub name: Service,
    /// The process ID, or `None` between an exit and the restart.
    pub pid: Option<u32>,
    /// The number of restarts since the supervisor started.
    pub restarts: u32,
}

/// Whether the management cluster is running.
#[derive(Clone, Debug)]
pub enum Status {
    /// No process is running.
    Down {
        /// The time of the last status report, or `None` if the cluster has never run.
        since: Option<Timestamp>,
    },
    /// The supervisor or one of its children is running.
    Running {
        /// Whether the CRDs are installed and every service has been started.
        is_ready: bool,
        /// The supervisor's capyard version.
        version: String,
        /// The supervisor and its children, in start order.
        processes: Vec<Process>,
    },
}

impl EmbeddedCluster {
    /// Reads the status from the lock file and `status.json`.
    pub fn get_status(&self) -> Result<Status, EmbeddedClusterError> {
        if !self.is_locked()? {
            let modified_at = self
                .report_file()
                .metadata()
                .and_then(|metadata| metadata.modified())
                .ok();
            return Ok(Status::Down {
                since: modified_at.and_then(|time| time.try_into().ok()),
            });
        }
        let report =
            files::read(&self.report_file())?.and_then(|text| serde_json::from_str(&text).ok());
        let StatusReport {
            is_ready,
            version,
            processes,
        } = report.unwrap_or_default();
        Ok(Status::Running {
            is_ready,
            version,
            processes,
        })
    }

    /// Waits until the API server is ready. If the management cluster is down, first spawns
    /// `supervisor`, a command that runs the supervisor loop.
    pub async fn start(&self, mut supervisor: Command) -> Result<(), EmbeddedClusterError> {
        let log_file = self.log_file(Service::Supervisor);
        let log = files::open_for_append(&log_file)?;
        // The supervisor must not inherit this process's pipes, or a script that captures the
        // output would never see end of file.
        supervisor
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .current_dir("/");
        let mut spawned_child: Option<std::process::Child> = None;
        wait_until("start", async || {
            match (self.get_status()?, &mut spawned_child) {
                (Status::Running { is_ready: true, .. }, _) => {
                    Ok(is_ready(&self.create_client().await?).await)
                }
                (Status::Running { .. }, _) => Ok(false),
                (Status::Down { .. }, None) => {
                    spawned_child = Some(supervisor.spawn()?);
                    Ok(false)
                }
                (Status::Down { .. }, Some(child)) => match child.try_wait()? {
                    Some(_) => Err(EmbeddedClusterError::StartFailed(files::read_last_error(
                        &log_file,
                    ))),
                    None => Ok(false),
                },
            }
        })
        .await
    }

    /// Sends SIGTERM to the supervisor and waits until every process has exited.
    pub async fn stop(&self) -> Result<(), EmbeddedClusterError> {
        wait_until("stop", async || {
            let Status::Running { processes, .. } = self.get_status()? else {
                return Ok(true);
            };
            let supervisor = processes
                .iter()
                .find(|process| process.name == Service::Supervisor);
            if let Some(pid) = supervisor.and_then(|process| process.pid?.try_into().ok()) {
                let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
            }
            Ok(false)
        })
        .await
    }

    fn report_file(&self) -> PathBuf {
        self.directory.join("status.json")
    }

    pub(crate) fn write_report(&self, report: &StatusReport) -> Result<(), EmbeddedClusterError> {
        Ok(files::write(
            &self.report_file(),
            serde_json::json!(report).to_string(),
        )?)
    }

    fn is_locked(&self) -> Result<bool, EmbeddedClusterError> {
        let path = self.directory.join("lock");
        if !path.try_exists()? {
            return Ok(false);
        }
        match fs_err::File::open(path)?.file().try_lock_shared() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Takes the exclusive lock. Retries briefly, because `is_locked` in another process holds a
    /// shared lock for an instant.
    pub(crate) async fn acquire_lock(&self) -> Result<File, EmbeddedClusterError> {
        let lock = files::open_for_append(&self.directory.join("lock"))?;
        for _ in 0..20 {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => sleep(POLL_INTERVAL / 3).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Err(EmbeddedClusterError::AlreadyRunning)
    }
}

async fn wait_until(
    operation: &'static str,
    mut is_done: impl AsyncFnMut() -> Result<bool, EmbeddedClusterError>,
) -> Result<(), EmbeddedClusterError> {
    let deadline = Instant::now() + TRANSITION_TIMEOUT;
    while !is_done().await? {
        if Instant::now() > deadline {
            return Err(EmbeddedClusterError::Timeout(operation));
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
