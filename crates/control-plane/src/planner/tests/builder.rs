//! Builds the planner's input from named Machine and member states.
//!
//! The Machine and the member at index `i` are both named `m<i>`, and so belong to each other.

use std::sync::Arc;

use capyard_api::conditions::names::{
    API_SERVER_POD_HEALTHY, DELETING, INFRASTRUCTURE_READY, NODE_HEALTHY, reason,
};
use capyard_api::{Condition, ConditionStatus, Machine, NodeRef, ObjectMeta, Resource};
use capyard_etcd::{Member, Members};
use capyard_runtime::ReconcileError;
use jiff::Timestamp;

use crate::BootstrapRole;
use crate::machine_state::{ControlPlaneMachine, JoinPhase};
use crate::planner::ObservedState;
use crate::planner::outcome::{ControlPlaneAction, PlanError, WaitReason};

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/test";
/// The only readiness gate.
pub(super) const COMPONENTS_HEALTHY: &str = "ComponentsHealthy";
/// The health error of every unhealthy member.
pub(super) const HEALTH_ERROR: &str = "timed out";

#[derive(Clone, Copy)]
pub(super) struct MachineBuilder {
    phase: JoinPhase,
    has_node: bool,
    has_healthy_components: bool,
    has_failed_api_server: bool,
    node_health: ConditionStatus,
    /// The reason of the `Deleting` condition, if the Machine is deleting.
    deletion_reason: Option<&'static str>,
    is_newer: bool,
    may_still_join: bool,
    is_outdated: bool,
    is_stopped: bool,
    needs_remediation: bool,
}

/// Has a Node and healthy components.
pub(super) const HEALTHY: MachineBuilder = MachineBuilder {
    phase: JoinPhase::Joined,
    has_node: true,
    has_healthy_components: true,
    has_failed_api_server: false,
    node_health: ConditionStatus::True,
    deletion_reason: None,
    is_newer: false,
    may_still_join: false,
    is_outdated: false,
    is_stopped: false,
    needs_remediation: false,
};
/// Has a Node and unhealthy components.
pub(super) const UNHEALTHY: MachineBuilder = MachineBuilder {
    has_healthy_components: false,
    ..HEALTHY
};
/// Has a Node, and its API server cannot start.
pub(super) const API_SERVER_FAILED: MachineBuilder = MachineBuilder {
    has_failed_api_server: true,
    ..UNHEALTHY
};
/// Has no Node yet.
pub(super) const JOINING: MachineBuilder = MachineBuilder {
    phase: JoinPhase::Joining,
    has_node: false,
    may_still_join: true,
    ..UNHEALTHY
};
/// Has no Node after the join timeout.
pub(super) const JOIN_TIMED_OUT: MachineBuilder = MachineBuilder {
    phase: JoinPhase::TimedOut,
    ..JOINING
};
/// Has a Node, and its instance has stopped.
pub(super) const STOPPED: MachineBuilder = MachineBuilder {
    phase: JoinPhase::Failed,
    is_stopped: true,
    ..UNHEALTHY
};
/// Its instance stopped before a Node registered.
pub(super) const STOPPED_WITHOUT_NODE: MachineBuilder = MachineBuilder {
    has_node: false,
    ..STOPPED
};
/// Its provider reports a bootstrap failure, but its components are healthy.
pub(super) const BOOTSTRAP_FAILED: MachineBuilder = MachineBuilder {
    phase: JoinPhase::Failed,
    ..HEALTHY
};

impl MachineBuilder {
    pub(super) fn outdated(self) -> Self {
        Self {
            is_outdated: true,
            ..self
        }
    }

    pub(super) fn marked_for_remediation(self) -> Self {
        Self {
            needs_remediation: true,
            ..self
        }
    }

    /// Deleting, with the drain in progress.
    pub(super) fn draining(self) -> Self {
        Self {
            deletion_reason: Some("DrainingNode"),
            ..self
        }
    }

    /// Deleting, and waiting only for the pre-terminate hook.
    pub(super) fn drained(self) -> Self {
        Self {
            deletion_reason: Some("WaitingForPreTerminateHook"),
            ..self
        }
    }

    pub(super) fn within_join_timeout(self) -> Self {
        Self {
            may_still_join: true,
            ..self
        }
    }

    pub(super) fn created_last(self) -> Self {
        Self {
            is_newer: true,
            ..self
        }
    }

    pub(super) fn with_healthy_components(self) -> Self {
        Self {
            has_healthy_components: true,
            ..self
        }
    }

    pub(super) fn with_node_health(self, node_health: ConditionStatus) -> Self {
        Self {
            node_health,
            ..self
        }
    }

