//! The planner: a pure function from the observed Machines and etcd members to the next action.
//!
//! Each action changes at most one Machine or member.

mod member_removal;
mod outcome;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::{
    API_SERVER_POD_HEALTHY, INFRASTRUCTURE_READY, NODE_HEALTHY, reason,
};
use capyard_api::names::annotation::DELETE_MACHINE;
use capyard_api::{FailureDomain, HasConditions, Machine, Resource};
use capyard_etcd::{Member, Members};
use capyard_findings::Blocker;
use capyard_findings::codes::QUORUM_LOST;
use capyard_runtime::ReconcileError;

pub(crate) use self::outcome::ControlPlaneAction;
use self::outcome::{PlanError, WaitReason};
use crate::BootstrapRole;
use crate::codes::CONTROL_PLANE_LOST;
use crate::machine_state::{ControlPlaneMachine, JoinPhase};
use crate::placement::{count_machines_in_domain, select_failure_domain};

type PlanResult<'a> = Result<ControlPlaneAction<'a>, PlanError>;

/// The planner's complete input.
pub(crate) struct ObservedState<'a> {
    pub replicas: usize,
    /// Whether a rollout creates a Machine before it deletes one.
    pub is_surge_enabled: bool,
    /// Sorted by creation time, oldest first.
    pub machines: &'a [ControlPlaneMachine],
    pub failure_domains: &'a [FailureDomain],
    pub is_initialized: bool,
    /// `Ok(None)` if the datastore is external or cannot list its members.
    pub members: Result<Option<&'a Members>, ReconcileError>,
    /// The condition types that are true on a healthy Machine.
    pub readiness_gates: &'a [&'a str],
    pub pre_terminate_hook: &'a str,
}

impl<'a> ObservedState<'a> {
    /// Chooses the next action. Machines that do not serve are removed before any is created,
    /// because each failed member reduces etcd's failure tolerance.
    pub(crate) fn plan_next_action(&self) -> PlanResult<'a> {
        if self.machines.is_empty() {
            return self.plan_initialization();
        }
        self.check_quorum_exists()?;
        if self
            .get_known_members()
            .is_some_and(Members::has_only_stale_alarms)
        {
            return Ok(ControlPlaneAction::DisarmStaleAlarms);
        }
        let (mut deleting_machines, active_machines): (Vec<_>, Vec<_>) = self
            .machines
            .iter()
            .partition(|machine| machine.is_deleting());
        // If every Machine is deleting, the serving ones have the only copies of the cluster's
        // data. They stay until a replacement has joined.
        if active_machines.is_empty()
            && self.is_initialized
            && deleting_machines
                .iter()
                .any(|machine| self.has_hook(machine))
        {
            deleting_machines.retain(|machine| !self.is_serving(machine));
        }
        deleting_machines.sort_by_key(|machine| self.is_serving(machine));

        let mut first_termination_error = None;
        for machine in deleting_machines
            .iter()
            .copied()
            .filter(|machine| self.has_hook(machine))
        {
            match self.plan_termination(machine) {
                Ok(action) => return Ok(action),
                Err(error) => first_termination_error = first_termination_error.or(Some(error)),
            }
        }
        if let Some(action) = self.plan_orphaned_member_removal() {
            return Ok(action);
        }
        let failed_machine = active_machines
            .iter()
            .copied()
            .find(|machine| self.can_delete_before_replacement(machine, &active_machines));
        if let Some(machine) = failed_machine
            .or_else(|| self.find_failed_replacement(&deleting_machines, &active_machines))
        {
            return self.plan_deletion(machine);
        }
        if let Some(error) = first_termination_error {
            return Err(error);
        }
        if let Some(machine) = deleting_machines.first() {
            return Err(WaitReason::MachineDeletion {
                machine: machine.name().into(),
            }
            .into());
        }

