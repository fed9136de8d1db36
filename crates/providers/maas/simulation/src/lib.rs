//! Runs Canonical Kubernetes on MAAS in the simulation harness. The real provider calls a fake
//! region, whose machines become the simulator's instances.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::{Arc, LazyLock};

use base64::Engine;
use capyard_api::Resource;
use capyard_ck8s::simulation::Ck8sBootstrapSimulator;
use capyard_maas::ClientPool;
use capyard_maas::api::MaasMachine;
use capyard_maas_fake::{KEY, Region};
use capyard_manifest::Scheme;
use capyard_provider_sdk::transport::{Authorization, Request, Response, Transport};
use capyard_runtime::Registry;
use capyard_simulation::{BootstrapSimulator, SimulationState, Simulator};
use capyard_simulation_harness::{
    ClusterSize, ConvergedCache, ENDPOINT_HOST, ProviderFixture, ResponseSource, Run, START_TIME,
    Simulation, build_scheme, fuzz_response, list_machines, parse_provider_example, record_request,
    run_seed,
};
use futures::future::BoxFuture;
use http::Method;
use parking_lot::{Mutex, MutexGuard};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

/// The name of the Secret that holds the MAAS endpoint and API key.
pub const SECRET_NAME: &str = "capmaas-manager-bootstrap-credentials";

/// `examples/maas-ck8s.yaml`, with the simulator's endpoint.
static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let encode = |text| base64::prelude::BASE64_STANDARD.encode(text);
    let secret = json!({ "stringData": null, "data": { "MAAS_ENDPOINT": encode("http://model/MAAS"), "MAAS_API_KEY": encode(KEY) } });
    let cluster = json!({ "spec": { "dnsDomain": "default.model", "controlPlaneEndpoint": { "host": ENDPOINT_HOST, "port": 6443 }, "failureDomains": ["default"] } });
    let control_plane = json!({ "spec": { "machineTemplate": { "nodeDeletionTimeout": "0s" } } });
    parse_provider_example(
        include_str!("../../../../../examples/maas-ck8s.yaml"),
        &[
            ("Secret", secret),
            ("MaasCluster", cluster),
            ("CK8sControlPlane", control_plane),
        ],
    )
});

/// The MAAS provider and the Canonical Kubernetes distribution, with a fake region.
pub struct MaasFixture {
    region: Arc<Mutex<Region>>,
}

impl MaasFixture {
    /// Returns a simulation in which the manifest is applied and no controller has run.
    pub fn create_applied(control_plane_count: u8, worker_count: u8) -> Simulation {
        let fixture = Self::new(Region::new(START_TIME.parse().unwrap()));
        Simulation::apply_manifest(
            fixture,
            Arc::new(Ck8sBootstrapSimulator),
            ClusterSize::new(control_plane_count, worker_count),
        )
    }

    /// Returns a simulation of a cluster that matches its manifest. The result is cached.
    pub fn create_converged(control_plane_count: u8, worker_count: u8) -> Simulation {
        static CACHE: ConvergedCache<Region> = ConvergedCache::new();
        let (state, region) = CACHE.get_or_converge(
            ClusterSize::new(control_plane_count, worker_count),
            || Self::create_applied(control_plane_count, worker_count),
            |simulation| lock_region(simulation).clone(),
        );
        Simulation::new(state, Self::new(region))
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

    fn new(region: Region) -> Self {
        Self {
            region: Arc::new(Mutex::new(region)),
        }
    }
}

/// Locks the fake region of `simulation`. Drop the guard before the next run.
pub fn lock_region(simulation: &Simulation) -> MutexGuard<'_, Region> {
    simulation.get_fixture::<MaasFixture>().region.lock()
}

