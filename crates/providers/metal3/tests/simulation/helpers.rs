//! Helpers that several Metal3 test modules use. A host's index is the suffix of its name.

use capyard_api::Resource;
use capyard_api::json::iter_items;
use capyard_metal3::api::BareMetalHost;
use capyard_metal3_simulation::HOST_COUNT;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::Simulation;
use serde_json::{Value, json};

/// Returns the BareMetalHost `host-{index}`, or null if it does not exist.
pub(crate) fn get_host(simulation: &Simulation, index: usize) -> &Value {
    let key = ObjectKey::new(&BareMetalHost::KIND, "default", &format!("host-{index}"));
    simulation
        .state
        .management
        .get(&key)
        .unwrap_or(&Value::Null)
}

/// Returns the reason and the message of a host's `Blocked` condition, or empty strings.
pub(crate) fn get_host_blocker(simulation: &Simulation, index: usize) -> [&str; 2] {
    let mut conditions = iter_items(&get_host(simulation, index)["status"]["conditions"]);
    let blocked_condition = conditions
        .find(|condition| condition["type"] == "Blocked")
        .unwrap_or(&Value::Null);
    ["reason", "message"].map(|field| blocked_condition[field].as_str().unwrap_or_default())
}

pub(crate) fn patch_host(simulation: &mut Simulation, index: usize, patch: Value) {
    simulation.patch_object("BareMetalHost", &format!("host-{index}"), patch);
}

/// Sets the annotation `key` of a host, or removes it if `value` is `None`.
pub(crate) fn annotate_host(
    simulation: &mut Simulation,
    index: usize,
    key: &str,
    value: Option<&str>,
) {
    patch_host(
        simulation,
        index,
        json!({ "metadata": { "annotations": { key: value } } }),
    );
}

/// Returns the index of the first host whose `spec.consumerRef.name` is `consumer_name`.
pub(crate) fn find_host_by_consumer(simulation: &Simulation, consumer_name: Option<&str>) -> usize {
    (0..HOST_COUNT)
        .find(|index| {
            get_host(simulation, *index)["spec"]["consumerRef"]["name"].as_str() == consumer_name
        })
        .unwrap()
}

/// Returns the index of the first host without a consumer.
pub(crate) fn find_free_host(simulation: &Simulation) -> usize {
    find_host_by_consumer(simulation, None)
}

/// Returns the index of the first worker's host.
pub(crate) fn find_worker_host(simulation: &Simulation) -> usize {
    find_host_by_consumer(simulation, Some(&simulation.list_worker_names()[0]))
}

/// Provisions a free host without a Machine, and returns its index.
pub(crate) fn provision_free_host(simulation: &mut Simulation) -> usize {
    let index = find_free_host(simulation);
    let image = json!({ "url": "http://model/own.raw", "checksum": "0" });
    patch_host(
        simulation,
        index,
        json!({ "spec": { "online": true, "image": image } }),
    );
    simulation.run_for(60, &[]);
    index
}
