//! Servers: their request counts, the blockers of their creation, and their remediation.

use capyard_api::builtin::Node;
use capyard_api::{Machine, MachineHealthCheck, Resource};
use capyard_hetzner_fake::Fault;
use capyard_hetzner_simulation::{HetznerFixture, lock_project};
use capyard_simulation::{ObjectKey, PropagationPolicy};
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ENDPOINT_HOST, Event, RECOVERY_SECONDS, Simulation, WORKERS_KIND,
    patch_spec,
};
use serde_json::{Value, json};

use crate::helpers::count_requests;

/// A permanent failure of the only worker, whose server is created after the control plane's.
const WORKER_FAILURE: Event = Event::FailInstance(1);

fn patch_machine_template(simulation: &mut Simulation, name: &str, spec: Value) {
    simulation.patch_object(
        "HCloudMachineTemplate",
        name,
        json!({ "spec": { "template": { "spec": spec } } }),
    );
}

fn enable_reboot_remediation(simulation: &mut Simulation) {
    let mut template = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "kind": "HCloudRemediationTemplate", "name": "reboot" });
    patch_spec(
        &mut simulation.state,
        &MachineHealthCheck::KIND,
        json!({ "remediation": { "templateRef": template } }),
    );
    template["metadata"] = json!({ "namespace": "default", "name": template["name"].take() });
    template["spec"] =
        json!({ "template": { "spec": { "strategy": { "retryLimit": 2, "timeout": "1m" } } } });
    simulation.state.management.apply("user", template).unwrap();
}

fn count_servers(simulation: &Simulation) -> usize {
    lock_project(simulation).list_all("servers").len()
}

#[test]
fn converged_cluster_of_20_machines_sends_under_200_requests_per_hour() {
    let mut simulation = HetznerFixture::create_converged(3, 17);
    let creation_request_count = std::mem::take(&mut lock_project(&simulation).log).len();
    simulation.run_for(3600, &[]);
    println!(
        "{creation_request_count} requests for creation, {} in the next hour",
        count_requests(&simulation, "")
    );
    assert!(
        count_servers(&simulation) == 20
            && count_requests(&simulation, "") < 200
            && count_requests(&simulation, "GET ") == count_requests(&simulation, "")
    );
}

#[test]
fn reads_every_page_of_servers() {
    let mut simulation = HetznerFixture::create_applied(1, 1);
    for index in 0..60 {
        let labels = json!({ "caph-cluster-demo": "owned", "capyard.io/owner-id": "another" });
        let server = json!({ "name": format!("other-{index}"), "server_type": "cx23", "image": "ubuntu-24.04", "location": "fsn1", "labels": labels, "start_after_create": false });
        lock_project(&simulation).execute_admin_request("POST", "/servers", server);
    }
    simulation.run_until_converged();
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        (
            count_requests(&simulation, "POST /servers")
                - count_requests(&simulation, "/actions/shutdown"),
            count_servers(&simulation)
        ),
        (2, 60)
    );
}

#[test]
fn api_faults_cause_no_duplicate_or_leaked_resource() {
    let creation_requests = [
        "POST /networks",
        "POST /load_balancers",
        "POST /placement_groups",
        "POST /servers",
        "add_target",
        "GET /actions",
    ];
    let deletion_requests = [
        "remove_target",
        "shutdown",
        "DELETE /servers",
        "DELETE /load_balancers",
        "DELETE /networks",
        "DELETE /placement_groups",
    ];
    for fault in [
        Fault::DroppedResponse,
        Fault::Locked,
        Fault::FailedAction,
        Fault::TooManyRequests,
    ] {
        let mut simulation = HetznerFixture::create_applied(1, 1);
        lock_project(&simulation).faults = creation_requests
            .iter()
            .chain(&deletion_requests)
            .flat_map(|request| [(*request, fault); 2])
            .collect();
        simulation.run_until_converged();
        assert_eq!(
            lock_project(&simulation).list_resources().len(),
            5,
            "{fault:?}"
        );
        simulation.assert_clean_deletion();
        assert!(
            lock_project(&simulation).faults.len()
                <= creation_requests.len() + deletion_requests.len(),
            "{fault:?} was not injected into every request"
        );
    }
}

#[test]
fn reports_rate_limit_and_throttles_until_it_recovers() {
    let mut simulation = HetznerFixture::create_applied(1, 5);
    lock_project(&simulation).faults = vec![("", Fault::TooManyRequests); 8];
    simulation.run_for(120, &[]);
    assert_eq!(simulation.list_blocker_reasons(), ["RateLimited"]);

    lock_project(&simulation).remaining_requests = 0.;
    let started_at = simulation.state.elapsed_seconds;
    lock_project(&simulation).log.clear();
    simulation.run_for(200, &[]);
    assert!(
        count_requests(&simulation, "") as u64
            <= (simulation.state.elapsed_seconds - started_at) / 2 + 10,
        "{}",
        count_requests(&simulation, "")
    );
    simulation.run_until_converged();
}

