//! Remediation of Machines that failed a health check.

use capyard_findings::codes::QUORUM_LOST;

use super::builder::MemberState::{Down, Voter};
use super::builder::{HEALTHY, Plan, STOPPED, StateBuilder, UNHEALTHY};
use crate::BootstrapRole;

#[test]
fn remediates_machine_with_down_member() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, UNHEALTHY.marked_for_remediation(), HEALTHY])
        .members([Voter, Down, Voter])
        .assert_plan(Plan::Remediate("m1"));
}

#[test]
fn remediates_before_scaling_up() {
    StateBuilder::with_replicas(5)
        .machines([
            HEALTHY,
            UNHEALTHY.marked_for_remediation(),
            HEALTHY,
            HEALTHY,
        ])
        .members([Voter, Down, Voter, Voter])
        .assert_plan(Plan::Remediate("m1"));
}

#[test]
fn remediates_before_removing_healthy_member() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.drained(),
            UNHEALTHY.marked_for_remediation(),
            HEALTHY,
        ])
        .members([Voter, Down, Voter])
        .assert_plan(Plan::Remediate("m1"));
}

#[test]
fn remediates_oldest_serving_machine_first() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY.marked_for_remediation(); 3])
        .members([Voter; 3])
        .assert_plan(Plan::Remediate("m0"));
}

#[test]
fn restores_replica_count_before_remediating_next_serving_machine() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY.marked_for_remediation(),
            HEALTHY.marked_for_remediation(),
        ])
        .members([Voter, Voter])
        .assert_plan(Plan::CreateMachine(BootstrapRole::Join));
}

#[test]
fn blocks_if_stopped_machines_have_lost_quorum() {
    StateBuilder::with_replicas(3)
        .machines([
            HEALTHY,
            STOPPED.marked_for_remediation(),
            STOPPED.marked_for_remediation(),
        ])
        .unreachable_etcd()
        .assert_plan(Plan::Blocked(QUORUM_LOST));
}

#[test]
fn waits_for_member_list_if_minority_is_stopped() {
    StateBuilder::with_replicas(3)
        .machines([HEALTHY, HEALTHY, STOPPED.marked_for_remediation()])
        .unreachable_etcd()
        .assert_plan(Plan::MembersUnavailable);
}
