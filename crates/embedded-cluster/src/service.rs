//! The processes of the management cluster.

use std::fmt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A process of the management cluster. The variants are in start order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    /// The parent process, which restarts the others.
    Supervisor,
    /// The single etcd member.
    Etcd,
    /// The API server.
    KubeApiserver,
    /// Runs only the garbage collector, namespace and role aggregation controllers.
    KubeControllerManager,
    /// capyard's controllers and webhook.
    Manager,
}

impl Service {
    /// Every service, in start order.
    pub const ALL: [Self; 5] = [
        Self::Supervisor,
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::Manager,
    ];

    /// Returns the name that is used in log file names and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Supervisor => "supervisor",
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Manager => "manager",
        }
    }

    /// Returns the delay between SIGTERM and SIGKILL. Only etcd has state to flush.
    pub(crate) fn grace_period(self) -> Duration {
        if self == Self::Etcd {
            Duration::from_secs(10)
        } else {
            Duration::ZERO
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Returns a command that runs the current executable. On Linux it runs the same build even if the
/// file has since been replaced.
pub fn build_current_exe_command() -> std::io::Result<Command> {
    let program = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let mut command = Command::new(program);
    command.arg0("capyard");
    Ok(command)
}
