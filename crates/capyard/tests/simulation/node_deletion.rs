//! Which failures let a deleting Machine abandon its Node.

use capyard_api::conditions::names::{BLOCKED, DELETING};
use capyard_api::names::annotation::{EXCLUDE_DRAIN, EXCLUDE_VOLUME_WAIT};
use capyard_api::{HasConditions, Machine, MachineDeployment, Resource};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, LocalFixture, patch_spec};
use serde_json::json;

/// A blocked Machine whose `Deleting` reason is `DeletingNode` abandons its Node after
/// `nodeDeletionTimeoutSeconds`.
#[test]
fn unrelated_blocker_is_not_a_failed_node_deletion() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let name = simulation.list_worker_names().remove(0);
    // Without provider objects, only the Node is left to delete.
    let reference = json!({ "name": "absent" });
    let spec = json!({ "infrastructureRef": reference, "bootstrap": { "configRef": reference } });
    simulation.patch_object("Machine", &name, json!({ "spec": spec }));
    // Without a contract label, the control plane cannot be read, which blocks the first step.
    simulation.patch_object(
        "CustomResourceDefinition",
        "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io",
        json!({ "metadata": { "labels": null } }),
    );

    simulation.delete_object(&ObjectKey::new(&Machine::KIND, "default", &name));
    simulation.run_ignoring_invariants(&["availability"], 60, &[]);

    let machine = simulation.get_machine(&name);
    let conditions = machine.conditions();
    assert!(conditions.is_true(BLOCKED));
    assert_ne!(conditions.get(DELETING).unwrap().reason, "DeletingNode");
}

#[test]
fn timeout_counts_from_start_of_node_deletion() {
    const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";
    let mut simulation = LocalFixture::create_converged(1, 1);
    let name = simulation.list_worker_names().remove(0);
    let template = json!({ "spec": { "deletion": { "nodeDeletionTimeoutSeconds": 100 } } });
    patch_spec(
        &mut simulation.state,
        &MachineDeployment::KIND,
        json!({ "template": template }),
    );
    // A drain would wait for the end of the partition.
    let annotations = json!({ HOOK: "", EXCLUDE_DRAIN: "", EXCLUDE_VOLUME_WAIT: "" });
    simulation.patch_machine_metadata(&name, json!({ "annotations": annotations }));
    simulation.run_for(20, &[]);
    simulation.delete_object(&ObjectKey::new(&Machine::KIND, "default", &name));
    simulation.run_ignoring_invariants(&["availability"], 60, &[]);
    simulation.run_ignoring_invariants(&["availability"], 150, &[(0, Event::SetPartitioned(true))]);

    let released_at = simulation.state.now();
    simulation.patch_machine_metadata(&name, json!({ "annotations": { HOOK: null } }));
    simulation.run_ignoring_invariants(&["availability"], 60, &[]);

    let deletion = simulation.get_machine(&name).status.deletion;
    assert!(deletion.node_deletion_start_time >= Some(released_at));
}
