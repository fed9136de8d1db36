//! In-place upgrades and certificate refreshes, requested with upstream's annotations.

use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_maas_simulation::{MaasFixture, lock_region};
use capyard_simulation::ObjectKey;
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, Event, RECOVERY_SECONDS, Script, Simulation, WORKERS_KIND, get_by_kind,
    list_machines,
};
use serde_json::{Value, json};

const NEXT_RELEASE: &str = "channel=1.34-classic/stable";

fn format_annotation_key(suffix: &str) -> String {
    format!("v1beta2.k8sd.io/in-place-upgrade-{suffix}")
}

fn request_upgrade(simulation: &mut Simulation, kind: &str, name: &str, release: impl Into<Value>) {
    simulation.patch_object(
        kind,
        name,
        json!({ "metadata": { "annotations": { format_annotation_key("to"): release.into() } } }),
    );
}

/// Counts the Machines whose in-place upgrade annotation with `suffix` has `value`.
fn count_annotated_machines(simulation: &Simulation, suffix: &str, value: &str) -> usize {
    list_machines(&simulation.state)
        .iter()
        .filter(|machine| {
            machine.metadata.annotation(&format_annotation_key(suffix)) == Some(value)
        })
        .count()
}

#[test]
fn upgrades_sequentially_across_kills_and_installs_release_on_new_machines() {
    let mut simulation = MaasFixture::create_converged(3, 2);
    request_upgrade(
        &mut simulation,
        "CK8sControlPlane",
        "demo-control-plane",
        NEXT_RELEASE,
    );
    // Each run starts a new manager.
    let mut progress = Vec::new();
    for _ in 0..25 {
        simulation.run_for(8, &[]);
        assert!(
            count_annotated_machines(&simulation, "to", NEXT_RELEASE) <= 1
                && simulation.format_machine_operations().is_empty()
        );
        progress.push(count_annotated_machines(
            &simulation,
            "release",
            NEXT_RELEASE,
        ));
    }
    progress.dedup();
    let annotations =
        &get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["metadata"]["annotations"];
    assert_eq!(
        (
            progress,
            ["to", "status", "release"]
                .map(|suffix| annotations[format_annotation_key(suffix)].as_str())
        ),
        (vec![0, 1, 2, 3], [None, Some("done"), Some(NEXT_RELEASE)])
    );

    request_upgrade(
        &mut simulation,
        "MachineDeployment",
        "demo-workers",
        NEXT_RELEASE,
    );
    let script = Script {
        fault_probability: 0.05,
        kill_count: 10,
        ..Script::without_faults(&[(200, Event::ScaleWorkers(3))])
    };
    simulation.state = simulation.run_script(&script, 1).state;
    assert_eq!(
        (
            count_annotated_machines(&simulation, "release", NEXT_RELEASE),
            &get_by_kind(&simulation.state, &WORKERS_KIND)["metadata"]["annotations"]
                [format_annotation_key("status")]
        ),
        (6, &json!("done"))
    );
    assert!(
        lock_region(&simulation)
            .list_guests()
            .last()
            .unwrap()
            .user_data
            .contains("1.34-classic/stable")
    );
}

#[test]
fn rollout_to_a_newer_version_does_not_install_the_release_of_an_earlier_in_place_upgrade() {
    for release in ["channel=1.33-classic/edge", "revision=7"] {
        let mut simulation = MaasFixture::create_converged(1, 0);
        request_upgrade(
            &mut simulation,
            "CK8sControlPlane",
            "demo-control-plane",
            release,
        );
        simulation.run_for(RECOVERY_SECONDS, &[]);
        assert_eq!(count_annotated_machines(&simulation, "release", release), 1);
        simulation.run_for(1, &[(0, Event::Upgrade)]);
        simulation.run_until_converged();
        assert!(
            lock_region(&simulation)
                .list_guests()
                .last()
                .unwrap()
                .user_data
                .contains("1.34-classic/stable"),
            "{release}"
        );
    }
}

#[test]
fn failed_upgrade_halts_until_release_is_corrected() {
    let mut simulation = MaasFixture::create_converged(3, 0);
    request_upgrade(
        &mut simulation,
        "CK8sControlPlane",
        "demo-control-plane",
        "revision=0",
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert!(
        simulation.list_blocker_reasons().contains(&"UpgradeFailed")
            && count_annotated_machines(&simulation, "status", "failed") == 1,
        "{:?}",
        simulation.list_blocker_reasons()
    );
    assert_eq!(
        get_by_kind(&simulation.state, &CONTROL_PLANE_KIND)["metadata"]["annotations"]
            [format_annotation_key("status")],
        "failed"
    );

    request_upgrade(
        &mut simulation,
        "CK8sControlPlane",
        "demo-control-plane",
        "revision=7",
    );
    simulation.run_for(RECOVERY_SECONDS, &[]);
    assert_eq!(
        (
            count_annotated_machines(&simulation, "release", "revision=7"),
            simulation.list_blocker_reasons()
        ),
        (3, vec![])
    );
}

#[test]
fn resumes_interrupted_certificate_refresh() {
    const REFRESH_ANNOTATION: &str = "v1beta2.k8sd.io/refresh-certificates";
    let mut simulation = MaasFixture::create_converged(1, 2);
    let name = simulation.list_worker_names().remove(0);
    simulation.patch_machine_metadata(
        &name,
        json!({ "annotations": { REFRESH_ANNOTATION: "2d", format!("{REFRESH_ANNOTATION}-status"): "in-progress" } }),
    );
    simulation.run_for(30, &[]);
    let machine = simulation.get_machine(&name);
    assert_eq!(
        [REFRESH_ANNOTATION, &format!("{REFRESH_ANNOTATION}-status")]
            .map(|key| machine.metadata.annotation(key)),
        [None, Some("done")]
    );
    assert_eq!(
        machine
            .status
            .certificates_expiry_date
            .unwrap()
            .duration_since(simulation.state.now())
            .as_hours(),
        47
    );
}

#[test]
fn deletes_node_token_with_its_machine() {
    let mut simulation = MaasFixture::create_converged(1, 2);
    simulation.run_for(RECOVERY_SECONDS, &[(0, Event::ScaleWorkers(0))]);
    let tokens = simulation
        .state
        .management
        .get(&ObjectKey::new(&Secret::KIND, "default", "demo-token"))
        .unwrap();
    assert_eq!(
        Vec::from_iter(tokens["data"].as_object().unwrap().keys()),
        [
            &format!("node-token-{}", simulation.list_control_plane_names()[0]),
            "value"
        ]
    );
}
