//! The removal of members that have no Machine.

use super::builder::MemberState::{Down, UnnamedLearner, Voter};
use super::builder::{HEALTHY, JOINING, Plan, StateBuilder, UNHEALTHY};

#[test]
fn removes_orphaned_member_that_is_down() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY])
        .members([Voter, Voter, Down])
        .assert_plan(Plan::RemoveMember {
            member: "m2",
            leader_candidate: "m0",
        });
}

#[test]
fn keeps_healthy_orphaned_member() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY; 3])
        .members([Voter; 4])
        .assert_plan(Plan::NoOp);
}

#[test]
fn keeps_orphaned_member_while_machine_is_joining() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, JOINING])
        .members([Voter, Voter, Down])
        .assert_plan(Plan::NoOp);
}

#[test]
fn keeps_unnamed_learner_while_machine_with_node_has_no_member() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, UNHEALTHY])
        .members([Voter, Voter, UnnamedLearner])
        .assert_plan(Plan::NoOp);
}

#[test]
fn removes_unnamed_learner_if_every_machine_has_member() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY])
        .members([Voter, Voter, UnnamedLearner])
        .assert_plan(Plan::RemoveMember {
            member: "",
            leader_candidate: "m0",
        });
}
