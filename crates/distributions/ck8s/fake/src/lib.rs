//! Fakes of `snap`, `k8s` and k8sd on local machines.
//!
//! On a machine, both commands are one script that sends its arguments to this process. A control
//! plane machine runs a real kube-apiserver in its network namespace, configured only from the
//! config file. Each cluster uses one real etcd, whatever its datastore type. The fake kubelet runs
//! no pods.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod commands;
mod config;
mod k8sd;
mod services;
mod version_check;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use capyard_pki::CertificateAuthority;
use capyard_testkit::{LocalMachines, TaskGuard, Tools};
use capyard_testkit_guest::Guest;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Child;
use tokio::task::JoinSet;

/// The fake `k8s` snaps of all machines on one network.
pub struct FakeSnaps {
    /// If true, k8sd rejects a worker token without a name, as from 1.36, where it looks the name
    /// up as a Node.
    pub requires_worker_name: Mutex<bool>,
    /// The patch version that every channel installs.
    pub channel_patch_version: Mutex<u64>,
    /// Overrides the config file that is passed to `k8s bootstrap`.
    pub replaced_config: Mutex<Option<String>>,
    /// Each executed command, prefixed with the host name and with tokens redacted.
    pub history: Mutex<Vec<String>>,
    tools: Tools,
    directory: PathBuf,
    command_address: SocketAddr,
    machines: Mutex<BTreeMap<Ipv4Addr, Arc<Machine>>>,
}

struct Machine {
    guest: Guest,
    /// The directory for the files of its host-side processes. It is not the machine's root file
    /// system.
    disk: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The Kubernetes version, once the snap is installed.
    version: Option<String>,
    membership: Option<Membership>,
    node_token: String,
    /// The error message of each snap refresh, which is empty on success.
    changes: Vec<String>,
    /// The tasks of its API server and k8sd.
    services: Vec<TaskGuard>,
}

#[derive(Clone)]
struct Membership {
    cluster: Arc<Cluster>,
    node: String,
    is_worker: bool,
}

struct Cluster {
    config: Value,
    ca: CertificateAuthority,
    client_ca: CertificateAuthority,
    etcd_url: String,
    created_at: Timestamp,
    records: Mutex<Records>,
    _etcd: Child,
}

#[derive(Default)]
struct Records {
    auth_token: String,
    /// The control plane members' addresses, by node name.
    members: BTreeMap<String, Ipv4Addr>,
    /// Maps a join token's secret to its name, whether it is for a worker, and its expiry time.
    join_tokens: BTreeMap<String, (String, bool, Timestamp)>,
    approved_seeds: Vec<u64>,
    /// Whether the cluster has the annotation that disables the version check.
    skips_version_check: bool,
    /// Whether a control plane machine has joined with another minor version.
    is_rolling_upgrade: bool,
}

impl FakeSnaps {
    /// Listens for commands on `host` until the returned task is dropped. The machines store their
    /// files in `directory`.
    pub async fn start(tools: &Tools, directory: &Path, host: Ipv4Addr) -> (Arc<Self>, TaskGuard) {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let (is_strict_about_workers, replaced_config, history, machines) = Default::default();
        let tools = tools.clone();
        let directory = directory.into();
        let command_address = listener.local_addr().unwrap();
        let snaps = Arc::new(Self {
            requires_worker_name: is_strict_about_workers,
            channel_patch_version: Mutex::new(7),
            replaced_config,
            history,
            tools,
            directory,
            command_address,
            machines,
        });
        let server = snaps.clone();
        let serve = async move {
            let mut commands = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                commands.spawn(server.clone().handle_command(stream));
            }
        };
        (snaps, TaskGuard::spawn(serve))
    }

    /// Returns a shell command that installs the fake `snap` and `k8s` on a machine.
    pub fn build_install_command(&self) -> String {
        let SocketAddr::V4(command_address) = self.command_address else {
            unreachable!()
        };
        let script = format!(
            "#!/bin/bash\nexec 3<>/dev/tcp/{}/{}\n{}\nread -r status <&3\ncat <&3\nexit \"$status\"",
            command_address.ip(),
            command_address.port(),
            r#"(IFS=$'\t'; echo "$(basename "$0")$IFS$*") >&3"#
        );
        format!(
            "cd /usr/local/bin && cat > snap <<'END' && chmod +x snap && cp snap k8s\n{script}\nEND"
        )
    }

    /// Adds a machine for each new entry of `guests`, and stops the services of all others.
    pub fn sync_guests(&self, guests: &[Guest]) {
        let mut machines = self.machines.lock();
        for (_, removed_machine) in machines.extract_if(.., |address, _| {
            guests.iter().all(|guest| guest.address != *address)
        }) {
            *removed_machine.state.lock() = State::default();
        }
        for guest in guests {
            let disk = self.directory.join(guest.address.to_string());
            machines.entry(guest.address).or_insert_with(|| {
                std::fs::create_dir_all(&disk).unwrap();
                Arc::new(Machine {
                    guest: guest.clone(),
                    disk,
                    state: Mutex::default(),
                })
            });
        }
    }

    /// Returns the names of the control plane members that k8sd has recorded.
    pub fn list_members(&self) -> Vec<String> {
        self.find_cluster()
            .map(|cluster| cluster.records.lock().members.keys().cloned().collect())
            .unwrap_or_default()
    }

    fn find_cluster(&self) -> Option<Arc<Cluster>> {
        self.machines
            .lock()
            .values()
            .find_map(|machine| Some(machine.get_membership().ok()?.cluster))
    }

    #[expect(clippy::print_stderr)]
    async fn handle_command(self: Arc<Self>, mut stream: TcpStream) -> Option<()> {
        let SocketAddr::V4(peer) = stream.peer_addr().ok()? else {
            return None;
        };
        let machine = self.machines.lock().get(peer.ip())?.clone();
        let mut line = String::new();
        BufReader::new(&mut stream)
            .read_line(&mut line)
            .await
            .ok()?;
        let arguments = Vec::from_iter(line.trim_end_matches('\n').split('\t'));
        let redacted = arguments.iter().map(|argument| {
            if argument.len() >= 32 {
                "…"
            } else {
                argument
            }
        });
        let command = format!(
            "{} {}",
            machine.guest.name,
            Vec::from_iter(redacted).join(" ")
        );
        self.history.lock().push(command.clone());
        // Print the error, because a failed test's output does not include the machine's log.
        let outcome = self
            .run_command(&machine, &arguments)
            .await
            .inspect_err(|error| eprintln!("{command}: {error}"));
        let reply = outcome.map_or_else(|error| format!("1\nError: {error}\n"), |()| "0\n".into());
        stream.write_all(reply.as_bytes()).await.ok()
    }
}

impl Machine {
    async fn get_proc_directory(&self) -> Result<PathBuf, String> {
        Ok(format!(
            "/proc/{}",
            LocalMachines::get_init_pid(&self.guest)
                .await
                .ok_or("the machine is not running")?
        )
        .into())
    }

    fn get_membership(&self) -> Result<Membership, String> {
        self.state
            .lock()
            .membership
            .clone()
            .ok_or_else(|| "The node is not part of a Kubernetes cluster".into())
    }
}
