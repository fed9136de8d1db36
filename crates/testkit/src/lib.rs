//! The end-to-end test harness, and the code that the fakes share. It runs the capyard binary and
//! real external programs in isolated network and mount namespaces.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod api_server;
mod balancer;
mod faulty_server;
pub mod fuzz;
mod host;
pub mod http_server;
mod image;
mod kubectl;
mod leaks;
mod local;
pub mod node;
mod python;
mod replica;
mod sandbox;
mod tools;
pub mod vm;

use std::time::{Duration, Instant};

pub use self::api_server::ApiServer;
pub use self::balancer::run_load_balancer;
pub use self::faulty_server::ResponseFault;
pub use self::host::HostState;
pub use self::image::BUSYBOX;
pub use self::kubectl::Kubectl;
pub use self::local::LocalMachines;
pub use self::python::Python;
pub use self::replica::{Replica, WebhookService};
pub use self::sandbox::{CommandOutput, Sandbox};
pub use self::tools::Tools;

/// A task that is aborted on drop.
pub struct TaskGuard(tokio::task::AbortHandle);

impl TaskGuard {
    /// Spawns `future` on the current Tokio runtime.
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future).abort_handle())
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Calls `poll` until it returns a value. The 300 s timeout only detects a hang; it is not a
/// performance assertion.
#[track_caller]
pub fn wait_for<T>(description: &str, poll: impl FnMut() -> Option<T>) -> T {
    wait_for_with_timeout(Duration::from_secs(300), description, poll)
}

/// Calls `poll` every 300 ms until it returns a value. Panics with `description` after `timeout`.
#[track_caller]
pub fn wait_for_with_timeout<T>(
    timeout: Duration,
    description: &str,
    mut poll: impl FnMut() -> Option<T>,
) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            Instant::now() < deadline,
            "timed out after {timeout:?} waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(300));
    }
}

/// Polls until `condition` returns true. Panics with `description` after 300 s.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for(description, || condition().then_some(()));
}
