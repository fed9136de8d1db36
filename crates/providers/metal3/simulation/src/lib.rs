//! Runs kubeadm on Metal3 in the simulation harness. The real provider calls a fake Ironic, whose
//! provisioned servers become the simulator's instances.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod fake_ironic;
use self::fake_ironic::{IronicRequest, IronicResponse};

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use capyard_api::{Machine, Resource};
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_manifest::Scheme;
use capyard_metal3::IronicSettings;
use capyard_metal3::api::{IPAddress, Metal3Machine};
use capyard_provider_sdk::transport::{Request, Response, Transport};
use capyard_runtime::Registry;
use capyard_simulation::{
    BootstrapSimulator, InstanceState, ObjectKey, SimulationState, Simulator,
};
use capyard_simulation_harness::{
    ClusterSize, ConvergedCache, ENDPOINT_HOST, ProviderFixture, ResponseSource, Run, Simulation,
    build_scheme, fuzz_response, is_deleting, parse_provider_example, record_request, run_seed,
};
use futures::future::BoxFuture;
use http::Method;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use serde_json::{Value, json};

pub use self::fake_ironic::{FakeIronic, FakeServer, format_mac_address};

/// One more than the largest cluster's Machine count, including control-plane surge. The IPPool
/// has the same number of addresses.
pub const HOST_COUNT: usize = 10;

const BMC_SECRET_NAME: &str = "bmc";

/// `examples/metal3-kubeadm.yaml`, with the simulator's endpoint.
static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let example = include_str!("../../../../../examples/metal3-kubeadm.yaml")
        .replace("${CLUSTER_APIENDPOINT_HOST}", ENDPOINT_HOST)
        .replace("${IMAGE_URL}", "http://model/a.raw")
        .replace("${IMAGE_CHECKSUM}", "0");
    let no_timeout = json!({ "spec": { "deletion": { "nodeDeletionTimeoutSeconds": 0 } } });
    let control_plane = json!({ "spec": { "machineTemplate": no_timeout } });
    parse_provider_example(&example, &[("KubeadmControlPlane", control_plane)])
});

/// The fake Ironic services, and the manager's settings for them.
#[derive(Clone, Default)]
pub struct Datacenter {
    /// The Ironic that has the cluster's servers.
    pub ironic: FakeIronic,
    /// If set, receives the manager's requests instead of `ironic`.
    pub other_ironic: Option<FakeIronic>,
    /// Overrides the manager's `IRONIC_ENDPOINT`.
    pub endpoint: Option<&'static str>,
    /// Disables capyard's host controller, as for upstream's baremetal-operator.
    pub has_external_operator: bool,
    violations: Vec<String>,
}

/// The Metal3 provider and the kubeadm distribution, with a fake Ironic.
pub struct Metal3Fixture {
    datacenter: Arc<Mutex<Datacenter>>,
}

impl Metal3Fixture {
    /// Returns a simulation in which the manifest and [`HOST_COUNT`] hosts are applied and no
    /// controller has run.
    pub fn create_applied(control_plane_count: u8, worker_count: u8) -> Simulation {
        Self::create_applied_with_hosts(control_plane_count, worker_count, HOST_COUNT)
    }

    /// Like [`Self::create_applied`], with `host_count` BareMetalHosts.
    pub fn create_applied_with_hosts(
        control_plane_count: u8,
        worker_count: u8,
        host_count: usize,
    ) -> Simulation {
        let size = ClusterSize::new(control_plane_count, worker_count);
        let mut simulation = Simulation::apply_manifest(
            Self::new(FakeIronic::default()),
            Arc::new(KubeadmBootstrapSimulator),
            size,
        );
        for index in 0..host_count {
            simulation.apply_object(build_host(index));
        }
        simulation.apply_object(build_bmc_secret(BMC_SECRET_NAME));
        simulation
    }

