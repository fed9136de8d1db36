//! Fake bare-metal servers behind real Ironic, nginx and sushy-tools. Only the booted software is
//! faked: the agent ramdisk, and a system that runs from the config drive that Ironic wrote.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod boot_media;
mod guide;
mod ramdisk;
mod server;
mod services;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use capyard_talos_fake::{TalosNetwork, TalosRunner};
use capyard_testkit::{
    CommandOutput, LocalMachines, Python, Sandbox, TaskGuard, Tools, run_load_balancer,
};
use capyard_testkit_guest::GuestRunner;
use http::{Request, Response};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use self::guide::Ports;
pub use self::server::{BootState, InstalledSystem, Server};
use self::services::Services;

/// The user name for Ironic and for every BMC.
pub const USERNAME: &str = "operator";
/// The password for Ironic and for every BMC.
pub const PASSWORD: &str = "rack-secret-41";

type Servers = Arc<Mutex<Vec<Server>>>;

/// Installs Ironic and sushy-tools. It needs the network, so call it before creating a sandbox.
pub fn fetch_ironic() -> Python {
    let lines = include_str!("requirements.txt").lines();
    let packages = lines.filter(|line| !line.starts_with('#'));
    Python::install_packages(&Vec::from_iter(["--no-deps"].into_iter().chain(packages)).join(" "))
}

/// The fake servers and the services that manage them.
pub struct FakeRack {
    servers: Servers,
    services: Services,
    /// The servers' /24 network. A load balancer at `.2` forwards to each server that runs an API
    /// server.
    pub network: Ipv4Addr,
    /// The fake Talos machines.
    pub talos: Arc<TalosNetwork>,
    _tasks: [TaskGuard; 3],
}

impl FakeRack {
    /// Starts `server_count` servers that boot fake Talos. Every address of `network` must be local
    /// to this host.
    pub async fn with_talos(
        tools: &Tools,
        python: &Python,
        directory: &Path,
        network: Ipv4Addr,
        server_count: u8,
    ) -> Self {
        let talos = TalosNetwork::new(tools, directory);
        Self::start(
            python,
            directory,
            network,
            server_count,
            TalosRunner::new(&talos),
            talos,
        )
        .await
    }

    /// Returns the `ip route` arguments that make `network` local. The source address is 127.0.0.1,
    /// which etcd's certificates include.
    pub fn format_local_route(network: Ipv4Addr) -> String {
        format!("local {network}/24 dev lo src 127.0.0.1 table local")
    }

    /// Starts fake Talos servers on 192.168.122.0/24, and adds their environment variables to
    /// `sandbox`.
    pub fn in_sandbox(sandbox: &mut Sandbox, python: &Python, server_count: u8) -> Self {
        let network = Ipv4Addr::new(192, 168, 122, 0);
        CommandOutput::capture(&mut sandbox.build_busybox_command(&format!(
            "ip route add {}",
            Self::format_local_route(network)
        )))
        .assert_success();
        let rack = sandbox.block_on(Self::with_talos(
            &sandbox.tools,
            python,
            &sandbox.get_path("rack"),
            network,
            server_count,
        ));
        sandbox.variables.extend(rack.get_variables());
        rack
    }

    /// Like [`Self::in_sandbox`], but the servers boot as local machines, which run cloud-config.
    pub fn with_real_nodes(sandbox: &mut Sandbox, python: &Python, server_count: u8) -> Self {
        sandbox.run("local start").assert_success();
        let machines = sandbox.block_on(LocalMachines::start(
            &sandbox.tools,
            &sandbox.get_path("home"),
        ));
        let directory = sandbox.get_path("rack");
        let network = Ipv4Addr::from_bits(machines.get_host_address().to_bits() - 2);
        let talos = TalosNetwork::new(&sandbox.tools, &directory);
        let rack = sandbox.block_on(Self::start(
            python,
            &directory,
            network,
            server_count,
            machines,
            talos,
        ));
        sandbox.variables.extend(rack.get_variables());
        rack
    }

    async fn start(
        python: &Python,
        directory: &Path,
        network: Ipv4Addr,
        server_count: u8,
        runner: impl GuestRunner,
        talos: Arc<TalosNetwork>,
    ) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let ports = Ports::find_unused();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let initial_servers =
            Vec::from_iter((0..server_count).map(|number| Server::new(number, network)));
        let services = Services::start(python, directory, ports, &url, &initial_servers).await;

