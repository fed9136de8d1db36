//! Control-plane rollouts that fail, and their reverts.

use capyard_api::builtin::Secret;
use capyard_api::{HasConditions, Kind, Machine, Resource};
use capyard_hetzner_simulation::HetznerFixture;
use capyard_kubeadm::api::KubeadmConfig;
use capyard_maas_simulation::MaasFixture;
use capyard_metal3_simulation::Metal3Fixture;
use capyard_simulation::{Defect, InstanceState, ObjectKey};
use capyard_simulation_harness::{
    CONTROL_PLANE_KIND, CreateSimulation, ENDPOINT_HOST, Event, LocalFixture, Simulation,
    find_defect, patch_spec,
};
use serde_json::{Value, json};

/// The MachineHealthCheck would replace the failed machines that these tests inspect.
fn create_simulation_without_health_check(
    create_converged: CreateSimulation,
    control_plane_count: u8,
) -> Simulation {
    let mut simulation = create_converged(control_plane_count, 0);
    simulation.delete_health_check();
    simulation
}

fn get_new_machine(simulation: &Simulation, old_names: &[String]) -> String {
    simulation
        .list_control_plane_names()
        .into_iter()
        .find(|name| !old_names.contains(name))
        .unwrap()
}

fn get_token_key(simulation: &Simulation, machine: &str) -> ObjectKey {
    let config = simulation
        .state
        .management
        .get(&ObjectKey::new(&KubeadmConfig::KIND, "default", machine))
        .unwrap();
    let token = config["spec"]["joinConfiguration"]["discovery"]["bootstrapToken"]["token"]
        .as_str()
        .unwrap();
    ObjectKey::new(
        &Secret::KIND,
        "kube-system",
        &format!("bootstrap-token-{}", &token[..6]),
    )
}

fn assert_every_failed_rollout_reverts(create_converged: CreateSimulation) {
    for control_plane_count in [1, 3] {
        for defect in Defect::ALL {
            let mut simulation =
                create_simulation_without_health_check(create_converged, control_plane_count);
            let old_names = simulation.list_control_plane_names();
            simulation.run_for(400, &[(0, Event::SetInvalidSetting(Some(defect)))]);
            assert_eq!(
                simulation.format_machine_operations(),
                "create",
                "{defect:?}"
            );
            assert!(
                !simulation.list_blocker_reasons().contains(&"QuorumAtRisk"),
                "{defect:?}"
            );

            simulation.run_for(1, &[(0, Event::SetInvalidSetting(None))]);
            simulation.run_until_converged();
            assert_eq!(
                simulation.list_control_plane_names(),
                old_names,
                "{defect:?}"
            );
            assert_eq!(
                simulation.state.workload_clusters[ENDPOINT_HOST]
                    .store
                    .list_all()
                    .find_map(find_defect),
                None,
                "{defect:?}"
            );
        }
    }
}

#[test]
fn previous_spec_reverts_a_failed_kubeadm_rollout() {
    assert_every_failed_rollout_reverts(LocalFixture::create_converged);
}

#[test]
fn previous_spec_reverts_a_failed_kubeadm_rollout_on_metal3() {
    assert_every_failed_rollout_reverts(Metal3Fixture::create_converged);
}

#[test]
fn previous_spec_reverts_a_failed_talos_rollout() {
    assert_every_failed_rollout_reverts(HetznerFixture::create_converged);
}

#[test]
fn previous_spec_reverts_a_failed_ck8s_rollout() {
    assert_every_failed_rollout_reverts(MaasFixture::create_converged);
}

#[test]
fn revert_succeeds_after_the_user_has_deleted_the_last_working_machine() {
    for defect in Defect::ALL {
        let mut simulation =
            create_simulation_without_health_check(LocalFixture::create_converged, 1);
        let old_machine = simulation.list_control_plane_names().remove(0);
        simulation.run_for(400, &[(0, Event::SetInvalidSetting(Some(defect)))]);
        simulation.delete_object(&ObjectKey::new(&Machine::KIND, "default", &old_machine));
        simulation.run_for(200, &[]);
        assert!(
            simulation.state.is_cluster_available(ENDPOINT_HOST),
            "{defect:?}"
        );

        simulation.run_for(1, &[(0, Event::SetInvalidSetting(None))]);
        simulation.run_until_converged();
        assert!(
            simulation.list_control_plane_names().len() == 1
                && simulation.state.get_instance(&old_machine).is_none(),
            "{defect:?}"
        );
    }
}

