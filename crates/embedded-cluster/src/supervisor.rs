//! The supervisor, which starts the services and restarts any that exits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::time::Duration;

use capyard_binary_cache::ProgramPaths;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::EmbeddedCluster;
use crate::control::{Process, StatusReport};
use crate::error::EmbeddedClusterError;
use crate::files;
use crate::install::{install_objects, run_migrations};
use crate::service::Service;
use crate::webhook::WebhookClientConfigs;

/// The interval between restart attempts, and therefore the longest delay before a restart.
const RESTART_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between writes of `status.json`. After a crash, the reported stop time is accurate
/// to this interval.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(10);
/// Startup fails if a service exits this many times before the management cluster is ready.
const MAX_START_ATTEMPTS: u32 = 3;

/// The executables, objects and manager arguments that the supervisor needs.
pub struct SupervisorConfig<'a> {
    /// The paths of etcd, kube-apiserver and kube-controller-manager.
    pub programs: ProgramPaths,
    /// Builds the cluster-scoped objects to install before the manager starts, from the webhook's
    /// `clientConfig`.
    pub build_objects: &'a dyn Fn(&WebhookClientConfigs) -> Vec<Value>,
    /// The arguments that run this binary as the manager, except `--kubeconfig`. The manager
    /// receives the webhook's listening socket as stdin.
    pub manager_arguments: Vec<OsString>,
}

impl EmbeddedCluster {
    /// Runs the management cluster until SIGTERM or SIGINT. Must be polled on the main thread,
    /// because `PR_SET_PDEATHSIG` kills a child when the thread that spawned it exits.
    pub async fn run_supervisor(
        &self,
        config: &SupervisorConfig<'_>,
    ) -> Result<(), EmbeddedClusterError> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut supervisor = Supervisor {
            cluster: self,
            lock: self.acquire_lock().await?,
            children: BTreeMap::new(),
            is_ready: false,
        };
        let result = tokio::select! {
            result = supervisor.run(config) => result,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        for (service, process) in std::mem::take(&mut supervisor.children).into_iter().rev() {
            if let Some(child) = process.child {
                terminate_child(child, service.grace_period()).await;
            }
        }
        supervisor.is_ready = false;
        tracing::info!("stopped");
        result.and(supervisor.write_status())
    }
}

struct Supervisor<'a> {
    cluster: &'a EmbeddedCluster,
    lock: File,
    children: BTreeMap<Service, SupervisedProcess>,
    is_ready: bool,
}

struct SupervisedProcess {
    command: tokio::process::Command,
    child: Option<Child>,
    started_at: Instant,
    restart_count: u32,
}

