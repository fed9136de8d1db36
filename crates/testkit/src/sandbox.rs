//! An isolated host environment for one test.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use capyard_api::json::iter_items;
use capyard_binary_cache::Program;
use capyard_embedded_cluster::EmbeddedCluster;
use capyard_kube_client::{KubeClient, KubeconfigSource};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::pty::{OpenptyResult, openpty};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::leaks::LeakDetector;
use crate::{Kubectl, Tools, image};

const STORE_DIRECTORY: &str = "/var/lib/capyard";
const NONE: Option<&str> = None;

/// Moves the calling thread and its child processes into new network and mount namespaces. These
/// have loopback, no default route, a private resolver and a separate store of local machines.
///
/// On drop, it fails the test if a secret appeared in a log, status, Event, diagnostic bundle or
/// command output.
pub struct Sandbox {
    binary: PathBuf,
    cache: PathBuf,
    /// The external programs.
    pub tools: Tools,
    /// Environment variables for every later capyard command.
    pub variables: Vec<(&'static str, String)>,
    pub(crate) leaks: LeakDetector,
    runtime: Runtime,
    directory: TempDir,
    /// Serialises the tests with real nodes, because two cores can run only one at a time.
    node_test_lock: Option<File>,
}

/// The exit status and output of a finished command.
#[derive(Debug)]
pub struct CommandOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    /// Runs `command` to completion. Panics if it cannot be started.
    pub fn capture(command: &mut Command) -> Self {
        command
            .output()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"))
            .into()
    }

    /// Asserts that the exit status is 0, and returns stdout.
    #[track_caller]
    pub fn assert_success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Parses stdout as JSON, and panics if that fails.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        // Follow the shell convention: 128 plus the signal number.
        let status = output
            .status
            .code()
            .unwrap_or_else(|| 128 + output.status.signal().unwrap());
        Self {
            status,
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// The format used in snapshots.
impl std::fmt::Display for CommandOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "exit {}\n--- stdout\n{}--- stderr\n{}",
            self.status, self.stdout, self.stderr
        )
    }
}

