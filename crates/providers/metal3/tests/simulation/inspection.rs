//! Inspection through the BMC, with `inspectionMode: fast`.

use capyard_metal3_simulation::{HOST_COUNT, Metal3Fixture, build_host, lock_ironic};
use serde_json::json;

use crate::helpers::{find_free_host, get_host, patch_host};

#[test]
fn fast_inspection_records_hardware_without_booting_ramdisk() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let mut host = build_host(HOST_COUNT);
    host["spec"]["inspectionMode"] = "fast".into();
    simulation.apply_object(host);
    simulation.run_for(60, &[]);
    assert_eq!(
        lock_ironic(&simulation).servers[&HOST_COUNT].operations,
        ["inspect through BMC"]
    );
    let status = &get_host(&simulation, HOST_COUNT)["status"];
    assert_eq!(status["provisioning"]["state"], "available");
    assert_eq!(status["hardware"]["nics"][0]["name"], "enp1s0");
}

#[test]
fn switches_to_fast_inspection_after_failed_inspection() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    let index = find_free_host(&simulation);
    lock_ironic(&simulation).set_provision_state(index, "inspect failed", Some("no callback"));
    let metadata = json!({ "annotations": { "inspect.metal3.io": "" } });
    patch_host(
        &mut simulation,
        index,
        json!({ "metadata": metadata, "spec": { "inspectionMode": "fast" } }),
    );
    simulation.run_for(60, &[]);
    assert_eq!(
        lock_ironic(&simulation).servers[&index].operations,
        ["inspect", "inspect through BMC"]
    );
}
