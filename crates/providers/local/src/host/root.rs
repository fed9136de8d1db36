//! Builds a machine's root file system. From the host it takes only programs, libraries and a few
//! non-sensitive files in `/etc`.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::Result;
use fs_err as fs;
use nix::sys::stat::{Mode, SFlag, mknod};

use crate::guest::IMAGE_FILES;
use crate::system::command::{build_isolated_command, run_command};
use crate::system::{BootPlan, cgroup, store};

/// The directory of an image whose content is copied to the root of each machine.
pub(super) const VERSIONED_FILES_DIRECTORY: &str = "files";
const SYSTEM_DIRECTORIES: [&str; 5] = ["usr", "bin", "sbin", "lib", "lib64"];
const COPIED_ETC_PATHS: [&str; 10] = [
    "alternatives",
    "ca-certificates",
    "localtime",
    "login.defs",
    "os-release",
    "pki/ca-trust",
    "pki/tls/certs",
    "protocols",
    "services",
    "ssl/certs",
];
const EMPTY_DIRECTORIES: [&str; 13] = [
    "dev",
    "etc/kubernetes/manifests",
    "home",
    "mnt",
    "opt",
    "proc",
    "root",
    "run",
    "srv",
    "sys",
    "tmp",
    "var/lib",
    "var/log",
];

/// Creates `root/` in `directory` for a machine that runs `image`, with `private_directory` hidden,
/// and returns its boot plan.
pub(super) fn prepare_root(
    directory: &Path,
    id: &str,
    hostname: &str,
    image: &Path,
    private_directory: Option<&Path>,
) -> Result<BootPlan> {
    let root = directory.join("root");
    for name in EMPTY_DIRECTORIES {
        fs::create_dir_all(root.join(name))?;
    }
    fs::create_dir(root.join("var/tmp"))?;
    fs::set_permissions(root.join("var/tmp"), PermissionsExt::from_mode(0o1777))?;
    symlink("../run", root.join("var/run"))?;

    let mut overlays = Vec::new();
    for name in SYSTEM_DIRECTORIES {
        let host_path = Path::new("/").join(name);
        match fs::read_link(&host_path) {
            Ok(target) => symlink(target, root.join(name))?,
            Err(_) if host_path.is_dir() => overlays.push((host_path, name.to_owned())),
            Err(_) => {}
        }
    }
    if let Some(private_directory) =
        private_directory.and_then(|private_directory| private_directory.canonicalize().ok())
    {
        for (lower, target) in &overlays {
            create_whiteout(
                &private_directory,
                lower,
                &BootPlan::layers_directory(directory, target),
            )?;
        }
    }
    overlays.extend([
        (image.join("local"), "usr/local".into()),
        (image.join("cni"), "opt/cni/bin".into()),
    ]);

    // kubeadm's preflight reads the kernel's configuration.
    let kernel_config = format!(
        "/boot/config-{}",
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim()
    );
    let copied_paths = COPIED_ETC_PATHS
        .iter()
        .map(|name| format!("/etc/{name}"))
        .chain([kernel_config])
        .filter(|path| Path::new(path).exists());
    run_command(
        build_isolated_command("cp")
            .args(["--archive", "--parents"])
            .args(copied_paths)
            .arg(&root),
    )?;
    for (path, content) in IMAGE_FILES {
        store::write_file(&root.join(path), content, 0o644)?;
    }
    run_command(
        build_isolated_command("cp")
            .args(["--recursive", "--no-target-directory"])
            .arg(image.join(VERSIONED_FILES_DIRECTORY))
            .arg(&root),
    )?;
    store::write_file(&root.join("etc/hostname"), format!("{hostname}\n"), 0o644)?;
    store::write_file(&root.join("etc/machine-id"), format!("{id:0>32}\n"), 0o444)?;
    Ok(BootPlan {
        hostname: hostname.into(),
        overlays,
        cgroups: cgroup::plan_cgroups(id)?,
    })
}

/// Hides `private_directory` with an overlayfs whiteout if it is below `lower`. Unlike a mount, a
/// whiteout cannot be unmounted.
fn create_whiteout(private_directory: &Path, lower: &Path, layers: &Path) -> Result<()> {
    if let Ok(relative_path) = private_directory.strip_prefix(lower) {
        let whiteout = layers.join("upper").join(relative_path);
        fs::create_dir_all(whiteout.parent().unwrap_or(layers))?;
        mknod(&whiteout, SFlag::S_IFCHR, Mode::empty(), 0)?;
    }
    Ok(())
}