impl Supervisor<'_> {
    async fn run(&mut self, config: &SupervisorConfig<'_>) -> Result<(), EmbeddedClusterError> {
        let cluster = self.cluster;
        self.write_status()?;
        let ports = cluster.prepare_state_directory()?;
        let _reserved_sockets = ports.reserve()?;
        // The supervisor owns the socket, so webhook calls queue instead of failing while the
        // manager starts.
        let webhook_listener = TcpListener::bind((Ipv4Addr::LOCALHOST, ports.webhook))?;
        cluster.issue_credentials(ports)?;
        self.spawn_service(
            Service::Etcd,
            cluster.build_etcd_command(&config.programs, ports)?,
        )?;
        self.spawn_service(
            Service::KubeApiserver,
            cluster.build_api_server_command(&config.programs, ports)?,
        )?;
        let api = cluster.create_client().await?;
        let migrations = self
            .supervise_until_complete(install_objects(
                &api,
                &(config.build_objects)(&cluster.build_webhook_client_configs(ports)?),
            ))
            .await??;

        // Start it after the CRDs are installed, or the garbage collector discovers them 30 s late.
        self.spawn_service(
            Service::KubeControllerManager,
            cluster.build_controller_manager_command(&config.programs)?,
        )?;
        let mut manager = cluster.build_manager_command(&config.manager_arguments)?;
        manager.stdin(OwnedFd::from(webhook_listener));
        self.spawn_service(Service::Manager, manager)?;
        self.is_ready = true;
        self.write_status()?;
        tracing::info!(port = ports.api, "ready");
        let background_tasks = async {
            tokio::join!(
                cluster.sync_kubeconfigs(&api),
                run_migrations(&api, migrations)
            )
            .0
        };
        match self.supervise_until_complete(background_tasks).await? {}
    }

    fn spawn_service(
        &mut self,
        service: Service,
        mut command: Command,
    ) -> Result<(), EmbeddedClusterError> {
        let log = files::open_for_append(&self.cluster.log_file(service))?;
        // Each child inherits the lock file, so no new supervisor starts while an old child is
        // running.
        match service {
            Service::Manager => command.stdout(self.lock.try_clone()?),
            _ => command
                .stdin(self.lock.try_clone()?)
                .stdout(log.try_clone()?),
        };
        command.stderr(log).current_dir("/");
        set_parent_death_signal(&mut command);
        let mut command = tokio::process::Command::from(command);
        // A separate process group does not receive the terminal's SIGINT, so the supervisor
        // controls the shutdown order.
        let child = command.process_group(0).spawn();
        let child = child.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run {service}: {error}"))
        })?;
        self.children.insert(
            service,
            SupervisedProcess {
                command,
                child: Some(child),
                started_at: Instant::now(),
                restart_count: 0,
            },
        );
        self.write_status()
    }

    /// Restarts exited services until `future` completes, and returns its output.
    async fn supervise_until_complete<T>(
        &mut self,
        future: impl Future<Output = T>,
    ) -> Result<T, EmbeddedClusterError> {
        let mut future = std::pin::pin!(future);
        let mut child_exits = signal(SignalKind::child())?;
        let mut reported_at = Instant::now();
        loop {
            if self.restart_exited_services()? || reported_at.elapsed() >= HEARTBEAT_INTERVAL {
                reported_at = Instant::now();
                // Ignore errors, so that a full disk does not stop the management cluster.
                let _ = self.write_status();
                for service in Service::ALL {
                    let _ = files::rotate(&self.cluster.log_file(service));
                }
            }
            tokio::select! {
                output = &mut future => return Ok(output),
                _ = child_exits.recv() => {}
                () = sleep(RESTART_INTERVAL) => {}
            }
        }
    }

    /// Restarts the services that have exited. Returns whether any service exited or was restarted.
    fn restart_exited_services(&mut self) -> Result<bool, EmbeddedClusterError> {
        let mut has_changed = false;
        for (&service, process) in &mut self.children {
            if let Some(status) = process
                .child
                .as_mut()
                .and_then(|child| child.try_wait().ok()?)
            {
                tracing::warn!("{service} exited ({status})");
                process.child = None;
                has_changed = true;
                if !self.is_ready && process.restart_count + 1 >= MAX_START_ATTEMPTS {
                    return Err(EmbeddedClusterError::CrashLoop {
                        service,
                        last_error_line: files::read_last_error(&self.cluster.log_file(service)),
                    });
                }
            }
            if process.child.is_none() && process.started_at.elapsed() >= RESTART_INTERVAL {
                process.child = process
                    .command
                    .spawn()
                    .inspect_err(|error| tracing::warn!("cannot run {service}: {error}"))
                    .ok();
                process.started_at = Instant::now();
                process.restart_count += 1;
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    fn write_status(&self) -> Result<(), EmbeddedClusterError> {
        let supervisor = Process {
            name: Service::Supervisor,
            pid: Some(std::process::id()),
            restarts: 0,
        };
        let children = self.children.iter().map(|(&name, supervised)| Process {
            name,
            pid: supervised.child.as_ref().and_then(Child::id),
            restarts: supervised.restart_count,
        });
        let processes = std::iter::once(supervisor).chain(children).collect();
        self.cluster.write_report(&StatusReport {
            is_ready: self.is_ready,
            version: env!("CARGO_PKG_VERSION").into(),
            processes,
        })
    }
}

async fn terminate_child(mut child: Child, grace_period: Duration) {
    if let Some(pid) = child.id().and_then(|pid| pid.try_into().ok()) {
        let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
    }
    if timeout(grace_period, child.wait()).await.is_err() {
        let _ = child.kill().await;
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code)]
fn set_parent_death_signal(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: between fork and exec, the closure makes one system call, and neither allocates nor
    // locks.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
}

#[cfg(not(target_os = "linux"))]
fn set_parent_death_signal(_: &mut Command) {}
