//! A cluster's network, load balancer, placement groups and Secrets, and their ownership.

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Resource};
use capyard_hetzner::api::HetznerCluster;
use capyard_hetzner_simulation::{HetznerFixture, lock_project};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ENDPOINT_HOST, Event, RECOVERY_SECONDS, Simulation, get_by_kind, patch_spec,
};
use serde_json::{Value, json};

use crate::helpers::{
    OWNER_ID_KEY, count_requests, get_load_balancer, patch_load_balancer_spec,
    remove_capyard_metadata,
};

fn get_secret(simulation: &Simulation, name: &str) -> Secret {
    let secret = simulation
        .state
        .management
        .get(&ObjectKey::new(&Secret::KIND, "default", name))
        .unwrap();
    serde_json::from_value(secret.clone()).unwrap()
}

fn set_invalid_token(simulation: &mut Simulation) {
    simulation.set_secret_value("demo-hetzner", "token", "bad");
}

#[test]
fn names_resources_like_upstream() {
    let simulation = HetznerFixture::create_converged(1, 1);
    let owner_id = get_by_kind(&simulation.state, &HetznerCluster::KIND)["metadata"]["annotations"]
        [OWNER_ID_KEY]
        .as_str()
        .unwrap();
    assert_eq!(
        lock_project(&simulation).list_resources()[2..],
        [
            format!("load_balancer demo-kube-apiserver-{}", &owner_id[..5]),
            "network demo".into(),
            "placement_group demo-control-plane".into(),
        ]
    );
}

#[test]
fn labels_and_registers_control_plane_server_like_upstream() {
    let simulation = HetznerFixture::create_converged(1, 1);
    let server = lock_project(&simulation).list_all("servers").remove(0);
    let labels = ["caph-cluster-demo", "machine.caph-name", "machine_type"]
        .map(|key| server["labels"][key].as_str().unwrap().to_owned());
    assert_eq!(
        labels,
        [
            "owned",
            &simulation.list_control_plane_names()[0],
            "control_plane"
        ]
    );
    assert_eq!(
        simulation.get_machine(&labels[1]).spec.provider_id,
        Some(format!("hcloud://{}", server["id"]))
    );
    assert_eq!(
        get_load_balancer(&simulation)["targets"],
        json!([{ "type": "server", "server": { "id": server["id"] }, "use_private_ip": true, "health_status": [] }])
    );
}

#[test]
fn copies_credentials_to_workload_cluster() {
    let simulation = HetznerFixture::create_converged(1, 1);
    for name in ["demo-hetzner", "hcloud"] {
        let secret = simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&ObjectKey::new(&Secret::KIND, "kube-system", name))
            .unwrap();
        let keys = Vec::from_iter(secret["data"].as_object().unwrap().keys());
        assert_eq!(
            keys,
            ["apiserver-host", "apiserver-port", "network", "token"],
            "{name}"
        );
    }
}

#[test]
fn reports_server_type_capacity_in_template_status() {
    let simulation = HetznerFixture::create_converged(1, 1);
    let template = simulation
        .state
        .management
        .list_all()
        .find(|object| object["kind"] == "HCloudMachineTemplate")
        .unwrap();
    assert_eq!(
        template["status"]["capacity"],
        json!({ "cpu": "2", "memory": "4G" })
    );
}

#[test]
fn updates_load_balancer_and_defers_proxy_protocol_until_machines_accept_it() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    let build_extra_services = |port| json!([{ "listenPort": 50000, "destinationPort": port }]);
    patch_load_balancer_spec(
        &mut simulation,
        json!({ "type": "lb21", "algorithm": "least_connections", "extraServices": build_extra_services(1), "enableProxyProtocol": true }),
    );
    simulation.run_until_converged();
    patch_load_balancer_spec(
        &mut simulation,
        json!({ "extraServices": build_extra_services(50000) }),
    );
    simulation.run_until_converged();
    let list_services = |simulation: &Simulation| {
        Value::from_iter(
            get_load_balancer(simulation)["services"]
                .as_array()
                .unwrap()
                .iter()
                .map(|service| json!([service["destination_port"], service["proxyprotocol"]])),
        )
    };
    assert_eq!(
        list_services(&simulation),
        json!([[6443, false], [50000, false]])
    );
    assert_eq!(
        [
            &get_load_balancer(&simulation)["load_balancer_type"]["name"],
            &get_load_balancer(&simulation)["algorithm"]["type"]
        ],
        ["lb21", "least_connections"]
    );

    let annotation = json!({ "metadata": { "annotations": { "capi.syself.com/proxy-protocol-for-controlplane-loadbalancer": "true" } } });
    simulation.patch_object(
        "HCloudMachine",
        &simulation.list_control_plane_names()[0],
        annotation,
    );
    patch_load_balancer_spec(
        &mut simulation,
        json!({ "extraServices": null, "healthCheck": { "protocol": "tcp", "intervalSeconds": 3 } }),
    );
    simulation.run_until_converged();
    assert_eq!(
        (
            list_services(&simulation),
            &get_load_balancer(&simulation)["services"][0]["health_check"]["interval"]
        ),
        (json!([[6443, true]]), &json!(3))
    );
}

