//! Key rotation, and credentials of another region or user.

use capyard_api::{Cluster, Resource};
use capyard_maas_fake::{KEY, OTHER_REGION_KEY, OTHER_USER_KEY, ROTATED_KEY};
use capyard_maas_simulation::{MaasFixture, SECRET_NAME, lock_region};
use capyard_simulation_harness::{Event, RECOVERY_SECONDS, Simulation, get_by_kind};
use serde_json::json;

use crate::helpers::{list_resources, patch_machine_template};

fn set_api_key(simulation: &mut Simulation, key: &str) {
    simulation.set_secret_value(SECRET_NAME, "MAAS_API_KEY", key);
    lock_region(simulation).log.clear();
}

#[track_caller]
fn assert_only_reads(simulation: &Simulation) {
    let log = lock_region(simulation).log.clone();
    assert!(
        !log.is_empty() && log.iter().all(|request| request.starts_with("GET ")),
        "{log:?}"
    );
}

#[test]
fn key_of_another_account_creates_nothing_and_loses_no_machine() {
    for key in [OTHER_REGION_KEY, OTHER_USER_KEY] {
        let mut simulation = MaasFixture::create_converged(1, 1);
        set_api_key(&mut simulation, key);
        simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(2))]);
        assert_eq!(
            simulation.list_distinct_blocker_reasons(),
            ["CredentialsMismatch"],
            "{key}"
        );
        assert_eq!(
            get_by_kind(&simulation.state, &Cluster::KIND)["status"]["workers"]["availableReplicas"],
            1
        );
        assert_only_reads(&simulation);

        set_api_key(&mut simulation, KEY);
        simulation.run_until_converged();
    }
}

#[test]
fn key_of_another_region_blocks_deletion_after_a_move() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    set_api_key(&mut simulation, OTHER_REGION_KEY);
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

    set_api_key(&mut simulation, ROTATED_KEY);
    simulation.assert_clean_deletion();
}

#[test]
fn key_of_another_user_does_not_allocate_a_second_machine() {
    let mut simulation = MaasFixture::create_applied(1, 0);
    patch_machine_template(
        &mut simulation,
        "demo-control-plane",
        json!({ "image": "ubuntu/warty" }),
    );
    simulation.run_for(60, &[]);
    set_api_key(&mut simulation, OTHER_USER_KEY);
    simulation.run_for(60, &[]);
    assert_eq!(
        simulation.list_distinct_blocker_reasons(),
        ["CredentialsMismatch"]
    );
    assert_only_reads(&simulation);
}

#[test]
fn rotated_key_and_renamed_endpoint_are_accepted() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    set_api_key(&mut simulation, ROTATED_KEY);
    simulation.set_secret_value(SECRET_NAME, "MAAS_ENDPOINT", "http://renamed/MAAS");
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(2))]);
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            list_resources(&simulation).len()
        ),
        (vec![], 4)
    );
    simulation.assert_clean_deletion();
}

#[test]
fn non_administrator_key_is_reported_and_can_be_replaced() {
    let mut simulation = MaasFixture::create_applied(1, 0);
    set_api_key(&mut simulation, OTHER_USER_KEY);
    simulation.run_for(60, &[]);
    assert_eq!(
        simulation.list_distinct_blocker_reasons(),
        ["CredentialsRefused"]
    );

    set_api_key(&mut simulation, KEY);
    simulation.run_until_converged();
}

#[test]
fn annotation_completes_deletion_after_the_region_was_reinstalled() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    set_api_key(&mut simulation, OTHER_REGION_KEY);
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);

    simulation.accept_mismatched_credentials("MaasCluster");
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        get_by_kind(&simulation.state, &Cluster::KIND).is_null(),
        "{:?}",
        simulation.list_blocker_reasons()
    );
}
