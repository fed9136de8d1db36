//! `status.provisioningFailCount` and the limit on attempts to deploy one image.

use capyard_metal3_simulation::{Metal3Fixture, lock_ironic};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::Simulation;
use serde_json::json;

use crate::helpers::{get_host, get_host_blocker, patch_host, provision_free_host};

/// Exceeds the backoff after the first failure, which is 2 minutes.
const RETRY_SECONDS: u64 = 150;

fn set_servers_faulty(simulation: &Simulation, is_faulty: bool) {
    for server in lock_ironic(simulation).servers.values_mut() {
        server.is_faulty = is_faulty;
    }
}

fn get_fail_count(simulation: &Simulation, index: usize) -> i64 {
    get_host(simulation, index)["status"]["provisioningFailCount"]
        .as_i64()
        .unwrap_or_default()
}

fn set_fail_count(simulation: &mut Simulation, index: usize, fail_count: i32) {
    let patch = json!({ "status": { "provisioningFailCount": fail_count } });
    let key = ObjectKey::from_object(get_host(simulation, index));
    simulation
        .state
        .management
        .merge_patch(&key, true, patch)
        .unwrap();
}

/// Returns a simulation and the index of a host whose first deployment has failed.
fn fail_first_deployment() -> (Simulation, usize) {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    set_servers_faulty(&simulation, true);
    let index = provision_free_host(&mut simulation);
    (simulation, index)
}

/// Like [`fail_first_deployment`], with the limit reached and the server repaired.
fn exhaust_attempts() -> (Simulation, usize) {
    let (mut simulation, index) = fail_first_deployment();
    set_fail_count(&mut simulation, index, 5);
    set_servers_faulty(&simulation, false);
    (simulation, index)
}

fn assert_provisioned(simulation: &Simulation, index: usize) {
    let status = &get_host(simulation, index)["status"];
    assert_eq!(status["provisioning"]["state"], "provisioned");
}

#[test]
fn counts_each_failed_deployment_once() {
    let (mut simulation, index) = fail_first_deployment();
    assert_eq!(get_fail_count(&simulation, index), 1);
    simulation.run_for(RETRY_SECONDS, &[]);
    assert_eq!(get_fail_count(&simulation, index), 2);
}

#[test]
fn successful_deployment_resets_fail_count() {
    let (mut simulation, index) = fail_first_deployment();
    set_servers_faulty(&simulation, false);
    simulation.run_for(RETRY_SECONDS, &[]);
    assert_provisioned(&simulation, index);
    assert_eq!(get_fail_count(&simulation, index), 0);
}

#[test]
fn stops_retrying_after_five_failures() {
    let (mut simulation, index) = exhaust_attempts();
    simulation.run_for(RETRY_SECONDS, &[]);
    let [reason, message] = get_host_blocker(&simulation, index);
    assert_eq!(reason, "DeploymentFailed");
    assert!(message.contains("provisioningFailCount"), "{message}");
}

#[test]
fn retries_after_user_resets_fail_count() {
    let (mut simulation, index) = exhaust_attempts();
    simulation.run_for(RETRY_SECONDS, &[]);
    set_fail_count(&mut simulation, index, 0);
    simulation.run_for(30, &[]);
    assert_provisioned(&simulation, index);
}

#[test]
fn retries_with_changed_image() {
    let (mut simulation, index) = exhaust_attempts();
    patch_host(
        &mut simulation,
        index,
        json!({ "spec": { "image": { "checksum": "1" } } }),
    );
    simulation.run_for(30, &[]);
    assert_provisioned(&simulation, index);
    let status = &get_host(&simulation, index)["status"];
    assert_eq!(status["lastAttemptedImage"]["checksum"], "1");
}