#[test]
fn uses_named_load_balancer_and_does_not_delete_it() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    patch_load_balancer_spec(&mut simulation, json!({ "name": "ours" }));
    simulation.run_for(60, &[]);
    assert_eq!(simulation.list_blocker_reasons(), ["ReferenceMissing"]);

    let body = json!({ "name": "ours", "load_balancer_type": "lb11", "location": "fsn1", "labels": { "team": "a" } });
    lock_project(&simulation).execute_admin_request("POST", "/load_balancers", body);
    simulation.run_until_converged();
    assert_eq!(
        get_load_balancer(&simulation)["targets"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    patch_load_balancer_spec(&mut simulation, json!({ "name": null }));
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        lock_project(&simulation).list_resources(),
        ["load_balancer ours"]
    );
    assert_eq!(
        get_load_balancer(&simulation)["labels"],
        json!({ "team": "a" })
    );
}

#[test]
fn does_not_recreate_load_balancer_whose_address_is_the_endpoint() {
    let mut simulation = HetznerFixture::create_applied(1, 0);
    patch_spec(
        &mut simulation.state,
        &HetznerCluster::KIND,
        json!({ "controlPlaneEndpoint": null }),
    );
    lock_project(&simulation).server_limit = 0;
    simulation.run_for(60, &[]);
    let path = format!("/load_balancers/{}", get_load_balancer(&simulation)["id"]);
    lock_project(&simulation).execute_admin_request("DELETE", &path, Value::Null);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"LoadBalancerLost")
            && lock_project(&simulation)
                .list_all("load_balancers")
                .is_empty()
    );
    simulation.assert_clean_deletion();
}

#[test]
fn adopts_and_deletes_upstream_cluster_after_move() {
    let mut simulation = HetznerFixture::create_converged(3, 1);
    let (inventory, secrets_bundle) = (
        lock_project(&simulation).list_resources(),
        get_secret(&simulation, "demo-talos").data,
    );
    remove_capyard_metadata(&mut simulation);
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::Move)]);
    assert_eq!(
        (
            simulation.format_machine_operations(),
            simulation.list_blocker_reasons(),
            lock_project(&simulation).list_resources()
        ),
        (String::new(), vec![], inventory)
    );
    assert!(
        get_secret(&simulation, "demo-talos").data == secrets_bundle
            && simulation
                .event_log
                .iter()
                .all(|line| !line.contains(" init "))
    );

    remove_capyard_metadata(&mut simulation);
    simulation.assert_clean_deletion();
}

#[test]
fn does_not_bootstrap_unreachable_cluster_again_after_takeover() {
    let mut simulation = HetznerFixture::create_converged(3, 0);
    remove_capyard_metadata(&mut simulation);
    simulation.run_for(
        RECOVERY_SECONDS,
        &[(0, Event::SetPartitioned(true)), (0, Event::Move)],
    );
    let annotations =
        &get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["metadata"]["annotations"];
    assert!(
        annotations["capyard.io/bootstrap-machine"].is_null()
            && simulation.format_machine_operations().is_empty(),
        "{annotations}"
    );
}

#[test]
fn neither_adopts_nor_deletes_resources_of_same_named_cluster() {
    for is_from_upstream in [false, true] {
        let mut first = HetznerFixture::create_converged(1, 0);
        if is_from_upstream {
            remove_capyard_metadata(&mut first);
        }
        let mut second = HetznerFixture::create_applied(1, 0);
        second.fixture = first.fixture.clone();
        // The elapsed time seeds the run's RNG, so this cluster gets a different owner ID.
        second.state.elapsed_seconds = 1;
        let address = get_load_balancer(&first)["public_net"]["ipv4"]["ip"].clone();
        patch_spec(
            &mut second.state,
            &HetznerCluster::KIND,
            json!({ "controlPlaneEndpoint": { "host": address } }),
        );
        lock_project(&second).log.clear();
        second.run_for(60, &[]);
        assert_eq!(second.list_blocker_reasons(), ["OwnerConflict"]);

        second.delete_manifest();
        second.run_for(60, &[]);
        assert!(get_by_kind(&second.state, &Cluster::KIND).is_null());
        assert_eq!(
            count_requests(&second, "GET "),
            count_requests(&second, ""),
            "expected only GET requests"
        );
    }
}

