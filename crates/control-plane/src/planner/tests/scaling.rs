//! Initialization, scaling up and scaling down.

use super::builder::MemberState::{Down, Learner, QueryFailed, Voter};
use super::builder::{HEALTH_ERROR, HEALTHY, JOINING, Plan, StateBuilder, UNHEALTHY};
use crate::BootstrapRole;
use crate::codes::CONTROL_PLANE_LOST;
use crate::planner::outcome::WaitReason;

#[test]
fn creates_init_machine_for_new_cluster() {
    StateBuilder::with_replicas(3)
        .uninitialized()
        .assert_plan(Plan::CreateMachine(BootstrapRole::Init));
}

#[test]
fn waits_for_initialization_before_second_machine() {
    StateBuilder::with_replicas(3)
        .machines([JOINING])
        .uninitialized()
        .assert_plan(Plan::Wait(WaitReason::ClusterInitialization));
}

#[test]
fn scales_up_when_existing_machines_are_healthy() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY])
        .members([Voter])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn waits_for_joining_machine_before_scaling_up() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, JOINING])
        .members([Voter, Learner])
        .assert_plan(Plan::Wait(WaitReason::NodeRegistration {
            machine: "m1".into(),
        }));
}

#[test]
fn does_nothing_at_desired_replica_count() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY; 3])
        .members([Voter; 3])
        .assert_plan(Plan::NoOp);
}

#[test]
fn blocks_if_initialized_cluster_has_no_machines() {
    StateBuilder::with_replicas(3)
        .members([Voter])
        .assert_plan(Plan::Blocked(CONTROL_PLANE_LOST));
}

#[test]
fn scales_down_oldest_machine_first() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY; 3])
        .members([Voter; 3])
        .assert_plan(Plan::DeleteMachine("m0"));
}

#[test]
fn scales_down_unhealthy_machine_first() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, UNHEALTHY, HEALTHY])
        .members([Voter, Down, Voter])
        .assert_plan(Plan::DeleteMachine("m1"));
}

#[test]
fn waits_for_unhealthy_member_before_scaling_up() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY])
        .members([Voter, Voter, QueryFailed])
        .assert_plan(Plan::Wait(WaitReason::MemberHealth {
            member: "m2".into(),
            health_error: HEALTH_ERROR.into(),
        }));
}
