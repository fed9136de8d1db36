//! A fake Hetzner Cloud: a [`Project`] served over HTTP. Its load balancers forward TCP, and its
//! servers run their user data.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use capyard_talos_fake::{TalosNetwork, TalosRunner};
use capyard_testkit::{CommandOutput, LocalMachines, Sandbox, TaskGuard, Tools, run_load_balancer};
use capyard_testkit_guest::GuestRunner;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;

use crate::project::{Project, TOKEN};
use crate::server;

/// A running fake Hetzner Cloud API.
pub struct FakeHetzner {
    project: Arc<Mutex<Project>>,
    endpoint: String,
    /// The fake Talos machines.
    pub talos: Arc<TalosNetwork>,
    _tasks: [TaskGuard; 2],
}

impl FakeHetzner {
    /// Starts the fake. Its servers are fake Talos machines on loopback addresses, with their disks
    /// in `directory`.
    pub async fn with_talos(tools: &Tools, directory: &Path) -> Self {
        let talos = TalosNetwork::new(tools, directory);
        Self::start(
            Ipv4Addr::LOCALHOST,
            Project::new(Timestamp::now()),
            talos.clone(),
            TalosRunner::new(&talos),
        )
        .await
    }

    /// Starts fake Talos servers in the upper /25 of a local cluster's network, where its pods can
    /// reach them. `host` is this host's address in that network.
    pub fn in_cluster_network(sandbox: &Sandbox, host: Ipv4Addr) -> Self {
        let get_address = |last_octet| Ipv4Addr::from_bits(host.to_bits() & !0xff | last_octet);
        CommandOutput::capture(Command::new("ip").args([
            "route",
            "add",
            "local",
            &format!("{}/25", get_address(128)),
            "dev",
            "lo",
        ]))
        .assert_success();
        let talos = TalosNetwork::new(&sandbox.tools, &sandbox.get_path("servers"));
        let mut project = Project::new(Timestamp::now());
        project.next_addresses = [get_address(130), get_address(200)];
        sandbox.block_on(Self::start(
            host,
            project,
            talos.clone(),
            TalosRunner::new(&talos),
        ))
    }

    /// Starts the fake with Talos servers, and adds its environment variables to `sandbox`.
    pub fn in_sandbox(sandbox: &mut Sandbox) -> Self {
        let hetzner = sandbox.block_on(Self::with_talos(
            &sandbox.tools,
            &sandbox.get_path("servers"),
        ));
        sandbox.variables.extend(hetzner.get_variables());
        hetzner
    }

    /// Like [`Self::in_sandbox`], but the servers are local machines, which run cloud-config. Only
    /// one load balancer address is available.
    pub fn with_real_nodes(sandbox: &mut Sandbox) -> Self {
        sandbox.run("local start").assert_success();
        let machines = sandbox.block_on(LocalMachines::start(
            &sandbox.tools,
            &sandbox.get_path("home"),
        ));
        let mut project = Project::new(Timestamp::now());
        project.next_addresses = [
            machines.get_first_guest_address(),
            machines.get_host_address(),
        ];
        let hetzner = sandbox.block_on(Self::start(
            Ipv4Addr::LOCALHOST,
            project,
            TalosNetwork::new(&sandbox.tools, &sandbox.get_path("servers")),
            machines,
        ));
        sandbox.variables.extend(hetzner.get_variables());
        hetzner
    }

    async fn start(
        address: Ipv4Addr,
        project: Project,
        talos: Arc<TalosNetwork>,
        runner: impl GuestRunner,
    ) -> Self {
        let project = Arc::new(Mutex::new(project));
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let endpoint = format!("http://{}/v1", listener.local_addr().unwrap());
        let tasks = [
            TaskGuard::spawn(server::serve_api(listener, project.clone())),
            TaskGuard::spawn(run_sync_loop(project.clone(), runner)),
        ];
        Self {
            project,
            endpoint,
            talos,
            _tasks: tasks,
        }
    }

    /// Returns the environment variables that point capyard to this fake.
    pub fn get_variables(&self) -> [(&'static str, String); 2] {
        [
            ("HCLOUD_ENDPOINT", self.endpoint.clone()),
            ("HCLOUD_TOKEN", TOKEN.into()),
        ]
    }

    /// Locks the project's state.
    pub fn lock_project(&self) -> MutexGuard<'_, Project> {
        self.project.lock()
    }
}

/// Starts and stops load balancers and guests to match the project's state, every 100 ms.
async fn run_sync_loop(project: Arc<Mutex<Project>>, runner: impl GuestRunner) {
    let mut listeners = BTreeMap::new();
    loop {
        let (guests, routes) = {
            let mut project = project.lock();
            project.advance_clock(Timestamp::now());
            (
                Vec::from_iter(project.iter_guests().filter(|guest| guest.is_on).cloned()),
                project.get_routes(),
            )
        };
        listeners.retain(|address, _| routes.contains_key(address));
        for address in routes.into_keys() {
            let project = project.clone();
            let targets = move || {
                project
                    .lock()
                    .get_routes()
                    .remove(&address)
                    .unwrap_or_default()
            };
            listeners
                .entry(address)
                .or_insert_with(|| TaskGuard::spawn(run_load_balancer(address, targets)));
        }
        runner.sync_guests(&guests).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
