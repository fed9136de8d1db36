//! Waits for a machine's containerd to start.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::command::run_command;

const START_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// Waits until containerd responds to `ctr`, a command that `build_ctr_command` returns. It is
/// retried, because it fails immediately on a socket that is not yet listening, and from containerd
/// 2 on also on a missing one.
pub(crate) fn wait_for_containerd(build_ctr_command: impl Fn() -> Command) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        match run_command(build_ctr_command().args(["--connect-timeout", "30s", "version"])) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(RETRY_INTERVAL),
            result => return result.map(drop),
        }
    }
}
