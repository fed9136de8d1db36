//! `doctor` checks of the host requirements for local machines. They do not need root.

use std::fs::read_to_string;
use std::path::Path;

use capyard_api::Resource;
use capyard_api::contract::ContractObject;
use capyard_findings::{Blocker, Failure};
use capyard_kube_client::KubeClient;
use capyard_runtime::{CheckResult, Diagnostics};
use futures::future::BoxFuture;

use crate::api::LocalCluster;
use crate::client;
use crate::codes::{HELPER_NOT_RUNNING, HOST_REFUSED, HOST_SHORT};
use crate::protocol::{NetworkListing, Request};
use crate::system::cgroup::{MOUNT_POINT, REQUIRED_CONTROLLERS};

const GIB: u64 = 1 << 30;

pub(crate) struct HostDiagnostics;

impl Diagnostics for HostDiagnostics {
    fn check_host(&self) -> BoxFuture<'_, Vec<CheckResult>> {
        Box::pin(async {
            vec![
                CheckResult::required("root", check_root_access()),
                CheckResult::required("cgroups", check_cgroups()),
                CheckResult::required("overlayfs", check_overlayfs()),
                CheckResult::optional("memory", check_free_space(get_free_memory(), GIB, "memory")),
                CheckResult::optional(
                    "disk",
                    check_free_space(get_free_disk_space(), 3 * GIB, "/var/lib"),
                ),
            ]
        })
    }

    /// Checks that the helper responds. It authenticates by the socket's peer credentials, so there
    /// is no Secret to check.
    fn check_credentials<'a>(
        &'a self,
        _: &'a KubeClient,
        infrastructure: &'a ContractObject,
    ) -> BoxFuture<'a, Option<CheckResult>> {
        Box::pin(async {
            if infrastructure.kind.name != LocalCluster::KIND.name {
                return None;
            }
            let result = client::send_request::<Vec<NetworkListing>>(&Request::List)
                .await
                .map_err(|error| match error.into_failure() {
                    Failure::Blocked(blocker) => blocker,
                    Failure::Transient(cause) => {
                        Blocker::new(HELPER_NOT_RUNNING, cause, "run `capyard local start`")
                    }
                });
            Some(CheckResult::required(
                "provider",
                result.map(|_| "the root helper responds".into()),
            ))
        })
    }
}

fn read_proc_field(path: &str, name: &str) -> Option<String> {
    let text = read_to_string(path).ok()?;
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix(name))?
            .split_whitespace()
            .next()?
            .into(),
    )
}

fn check_root_access() -> Result<String, Blocker> {
    /// `CAP_NET_ADMIN` and `CAP_SYS_ADMIN`.
    const REQUIRED_CAPABILITIES: u64 = 1 << 12 | 1 << 21;
    let bounding_set = read_proc_field("/proc/self/status", "CapBnd:")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    let has_sudo = || {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .any(|directory| directory.join("sudo").exists())
    };
    if bounding_set.is_some_and(|mask| mask & REQUIRED_CAPABILITIES != REQUIRED_CAPABILITIES) {
        let cause = "local machines require namespaces, and the capability bounding set lacks CAP_SYS_ADMIN or CAP_NET_ADMIN";
        Err(Blocker::new(
            HOST_REFUSED,
            cause,
            "run capyard on the host itself, or in a privileged container",
        ))
    } else if nix::unistd::geteuid().is_root() {
        Ok("the current user is root".into())
    } else if has_sudo() {
        Ok("is available through sudo".into())
    } else {
        Err(Blocker::new(
            HOST_REFUSED,
            "local machines require root, and sudo is not in PATH",
            "install sudo, or run capyard as root",
        ))
    }
}

fn check_cgroups() -> Result<String, Blocker> {
    let (version, available_controllers) =
        match read_to_string(Path::new(MOUNT_POINT).join("cgroup.controllers")) {
            Ok(available_controllers) => (2, available_controllers),
            Err(_) => (1, read_to_string("/proc/self/cgroup").unwrap_or_default()),
        };
    match REQUIRED_CONTROLLERS.iter().find(|name| {
        !available_controllers
            .split([' ', ',', ':', '\n'])
            .any(|controller| controller == **name)
    }) {
        None => Ok(format!(
            "v{version}, with {}",
            REQUIRED_CONTROLLERS.join(", ")
        )),
        Some(name) => {
            let cause = format!(
                "this host's kernel does not provide the cgroup controller {name}, which the kubelet requires"
            );
            Err(Blocker::new(
                HOST_REFUSED,
                cause,
                format!("add cgroup_enable={name} to the kernel's command line"),
            ))
        }
    }
}

fn check_overlayfs() -> Result<String, Blocker> {
    let release = read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let module_lists = [
        "/proc/filesystems".into(),
        format!("/lib/modules/{}/modules.dep", release.trim()),
    ];
    if module_lists
        .iter()
        .any(|path| read_to_string(path).is_ok_and(|text| text.contains("overlay")))
    {
        return Ok("is in the kernel".into());
    }
    Err(Blocker::new(
        HOST_REFUSED,
        "this host's kernel has no overlayfs",
        "install the kernel's modules, or reboot if the kernel was upgraded",
    ))
}

fn get_free_memory() -> Option<u64> {
    Some(
        read_proc_field("/proc/meminfo", "MemAvailable:")?
            .parse::<u64>()
            .ok()?
            << 10,
    )
}

fn get_free_disk_space() -> Option<u64> {
    rustix::fs::statvfs("/var/lib")
        .ok()
        .map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize))
}

fn check_free_space(
    free_bytes: Option<u64>,
    required_bytes: u64,
    resource: &str,
) -> Result<String, Blocker> {
    match free_bytes {
        Some(free_bytes) if free_bytes < required_bytes => {
            let cause = format!(
                "{} MiB of {resource} are free, and another local machine may need {} MiB",
                free_bytes >> 20,
                required_bytes >> 20
            );
            Err(Blocker::new(
                HOST_SHORT,
                cause,
                format!("free space in {resource}, or run fewer machines"),
            ))
        }
        Some(free_bytes) => Ok(format!("{} GiB free", free_bytes / GIB)),
        None => Ok("cannot be measured".into()),
    }
}
