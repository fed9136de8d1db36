//! Cluster API and its providers in one binary.

mod builtin;
mod codes;
mod commands;
mod error;
mod home;
mod input;
mod interrupt;
mod manager_args;
mod output;
mod passphrase;
mod remote;
mod render;
mod reporter;
mod root_helper;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::commands::Command;
use self::home::Home;
use self::remote::RemoteArgs;

/// The manager makes mostly small allocations, and spends a quarter of its CPU time in the system
/// allocator without this one.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Selects one arena for all threads and disables transparent huge pages. Each default multiplies
/// the resident memory of a small manager.
#[expect(
    unsafe_code,
    reason = "jemalloc reads this symbol as a pointer to a C string"
)]
#[unsafe(export_name = "malloc_conf")]
static ALLOCATOR_OPTIONS: &[u8; 20] = b"narenas:1,thp:never\0";

/// Creates, upgrades, remediates and deletes Kubernetes clusters from Cluster API manifests.
#[derive(Parser)]
#[command(
    name = "capyard",
    version,
    after_help = "Start with `capyard up`, which creates a cluster on this host."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    remote: RemoteArgs,
}

fn main() -> ExitCode {
    if let Some(result) = run_local_role().transpose() {
        return result.unwrap_or_else(|error| error::report_error(&error, &RemoteArgs::default()));
    }
    let Cli { command, remote } = Cli::parse();
    run_command(command, remote.clone())
        .unwrap_or_else(|error| error::report_error(&error, &remote))
}

/// Runs this process as a component of a local machine if its arguments request that, and otherwise
/// returns `None`.
fn run_local_role() -> Result<Option<ExitCode>> {
    #[cfg(target_os = "linux")]
    {
        // A process that is executed as /proc/self/exe would otherwise be named "exe".
        nix::sys::prctl::set_name(c"capyard")?;
        if let [_, command, arguments @ ..] = std::env::args_os().collect::<Vec<_>>().as_slice()
            && command == capyard_local::ROLE_COMMAND
        {
            return capyard_local::run_role(arguments).map(Some);
        }
    }
    Ok(None)
}

fn run_command(command: Command, remote: RemoteArgs) -> Result<ExitCode> {
    if let Some(fix) = command.get_interrupt_fix() {
        interrupt::exit_on_interrupt(fix, remote.clone())?;
    }
    // This fails only if a default provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // Reconcilers run one at a time, so additional worker threads mostly add wake-ups.
    let worker_count =
        std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(worker_count)
        .enable_all()
        .build()?;
    runtime.block_on(command.run(&Home::from_env(remote)?))
}