impl ProviderFixture for MaasFixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        let transport = SimulatedTransport {
            region: self.region.clone(),
            simulator: simulator.clone(),
        };
        capyard_ck8s::simulation::register(registry, simulator);
        capyard_maas::register(registry, &ClientPool::new(transport));
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        static SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| build_scheme(register_kinds));
        SCHEME.clone()
    }

    fn sync_instances(&self, state: &mut SimulationState) {
        let mut region = self.region.lock();
        region.advance_clock(state.now());
        let endpoint_addresses = region.resolve_name(ENDPOINT_HOST);
        let mut deployed_ids = Vec::new();
        for machine in &region.machines {
            let Some(deployment) = &machine.guest else {
                continue;
            };
            let id = deployment.id.to_string();
            if !state.instances.contains_key(&id) && !machine.is_faulty {
                // The invariant checker finds an instance by the name of its Machine.
                let owner =
                    find_machine_by_agent_name(state, &machine.agent_name).unwrap_or_default();
                let version = owner.spec.version.as_deref().unwrap_or_default();
                let bootstrap =
                    Ck8sBootstrapSimulator.parse_bootstrap_data(deployment.user_data.as_bytes());
                state.launch_instance(&id, owner.name(), ENDPOINT_HOST, version, bootstrap);
            }
            if let Some(instance) = state.instances.get_mut(&id) {
                instance.is_attached = endpoint_addresses.contains(&deployment.address);
                instance.address = deployment.address.to_string();
            }
            deployed_ids.push(id);
        }
        for id in Vec::from_iter(
            state
                .instances
                .keys()
                .filter(|id| !deployed_ids.contains(id))
                .cloned(),
        ) {
            state.destroy_instance(&id);
        }
        state.networks = region.list_resources().into_iter().collect();
    }

    fn is_user_owned(&self, object: &Value) -> bool {
        object["metadata"]["name"] == SECRET_NAME && object["metadata"]["finalizers"].is_null()
    }
}

/// Registers the Canonical Kubernetes and MAAS kinds, for [`build_scheme`].
pub fn register_kinds(registry: &mut Registry) {
    capyard_ck8s::register(registry);
    capyard_maas::register(registry, &ClientPool::from_env());
}

/// Returns the Machine whose MaasMachine has the owner ID in `agent_name`.
fn find_machine_by_agent_name(
    state: &SimulationState,
    agent_name: &str,
) -> Option<capyard_api::Machine> {
    let owner_id = agent_name.strip_prefix("capyard-");
    let has_owner_id = |object: &&Value| {
        object["metadata"]["annotations"]["capyard.io/owner-id"].as_str() == owner_id
    };
    let maas_machine = state
        .management
        .list_by_kind(&MaasMachine::KIND)
        .find(has_owner_id)?;
    list_machines(state)
        .into_iter()
        .find(|machine| maas_machine["metadata"]["name"] == machine.name())
}

/// Delivers requests to the fake region, subject to the simulator's fault injection.
struct SimulatedTransport {
    region: Arc<Mutex<Region>>,
    simulator: Simulator,
}

/// Reconstructs `consumer_key:token_key:token_secret` from the OAuth PLAINTEXT header.
fn extract_api_key(request: &Request) -> String {
    let Some(Authorization::Raw(header)) = &request.authorization else {
        panic!("no OAuth header")
    };
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8()
            .unwrap()
            .into_owned()
    };
    let get_field = |name: &str| {
        let (_, remainder) = header
            .expose_secret()
            .split_once(&format!("oauth_{name}=\""))
            .unwrap();
        decode(remainder.split_once('"').unwrap().0)
    };
    let token_secret = decode(get_field("signature").strip_prefix('&').unwrap());
    format!(
        "{}:{}:{token_secret}",
        get_field("consumer_key"),
        get_field("token")
    )
}

impl Transport for SimulatedTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            let api_key = extract_api_key(&request);
            let path = request.url.path().split_once("/api/2.0/").unwrap().1;
            let body = request.body.as_deref().unwrap_or_default();
            let mut form = Vec::from_iter(form_urlencoded::parse(body.as_bytes()).into_owned());
            form.extend(request.url.query_pairs().into_owned());
            let call = self
                .simulator
                .simulate_call(request.method != Method::GET, |state| {
                    record_request(state, format_args!("{} {path} {form:?}", request.method));
                    self.region
                        .lock()
                        .handle_request(&api_key, request.method.as_str(), path, &form)
                        .ok_or("the response was lost")
                });
            let (status, body) = call.await.map_err(|failure| failure.cause().to_owned())?;
            let mut headers = http::HeaderMap::new();
            if let Some(location) = self.region.lock().get_redirect(path) {
                headers.insert(http::header::LOCATION, location.parse().unwrap());
            }
            Ok(Response {
                status,
                headers,
                body: fuzz_response(ResponseSource::Provider, body),
            })
        })
    }
}
