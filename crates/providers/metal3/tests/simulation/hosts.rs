//! The BareMetalHost lifecycle.

use capyard_api::{Machine, Resource};
use capyard_metal3::api::HardwareData;
use capyard_metal3_simulation::{HOST_COUNT, Metal3Fixture, build_host, lock_ironic};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{Event, Simulation};
use serde_json::{Value, json};

use crate::helpers::{
    annotate_host, find_free_host, find_host_by_consumer, find_worker_host, get_host,
    get_host_blocker, patch_host, provision_free_host,
};

fn get_provisioning_state(host: &Value) -> &str {
    host["status"]["provisioning"]["state"]
        .as_str()
        .unwrap_or_default()
}

#[test]
fn does_not_modify_servers_after_loss_of_ironic_database_and_host_status() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let servers_before = lock_ironic(&simulation).servers.clone();
    for events in [&[][..], &[(0, Event::Move)]] {
        lock_ironic(&simulation).drop_database();
        simulation.run_for(120, events);
        simulation.run_until_converged();
        assert_eq!(lock_ironic(&simulation).servers, servers_before);
        assert_eq!(
            lock_ironic(&simulation)
                .list_provision_states()
                .iter()
                .filter(|get_provisioning_state| **get_provisioning_state == "active")
                .count(),
            2
        );
    }

    // Without HardwareData, only `spec.consumerRef` shows that the host is in use.
    let index = find_worker_host(&simulation);
    simulation.state.management.simulate_restore();
    simulation.delete_object(&ObjectKey::new(
        &HardwareData::KIND,
        "default",
        &format!("host-{index}"),
    ));
    lock_ironic(&simulation).drop_database();
    simulation.run_until_converged();
    assert_eq!(
        (
            get_provisioning_state(get_host(&simulation, index)),
            &lock_ironic(&simulation).servers
        ),
        ("provisioned", &servers_before)
    );

    simulation.state.management.simulate_restore();
    lock_ironic(&simulation).restore_outdated_database();
    simulation.run_until_converged();
    assert_eq!(
        (
            get_provisioning_state(get_host(&simulation, index)),
            &lock_ironic(&simulation).servers
        ),
        ("provisioned", &servers_before)
    );
}

#[test]
fn erases_image_that_no_spec_references_only_on_request() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = provision_free_host(&mut simulation);
    simulation.state.management.simulate_restore();
    patch_host(&mut simulation, index, json!({ "spec": { "image": null } }));
    simulation.run_for(120, &[]);
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            lock_ironic(&simulation).servers[&index]
                .config_drive
                .is_some()
        ),
        (vec!["HostInUse"], true)
    );

    annotate_host(&mut simulation, index, "capyard.io/deprovision", Some(""));
    simulation.run_for(60, &[]);
    assert_eq!(
        (
            get_provisioning_state(get_host(&simulation, index)),
            lock_ironic(&simulation).servers[&index]
                .config_drive
                .is_some()
        ),
        ("available", false)
    );
}

#[test]
fn deploys_uninspected_host_and_keeps_image_once_externally_provisioned() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let (mut object, hardware) = (
        build_host(HOST_COUNT),
        json!({ "storage": [{ "name": "/dev/sda" }] }).to_string(),
    );
    let image = json!({ "url": "http://model/own.raw", "checksum": "0" });
    let spec = json!({ "online": true, "inspectionMode": "disabled", "image": image });
    let annotations = json!({ "inspect.metal3.io/hardwaredetails": hardware });
    json_patch::merge(
        &mut object,
        &json!({ "metadata": { "annotations": annotations }, "spec": spec }),
    );
    simulation.apply_object(object);
    simulation.run_for(60, &[]);
    patch_host(
        &mut simulation,
        HOST_COUNT,
        json!({ "spec": { "externallyProvisioned": true, "image": null } }),
    );
    simulation.run_for(60, &[]);
    assert_eq!(
        get_provisioning_state(get_host(&simulation, HOST_COUNT)),
        "externally provisioned"
    );
    assert_eq!(
        lock_ironic(&simulation).servers[&HOST_COUNT].operations,
        ["erase", "write"]
    );
}

#[test]
fn keeps_deleted_host_that_cannot_be_erased_until_detached() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = provision_free_host(&mut simulation);
    patch_host(
        &mut simulation,
        index,
        json!({ "spec": { "bmc": { "credentialsName": "lost" } } }),
    );
    simulation.delete_object(&ObjectKey::from_object(&build_host(index)));
    simulation.run_for(20 * 60, &[]);
    assert!(
        get_host_blocker(&simulation, index)[1].contains("without erasing it, add the annotation")
    );

    annotate_host(
        &mut simulation,
        index,
        "baremetalhost.metal3.io/detached",
        Some(""),
    );
    simulation.run_for(30, &[]);
    assert_eq!(
        (
            get_host(&simulation, index),
            lock_ironic(&simulation).list_provision_states().len()
        ),
        (&Value::Null, HOST_COUNT - 1)
    );
}

