//! The planner's results: an action, or the reason why there is none.

use std::fmt;

use capyard_api::Machine;
use capyard_etcd::Member;
use capyard_findings::Blocker;
use capyard_runtime::ReconcileError;

use crate::BootstrapRole;

#[derive(Debug, PartialEq)]
pub(crate) enum ControlPlaneAction<'a> {
    CreateMachine {
        role: BootstrapRole,
        failure_domain: Option<String>,
    },
    /// Deletes the Machine. Its `deletionTimestamp` persists the intent to remove its etcd member,
    /// and the pre-terminate hook keeps its instance until that is done.
    DeleteMachine(&'a Machine),
    /// Deletes a Machine that failed a health check. Counts against the remediation retry limit.
    Remediate(&'a Machine),
    RemoveMember {
        member: &'a Member,
        leader_candidate: &'a Member,
    },
    /// Removes the pre-terminate hook, which lets the Machine's instance be deleted.
    RemoveHook(&'a Machine),
    DisarmStaleAlarms,
    NoOp,
}

/// Why the planner returns no action.
#[derive(Debug, PartialEq)]
pub(crate) enum PlanError {
    Waiting(WaitReason),
    Blocked(Blocker),
    /// The decision needs the member list, and the query for it returned this error.
    MembersUnavailable(ReconcileError),
}

impl From<WaitReason> for PlanError {
    fn from(reason: WaitReason) -> Self {
        Self::Waiting(reason)
    }
}

impl From<PlanError> for ReconcileError {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Waiting(reason) => Self::waiting(reason),
            PlanError::Blocked(blocker) => Self::Blocked(blocker),
            PlanError::MembersUnavailable(error) => error,
        }
    }
}

/// What the planner waits for. The `Display` text completes "Waiting for …".
#[derive(Debug, PartialEq)]
pub(crate) enum WaitReason {
    ClusterInitialization,
    NodeRegistration {
        machine: String,
    },
    MachineCondition {
        machine: String,
        condition: String,
    },
    FailedMachineReplacement {
        machine: String,
    },
    Drain {
        machine: String,
    },
    MachineDeletion {
        machine: String,
    },
    /// A deleting Machine may still add itself to etcd, and quorum would not survive its loss.
    JoinCompletion {
        machine: String,
    },
    MemberHealth {
        member: String,
        health_error: String,
    },
    LearnerPromotion {
        member: String,
    },
    /// The member has no known Machine, and may belong to a deleting Machine that has no Node.
    MemberIdentification {
        member: String,
    },
    ReplacementJoin,
    ReplacementHealth,
    ReplacementApiServer,
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ClusterInitialization => {
                f.write_str("the first machine to initialise the cluster")
            }
            Self::NodeRegistration { machine } => write!(f, "Machine {machine} to have a Node"),
            Self::MachineCondition { machine, condition } => {
                write!(f, "Machine {machine} to report {condition}")
            }
            Self::FailedMachineReplacement { machine } => {
                write!(f, "the failed Machine {machine} to be replaced")
            }
            Self::Drain { machine } => write!(f, "Machine {machine} to be drained"),
            Self::MachineDeletion { machine } => write!(f, "Machine {machine} to be deleted"),
            Self::JoinCompletion { machine } => {
                write!(f, "Machine {machine} to finish joining, or to fail")
            }
            Self::MemberHealth {
                member,
                health_error,
            } => {
                write!(f, "etcd member {member} to be healthy: {health_error}")
            }
            Self::LearnerPromotion { member } => write!(
                f,
                "etcd member {member} to be promoted from learner to voter"
            ),
            Self::MemberIdentification { member } => {
                write!(f, "etcd member {member} to be matched to a Machine")
            }
            Self::ReplacementJoin => f.write_str("a replacement Machine to join"),
            Self::ReplacementHealth => f.write_str("a replacement Machine to be healthy"),
            Self::ReplacementApiServer => {
                f.write_str("the API server of a replacement Machine to be ready")
            }
        }
    }
}
