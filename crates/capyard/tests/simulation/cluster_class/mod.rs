//! ClusterClass features, each tested without fault injection.

mod inline_templates;
mod pinned_versions;

use capyard_api::names::annotation::REQUESTED_SPEC;
use capyard_api::{Cluster, ClusterClass, MachineDeployment, Resource};
use capyard_simulation::{NodeRole, ObjectKey};
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, ClassFixture, NEW_VERSION, OLD_VERSION, ProviderFixture, RECOVERY_SECONDS,
    Simulation, WORKERS_KIND, edit_topology, get_by_kind, list_machines, patch_spec,
};
use serde_json::{Value, json};

/// Returns the reason and the first message line of the Cluster's `TopologyReconciled` condition.
fn get_topology_condition(simulation: &Simulation) -> (&str, &str) {
    let conditions = get_by_kind(&simulation.state, &Cluster::KIND)["status"]["conditions"]
        .as_array()
        .unwrap();
    let condition = conditions
        .iter()
        .find(|condition| condition["type"] == "TopologyReconciled")
        .unwrap();
    (
        condition["reason"].as_str().unwrap(),
        condition["message"]
            .as_str()
            .unwrap()
            .lines()
            .next()
            .unwrap(),
    )
}

/// Formats each instance launched in the latest run as its owner and minor version: `cp 35` for
/// the control plane, or `workers 35` for the MachineDeployment `workers`.
fn format_launches(simulation: &Simulation) -> String {
    let worker_role = format!("{:?}", NodeRole::Worker);
    let mut launches = Vec::new();
    for line in &simulation.event_log {
        if let [_, "launch", name, role, version] = Vec::from_iter(line.split(' '))[..] {
            let owner = if role == worker_role {
                name.split('-').nth(1).unwrap()
            } else {
                "cp"
            };
            launches.push(format!("{owner} {}", version.split('.').nth(1).unwrap()));
        }
    }
    launches.join(", ")
}

/// Replaces the topology's MachineDeployments. Each has a name and an annotation, which may be
/// empty.
fn set_deployments(simulation: &mut Simulation, deployments: &[(&str, &str)]) {
    let build_entry = |(name, annotation): &(&str, &str)| {
        let mut entry = json!({ "name": name, "class": "general", "replicas": 1 });
        if !annotation.is_empty() {
            entry["metadata"] =
                json!({ "annotations": { format!("topology.cluster.x-k8s.io/{annotation}"): "" } });
        }
        entry
    };
    edit_topology(&mut simulation.state, |topology| {
        topology["workers"]["machineDeployments"] = deployments.iter().map(build_entry).collect()
    });
}

#[test]
fn manager_restart_writes_only_cluster_status() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    simulation.run_for(RECOVERY_SECONDS, &[]);
    // A new manager verifies the infrastructure again, and reports that in the status.
    assert!(
        simulation.event_log[1..]
            .iter()
            .all(|line| line.contains("clusters demo")),
        "{:?}",
        simulation.event_log
    );
}

#[test]
fn replaces_machines_only_when_their_template_changes() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    let original_workers = simulation.list_worker_names();

    // Remove the annotation that upstream does not set, and change the default of a variable that
    // the Cluster already has.
    for template in Vec::from_iter(
        simulation
            .state
            .management
            .list_all()
            .map(ObjectKey::from_object)
            .filter(|object| object.resource.contains("templates.")),
    ) {
        simulation
            .state
            .management
            .merge_patch(
                &template,
                false,
                json!({ "metadata": { "annotations": { REQUESTED_SPEC: null } } }),
            )
            .unwrap();
    }
    edit_topology(&mut simulation.state, |topology| {
        topology["variables"] = json!([{ "name": "maxPods", "value": 50 }])
    });
    let mut variables =
        get_by_kind(&simulation.state, &ClusterClass::KIND)["spec"]["variables"].clone();
    variables[0]["schema"]["openAPIV3Schema"]["default"] = 20.into();
    patch_spec(
        &mut simulation.state,
        &ClusterClass::KIND,
        json!({ "variables": variables }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(simulation.format_machine_operations(), "");

    let build_patch = |commands: Value| json!({ "spec": { "template": { "spec": { "preKubeadmCommands": commands } } } });
    for patch in [build_patch(json!(["true"])), build_patch(Value::Null)] {
        let previous_workers = simulation.list_worker_names();
        simulation.patch_object("KubeadmConfigTemplate", "lab", patch);
        simulation.run_until_converged();
        assert!(
            format_launches(&simulation) == "workers 33"
                && simulation.list_worker_names() != previous_workers
                && simulation.list_worker_names() != original_workers,
            "{}",
            format_launches(&simulation)
        );
    }
}

#[test]
fn keeps_fields_of_other_managers_and_reverts_fields_of_topology() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    edit_topology(&mut simulation.state, |topology| {
        drop(
            topology["workers"]["machineDeployments"][0]
                .as_object_mut()
                .unwrap()
                .remove("replicas"),
        )
    });
    simulation.run_for(20, &[]);
    patch_spec(
        &mut simulation.state,
        &WORKERS_KIND,
        json!({ "replicas": 3, "template": { "metadata": { "labels": { "team": "a" } } } }),
    );
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "machineTemplate": { "metadata": { "labels": { "topology.cluster.x-k8s.io/owned": "no" } } } }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    let workers = &get_by_kind(&simulation.state, &WORKERS_KIND)["spec"];
    assert!(
        workers["replicas"] == 3 && workers["template"]["metadata"]["labels"]["team"] == "a",
        "{workers}"
    );
    assert_eq!(
        get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["spec"]["machineTemplate"]["metadata"]
            ["labels"]["topology.cluster.x-k8s.io/owned"],
        ""
    );
}

