//! Edits a Cluster's `spec.topology`, and compares it with the generated objects.

use capyard_api::json::iter_items;
use capyard_api::names::label;
use capyard_api::{Cluster, Resource};
use capyard_simulation::{ObjectKey, SimulationState};
use serde_json::{Value, json};

use crate::cluster::{CONTROL_PLANE_KIND, WORKERS_KIND, get_by_kind};

/// The InfraCluster, the control plane with one template, and the MachineDeployment with two
/// templates and a MachineHealthCheck.
const GENERATED_OBJECT_COUNT: usize = 7;

/// Calls `edit` on the Cluster's `spec.topology` and stores the result. Returns `false` if the
/// Cluster has no topology or the write fails.
pub fn edit_topology(state: &mut SimulationState, edit: impl FnOnce(&mut Value)) -> bool {
    let cluster = get_by_kind(state, &Cluster::KIND);
    let key = ObjectKey::from_object(cluster);
    let mut topology = cluster["spec"]["topology"].clone();
    if !topology.is_object() {
        return false;
    }
    edit(&mut topology);
    state
        .management
        .merge_patch(&key, false, json!({ "spec": { "topology": topology } }))
        .is_ok()
}

/// Describes how the generated objects differ from the Cluster's topology, if it has one.
pub(crate) fn find_topology_drift(state: &SimulationState) -> Option<String> {
    let topology = get_by_kind(state, &Cluster::KIND)["spec"].get("topology")?;
    let control_plane = &get_by_kind(state, &CONTROL_PLANE_KIND)["spec"];
    let workers = &get_by_kind(state, &WORKERS_KIND)["spec"];
    let actual = [
        &control_plane["version"],
        &workers["template"]["spec"]["version"],
        &control_plane["replicas"],
        &workers["replicas"],
    ];
    let deployment = &topology["workers"]["machineDeployments"][0];
    let expected = [
        &topology["version"],
        deployment.get("version").unwrap_or(&topology["version"]),
        &topology["controlPlane"]["replicas"],
        &deployment["replicas"],
    ];
    let is_generated = |object: &&Value| {
        object["metadata"]["labels"]
            .get(label::TOPOLOGY_OWNED)
            .is_some()
            && iter_items(&object["metadata"]["ownerReferences"])
                .any(|owner| owner["kind"] == "Cluster")
    };
    let resources = Vec::from_iter(
        state
            .management
            .list_all()
            .filter(is_generated)
            .map(|object| ObjectKey::from_object(object).resource),
    );
    (actual != expected || resources.len() != GENERATED_OBJECT_COUNT).then(|| {
        format!(
            "the topology generated versions and replicas {actual:?} and resources {resources:?}"
        )
    })
}
