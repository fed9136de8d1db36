//! Real Ironic and nginx, configured as the guide says, and sushy-tools' Redfish emulator as the
//! servers' BMCs.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use capyard_testkit::node::sleep_poll_interval;
use capyard_testkit::{CommandOutput, Python};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::guide::{Ports, extract_script, extract_variable};
use super::{PASSWORD, Server, USERNAME};

const IRONIC_SCRIPT: &str = "
import sys
from ironic.command import singleprocess
sys.argv[0] = 'ironic'
singleprocess.main()";

const DBSYNC_SCRIPT: &str = "
import sys
from ironic.command import dbsync
sys.argv[0] = 'ironic-dbsync'
dbsync.main()";

/// Replaces `random.randint`, with which the emulator delays each power change by up to 11 s.
const EMULATOR_SCRIPT: &str = "
import random
from sushy_tools.emulator import main
random.randint = lambda low, high: 0
main.main()";

const BCRYPT_SCRIPT: &str =
    "import bcrypt, sys; print(bcrypt.hashpw(sys.argv[1].encode(), bcrypt.gensalt(4)).decode())";

/// The guide runs Ironic as an unprivileged user, who cannot write to its default paths below /var.
const READ_ONLY_VAR: &str =
    r#"mount -o bind,ro /var/lib /var/lib && mount -o bind,ro /var/log /var/log && exec "$@""#;

/// The files that the guide has its user put on the web server. No fake executes them.
const PLACEHOLDER_FILES: [&str; 4] = ["esp.img", "ipa.kernel", "ipa.initramfs", "talos.raw"];

