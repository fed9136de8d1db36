//! The subcommands, with one module for each.

mod apply_args;
mod backup;
mod check;
mod completions;
mod crds;
mod doctor;
mod down;
mod explain;
mod fetch;
mod install;
mod kubeconfig;
mod local;
mod machine;
mod man;
mod manager;
mod move_fleet;
mod new;
mod pause;
mod plan;
mod plane;
mod replace;
mod restore;
mod status;
mod talosconfig;
mod uninstall;
mod up;
mod wait;

use std::process::ExitCode;

use anyhow::Result;
use capyard_operations::usage_error;

use self::plane::PlaneCommand;
use crate::home::Home;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Apply manifests, and wait until their clusters are ready. With no file, create the local
    /// cluster `demo`
    Up(up::UpArgs),
    /// Show what `up` would create, change, replace and delete, and write nothing
    Plan(plan::PlanArgs),
    /// Show the status of all clusters, or one cluster's objects and blockers
    Status(status::StatusArgs),
    /// Check this host, the management cluster and each cluster, and report what fails
    Doctor(doctor::DoctorArgs),
    /// Print a cluster's kubeconfig
    Kubeconfig(kubeconfig::KubeconfigArgs),
    /// Print a Talos cluster's talosconfig
    Talosconfig(talosconfig::TalosconfigArgs),
    /// Delete clusters, and wait until the deletion is complete
    Down(down::DownArgs),
    /// Drain and delete one machine, and wait for its replacement
    Replace(replace::ReplaceArgs),
    /// Pause the reconciliation of a cluster, including remediation
    Pause(pause::PauseArgs),
    /// Resume the reconciliation of a paused cluster
    Resume(pause::PauseArgs),
    /// Write the fleet's objects and Secrets to one encrypted file. It holds no workload data
    Backup(backup::BackupArgs),
    /// Restore a backup into a management cluster, and resume managing its machines
    Restore(restore::RestoreArgs),
    /// Move all clusters to another management cluster, without changing any machine
    Move(move_fleet::MoveArgs),
    /// Print a local machine's log
    Logs(machine::LogsArgs),
    /// Open a shell in a local machine
    Shell(machine::ShellArgs),
    /// Validate manifests offline
    Check(check::CheckArgs),
    /// Print the long help for a finding's code
    Explain(explain::ExplainArgs),
    /// Print a manifest for a new cluster
    New(new::NewArgs),
    /// Download the binaries that the embedded management cluster and local machines need
    Fetch(fetch::FetchArgs),
    /// Start, stop and inspect the embedded management cluster
    #[command(subcommand)]
    Plane(PlaneCommand),
    /// List and remove the local machines on this host
    #[command(subcommand)]
    Local(local::LocalCommand),
    /// Install or upgrade capyard in a Kubernetes cluster
    Install(install::InstallArgs),
    /// Remove capyard from a Kubernetes cluster that manages no clusters
    Uninstall(uninstall::UninstallArgs),
    /// Run the controllers against a Kubernetes cluster
    Manager(manager::RunManagerArgs),
    /// Print the CustomResourceDefinitions of all built-in kinds
    Crds(crds::CrdsArgs),
    /// Print the completions for a shell
    Completions(completions::CompletionsArgs),
    /// Print the manual page
    Man(man::ManArgs),
}

impl Command {
    pub(crate) async fn run(self, home: &Home) -> Result<ExitCode> {
        if home.remote.is_set()
            && matches!(
                self,
                Self::Plane(_) | Self::Local(_) | Self::Logs(_) | Self::Shell(_)
            )
        {
            let cause = "this command applies only to the embedded management cluster and the machines on this host";
            return Err(usage_error(cause, "omit --kubeconfig and --context"));
        }
        match self {
            Self::Status(command) => return command.run(home).await,
            Self::Doctor(command) => return command.run(home).await,
            Self::Plan(command) => return command.run(home).await,
            Self::Logs(command) => command.run(home).await?,
            Self::Shell(command) => command.run(home).await?,
            Self::Check(command) => return command.run(home),
            Self::Explain(command) => command.run()?,
            Self::New(command) => command.run(home)?,
            Self::Up(command) => command.run(home).await?,
            Self::Kubeconfig(command) => command.run(home).await?,
            Self::Talosconfig(command) => command.run(home).await?,
            Self::Down(command) => command.run(home).await?,
            Self::Replace(command) => command.run(home).await?,
            Self::Pause(command) => command.run(home, true).await?,
            Self::Resume(command) => command.run(home, false).await?,
            Self::Backup(command) => command.run(home).await?,
            Self::Restore(command) => command.run(home).await?,
            Self::Move(command) => command.run(home).await?,
            Self::Fetch(command) => command.run(home).await?,
            Self::Plane(command) => command.run(home).await?,
            Self::Local(command) => command.run(home).await?,
            Self::Install(command) => command.run(home).await?,
            Self::Uninstall(command) => command.run(home).await?,
            Self::Manager(command) => command.run(home).await?,
            Self::Crds(command) => command.run(home),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the fix to print after SIGINT, or `None` if the signal is the normal way to end the
    /// command.
    pub(crate) fn get_interrupt_fix(&self) -> Option<&'static str> {
        match self {
            Self::Manager(_) | Self::Shell(_) => None,
            Self::Plane(
                PlaneCommand::Start { foreground: true }
                | PlaneCommand::Supervise
                | PlaneCommand::BackUp,
            ) => None,
            Self::Plane(PlaneCommand::Logs { follow: true, .. })
            | Self::Logs(machine::LogsArgs { follow: true, .. })
            | Self::Status(status::StatusArgs { watch: true, .. }) => None,
            Self::Up(_)
            | Self::Down(_)
            | Self::Restore(_)
            | Self::Move(_)
            | Self::Install(_)
            | Self::Uninstall(_) => {
                Some("the operation may be incomplete; run the same command again to finish it")
            }
            _ => Some("run the command again"),
        }
    }
}
