//! Manages a machine's cgroups. On v1 there is one in each hierarchy, below the helper's cgroup. On
//! v2 there is one, at the root.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::process::{Process, wait_until};
use super::store::{self, ignore_not_found};

pub(crate) const MOUNT_POINT: &str = "/sys/fs/cgroup";
const NAME_PREFIX: &str = "capyard-";
/// The controllers that the kubelet requires.
pub(crate) const REQUIRED_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    /// The hierarchy's mount point, which is the same on the host and in the machine.
    pub mount: PathBuf,
    /// The mount options of a v1 hierarchy, or `None` for v2.
    pub v1_options: Option<String>,
    pub path: PathBuf,
}

impl Cgroup {
    /// Returns whether this is the host's only hierarchy, rather than the v2 hierarchy of a hybrid
    /// setup.
    pub(crate) fn is_unified(&self) -> bool {
        self.mount == Path::new(MOUNT_POINT)
    }
}

/// Returns the cgroups of the machine `id`, without creating them.
pub(crate) fn plan_cgroups(id: &str) -> Result<Vec<Cgroup>> {
    let is_unified = Path::new(MOUNT_POINT).join("cgroup.controllers").exists();
    let mut cgroups = compute_layout(
        &fs::read_to_string("/proc/self/cgroup")?,
        is_unified,
        &format!("{NAME_PREFIX}{id}"),
    );
    cgroups.retain(|cgroup| cgroup.path.parent().is_some_and(Path::exists));
    Ok(cgroups)
}

fn compute_layout(process_cgroups: &str, is_unified: bool, name: &str) -> Vec<Cgroup> {
    // On v2, a cgroup that contains processes, as the helper's does, cannot enable controllers for
    // its children.
    if is_unified {
        return vec![Cgroup {
            mount: MOUNT_POINT.into(),
            v1_options: None,
            path: Path::new(MOUNT_POINT).join(name),
        }];
    }
    let parse_hierarchy = |line: &str| {
        let (controllers, parent_path) = line.split_once(':')?.1.split_once(':')?;
        let (directory, v1_options) = match controllers.strip_prefix("name=") {
            _ if controllers.is_empty() => ("unified", None),
            Some(name) => (name, Some(format!("none,{controllers}"))),
            None => (controllers, Some(controllers.into())),
        };
        let mount = Path::new(MOUNT_POINT).join(directory);
        Some(Cgroup {
            path: mount.join(parent_path.trim_start_matches('/')).join(name),
            mount,
            v1_options,
        })
    };
    process_cgroups
        .lines()
        .filter_map(parse_hierarchy)
        .collect()
}

pub(crate) fn create_cgroups(cgroups: &[Cgroup]) -> Result<()> {
    let _lock = store::acquire_lock("cgroups")?;
    for cgroup in cgroups {
        if cgroup.is_unified() {
            enable_controllers(&cgroup.mount, &store::ensure_changes_directory()?)?;
        }
        fs::create_dir_all(&cgroup.path)?;
        // A new v1 cpuset has no CPUs or memory nodes and rejects processes, so copy the parent's.
        if cgroup
            .v1_options
            .as_ref()
            .is_some_and(|options| options.contains("cpuset"))
        {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                fs::write(
                    cgroup.path.join(file),
                    fs::read(cgroup.path.with_file_name(file))?,
                )?;
            }
        }
    }
    Ok(())
}

/// Enables the required controllers for the children of `root`, and writes a marker file for each
/// one that was disabled.
fn enable_controllers(root: &Path, markers_directory: &Path) -> Result<()> {
    let subtree_control = root.join("cgroup.subtree_control");
    let enabled_controllers = fs::read_to_string(&subtree_control)?;
    let missing_controllers: Vec<_> = REQUIRED_CONTROLLERS
        .into_iter()
        .filter(|name| {
            !enabled_controllers
                .split_whitespace()
                .any(|enabled_name| enabled_name == *name)
        })
        .collect();
    for name in &missing_controllers {
        fs::write(markers_directory.join(format!("cgroup-{name}")), "")?;
    }
    if !missing_controllers.is_empty() {
        fs::write(
            subtree_control,
            format_controllers('+', missing_controllers),
        )
        .context("this host's kernel must provide the cpu, cpuset, memory and pids controllers")?;
    }
    Ok(())
}

/// Reverts [`enable_controllers`] once no machine's cgroup remains.
fn restore_controllers(root: &Path, markers_directory: &Path) -> Result<()> {
    if fs::read_dir(root)?
        .flatten()
        .any(|entry| entry.file_name().to_string_lossy().starts_with(NAME_PREFIX))
    {
        return Ok(());
    }
    for name in REQUIRED_CONTROLLERS {
        let marker_file = markers_directory.join(format!("cgroup-{name}"));
        if marker_file.exists() {
            // The kernel rejects the write if another cgroup now uses the controller, which must
            // then stay enabled.
            let _ = fs::write(
                root.join("cgroup.subtree_control"),
                format_controllers('-', [name]),
            );
            fs::remove_file(marker_file)?;
        }
    }
    Ok(())
}

