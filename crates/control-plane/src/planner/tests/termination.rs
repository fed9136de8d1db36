//! The removal of a deleting Machine's member and pre-terminate hook.

use capyard_findings::codes::QUORUM_AT_RISK;

use super::builder::MemberState::{Absent, Down, Learner, QueryFailed, Voter};
use super::builder::{
    BOOTSTRAP_FAILED, HEALTH_ERROR, HEALTHY, JOIN_TIMED_OUT, JOINING, Plan, STOPPED,
    STOPPED_WITHOUT_NODE, StateBuilder, UNHEALTHY,
};
use crate::BootstrapRole;
use crate::planner::outcome::WaitReason;

#[test]
fn waits_for_drain_before_removing_member() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.draining(), HEALTHY, HEALTHY])
        .members([Voter; 3])
        .assert_plan(Plan::Wait(WaitReason::Drain {
            machine: "m0".into(),
        }));
}

#[test]
fn removes_member_through_newest_machine_after_drain() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.drained(), HEALTHY, HEALTHY])
        .members([Voter; 3])
        .assert_plan(Plan::RemoveMember {
            member: "m0",
            leader_candidate: "m2",
        });
}

#[test]
fn removes_hook_after_member_is_removed() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, HEALTHY, HEALTHY.drained()])
        .members([Voter, Voter])
        .assert_plan(Plan::RemoveHook("m2"));
}

#[test]
fn removes_down_member_before_healthy_member() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.drained(), UNHEALTHY.drained(), HEALTHY])
        .members([Voter, Down, Voter])
        .assert_plan(Plan::RemoveMember {
            member: "m1",
            leader_candidate: "m2",
        });
}

#[test]
fn removes_member_of_stopped_machine_without_drain() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, STOPPED.draining(), HEALTHY])
        .members([Voter, Down, Voter])
        .assert_plan(Plan::RemoveMember {
            member: "m1",
            leader_candidate: "m2",
        });
}

#[test]
fn removes_member_of_machine_without_node() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, JOINING.drained()])
        .members([Voter; 3])
        .assert_plan(Plan::RemoveMember {
            member: "m2",
            leader_candidate: "m1",
        });
}

#[test]
fn removes_unreachable_voter_without_node_from_single_replica() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, JOINING.outdated().drained()])
        .members([Voter, QueryFailed])
        .assert_plan(Plan::RemoveMember {
            member: "m1",
            leader_candidate: "m0",
        });
}

#[test]
fn keeps_hook_while_orphaned_member_may_belong_to_machine() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, JOINING.drained()])
        .members([Voter, Voter, Absent, Voter])
        .assert_plan(Plan::Wait(WaitReason::MemberIdentification {
            member: "m3".into(),
        }));
}

#[test]
fn blocks_member_removal_that_would_lose_quorum() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.drained(), HEALTHY, UNHEALTHY])
        .members([Voter, Voter, Down])
        .assert_plan(Plan::Blocked(QUORUM_AT_RISK));
}

#[test]
fn waits_instead_of_blocking_after_one_failed_query() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.drained(), HEALTHY, UNHEALTHY])
        .members([Voter, Voter, QueryFailed])
        .assert_plan(Plan::Wait(WaitReason::MemberHealth {
            member: "m2".into(),
            health_error: HEALTH_ERROR.into(),
        }));
}

#[test]
fn keeps_hook_while_joining_machine_may_become_voter() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, JOINING.drained()])
        .members([Voter])
        .assert_plan(Plan::Wait(WaitReason::JoinCompletion {
            machine: "m1".into(),
        }));
}

#[test]
fn keeps_hook_while_machine_with_node_may_become_voter() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, UNHEALTHY.within_join_timeout().drained()])
        .members([Voter])
        .assert_plan(Plan::Wait(WaitReason::JoinCompletion {
            machine: "m1".into(),
        }));
}

#[test]
fn removes_hook_of_stopped_machine_without_member() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY, STOPPED_WITHOUT_NODE.drained()])
        .members([Voter])
        .assert_plan(Plan::RemoveHook("m1"));
}

#[test]
fn creates_replacement_before_removing_last_member() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.drained()])
        .members([Voter])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn keeps_last_voter_while_replacement_is_learner() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.drained(), JOINING])
        .members([Voter, Learner])
        .assert_plan(Plan::Wait(WaitReason::ReplacementJoin));
}

#[test]
fn removes_previous_last_voter_after_replacement_joins() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.drained(), HEALTHY])
        .members([Voter, Voter])
        .assert_plan(Plan::RemoveMember {
            member: "m0",
            leader_candidate: "m1",
        });
}

#[test]
fn keeps_last_machine_until_replacement_is_healthy_with_external_etcd() {
    StateBuilder::with_replicas(1)
        .machines([HEALTHY.drained(), JOINING])
        .external_etcd()
        .assert_plan(Plan::Wait(WaitReason::ReplacementHealth));
}

#[test]
fn creates_replacement_for_last_machine_with_external_etcd() {
    StateBuilder::with_replicas(1)
        .machines([UNHEALTHY.drained()])
        .external_etcd()
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn creates_replacement_for_last_machine_with_failed_bootstrap() {
    StateBuilder::with_replicas(1)
        .machines([BOOTSTRAP_FAILED.outdated().drained()])
        .external_etcd()
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn removes_hook_of_non_serving_machine_if_all_are_deleting() {
    StateBuilder::with_replicas(3)
        .machines([UNHEALTHY.drained(), UNHEALTHY.drained(), JOINING.drained()])
        .external_etcd()
        .assert_plan(Plan::RemoveHook("m2"));
}

#[test]
fn removes_hook_of_timed_out_last_machine_with_external_etcd() {
    StateBuilder::with_replicas(3)
        .machines([JOIN_TIMED_OUT.drained()])
        .external_etcd()
        .assert_plan(Plan::RemoveHook("m0"));
}
