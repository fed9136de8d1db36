//! Which resources are deleted with a ClusterResourceSet.

use capyard_api::Resource;
use capyard_api::addons::ClusterResourceSet;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::LocalFixture;
use serde_json::json;

#[test]
fn deleting_a_set_keeps_the_resources_that_it_no_longer_lists() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let build_metadata = |name: &str| json!({ "namespace": "default", "name": name });
    let resources = [
        ("ConfigMap", "listed"),
        ("ConfigMap", "unlisted"),
        ("Secret", "unlisted"),
    ];
    let keys = resources.map(|(kind, name)| {
        let mut object =
            json!({ "apiVersion": "v1", "kind": kind, "metadata": build_metadata(name) });
        if kind == "Secret" {
            object["type"] = ClusterResourceSet::SECRET_TYPE.into();
        }
        ObjectKey::from_object(&simulation.state.management.create(object).unwrap())
    });
    let references = resources.map(|(kind, name)| json!({ "kind": kind, "name": name }));
    let set = json!({
        "apiVersion": ClusterResourceSet::KIND.api_version(), "kind": "ClusterResourceSet", "metadata": build_metadata("a"),
        "spec": { "clusterSelector": { "matchLabels": { "a": "b" } }, "resources": references },
    });
    let set = ObjectKey::from_object(&simulation.state.management.create(set).unwrap());
    simulation.run_for(10, &[]);
    for key in &keys {
        assert_eq!(
            simulation.state.management.get(key).unwrap()["metadata"]["ownerReferences"][0]["name"],
            "a"
        );
    }

    simulation
        .state
        .management
        .merge_patch(
            &set,
            false,
            json!({ "spec": { "resources": [references[0]] } }),
        )
        .unwrap();
    simulation.run_for(10, &[]);
    simulation.delete_object(&set);
    simulation.run_for(10, &[]);
    assert_eq!(
        keys.map(|key| simulation.state.management.get(&key).is_some()),
        [false, true, true]
    );
}