#[test]
fn blocker_quotes_the_log_of_a_crash_looping_pod() {
    for create_converged in [
        LocalFixture::create_converged,
        HetznerFixture::create_converged,
    ] {
        let mut simulation = create_simulation_without_health_check(create_converged, 1);
        simulation.run_for(
            200,
            &[(
                0,
                Event::SetInvalidSetting(Some(Defect::CrashLoopingApiServer)),
            )],
        );
        simulation.assert_blocker(
            "RolloutFailed",
            "kube-apiserver reports:\nError: unknown flag",
        );
    }
}

#[test]
fn blocker_quotes_the_kubelet_log_of_a_talos_machine_with_no_node() {
    let mut simulation =
        create_simulation_without_health_check(HetznerFixture::create_converged, 1);
    simulation.run_for(
        800,
        &[(0, Event::SetInvalidSetting(Some(Defect::VoterWithoutNode)))],
    );
    simulation.assert_blocker("NodeMissing", "kubelet reports:\nError: unknown flag");
}

#[test]
fn blocker_quotes_the_report_that_a_failed_kubeadm_join_stores_on_its_token() {
    let mut simulation = create_simulation_without_health_check(Metal3Fixture::create_converged, 1);
    let old_names = simulation.list_control_plane_names();
    simulation.run_for(
        300,
        &[(0, Event::SetInvalidSetting(Some(Defect::VoterWithoutNode)))],
    );
    let token = get_token_key(&simulation, &get_new_machine(&simulation, &old_names));
    let annotations =
        json!({ "capyard.io/join-failure": "kube-apiserver reports:\nunknown flag: --x" });
    let store = &mut simulation
        .state
        .workload_clusters
        .get_mut(ENDPOINT_HOST)
        .unwrap()
        .store;
    store
        .merge_patch(
            &token,
            false,
            json!({ "metadata": { "annotations": annotations } }),
        )
        .unwrap();
    simulation.run_for(20, &[]);
    simulation.assert_blocker("BootstrapFailed", "unknown flag: --x");
}

#[test]
fn slow_members_delay_an_upgrade_and_lose_no_machine() {
    for slow_members in [0b001, 0b011] {
        let mut simulation =
            create_simulation_without_health_check(LocalFixture::create_converged, 3);
        simulation.run_for(
            100,
            &[
                (0, Event::SetSlowMembers(slow_members)),
                (0, Event::Upgrade),
            ],
        );
        assert_eq!(
            (
                simulation.format_machine_operations(),
                simulation.list_blocker_reasons()
            ),
            (String::new(), Vec::new())
        );
        simulation.run_for(1, &[(0, Event::SetSlowMembers(0))]);
        simulation.run_until_converged();
    }
}

#[test]
fn slow_member_is_not_deleted_while_its_replacement_has_failed() {
    let mut simulation = create_simulation_without_health_check(LocalFixture::create_converged, 3);
    simulation.run_for(
        900,
        &[
            (0, Event::SetInvalidSetting(Some(Defect::UnstartedLearner))),
            (20, Event::SetSlowMembers(0b001)),
        ],
    );
    assert_eq!(simulation.format_machine_operations(), "create");
}

#[test]
fn alarm_marks_only_its_own_member_and_is_disarmed_once_that_is_replaced() {
    for create_converged in [
        LocalFixture::create_converged,
        HetznerFixture::create_converged,
    ] {
        let mut simulation = create_simulation_without_health_check(create_converged, 3);
        let alarmed_name = simulation.state.workload_clusters[ENDPOINT_HOST].members[1]
            .name
            .clone();
        simulation.run_for(60, &[(0, Event::RaiseAlarm(1))]);
        let mut unhealthy_names = simulation.list_control_plane_names();
        unhealthy_names.retain(|name| {
            !simulation
                .get_machine(name)
                .conditions()
                .is_true("EtcdMemberHealthy")
        });
        assert_eq!(unhealthy_names, [alarmed_name.as_str()]);
        simulation.assert_blocker("EtcdAlarm", &format!("NOSPACE on member {alarmed_name}"));

        simulation.delete_object(&ObjectKey::new(&Machine::KIND, "default", &alarmed_name));
        simulation.run_until_converged();
        assert_eq!(
            simulation.state.workload_clusters[ENDPOINT_HOST]
                .faults
                .alarms,
            []
        );
    }
}

