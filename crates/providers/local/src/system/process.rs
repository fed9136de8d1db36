//! Starts, records and terminates daemon processes, which outlive their parent.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use capyard_findings::ErrorLine;
use fs_err as fs;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use super::store;

/// Identifies a process. PIDs are reused, so the identity includes the start time and the boot ID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub pid: i32,
    /// In clock ticks since boot.
    #[serde(rename = "started")]
    start_time: u64,
    #[serde(rename = "boot")]
    boot_id: String,
}

impl Process {
    /// Returns the process with `pid`, or `None` if it has exited.
    pub(crate) fn from_pid(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .ok()?
            .trim()
            .into();
        // An exited main thread has state `Z` while other threads still run, so also check the
        // thread count.
        let has_exited = *fields.first()? == "Z" && *fields.get(17)? == "1";
        (!has_exited).then_some(Self {
            pid,
            start_time: fields.get(19)?.parse().ok()?,
            boot_id,
        })
    }

    /// Reads `process.json` in `directory`. Returns `None` unless that process is still running.
    pub(crate) fn load_running_process(directory: &Path) -> Result<Option<Self>> {
        Ok(store::read_json::<Self>(&directory.join("process.json"))?.filter(Self::is_running))
    }

    /// Writes the identity of `pid` to `process.json` in `directory`.
    pub(crate) fn save_pid(pid: u32, directory: &Path) -> Result<()> {
        store::write_json(
            &directory.join("process.json"),
            &Self::from_pid(pid.try_into()?).context("the process exited immediately")?,
        )
    }

    pub(crate) fn is_running(&self) -> bool {
        Self::from_pid(self.pid).as_ref() == Some(self)
    }

    pub(crate) fn open_namespace(&self, kind: &str) -> Result<std::fs::File> {
        Ok(fs::File::open(format!("/proc/{}/ns/{kind}", self.pid))?.into_file())
    }

    /// Sends `signal` and waits until the process has exited.
    pub(crate) fn terminate(&self, signal: Signal) -> Result<()> {
        // Open the pidfd before checking the identity, so that the signal cannot reach a process
        // that reuses the PID.
        let pidfd =
            Pid::from_raw(self.pid).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        if let Some(pidfd) = pidfd.filter(|_| self.is_running()) {
            let _ = pidfd_send_signal(pidfd, signal);
        }
        wait_until(&format!("process {} to exit", self.pid), || {
            Ok(!self.is_running())
        })
    }
}

/// Polls `is_done` every 20 ms, for up to 45 s.
pub(crate) fn wait_until(
    description: &str,
    mut is_done: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let started_at = Instant::now();
    while !is_done()? {
        ensure!(
            started_at.elapsed() < Duration::from_secs(45),
            "timed out waiting for {description}"
        );
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Spawns `command` and waits until it calls [`notify_ready`]. If it exits first, the error is the
/// last line of its log.
pub(crate) fn start_daemon(command: &mut Command, log_path: &Path) -> Result<()> {
    let stderr_file = fs::OpenOptions::new()
        .create(true)
        .append(true)
        .open(log_path)?
        .into_file();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(stderr_file)
        .spawn()?;
    let mut line = String::new();
    BufReader::new(
        child
            .stdout
            .take()
            .context("the child process has no stdout pipe")?,
    )
    .read_line(&mut line)?;
    thread::spawn(move || child.wait());
    if line.is_empty() {
        let log = fs::read_to_string(log_path)?;
        let last_line = log
            .lines()
            .last()
            .unwrap_or("a daemon process exited without an error message");
        let message = ErrorLine::decode(last_line).map_or(last_line, |error| error.0);
        bail!("{message}");
    }
    Ok(())
}

/// Signals readiness to [`start_daemon`], and closes the pipe by redirecting stdout to stderr.
pub(crate) fn notify_ready() -> Result<()> {
    nix::unistd::write(std::io::stdout(), b"ready\n")?;
    Ok(nix::unistd::dup2_stdout(std::io::stderr())?)
}
