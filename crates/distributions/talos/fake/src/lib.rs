//! A fake Talos machine on a loopback address.
//!
//! It serves the real `talosctl`, and accepts only a config that passes `talosctl validate`. That
//! release cannot decode the contracts v1.14 and later, so the fake checks those only for
//! conflicting documents. A control plane machine runs real etcd and kube-apiserver with the CAs in
//! its config. The fake kubelet registers a Node with the config's token and endpoint, and runs no
//! pods.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod apid;
mod config;
mod etcd;
mod kubernetes;
mod manifests;
mod protobuf;
mod runner;

use std::io::Read;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_binary_cache::Program;
use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_pki::{Endpoint, ServingNames};
use capyard_testkit::Tools;
use capyard_testkit::node::{
    self, create_one_year_validity, generate_key, issue_server_certificate, sleep_poll_interval,
};
use capyard_testkit_guest::Guest;
use parking_lot::Mutex;
use tokio::process::{Child, Command};

use self::config::MachineConfig;
pub use self::runner::TalosRunner;

/// A set of fake Talos machines that can reach each other.
pub struct TalosNetwork {
    tools: Tools,
    directory: PathBuf,
    machines: Mutex<Vec<Weak<Machine>>>,
    /// The host name of the receiving machine, for each accepted `Bootstrap` call.
    pub bootstrapped: Mutex<Vec<String>>,
    /// If true, machines boot without a config, as with an image for another platform.
    pub ignores_user_data: AtomicBool,
}

struct Machine {
    lan: Arc<TalosNetwork>,
    hostname: String,
    address: Ipv4Addr,
    disk: PathBuf,
    config: MachineConfig,
    etcd: etcd::State,
}

impl TalosNetwork {
    /// Creates an empty network whose machines store their disks in `directory`.
    pub fn new(tools: &Tools, directory: &Path) -> Arc<Self> {
        let (machines, bootstrapped, ignores_user_data) = Default::default();
        Arc::new(Self {
            tools: tools.clone(),
            directory: directory.into(),
            machines,
            bootstrapped,
            ignores_user_data,
        })
    }

    /// Runs the machine until the future is dropped. Its disk persists across boots.
    pub async fn boot_machine(
        self: Arc<Self>,
        Guest {
            id,
            name,
            address,
            user_data,
            ..
        }: Guest,
    ) {
        let disk = self.directory.join(id.to_string());
        std::fs::create_dir_all(&disk).unwrap();
        let config = self
            .load_valid_config(&user_data, &disk.join("config.yaml"))
            .await
            .unwrap_or_default();

        let machine = Arc::new(Machine {
            lan: self.clone(),
            hostname: config.get_hostname().map_or(name, Into::into),
            address,
            disk,
            config,
            etcd: etcd::State::default(),
        });
        self.machines.lock().push(Arc::downgrade(&machine));
        let control_plane = async {
            if machine.is_control_plane() {
                tokio::join!(machine.run_etcd(), machine.run_api_server());
            }
        };
        tokio::join!(
            apid::serve_machine_api(&machine),
            control_plane,
            machine.run_fake_kubelet()
        );
    }

    async fn load_valid_config(&self, user_data: &str, file: &Path) -> Option<MachineConfig> {
        let mut text = user_data.to_owned();
        if let Ok(compressed) = BASE64_STANDARD.decode(user_data) {
            text.clear();
            flate2::read::GzDecoder::new(compressed.as_slice())
                .read_to_string(&mut text)
                .ok()?;
        }
        std::fs::write(file, &text).unwrap();
        let config = MachineConfig(parse_values(&Source::new("", text)).ok()?);
        let is_valid = if config.has_kubernetes_documents() {
            !config.has_conflicting_sections()
        } else {
            let validation = Command::new(&self.tools.talosctl)
                .env_clear()
                .args(["validate", "-m", "cloud", "-c"])
                .arg(file)
                .output()
                .await
                .unwrap();
            validation.status.success()
        };
        let is_ignored = self
            .ignores_user_data
            .load(std::sync::atomic::Ordering::Relaxed);
        (is_valid && !is_ignored).then_some(config)
    }
}

impl Machine {
    fn is_in_maintenance_mode(&self) -> bool {
        self.config.0.is_empty()
    }

    fn is_control_plane(&self) -> bool {
        ["controlplane", "init"].contains(&self.config.get_main_text("/machine/type"))
    }

    /// Returns the running machines of the same cluster, including this one.
    fn list_peers(&self) -> Vec<Arc<Self>> {
        let machines = Vec::from_iter(self.lan.machines.lock().iter().filter_map(Weak::upgrade));
        machines
            .into_iter()
            .filter(|machine| {
                ["/machine/token", "/machine/ca/crt"].iter().all(|field| {
                    machine.config.get_main_text(field) == self.config.get_main_text(field)
                })
            })
            .collect()
    }

    /// Returns the certificate SANs: the machine's address, and `extra_names`.
    fn build_serving_names<'a>(
        &self,
        extra_names: impl IntoIterator<Item = &'a str>,
    ) -> ServingNames {
        ServingNames::from_endpoint(&Endpoint::new(&self.address.to_string(), 1).unwrap())
            .with_names(extra_names)
    }

    fn write_file(&self, name: &str, content: &str) -> String {
        node::write_file(&self.disk, name, content)
    }

    fn spawn_program(&self, program: Program, flags: &[(&str, &str)]) -> Child {
        node::spawn_program(&self.lan.tools, &self.disk, program, flags)
    }
}
