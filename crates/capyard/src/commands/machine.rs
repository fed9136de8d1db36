//! `capyard logs` and `capyard shell`, which inspect a local machine.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use capyard_findings::to_printable;
use capyard_local::client;
use capyard_local::client::{MachineState, NetworkListing, Request};
use capyard_manifest::find_closest_match;
use capyard_operations::{usage_error, user_error};

use crate::home::{Home, get_executable_path};
use crate::output::print_result;
use crate::root_helper;

const LOG_POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
struct MachineSelector {
    /// A local Machine, as `capyard status NAME` lists it
    machine: String,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct LogsArgs {
    #[command(flatten)]
    selector: MachineSelector,
    /// A service's log, such as kubelet or containerd. The default is the output of the bootstrap
    /// commands
    #[arg(short, long)]
    unit: Option<String>,
    /// Keep printing new log lines
    #[arg(short, long)]
    pub follow: bool,
}

#[derive(clap::Args)]
pub(crate) struct ShellArgs {
    #[command(flatten)]
    selector: MachineSelector,
    /// A command to run instead of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl MachineSelector {
    async fn find_machine(&self, home: &Home) -> Result<MachineState> {
        let _helper = root_helper::ensure_helper_running(true).await?;
        let mut clusters = client::send_request::<Vec<NetworkListing>>(&Request::List).await?;
        let embedded_cluster_id = home.read_embedded_cluster_id().ok();
        clusters.retain(|cluster| {
            let spec = &cluster.network.spec;
            let is_visible =
                spec.management_cluster.is_none() || spec.management_cluster == embedded_cluster_id;
            is_visible
                && self
                    .namespace
                    .as_ref()
                    .is_none_or(|namespace| *namespace == spec.namespace)
        });
        let machines: Vec<_> = clusters
            .into_iter()
            .flat_map(|cluster| cluster.machines)
            .collect();
        match Vec::from_iter(
            machines
                .iter()
                .filter(|machine| machine.name == self.machine),
        )
        .as_slice()
        {
            [machine] => Ok((*machine).clone()),
            [] => {
                let fix = match find_closest_match(&self.machine, machines.iter().map(|machine| machine.name.as_str())) {
                    Some(name) => format!("did you mean {name}?"),
                    None => "`capyard local list` shows the local machines; access any other machine through its provider".into(),
                };
                Err(user_error(
                    format!("there is no local machine {}", self.machine),
                    fix,
                ))
            }
            _ => Err(usage_error(
                format!("several machines are named {}", self.machine),
                "add --namespace",
            )),
        }
    }
}

impl LogsArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let machine = self.selector.find_machine(home).await?;
        let mut offset = 0;
        let name = self.unit.as_deref().map_or("cloud-init-output", |unit| {
            unit.trim_end_matches(".service")
        });
        loop {
            let (text, next_offset): (String, _) =
                client::send_request(&Request::ReadLog(machine.id.clone(), name.into(), offset))
                    .await?;
            offset = next_offset;
            if !text.is_empty() {
                print_result(to_printable(&text));
            }
            if !self.follow {
                return Ok(());
            }
            tokio::time::sleep(LOG_POLL_INTERVAL).await;
        }
    }
}

impl ShellArgs {
    /// Replaces this process with the shell, which then owns the terminal, the signals and the exit
    /// code.
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let machine = self.selector.find_machine(home).await?;
        if machine.pid.is_none() {
            return Err(user_error(
                format!("machine {} is not running", machine.name),
                "`capyard logs` still prints the machine's logs",
            ));
        }
        let executable = get_executable_path()?;
        let mut command = Command::new(&executable);
        if !nix::unistd::geteuid().is_root() {
            command = Command::new("sudo");
            command.arg("--").arg(executable);
        }
        let term_variable = format!("TERM={}", std::env::var("TERM").unwrap_or("dumb".into()));
        command
            .args(client::build_shell_arguments(&machine.id))
            .args([
                "env",
                &term_variable,
                "KUBECONFIG=/etc/kubernetes/admin.conf",
            ]);
        match self.command.as_slice() {
            [] => command.args(["sh", "-c", r#"exec "$(command -v bash || echo sh)""#]),
            arguments => command.args(arguments),
        };
        Err(command.exec()).context("cannot enter the machine's namespaces")
    }
}
