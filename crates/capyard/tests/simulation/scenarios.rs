//! Features of the core controllers and kubeadm, each tested without fault injection.

use capyard_api::builtin::{Node, Secret};
use capyard_api::{Cluster, HasConditions, Machine, MachineHealthCheck, Resource};
use capyard_simulation::{InstanceState, ObjectKey};
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ENDPOINT_HOST, Event, LocalFixture, NEW_VERSION, RECOVERY_SECONDS,
    Simulation, WORKERS_KIND, get_by_kind, list_machines, patch_spec,
};
use serde_json::{Value, json};

#[test]
fn propagates_labels_taints_and_timeouts_in_place() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let taint = json!({ "key": "a", "effect": "NoSchedule", "propagation": "Always" });
    let template = json!({
        "metadata": { "labels": { "node-role.kubernetes.io/db": "" } },
        "spec": { "taints": [taint], "deletion": { "nodeDrainTimeoutSeconds": 7 } },
    });
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "machineTemplate": template }),
    );
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "template": template }),
    );
    simulation.run_for(20, &[]);
    assert_eq!(simulation.format_machine_operations(), "");
    for machine in list_machines(&simulation.state) {
        let node = simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&ObjectKey::new(&Node::KIND, "", machine.name()))
            .unwrap();
        assert_eq!(machine.spec.deletion.node_drain_timeout_seconds, Some(7));
        assert!(
            node["metadata"]["labels"]["node-role.kubernetes.io/db"] == ""
                && node["spec"]["taints"][0]["key"] == "a"
        );
    }
}

#[test]
fn on_delete_strategy_replaces_only_deleted_worker() {
    let mut simulation = LocalFixture::create_converged(1, 2);
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "rollout": { "strategy": { "type": "OnDelete", "rollingUpdate": null } } }),
    );
    let old_workers = simulation.list_worker_names();
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::Upgrade)]);
    assert_eq!(simulation.list_worker_names(), old_workers);
    simulation.delete_object(&ObjectKey::new(&Machine::KIND, "default", &old_workers[0]));
    simulation.run_for(60, &[]);
    assert_eq!(simulation.format_machine_operations(), "finish create");
    assert_eq!(
        list_machines(&simulation.state)
            .iter()
            .filter(|machine| machine.spec.version.as_deref() == Some(NEW_VERSION))
            .count(),
        2
    );
    assert_eq!(
        simulation
            .get_machine(&old_workers[1])
            .conditions()
            .get("UpToDate")
            .unwrap()
            .message,
        "* spec.template.spec.version has changed"
    );
}

#[test]
fn scale_down_deletes_annotated_worker_and_waits_for_each_hook() {
    let mut simulation = LocalFixture::create_converged(1, 2);
    let marked_name = simulation.list_worker_names().remove(1);
    let hooks = ["pre-drain", "pre-terminate"]
        .map(|step| format!("{step}.delete.hook.machine.cluster.x-k8s.io/mine"));
    simulation.patch_machine_metadata(
        &marked_name,
        json!({ "annotations": { "cluster.x-k8s.io/delete-machine": "", &hooks[0]: "", &hooks[1]: "" } }),
    );
    for (hook, has_pod) in hooks.iter().zip([true, false]) {
        simulation.run_for(30, &[(0, Event::ScaleWorkers(1))]);
        assert!(
            simulation
                .get_machine(&marked_name)
                .conditions()
                .get("Deleting")
                .unwrap()
                .message
                .contains(hook)
        );
        assert_eq!(
            simulation.state.workload_clusters[ENDPOINT_HOST]
                .store
                .list_all()
                .any(|object| object["spec"]["nodeName"] == marked_name),
            has_pod
        );
        simulation.patch_machine_metadata(&marked_name, json!({ "annotations": { hook: null } }));
    }
    simulation.run_for(30, &[]);
    assert!(
        simulation.state.get_instance(&marked_name).is_none()
            && simulation.list_worker_names().len() == 1
    );
}