    fn build(self, name: String) -> ControlPlaneMachine {
        let mut machine = Machine {
            metadata: ObjectMeta::new("default", &name),
            ..Machine::default()
        };
        machine
            .metadata
            .annotations
            .insert(HOOK.into(), String::new());
        machine.metadata.creation_timestamp = self.is_newer.then_some(Timestamp::UNIX_EPOCH);
        machine.metadata.deletion_timestamp = self.deletion_reason.map(|_| Timestamp::UNIX_EPOCH);
        machine.status.node_ref = self.has_node.then_some(NodeRef { name });
        let conditions = [
            Condition::new(COMPONENTS_HEALTHY, self.has_healthy_components, ""),
            Condition::new(
                DELETING,
                self.deletion_reason.is_some(),
                self.deletion_reason.unwrap_or_default(),
            ),
            Condition::new(INFRASTRUCTURE_READY, true, ""),
            Condition::new(NODE_HEALTHY, self.node_health, ""),
        ];
        let api_server_failure = self
            .has_failed_api_server
            .then(|| Condition::new(API_SERVER_POD_HEALTHY, false, reason::FAILED));
        machine.status.conditions = conditions.into_iter().chain(api_server_failure).collect();
        ControlPlaneMachine {
            machine: Arc::new(machine),
            phase: self.phase,
            may_still_join: self.may_still_join,
            is_outdated: self.is_outdated,
            is_provisioning_blocked: false,
            is_stopped: self.is_stopped,
            needs_remediation: self.needs_remediation,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MemberState {
    /// A healthy voter.
    Voter,
    Learner,
    /// A learner that has not started, and so has no name.
    UnnamedLearner,
    /// A voter whose last health query failed.
    QueryFailed,
    /// A voter whose health queries have failed for the whole timeout.
    Down,
    /// No member has this index.
    Absent,
}

impl MemberState {
    fn build(self, id: u64) -> Option<Member> {
        (self != Self::Absent).then(|| Member {
            id,
            name: if self == Self::UnnamedLearner {
                String::new()
            } else {
                format!("m{id}")
            },
            is_learner: matches!(self, Self::Learner | Self::UnnamedLearner),
            health_error: matches!(self, Self::QueryFailed | Self::Down)
                .then(|| HEALTH_ERROR.into()),
            is_down: self == Self::Down,
            ..Member::default()
        })
    }
}

/// The planner's result, with names instead of references.
#[derive(Debug, PartialEq)]
pub(super) enum Plan<'a> {
    CreateMachine(BootstrapRole),
    DeleteMachine(&'a str),
    Remediate(&'a str),
    RemoveMember {
        member: &'a str,
        leader_candidate: &'a str,
    },
    RemoveHook(&'a str),
    DisarmStaleAlarms,
    NoOp,
    Wait(WaitReason),
    /// Holds the blocker's code.
    Blocked(capyard_findings::Code),
    MembersUnavailable,
}

/// An initialized control plane with surge enabled, whose member query fails until one is set.
pub(super) struct StateBuilder {
    replicas: usize,
    is_surge_enabled: bool,
    is_initialized: bool,
    machines: Vec<ControlPlaneMachine>,
    members: Result<Option<Members>, ReconcileError>,
}

impl StateBuilder {
    pub(super) fn with_replicas(replicas: usize) -> Self {
        let members = Err(ReconcileError::Unreachable(String::new()));
        Self {
            replicas,
            is_surge_enabled: true,
            is_initialized: true,
            machines: Vec::new(),
            members,
        }
    }

    pub(super) fn machines(self, builders: impl IntoIterator<Item = MachineBuilder>) -> Self {
        let machines = builders
            .into_iter()
            .enumerate()
            .map(|(index, builder)| builder.build(format!("m{index}")));
        Self {
            machines: machines.collect(),
            ..self
        }
    }

    pub(super) fn members(self, states: impl IntoIterator<Item = MemberState>) -> Self {
        let list = (0..)
            .zip(states)
            .filter_map(|(id, state)| state.build(id))
            .collect();
        Self {
            members: Ok(Some(Members {
                list,
                alarms: Vec::new(),
            })),
            ..self
        }
    }

    pub(super) fn external_etcd(self) -> Self {
        Self {
            members: Ok(None),
            ..self
        }
    }

    pub(super) fn unreachable_etcd(self) -> Self {
        Self {
            members: Err(ReconcileError::Unreachable(String::new())),
            ..self
        }
    }

    pub(super) fn uninitialized(self) -> Self {
        Self {
            is_initialized: false,
            ..self
        }
    }

    pub(super) fn without_surge(self) -> Self {
        Self {
            is_surge_enabled: false,
            ..self
        }
    }

    pub(super) fn build(&self) -> ObservedState<'_> {
        ObservedState {
            replicas: self.replicas,
            is_surge_enabled: self.is_surge_enabled,
            machines: &self.machines,
            failure_domains: &[],
            is_initialized: self.is_initialized,
            members: self
                .members
                .as_ref()
                .map(Option::as_ref)
                .map_err(Clone::clone),
            readiness_gates: &[COMPONENTS_HEALTHY],
            pre_terminate_hook: HOOK,
        }
    }

    #[track_caller]
    pub(super) fn assert_plan(&self, expected: Plan) {
        let state = self.build();
        let actual = match state.plan_next_action() {
            Ok(ControlPlaneAction::CreateMachine { role, .. }) => Plan::CreateMachine(role),
            Ok(ControlPlaneAction::DeleteMachine(machine)) => Plan::DeleteMachine(machine.name()),
            Ok(ControlPlaneAction::Remediate(machine)) => Plan::Remediate(machine.name()),
            Ok(ControlPlaneAction::RemoveMember {
                member,
                leader_candidate,
            }) => Plan::RemoveMember {
                member: &member.name,
                leader_candidate: &leader_candidate.name,
            },
            Ok(ControlPlaneAction::RemoveHook(machine)) => Plan::RemoveHook(machine.name()),
            Ok(ControlPlaneAction::DisarmStaleAlarms) => Plan::DisarmStaleAlarms,
            Ok(ControlPlaneAction::NoOp) => Plan::NoOp,
            Err(PlanError::Waiting(reason)) => Plan::Wait(reason),
            Err(PlanError::Blocked(blocker)) => Plan::Blocked(blocker.code),
            Err(PlanError::MembersUnavailable(_)) => Plan::MembersUnavailable,
        };
        assert_eq!(actual, expected);
    }
}