        let servers = Arc::new(Mutex::new(initial_servers));
        let notified_servers = servers.clone();
        let backend_servers = servers.clone();
        let targets = move || {
            backend_servers
                .lock()
                .iter()
                .filter_map(Server::get_guest)
                .map(|guest| (guest.address, 6443).into())
                .collect()
        };
        let tasks = [
            TaskGuard::spawn(capyard_testkit::http_server::serve_http(
                listener,
                move |request| std::future::ready(handle_notification(&request, &notified_servers)),
            )),
            TaskGuard::spawn(run_load_balancer(
                SocketAddr::from((Ipv4Addr::from_bits(network.to_bits() + 2), 6443)),
                targets,
            )),
            TaskGuard::spawn(run_sync_loop(servers.clone(), runner, ports.bmc)),
        ];
        Self {
            servers,
            services,
            network,
            talos,
            _tasks: tasks,
        }
    }

    /// Returns the environment variables for the manager and for the example manifests.
    pub fn get_variables(&self) -> [(&'static str, String); 11] {
        let from_guide = |name| (name, self.services.get_variable(name));
        [
            from_guide("IRONIC_ENDPOINT"),
            from_guide("IRONIC_CACERT_FILE"),
            ("IRONIC_USERNAME", USERNAME.into()),
            ("IRONIC_PASSWORD", PASSWORD.into()),
            from_guide("DEPLOY_KERNEL_URL"),
            from_guide("DEPLOY_RAMDISK_URL"),
            ("BMC_USERNAME", USERNAME.into()),
            ("BMC_PASSWORD", PASSWORD.into()),
            ("CLUSTER_APIENDPOINT_HOST", self.get_address(2).to_string()),
            from_guide("IMAGE_URL"),
            ("IMAGE_CHECKSUM", "5".repeat(64)),
        ]
    }

    /// Returns the address in `network` whose last octet is `number`.
    pub fn get_address(&self, number: u8) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.network.to_bits() + u32::from(number))
    }

    /// Returns a manifest with a BareMetalHost for each server, and their BMC Secret.
    pub fn build_hosts_manifest(&self) -> String {
        let login = json!({ "username": "${BMC_USERNAME}", "password": "${BMC_PASSWORD}" });
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "bmc" }, "stringData": login });
        let host = |server: &Server| {
            let address = format!(
                "redfish-virtualmedia+http://127.0.0.1:{}/redfish/v1/Systems/{}",
                self.services.ports.bmc,
                server.get_uuid()
            );
            let spec = json!({ "online": false, "bootMACAddress": server.get_mac_address(), "bmc": { "address": address, "credentialsName": "bmc" } });
            json!({ "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": { "name": server.get_name() }, "spec": spec })
        };
        let objects = Vec::from_iter(
            [secret]
                .into_iter()
                .chain(self.lock_servers().iter().map(host)),
        );
        Vec::from_iter(objects.iter().map(capyard_manifest::to_yaml)).join("---\n")
    }

    /// Locks the servers' state.
    pub fn lock_servers(&self) -> MutexGuard<'_, Vec<Server>> {
        self.servers.lock()
    }

    /// Returns the name and provision state of each Ironic node, sorted.
    pub async fn list_nodes(&self) -> Vec<String> {
        let listed = self.services.get("nodes").await.unwrap_or_default();
        let line = |node: &Value| {
            ["name", "provision_state"]
                .map(|field| node[field].as_str().unwrap())
                .join(" ")
        };
        let mut nodes = Vec::from_iter(listed["nodes"].as_array().into_iter().flatten().map(line));
        nodes.sort();
        nodes
    }

    /// Restarts Ironic with an empty database, and with the drivers for IPMI, iDRAC and network
    /// boot.
    pub async fn enable_all_drivers(&mut self) {
        self.services
            .add_config_file("all-drivers.conf", include_str!("all-drivers.conf"));
        self.services.restart_with_empty_database().await;
    }

    /// Restarts Ironic with an empty database.
    pub async fn reset_database(&mut self) {
        self.services.restart_with_empty_database().await;
    }
}

impl Drop for FakeRack {
    #[expect(clippy::print_stderr)]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.services.read_log());
        }
    }
}

/// Trusts only `ca_pem`, if it is given.
fn create_client(ca_pem: Option<&str>) -> reqwest::Client {
    let roots = ca_pem.map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).unwrap());
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only(roots)
        .timeout(Duration::from_secs(30))
        .build()
        .unwrap()
}

/// Sends `request`, and returns the JSON response body, or `None` on any error.
async fn send_request(request: reqwest::RequestBuilder) -> Option<Value> {
    let reply = request
        .header("X-OpenStack-Ironic-API-Version", "1.95")
        .send()
        .await
        .ok()?
        .error_for_status()
        .ok()?;
    Some(serde_json::from_slice(&reply.bytes().await.ok()?).unwrap_or_default())
}

/// Handles the BMC emulator's notification of a server's new power and boot state.
fn handle_notification(
    request: &Request<Bytes>,
    servers: &Servers,
) -> io::Result<Response<String>> {
    let system: Value = serde_json::from_slice(request.body())?;
    for server in servers
        .lock()
        .iter_mut()
        .filter(|server| system["uuid"] == server.get_uuid())
    {
        server.apply_bmc_state(&system);
    }
    Ok(Response::new("null".into()))
}

/// Starts and stops ramdisks and guests to match the servers' state, every 100 ms.
async fn run_sync_loop(servers: Servers, runner: impl GuestRunner, bmc_port: u16) {
    let mut ramdisks = BTreeMap::new();
    loop {
        let snapshot = servers.lock().clone();
        let booted =
            Vec::from_iter(snapshot.iter().filter(|server| {
                server.boot_state == BootState::Ramdisk && !server.is_disconnected
            }));
        ramdisks.retain(|boot, _| {
            booted
                .iter()
                .any(|server| (server.number, server.boot_count) == *boot)
        });
        for server in booted {
            let system_url = format!(
                "http://127.0.0.1:{bmc_port}/redfish/v1/Systems/{}",
                server.get_uuid()
            );
            let ramdisk = || {
                TaskGuard::spawn(ramdisk::run_agent(
                    servers.clone(),
                    server.number.into(),
                    system_url,
                ))
            };
            ramdisks
                .entry((server.number, server.boot_count))
                .or_insert_with(ramdisk);
        }
        let guests = Vec::from_iter(snapshot.iter().filter_map(Server::get_guest));
        runner.sync_guests(&guests).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
