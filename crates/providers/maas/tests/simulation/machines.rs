//! Machine allocation and the DNS record: the requests, their blockers, and cleanup.

use std::time::Duration;

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_maas::api::MaasCluster;
use capyard_maas_simulation::{MaasFixture, SECRET_NAME, lock_region};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{ENDPOINT_HOST, Event, RECOVERY_SECONDS, Simulation, patch_spec};
use serde_json::json;

use crate::helpers::{list_resources, patch_machine_template};

fn resolve_endpoint(simulation: &Simulation) -> Vec<String> {
    lock_region(simulation)
        .resolve_name(ENDPOINT_HOST)
        .iter()
        .map(ToString::to_string)
        .collect()
}

/// Returns each `ip_addresses` entry of the endpoint's DNS record. One without an IP is `blank`.
fn list_record_addresses(simulation: &Simulation) -> Vec<String> {
    let record = lock_region(simulation).execute_admin_request(
        "GET",
        "dnsresources/",
        &[("fqdn", ENDPOINT_HOST)],
    )[0]
    .take();
    let entries = record["ip_addresses"].as_array().unwrap();
    entries
        .iter()
        .map(|entry| entry["ip"].as_str().unwrap_or("blank").into())
        .collect()
}

/// Removes capyard's annotations and agent names, so that the cluster looks as if upstream created
/// it.
fn remove_capyard_metadata(simulation: &mut Simulation) {
    simulation.remove_capyard_annotations();
    for machine in &mut lock_region(simulation).machines {
        machine.agent_name.clear();
    }
}

#[test]
fn allocates_by_tags_and_zone_and_publishes_address_in_endpoint_subnet() {
    let mut simulation = MaasFixture::create_applied(1, 1);
    patch_machine_template(
        &mut simulation,
        "demo-control-plane",
        json!({ "tags": ["ssd", "controlplane"] }),
    );
    patch_machine_template(
        &mut simulation,
        "demo-workers",
        json!({ "tags": ["worker", "ssd"], "failureDomain": "west", "resourcePool": null }),
    );
    simulation.patch_object(
        "MaasCluster",
        "demo",
        json!({ "metadata": { "annotations": { "capyard.io/endpoint-subnet": "10.9.0.0/16" } } }),
    );
    lock_region(&simulation).machines[3].other_address = Some([192, 168, 0, 3].into());
    simulation.run_until_converged();
    let get_provider_id = |name: &str| simulation.get_machine(name).spec.provider_id.unwrap();
    assert_eq!(
        get_provider_id(&simulation.list_control_plane_names()[0]),
        "maas:///default/m4x003"
    );
    assert_eq!(
        get_provider_id(&simulation.list_worker_names()[0]),
        "maas:///west/m4x015"
    );
    assert_eq!(resolve_endpoint(&simulation), ["10.9.0.1"]);
    assert_eq!(
        lock_region(&simulation).execute_admin_request("GET", "machines/m4x003/", &[])["swap_size"],
        0
    );
}

#[test]
fn lost_responses_cause_no_duplicate_or_leaked_resource() {
    let mut simulation = MaasFixture::create_applied(1, 1);
    let write_requests = [
        "POST dnsresources",
        "allocate",
        "PUT machines",
        "deploy",
        "PUT dnsresources",
        "release",
        "DELETE",
    ];
    lock_region(&simulation).dropped_responses = write_requests.into();
    simulation.run_until_converged();
    assert_eq!(
        list_resources(&simulation),
        [
            "machine rack-0",
            "machine rack-1",
            "record demo.default.model"
        ]
    );
    simulation.assert_clean_deletion();
    assert_eq!(lock_region(&simulation).dropped_responses, [""; 0]);
}

