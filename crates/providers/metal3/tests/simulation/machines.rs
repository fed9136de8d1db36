//! The hosts of Machines: selection, reuse, label sync, remediation and pause.

use std::collections::BTreeSet;

use capyard_api::builtin::Node;
use capyard_api::{Machine, Resource};
use capyard_metal3::api::{BareMetalHost, Metal3Machine};
use capyard_metal3_simulation::{
    HOST_COUNT, Metal3Fixture, build_bmc_secret, build_host, format_mac_address, lock_datacenter,
    lock_ironic,
};
use capyard_simulation::{InstanceState, ObjectKey};
use capyard_simulation_harness::{ENDPOINT_HOST, Event, Simulation, WORKERS_KIND, patch_spec};
use serde_json::{Value, json};

use crate::helpers::{find_worker_host, get_host, patch_host};

#[test]
fn node_reuse_makes_replacement_wait_for_same_host() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let (index, old_workers) = (
        find_worker_host(&simulation),
        simulation.list_worker_names(),
    );
    let reuse = json!({ "spec": { "nodeReuse": true, "template": { "spec": { "automatedCleaningMode": "disabled" } } } });
    simulation.patch_object("Metal3MachineTemplate", "demo-workers", reuse);
    simulation.run_for(
        30,
        &[(
            5,
            Event::RollWorkers {
                surge: 0,
                unavailable: 1,
            },
        )],
    );
    simulation.run_until_converged();
    assert!(
        simulation.list_worker_names() != old_workers && find_worker_host(&simulation) == index
    );
    assert_eq!(
        lock_ironic(&simulation).servers[&index].operations,
        ["inspect", "erase", "write", "write"]
    );
    simulation.assert_clean_deletion();
}

#[test]
fn syncs_host_labels_with_listed_prefix_to_node() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let (index, node) = (
        find_worker_host(&simulation),
        ObjectKey::new(&Node::KIND, "", &simulation.list_worker_names()[0]),
    );
    let prefixes = json!({ "metal3.io/metal3-label-sync-prefixes": "rack.example, row.example" });
    simulation.patch_object(
        "Metal3Cluster",
        "demo",
        json!({ "metadata": { "annotations": prefixes } }),
    );
    for slot in [json!("7"), Value::Null] {
        patch_host(
            &mut simulation,
            index,
            json!({ "metadata": { "labels": { "row.example/slot": slot, "other.example/slot": "1" } } }),
        );
        simulation.run_for(10, &[]);
        let labels = &simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&node)
            .unwrap()["metadata"]["labels"];
        assert_eq!(
            [&labels["row.example/slot"], &labels["other.example/slot"]],
            [&slot, &Value::Null]
        );
    }
}

#[test]
fn reboots_unresponsive_node_and_marks_host_unhealthy_if_reboot_fails() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let (index, worker) = (
        find_worker_host(&simulation),
        simulation.list_worker_names().remove(0),
    );
    let (version, kind) = (
        "infrastructure.cluster.x-k8s.io/v1beta2",
        "Metal3RemediationTemplate",
    );
    let spec = json!({ "template": { "spec": { "strategy": { "type": "Reboot", "retryLimit": 1, "timeoutSeconds": 120 } } } });
    simulation
        .apply_object(json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "reboot" }, "spec": spec }));
    let reference = json!({ "apiVersion": version, "kind": kind, "name": "reboot" });
    simulation.patch_object(
        "MachineHealthCheck",
        "demo",
        json!({ "spec": { "remediation": { "templateRef": reference } } }),
    );

    simulation.run_for(150, &[(0, Event::SuspendKubelet(0))]);
    assert_eq!(lock_ironic(&simulation).servers[&index].boot_count, 2);
    simulation.run_for(30, &[(0, Event::ResumeKubelets)]);
    simulation.run_until_converged();
    let node = simulation.state.workload_clusters[ENDPOINT_HOST]
        .store
        .get(&ObjectKey::new(&Node::KIND, "", &worker))
        .unwrap();
    assert!(
        simulation.list_worker_names() == [worker.as_str()]
            && !node.to_string().contains("out-of-service"),
        "{node}"
    );

    simulation
        .state
        .set_instance_state(&worker, InstanceState::Stopped);
    simulation.run_until_converged();
    assert!(
        find_worker_host(&simulation) != index
            && lock_ironic(&simulation).servers[&index].boot_count == 4
    );
    assert!(
        get_host(&simulation, index)["metadata"]["annotations"]["capm3.metal3.io/unhealthy"]
            .is_string()
    );
}