#[test]
fn rollout_removes_no_member_while_etcd_is_full() {
    let mut simulation = create_simulation_without_health_check(LocalFixture::create_converged, 3);
    simulation.run_for(400, &[(0, Event::RaiseAlarm(1)), (30, Event::Upgrade)]);
    assert_eq!(simulation.format_machine_operations(), "");
    simulation.assert_blocker("EtcdAlarm", "NOSPACE");
}

#[test]
fn removes_ck8s_member_that_failed_while_joining() {
    let mut simulation = create_simulation_without_health_check(MaasFixture::create_converged, 1);
    let old_names = simulation.list_control_plane_names();
    simulation.run_for(
        400,
        &[(0, Event::SetInvalidSetting(Some(Defect::UnstartedLearner)))],
    );
    let learner_name = get_new_machine(&simulation, &old_names);
    simulation
        .state
        .set_instance_state(&learner_name, InstanceState::Stopped);
    simulation.run_for(1, &[(0, Event::SetInvalidSetting(None))]);
    simulation.run_until_converged();
    assert_eq!(
        simulation.state.workload_clusters[ENDPOINT_HOST]
            .members
            .len(),
        1
    );
}

#[test]
fn kubelet_client_binding_exists_before_an_upgraded_machine_joins() {
    let mut simulation = LocalFixture::create_converged(1, 0);
    let kind = Kind::new(
        "rbac.authorization.k8s.io",
        "v1",
        "ClusterRoleBinding",
        "clusterrolebindings",
    );
    simulation.run_for(3, &[(0, Event::Upgrade)]);
    assert_eq!(
        (
            simulation.format_machine_operations().as_str(),
            simulation.state.workload_clusters[ENDPOINT_HOST]
                .members
                .len()
        ),
        ("create", 1)
    );
    let binding = simulation.state.workload_clusters[ENDPOINT_HOST]
        .store
        .get(&ObjectKey::new(
            &kind,
            "",
            "kubeadm:apiserver-kubelet-client",
        ))
        .unwrap();
    assert_eq!(binding["roleRef"]["name"], "system:kubelet-api-admin");
    assert_eq!(
        binding["subjects"][0]["name"],
        "kube-apiserver-kubelet-client"
    );
}

#[test]
fn token_of_a_machine_that_was_joining_at_a_takeover_is_renewed() {
    let mut simulation = create_simulation_without_health_check(LocalFixture::create_converged, 1);
    let old_names = simulation.list_control_plane_names();
    simulation.run_for(
        30,
        &[(0, Event::SetInvalidSetting(Some(Defect::UnstartedLearner)))],
    );
    let token = get_token_key(&simulation, &get_new_machine(&simulation, &old_names));
    let get_data = |simulation: &Simulation| -> Value {
        simulation.state.workload_clusters[ENDPOINT_HOST]
            .store
            .get(&token)
            .unwrap()["data"]
            .clone()
    };
    let original_data = get_data(&simulation);
    simulation.patch_object(
        "KubeadmConfig",
        &get_new_machine(&simulation, &old_names),
        json!({ "metadata": { "annotations": null } }),
    );
    simulation.run_for(400, &[]);
    assert_ne!(
        get_data(&simulation)["expiration"],
        original_data["expiration"]
    );
}

#[test]
fn exhausted_retry_limit_holds_until_the_spec_is_corrected() {
    let mut simulation = LocalFixture::create_converged(3, 0);
    patch_spec(
        &mut simulation.state,
        &CONTROL_PLANE_KIND,
        json!({ "remediation": { "maxRetry": 0, "minHealthyPeriodSeconds": 600 } }),
    );
    simulation.run_for(
        1500,
        &[(0, Event::SetInvalidSetting(Some(Defect::VoterWithoutNode)))],
    );
    assert_eq!(
        simulation.format_machine_operations(),
        "create delete finish create"
    );
    simulation.assert_blocker("RepairHeld", "no retry is left");

    simulation.run_for(100, &[(0, Event::SetInvalidSetting(None))]);
    assert_eq!(simulation.format_machine_operations(), "delete finish");
}