        let surge = usize::from(
            self.is_surge_enabled && active_machines.iter().any(|machine| machine.is_outdated),
        );
        if active_machines.len() < self.replicas + surge {
            return self.plan_scale_up(&active_machines);
        }
        self.plan_scale_down(&active_machines)
    }

    fn plan_initialization(&self) -> PlanResult<'a> {
        if self.is_initialized {
            let cause =
                "all control-plane Machines were deleted, so a new Machine has no cluster to join";
            let fix = "delete the cluster and create it again";
            return Err(PlanError::Blocked(Blocker::new(
                CONTROL_PLANE_LOST,
                cause,
                fix,
            )));
        }
        let failure_domain = select_failure_domain(self.failure_domains, &[]);
        Ok(ControlPlaneAction::CreateMachine {
            role: BootstrapRole::Init,
            failure_domain,
        })
    }

    /// Fails if the member query failed and at least half of the Machines with a Node are stopped.
    /// etcd cannot be queried without a quorum, so this relies on the provider's instance status.
    fn check_quorum_exists(&self) -> Result<(), PlanError> {
        let joined_machines: Vec<_> = self
            .machines
            .iter()
            .filter(|machine| machine.node_name().is_some())
            .collect();
        let stopped_names: Vec<_> = joined_machines
            .iter()
            .filter(|machine| machine.is_stopped)
            .map(|machine| machine.name())
            .collect();
        if self.members.is_err()
            && !stopped_names.is_empty()
            && 2 * stopped_names.len() >= joined_machines.len()
        {
            let subject = if stopped_names.len() == 1 {
                "Machine"
            } else {
                "Machines"
            };
            let verb = if stopped_names.len() == 1 {
                "is"
            } else {
                "are"
            };
            let cause = format!(
                "etcd has no quorum, so no member can be replaced: {subject} {} {verb} down",
                format_name_list(stopped_names)
            );
            let fix = "recover etcd, as `capyard explain quorum-lost` describes";
            return Err(PlanError::Blocked(Blocker::new(QUORUM_LOST, cause, fix)));
        }
        Ok(())
    }

    fn plan_scale_up(&self, active_machines: &[&ControlPlaneMachine]) -> PlanResult<'a> {
        if !self.is_initialized {
            return Err(WaitReason::ClusterInitialization.into());
        }
        for machine in active_machines {
            self.check_preflight(machine)?;
        }
        if let Some(members) = self.require_members()?
            && let Some(member) = members
                .list
                .iter()
                .find(|member| !member.is_healthy_voter())
        {
            let reason = match member.health_error.clone() {
                Some(health_error) => WaitReason::MemberHealth {
                    member: member.name.clone(),
                    health_error,
                },
                None => WaitReason::LearnerPromotion {
                    member: member.name.clone(),
                },
            };
            return Err(reason.into());
        }
        let failure_domain = select_failure_domain(self.failure_domains, active_machines);
        Ok(ControlPlaneAction::CreateMachine {
            role: BootstrapRole::Join,
            failure_domain,
        })
    }

    fn plan_scale_down(&self, active_machines: &[&'a ControlPlaneMachine]) -> PlanResult<'a> {
        let Some(machine_to_delete) = self.select_machine_to_delete(active_machines) else {
            return Ok(ControlPlaneAction::NoOp);
        };
        for other in active_machines
            .iter()
            .filter(|other| other.name() != machine_to_delete.name())
        {
            self.check_preflight(other)?;
            check_replacement_ready(other, machine_to_delete)?;
        }
        if active_machines.len() == 1 {
            return Ok(build_deletion_action(machine_to_delete));
        }
        self.plan_deletion(machine_to_delete)
    }

    /// Selects the next Machine to delete, the oldest among equal candidates. While any Machine
    /// needs replacement, an up-to-date one is a candidate only with the delete-machine annotation,
    /// so a new Machine is never deleted for not being healthy yet.
    fn select_machine_to_delete(
        &self,
        active_machines: &[&'a ControlPlaneMachine],
    ) -> Option<&'a ControlPlaneMachine> {
        let is_replacing = active_machines
            .iter()
            .any(|machine| machine.needs_replacement());
        let has_delete_annotation =
            |machine: &Machine| machine.metadata.annotation(DELETE_MACHINE).is_some();
        let candidates = active_machines.iter().copied().filter(|machine| {
            if is_replacing {
                machine.needs_replacement() || has_delete_annotation(machine)
            } else {
                active_machines.len() > self.replicas
            }
        });
        candidates.min_by_key(|machine| {
            Reverse((
                has_delete_annotation(machine),
                machine.needs_remediation,
                self.check_health(machine).is_err(),
                !machine.conditions().is_true(NODE_HEALTHY),
                machine.is_outdated,
                count_machines_in_domain(active_machines, machine.spec.failure_domain.as_deref()),
            ))
        })
    }

    /// Whether `machine` needs replacement and does not serve, so that deleting it before its
    /// replacement exists loses nothing.
    fn can_delete_before_replacement(
        &self,
        machine: &ControlPlaneMachine,
        active_machines: &[&ControlPlaneMachine],
    ) -> bool {
        // The cause of an unhealthy replacement, such as CPU starvation, may also make the queries
        // of an outdated member fail.
        let has_pending_replacement = || {
            active_machines
                .iter()
                .any(|other| !other.needs_replacement() && self.check_health(other).is_err())
        };
        let is_unrecoverable = match self.find_member(machine) {
            _ if machine.is_stopped || machine.is_provisioning_blocked => true,
            Some(member) => member.is_down && !has_pending_replacement(),
            // With an external datastore, the Machine has no data, and would block the scale-up.
            None if matches!(self.members, Ok(None)) && has_failed_api_server(machine) => {
                active_machines.iter().any(|other| self.is_serving(other))
            }
            // Before initialization, a timed-out Machine may run a cluster that is not reachable.
            None => {
                machine.phase == JoinPhase::Failed
                    || (machine.phase == JoinPhase::TimedOut && self.is_initialized)
            }
        };
        !self.is_serving(machine)
            && (machine.needs_remediation || (machine.is_outdated && is_unrecoverable))
    }

    /// Finds a replacement that failed and whose spec has since been reverted, while a deleting
    /// Machine has the last API server. It must be deleted before another one can be created.
    fn find_failed_replacement(
        &self,
        deleting_machines: &[&ControlPlaneMachine],
        active_machines: &[&'a ControlPlaneMachine],
    ) -> Option<&'a ControlPlaneMachine> {
        let predecessor = deleting_machines
            .iter()
            .find(|machine| machine.node_name().is_some() && self.is_serving(machine))?;
        if active_machines
            .iter()
            .any(|machine| self.has_api_server(machine))
        {
            return None;
        }
        active_machines.iter().copied().find(|machine| {
            let has_failed = matches!(machine.phase, JoinPhase::Failed | JoinPhase::TimedOut)
                || has_failed_api_server(machine);
            let is_newer =
                machine.metadata.creation_timestamp > predecessor.metadata.creation_timestamp;
            machine.is_outdated && has_failed && is_newer
        })
    }

    /// Deletes `machine`, unless the removal of its member would lose quorum.
    fn plan_deletion(&self, machine: &'a ControlPlaneMachine) -> PlanResult<'a> {
        if self.is_initialized
            && let Some(members) = self.require_members()?
            && let Some(member) = members.find_by_machine(machine)
            && !members.can_remove_member(member)
        {
            return Err(self.explain_quorum_risk(members, machine));
        }
        Ok(build_deletion_action(machine))
    }

    /// Whether a Machine that is created or deleted now is a step of a rollout. While a Machine is
    /// missing, deleting or unhealthy, it is a repair instead.
    pub(crate) fn is_rollout_without_repair(&self) -> bool {
        self.machines.len() >= self.replicas
            && self.machines.iter().any(|machine| machine.is_outdated)
            && self.machines.iter().all(|machine| {
                self.is_serving(machine) && !machine.needs_remediation && !machine.is_deleting()
            })
    }

    /// Returns the member list, or `None` if there is none or its query failed.
    pub(crate) fn get_known_members(&self) -> Option<&'a Members> {
        self.members.as_ref().ok().copied().flatten()
    }

    /// Returns the member list, or `None` if there is none. Fails if its query failed.
    fn require_members(&self) -> Result<Option<&'a Members>, PlanError> {
        self.members.clone().map_err(PlanError::MembersUnavailable)
    }

    fn find_member(&self, machine: &ControlPlaneMachine) -> Option<&'a Member> {
        self.get_known_members()?.find_by_machine(machine)
    }

    fn has_hook(&self, machine: &ControlPlaneMachine) -> bool {
        machine
            .metadata
            .annotation(self.pre_terminate_hook)
            .is_some()
    }

    /// Whether `machine` contributes to availability. With a member list, that is a healthy voter.
    /// Without one, it is inferred from the instance, the readiness gates and the Node.
    fn is_serving(&self, machine: &ControlPlaneMachine) -> bool {
        match self.members {
            Ok(Some(_)) => self
                .find_member(machine)
                .is_some_and(Member::is_healthy_voter),
            _ if machine.is_stopped => false,
            Ok(None) if !machine.is_deleting() => self.check_components(machine).is_ok(),
            Ok(None) | Err(_) => machine.node_name().is_some(),
        }
    }

    /// Checks that `machine` does not prevent scaling. A Machine that needs replacement only has to
    /// be serving, because the new spec may be the fix for its unhealthy components.
    fn check_preflight(&self, machine: &ControlPlaneMachine) -> Result<(), WaitReason> {
        if machine.needs_replacement() && self.is_serving(machine) {
            return Ok(());
        }
        self.check_health(machine)
    }

    fn has_api_server(&self, machine: &ControlPlaneMachine) -> bool {
        let has_api_server_gate = self.readiness_gates.contains(&API_SERVER_POD_HEALTHY);
        machine.node_name().is_some()
            && (!has_api_server_gate || machine.conditions().is_true(API_SERVER_POD_HEALTHY))
    }

    fn check_health(&self, machine: &ControlPlaneMachine) -> Result<(), WaitReason> {
        if machine.phase == JoinPhase::Failed {
            return Err(WaitReason::FailedMachineReplacement {
                machine: machine.name().into(),
            });
        }
        self.check_components(machine)
    }

    fn check_components(&self, machine: &Machine) -> Result<(), WaitReason> {
        if machine.node_name().is_none() {
            return Err(WaitReason::NodeRegistration {
                machine: machine.name().into(),
            });
        }
        match self
            .readiness_gates
            .iter()
            .find(|gate| !machine.conditions().is_true(gate))
        {
            Some(&gate) => Err(WaitReason::MachineCondition {
                machine: machine.name().into(),
                condition: gate.into(),
            }),
            None => Ok(()),
        }
    }
}

