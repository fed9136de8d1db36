//! MachinePools. Each test performs the writes of the infrastructure provider.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::{Node, Secret};
use capyard_api::{MachinePool, Resource};
use capyard_hetzner_simulation::HetznerFixture;
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_simulation::{BootstrapSimulator, InstanceState, ObjectKey};
use capyard_simulation_harness::{
    ENDPOINT_HOST, Event, LocalFixture, NEW_VERSION, OLD_VERSION, Simulation, get_by_kind,
    patch_spec,
};
use serde_json::{Value, json};

const GROUP: &str = "infrastructure.cluster.x-k8s.io";

fn add_pool(simulation: &mut Simulation, kind: &str, version: &str, spec: Value) {
    let (metadata, store) = (
        json!({ "namespace": "default", "name": "jobs" }),
        &mut simulation.state.management,
    );
    let crd = json!({ "name": format!("acmemachinepools.{GROUP}"), "labels": { "cluster.x-k8s.io/v1beta2": "v1" } });
    store.put(json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": crd }));
    let status = json!({ "initialization": { "provisioned": true } });
    store.put(json!({ "apiVersion": format!("{GROUP}/v1"), "kind": "AcmeMachinePool", "metadata": metadata, "status": status }));
    let machine = json!({
        "clusterName": "demo",
        "version": OLD_VERSION,
        "bootstrap": { "configRef": { "apiGroup": "bootstrap.cluster.x-k8s.io", "kind": kind, "name": "jobs" } },
        "infrastructureRef": { "apiGroup": GROUP, "kind": "AcmeMachinePool", "name": "jobs" },
    });
    let pool = json!({ "clusterName": "demo", "template": { "spec": machine } });
    for (api_version, kind, spec) in [
        (format!("bootstrap.cluster.x-k8s.io/{version}"), kind, spec),
        (MachinePool::KIND.api_version(), "MachinePool", pool),
    ] {
        store
            .apply("user", json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec }))
            .unwrap();
    }
    simulation.run_for(20, &[]);
}

fn get_bootstrap_data(simulation: &Simulation) -> String {
    let name =
        get_by_kind(&simulation.state, &MachinePool::KIND)["spec"]["template"]["spec"]["bootstrap"]
            ["dataSecretName"]
            .as_str()
            .unwrap();
    let secret = simulation
        .state
        .management
        .get(&ObjectKey::new(&Secret::KIND, "default", name))
        .unwrap();
    String::from_utf8(
        BASE64_STANDARD
            .decode(secret["data"]["value"].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

/// Launches the instance `name` with the bootstrap `data`, and returns whether it joined. If so,
/// it becomes the only entry in the pool's `providerIDList`.
fn try_join(simulation: &mut Simulation, name: &str, data: &str) -> bool {
    simulation.state.launch_instance(
        name,
        name,
        ENDPOINT_HOST,
        OLD_VERSION,
        KubeadmBootstrapSimulator.parse_bootstrap_data(data.as_bytes()),
    );
    simulation.run_for(10, &[]);
    let (id, workload_cluster) = (
        format!("acme://{name}"),
        simulation
            .state
            .workload_clusters
            .get_mut(ENDPOINT_HOST)
            .unwrap(),
    );
    if workload_cluster
        .store
        .merge_patch(
            &ObjectKey::new(&Node::KIND, "", name),
            false,
            json!({ "spec": { "providerID": id } }),
        )
        .is_ok()
    {
        simulation.patch_object(
            "AcmeMachinePool",
            "jobs",
            json!({ "spec": { "providerIDList": [id] } }),
        );
        simulation.run_for(10, &[]);
    }
    simulation.state.get_instance(name).unwrap().state == InstanceState::Running
}

#[test]
fn rotates_kubeadm_token_and_expires_previous_token() {
    let mut simulation = LocalFixture::create_converged(1, 0);
    add_pool(&mut simulation, "KubeadmConfig", "v1beta2", json!({}));
    let first_data = get_bootstrap_data(&simulation);
    simulation.run_for(2000, &[]);
    assert!(
        get_bootstrap_data(&simulation) == first_data
            && try_join(&mut simulation, "slow", &first_data),
        "the token must be renewed until a Node has joined"
    );
    assert_eq!(
        get_by_kind(&simulation.state, &MachinePool::KIND)["status"]["phase"],
        "Running"
    );

    simulation.run_for(600, &[]);
    assert!(
        get_bootstrap_data(&simulation) != first_data
            && try_join(&mut simulation, "booting", &first_data),
        "the previous token must remain valid after a rotation"
    );
    simulation.run_for(2000, &[]);
    assert!(!try_join(&mut simulation, "stale", &first_data));
    let current_data = get_bootstrap_data(&simulation);
    assert!(try_join(&mut simulation, "fresh", &current_data));
    let nodes = simulation.state.workload_clusters[ENDPOINT_HOST]
        .store
        .list_by_kind(&Node::KIND)
        .map(|node| node["metadata"]["name"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(nodes.filter(|name| !name.starts_with("demo"))),
        ["fresh"],
        "Nodes that are not in providerIDList must be deleted"
    );

    // After a restore, `providerIDList` is stale until the provider has reconciled.
    let stale_patch = json!({ "metadata": { "finalizers": ["acme"] }, "spec": { "providerIDList": ["acme://slow"] } });
    simulation.patch_object("AcmeMachinePool", "jobs", stale_patch);
    simulation.run_for(30, &[(0, Event::Move)]);
    assert!(
        simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&ObjectKey::new(&Node::KIND, "", "fresh"))
            .is_some()
    );
    assert_eq!(simulation.list_blocker_reasons(), [""; 0]);
}

#[test]
fn regenerates_talos_config_for_new_pool_version() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    add_pool(
        &mut simulation,
        "TalosConfig",
        "v1beta1",
        json!({ "generateType": "worker" }),
    );
    assert!(
        get_bootstrap_data(&simulation).contains("type: worker")
            && get_bootstrap_data(&simulation).contains(&format!("kubelet:{OLD_VERSION}"))
    );
    patch_spec(
        &mut simulation.state,
        &MachinePool::KIND,
        json!({ "template": { "spec": { "version": NEW_VERSION } } }),
    );
    simulation.run_for(20, &[]);
    assert!(get_bootstrap_data(&simulation).contains(&format!("kubelet:{NEW_VERSION}")));
}

#[test]
fn rejects_machine_name_hostname_in_talos_pool() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    add_pool(
        &mut simulation,
        "TalosConfig",
        "v1beta1",
        json!({ "generateType": "worker" }),
    );
    simulation.patch_object(
        "TalosConfig",
        "jobs",
        json!({ "spec": { "hostname": { "source": "MachineName" } } }),
    );
    simulation.run_for(20, &[]);
    assert_eq!(simulation.list_blocker_reasons(), ["TalosConfigInvalid"]);
}