    /// Returns a simulation of a cluster that matches its manifest. The result is cached.
    pub fn create_converged(control_plane_count: u8, worker_count: u8) -> Simulation {
        static CACHE: ConvergedCache<FakeIronic> = ConvergedCache::new();
        let (state, ironic) = CACHE.get_or_converge(
            ClusterSize::new(control_plane_count, worker_count),
            || Self::create_applied(control_plane_count, worker_count),
            |simulation| lock_ironic(simulation).clone(),
        );
        Simulation::new(state, Self::new(ironic))
    }

    /// Runs the script of `seed`.
    pub fn run_seed(seed: u64) -> Run {
        run_seed(
            seed,
            &MANIFEST,
            Self::create_converged,
            Self::create_applied,
        )
    }

    fn new(ironic: FakeIronic) -> Self {
        Self {
            datacenter: Arc::new(Mutex::new(Datacenter {
                ironic,
                ..Datacenter::default()
            })),
        }
    }
}

/// Locks the fakes and settings of `simulation`. Drop the guard before the next run.
pub fn lock_datacenter(simulation: &Simulation) -> MutexGuard<'_, Datacenter> {
    simulation.get_fixture::<Metal3Fixture>().datacenter.lock()
}

/// Like [`lock_datacenter`], for the Ironic that has the cluster's servers.
pub fn lock_ironic(simulation: &Simulation) -> MappedMutexGuard<'_, FakeIronic> {
    MutexGuard::map(lock_datacenter(simulation), |datacenter| {
        &mut datacenter.ironic
    })
}

impl ProviderFixture for Metal3Fixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        let endpoint = self.datacenter.lock().endpoint.unwrap_or("http://model");
        let settings = IronicSettings::from_variables(|name| {
            (name == "IRONIC_ENDPOINT").then(|| endpoint.into())
        });
        let transport = SimulatedTransport {
            datacenter: self.datacenter.clone(),
            simulator: simulator.clone(),
        };
        capyard_kubeadm::simulation::register(registry, simulator);
        capyard_metal3::register(
            registry,
            settings.map(|settings| capyard_metal3::IronicClient::new(settings, transport)),
        );
        if self.datacenter.lock().has_external_operator {
            registry
                .retain_components(&["core", "kubeadm", "metal3", "metal3-ipam"].map(String::from));
        }
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        static SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| build_scheme(register_kinds));
        SCHEME.clone()
    }

    /// An instance is one deployed image, named after its Machine. It is destroyed when its disk is
    /// erased, or when its server is off and its Metal3Machine is deleted.
    fn sync_instances(&self, state: &mut SimulationState) {
        let Datacenter {
            ironic,
            violations,
            other_ironic,
            ..
        } = &mut *self.datacenter.lock();
        if let Some(other_ironic) = other_ironic {
            other_ironic.advance_to_second(state.elapsed_seconds);
        }
        ironic.advance_to_second(state.elapsed_seconds);
        let has_live_machine = |state: &SimulationState, name: &str| {
            let key = ObjectKey::new(&Metal3Machine::KIND, "default", name);
            state
                .management
                .get(&key)
                .is_some_and(|machine| !is_deleting(machine))
        };
        let mut deployed_ids = Vec::new();
        let mut names_by_address = BTreeMap::new();
        for (index, server) in &ironic.servers {
            let Some(config_drive) = &server.config_drive else {
                continue;
            };
            let id = format!("{index}/{}", server.operations.len());
            let name = config_drive["meta_data"]["name"].as_str().unwrap();
            let Some(address) = config_drive["network_data"]["networks"][0]["ip_address"].as_str()
            else {
                continue;
            };
            if !server.is_on && !has_live_machine(state, name) {
                continue;
            }
            let allocation_key = ObjectKey::new(
                &IPAddress::KIND,
                "default",
                &format!("demo-{}", address.replace('.', "-")),
            );
            if state.management.get(&allocation_key).is_none() {
                violations.push(format!(
                    "address allocated while in use: {address} of {name}"
                ));
            }
            if let Some(other_name) = names_by_address.insert(address, name) {
                violations.push(format!("no duplicate address: {name} and {other_name}"));
            }

            if !state.instances.contains_key(&id) {
                let machine =
                    state
                        .management
                        .get(&ObjectKey::new(&Machine::KIND, "default", name));
                let version = machine
                    .and_then(|machine| machine["spec"]["version"].as_str())
                    .unwrap_or_default()
                    .to_owned();
                let bootstrap = KubeadmBootstrapSimulator
                    .parse_bootstrap_data(config_drive["user_data"].as_str().unwrap().as_bytes());
                state.launch_instance(&id, name, ENDPOINT_HOST, &version, bootstrap);
            }
            let instance = state.instances.get_mut(&id).unwrap();
            instance.is_attached = true;
            instance.address = address.into();
            if !server.is_on && instance.state == InstanceState::Running {
                instance.state = InstanceState::KubeletUnresponsive;
            }
            deployed_ids.push(id);
        }
        for (id, instance) in state
            .instances
            .clone()
            .into_iter()
            .filter(|(id, _)| !deployed_ids.contains(id))
        {
            if has_live_machine(state, &instance.name) {
                violations.push(format!("no unrequested disk erasure: {}", instance.name));
            }
            state.destroy_instance(&id);
        }
    }

    fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.datacenter.lock().violations)
    }

    fn is_user_owned(&self, object: &Value) -> bool {
        let is_available = object["spec"]["consumerRef"].is_null()
            && object["status"]["provisioning"]["state"] == "available";
        object["kind"] == "HardwareData"
            || object["metadata"]["name"] == BMC_SECRET_NAME
            || object["kind"] == "BareMetalHost" && is_available
    }
}

