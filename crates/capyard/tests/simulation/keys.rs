//! The loss of a cluster's key Secrets, and their reuse by a later cluster, in each distribution.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_hetzner_simulation::HetznerFixture;
use capyard_maas_simulation::MaasFixture;
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, CreateSimulation, LocalFixture, Simulation, get_by_kind, list_machines,
};
use serde_json::{Value, json};

/// For each distribution: `create_converged`, `create_applied`, and the name of a key Secret.
const DISTRIBUTIONS: [(CreateSimulation, CreateSimulation, &str); 3] = [
    (
        LocalFixture::create_converged,
        LocalFixture::create_applied,
        "demo-sa",
    ),
    (
        HetznerFixture::create_converged,
        HetznerFixture::create_applied,
        "demo-talos",
    ),
    (
        MaasFixture::create_converged,
        MaasFixture::create_applied,
        "demo-token",
    ),
];

fn get_secret(simulation: &Simulation, name: &str) -> Value {
    simulation
        .state
        .management
        .get(&ObjectKey::new(&Secret::KIND, "default", name))
        .unwrap()
        .clone()
}

/// Copies `secret` without its owner, as an orphaning deletion leaves it.
fn copy_without_owner(secret: &Value, annotations: &Value) -> Value {
    let mut metadata = json!({ "namespace": "default", "name": secret["metadata"]["name"], "annotations": annotations });
    capyard_api::json::remove_all_nulls(&mut metadata);
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": secret["data"] })
}

fn assert_rejects_inherited_secret(mut simulation: Simulation, secret: &Value) {
    simulation.state.management.put(copy_without_owner(
        secret,
        &secret["metadata"]["annotations"],
    ));
    simulation.run_for(30, &[]);
    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"SecretInherited"),
        "{}: {:?}",
        secret["metadata"]["name"],
        simulation.list_blocker_reasons()
    );
    assert!(list_machines(&simulation.state).is_empty());
}

#[test]
fn new_cluster_rejects_orphaned_key_secret() {
    for (create_converged, create_applied, name) in DISTRIBUTIONS {
        assert_rejects_inherited_secret(
            create_applied(1, 0),
            &get_secret(&create_converged(1, 0), name),
        );
    }
}

#[test]
fn new_cluster_rejects_manually_recreated_key_secret() {
    for (create_converged, create_applied, name) in DISTRIBUTIONS {
        let mut simulation = create_converged(1, 0);
        let secret = get_secret(&simulation, name);
        simulation.delete_object(&ObjectKey::from_object(&secret));
        simulation
            .state
            .management
            .put(copy_without_owner(&secret, &Value::Null));
        simulation.run_for(30, &[]);
        assert_rejects_inherited_secret(create_applied(1, 0), &get_secret(&simulation, name));
    }
}

#[test]
fn new_cluster_uses_user_supplied_key_secret() {
    for (create_converged, create_applied, name) in DISTRIBUTIONS {
        let (mut simulation, secret) = (
            create_applied(1, 0),
            get_secret(&create_converged(1, 0), name),
        );
        simulation
            .state
            .management
            .put(copy_without_owner(&secret, &Value::Null));
        simulation.run_until_converged();
        let stored_secret = get_secret(&simulation, name);
        assert_eq!(list_machines(&simulation.state).len(), 1, "{name}");
        assert!(
            stored_secret["metadata"]["ownerReferences"].is_null(),
            "{name} must not be regenerated or adopted"
        );
        assert!(
            stored_secret["metadata"]["annotations"]["capyard.io/cluster-key"].is_null(),
            "{name} must stay reusable"
        );
    }
}

#[test]
fn new_cluster_does_not_adopt_key_secret_of_deleted_owner() {
    for (create_converged, create_applied, name) in DISTRIBUTIONS {
        let (mut simulation, mut secret) = (
            create_applied(1, 0),
            get_secret(&create_converged(1, 0), name),
        );
        secret["metadata"]["ownerReferences"][0]["uid"] = "deleted".into();
        // The finalizer delays garbage collection.
        secret["metadata"]["finalizers"] = json!(["example.com/delay"]);
        secret["metadata"]["uid"] = "stale".into();
        simulation.state.management.put(secret);
        simulation.run_for(30, &[]);
        assert!(list_machines(&simulation.state).is_empty(), "{name}");

        simulation.patch_object(
            "Secret",
            name,
            json!({ "metadata": { "finalizers": null } }),
        );
        simulation.run_until_converged();
        assert_ne!(
            get_secret(&simulation, name)["metadata"]["uid"],
            "stale",
            "{name}"
        );
    }
}

#[test]
fn secret_lost_blocker_names_restore_command() {
    for (create_converged, _, name) in DISTRIBUTIONS {
        let mut simulation = create_converged(1, 0);
        simulation.delete_object(&ObjectKey::new(&Secret::KIND, "default", name));
        simulation.run_for(30, &[]);
        let status = get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["status"].to_string();
        assert!(
            status.contains("capyard restore --only-missing"),
            "{name}: {status}"
        );
    }
}