#[test]
fn reports_each_blocker_before_creating_a_server() {
    const CONTROL_PLANE_TEMPLATE: &str = "demo-control-plane";
    let patch_talos_config = |simulation: &mut Simulation, config: Value| {
        patch_spec(
            &mut simulation.state,
            &CONTROL_PLANE_KIND,
            json!({ "controlPlaneConfig": { "controlplane": config } }),
        )
    };
    let mut rng = fastrand::Rng::with_seed(1);
    let incompressible_text = String::from_iter((0..40_000).map(|_| rng.alphanumeric()));
    type InjectFault<'a> = &'a dyn Fn(&mut Simulation);
    let cases: [(&str, InjectFault); 13] = [
        ("QuotaExceeded", &|simulation| {
            lock_project(simulation).server_limit = 0
        }),
        ("SoldOut", &|simulation| {
            lock_project(simulation)
                .unavailable_server_types
                .push("cx23")
        }),
        ("ImageMissing", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_TEMPLATE,
                json!({ "imageName": "talos" }),
            )
        }),
        ("ImageMissing", &|simulation| {
            patch_machine_template(simulation, "demo-workers", json!({ "imageName": "12345" }))
        }),
        ("ImageAmbiguous", &|simulation| {
            _ = lock_project(simulation).add_snapshot("talos-v1.12", "x86")
        }),
        ("ImageArchitecture", &|simulation| {
            let id = lock_project(simulation).add_snapshot("arm", "arm");
            patch_machine_template(
                simulation,
                CONTROL_PLANE_TEMPLATE,
                json!({ "imageName": id.to_string() }),
            );
        }),
        ("ServerTypeUnknown", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_TEMPLATE,
                json!({ "type": "cx11" }),
            )
        }),
        ("SshKeyMissing", &|simulation| {
            patch_machine_template(
                simulation,
                "demo-workers",
                json!({ "sshKeys": [{ "name": "laptop" }] }),
            )
        }),
        ("ReferenceMissing", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_TEMPLATE,
                json!({ "placementGroupName": "other" }),
            )
        }),
        ("Unsupported", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_TEMPLATE,
                json!({ "imageName": null, "imageURL": "oci://image" }),
            )
        }),
        ("Unsupported", &|simulation| {
            patch_talos_config(simulation, json!({ "talosVersion": "v1.6" }))
        }),
        ("TalosConfigInvalid", &|simulation| {
            patch_talos_config(
                simulation,
                json!({ "strategicPatches": ["machine: {kubelt: {}}"] }),
            )
        }),
        ("UserDataTooLarge", &|simulation| {
            patch_talos_config(
                simulation,
                json!({ "strategicPatches": [format!("machine: {{env: {{A: {incompressible_text}}}}}")] }),
            )
        }),
    ];
    for (expected_reason, inject_fault) in cases {
        let mut simulation = HetznerFixture::create_applied(1, 1);
        inject_fault(&mut simulation);
        simulation.run_for(60, &[]);
        let mut blockers = simulation.list_blocker_reasons();
        blockers.dedup();
        assert_eq!(
            (blockers, count_servers(&simulation)),
            (vec![expected_reason], 0)
        );
    }
}

#[test]
fn replaces_invalid_first_machine_once_spec_is_corrected() {
    let mut simulation = HetznerFixture::create_applied(3, 0);
    let build_patches_spec = |patches: Value| json!({ "controlPlaneConfig": { "controlplane": { "strategicPatches": patches } } });
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        build_patches_spec(json!(["machine: {kubelt: {}}"])),
    );
    simulation.run_for(60, &[]);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        build_patches_spec(Value::Null),
    );
    simulation.run_until_converged();
}

#[test]
fn backs_off_while_server_type_is_sold_out() {
    let mut simulation = HetznerFixture::create_converged(3, 0);
    simulation.delete_health_check();
    lock_project(&simulation)
        .unavailable_server_types
        .push("cx23");
    lock_project(&simulation).log.clear();
    simulation.run_for(3600, &[(0, Event::ScaleWorkers(1))]);
    assert!(
        simulation.list_blocker_reasons().contains(&"SoldOut")
            && count_requests(&simulation, "POST /servers") < 25,
        "{}",
        count_requests(&simulation, "POST /servers")
    );
}

#[test]
fn does_not_create_eleventh_server_in_placement_group() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    patch_machine_template(
        &mut simulation,
        "demo-workers",
        json!({ "placementGroupName": "control-plane" }),
    );
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "replicas": 10 }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"PlacementGroupFull")
            && count_servers(&simulation) == 10,
        "{:?}",
        simulation.list_blocker_reasons()
    );
}

#[test]
fn reports_powered_off_or_deleted_server_and_does_not_recreate_it() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    simulation.delete_health_check();
    let path = format!(
        "/servers/{}",
        lock_project(&simulation).list_all("servers")[1]["id"]
    );
    lock_project(&simulation).execute_admin_request("PUT", &path, json!({ "labels": {} }));
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        simulation.list_blocker_reasons(),
        [""; 0],
        "a server must be found without its labels"
    );

    for (method, path, expected_reason) in [
        ("POST", format!("{path}/actions/poweroff"), "MachineOff"),
        ("DELETE", path, "MachineLost"),
    ] {
        lock_project(&simulation).execute_admin_request(method, &path, Value::Null);
        simulation.run_for(RECOVERY_SECONDS, &[]);
        assert!(
            simulation.list_blocker_reasons().contains(&expected_reason),
            "{:?}",
            simulation.list_blocker_reasons()
        );
    }
    assert_eq!(count_servers(&simulation), 1);
}

