//! A Metal3MachineTemplate's `failureDomainDataTemplates`, and a machine's `status.failureDomain`.

use capyard_api::Resource;
use capyard_metal3::api::{Metal3DataTemplate, Metal3Machine};
use capyard_metal3_simulation::{Metal3Fixture, lock_ironic};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, Simulation};
use serde_json::json;

use crate::helpers::{find_free_host, find_worker_host, patch_host};

/// Returns a simulation without workers, whose worker template has the failure domain
/// `failure_domain`. The domain `rack-a` has its own data template, which has no `clusterName`.
fn create_simulation(failure_domain: &str) -> Simulation {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let key = ObjectKey::new(&Metal3DataTemplate::KIND, "default", "demo");
    let default_spec = &simulation.state.management.get(&key).unwrap()["spec"];
    let mut spec =
        json!({ "metaData": default_spec["metaData"], "networkData": default_spec["networkData"] });
    spec["metaData"]["strings"] = json!([{ "key": "rack", "value": "a" }]);
    simulation.apply_object(json!({
        "apiVersion": Metal3DataTemplate::KIND.api_version(),
        "kind": "Metal3DataTemplate",
        "metadata": { "namespace": "default", "name": "rack-a" },
        "spec": spec,
    }));
    let entry = json!({ "failureDomain": "rack-a", "dataTemplate": { "name": "rack-a" } });
    let template = json!({ "spec": { "failureDomain": failure_domain } });
    simulation.patch_object(
        "Metal3MachineTemplate",
        "demo-workers",
        json!({ "spec": { "template": template, "failureDomainDataTemplates": [entry] } }),
    );
    simulation
}

/// Puts a free host in `failure_domain`, and returns its index.
fn label_free_host(simulation: &mut Simulation, failure_domain: &str) -> usize {
    let index = find_free_host(simulation);
    let labels = json!({ "infrastructure.cluster.x-k8s.io/failure-domain": failure_domain });
    patch_host(
        simulation,
        index,
        json!({ "metadata": { "labels": labels } }),
    );
    index
}

fn add_worker(simulation: &mut Simulation) {
    simulation.run_for(60, &[(0, Event::ScaleWorkers(1))]);
}

/// Returns the key `rack` of the metadata on the worker's server.
fn get_worker_rack(simulation: &Simulation) -> Option<String> {
    let server = lock_ironic(simulation).servers[&find_worker_host(simulation)].clone();
    let config_drive = server.config_drive.unwrap();
    config_drive["meta_data"]["rack"].as_str().map(Into::into)
}

#[test]
fn renders_data_template_of_failure_domain() {
    let mut simulation = create_simulation("rack-a");
    let index = label_free_host(&mut simulation, "rack-a");
    add_worker(&mut simulation);
    assert_eq!(find_worker_host(&simulation), index);
    assert_eq!(get_worker_rack(&simulation).as_deref(), Some("a"));
}

#[test]
fn renders_default_data_template_for_unlisted_failure_domain() {
    let mut simulation = create_simulation("rack-b");
    add_worker(&mut simulation);
    assert_eq!(get_worker_rack(&simulation), None);
}

#[test]
fn claims_no_host_outside_listed_failure_domain() {
    let mut simulation = create_simulation("rack-a");
    add_worker(&mut simulation);
    let message = simulation.get_blocker_message("NoFreeHost");
    assert!(message.contains("outside the failure domain"), "{message}");
}

#[test]
fn reports_failure_domain_of_claimed_host() {
    let mut simulation = create_simulation("rack-b");
    label_free_host(&mut simulation, "rack-b");
    add_worker(&mut simulation);
    let key = ObjectKey::new(
        &Metal3Machine::KIND,
        "default",
        &simulation.list_worker_names()[0],
    );
    let machine = simulation.state.management.get(&key).unwrap();
    assert_eq!(machine["status"]["failureDomain"], "rack-b");
}

#[test]
fn keeps_deleted_data_template_without_cluster_while_in_use() {
    let mut simulation = create_simulation("rack-a");
    label_free_host(&mut simulation, "rack-a");
    add_worker(&mut simulation);
    let key = ObjectKey::new(&Metal3DataTemplate::KIND, "default", "rack-a");
    simulation.delete_object(&key);
    simulation.run_for(10, &[]);
    assert!(simulation.state.management.get(&key).is_some());
}