/// Moves this process to the root cgroup, so that systemd does not kill it with the service or
/// session that started it.
pub(crate) fn leave_systemd_unit() {
    if Path::new("/run/systemd/system").exists() {
        let procs_files = ["", "systemd", "unified"]
            .map(|name| Path::new(MOUNT_POINT).join(name).join("cgroup.procs"));
        for procs_file in procs_files.iter().filter(|path| path.exists()) {
            // Ignore errors: a container's root cgroup may reject the move, and there is no
            // alternative.
            let _ = fs::write(procs_file, "0");
        }
    }
}

fn format_controllers<'a>(sign: char, controllers: impl IntoIterator<Item = &'a str>) -> String {
    controllers
        .into_iter()
        .map(|name| format!("{sign}{name}"))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Moves this process into the machine's cgroups.
pub(crate) fn join_cgroups(cgroups: &[Cgroup]) -> Result<()> {
    for Cgroup { path, .. } in cgroups {
        let leaf = Some(path.join("init"))
            .filter(|leaf| leaf.exists())
            .unwrap_or_else(|| path.clone());
        fs::write(leaf.join("cgroup.procs"), "0")?;
    }
    Ok(())
}

/// On v2, moves this process into a leaf cgroup and enables all controllers, so that the kubelet
/// can create child cgroups.
pub(crate) fn delegate_controllers(cgroups: &[Cgroup]) -> Result<()> {
    for cgroup in cgroups.iter().filter(|cgroup| cgroup.is_unified()) {
        fs::create_dir(cgroup.path.join("init"))?;
        join_cgroups(std::slice::from_ref(cgroup))?;
        let available_controllers = fs::read_to_string(cgroup.path.join("cgroup.controllers"))?;
        fs::write(
            cgroup.path.join("cgroup.subtree_control"),
            format_controllers('+', available_controllers.split_whitespace()),
        )?;
    }
    Ok(())
}

pub(crate) fn remove_cgroups(cgroups: &[Cgroup]) -> Result<()> {
    for cgroup in cgroups {
        wait_until(
            &format!("cgroup {} to become empty", cgroup.path.display()),
            || remove_tree(&cgroup.path),
        )?;
        if cgroup.is_unified() {
            let _lock = store::acquire_lock("cgroups")?;
            restore_controllers(&cgroup.mount, &store::ensure_changes_directory()?)?;
        }
    }
    Ok(())
}

/// Removes a cgroup subtree depth-first, killing any remaining process. Returns whether `path` was
/// removed.
fn remove_tree(path: &Path) -> Result<bool> {
    let Some(entries) = ignore_not_found(fs::read_dir(path))? else {
        return Ok(true);
    };
    for entry in entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
    {
        remove_tree(&entry.path())?;
    }
    let pids = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    for process in pids
        .lines()
        .filter_map(|pid| Process::from_pid(pid.parse().ok()?))
    {
        process.terminate(Signal::KILL)?;
    }
    Ok(fs::remove_dir(path).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn describe_layout(is_unified: bool) -> Vec<String> {
        let process_cgroups = "4:cpu,cpuacct:/user.slice\n2:name=systemd:/\n0::/init.scope\n";
        let cgroups = compute_layout(process_cgroups, is_unified, "m");
        cgroups
            .iter()
            .map(|cgroup| format!("{} {:?}", cgroup.path.display(), cgroup.v1_options))
            .collect()
    }

    #[test]
    fn v1_cgroups_are_below_helper_cgroup() {
        assert_eq!(
            describe_layout(false),
            [
                r#"/sys/fs/cgroup/cpu,cpuacct/user.slice/m Some("cpu,cpuacct")"#,
                r#"/sys/fs/cgroup/systemd/m Some("none,name=systemd")"#,
                "/sys/fs/cgroup/unified/init.scope/m None",
            ]
        );
    }

    #[test]
    fn v2_cgroup_is_at_root() {
        assert_eq!(describe_layout(true), ["/sys/fs/cgroup/m None"]);
    }

    #[test]
    fn disables_added_controllers_after_last_machine_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let markers_directory = tempfile::tempdir().unwrap();
        let subtree_control = root.path().join("cgroup.subtree_control");
        let machine = root.path().join("capyard-1");
        fs::write(&subtree_control, "memory pids\n").unwrap();
        enable_controllers(root.path(), markers_directory.path()).unwrap();
        fs::create_dir(&machine).unwrap();
        restore_controllers(root.path(), markers_directory.path()).unwrap();
        assert_eq!(
            fs::read_to_string(&subtree_control).unwrap(),
            "+cpu +cpuset"
        );
        fs::remove_dir(machine).unwrap();
        restore_controllers(root.path(), markers_directory.path()).unwrap();
        assert_eq!(
            fs::read_to_string(&subtree_control).unwrap(),
            "-cpuset",
            "the last of two writes"
        );
        assert_eq!(fs::read_dir(markers_directory.path()).unwrap().count(), 0);
    }
}