#[test]
fn replaces_unhealthy_machine_only_if_reboot_fails_or_failure_recurs() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    enable_reboot_remediation(&mut simulation);

    // Returns the reboot count, and whether a Machine was deleted.
    let mut run_failure = |seconds, events: &[(u64, Event)]| {
        lock_project(&simulation).log.clear();
        simulation.run_for(seconds, events);
        (
            count_requests(&simulation, "/actions/reboot"),
            simulation.format_machine_operations().contains("delete"),
        )
    };
    assert_eq!(
        run_failure(
            RECOVERY_SECONDS,
            &[(0, Event::SuspendKubelet(0)), (90, Event::ResumeKubelets)]
        ),
        (1, false)
    );
    assert_eq!(
        run_failure(2 * RECOVERY_SECONDS, &[(0, WORKER_FAILURE)]),
        (0, true)
    );
    assert_eq!(
        run_failure(3 * RECOVERY_SECONDS, &[(0, WORKER_FAILURE)]),
        (2, true)
    );
}

#[test]
fn deletes_node_without_provider_id_with_its_machine() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    let name = simulation.list_worker_names().remove(0);
    let (machine, node) = (
        ObjectKey::new(&Machine::KIND, "default", &name),
        ObjectKey::new(&Node::KIND, "", &name),
    );
    let nodes = &mut simulation
        .state
        .workload_clusters
        .get_mut(ENDPOINT_HOST)
        .unwrap()
        .store;
    let taint =
        json!({ "key": "node.cloudprovider.kubernetes.io/uninitialized", "effect": "NoSchedule" });
    nodes
        .merge_patch(
            &node,
            false,
            json!({ "spec": { "providerID": null, "taints": [taint] } }),
        )
        .unwrap();
    simulation
        .state
        .management
        .merge_patch(&machine, true, json!({ "status": { "nodeRef": null } }))
        .unwrap();
    simulation.delete_object(&machine);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation.state.management.get(&machine).is_none()
            && simulation.state.workload_clusters[ENDPOINT_HOST]
                .store
                .get(&node)
                .is_none()
    );
}

#[test]
fn replaces_machine_whose_reboot_action_fails() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    enable_reboot_remediation(&mut simulation);
    lock_project(&simulation).faults = vec![("/actions/reboot", Fault::FailedAction); 100];
    simulation.run_for(2 * RECOVERY_SECONDS, &[(0, WORKER_FAILURE)]);
    assert!(
        simulation.format_machine_operations().contains("delete"),
        "{}",
        simulation.format_machine_operations()
    );
}

#[test]
fn rejects_init_config_for_joining_machine() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "controlPlaneConfig": { "controlplane": { "generateType": "init" } } }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            count_servers(&simulation)
        ),
        (vec!["InvalidValue"], 1)
    );
}

#[test]
fn on_delete_replaces_only_the_control_plane_machine_that_is_deleted() {
    let mut simulation = HetznerFixture::create_converged(3, 0);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "rolloutStrategy": { "type": "OnDelete" } }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::Upgrade)]);
    assert_eq!(simulation.format_machine_operations(), "");
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::DeleteMachine(0))]);
    assert_eq!(simulation.format_machine_operations(), "finish create");
}

#[test]
fn retired_worker_type_blocks_the_first_server() {
    let mut simulation = HetznerFixture::create_applied(1, 1);
    patch_machine_template(&mut simulation, "demo-workers", json!({ "type": "cpx21" }));
    simulation.run_for(60, &[]);
    let message = simulation.get_blocker_message("ServerTypeUnavailable");
    assert!(
        message.contains("cpx21 in nbg1") && message.ends_with("locations ash, hil"),
        "{message}"
    );
    assert_eq!(count_requests(&simulation, "POST /servers"), 0);
}

#[test]
fn sold_out_lists_the_available_locations() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    lock_project(&simulation).closed_locations = vec!["nbg1", "fsn1"];
    simulation.run_for(60, &[]);
    let message = simulation.get_blocker_message("SoldOut");
    assert!(message.ends_with("available in hel1"), "{message}");
}

#[test]
fn machine_with_a_deleted_node_is_replaced_without_a_reboot() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    enable_reboot_remediation(&mut simulation);
    simulation.run_for(5, &[(0, WORKER_FAILURE)]);
    let node = ObjectKey::new(&Node::KIND, "", &simulation.list_worker_names()[0]);
    simulation
        .state
        .workload_clusters
        .get_mut(ENDPOINT_HOST)
        .unwrap()
        .store
        .delete(&node, None, PropagationPolicy::Background)
        .unwrap();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        (
            count_requests(&simulation, "/actions/reboot"),
            simulation.format_machine_operations().contains("delete")
        ),
        (0, true)
    );
}