#[test]
fn invalid_token_does_not_block_deletion_before_any_resource_exists() {
    let mut simulation = HetznerFixture::create_applied(1, 1);
    set_invalid_token(&mut simulation);
    simulation.run_for(30, &[]);
    assert_eq!(simulation.list_blocker_reasons(), ["CredentialsRefused"]);
    simulation.assert_clean_deletion();
}

#[test]
fn invalid_token_keeps_machines_available_and_blocks_deletion() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    set_invalid_token(&mut simulation);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        get_by_kind(&simulation.state, &Cluster::KIND)["status"]["workers"]["availableReplicas"],
        1
    );
    simulation.delete_manifest();
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .list_blocker_reasons()
            .contains(&"CredentialsRefused")
            && lock_project(&simulation).list_resources().len() == 5
    );
    assert!(
        get_secret(&simulation, "demo-hetzner").is_deleting(),
        "a finalizer must keep the Secret, so that it can be corrected"
    );
}

#[test]
fn keeps_recorded_talos_version_and_updates_talosconfig() {
    let mut simulation = HetznerFixture::create_applied(1, 1);
    let build_version_spec = |build_version_spec: Value| json!({ "controlPlaneConfig": { "controlplane": { "talosVersion": build_version_spec } } });
    simulation.patch_object(
        "TalosControlPlane",
        "demo-control-plane",
        json!({ "spec": build_version_spec("v1.10.4".into()) }),
    );
    simulation.patch_object(
        "TalosConfigTemplate",
        "demo-workers",
        json!({ "spec": { "template": { "spec": { "talosVersion": null } } } }),
    );
    simulation.run_until_converged();
    let get_talosconfig = |simulation: &Simulation| {
        get_secret(simulation, "demo-talosconfig")
            .get_str("talosconfig")
            .unwrap()
            .to_owned()
    };
    let first = get_talosconfig(&simulation);
    assert!(first.contains("127.1.0.1"), "{first}");

    simulation.patch_object(
        "TalosControlPlane",
        "demo-control-plane",
        json!({ "spec": build_version_spec(Value::Null) }),
    );
    simulation.run_until_converged();
    assert_eq!(
        simulation.format_machine_operations(),
        "create delete finish"
    );
    assert!(
        lock_project(&simulation)
            .iter_guests()
            .all(|server| server.user_data.contains("stableHostname")),
        "expected the v1.10 config format; v1.12 has no stableHostname"
    );
    let second = get_talosconfig(&simulation);
    assert!(
        second.contains("127.1.0.3") && !second.contains("127.1.0.1"),
        "{second}"
    );

    simulation.run_for(30, &[(0, Event::AdvanceClock { hours: 180 * 24 })]);
    assert_eq!(get_talosconfig(&simulation), second);
    simulation.run_for(30, &[(0, Event::AdvanceClock { hours: 4 * 24 })]);
    assert_ne!(get_talosconfig(&simulation), second);
}

#[test]
fn deleted_secrets_bundle_blocks_cluster() {
    let mut simulation = HetznerFixture::create_converged(1, 1);
    simulation.delete_object(&ObjectKey::new(&Secret::KIND, "default", "demo-talos"));
    simulation.run_for(30, &[]);
    assert_eq!(simulation.list_blocker_reasons(), ["SecretLost"]);
}

#[test]
fn does_not_require_token_after_releasing_its_secret() {
    let mut simulation = HetznerFixture::create_converged(1, 0);
    let finalizers = [
        "infrastructure.cluster.x-k8s.io/hetznercluster",
        "example.com/audit",
    ];
    simulation.patch_object(
        "HetznerCluster",
        "demo",
        json!({ "metadata": { "finalizers": finalizers } }),
    );
    simulation.delete_object(&ObjectKey::new(&Secret::KIND, "default", "demo-hetzner"));
    simulation.delete_object(&ObjectKey::new(&Cluster::KIND, "default", "demo"));
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .state
            .management
            .get(&ObjectKey::new(&Secret::KIND, "default", "demo-hetzner"))
            .is_none()
    );
    assert!(
        simulation
            .list_blocker_reasons()
            .iter()
            .all(|reason| *reason == "FinalizerHeld"),
        "{:?}",
        simulation.list_blocker_reasons()
    );
}
