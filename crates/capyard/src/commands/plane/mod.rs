//! `capyard plane`: starts, stops and inspects the embedded management cluster.

mod backups;
mod systemd_unit;

use std::io::{Read, Seek, SeekFrom};
use std::time::Duration;

use anyhow::Result;
use capyard_embedded_cluster::{
    EmbeddedClusterError, MANAGER_USER, Process, Service, Status, SupervisorConfig,
};
use capyard_findings::to_printable;
use capyard_operations::format::format_time;
use capyard_operations::install::build_embedded_objects;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::home::Home;
use crate::output::{Format, format_table, init_logging, print_json, print_result};
use crate::{builtin, root_helper};

/// The number of lines that are printed from the end of each log if no process is selected.
const TAIL_LINE_COUNT: usize = 15;
const LOG_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub(crate) enum PlaneCommand {
    /// Start the management cluster, with its stored state
    Start {
        /// Run in the foreground, for a service manager
        #[arg(long)]
        foreground: bool,
    },
    /// Stop the management cluster. Its workload clusters keep running
    Stop,
    /// Show the state of the management cluster and its processes
    Status {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Print the last lines of each process's log
    Logs {
        /// Print the whole log of only this process
        #[arg(value_parser = build_service_parser())]
        process: Option<Service>,
        /// Keep printing new log lines
        #[arg(short, long)]
        follow: bool,
    },
    /// Print the management cluster's admin kubeconfig
    Kubeconfig,
    /// Print a systemd unit that starts the management cluster at boot
    Service,
    /// Run the supervisor. `start` runs this in the background.
    #[command(hide = true)]
    Supervise,
    /// Create an automatic backup. The supervisor runs this.
    #[command(hide = true)]
    BackUp,
}

fn build_service_parser() -> impl TypedValueParser<Value = Service> {
    let find_service = |name: String| {
        Service::ALL
            .into_iter()
            .find(|service| service.name() == name)
            .ok_or("no such process")
    };
    PossibleValuesParser::new(Service::ALL.map(Service::name)).try_map(find_service)
}

impl PlaneCommand {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::Start { foreground: true } => run_supervisor(home).await?,
            Self::Supervise => {
                // Start a new session, so that closing the terminal does not end the supervisor.
                nix::unistd::setsid()?;
                run_supervisor(home).await?;
            }
            Self::Start { foreground: false } => {
                root_helper::resume_local_clusters(&home.start_embedded_cluster().await?).await?;
                print_result("The management cluster is running.");
            }
            Self::Stop => {
                home.embedded_cluster.stop().await?;
                let clusters = if home.embedded_cluster.list_saved_clusters().is_empty() {
                    ""
                } else {
                    " Its clusters keep running."
                };
                print_result(format_args!("The management cluster is stopped.{clusters}"));
            }
            Self::Status { format } => print_status(&home.embedded_cluster.get_status()?, format),
            Self::Logs { process, follow } => print_logs(home, process, follow).await?,
            Self::Kubeconfig => print_result(home.embedded_cluster.read_admin_kubeconfig()?),
            Self::Service => systemd_unit::print_unit(home)?,
            Self::BackUp => backups::create_backup(home).await?,
        }
        Ok(())
    }
}

async fn run_supervisor(home: &Home) -> Result<()> {
    init_logging(Format::Human);
    let setup = SupervisorConfig {
        programs: home.fetch_embedded_binaries().await?,
        build_objects: &|webhook| {
            build_embedded_objects(&builtin::build_registry(home, None), MANAGER_USER, webhook)
        },
        manager_arguments: vec!["manager".into(), "--embedded".into()],
    };
    tokio::select! {
        result = home.embedded_cluster.run_supervisor(&setup) => Ok(result?),
        never = backups::schedule_backups(home) => match never {},
    }
}

fn print_status(status: &Status, format: Format) {
    match (status, format) {
        (
            Status::Running {
                is_ready,
                version,
                processes,
            },
            Format::Json,
        ) => {
            print_json(
                &json!({ "running": true, "ready": is_ready, "version": version, "processes": processes }),
            );
        }
        (Status::Down { since }, Format::Json) => {
            print_json(
                &json!({ "running": false, "ready": false, "downSince": since, "processes": [] }),
            );
        }
        (
            Status::Running {
                is_ready,
                processes,
                ..
            },
            Format::Human,
        ) => {
            let format_pid = |process: &Process| {
                process
                    .pid
                    .map_or("restarting".into(), |pid| pid.to_string())
            };
            let rows = processes.iter().map(|process| {
                [
                    process.name.to_string(),
                    format_pid(process),
                    process.restarts.to_string(),
                ]
            });
            let table = format_table(
                std::iter::once(["PROCESS", "PID", "RESTARTS"].map(String::from)).chain(rows),
            );
            print_result(format_args!(
                "The management cluster is {}.\n\n{table}",
                if *is_ready { "running" } else { "starting" }
            ));
        }
        (Status::Down { since: Some(time) }, Format::Human) => {
            print_result(format_args!(
                "The management cluster has been down since {}. `capyard plane start` starts it.",
                format_time(*time)
            ));
        }
        (Status::Down { since: None }, Format::Human) => print_result(
            "There is no management cluster in $CAPYARD_HOME. `capyard up` starts one.",
        ),
    }
}

async fn print_logs(home: &Home, process: Option<Service>, follow: bool) -> Result<()> {
    if !home.embedded_cluster.log_file(Service::Supervisor).exists()
        && !home.embedded_cluster.exists()
    {
        return Err(EmbeddedClusterError::NeverStarted.into());
    }
    let services = Service::ALL
        .into_iter()
        .filter(|service| process.is_none_or(|selected| selected == *service));
    let mut logs: Vec<_> = services.map(|service| (service, 0)).collect();
    let mut max_line_count = if process.is_some() {
        usize::MAX
    } else {
        TAIL_LINE_COUNT
    };
    loop {
        for (service, offset) in &mut logs {
            let text = read_new_lines(&home.embedded_cluster.log_file(*service), offset)
                .unwrap_or_default();
            let prefix = if process.is_some() {
                String::new()
            } else {
                format!("{service}: ")
            };
            for line in text
                .lines()
                .skip(text.lines().count().saturating_sub(max_line_count))
            {
                print_result(format_args!("{prefix}{}", to_printable(line)));
            }
        }
        if !follow {
            return Ok(());
        }
        max_line_count = usize::MAX;
        tokio::time::sleep(LOG_POLL_INTERVAL).await;
    }
}

/// Reads the complete lines of `path` from the byte `offset`, and advances `offset` past them.
fn read_new_lines(path: &std::path::Path, offset: &mut u64) -> std::io::Result<String> {
    let mut file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    // A log that is shorter than `offset` has been rotated.
    if file.metadata()?.len() < *offset {
        *offset = 0;
    }
    file.seek(SeekFrom::Start(*offset))?;
    file.read_to_end(&mut bytes)?;
    bytes.truncate(
        bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1),
    );
    *offset += bytes.len() as u64;
    Ok(String::from_utf8_lossy(&bytes).into())
}