#[test]
fn reports_distinct_blocker_for_each_provisioning_failure() {
    const CONTROL_PLANE_NAME: &str = "demo-control-plane";
    type InjectFault<'a> = &'a dyn Fn(&mut Simulation);
    let cases: [(&str, InjectFault); 10] = [
        ("NoMachineMatches", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_NAME,
                json!({ "minMemory": 65536 }),
            )
        }),
        ("ProviderRefused", &|simulation| {
            patch_machine_template(simulation, CONTROL_PLANE_NAME, json!({ "tags": ["gpu"] }))
        }),
        ("ImageMissing", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_NAME,
                json!({ "image": "ubuntu/warty" }),
            )
        }),
        ("DeploymentFailed", &|simulation| {
            lock_region(simulation).machines[0].is_faulty = true
        }),
        ("Unsupported", &|simulation| {
            patch_machine_template(
                simulation,
                CONTROL_PLANE_NAME,
                json!({ "lxd": { "enabled": true } }),
            )
        }),
        ("Unsupported", &|simulation| {
            patch_spec(
                &mut simulation.state,
                &MaasCluster::KIND,
                json!({ "lxdConfig": { "enabled": true } }),
            )
        }),
        ("DomainUnknown", &|simulation| {
            patch_spec(
                &mut simulation.state,
                &MaasCluster::KIND,
                json!({ "dnsDomain": "lab", "controlPlaneEndpoint": null }),
            )
        }),
        ("CredentialsRefused", &|simulation| {
            simulation.patch_object(
                "Secret",
                SECRET_NAME,
                json!({ "data": { "MAAS_API_KEY": "YTpiOmM=" } }),
            )
        }),
        ("CredentialsMissing", &|simulation| {
            simulation.delete_object(&ObjectKey::new(&Secret::KIND, "default", SECRET_NAME))
        }),
        ("BootstrapConfigInvalid", &|simulation| {
            simulation.patch_object(
                "CK8sControlPlane",
                CONTROL_PLANE_NAME,
                json!({ "spec": { "spec": { "bootstrapConfig": { "content": "pod-cidr: 10.0.0.0/8" } } } }),
            )
        }),
    ];
    for (expected_reason, inject_fault) in cases {
        let mut simulation = MaasFixture::create_applied(1, 1);
        inject_fault(&mut simulation);
        simulation.run_for(90, &[]);
        let mut blockers = simulation.list_blocker_reasons();
        blockers.dedup();
        assert_eq!(blockers, [expected_reason]);
        assert!(
            lock_region(&simulation)
                .log
                .iter()
                .filter(|line| line.contains("release"))
                .count()
                == 0
                && list_resources(&simulation).len() <= 2,
            "{expected_reason}"
        );
        simulation.assert_clean_deletion();
    }
}

#[test]
fn record_tracks_control_plane_keeps_last_address_and_is_recreated() {
    let mut simulation = MaasFixture::create_converged(3, 0);
    simulation.delete_health_check();
    assert_eq!(
        resolve_endpoint(&simulation),
        ["10.9.0.1", "10.9.0.2", "10.9.0.3"]
    );
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleControlPlane(1))]);
    assert_eq!(resolve_endpoint(&simulation), ["10.9.0.3"]);

    lock_region(&simulation).log.clear();
    lock_region(&simulation).machines[2].is_on = false;
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        Vec::from_iter(
            lock_region(&simulation)
                .log
                .iter()
                .filter(|line| !line.starts_with("GET"))
        ),
        ["POST machines/m4x002/ power_on"]
    );

    let id = lock_region(&simulation).execute_admin_request(
        "GET",
        "dnsresources/",
        &[("fqdn", ENDPOINT_HOST)],
    )[0]["id"]
        .take();
    lock_region(&simulation).execute_admin_request("DELETE", &format!("dnsresources/{id}/"), &[]);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(resolve_endpoint(&simulation), ["10.9.0.3"]);
}

#[test]
fn keeps_preexisting_record_and_does_not_modify_one_in_use() {
    for (addresses, expected_reasons) in [("", &[][..]), ("10.7.7.7", &["OwnerConflict"])] {
        let mut simulation = MaasFixture::create_applied(1, 0);
        lock_region(&simulation).execute_admin_request(
            "POST",
            "dnsresources/",
            &[("fqdn", ENDPOINT_HOST), ("ip_addresses", addresses)],
        );
        simulation.run_for(60, &[]);
        assert_eq!(simulation.list_blocker_reasons(), expected_reasons);
        simulation.delete_manifest();
        simulation.run_for(RECOVERY_SECONDS, &[]);
        assert_eq!(
            (
                list_record_addresses(&simulation).join(" "),
                list_resources(&simulation)
            ),
            (addresses.into(), vec![format!("record {ENDPOINT_HOST}")])
        );
    }
}

#[test]
fn does_not_adopt_foreign_record_whose_name_looks_generated() {
    const NAME: &str = "demo-3f9c01.default.model";
    let mut simulation = MaasFixture::create_applied(1, 0);
    patch_spec(
        &mut simulation.state,
        &MaasCluster::KIND,
        json!({ "controlPlaneEndpoint": { "host": NAME } }),
    );
    lock_region(&simulation).execute_admin_request(
        "POST",
        "dnsresources/",
        &[("fqdn", NAME), ("ip_addresses", "10.7.7.7")],
    );
    simulation.run_for(60, &[]);
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(list_resources(&simulation), [format!("record {NAME}")]);
}

