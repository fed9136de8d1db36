//! TalosControlPlane: objects from other controllers, in-place updates, and the manifest sync.

use capyard_api::conditions::names::UP_TO_DATE;
use capyard_api::{HasConditions, Machine, Resource};
use capyard_hetzner_simulation::HetznerFixture;
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, NEW_VERSION, Simulation, get_by_kind, patch_spec,
};
use capyard_talos::api::TalosControlPlane;
use serde_json::{Value, json};

const SYNC_ANNOTATION: &str = "capyard.io/sync-manifests";
const V1ALPHA3: &str = "controlplane.cluster.x-k8s.io/v1alpha3";

fn get_control_plane(simulation: &Simulation) -> &Value {
    get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)
}

fn is_sync_pending(simulation: &Simulation) -> bool {
    get_control_plane(simulation)["metadata"]["annotations"][SYNC_ANNOTATION].is_string()
}

/// Replaces the control plane with the conversion of a stored v1alpha3 object, and gives its
/// Machines the owner version and the field manager that v1alpha3's controller used.
fn store_as_v1alpha3(simulation: &mut Simulation) {
    let current = get_control_plane(simulation);
    let template = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "HCloudMachineTemplate", "name": "demo-control-plane" });
    let mut spec = current["spec"].clone();
    json_patch::merge(
        &mut spec,
        &json!({ "machineTemplate": null, "infrastructureTemplate": template }),
    );
    let condition =
        json!({ "type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z" });
    let status = json!({ "initialized": true, "bootstrapped": true, "ready": true, "replicas": 3, "readyReplicas": 3, "conditions": [condition] });
    let stored = json!({ "apiVersion": V1ALPHA3, "kind": "TalosControlPlane", "metadata": current["metadata"], "spec": spec, "status": status });

    let store = &mut simulation.state.management;
    store.put(
        TalosControlPlane::definition()
            .convert_to_storage_version(stored)
            .0,
    );
    for machine in Vec::from_iter(store.list_by_kind(&Machine::KIND).cloned()) {
        let text = machine
            .to_string()
            .replace("controlplane.cluster.x-k8s.io/v1beta1", V1ALPHA3)
            .replace("capi-taloscontrolplane", "capyard-taloscontrolplane");
        store.put(serde_json::from_str(&text).unwrap());
    }
}

#[test]
fn stored_v1alpha3_object_is_initialized_before_any_reconcile() {
    let mut simulation = HetznerFixture::create_converged(3, 1);
    store_as_v1alpha3(&mut simulation);
    assert_eq!(
        get_control_plane(&simulation)["status"]["initialization"]["controlPlaneInitialized"],
        true
    );
}

#[test]
fn stored_v1alpha3_object_keeps_its_machines() {
    let mut simulation = HetznerFixture::create_converged(3, 1);
    let names = simulation.list_control_plane_names();
    store_as_v1alpha3(&mut simulation);
    simulation.run_for(120, &[]);
    assert_eq!(simulation.list_control_plane_names(), names);
    assert_eq!(
        get_control_plane(&simulation)["status"]["upToDateReplicas"],
        3
    );
}

/// Upstream's v0.6.0 sets no annotation of capyard, and has further condition types.
#[test]
fn takeover_keeps_machines_and_removes_stale_conditions() {
    let mut simulation = HetznerFixture::create_converged(3, 1);
    let names = simulation.list_control_plane_names();
    let mut control_plane = get_control_plane(&simulation).clone();
    control_plane["status"]["conditions"] = json!([{
        "type": "MachinesSpecUpToDate", "status": "False", "reason": "RollingUpdateInProgress", "message": "",
        "lastTransitionTime": "2030-01-01T00:00:00Z",
    }]);
    simulation.state.management.put(control_plane);
    simulation.remove_capyard_annotations();
    simulation.run_for(120, &[]);
    assert_eq!(simulation.list_control_plane_names(), names);
    let conditions = get_control_plane(&simulation)["status"]["conditions"].to_string();
    assert!(!conditions.contains("MachinesSpecUpToDate"), "{conditions}");
}

#[test]
fn updates_machine_template_fields_in_place() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    let name = simulation.list_control_plane_names().remove(0);
    let template = json!({ "metadata": { "labels": { "tier": "gold" } }, "spec": { "deletion": { "nodeDrainTimeoutSeconds": 7 } } });
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "minReadySeconds": 5, "machineTemplate": template }),
    );
    simulation.run_for(30, &[]);
    let machine = simulation.get_machine(&name);
    assert_eq!(machine.metadata.labels["tier"], "gold");
    assert_eq!(machine.spec.deletion.node_drain_timeout_seconds, Some(7));
    assert_eq!(machine.spec.min_ready_seconds, Some(5));
    assert!(machine.conditions().is_true(UP_TO_DATE));
}

#[test]
fn manifest_sync_is_pending_until_the_upgrade_finishes() {
    let mut simulation = HetznerFixture::create_converged(3, 0);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "version": NEW_VERSION }),
    );
    simulation.run_for(5, &[]);
    assert!(is_sync_pending(&simulation));
    simulation.run_for(600, &[]);
    assert!(!is_sync_pending(&simulation));
}

#[test]
fn rollout_without_version_change_requests_no_manifest_sync() {
    let mut simulation = HetznerFixture::create_converged(3, 0);
    let config = json!({ "controlplane": { "strategicPatches": ["debug: true"] } });
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "controlPlaneConfig": config }),
    );
    simulation.run_for(5, &[]);
    assert_eq!(simulation.list_control_plane_names().len(), 4);
    assert!(!is_sync_pending(&simulation));
}
