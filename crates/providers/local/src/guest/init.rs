//! A machine's init process (PID 1).

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::wait::wait;

use super::{
    BOOTSTRAP_RESULT_PATH, METADATA_PATH, RESTART_PENDING_PATH, mounts, restrict_privileges,
};
use crate::system::BootPlan;
use crate::system::command::{build_isolated_command, build_role_command, run_command};
use crate::system::process::notify_ready;

/// Runs the `init` role: enters the machine's root, starts the boot, and reaps orphaned processes.
pub(crate) fn run_init(directory: &Path) -> Result<()> {
    let plan = BootPlan::load(directory)?;
    nix::unistd::sethostname(&plan.hostname)?;
    mounts::enter_root(directory, &plan)?;
    restrict_privileges()?;
    run_command(&mut build_isolated_command("ldconfig"))?;
    notify_ready()?;

    let root = Path::new("/");
    while !root.join(METADATA_PATH).exists() || root.join(RESTART_PENDING_PATH).exists() {
        // Reap orphans while waiting, because the machine that builds an image never receives
        // metadata.
        let _ = nix::sys::wait::waitpid(None, Some(nix::sys::wait::WaitPidFlag::WNOHANG));
        thread::sleep(Duration::from_millis(20));
    }
    build_role_command(if root.join(BOOTSTRAP_RESULT_PATH).exists() {
        "restart"
    } else {
        "first-boot"
    })
    .spawn()?;
    loop {
        if wait().is_err() {
            thread::sleep(Duration::from_secs(1));
        }
    }
}
