//! Runs Talos on Hetzner in the simulation harness. The real provider calls a fake Hetzner Cloud
//! project, whose servers become the simulator's instances.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::sync::{Arc, LazyLock};

use base64::Engine;
use capyard_api::Resource;
use capyard_hetzner::ClientPool;
use capyard_hetzner::api::HCloudMachine;
use capyard_hetzner_fake::{ApiResponse, Project, TOKEN};
use capyard_manifest::Scheme;
use capyard_provider_sdk::transport::{Authorization, Request, Response, Transport};
use capyard_runtime::Registry;
use capyard_simulation::{
    BootstrapSimulator as _, InstanceState, ObjectKey, SimulationState, Simulator,
};
use capyard_simulation_harness::{
    ClusterSize, ConvergedCache, ENDPOINT_HOST, ProviderFixture, ResponseSource, Run, START_TIME,
    Simulation, build_scheme, fuzz_response, is_deleting, parse_provider_example, record_request,
    run_seed,
};
use capyard_talos::simulation::TalosBootstrapSimulator;
use futures::future::BoxFuture;
use http::Method;
use parking_lot::{Mutex, MutexGuard};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

const SECRET_NAME: &str = "demo-hetzner";

/// `examples/hetzner-talos.yaml`, with a private network and the simulator's endpoint.
static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let secret = json!({ "stringData": null, "data": { "token": base64::prelude::BASE64_STANDARD.encode(TOKEN) } });
    let cluster = json!({ "spec": { "hcloudNetwork": { "enabled": true }, "controlPlaneEndpoint": { "host": ENDPOINT_HOST } } });
    parse_provider_example(
        include_str!("../../../../../examples/hetzner-talos.yaml"),
        &[("Secret", secret), ("HetznerCluster", cluster)],
    )
});

/// The Hetzner provider and the Talos distribution, with a fake project.
pub struct HetznerFixture {
    project: Arc<Mutex<Project>>,
}

impl HetznerFixture {
    /// Returns a simulation in which the manifest is applied and no controller has run.
    pub fn create_applied(control_plane_count: u8, worker_count: u8) -> Simulation {
        let fixture = Self::new(Project::new(START_TIME.parse().unwrap()));
        Simulation::apply_manifest(
            fixture,
            Arc::new(TalosBootstrapSimulator),
            ClusterSize::new(control_plane_count, worker_count),
        )
    }

    /// Returns a simulation of a cluster that matches its manifest. The result is cached.
    pub fn create_converged(control_plane_count: u8, worker_count: u8) -> Simulation {
        static CACHE: ConvergedCache<Project> = ConvergedCache::new();
        let (state, project) = CACHE.get_or_converge(
            ClusterSize::new(control_plane_count, worker_count),
            || Self::create_applied(control_plane_count, worker_count),
            |simulation| lock_project(simulation).clone(),
        );
        Simulation::new(state, Self::new(project))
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

    fn new(project: Project) -> Self {
        Self {
            project: Arc::new(Mutex::new(project)),
        }
    }
}

/// Locks the fake project of `simulation`. Drop the guard before the next run.
pub fn lock_project(simulation: &Simulation) -> MutexGuard<'_, Project> {
    simulation.get_fixture::<HetznerFixture>().project.lock()
}

impl ProviderFixture for HetznerFixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        let transport = SimulatedTransport {
            project: self.project.clone(),
            simulator: simulator.clone(),
        };
        capyard_talos::simulation::register(registry, simulator);
        capyard_hetzner::register(registry, &ClientPool::new(transport));
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        static SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| build_scheme(register_kinds));
        SCHEME.clone()
    }

    fn sync_instances(&self, state: &mut SimulationState) {
        let mut project = self.project.lock();
        project.advance_clock(state.now());
        let target_addresses = Vec::from_iter(
            project
                .get_routes()
                .into_values()
                .flatten()
                .map(|target| target.ip().to_string()),
        );
        for server in project.iter_guests().filter(|server| server.is_on) {
            let id = server.id.to_string();
            if !state.instances.contains_key(&id) && server.boot_count == 1 {
                let kubelet_image = server.user_data.split_once("/kubelet:");
                let version = kubelet_image
                    .and_then(|(_, rest)| rest.lines().next())
                    .unwrap_or_default();
                state.launch_instance(
                    &id,
                    &server.name,
                    ENDPOINT_HOST,
                    version,
                    TalosBootstrapSimulator.parse_bootstrap_data(server.user_data.as_bytes()),
                );
            }
            if let Some(instance) = state.instances.get_mut(&id) {
                instance.address = server.address.to_string();
                instance.is_attached = target_addresses.contains(&instance.address);
            }
        }
        for (id, name) in Vec::from_iter(
            state
                .instances
                .iter()
                .map(|(id, instance)| (id.clone(), instance.name.clone())),
        ) {
            let machine_key = ObjectKey::new(&HCloudMachine::KIND, "default", &name);
            let is_machine_deleted = state.management.get(&machine_key).is_none_or(is_deleting);
            match project.iter_guests().find(|server| server.name == name) {
                Some(server) if server.is_on => {}
                Some(_) if !is_machine_deleted => {
                    state.instances.get_mut(&id).unwrap().state = InstanceState::Stopped
                }
                _ => state.destroy_instance(&id),
            }
        }
        state.networks = project.list_resources().into_iter().collect();
    }

    fn is_user_owned(&self, object: &Value) -> bool {
        object["metadata"]["name"] == SECRET_NAME && object["metadata"]["finalizers"].is_null()
    }
}

/// Registers the Talos and Hetzner kinds, for [`build_scheme`].
pub fn register_kinds(registry: &mut Registry) {
    capyard_talos::register(registry);
    capyard_hetzner::register(registry, &ClientPool::from_env());
}

/// Delivers requests to the fake project, subject to the simulator's fault injection.
struct SimulatedTransport {
    project: Arc<Mutex<Project>>,
    simulator: Simulator,
}

impl Transport for SimulatedTransport {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move {
            let Some(Authorization::Bearer(token)) = &request.authorization else {
                panic!("no bearer token")
            };
            let token = token.expose_secret();
            let method = &request.method;
            let path = request.url.as_str().split_once("/v1").unwrap().1;
            let body: Value = request
                .body
                .as_deref()
                .map_or(Value::Null, |body| serde_json::from_str(body).unwrap());
            let call = self
                .simulator
                .simulate_call(*method != Method::GET, |state| {
                    record_request(state, format_args!("{token} {method} {path} {body}"));
                    self.project
                        .lock()
                        .handle_request(token, method.as_str(), path, &body)
                        .ok_or("the response was lost")
                });
            let ApiResponse {
                status,
                remaining,
                body,
            } = call.await.map_err(|failure| failure.cause().to_owned())?;
            let mut headers = http::HeaderMap::new();
            headers.insert("ratelimit-remaining", remaining.into());
            Ok(Response {
                status,
                headers,
                body: fuzz_response(ResponseSource::Provider, body.to_string()),
            })
        })
    }
}