#[test]
fn upgrades_through_listed_versions_and_respects_hold_and_defer_annotations() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    let list_deployments = |is_held| {
        [
            ("workers", ""),
            ("b", if is_held { "defer-upgrade" } else { "" }),
            ("c", ""),
            ("d", if is_held { "hold-upgrade-sequence" } else { "" }),
            ("e", ""),
        ]
    };
    set_deployments(&mut simulation, &list_deployments(true));
    patch_spec(
        &mut simulation.state,
        &ClusterClass::KIND,
        json!({ "kubernetesVersions": [OLD_VERSION, "v1.34.1", NEW_VERSION, "v1.35.0"] }),
    );
    simulation.run_for(60, &[]);
    edit_topology(&mut simulation.state, |topology| {
        topology["version"] = "v1.35.0".into()
    });
    simulation.run_for(3, &[]);
    assert_eq!(
        get_topology_condition(&simulation),
        ("ClusterUpgrading", "Upgrading the control plane to v1.34.3")
    );
    assert_eq!(
        get_by_kind(&simulation.state, &Cluster::KIND)["status"]["controlPlane"]["upgradePlan"],
        json!([{ "version": "v1.35.0" }])
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(format_launches(&simulation), "cp 35, workers 35, c 35");
    assert_eq!(
        get_topology_condition(&simulation).0,
        "MachineDeploymentsUpgradeDeferred"
    );

    set_deployments(&mut simulation, &list_deployments(false));
    simulation.patch_object(
        "Cluster",
        "demo",
        json!({ "metadata": { "annotations": { "topology.cluster.x-k8s.io/upgrade-concurrency": "2" } } }),
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation
            .format_machine_operations()
            .starts_with("create create delete")
            && format_launches(&simulation).ends_with(", e 35"),
        "{}",
        simulation.format_machine_operations()
    );
    assert!(
        list_machines(&simulation.state)
            .iter()
            .all(|machine| machine.spec.version.as_deref() == Some("v1.35.0"))
    );

    set_deployments(&mut simulation, &list_deployments(false)[..1]);
    simulation.run_until_converged();
    assert_eq!(
        simulation
            .state
            .management
            .list_by_kind(&MachineDeployment::KIND)
            .count(),
        1
    );
}

#[test]
fn rebases_to_class_in_another_namespace_without_replacing_machines() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    edit_topology(&mut simulation.state, |topology| {
        topology["classRef"]["namespace"] = "classes".into()
    });
    simulation.run_for(20, &[]);
    assert_eq!(
        get_topology_condition(&simulation),
        (
            "ReconcileFailed",
            "there is no ClusterClass lab in namespace classes"
        )
    );
    for mut object in ClassFixture
        .get_manifest()
        .iter()
        .filter(|object| object["metadata"]["name"] == "lab")
        .cloned()
    {
        object["metadata"]["namespace"] = "classes".into();
        simulation.state.management.apply("user", object).unwrap();
    }
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        (
            get_topology_condition(&simulation).0,
            simulation.format_machine_operations().as_str()
        ),
        ("ReconcileSucceeded", "")
    );
}

#[test]
fn invalid_patch_blocks_topology_and_changes_no_machine() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    let patches = get_by_kind(&simulation.state, &ClusterClass::KIND)["spec"]["patches"].clone();
    let invalid_patches: Value = patches.to_string().replace("| quote", "").parse().unwrap();
    patch_spec(
        &mut simulation.state,
        &ClusterClass::KIND,
        json!({ "patches": invalid_patches }),
    );
    simulation.run_for(60, &[]);
    assert_eq!(
        (
            simulation.list_blocker_reasons(),
            simulation.format_machine_operations().as_str()
        ),
        (vec!["WrongType"], "")
    );
    assert!(
        get_topology_condition(&simulation)
            .1
            .ends_with("spec.patches[0].definitions[0].jsonPatches[0].valueFrom.template)"),
        "{:?}",
        get_topology_condition(&simulation)
    );
}

#[test]
fn does_not_recreate_deleted_control_plane() {
    let mut simulation = ClassFixture::create_converged(1, 1);
    set_deployments(&mut simulation, &[]);
    simulation.delete_object(&ObjectKey::from_object(get_by_kind(
        &simulation.state,
        &CONTROL_PLANE_KIND,
    )));
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        get_by_kind(&simulation.state, &CONTROL_PLANE_KIND).is_null()
            && get_topology_condition(&simulation)
                .1
                .contains("would create a different cluster"),
        "{:?}",
        get_topology_condition(&simulation)
    );
}

#[test]
fn reverts_unfinished_control_plane_upgrade() {
    let mut simulation = ClassFixture::create_converged(3, 1);
    edit_topology(&mut simulation.state, |topology| {
        topology["version"] = NEW_VERSION.into()
    });
    simulation.run_for(3, &[]);
    assert_eq!(
        get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["spec"]["version"],
        NEW_VERSION
    );

    edit_topology(&mut simulation.state, |topology| {
        topology["version"] = OLD_VERSION.into()
    });
    simulation.run_until_converged();
    assert_eq!(get_topology_condition(&simulation).0, "ReconcileSucceeded");
    assert!(
        list_machines(&simulation.state)
            .iter()
            .all(|machine| machine.spec.version.as_deref() == Some(OLD_VERSION))
    );
}
