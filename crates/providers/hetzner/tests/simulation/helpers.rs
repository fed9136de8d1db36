//! Helpers that several Hetzner test modules use.

use capyard_api::Resource;
use capyard_hetzner::api::HetznerCluster;
use capyard_hetzner_simulation::lock_project;
use capyard_simulation_harness::{Simulation, patch_spec};
use serde_json::{Value, json};

/// The annotation on objects, and the label on cloud resources, that identifies their owner.
pub(crate) const OWNER_ID_KEY: &str = "capyard.io/owner-id";

/// Counts the requests that contain `text` since the fake's log was last cleared.
pub(crate) fn count_requests(simulation: &Simulation, text: &str) -> usize {
    lock_project(simulation)
        .log
        .iter()
        .filter(|request| request.contains(text))
        .count()
}

pub(crate) fn get_load_balancer(simulation: &Simulation) -> Value {
    lock_project(simulation)
        .list_all("load_balancers")
        .remove(0)
}

pub(crate) fn patch_load_balancer_spec(simulation: &mut Simulation, spec: Value) {
    patch_spec(
        &mut simulation.state,
        &HetznerCluster::KIND,
        json!({ "controlPlaneLoadBalancer": spec }),
    );
}

/// Removes capyard's labels and annotations, so that the cluster looks as if upstream created it.
pub(crate) fn remove_capyard_metadata(simulation: &mut Simulation) {
    for plural in ["servers", "load_balancers", "networks", "placement_groups"] {
        let resources = lock_project(simulation).list_all(plural);
        for mut resource in resources {
            resource["labels"]
                .as_object_mut()
                .unwrap()
                .remove(OWNER_ID_KEY);
            let path = format!("/{plural}/{}", resource["id"]);
            lock_project(simulation).execute_admin_request(
                "PUT",
                &path,
                json!({ "labels": resource["labels"] }),
            );
        }
    }
    simulation.remove_capyard_annotations();
}
