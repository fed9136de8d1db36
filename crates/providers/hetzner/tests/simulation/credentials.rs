//! Token rotation, and tokens of another project.

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Resource};
use capyard_hetzner::api::HetznerCluster;
use capyard_hetzner_fake::{OTHER_PROJECT_TOKEN, READ_ONLY_TOKEN, ROTATED_TOKEN, TOKEN};
use capyard_hetzner_simulation::{HetznerFixture, lock_project};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{
    ENDPOINT_HOST, Event, RECOVERY_SECONDS, Simulation, get_by_kind, patch_spec,
};
use serde_json::{Value, json};

use crate::helpers::remove_capyard_metadata;

fn set_token(simulation: &mut Simulation, token: &str) {
    simulation.set_secret_value("demo-hetzner", "token", token);
}

fn delete_resources_manually(simulation: &mut Simulation) {
    for plural in ["servers", "load_balancers", "networks", "placement_groups"] {
        let resources = lock_project(simulation).list_all(plural);
        for resource in resources {
            lock_project(simulation).execute_admin_request(
                "DELETE",
                &format!("/{plural}/{}", resource["id"]),
                Value::Null,
            );
        }
    }
}

#[track_caller]
fn assert_other_project_unchanged(simulation: &Simulation) {
    let log = lock_project(simulation).get_other_project().log.clone();
    assert!(
        !log.is_empty() && log.iter().all(|request| request.starts_with("GET ")),
        "{log:?}"
    );
}

#[test]
fn token_of_another_project_creates_nothing_and_loses_no_machine() {
    for is_from_upstream in [false, true] {
        let mut simulation = HetznerFixture::create_converged(1, 1);
        if is_from_upstream {
            remove_capyard_metadata(&mut simulation);
        }
        set_token(&mut simulation, OTHER_PROJECT_TOKEN);
        simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(2))]);

        assert_eq!(
            simulation.list_distinct_blocker_reasons(),
            ["CredentialsMismatch"]
        );
        assert_eq!(
            get_by_kind(&simulation.state, &Cluster::KIND)["status"]["workers"]["availableReplicas"],
            1
        );
        assert_other_project_unchanged(&simulation);
        let copy = simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&ObjectKey::new(&Secret::KIND, "kube-system", "hcloud"))
            .unwrap();
        assert_eq!(
            serde_json::from_value::<Secret>(copy.clone())
                .unwrap()
                .get_str("token"),
            Some(TOKEN)
        );

        set_token(&mut simulation, TOKEN);
        simulation.run_until_converged();
    }
}

#[test]
fn token_of_another_project_blocks_deletion_after_a_move() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    set_token(&mut simulation, OTHER_PROJECT_TOKEN);
    simulation.run_for(30, &[(0, Event::Move)]);
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);

    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"CredentialsMismatch"),
        "{:?}",
        simulation.list_blocker_reasons()
    );
    assert_eq!(
        (
            simulation.list_control_plane_names().len(),
            simulation.list_worker_names().len()
        ),
        (1, 1)
    );
    assert_other_project_unchanged(&simulation);

    set_token(&mut simulation, ROTATED_TOKEN);
    simulation.assert_clean_deletion();
}

#[test]
fn token_of_another_project_blocks_deletion_of_a_cluster_without_servers() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    lock_project(&simulation).server_limit = 0;
    simulation.run_for(60, &[]);
    set_token(&mut simulation, OTHER_PROJECT_TOKEN);
    simulation.run_for(30, &[(0, Event::Move)]);
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);

    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"CredentialsMismatch"),
        "{:?}",
        simulation.list_blocker_reasons()
    );
    assert!(!get_by_kind(&simulation.state, &HetznerCluster::KIND).is_null());
    assert_other_project_unchanged(&simulation);
}

#[test]
fn rotated_token_is_accepted_and_proves_manual_deletion() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    set_token(&mut simulation, ROTATED_TOKEN);
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(2))]);
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            lock_project(&simulation).list_all("servers").len()
        ),
        (vec![], 3)
    );

    delete_resources_manually(&mut simulation);
    simulation.assert_clean_deletion();
}

#[test]
fn token_rotated_at_deletion_deletes_a_cluster_that_has_only_servers() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    let spec = json!({
        "controlPlaneEndpoint": { "port": 6443 },
        "controlPlaneLoadBalancer": { "enabled": false },
        "hcloudNetwork": { "enabled": false },
        "hcloudPlacementGroups": null,
    });
    patch_spec(&mut simulation.state, &HetznerCluster::KIND, spec);
    let template = json!({ "spec": { "template": { "spec": { "placementGroupName": null } } } });
    simulation.patch_object("HCloudMachineTemplate", "demo-control-plane", template);
    simulation.run_for(60, &[]);
    assert_eq!(lock_project(&simulation).list_resources().len(), 1);

    set_token(&mut simulation, ROTATED_TOKEN);
    simulation.delete_object(&ObjectKey::new(&HetznerCluster::KIND, "default", "demo"));
    simulation.assert_clean_deletion();
}

#[test]
fn annotation_completes_deletion_after_manual_cleanup_and_rotation() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    delete_resources_manually(&mut simulation);
    set_token(&mut simulation, ROTATED_TOKEN);
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);

    simulation.accept_mismatched_credentials("HetznerCluster");
    simulation.assert_clean_deletion();
}

#[test]
fn read_only_token_is_reported_and_can_be_replaced() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    set_token(&mut simulation, READ_ONLY_TOKEN);
    simulation.run_for(60, &[]);
    assert!(
        simulation
            .get_blocker_message("CredentialsRefused")
            .contains("read and write token")
    );

    set_token(&mut simulation, TOKEN);
    simulation.run_until_converged();
}
