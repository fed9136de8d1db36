//! Detection of host resources that local clusters leak.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;

use crate::wait_until;

const SYSCTLS: [&str; 7] = [
    "net/ipv4/ip_forward",
    "net/netfilter/nf_conntrack_max",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
];

/// A snapshot of the sandbox's links, routes, mounts, processes and stored machines, and of the
/// host's cgroups and sysctls.
pub struct HostState(BTreeSet<String>);

impl HostState {
    /// Takes a snapshot of the current state.
    pub fn take_snapshot() -> Self {
        let read =
            |path: &str| fs::read_to_string(Path::new("/proc").join(path)).unwrap_or_default();
        let read_column = |description: &str, path: &str, index: usize| {
            let line = |line: &str| {
                format!(
                    "{description} {}",
                    line.split_whitespace().nth(index).unwrap_or_default()
                )
            };
            read(path).lines().map(line).collect::<Vec<_>>()
        };
        let mut resources = BTreeSet::new();
        resources.extend(read_column("link", "thread-self/net/dev", 0));
        resources.extend(read_column("route", "thread-self/net/route", 1));
        resources.extend(read_column("mount", "thread-self/mounts", 1));
        resources.extend(
            read_column("module", "modules", 0)
                .into_iter()
                .filter(|module| module.contains("br_netfilter")),
        );
        resources.extend(
            SYSCTLS.map(|name| format!("sysctl {name}={}", read(&format!("sys/{name}")).trim())),
        );
        resources.extend(list_processes());
        let stored = ["machines", "networks"]
            .map(|kind| list_directories(&Path::new("/var/lib/capyard/local").join(kind)));
        resources.extend(
            stored
                .concat()
                .into_iter()
                .chain(list_cgroups(Path::new("/sys/fs/cgroup")))
                .map(|path| path.display().to_string()),
        );
        Self(resources)
    }

    /// Kills the processes that the sandbox and its machines have started since the snapshot.
    pub fn kill_new_processes(&self) {
        let list_new_processes = || {
            Vec::from_iter(
                list_processes()
                    .into_iter()
                    .filter(|process| !self.0.contains(process)),
            )
        };
        wait_until("all new processes have exited", || {
            let pids = list_new_processes().into_iter().filter_map(|process| {
                process
                    .strip_prefix("/proc/")?
                    .split(' ')
                    .next()?
                    .parse()
                    .ok()
            });
            pids.filter(|pid| kill(Pid::from_raw(*pid), SIGKILL).is_ok())
                .count()
                == 0
        });
    }

    /// Waits up to 60 s until every current resource is in the snapshot, and panics otherwise.
    #[track_caller]
    pub fn assert_restored(&self) {
        let list_added = || {
            Self::take_snapshot()
                .0
                .difference(&self.0)
                .cloned()
                .collect::<Vec<_>>()
        };
        let started_at = std::time::Instant::now();
        wait_until("the host state is restored", || {
            list_added().is_empty() || started_at.elapsed().as_secs() > 60
        });
        assert_eq!(list_added(), [""; 0], "host resources leaked");
    }
}

fn list_directories(parent: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

fn list_cgroups(root: &Path) -> Vec<PathBuf> {
    let is_managed = |path: &Path| {
        ["capyard-", "kubepods"]
            .iter()
            .any(|name| path.to_string_lossy().contains(name))
    };
    list_directories(root)
        .into_iter()
        .flat_map(|path| {
            if is_managed(&path) {
                vec![path]
            } else {
                list_cgroups(&path)
            }
        })
        .collect()
}

/// Lists the processes in the sandbox's mount namespace or in a local machine's cgroup.
fn list_processes() -> Vec<String> {
    let namespace = |process: &Path, kind: &str| fs::read_link(process.join("ns").join(kind)).ok();
    let current_thread = Path::new("/proc/thread-self");
    let describe = |process: PathBuf| {
        let is_inside = namespace(&process, "mnt")? == namespace(current_thread, "mnt")?;
        let is_managed = fs::read_to_string(process.join("cgroup"))
            .ok()?
            .contains("capyard-");
        let command = fs::read_to_string(process.join("cmdline"))
            .ok()?
            .replace('\0', " ");
        (is_inside || is_managed).then(|| format!("{} {command}", process.display()))
    };
    list_directories(Path::new("/proc"))
        .into_iter()
        .filter_map(describe)
        .collect()
}