#[test]
fn creates_no_record_for_endpoint_that_is_a_machine_hostname() {
    let mut simulation = MaasFixture::create_applied(1, 0);
    patch_spec(
        &mut simulation.state,
        &MaasCluster::KIND,
        json!({ "controlPlaneEndpoint": { "host": "rack-15.maas" } }),
    );
    lock_region(&simulation).execute_admin_request("POST", "machines/m4x015/", &[("op", "deploy")]);
    simulation.run_for(60, &[]);
    assert_eq!(
        list_resources(&simulation),
        ["machine rack-0", "machine rack-15"]
    );
}

#[test]
fn manually_released_machine_is_removed_from_record_and_reported_lost() {
    let mut simulation = MaasFixture::create_converged(1, 0);
    simulation.delete_health_check();
    simulation.run_for(5, &[]);
    lock_region(&simulation).execute_admin_request(
        "POST",
        "machines/m4x000/",
        &[("op", "release")],
    );
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::FailInstance(0))]);
    assert_eq!(
        (
            list_record_addresses(&simulation),
            simulation.list_blocker_reasons().contains(&"MachineLost")
        ),
        (vec![], true)
    );
}

#[test]
fn keeps_maas_machine_until_it_is_powered_off() {
    let mut simulation = MaasFixture::create_converged(1, 1);
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(0))]);
    let find_index = |text: &str| {
        simulation
            .event_log
            .iter()
            .position(|line| line.contains(text))
            .unwrap()
    };
    assert!(
        find_index("destroy demo-workers") < find_index("finish maasmachines demo-workers"),
        "{:#?}",
        simulation.event_log
    );
}

#[test]
fn does_not_release_machine_reallocated_to_another_user() {
    for is_from_upstream in [false, true] {
        let mut simulation = MaasFixture::create_converged(1, 1);
        simulation.delete_health_check();
        if is_from_upstream {
            remove_capyard_metadata(&mut simulation);
        }
        // The reallocation and the deletion both occur while the cached machine list is still
        // valid.
        lock_region(&simulation).machines[1].takeover_time =
            Some(simulation.state.now() + Duration::from_secs(10));
        simulation.run_for(RECOVERY_SECONDS, &[(11, Event::ScaleWorkers(0))]);
        assert_eq!(
            (
                simulation.list_worker_names().len(),
                list_resources(&simulation).contains(&"machine rack-1".into())
            ),
            (0, true)
        );
    }
}

#[test]
fn adopts_upstream_machines_by_system_id_and_keeps_their_record() {
    let mut simulation = MaasFixture::create_converged(3, 1);
    remove_capyard_metadata(&mut simulation);
    lock_region(&simulation).log.clear();
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::Move)]);
    assert_eq!(
        (
            simulation.format_machine_operations(),
            simulation.list_blocker_reasons(),
            resolve_endpoint(&simulation).len()
        ),
        (String::new(), vec![], 3)
    );
    assert!(
        lock_region(&simulation)
            .log
            .iter()
            .all(|line| line.starts_with("GET"))
    );
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        list_resources(&simulation),
        [format!("record {ENDPOINT_HOST}")],
        "a record with a user-supplied name must be kept"
    );
}

#[test]
fn machine_allocated_after_three_days_gets_valid_join_token() {
    const MAAS_STATUS_READY: u32 = 4;
    const MAAS_STATUS_BROKEN: u32 = 8;
    let mut simulation = MaasFixture::create_converged(1, 0);
    simulation.delete_health_check();
    for machine in &mut lock_region(&simulation).machines[1..] {
        machine.status = MAAS_STATUS_BROKEN;
    }
    simulation.run_for(
        60,
        &[
            (0, Event::ScaleWorkers(1)),
            (30, Event::AdvanceClock { hours: 72 }),
        ],
    );
    lock_region(&simulation).machines[1].status = MAAS_STATUS_READY;
    simulation.run_until_converged();
}

#[test]
fn ignition_bootstrap_data_blocks_machine() {
    let mut simulation = MaasFixture::create_applied(1, 1);
    simulation.apply_object(
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "own" } }),
    );
    simulation.set_secret_value("own", "value", "{}");
    simulation.set_secret_value("own", "format", "ignition");
    let bootstrap = json!({ "configRef": null, "dataSecretName": "own" });
    simulation.patch_object(
        "MachineDeployment",
        "demo-workers",
        json!({ "spec": { "template": { "spec": { "bootstrap": bootstrap } } } }),
    );
    simulation.run_for(90, &[]);
    simulation.assert_blocker("Unsupported", "ignition");
}