#[test]
fn does_not_modify_detached_or_external_host_and_erases_deleted_host_after_its_machine() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let (index, free_index, servers_before) = (
        find_worker_host(&simulation),
        find_free_host(&simulation),
        lock_ironic(&simulation).servers.clone(),
    );
    annotate_host(
        &mut simulation,
        index,
        "baremetalhost.metal3.io/detached",
        Some(""),
    );
    patch_host(
        &mut simulation,
        free_index,
        json!({ "spec": { "externallyProvisioned": true } }),
    );
    simulation.run_for(90, &[]);
    assert_eq!(
        (
            &get_host(&simulation, index)["status"]["operationalStatus"],
            lock_ironic(&simulation).list_provision_states().len()
        ),
        (&json!("detached"), HOST_COUNT - 1)
    );
    assert_eq!(
        get_provisioning_state(get_host(&simulation, free_index)),
        "externally provisioned"
    );

    annotate_host(
        &mut simulation,
        index,
        "baremetalhost.metal3.io/detached",
        None,
    );
    for index in [index, free_index] {
        simulation.delete_object(&ObjectKey::from_object(&build_host(index)));
    }
    simulation.run_for(120, &[]);
    assert_eq!(
        (
            get_provisioning_state(get_host(&simulation, index)),
            get_host(&simulation, free_index),
            &lock_ironic(&simulation).servers
        ),
        ("provisioned", &Value::Null, &servers_before)
    );

    simulation.delete_object(&ObjectKey::new(
        &Machine::KIND,
        "default",
        &simulation.list_worker_names()[0],
    ));
    simulation.run_until_converged();
    let server = lock_ironic(&simulation).servers[&index].clone();
    assert_eq!(
        (
            get_host(&simulation, index),
            server.config_drive,
            server.is_on
        ),
        (&Value::Null, None, false)
    );
    assert_eq!(
        lock_ironic(&simulation).list_provision_states().len(),
        HOST_COUNT - 2
    );
}

#[test]
fn reinspects_only_free_hosts() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let used_index =
        find_host_by_consumer(&simulation, Some(&simulation.list_control_plane_names()[0]));
    let free_index = find_free_host(&simulation);
    for index in [used_index, free_index] {
        annotate_host(&mut simulation, index, "inspect.metal3.io", Some(""));
    }
    simulation.run_for(30, &[]);
    assert_eq!(
        lock_ironic(&simulation).servers[&free_index].operations,
        ["inspect", "inspect"]
    );
    assert_eq!(
        lock_ironic(&simulation).servers[&used_index].operations,
        ["inspect", "erase", "write"]
    );
}

#[test]
fn reboot_annotation_reboots_once_and_suffixed_annotation_keeps_host_off() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = find_host_by_consumer(&simulation, Some(&simulation.list_control_plane_names()[0]));
    let get_power_state = |simulation: &Simulation| {
        lock_ironic(simulation)
            .servers
            .get(&index)
            .map(|server| (server.is_on, server.boot_count))
            .unwrap()
    };
    annotate_host(&mut simulation, index, "reboot.metal3.io", Some(""));
    simulation.run_for(30, &[]);
    assert_eq!(get_power_state(&simulation), (true, 2));

    annotate_host(
        &mut simulation,
        index,
        "reboot.metal3.io/mine",
        Some(r#"{"mode":"hard"}"#),
    );
    simulation.run_for(30, &[]);
    assert_eq!(get_power_state(&simulation), (false, 2));
    annotate_host(&mut simulation, index, "reboot.metal3.io/mine", None);
    simulation.run_for(30, &[]);
    assert_eq!(get_power_state(&simulation), (true, 3));

    patch_host(
        &mut simulation,
        index,
        json!({ "spec": { "disablePowerOff": true } }),
    );
    annotate_host(&mut simulation, index, "reboot.metal3.io", Some(""));
    simulation.run_for(30, &[]);
    assert_eq!(get_power_state(&simulation), (true, 4));
}

#[test]
fn reports_and_retries_failed_deployment() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let set_faulty = |simulation: &Simulation, is_faulty| {
        for server in lock_ironic(simulation).servers.values_mut() {
            server.is_faulty = is_faulty;
        }
    };
    set_faulty(&simulation, true);
    // Unlike virtual-media hosts, network-boot hosts count towards the provisioning limit.
    for index in 0..HOST_COUNT {
        patch_host(
            &mut simulation,
            index,
            json!({ "spec": { "bmc": { "address": format!("redfish://bmc-{index}") } } }),
        );
    }
    simulation.run_for(100, &[(0, Event::ScaleWorkers(1))]);
    let status = &get_host(&simulation, find_worker_host(&simulation))["status"];
    assert_eq!(
        [&status["errorType"], &status["errorMessage"]],
        [
            "provisioning error",
            "provisioning has failed: disk I/O error"
        ]
    );
    assert_eq!(simulation.list_blocker_reasons(), ["DeploymentFailed"; 3]);

    set_faulty(&simulation, false);
    let worker = simulation.list_worker_names();
    simulation.run_until_converged();
    assert_eq!(simulation.list_worker_names(), worker);
}