fn has_failed_api_server(machine: &Machine) -> bool {
    let api_server = machine.conditions().get(API_SERVER_POD_HEALTHY);
    api_server.is_some_and(|condition| condition.reason == reason::FAILED)
}

fn build_deletion_action(machine: &ControlPlaneMachine) -> ControlPlaneAction<'_> {
    if machine.needs_remediation {
        ControlPlaneAction::Remediate(machine)
    } else {
        ControlPlaneAction::DeleteMachine(machine)
    }
}

/// Checks that an up-to-date `replacement` is as ready as the outdated `machine_to_delete`. A
/// condition that is false on `machine_to_delete` is not required: without a CNI, no Node is
/// healthy.
fn check_replacement_ready(
    replacement: &ControlPlaneMachine,
    machine_to_delete: &ControlPlaneMachine,
) -> Result<(), WaitReason> {
    // After a revert, the up-to-date Machine is the older one and replaces nothing.
    if replacement.metadata.creation_timestamp < machine_to_delete.metadata.creation_timestamp {
        return Ok(());
    }
    if !machine_to_delete.is_outdated
        || machine_to_delete.node_name().is_none()
        || replacement.needs_replacement()
    {
        return Ok(());
    }
    for condition in [INFRASTRUCTURE_READY, NODE_HEALTHY] {
        if !replacement.conditions().is_true(condition)
            && !machine_to_delete.conditions().is_false(condition)
        {
            return Err(WaitReason::MachineCondition {
                machine: replacement.name().into(),
                condition: condition.into(),
            });
        }
    }
    Ok(())
}
