//! Powering on and releasing machines.

use capyard_api::{Cluster, Resource};
use capyard_maas_simulation::{MaasFixture, lock_region};
use capyard_simulation_harness::{Event, RECOVERY_SECONDS, get_by_kind};
use serde_json::json;

use crate::helpers::patch_machine_template;

/// The index of the only worker in the region's machines.
const WORKER_INDEX: usize = 1;

#[test]
fn power_on_keeps_the_user_data() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    let expected_user_data = lock_region(&simulation).machines[WORKER_INDEX]
        .user_data
        .clone()
        .unwrap();
    lock_region(&simulation).machines[WORKER_INDEX].is_on = false;
    simulation.run_for(60, &[]);
    let machine = lock_region(&simulation).machines[WORKER_INDEX].clone();
    assert!(machine.is_on && machine.user_data == Some(expected_user_data));
}

#[test]
fn in_memory_machine_that_is_off_is_lost() {
    let mut simulation = MaasFixture::create_applied(1, 1);
    patch_machine_template(
        &mut simulation,
        "demo-workers",
        json!({ "deployInMemory": true }),
    );
    simulation.run_until_converged();
    simulation.delete_health_check();
    lock_region(&simulation).machines[WORKER_INDEX].is_on = false;
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .get_blocker_message("MachineLost")
            .contains("deployed in memory")
    );
    assert!(!lock_region(&simulation).machines[WORKER_INDEX].is_on);
}

#[test]
fn failed_release_blocks_cluster_deletion_until_it_is_released_manually() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    lock_region(&simulation).machines[WORKER_INDEX].has_failed_bmc = true;
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .get_blocker_message("ReleaseFailed")
            .contains("rack-1")
    );
    assert!(!get_by_kind(&simulation.state, &Cluster::KIND).is_null());

    lock_region(&simulation).machines[WORKER_INDEX].has_failed_bmc = false;
    lock_region(&simulation).execute_admin_request(
        "POST",
        "machines/m4x001/",
        &[("op", "release")],
    );
    simulation.assert_clean_deletion();
}

#[test]
fn failed_release_in_a_running_cluster_records_a_warning_and_does_not_block() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    lock_region(&simulation).machines[WORKER_INDEX].has_failed_bmc = true;
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(0))]);
    let warning = simulation
        .state
        .management
        .list_all()
        .find(|object| object["reason"] == "ReleaseFailed")
        .unwrap();
    assert!(warning["message"].as_str().unwrap().contains("rack-1"));
    assert_eq!(simulation.list_worker_names(), [""; 0]);
}

#[test]
fn locked_machine_is_reported_and_released_after_unlock() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    lock_region(&simulation).machines[WORKER_INDEX].is_locked = true;
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(0))]);
    assert!(
        simulation
            .get_blocker_message("MachineLocked")
            .contains("machine unlock m4x001")
    );

    lock_region(&simulation).machines[WORKER_INDEX].is_locked = false;
    simulation.run_until_converged();
}
