//! Builds and runs child processes with a fixed environment.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::ROLE_COMMAND;

/// The `PATH` of every process that the provider starts.
pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Returns a command that re-executes this binary in the role `name`. `/proc/self/exe` also works
/// inside a machine, and after the file has been replaced.
pub(crate) fn build_role_command(name: &str) -> Command {
    let mut command = build_isolated_command("/proc/self/exe");
    command
        .arg0("capyard")
        .args([ROLE_COMMAND, name])
        .current_dir("/");
    command
}

/// Returns a command that inherits no environment variables, such as the caller's proxy settings.
pub(crate) fn build_isolated_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).env("HOME", "/root");
    command
}

/// Runs `command` to completion and returns its stdout. A non-zero exit status is an error.
pub(crate) fn run_command(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program())
        .file_name()
        .unwrap_or_default()
        .display()
        .to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {name}"))?;
    if !output.status.success() {
        bail!(
            "{name} failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
