//! Creates a machine's mounts. They exist only in its mount namespace, and are removed with it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err as fs;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::{Mode, SFlag, makedev, mknod, umask};
use nix::unistd::{chdir, pivot_root};

use crate::system::{BootPlan, cgroup, store};

/// The kubelet exits unless these sysctls have these values. They are host-wide, so regular files
/// are bind-mounted over them.
const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];
const DEVICES: [(&str, u64, u64); 6] = [
    ("null", 1, 3),
    ("zero", 1, 5),
    ("full", 1, 7),
    ("random", 1, 8),
    ("urandom", 1, 9),
    ("tty", 5, 0),
];
/// Symbolic links in `/dev`. `kmsg` points to `null`, because the kubelet must open it and the real
/// device belongs to the host.
const DEVICE_LINKS: [(&str, &str); 6] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "fd/0"),
    ("stdout", "fd/1"),
    ("stderr", "fd/2"),
    ("kmsg", "null"),
];

/// Creates a mount namespace, mounts the machine's file systems and calls `pivot_root`.
pub(super) fn enter_root(directory: &Path, plan: &BootPlan) -> Result<()> {
    let root = RootFilesystem(directory.join("root"));
    unshare(CloneFlags::CLONE_NEWNS).context("cannot create a mount namespace")?;
    change_mount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE)?;
    bind_mount(&root.0, &root.0)?;
    for (lower, target) in &plan.overlays {
        let layers = BootPlan::layers_directory(directory, target);
        let upper_directory = layers.join("upper");
        let work_directory = layers.join("work");
        fs::create_dir_all(&upper_directory)?;
        fs::create_dir_all(&work_directory)?;
        let options = format!(
            "lowerdir={},upperdir={},workdir={}",
            lower.display(),
            upper_directory.display(),
            work_directory.display()
        );
        root.mount("overlay", target, &options).context(
            "/var/lib/capyard must not itself be on an overlay; in a container, mount a volume at that path",
        )?;
    }
    root.mount("tmpfs", "run", "mode=755")?;
    root.mount("tmpfs", "tmp", "mode=1777")?;
    root.mount_proc()?;
    root.mount_sys(&plan.cgroups)?;
    root.mount_dev()?;

    chdir(&root.0)?;
    pivot_root(".", ".").context("cannot change to the machine's root directory")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    chdir("/")?;
    // The kubelet needs shared mounts. Set this last, because `pivot_root` rejects them.
    change_mount(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_SHARED)
}

struct RootFilesystem(PathBuf);

impl RootFilesystem {
    fn mount(&self, filesystem_type: &str, target: &str, options: &str) -> Result<()> {
        let mount_point = self.0.join(target);
        fs::create_dir_all(&mount_point)?;
        nix::mount::mount(
            Some(filesystem_type),
            &mount_point,
            Some(filesystem_type),
            MsFlags::empty(),
            Some(options),
        )
        .with_context(|| format!("cannot mount {filesystem_type} on /{target}"))
    }

    /// Mounts `/proc`. Only the `net` sysctls are writable, because only they are namespaced.
    fn mount_proc(&self) -> Result<()> {
        self.mount("proc", "proc", "")?;
        let sysctls = self.0.join("proc/sys");
        let fake_sysctls = self.0.join("run/sysctl");
        for path in ["sys", "sysrq-trigger", "irq"]
            .map(|name| self.0.join("proc").join(name))
            .iter()
            .filter(|path| path.exists())
        {
            bind_mount(path, path)?;
            make_read_only(path)?;
        }
        // Any mount of `/proc/sys/net` shows the network namespace of the process that reads it.
        bind_mount(&sysctls.join("net"), &sysctls.join("net"))?;
        change_mount(&sysctls.join("net"), MsFlags::MS_BIND | MsFlags::MS_REMOUNT)?;
        for (name, value) in KUBELET_SYSCTLS
            .into_iter()
            .filter(|(name, _)| sysctls.join(name).exists())
        {
            store::write_file(&fake_sysctls.join(name), format!("{value}\n"), 0o644)?;
            bind_mount(&fake_sysctls.join(name), &sysctls.join(name))?;
        }
        Ok(())
    }

    /// Mounts `/sys` and the cgroup hierarchies. The cgroup namespace limits each hierarchy to the
    /// machine's subtree.
    fn mount_sys(&self, cgroups: &[cgroup::Cgroup]) -> Result<()> {
        self.mount("sysfs", "sys", "")?;
        make_read_only(&self.0.join("sys"))?;
        if !cgroups.iter().any(cgroup::Cgroup::is_unified) {
            self.mount(
                "tmpfs",
                cgroup::MOUNT_POINT.trim_start_matches('/'),
                "mode=755",
            )?;
        }
        for cgroup::Cgroup {
            mount, v1_options, ..
        } in cgroups
        {
            let target = mount.strip_prefix("/")?.to_string_lossy();
            self.mount(
                if v1_options.is_some() {
                    "cgroup"
                } else {
                    "cgroup2"
                },
                &target,
                v1_options.as_deref().unwrap_or_default(),
            )?;
        }
        Ok(())
    }

    fn mount_dev(&self) -> Result<()> {
        self.mount("tmpfs", "dev", "mode=755")?;
        self.mount("tmpfs", "dev/shm", "mode=1777")?;
        self.mount("devpts", "dev/pts", "newinstance,ptmxmode=0666")?;
        let dev = self.0.join("dev");
        let previous_umask = umask(Mode::empty());
        for (name, major, minor) in DEVICES {
            mknod(
                &dev.join(name),
                SFlag::S_IFCHR,
                Mode::from_bits_truncate(0o666),
                makedev(major, minor),
            )?;
        }
        umask(previous_umask);
        for (name, target) in DEVICE_LINKS {
            symlink(target, dev.join(name))?;
        }
        Ok(())
    }
}

fn bind_mount(source: &Path, target: &Path) -> Result<()> {
    nix::mount::mount(
        Some(source),
        target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("cannot bind-mount {}", target.display()))
}

fn make_read_only(path: &Path) -> Result<()> {
    change_mount(
        path,
        MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY,
    )
}

fn change_mount(path: &Path, flags: MsFlags) -> Result<()> {
    nix::mount::mount(None::<&str>, path, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot set the mount flags {flags:?} on {}", path.display()))
}
