//! A QEMU virtual machine with Debian, systemd and only cgroup v2.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::{CommandOutput, Sandbox, wait_for_with_timeout};

const PORT: u16 = 2222;
/// The read timeout while polling. QEMU accepts a forwarded connection even if the VM does not.
const POLL_TIMEOUT: Duration = Duration::from_secs(20);
const PACKAGES: &str = "systemd-sysv,udev,kmod,iproute2,socat,linux-image-amd64";
/// A systemd unit that serves a shell. 10.0.2.15 is the guest address in QEMU's user-mode network.
const SHELL_UNIT: &str = "
[Unit]
After=systemd-udev-settle.service
Wants=systemd-udev-settle.service
[Service]
ExecStartPre=ip link set eth0 up
ExecStartPre=ip address add 10.0.2.15/24 dev eth0
ExecStartPre=ip route add default via 10.0.2.2
ExecStart=socat -t 3600 TCP-LISTEN:2222,fork,reuseaddr EXEC:/bin/bash,stderr
";

/// The directory with the VM's disk image, kernel and initrd.
pub struct Disk(PathBuf);

impl Disk {
    /// Builds the image in `directory` unless it exists, which needs the network. It uses the
    /// host's Debian release, whose libraries the binary links to.
    pub fn build_in(directory: &Path) -> Self {
        let root = directory.join("root");
        let image = directory.join("disk");
        if !image.exists() {
            let _ = fs::remove_dir_all(directory);
            fs::create_dir_all(directory).unwrap();
            let release = CommandOutput::capture(
                Command::new("sh").args(["-c", ". /etc/os-release; echo $VERSION_CODENAME"]),
            )
            .assert_success();
            let sources = [
                "/etc/apt/sources.list.d/debian.sources",
                "/etc/apt/sources.list",
            ]
            .map(Path::new);
            let mut bootstrap = Command::new("mmdebstrap");
            bootstrap
                .args(["--variant=essential", "--include", PACKAGES, release.trim()])
                .arg(&root);
            CommandOutput::capture(
                bootstrap.args(sources.into_iter().filter(|path| path.exists())),
            )
            .assert_success();

            let units = root.join("etc/systemd/system");
            fs::write(units.join("shell.service"), SHELL_UNIT).unwrap();
            symlink(
                "../shell.service",
                units.join("multi-user.target.wants/shell.service"),
            )
            .unwrap();
            let partial = directory.join("partial");
            CommandOutput::capture(
                Command::new("mkfs.ext4")
                    .arg("-d")
                    .arg(&root)
                    .arg(&partial)
                    .arg("8G"),
            )
            .assert_success();
            fs::rename(partial, image).unwrap();
        }
        Self(directory.into())
    }
}

/// A running VM. It is killed on drop.
pub struct Vm {
    emulator: Child,
    shared: PathBuf,
}

impl Vm {
    /// Boots the VM in the sandbox's network, with the sandbox directory mounted read-only at the
    /// same path. Writes to `disk` are discarded.
    pub fn boot(Disk(disk): &Disk, sandbox: &Sandbox) -> Self {
        let disk = disk.display();
        let shared = sandbox.get_path("");
        let flags = [
            ("-m", "3G".into()),
            ("-smp", "2".into()),
            ("-cpu", "max".into()),
            ("-display", "none".into()),
            (
                "-serial",
                format!("file:{}", sandbox.get_path("console").display()),
            ),
            ("-kernel", format!("{disk}/root/vmlinuz")),
            ("-initrd", format!("{disk}/root/initrd.img")),
            (
                "-append",
                "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off".into(),
            ),
            (
                "-drive",
                format!("file={disk}/disk,format=raw,if=virtio,snapshot=on"),
            ),
            (
                "-nic",
                format!("user,model=virtio,hostfwd=tcp:127.0.0.1:{PORT}-:{PORT}"),
            ),
            (
                "-virtfs",
                format!(
                    "local,path={},mount_tag=shared,security_model=none,readonly=on,multidevs=remap",
                    shared.display()
                ),
            ),
        ];
        let mut emulator = Command::new("qemu-system-x86_64");
        emulator
            .args(
                flags
                    .iter()
                    .flat_map(|(flag, value): &(_, String)| [*flag, value]),
            )
            .stdin(Stdio::null());
        let vm = Self {
            emulator: emulator.spawn().unwrap(),
            shared,
        };
        vm.wait_for_boot();
        vm
    }

    /// Forces a reboot and waits for it to finish.
    pub fn reboot(&self) {
        self.run_script("touch /run/old");
        self.try_run_script("sync; systemctl reboot --force", POLL_TIMEOUT);
        self.wait_for_boot();
    }

    fn wait_for_boot(&self) {
        wait_for_with_timeout(Duration::from_mins(15), "the VM has booted", || {
            self.try_run_script("test ! -e /run/old", POLL_TIMEOUT)
                .filter(|output| output.status == 0)
        });
        let directory = self.shared.display();
        self.run_script(&format!(
            "mkdir -p {directory}; mount -t 9p -o trans=virtio,msize=512000,cache=loose shared {directory}"
        ));
    }

    /// Runs `script` in the VM, asserts that it succeeds, and returns its output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        self.try_run_script(script, Duration::from_mins(30))
            .unwrap()
            .assert_success()
    }

    fn try_run_script(&self, script: &str, timeout: Duration) -> Option<CommandOutput> {
        let mut stream = TcpStream::connect(("127.0.0.1", PORT)).ok()?;
        let mut output = String::new();
        stream.set_read_timeout(Some(timeout)).ok()?;
        writeln!(stream, "(set -e; {script}\n) </dev/null; echo \"exit $?\"").ok()?;
        stream
            .shutdown(Shutdown::Write)
            .and_then(|()| stream.read_to_string(&mut output))
            .ok()?;
        let (stdout, status) = output.rsplit_once("exit ")?;
        Some(CommandOutput {
            status: status.trim().parse().ok()?,
            stdout: stdout.into(),
            stderr: String::new(),
        })
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.emulator.kill().and_then(|()| self.emulator.wait());
    }
}
