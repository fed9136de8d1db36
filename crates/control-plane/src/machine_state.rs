//! A control-plane Machine with the derived state that the planner reads.

use std::ops::Deref;
use std::sync::Arc;

use capyard_api::conditions::names::{BLOCKED, INFRASTRUCTURE_READY};
use capyard_api::names::annotation::MEMBER_REMOVAL_STARTED;
use capyard_api::{Condition, HasConditions, Machine, Resource};
use capyard_controller_util::remediation::needs_remediation;
use capyard_findings::Blocker;
use capyard_findings::codes::BOOTSTRAP_FAILED;
use capyard_runtime::ReconcileContext;

/// How long after its last `InfrastructureReady` transition a Machine may still be joining etcd.
pub(crate) const JOIN_TIMEOUT_SECONDS: i64 = 600;

pub(crate) struct ControlPlaneMachine {
    pub machine: Arc<Machine>,
    pub phase: JoinPhase,
    /// Whether the Machine may still add itself to etcd. In some distributions that happens only
    /// after its Node registers.
    pub may_still_join: bool,
    /// Whether the Machine differs from the control plane's spec, and rollouts are enabled.
    pub is_outdated: bool,
    /// Whether the Machine has a blocker and no instance yet.
    pub is_provisioning_blocked: bool,
    /// Whether the provider reports a failure other than a bootstrap failure.
    pub is_stopped: bool,
    /// Whether a MachineHealthCheck has marked the Machine for remediation.
    pub needs_remediation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JoinPhase {
    /// The Machine has no bootstrap data, so its instance has not started.
    Pending,
    /// The Machine has no Node yet. It may join etcd at any time, or may have joined unobserved.
    Joining,
    /// No Node registered within [`JOIN_TIMEOUT_SECONDS`].
    TimedOut,
    /// `InfrastructureReady` has the reason `Failed`.
    Failed,
    /// The Machine has a Node.
    Joined,
}

/// Whether the provider reports that the instance of `machine` no longer runs. A bootstrap failure
/// does not count, because the instance may still serve etcd and the API.
pub fn is_instance_stopped(machine: &Machine) -> bool {
    machine.has_failed()
        && !machine
            .conditions()
            .get(BLOCKED)
            .is_some_and(is_bootstrap_failure)
}

fn is_bootstrap_failure(blocked_condition: &Condition) -> bool {
    Blocker::from_condition(blocked_condition).code == BOOTSTRAP_FAILED
}

/// Whether the infrastructure object of `machine` reports a bootstrap failure.
///
/// Both this and the Machine's copy of the blocker are needed. A deleting Machine no longer copies
/// the blocker. Only the copy is written together with the Machine's `InfrastructureReady`, so it
/// covers an infrastructure object that has changed since, or that cannot be read.
fn has_infrastructure_bootstrap_failure(machine: &Machine, cx: &mut ReconcileContext) -> bool {
    let infrastructure = cx
        .get_provider_object(machine.namespace(), &machine.spec.infrastructure_ref)
        .ok()
        .flatten();
    infrastructure
        .and_then(|object| object.condition(BLOCKED))
        .as_ref()
        .is_some_and(is_bootstrap_failure)
}

impl ControlPlaneMachine {
    pub(crate) fn new(machine: Arc<Machine>, is_outdated: bool, cx: &mut ReconcileContext) -> Self {
        let started_at = machine
            .conditions()
            .get(INFRASTRUCTURE_READY)
            .map(|ready| ready.last_transition_time);
        let phase = if machine.has_failed() {
            JoinPhase::Failed
        } else if machine.node_name().is_some() {
            JoinPhase::Joined
        } else if machine.spec.bootstrap.data_secret_name.is_none() {
            JoinPhase::Pending
        } else if started_at.is_some_and(|time| {
            cx.has_elapsed_or_requeue(time.max(cx.observed_since()), JOIN_TIMEOUT_SECONDS)
        }) {
            JoinPhase::TimedOut
        } else {
            JoinPhase::Joining
        };
        let may_still_join = match phase {
            // A Machine adds itself only once, so it cannot rejoin after its member is removed.
            _ if machine
                .metadata
                .annotation(MEMBER_REMOVAL_STARTED)
                .is_some() =>
            {
                false
            }
            JoinPhase::Joining => true,
            JoinPhase::Joined if machine.is_deleting() => started_at
                .is_some_and(|time| !cx.has_elapsed_or_requeue(time, JOIN_TIMEOUT_SECONDS)),
            _ => false,
        };
        Self {
            phase,
            may_still_join,
            is_outdated,
            is_provisioning_blocked: machine.spec.provider_id.is_none()
                && machine.conditions().is_true(BLOCKED),
            is_stopped: is_instance_stopped(&machine)
                && !has_infrastructure_bootstrap_failure(&machine, cx),
            needs_remediation: needs_remediation(&machine, cx),
            machine,
        }
    }

    pub(crate) fn needs_replacement(&self) -> bool {
        self.is_outdated || self.needs_remediation
    }
}

impl Deref for ControlPlaneMachine {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}
