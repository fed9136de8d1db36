//! A ClusterClass that declares its templates inline, and fills them with patches.

use capyard_api::json::remove_all_nulls;
use capyard_api::names::annotation::CLONED_FROM_NAME;
use capyard_api::{ClusterClass, Resource};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ClassFixture, RECOVERY_SECONDS, Simulation, edit_topology, get_by_kind,
    patch_spec,
};
use serde_json::json;

use super::{format_launches, get_topology_condition};

/// Replaces each `templateRef` of the class with an inline template and a patch that adds the same
/// spec, and deletes the template objects.
fn convert_to_inline_templates(simulation: &mut Simulation) {
    let mut spec = get_by_kind(&simulation.state, &ClusterClass::KIND)["spec"].clone();
    let control_plane = json!({ "controlPlane": true });
    let workers = json!({ "machineDeploymentClass": { "names": ["general"] } });
    let (mut definitions, mut template_keys) = (Vec::new(), Vec::new());
    for (pointer, targets) in [
        ("/infrastructure", &json!({ "infrastructureCluster": true })),
        ("/controlPlane", &control_plane),
        ("/controlPlane/machineInfrastructure", &control_plane),
        ("/workers/machineDeployments/0/bootstrap", &workers),
        ("/workers/machineDeployments/0/infrastructure", &workers),
    ] {
        let component = spec.pointer_mut(pointer).unwrap();
        let reference = component["templateRef"].take();
        let (api_version, kind) = (&reference["apiVersion"], &reference["kind"]);
        component["template"] = json!({ "apiVersion": api_version, "kind": kind });
        let template = simulation
            .state
            .management
            .list_all()
            .find(|object| {
                object["kind"] == *kind && object["metadata"]["name"] == reference["name"]
            })
            .unwrap();
        definitions.push(json!({
            "selector": { "apiVersion": api_version, "kind": kind, "matchResources": targets },
            "jsonPatches": [{ "op": "add", "path": "/spec", "value": template["spec"] }],
        }));
        let key = ObjectKey::from_object(template);
        if !template_keys.contains(&key) {
            template_keys.push(key);
        }
    }
    // A merge patch replaces a list as a whole, so a null inside one would be stored.
    remove_all_nulls(&mut spec["workers"]);
    let content_patch = json!({ "name": "content", "definitions": definitions });
    spec["patches"]
        .as_array_mut()
        .unwrap()
        .insert(0, content_patch);
    patch_spec(&mut simulation.state, &ClusterClass::KIND, spec);
    for key in &template_keys {
        simulation.delete_object(key);
    }
}

#[test]
fn creates_cluster_without_template_objects() {
    let mut simulation = ClassFixture::create_applied(1, 1);
    convert_to_inline_templates(&mut simulation);
    simulation.run_until_converged();
    let control_plane = get_by_kind(&simulation.state, &CONTROL_PLANE_KIND);
    assert!(control_plane["metadata"]["annotations"][CLONED_FROM_NAME].is_null());
}

#[test]
fn switch_to_inline_templates_replaces_no_machine() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    convert_to_inline_templates(&mut simulation);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(get_topology_condition(&simulation).0, "ReconcileSucceeded");
    assert_eq!(simulation.format_machine_operations(), "");
}

#[test]
fn rotates_inline_template_when_patch_result_changes() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    convert_to_inline_templates(&mut simulation);
    edit_topology(&mut simulation.state, |topology| {
        topology["variables"] = json!([{ "name": "maxPods", "value": 60 }])
    });
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(format_launches(&simulation), "workers 33");
}

#[test]
fn component_without_template_blocks_topology() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    let patch = json!({ "controlPlane": { "templateRef": null } });
    patch_spec(&mut simulation.state, &ClusterClass::KIND, patch);
    simulation.run_for(20, &[]);
    let (_, message) = get_topology_condition(&simulation);
    assert!(
        message.contains("spec.controlPlane has neither templateRef nor template"),
        "{message}"
    );
}