/// Registers the Metal3 kinds, for [`build_scheme`].
pub fn register_kinds(registry: &mut Registry) {
    capyard_metal3::register(registry, capyard_metal3::IronicClient::from_env());
}

/// Returns the powered-off BareMetalHost `host-{index}`.
pub fn build_host(index: usize) -> Value {
    let bmc = json!({ "address": format!("redfish-virtualmedia://bmc-{index}"), "credentialsName": BMC_SECRET_NAME });
    let metadata = json!({ "namespace": "default", "name": format!("host-{index}") });
    let spec = json!({ "online": false, "bootMACAddress": format_mac_address(index), "bmc": bmc });
    json!({ "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": metadata, "spec": spec })
}

/// Returns the Secret `name` with a BMC user name and password.
pub fn build_bmc_secret(name: &str) -> Value {
    let metadata = json!({ "namespace": "default", "name": name });
    let data = json!({ "username": "YQ==", "password": "Yg==" });
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data })
}

/// Delivers requests to a fake Ironic, subject to the simulator's fault injection.
struct SimulatedTransport {
    datacenter: Arc<Mutex<Datacenter>>,
    simulator: Simulator,
}

impl Transport for SimulatedTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            let request = &IronicRequest {
                method: request.method,
                path: request.url.as_str().split_once("/v1/").unwrap().1.into(),
                body: request
                    .body
                    .map_or(Value::Null, |body| serde_json::from_str(&body).unwrap()),
            };
            let call = self
                .simulator
                .simulate_call(request.method != Method::GET, |state| {
                    record_request(
                        state,
                        format_args!("{} {} {}", request.method, request.path, request.body),
                    );
                    let Datacenter {
                        ironic,
                        other_ironic,
                        ..
                    } = &mut *self.datacenter.lock();
                    Ok(other_ironic
                        .as_mut()
                        .unwrap_or(ironic)
                        .handle_request(request))
                });
            let IronicResponse { status, body } =
                call.await.map_err(|failure| failure.cause().to_owned())?;
            Ok(Response {
                status,
                headers: Default::default(),
                body: fuzz_response(ResponseSource::Provider, body),
            })
        })
    }
}
