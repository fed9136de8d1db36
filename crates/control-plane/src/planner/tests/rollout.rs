//! Rollouts, and reverts of a failed rollout.

use capyard_api::ConditionStatus;
use capyard_api::conditions::names::NODE_HEALTHY;

use super::builder::MemberState::{Down, QueryFailed, Voter};
use super::builder::{
    API_SERVER_FAILED, BOOTSTRAP_FAILED, COMPONENTS_HEALTHY, HEALTHY, JOINING, Plan, STOPPED,
    STOPPED_WITHOUT_NODE, StateBuilder, UNHEALTHY,
};
use crate::BootstrapRole;
use crate::planner::outcome::WaitReason;

#[test]
fn creates_replacement_first_with_surge() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.outdated(); 3])
        .members([Voter; 3])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn waits_for_replacement_node_before_deleting_outdated_machine() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            JOINING,
        ])
        .members([Voter; 3])
        .assert_plan(Plan::Wait(WaitReason::NodeRegistration {
            machine: "m3".into(),
        }));
}

#[test]
fn deletes_outdated_machine_once_replacement_is_healthy() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY,
        ])
        .members([Voter; 4])
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn deletes_outdated_machine_first_without_surge() {
    StateBuilder::with_replicas(3)
        .without_surge()
        .machines([HEALTHY.outdated(); 3])
        .members([Voter; 3])
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn creates_replacement_after_deletion_without_surge() {
    StateBuilder::with_replicas(3)
        .without_surge()
        .machines([HEALTHY.outdated(), HEALTHY.outdated()])
        .members([Voter, Voter])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn deletes_outdated_machine_with_external_etcd() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.outdated(), HEALTHY])
        .external_etcd()
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn revert_with_external_etcd_deletes_machine_with_failed_api_server_first() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, API_SERVER_FAILED.outdated()])
        .external_etcd()
        .assert_plan(Plan::DeleteMachine("m2"));
}

#[test]
fn keeps_machine_with_failed_api_server_if_no_other_serves() {
    StateBuilder::with_replicas(1)
        .machines([API_SERVER_FAILED.outdated()])
        .external_etcd()
        .assert_plan(Plan::Wait(WaitReason::MachineCondition {
            machine: "m0".into(),
            condition: COMPONENTS_HEALTHY.into(),
        }));
}

#[test]
fn deletes_stopped_surplus_machine() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, HEALTHY, STOPPED_WITHOUT_NODE])
        .members([Voter; 3])
        .assert_plan(Plan::DeleteMachine("m3"));
}

#[test]
fn deletes_stopped_outdated_machine_before_scaling_up() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.outdated(), STOPPED_WITHOUT_NODE.outdated()])
        .members([Voter])
        .assert_plan(Plan::DeleteMachine("m1"));
}

#[test]
fn replaces_unhealthy_outdated_machine_whose_member_is_healthy() {
    StateBuilder::with_replicas(1)
        .machines([UNHEALTHY.outdated()])
        .members([Voter])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn deletes_stopped_outdated_machine_before_initialization() {
    StateBuilder::with_replicas(1)
        .machines([STOPPED_WITHOUT_NODE.outdated()])
        .uninitialized()
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn revert_deletes_outdated_voter_without_node() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, JOINING.outdated()])
        .members([Voter, QueryFailed])
        .assert_plan(Plan::DeleteMachine("m1"));
}

#[test]
fn keeps_outdated_machine_after_one_failed_query() {
    StateBuilder::with_replicas(3)
        .machines([UNHEALTHY.outdated(), HEALTHY.outdated(), HEALTHY.outdated()])
        .members([QueryFailed, Voter, Voter])
        .assert_plan(Plan::Wait(WaitReason::MachineCondition {
            machine: "m0".into(),
            condition: COMPONENTS_HEALTHY.into(),
        }));
}

#[test]
fn keeps_outdated_machine_after_one_failed_query_during_surge() {
    StateBuilder::with_replicas(3)
        .machines([
            UNHEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            JOINING,
        ])
        .members([QueryFailed, Voter, Voter])
        .assert_plan(Plan::Wait(WaitReason::NodeRegistration {
            machine: "m3".into(),
        }));
}

