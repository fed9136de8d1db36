//! The blockers for the states and the errors of Ironic's nodes.

use capyard_metal3_simulation::{Metal3Fixture, lock_ironic};
use serde_json::json;

use crate::helpers::{find_free_host, get_host, get_host_blocker, patch_host, provision_free_host};

#[test]
fn blocks_deprovisioning_while_node_is_suspended() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = provision_free_host(&mut simulation);
    patch_host(&mut simulation, index, json!({ "spec": { "image": null } }));
    let states = [
        "service failed",
        "rescue",
        "rescue failed",
        "unrescue failed",
        "deploy hold",
        "clean hold",
        "service hold",
    ];
    for state in states {
        lock_ironic(&simulation).set_provision_state(index, state, Some("step failed"));
        simulation.run_for(10, &[]);
        let [reason, message] = get_host_blocker(&simulation, index);
        assert_eq!(reason, "ProviderRefused", "{state}");
        assert!(
            message.contains(&format!("{state}: step failed")),
            "{message}"
        );
    }
    assert!(
        lock_ironic(&simulation).servers[&index]
            .config_drive
            .is_some()
    );

    lock_ironic(&simulation).set_provision_state(index, "active", None);
    simulation.run_for(60, &[]);
    assert_eq!(
        get_host(&simulation, index)["status"]["provisioning"]["state"],
        "available"
    );
}

#[test]
fn reports_timeouts_of_ironic_39_and_40_as_ramdisk_silent() {
    let last_errors = [
        "Timeout reached while waiting for callback for node 1",
        "Node 1 failed to callback in the timeout window",
        "Node failed to complete cleaning, timeout reached.",
    ];
    for last_error in last_errors {
        let mut simulation = Metal3Fixture::create_converged(1, 0);
        for server in lock_ironic(&simulation).servers.values_mut() {
            server.is_faulty = true;
            server.deploy_error = Some(last_error);
        }
        let index = provision_free_host(&mut simulation);
        assert_eq!(
            get_host_blocker(&simulation, index)[0],
            "RamdiskSilent",
            "{last_error}"
        );
        assert_eq!(
            get_host(&simulation, index)["status"]["errorCount"],
            1,
            "{last_error}"
        );
    }
}

#[test]
fn blocks_host_with_switch_port_configuration() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = find_free_host(&simulation);
    let interface = json!({ "name": "enp1s0", "hostNetworkAttachment": { "name": "a" } });
    patch_host(
        &mut simulation,
        index,
        json!({ "spec": { "networkInterfaces": [interface] } }),
    );
    simulation.run_for(15, &[]);
    let [reason, message] = get_host_blocker(&simulation, index);
    assert_eq!(reason, "Unsupported");
    assert!(message.contains("spec.networkInterfaces"), "{message}");
}
