//! Creates, enters and destroys a machine's namespaces.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::Signal;

use crate::guest;
use crate::host::netlink::run_in_namespace;
use crate::system::command::{build_isolated_command, build_role_command};
use crate::system::process::{Process, start_daemon};
use crate::system::{BootPlan, cgroup, store};

/// The mount namespace is last, because entering it hides the other namespaces' files in `/proc`.
const NAMESPACES: [(&str, CloneFlags); 6] = [
    ("cgroup", CloneFlags::CLONE_NEWCGROUP),
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("net", CloneFlags::CLONE_NEWNET),
    ("pid", CloneFlags::CLONE_NEWPID),
    ("mnt", CloneFlags::CLONE_NEWNS),
];

/// Starts the init process of the machine in `directory`.
pub(super) fn start_machine(directory: &Path, plan: &BootPlan) -> Result<Process> {
    store::write_json(&directory.join("boot.json"), plan)?;
    cgroup::create_cgroups(&plan.cgroups)?;
    // Remove the previous boot's record, so that the wait below sees only the new one.
    store::ignore_not_found(fs_err::remove_file(directory.join("process.json")))?;
    start_daemon(
        build_role_command("boot").arg(directory),
        &directory.join("log"),
    )?;
    let is_recorded = || directory.join("process.json").exists();
    crate::system::process::wait_until("the machine's init process", || Ok(is_recorded()))?;
    let process = Process::load_running_process(directory)?
        .context("the machine's init process exited immediately")?;
    run_in_namespace(&process.open_namespace("net")?, async |machine| {
        machine.set_link_up("lo", None).await
    })?;
    Ok(process)
}

/// Kills the init process and removes the cgroups. The kernel then removes all other processes,
/// mounts, links and firewall rules of the machine.
pub(super) fn stop_machine(directory: &Path) -> Result<()> {
    if let Some(process) = Process::load_running_process(directory)? {
        process.terminate(Signal::KILL)?;
    }
    store::read_json::<BootPlan>(&directory.join("boot.json"))?
        .map_or(Ok(()), |plan| cgroup::remove_cgroups(&plan.cgroups))
}

/// Returns a command that runs `arguments` inside the machine.
pub(super) fn build_enter_command(directory: &Path, arguments: &[&str]) -> Command {
    let mut command = build_role_command("enter");
    command.arg(directory).args(arguments);
    command
}

/// Runs the `boot` role. It joins the cgroups before `unshare`, so that they become the root of the
/// cgroup namespace.
pub(crate) fn boot_machine(directory: &Path) -> Result<()> {
    nix::unistd::setsid()?;
    let plan = BootPlan::load(directory)?;
    cgroup::join_cgroups(&plan.cgroups)?;
    // The init process creates the mount namespace itself. Otherwise its `pivot_root` would also
    // affect this process.
    unshare(
        NAMESPACES
            .into_iter()
            .map(|(_, flag)| flag)
            .collect::<CloneFlags>()
            - CloneFlags::CLONE_NEWNS,
    )
    .context("cannot create namespaces; if capyard runs in a container, it must be privileged")?;
    cgroup::delegate_controllers(&plan.cgroups)?;
    Process::save_pid(
        build_role_command("init").arg(directory).spawn()?.id(),
        directory,
    )
}

/// Runs the `enter` role, which executes `command` in the machine's cgroups and namespaces.
pub(crate) fn enter_machine(directory: &Path, command: &[OsString]) -> Result<ExitCode> {
    let [program, arguments @ ..] = command else {
        bail!("the `command` argument is empty")
    };
    let machine =
        Process::load_running_process(directory)?.context("the machine is not running")?;
    cgroup::join_cgroups(&BootPlan::load(directory)?.cgroups)?;
    let namespaces = NAMESPACES
        .into_iter()
        .map(|(kind, flag)| Ok((machine.open_namespace(kind)?, flag)))
        .collect::<Result<Vec<_>>>()?;
    for (namespace, flag) in namespaces {
        setns(namespace, flag)?;
    }
    guest::restrict_privileges()?;
    let status = build_isolated_command(program)
        .args(arguments)
        .status()
        .with_context(|| format!("cannot run {}", program.display()))?;
    Ok(status
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}