impl Sandbox {
    /// Fetches the external programs and enters the namespaces. `binary` is the path of capyard.
    /// Requires root.
    pub fn new(binary: &str) -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "these tests make namespaces, so run them with scripts/test"
        );
        let tools = Tools::fetch();
        CommandOutput::capture(
            Command::new(binary)
                .arg("fetch")
                .env("CAPYARD_CACHE", &tools.programs.cache_directory),
        )
        .assert_success();

        let directory = tempfile::tempdir().unwrap();
        enter_namespaces(directory.path(), &tools.busybox);
        // Bind mounts inside the sandbox directory are accessible to unprivileged users.
        let share = |from: &Path, name: &str| bind_mount(from, &directory.path().join(name));
        let runtime = Runtime::new().unwrap();
        let leaks = LeakDetector::default();
        let plane = EmbeddedCluster::from_home(&directory.path().join("home"));
        runtime.spawn(leaks.clone().poll_cluster(move || {
            let plane = plane.clone();
            async move { plane.create_client().await.ok() }
        }));
        Self {
            binary: share(Path::new(binary), "capyard"),
            cache: share(&tools.programs.cache_directory, "cache"),
            tools,
            variables: Vec::new(),
            leaks,
            runtime,
            node_test_lock: None,
            directory,
        }
    }

    /// Creates a sandbox for a test that starts local machines. Blocks while another such test
    /// runs.
    pub fn with_nodes(binary: &str) -> Self {
        let mut sandbox = Self::new(binary);
        sandbox
            .node_test_lock
            .insert(File::create(Path::new(STORE_DIRECTORY).join("turn")).unwrap())
            .lock()
            .unwrap();
        // Remove the machines that a killed test may have leaked.
        sandbox.run("local prune --yes").assert_success();
        sandbox
    }

    /// Returns the path of `name` in the sandbox directory.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes the file `name` in the sandbox directory, and returns its path.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Writes an executable shell script with `body`.
    pub fn write_script(&self, name: &str, body: &str) {
        fs::set_permissions(
            self.write_file(name, format!("#!/bin/sh\n{body}\n")),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }

    /// Resolves `names` to 127.0.0.1 for processes that start later.
    pub fn resolve_to_loopback(&self, names: &[&str]) {
        self.write_hosts_file(&format!("127.0.0.1 localhost {}\n", names.join(" ")));
    }

    /// Replaces `/etc/hosts` in the sandbox's mount namespace.
    pub fn write_hosts_file(&self, content: &str) {
        bind_mount(&self.write_file("hosts", content), Path::new("/etc/hosts"));
    }

    /// Builds a capyard command whose `CAPYARD_HOME` is the sandbox's `home` directory. `arguments`
    /// are split at whitespace.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .env_clear();
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("CAPYARD_LOCAL_EGRESS", "off");
        command
            .env("CAPYARD_HOME", self.get_path("home"))
            .env("CAPYARD_CACHE", &self.cache)
            .envs(self.variables.clone());
        command
    }

    /// Runs capyard with `arguments`, and records its output for leak detection.
    pub fn run(&self, arguments: &str) -> CommandOutput {
        let output = CommandOutput::capture(&mut self.build_command(arguments));
        let location = format!("`capyard {arguments}`");
        let prints_credentials = arguments
            .split(' ')
            .take(2)
            .any(|word| ["kubeconfig", "talosconfig"].contains(&word));
        self.leaks.record_output(
            location,
            if prints_credentials {
                output.stderr.clone()
            } else {
                output.to_string()
            },
        );
        output
    }

    /// Runs capyard with a pseudo-terminal as stdin and stderr, and writes `input` to that
    /// terminal.
    pub fn run_on_terminal(&self, arguments: &str, input: &str) -> CommandOutput {
        let OpenptyResult { master, slave } = openpty(None, None).unwrap();
        let mut terminal = File::from(master);
        terminal.write_all(input.as_bytes()).unwrap();
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            // The read fails with EIO once the last slave descriptor is closed.
            let _ = terminal.read_to_end(&mut bytes);
            String::from_utf8_lossy(&bytes).replace('\r', "")
        });
        let output = CommandOutput::capture(
            self.build_command(arguments)
                .stdin(slave.try_clone().unwrap())
                .stderr(slave),
        );
        CommandOutput {
            stderr: reader.join().unwrap(),
            ..output
        }
    }

    /// Returns the host PID of the init process of the local machine `name`.
    pub fn get_machine_pid(&self, name: &str) -> i32 {
        let clusters = self.run("local list --format json").parse_json()["clusters"].take();
        let mut machines = clusters
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|cluster| cluster["machines"].as_array().unwrap());
        machines.find(|machine| machine["name"] == name).unwrap()["pid"]
            .as_i64()
            .unwrap()
            .try_into()
            .unwrap()
    }

    /// Starts the management cluster if necessary, and returns a kubectl for it.
    pub fn start_management_cluster(&self) -> Kubectl {
        self.run("plane start").assert_success();
        self.create_kubectl(&self.write_file(
            "plane.kubeconfig",
            self.run("plane kubeconfig").assert_success(),
        ))
    }

    /// Starts the management cluster if necessary, and returns an API client for it.
    pub fn connect_management_cluster(&self) -> KubeClient {
        self.run("plane start").assert_success();
        self.block_on(KubeClient::from_kubeconfig(
            &self.run("plane kubeconfig").assert_success(),
            KubeconfigSource::User,
        ))
        .unwrap()
    }

    /// Returns the PID of the management cluster's `process`, or `None` while it restarts.
    pub fn get_process_pid(&self, process: &str) -> Option<i32> {
        let status = self.run("plane status --format json").parse_json();
        status["processes"]
            .as_array()?
            .iter()
            .find(|entry| entry["name"] == process)?["pid"]
            .as_i64()?
            .try_into()
            .ok()
    }

    /// Returns a kubectl for the workload cluster `name`.
    pub fn connect_workload_cluster(&self, name: &str) -> Kubectl {
        self.create_kubectl(&self.write_file(
            &format!("{name}.kubeconfig"),
            self.run(&format!("kubeconfig {name}")).assert_success(),
        ))
    }

    /// Runs the real `talosctl` with the talosconfig that capyard prints for `cluster`.
    pub fn run_talosctl(&self, cluster: &str, arguments: &str) -> CommandOutput {
        let talosconfig = self.write_file(
            "talosconfig",
            self.run(&format!("talosconfig {cluster}")).assert_success(),
        );
        let mut command = Command::new(&self.tools.talosctl);
        command
            .env_clear()
            .env("HOME", self.directory.path())
            .env("TALOSCONFIG", talosconfig);
        CommandOutput::capture(command.args(arguments.split(' ')))
    }

    /// Returns a kubectl that uses the file `kubeconfig`.
    pub fn create_kubectl(&self, kubeconfig: &Path) -> Kubectl {
        Kubectl {
            program: self
                .tools
                .located
                .get_required(Program::Kubectl)
                .unwrap()
                .into(),
            kubeconfig: kubeconfig.into(),
            cache: self.get_path("kubectl"),
        }
    }

    /// Loads the image [`crate::BUSYBOX`] into each machine of `cluster`.
    pub fn load_busybox(&self, cluster: &str) {
        self.write_file(
            "busybox.tar",
            image::build_busybox_image(&self.tools.busybox),
        );
        self.run(&format!("local load {cluster} busybox.tar"))
            .assert_success();
    }

    /// Builds a busybox command. `arguments` are split at whitespace.
    pub fn build_busybox_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.tools.busybox);
        command.args(arguments.split_whitespace());
        command
    }

    /// The Tokio runtime whose threads are inside the sandbox's namespaces.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Runs `future` to completion on the sandbox's runtime.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }
}

