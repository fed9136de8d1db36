//! Runs the provider in the simulator. It is registered only through its descriptor.

use std::sync::{Arc, LazyLock};

use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_manifest::{Document, ObjectSet, Scheme};
use capyard_runtime::Registry;
use capyard_simulation::{BootstrapSimulator, SimulationState, Simulator, SimulatorAdapter};
use capyard_simulation_harness::{
    ClusterSize, ENDPOINT_HOST, OLD_VERSION, ProviderFixture, Simulation, build_scheme,
    parse_manifest,
};
use serde_json::{Value, json};

use crate::codes::INSTANCE_TYPE_UNKNOWN;
use crate::{CloudClient, build_descriptor};

/// What `capyard new demo --provider example` would print, with the simulator's DNS domain.
static MANIFEST: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut registry = Registry::default();
    capyard_kubeadm::build_descriptor().register(&mut registry);
    register_provider(&mut registry, CloudClient::default());
    let provider = &registry.provider_templates[0];
    let distribution = &registry.distribution_templates[0];
    let variables = json!({
        "name": "demo",
        "quotedName": "demo",
        "namespace": "default",
        "version": OLD_VERSION,
        "controlPlanes": 1,
        "workers": 1,
        "machineTemplates": ["demo-control-plane", "demo-workers"],
        "providerName": provider.name,
        "provider": provider.variables,
        "distributionName": distribution.name,
        "distribution": distribution.variables,
    });
    let common_template = include_str!("../../../capyard/src/commands/new.yaml");
    let template = [common_template, distribution.template, provider.template].join("---\n");
    let manifest = capyard_go_template::render_template(&template, &variables).unwrap();
    parse_manifest(&manifest.replace("example.test", "model"))
});

static SCHEME: LazyLock<Arc<Scheme>> =
    LazyLock::new(|| build_scheme(|registry| register_provider(registry, CloudClient::default())));

fn register_provider(registry: &mut Registry, client: CloudClient) {
    build_descriptor::<SimulatorAdapter>(client).register(registry);
}

/// The example provider with kubeadm. The cloud's instances become the simulator's instances.
struct ExampleFixture(CloudClient);

impl ProviderFixture for ExampleFixture {
    fn register_controllers(&self, registry: &mut Registry, simulator: &Simulator) {
        capyard_kubeadm::simulation::register(registry, simulator);
        register_provider(registry, self.0.clone());
    }

    fn get_manifest(&self) -> &'static [Value] {
        &MANIFEST
    }

    fn get_scheme(&self) -> Arc<Scheme> {
        SCHEME.clone()
    }

    fn sync_instances(&self, state: &mut SimulationState) {
        let cloud = self.0.cloud.lock();
        for (owner_id, instance) in &cloud.instances {
            let spec = &instance.spec;
            let bootstrap = KubeadmBootstrapSimulator.parse_bootstrap_data(&spec.user_data);
            state.launch_instance(
                owner_id,
                &spec.name,
                ENDPOINT_HOST,
                &spec.kubernetes_version,
                bootstrap,
            );
            let simulated_instance = state.instances.get_mut(owner_id).unwrap();
            simulated_instance.address = instance.address.to_string();
            simulated_instance.is_attached = instance.is_attached;
        }
        for owner_id in Vec::from_iter(state.instances.keys().cloned()) {
            if !cloud.instances.contains_key(&owner_id) {
                state.destroy_instance(&owner_id);
            }
        }
        state.networks.clone_from(&cloud.load_balancers);
    }
}

#[test]
fn creates_and_deletes_kubeadm_cluster() {
    let client = CloudClient::default();
    let mut simulation = Simulation::apply_manifest(
        ExampleFixture(client.clone()),
        Arc::new(KubeadmBootstrapSimulator),
        ClusterSize::new(3, 2),
    );

    simulation.run_until_converged();
    assert_eq!(client.cloud.lock().instances.len(), 5);
    assert_eq!(client.cloud.lock().load_balancers.len(), 1);

    simulation.assert_clean_deletion();
    assert!(client.cloud.lock().instances.is_empty());
    assert!(client.cloud.lock().load_balancers.is_empty());
}

/// Returns whether validation reports `instance-type-unknown` for a template with `instance_type`.
fn is_reported_as_unknown(instance_type: &str) -> bool {
    let template = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
        "kind": "ExampleMachineTemplate",
        "metadata": { "namespace": "default", "name": "demo" },
        "spec": { "template": { "spec": { "instanceType": instance_type } } },
    });
    let mut objects = ObjectSet::default();
    objects.add(SCHEME.load_object(Document::from_value(template), None).0);
    SCHEME
        .validate_objects(&objects)
        .iter()
        .any(|finding| finding.code == INSTANCE_TYPE_UNKNOWN)
}

#[test]
fn accepts_known_instance_type() {
    assert!(!is_reported_as_unknown("large"));
}

#[test]
fn rejects_unknown_instance_type() {
    assert!(is_reported_as_unknown("medium"));
}