/// A child process whose process group is killed on drop.
struct ProcessGroup(Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

impl Ports {
    pub(super) fn find_unused() -> Self {
        let listeners = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let [ironic, web_server, bmc] = listeners
            .each_ref()
            .map(|listener| listener.local_addr().unwrap().port());
        Self {
            ironic,
            web_server,
            bmc,
        }
    }
}

pub(super) struct Services {
    python: Python,
    directory: PathBuf,
    pub ports: Ports,
    ironic: Option<ProcessGroup>,
    emulator: Option<ProcessGroup>,
    web_server: Option<ProcessGroup>,
    /// In the order in which Ironic loads them.
    config_files: Vec<&'static str>,
}

impl Services {
    /// Starts all services. The emulator sends each change of a server to `notification_url`.
    pub(super) async fn start(
        python: &Python,
        directory: &Path,
        ports: Ports,
        notification_url: &str,
        servers: &[Server],
    ) -> Self {
        let mut services = Self {
            python: python.clone(),
            directory: directory.into(),
            ports,
            ironic: None,
            emulator: None,
            web_server: None,
            config_files: vec!["ironic.conf"],
        };
        for name in ["bmc", "http", "tftp"] {
            fs::create_dir_all(directory.join(name)).unwrap();
        }
        let hash = CommandOutput::capture(python.build_command(BCRYPT_SCRIPT).arg(PASSWORD))
            .assert_success();
        fs::write(directory.join("users"), format!("{USERNAME}:{hash}")).unwrap();

        // Ironic's IPMI driver needs this to load, and no BMC here speaks IPMI.
        let ipmitool = directory.join("ipmitool");
        fs::write(
            &ipmitool,
            "#!/bin/sh\necho 'Error: no route to the BMC' >&2\nexit 1\n",
        )
        .unwrap();
        fs::set_permissions(ipmitool, PermissionsExt::from_mode(0o755)).unwrap();

        let system = |server: &Server| json!({ "uuid": server.get_uuid(), "name": server.get_name(), "power_state": "Off", "external_notifier": 1, "nics": [{ "mac": server.get_mac_address() }] });
        let settings = [
            ("SUSHY_EMULATOR_FAKE_DRIVER", json!(1)),
            ("SUSHY_EMULATOR_LISTEN_IP", json!("127.0.0.1")),
            ("SUSHY_EMULATOR_LISTEN_PORT", json!(ports.bmc)),
            ("SUSHY_EMULATOR_STATE_DIR", json!(directory.join("bmc"))),
            ("SUSHY_EMULATOR_AUTH_FILE", json!(directory.join("users"))),
            (
                "SUSHY_EMULATOR_FAKE_SYSTEMS",
                servers.iter().map(system).collect(),
            ),
            (
                "EXTERNAL_NOTIFICATION_URL",
                json!(format!("{notification_url}/systems")),
            ),
        ];
        fs::write(
            directory.join("bmc.conf"),
            settings
                .map(|(name, value)| format!("{name} = {value}\n"))
                .concat(),
        )
        .unwrap();
        services.emulator = Some(
            services.spawn(
                "bmc",
                python
                    .build_command(EMULATOR_SCRIPT)
                    .args(["--config", "bmc.conf"]),
            ),
        );

        for file_name in PLACEHOLDER_FILES {
            fs::write(directory.join("http").join(file_name), "placeholder").unwrap();
        }
        CommandOutput::capture(
            Command::new("sh")
                .arg("-ec")
                .arg(extract_script("cat > ironic.conf", ports))
                .current_dir(directory),
        )
        .assert_success();
        services.add_config_file("short-intervals.conf", include_str!("short-intervals.conf"));

        let start_script = extract_script("-c nginx.conf", ports);
        let nginx_command = start_script
            .lines()
            .find(|line| line.contains("nginx.conf"))
            .unwrap();
        // In the foreground, and without workers, which would run as a user who cannot read the
        // directory.
        let script = format!("exec {nginx_command} -g 'daemon off; master_process off;'");
        services.web_server =
            Some(services.spawn("nginx", Command::new("sh").args(["-c", &script])));
        services.restart_with_empty_database().await;
        services
    }

    pub(super) async fn restart_with_empty_database(&mut self) {
        self.ironic = None;
        for file in ["ironic.db", "ironic.db-wal", "ironic.db-shm"] {
            let _ = fs::remove_file(self.directory.join(file));
        }
        let mut schema = self.spawn_ironic(DBSYNC_SCRIPT, &["create_schema"]);
        assert!(schema.0.wait().unwrap().success(), "{}", self.read_log());
        self.ironic = Some(self.spawn_ironic(IRONIC_SCRIPT, &[]));
        // With an invalid config, Ironic's worker crash-loops while the parent process keeps
        // running.
        for _ in 0..400 {
            if self
                .get("drivers")
                .await
                .is_some_and(|response| response["drivers"][0].is_object())
            {
                return;
            } else if self.read_log().contains("DriverLoadError") {
                break;
            }
            sleep_poll_interval().await;
        }
        panic!("Ironic failed to start:\n{}", self.read_log());
    }

    pub(super) fn add_config_file(&mut self, file_name: &'static str, content: &str) {
        fs::write(self.directory.join(file_name), content).unwrap();
        self.config_files.push(file_name);
    }

    /// Returns the value that the guide exports for the variable `name`.
    pub(super) fn get_variable(&self, name: &str) -> String {
        extract_variable(name, self.ports).replace("$PWD", self.directory.to_str().unwrap())
    }

    fn spawn_ironic(&self, program: &str, arguments: &[&str]) -> ProcessGroup {
        let python = self.python.build_command(program);
        let mut command = Command::new("unshare");
        command.env_clear().envs(
            python
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
            .args(["--mount", "sh", "-c", READ_ONLY_VAR, "sh"])
            .arg(python.get_program())
            .args(python.get_args());
        command
            .args(
                self.config_files
                    .iter()
                    .flat_map(|file_name| ["--config-file", file_name]),
            )
            .args(arguments);
        self.spawn("ironic", &mut command)
    }

    fn spawn(&self, name: &str, command: &mut Command) -> ProcessGroup {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.directory.join(name).with_extension("log"))
            .unwrap();
        command
            .current_dir(&self.directory)
            .env("TMPDIR", &self.directory);
        command.env(
            "PATH",
            format!("{}:/usr/bin:/bin", self.directory.display()),
        );
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        ProcessGroup(command.process_group(0).spawn().unwrap())
    }

    pub(super) async fn get(&self, path: &str) -> Option<Value> {
        let ca_pem = fs::read_to_string(self.get_variable("IRONIC_CACERT_FILE")).unwrap();
        let url = format!("{}/v1/{path}", self.get_variable("IRONIC_ENDPOINT"));
        let request = super::create_client(Some(&ca_pem)).get(url);
        super::send_request(request.basic_auth(USERNAME, Some(PASSWORD))).await
    }

    pub(super) fn read_log(&self) -> String {
        let log = fs::read_to_string(self.directory.join("ironic.log")).unwrap_or_default();
        let is_relevant = |line: &&str| {
            !line.contains("INFO ") && !line.starts_with("Quorum queues")
                || line.contains("moved to provision state")
        };
        Vec::from_iter(log.lines().filter(is_relevant)).join("\n")
    }
}