#[test]
fn propagates_pause_to_hosts_and_restores_their_status_after_move() {
    let mut simulation = Metal3Fixture::create_converged(1, 1);
    let index = find_worker_host(&simulation);
    let list_annotation_keys = |simulation: &Simulation| {
        let annotations = get_host(simulation, index)["metadata"]["annotations"]
            .as_object()
            .unwrap();
        Vec::from_iter(
            annotations
                .keys()
                .filter(|key| !key.starts_with("capyard.io/ironic-"))
                .cloned(),
        )
    };
    simulation.patch_object("Cluster", "demo", json!({ "spec": { "paused": true } }));
    simulation.run_for(10, &[]);
    assert_eq!(
        BTreeSet::from_iter(list_annotation_keys(&simulation)),
        [
            "baremetalhost.metal3.io/paused",
            "baremetalhost.metal3.io/status"
        ]
        .map(String::from)
        .into()
    );

    let history = get_host(&simulation, index)["status"]["operationHistory"].clone();
    simulation.run_for(10, &[(0, Event::Move)]);
    simulation.patch_object("Cluster", "demo", json!({ "spec": { "paused": false } }));
    simulation.run_until_converged();
    assert_eq!(
        (
            list_annotation_keys(&simulation),
            &get_host(&simulation, index)["status"]["operationHistory"]
        ),
        (
            vec!["clusterctl.cluster.x-k8s.io/block-move".into()],
            &history
        )
    );
}

/// The test writes the host status that upstream's baremetal-operator would write.
#[test]
fn provisions_machine_through_external_operator() {
    let mut simulation = Metal3Fixture::create_applied(1, 0);
    lock_datacenter(&simulation).has_external_operator = true;
    let hardware = json!({ "nics": [{ "name": "enp1s0", "mac": format_mac_address(3) }], "storage": [{ "name": "/dev/sda" }] });
    let report_host_status = |simulation: &mut Simulation, state: &str, error: &str| {
        let status = json!({ "provisioning": { "state": state }, "errorMessage": error, "hardware": hardware });
        simulation
            .state
            .management
            .merge_patch(
                &ObjectKey::from_object(&build_host(3)),
                true,
                json!({ "status": status }),
            )
            .unwrap();
        simulation.run_for(10, &[]);
    };
    report_host_status(&mut simulation, "available", "");
    assert_eq!(
        get_host(&simulation, 3)["spec"]["image"]["url"],
        "http://model/a.raw"
    );
    report_host_status(&mut simulation, "provisioning", "no disk");
    assert_eq!(simulation.list_blocker_reasons(), ["KeepsFailing"; 2]);
    report_host_status(&mut simulation, "provisioned", "");

    let machine = simulation
        .state
        .management
        .list_by_kind(&Machine::KIND)
        .next()
        .unwrap();
    assert!(
        machine["spec"]["providerID"]
            .as_str()
            .unwrap()
            .starts_with("metal3://default/host-3/")
    );
    assert!(
        lock_ironic(&simulation).list_provision_states().is_empty()
            && get_host(&simulation, 3)["metadata"]["finalizers"].is_null()
    );
}

#[test]
fn claims_each_of_1000_hosts_at_most_once_and_counts_skipped_hosts() {
    let mut simulation = Metal3Fixture::create_converged(1, 0);
    for index in HOST_COUNT..1000 {
        let mut host = build_host(index);
        host["metadata"]["labels"] = json!({ "rack": (index / 50).to_string() });
        host["spec"]["bmc"]["credentialsName"] = format!("bmc-{index}").into();
        simulation.apply_object(build_bmc_secret(&format!("bmc-{index}")));
        simulation.apply_object(host);
    }
    let selector =
        json!({ "hostSelector": { "matchLabels": { "rack": "7" } }, "dataTemplate": null });
    simulation.patch_object(
        "Metal3MachineTemplate",
        "demo-workers",
        json!({ "spec": { "template": { "spec": selector } } }),
    );
    simulation.patch_object(
        "MachineHealthCheck",
        "demo",
        json!({ "spec": { "checks": { "nodeStartupTimeoutSeconds": 0 } } }),
    );
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "replicas": 51 }),
    );
    simulation.run_for(50, &[]);

    let hosts = simulation
        .state
        .management
        .list_by_kind(&BareMetalHost::KIND);
    let consumers =
        Vec::from_iter(hosts.filter_map(|host| host["spec"]["consumerRef"]["name"].as_str()));
    assert_eq!(
        (
            consumers.len(),
            BTreeSet::from_iter(&consumers).len(),
            simulation.list_blocker_reasons()
        ),
        (51, 51, vec!["NoFreeHost"; 2])
    );
    let statuses = Vec::from_iter(
        simulation
            .state
            .management
            .list_by_kind(&Metal3Machine::KIND)
            .map(Value::to_string),
    )
    .concat();
    assert!(
        statuses.contains("1000 skipped: 950 not matched by hostSelector")
            && statuses.contains("50 in use")
    );
}