#[test]
fn deletes_outdated_machine_first_if_its_member_is_down() {
    StateBuilder::with_replicas(3)
        .machines([UNHEALTHY.outdated(), HEALTHY.outdated(), HEALTHY.outdated()])
        .members([Down, Voter, Voter])
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn keeps_outdated_machine_with_down_member_while_replacement_is_pending() {
    StateBuilder::with_replicas(3)
        .machines([
            UNHEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            JOINING,
        ])
        .members([Down, Voter, Voter])
        .assert_plan(Plan::Wait(WaitReason::NodeRegistration {
            machine: "m3".into(),
        }));
}

#[test]
fn keeps_outdated_machines_if_replacement_stopped_with_healthy_components() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            STOPPED.with_healthy_components(),
        ])
        .members([Voter; 4])
        .assert_plan(Plan::Wait(WaitReason::FailedMachineReplacement {
            machine: "m3".into(),
        }));
}

#[test]
fn does_not_surge_if_replacement_stopped_with_healthy_components() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.outdated(),
            HEALTHY.outdated(),
            STOPPED.with_healthy_components(),
        ])
        .members([Voter; 3])
        .assert_plan(Plan::Wait(WaitReason::FailedMachineReplacement {
            machine: "m2".into(),
        }));
}

#[test]
fn waits_for_healthy_node_on_replacement() {
    StateBuilder::with_replicas(1)
        .machines([
            HEALTHY.outdated(),
            HEALTHY.with_node_health(ConditionStatus::False),
        ])
        .members([Voter, Voter])
        .assert_plan(Plan::Wait(WaitReason::MachineCondition {
            machine: "m1".into(),
            condition: NODE_HEALTHY.into(),
        }));
}

#[test]
fn ignores_unhealthy_replacement_node_if_outdated_node_is_unhealthy_too() {
    StateBuilder::with_replicas(1)
        .machines([
            HEALTHY.outdated().with_node_health(ConditionStatus::False),
            HEALTHY.with_node_health(ConditionStatus::False),
        ])
        .members([Voter, Voter])
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn replaces_serving_machine_with_failed_bootstrap_before_deleting_it() {
    StateBuilder::with_replicas(1)
        .machines([BOOTSTRAP_FAILED.outdated()])
        .external_etcd()
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn revert_deletes_newer_machine_although_older_node_is_unhealthy() {
    StateBuilder::with_replicas(1)
        .machines([
            HEALTHY.with_node_health(ConditionStatus::False),
            HEALTHY
                .outdated()
                .with_node_health(ConditionStatus::Unknown)
                .created_last(),
        ])
        .members([Voter, Voter])
        .assert_plan(Plan::DeleteMachine("m1"));
}

#[test]
fn deletes_outdated_machine_with_unhealthy_node_before_older_one() {
    StateBuilder::with_replicas(1)
        .machines([
            HEALTHY.outdated(),
            HEALTHY
                .outdated()
                .with_node_health(ConditionStatus::Unknown)
                .created_last(),
        ])
        .members([Voter, Voter])
        .assert_plan(Plan::DeleteMachine("m1"));
}

#[test]
fn treats_replacement_of_healthy_machine_as_rollout() {
    let state = StateBuilder::with_replicas(3)
        .machines([HEALTHY.outdated(); 3])
        .members([Voter; 3]);
    assert!(state.build().is_rollout_without_repair());
}

#[test]
fn treats_replacement_of_missing_or_failed_machine_as_repair() {
    let outdated = HEALTHY.outdated();
    let states = [
        StateBuilder::with_replicas(3)
            .machines([outdated; 2])
            .members([Voter; 2]),
        StateBuilder::with_replicas(1)
            .machines([outdated.marked_for_remediation()])
            .members([Voter]),
        StateBuilder::with_replicas(3)
            .machines([outdated; 3])
            .members([Down, Voter, Voter]),
    ];
    for state in states {
        assert!(!state.build().is_rollout_without_repair());
    }
}
