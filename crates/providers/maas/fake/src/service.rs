//! A fake MAAS: a [`Region`] served over HTTP and DNS. Its machines are local machines that run
//! their user data.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use capyard_ck8s_fake::FakeSnaps;
use capyard_controller_util::bootstrap::cloud_config::serialize_cloud_config;
use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_testkit::{LocalMachines, Sandbox, TaskGuard, Tools};
use capyard_testkit_guest::{Guest, GuestRunner};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::access::KEY;
use crate::region::Region;
use crate::server;

/// A running fake MAAS server.
pub struct FakeMaas {
    region: Arc<Mutex<Region>>,
    endpoint: String,
    /// Present if machines run. DNS is then served on their network.
    machines: Option<(Arc<LocalMachines>, Arc<FakeSnaps>)>,
    tasks: Vec<TaskGuard>,
}

impl FakeMaas {
    /// Starts only the API. Deployed machines run nothing.
    pub async fn start_api_only() -> Self {
        let region = Arc::new(Mutex::new(Region::new(Timestamp::now())));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let endpoint = format!("http://{}/MAAS", listener.local_addr().unwrap());
        let clock = region.clone();
        let tick = async move {
            loop {
                clock.lock().advance_clock(Timestamp::now());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let tasks = vec![
            TaskGuard::spawn(server::serve_api(listener, region.clone())),
            TaskGuard::spawn(tick),
        ];
        Self {
            region,
            endpoint,
            machines: None,
            tasks,
        }
    }

    /// Starts the API, DNS and local machines. `capyard local start` must have run. The fake snap
    /// stores its files in `directory`.
    pub async fn with_machines(tools: &Tools, home: &Path, directory: &Path) -> Self {
        let mut maas = Self::start_api_only().await;
        let machines = Arc::new(LocalMachines::start(tools, home).await);
        let host = machines.get_host_address();
        let region = maas.region.clone();
        let (snaps, command_server) = FakeSnaps::start(tools, directory, host).await;
        region.lock().next_address = machines.get_first_guest_address();
        maas.tasks.extend([
            command_server,
            TaskGuard::spawn(server::serve_dns(host, region.clone())),
            TaskGuard::spawn(run_sync_loop(region, machines.clone(), snaps.clone())),
        ]);
        maas.machines = Some((machines, snaps));
        maas
    }

    /// Starts the fake with machines, and adds its environment variables to `sandbox`.
    pub fn in_sandbox(sandbox: &mut Sandbox) -> Self {
        sandbox.run("local start").assert_success();
        let maas = sandbox.block_on(Self::with_machines(
            &sandbox.tools,
            &sandbox.get_path("home"),
            &sandbox.get_path("snaps"),
        ));
        sandbox.variables.extend(maas.get_variables());
        maas
    }

    /// Serves the region's DNS on 127.0.0.1, which is the sandbox's resolver.
    pub fn serve_resolver(&mut self, sandbox: &Sandbox) {
        let _entered = sandbox.runtime().enter();
        self.tasks.push(TaskGuard::spawn(server::serve_dns(
            Ipv4Addr::LOCALHOST,
            self.region.clone(),
        )));
    }

    /// Returns the environment variables that point capyard to this fake.
    pub fn get_variables(&self) -> [(&'static str, String); 2] {
        [
            ("MAAS_ENDPOINT", self.endpoint.clone()),
            ("MAAS_API_KEY", KEY.into()),
        ]
    }

    /// Locks the region's state.
    pub fn lock_region(&self) -> MutexGuard<'_, Region> {
        self.region.lock()
    }

    /// Returns the fake snaps. Panics if only the API runs.
    pub fn get_snaps(&self) -> &FakeSnaps {
        &self.machines.as_ref().unwrap().1
    }

    /// Removes the local machines, which would otherwise outlive this process.
    pub async fn stop(mut self) {
        self.tasks.clear();
        if let Some((machines, _)) = &self.machines {
            machines.stop().await;
        }
    }
}

/// Starts and stops local machines to match the region's state, every 100 ms.
async fn run_sync_loop(
    region: Arc<Mutex<Region>>,
    machines: Arc<LocalMachines>,
    snaps: Arc<FakeSnaps>,
) {
    loop {
        let mut guests = region.lock().list_guests();
        for guest in &mut guests {
            add_image_setup(guest, machines.get_host_address(), &snaps);
        }
        snaps.sync_guests(&guests);
        machines.sync_guests(&guests).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Prepends boot commands for what a MAAS image and its network config provide: the DNS server and
/// `snap`.
fn add_image_setup(guest: &mut Guest, host: Ipv4Addr, snaps: &FakeSnaps) {
    let Some(mut config) = parse_values(&Source::new("", guest.user_data.as_str()))
        .ok()
        .and_then(|mut documents| documents.pop())
    else {
        return;
    };
    let setup_commands = [
        format!("echo nameserver {host} > /etc/resolv.conf"),
        snaps.build_install_command(),
    ]
    .map(Value::from);
    config["bootcmd"] = setup_commands
        .into_iter()
        .chain(config["bootcmd"].as_array().cloned().unwrap_or_default())
        .collect();
    guest.user_data = serialize_cloud_config(config);
}