#[test]
fn machine_on_reused_instance_does_not_claim_node_of_previous_machine() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    let old_machine = simulation.get_machine(&simulation.list_worker_names()[0]);
    simulation.patch_machine_metadata(
        old_machine.name(),
        json!({ "annotations": { "pre-terminate.delete.hook.machine.cluster.x-k8s.io/a": "" } }),
    );
    simulation.delete_object(&ObjectKey::new(
        &Machine::KIND,
        "default",
        old_machine.name(),
    ));
    let mut spec = json!(old_machine.spec);
    spec["infrastructureRef"]["name"] = json!("next");
    spec["bootstrap"] = json!({ "dataSecretName": "next" });
    let metadata = json!({ "namespace": "default", "name": "next" });
    let new_machine = json!({ "apiVersion": Machine::KIND.api_version(), "kind": "Machine", "metadata": metadata, "spec": spec });
    simulation
        .state
        .management
        .apply("user", new_machine)
        .unwrap();
    simulation.run_for(30, &[]);
    let new_machine = simulation.get_machine("next");
    assert_eq!(
        (
            new_machine.node_name(),
            &*new_machine.conditions().get("NodeReady").unwrap().reason
        ),
        (None, "NodeDoesNotExist")
    );
}

#[test]
fn remediation_respects_threshold_and_max_in_flight() {
    let mut simulation = LocalFixture::create_converged(1, 2);
    let build_trigger = |max_unhealthy| json!({ "remediation": { "triggerIf": { "unhealthyLessThanOrEqualTo": max_unhealthy } } });
    patch_spec(
        &mut simulation.state,
        &MachineHealthCheck::KIND,
        build_trigger(1),
    );
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "remediation": { "maxInFlight": 1 } }),
    );
    for name in simulation.list_worker_names() {
        simulation
            .state
            .set_instance_state(&name, InstanceState::Stopped);
    }
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation.format_machine_operations().is_empty()
            && simulation.list_blocker_reasons().contains(&"RepairHeld"),
        "{:?}",
        simulation.event_log
    );

    patch_spec(
        &mut simulation.state,
        &MachineHealthCheck::KIND,
        build_trigger(2),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        simulation
            .format_machine_operations()
            .replace(" create", ""),
        "delete finish delete finish"
    );
}

#[test]
fn rollout_ignores_etcd_health_from_before_member_failure() {
    let mut simulation = LocalFixture::create_converged(3, 0);
    simulation.run_for(
        12,
        &[
            (3, Event::FailInstance(0)),
            (5, Event::RollControlPlane { surge: 1 }),
        ],
    );
    // The failed machine is outdated and unhealthy, so it is deleted before a replacement is
    // created.
    assert!(
        simulation.format_machine_operations().starts_with("delete"),
        "{:#?}",
        simulation.event_log
    );
}

#[test]
fn control_plane_remediation_stops_at_max_retry() {
    let mut simulation = LocalFixture::create_converged(3, 0);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "remediation": { "maxRetry": 0 } }),
    );
    simulation.run_for(
        700,
        &[(0, Event::FailNextBoot), (0, Event::FailInstance(0))],
    );
    assert_eq!(
        simulation.format_machine_operations(),
        "delete finish create"
    );
    assert!(
        simulation.list_blocker_reasons().contains(&"RepairHeld"),
        "{:?}",
        simulation.list_blocker_reasons()
    );
}

#[test]
fn external_remediation_request_exists_until_machine_recovers() {
    const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1";
    let mut simulation = LocalFixture::create_converged(1, 1);
    for plural in ["reboots", "reboottemplates"] {
        let metadata = json!({ "name": format!("{plural}.infrastructure.cluster.x-k8s.io"), "labels": { "cluster.x-k8s.io/v1beta2": "v1" } });
        simulation.state.management.put(json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata }));
    }
    let (metadata, spec) = (
        json!({ "namespace": "default", "name": "hard" }),
        json!({ "template": { "spec": { "tries": 2 } } }),
    );
    simulation
        .state
        .management
        .put(json!({ "apiVersion": API_VERSION, "kind": "RebootTemplate", "metadata": metadata, "spec": spec }));
    let reference = json!({ "apiVersion": API_VERSION, "kind": "RebootTemplate", "name": "hard" });
    patch_spec(
        &mut simulation.state,
        &MachineHealthCheck::KIND,
        json!({ "remediation": { "templateRef": reference } }),
    );

    let list_reboot_specs = |simulation: &Simulation| {
        Value::from_iter(
            simulation
                .state
                .management
                .list_all()
                .filter(|object| object["kind"] == "Reboot")
                .map(|object| object["spec"].clone()),
        )
    };
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::SuspendKubelet(0))]);
    assert_eq!(
        (
            list_reboot_specs(&simulation),
            simulation.format_machine_operations()
        ),
        (json!([{ "tries": 2 }]), String::new())
    );
    simulation.run_for(20, &[(0, Event::ResumeKubelets)]);
    assert_eq!(
        (
            list_reboot_specs(&simulation),
            simulation.format_machine_operations()
        ),
        (json!([]), String::new())
    );
}