impl Sandbox {
    fn record_final_output(&self) {
        for (name, value) in &self.variables {
            self.leaks.register_secret("the environment", name, value);
        }
        if let Ok(api) =
            self.block_on(EmbeddedCluster::from_home(&self.get_path("home")).create_client())
            && self.block_on(self.leaks.scan_cluster(&api)).is_some()
            && std::env::var("NEXTEST_PROFILE").is_ok_and(|tier| tier == "full")
        {
            let objects = self
                .create_kubectl(&self.write_file(
                    "plane.kubeconfig",
                    self.run("plane kubeconfig").assert_success(),
                ))
                .run("get cluster-api -A -o json");
            let objects: Value = serde_json::from_str(&objects.stdout).unwrap_or_default();
            for object in iter_items(&objects["items"]) {
                self.leaks.record_object(object);
            }
            self.run("doctor --bundle last-bundle.json");
            self.leaks.record_file(&self.get_path("last-bundle.json"));
        }
    }
}

impl Drop for Sandbox {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}{}",
                self.run("status").stdout,
                self.run("plane logs manager").stdout
            );
        } else {
            self.record_final_output();
        }
        let homes = fs::read_dir(self.directory.path())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for home in homes.filter(|path| {
            path.file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"home"))
        }) {
            CommandOutput::capture(self.build_command("plane stop").env("CAPYARD_HOME", &home));
            for log in fs::read_dir(home.join("plane/logs"))
                .into_iter()
                .flatten()
                .flatten()
            {
                self.leaks.record_file(&log.path());
            }
            let _ = fs::remove_dir_all(home);
        }
        if self.node_test_lock.is_some() {
            self.run("local prune --yes");
        }
        let _ = umount2(self.directory.path(), MntFlags::MNT_DETACH);
        let leaks = self.leaks.find_leaks();
        assert!(
            leaks.is_empty() || std::thread::panicking(),
            "secrets have leaked: {leaks:#?}"
        );
    }
}

fn enter_namespaces(directory: &Path, busybox: &Path) {
    unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS).unwrap();
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).unwrap();
    mount(
        Some("tmpfs"),
        directory,
        Some("tmpfs"),
        MsFlags::empty(),
        Some("mode=1777"),
    )
    .unwrap();
    CommandOutput::capture(Command::new(busybox).args(["ip", "link", "set", "lo", "up"]))
        .assert_success();

    fs::write(directory.join("resolv.conf"), "nameserver 127.0.0.1\n").unwrap();
    bind_mount(
        &directory.join("resolv.conf"),
        Path::new("/etc/resolv.conf"),
    );
    // This store persists across tests, so that machine images are built only once.
    let store = Path::new(STORE_DIRECTORY).join("tests");
    fs::create_dir_all(&store).unwrap();
    bind_mount(&store, Path::new(STORE_DIRECTORY));
}

fn bind_mount(from: &Path, to: &Path) -> PathBuf {
    if !to.exists() {
        if from.is_dir() {
            fs::create_dir(to)
        } else {
            fs::write(to, "")
        }
        .unwrap();
    }
    mount(Some(from), to, NONE, MsFlags::MS_BIND, NONE).unwrap();
    to.into()
}
