//! A manager whose endpoint or credentials lead to another Ironic.

use capyard_metal3_simulation::{
    FakeIronic, HOST_COUNT, Metal3Fixture, build_host, lock_datacenter, lock_ironic,
};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, Simulation};
use serde_json::{Value, json};

use crate::helpers::{
    annotate_host, find_free_host, find_worker_host, get_host, get_host_blocker, patch_host,
    provision_free_host,
};

const OTHER_ENDPOINT: &str = "http://other";
const ENDPOINT_ANNOTATION: &str = "capyard.io/ironic-endpoint";

/// Sets the next manager's `IRONIC_ENDPOINT` to `endpoint`. If given, `other_ironic` serves it.
fn redirect_manager(
    simulation: &Simulation,
    endpoint: Option<&'static str>,
    other_ironic: Option<FakeIronic>,
) {
    let mut datacenter = lock_datacenter(simulation);
    datacenter.endpoint = endpoint;
    datacenter.other_ironic = other_ironic;
}

fn count_other_writes(simulation: &Simulation) -> usize {
    lock_datacenter(simulation)
        .other_ironic
        .as_ref()
        .unwrap()
        .write_count
}

#[test]
fn refuses_empty_ironic_at_another_endpoint_until_corrected() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let (index, free_index) = (find_worker_host(&simulation), find_free_host(&simulation));
    // A move drops the status, so the annotations alone must identify Ironic.
    simulation.state.management.simulate_restore();
    redirect_manager(
        &simulation,
        Some(OTHER_ENDPOINT),
        Some(FakeIronic::default()),
    );
    simulation.delete_object(&ObjectKey::from_object(&build_host(free_index)));
    simulation.run_for(300, &[(0, Event::ScaleWorkers(0))]);
    assert_eq!(
        [index, free_index].map(|index| get_host_blocker(&simulation, index)[0]),
        ["CredentialsMismatch"; 2]
    );
    assert_eq!(
        (
            count_other_writes(&simulation),
            simulation.list_worker_names().len()
        ),
        (0, 1)
    );

    redirect_manager(&simulation, None, None);
    simulation.run_until_converged();
    assert_eq!(
        (
            lock_ironic(&simulation).servers[&index]
                .config_drive
                .is_some(),
            get_host(&simulation, free_index)
        ),
        (false, &Value::Null)
    );
}

#[test]
fn does_not_modify_same_named_nodes_of_another_site() {
    for endpoint in [None, Some(OTHER_ENDPOINT)] {
        let mut simulation = Metal3Fixture::create_converged(1, 1);
        let (index, other_ironic) = (
            find_worker_host(&simulation),
            lock_ironic(&simulation).clone_for_other_site(),
        );
        redirect_manager(&simulation, endpoint, Some(other_ironic));
        simulation.run_for(300, &[(0, Event::ScaleWorkers(0))]);
        assert_eq!(
            get_host_blocker(&simulation, index)[0],
            "CredentialsMismatch",
            "{endpoint:?}"
        );
        assert_eq!(
            (
                count_other_writes(&simulation),
                simulation.list_worker_names().len()
            ),
            (0, 1),
            "{endpoint:?}"
        );
    }
}

#[test]
fn keeps_deleted_hosts_while_empty_ironic_cannot_reach_their_bmcs() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let external_index = provision_free_host(&mut simulation);
    patch_host(
        &mut simulation,
        external_index,
        json!({ "spec": { "externallyProvisioned": true } }),
    );
    let index = (0..HOST_COUNT)
        .rfind(|index| get_host(&simulation, *index)["spec"]["online"] == false)
        .unwrap();
    let image = get_host(&simulation, external_index)["spec"]["image"].clone();
    patch_host(
        &mut simulation,
        index,
        json!({ "spec": { "online": true, "image": image } }),
    );
    simulation.run_for(60, &[]);

    lock_ironic(&simulation).drop_database();
    lock_ironic(&simulation).is_isolated = true;
    for deleted_index in [index, external_index] {
        simulation.delete_object(&ObjectKey::from_object(&build_host(deleted_index)));
    }
    simulation.run_for(20 * 60, &[]);
    assert_eq!(
        [index, external_index].map(|index| get_host_blocker(&simulation, index)[0]),
        ["BmcUnreachable"; 2]
    );

    lock_ironic(&simulation).is_isolated = false;
    simulation.run_for(20 * 60, &[]);
    let servers = lock_ironic(&simulation).servers.clone();
    let get_outcome = |index| {
        (
            get_host(&simulation, index).is_null(),
            servers[&index].is_on,
            servers[&index].config_drive.is_some(),
        )
    };
    assert_eq!(
        [index, external_index].map(get_outcome),
        [(true, false, false), (true, false, true)]
    );
}

#[test]
fn accepts_same_ironic_at_another_endpoint() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    redirect_manager(&simulation, Some("http://user@other:80/v1/"), None);
    simulation.run_for(30, &[]);
    assert_eq!(simulation.list_blocker_reasons(), [""; 0]);
    assert_eq!(
        get_host(&simulation, 0)["metadata"]["annotations"][ENDPOINT_ANNOTATION],
        OTHER_ENDPOINT
    );
}

#[test]
fn adopts_hosts_in_replacement_ironic_once_annotated() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let servers_before = lock_ironic(&simulation).servers.clone();
    lock_ironic(&simulation).drop_database();
    redirect_manager(&simulation, Some(OTHER_ENDPOINT), None);
    simulation.run_for(30, &[]);
    assert_eq!(lock_ironic(&simulation).list_provision_states(), [""; 0]);

    for index in 0..HOST_COUNT {
        annotate_host(
            &mut simulation,
            index,
            ENDPOINT_ANNOTATION,
            Some("http://other/"),
        );
    }
    simulation.run_for(60, &[]);
    assert_eq!(
        lock_ironic(&simulation)
            .list_provision_states()
            .iter()
            .filter(|state| **state == "active")
            .count(),
        2
    );
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            &lock_ironic(&simulation).servers
        ),
        (vec![], &servers_before)
    );
}

#[test]
fn deletes_detached_host_without_its_ironic() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let (index, other_ironic) = (
        provision_free_host(&mut simulation),
        lock_ironic(&simulation).clone_for_other_site(),
    );
    redirect_manager(&simulation, Some(OTHER_ENDPOINT), Some(other_ironic));
    annotate_host(
        &mut simulation,
        index,
        "baremetalhost.metal3.io/detached",
        Some(""),
    );
    simulation.delete_object(&ObjectKey::from_object(&build_host(index)));
    simulation.run_for(30, &[]);
    assert_eq!(
        (
            get_host(&simulation, index),
            count_other_writes(&simulation)
        ),
        (&Value::Null, 0)
    );
}

#[test]
fn erases_host_that_outdated_database_lists_as_available() {
    for is_deleted in [false, true] {
        let mut simulation = Metal3Fixture::create_converged(1, 0);
        let index = provision_free_host(&mut simulation);
        lock_ironic(&simulation).set_provision_state(index, "available", None);
        if is_deleted {
            simulation.delete_object(&ObjectKey::from_object(&build_host(index)));
        } else {
            patch_host(&mut simulation, index, json!({ "spec": { "image": null } }));
        }
        simulation.run_for(60, &[]);
        assert_eq!(
            lock_ironic(&simulation).servers[&index].config_drive,
            None,
            "is_deleted: {is_deleted}"
        );
    }
}