#[test]
fn clock_jump_does_not_trigger_remediation() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    simulation.run_for(
        RECOVERY_SECONDS,
        &[
            (5, Event::SuspendKubelet(0)),
            (20, Event::AdvanceClock { hours: 8 }),
            (45, Event::ResumeKubelets),
        ],
    );
    assert_eq!(simulation.format_machine_operations(), "");
}

#[test]
fn paused_cluster_is_neither_remediated_nor_scaled() {
    let mut simulation = LocalFixture::create_converged(1, 1);
    patch_spec(
        &mut simulation.state,
        &Cluster::KIND,
        json!({ "paused": true }),
    );
    simulation.run_for(
        RECOVERY_SECONDS,
        &[
            (0, Event::SuspendKubelet(0)),
            (0, Event::ScaleControlPlane(3)),
        ],
    );
    assert_eq!(simulation.format_machine_operations(), "");
}

#[test]
fn renews_kubeconfig_at_half_lifetime_and_replaces_machines_before_certificate_expiry() {
    let mut simulation = LocalFixture::create_converged(1, 0);
    let get_kubeconfig = |simulation: &Simulation| {
        simulation
            .state
            .management
            .get(&ObjectKey::new(&Secret::KIND, "default", "demo-kubeconfig"))
            .unwrap()["data"]
            .clone()
    };
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "rollout": { "before": { "certificatesExpiryDays": 30 } } }),
    );
    let first = get_kubeconfig(&simulation);
    for (days, is_renewed, is_replaced) in
        [(170, false, false), (20, true, false), (150, true, true)]
    {
        simulation.run_for(90, &[(1, Event::AdvanceClock { hours: days * 24 })]);
        assert_eq!(
            (
                get_kubeconfig(&simulation) != first,
                simulation.format_machine_operations() == "create delete finish"
            ),
            (is_renewed, is_replaced)
        );
    }
}

#[test]
fn reissues_corrupt_kubeconfig_unless_secret_is_immutable() {
    let (mut simulation, secret) = (
        LocalFixture::create_converged(1, 0),
        ObjectKey::new(&Secret::KIND, "default", "demo-kubeconfig"),
    );
    for is_immutable in [false, true] {
        let patch = json!({ "data": { "value": "b2xk" }, "immutable": is_immutable });
        simulation
            .state
            .management
            .merge_patch(&secret, false, patch)
            .unwrap();
        simulation.run_for(60, &[]);
        let is_corrupt =
            simulation.state.management.get(&secret).unwrap()["data"]["value"] == "b2xk";
        assert_eq!(
            (
                is_corrupt,
                simulation
                    .list_blocker_reasons()
                    .contains(&"SecretImmutable")
            ),
            (is_immutable, is_immutable)
        );
    }
}

#[test]
fn deleted_ca_blocks_cluster_and_is_not_regenerated() {
    let mut simulation = LocalFixture::create_converged(1, 0);
    let ca = ObjectKey::new(&Secret::KIND, "default", "demo-ca");
    simulation.delete_object(&ca);
    simulation.run_for(60, &[(0, Event::Move), (0, Event::ScaleControlPlane(3))]);
    assert!(
        simulation.list_blocker_reasons().contains(&"SecretLost")
            && simulation.state.management.get(&ca).is_none()
    );
    assert_eq!(
        get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["status"]["replicas"],
        1
    );
}
