//! Plans the removal of an etcd member whose Machine is deleting, or that has no Machine.

use capyard_api::conditions::names::{DELETING, INFRASTRUCTURE_READY};
use capyard_api::names::annotation::PRE_TERMINATE_HOOK;
use capyard_api::{HasConditions, Resource};
use capyard_etcd::{Member, Members};
use capyard_findings::Blocker;
use capyard_findings::codes::QUORUM_AT_RISK;

use super::outcome::{ControlPlaneAction, PlanError, WaitReason};
use super::{ObservedState, PlanResult};
use crate::machine_state::{ControlPlaneMachine, JoinPhase};

impl<'a> ObservedState<'a> {
    /// Plans the next step for a deleting `machine` that still has the pre-terminate hook: wait for
    /// the drain, remove the member, and then remove the hook.
    pub(super) fn plan_termination(&self, machine: &'a ControlPlaneMachine) -> PlanResult<'a> {
        self.check_machine_drained(machine)?;
        if !self.is_initialized {
            return Ok(ControlPlaneAction::RemoveHook(machine));
        }
        let Some(members) = self.require_members()? else {
            return self.plan_termination_without_members(machine);
        };
        if let Some(member) = members.find_by_machine(machine) {
            return self.plan_member_removal(machine, member, members);
        }
        // The instance could still add itself as a voter just before it is deleted.
        if machine.may_still_join && !members.tolerates_failed_join() {
            return Err(WaitReason::JoinCompletion {
                machine: machine.name().into(),
            }
            .into());
        }
        match members.list.iter().find(|member| self.is_orphaned(member)) {
            Some(orphan)
                if machine.node_name().is_none() && machine.phase != JoinPhase::Pending =>
            {
                Err(WaitReason::MemberIdentification {
                    member: orphan.name.clone(),
                }
                .into())
            }
            _ => Ok(ControlPlaneAction::RemoveHook(machine)),
        }
    }

    fn plan_termination_without_members(&self, machine: &'a ControlPlaneMachine) -> PlanResult<'a> {
        let has_failed = matches!(machine.phase, JoinPhase::Failed | JoinPhase::TimedOut);
        let has_serving_replacement = self
            .list_active_machines()
            .any(|other| self.is_serving(other));
        // If every Machine is deleting, the serving ones keep their hook, and no replacement is
        // created until the others are terminated.
        let has_serving_peer = self
            .machines
            .iter()
            .any(|other| self.is_serving(other) && self.has_hook(other));
        if has_serving_replacement
            || (!self.is_serving(machine) && (has_failed || has_serving_peer))
        {
            Ok(ControlPlaneAction::RemoveHook(machine))
        } else {
            Err(WaitReason::ReplacementHealth.into())
        }
    }

    /// Waits for the drain and for all other pre-terminate hooks. The kubelet uses the API server
    /// on its own Machine, which needs the local member until then.
    fn check_machine_drained(&self, machine: &ControlPlaneMachine) -> Result<(), WaitReason> {
        let deleting_condition = machine.conditions().get(DELETING);
        let is_drained = deleting_condition
            .is_some_and(|condition| condition.reason == "WaitingForPreTerminateHook");
        let mut annotation_keys = machine.metadata.annotations.keys();
        let has_other_hooks = annotation_keys
            .any(|key| key.starts_with(PRE_TERMINATE_HOOK) && key != self.pre_terminate_hook);
        let has_failed_member = self.find_member(machine).is_some_and(|member| {
            // An alarm makes etcd reject writes, so no drain can start until the member is removed.
            let has_alarm = self
                .get_known_members()
                .is_some_and(|members| members.find_alarm(member).is_some());
            has_alarm || (machine.phase == JoinPhase::Failed && !member.is_healthy_voter())
        });
        if (!is_drained || has_other_hooks) && !has_failed_member {
            return Err(WaitReason::Drain {
                machine: machine.name().into(),
            });
        }
        Ok(())
    }

    fn plan_member_removal(
        &self,
        machine: &ControlPlaneMachine,
        member: &'a Member,
        members: &'a Members,
    ) -> PlanResult<'a> {
        // Until a replacement is a backend of the control-plane endpoint, `machine` may be the only
        // backend, and its API server stops working when `member` is removed.
        let is_endpoint_backend = |other: &&ControlPlaneMachine| {
            !other.conditions().is_false(INFRASTRUCTURE_READY)
                && (machine.node_name().is_none() || self.has_api_server(other))
        };
        let find_candidate_on_machine = |other: &ControlPlaneMachine| {
            members
                .list_leader_candidates(member)
                .find(|candidate| candidate.belongs_to(other))
        };
        // Prefer the newest Machine, which will be replaced last.
        let mut leader_candidate = self
            .list_active_machines()
            .rev()
            .filter(is_endpoint_backend)
            .find_map(find_candidate_on_machine);
        let is_unavailable = member.is_learner
            || member.is_down
            || machine.is_stopped
            || machine.node_name().is_none();
        if leader_candidate.is_none() && is_unavailable && !member.is_healthy_voter() {
            leader_candidate = members.list_leader_candidates(member).next();
        }

        if members.can_remove_member(member) {
            let leader_candidate = leader_candidate.ok_or(WaitReason::ReplacementApiServer)?;
            return Ok(ControlPlaneAction::RemoveMember {
                member,
                leader_candidate,
            });
        }
        if self
            .list_active_machines()
            .any(|other| matches!(other.phase, JoinPhase::Pending | JoinPhase::Joining))
        {
            return Err(WaitReason::ReplacementJoin.into());
        }
        Err(self.explain_quorum_risk(members, machine))
    }

    /// Removes a member that has no Machine, if it is down or never started, and cannot belong to
    /// a joining Machine.
    pub(super) fn plan_orphaned_member_removal(&self) -> Option<ControlPlaneAction<'a>> {
        let members = self.get_known_members()?;
        if self
            .machines
            .iter()
            .any(|machine| machine.phase == JoinPhase::Joining)
        {
            return None;
        }
        // A learner has no name until it starts, which may be after its Node registers. Until then
        // only its address identifies it, and the Machine may not list that address.
        let has_node_without_member = self.machines.iter().any(|machine| {
            machine.phase == JoinPhase::Joined && members.find_by_machine(machine).is_none()
        });
        let is_abandoned = |member: &Member| {
            if member.name.is_empty() {
                !has_node_without_member
            } else {
                member.is_down
            }
        };
        let member = members.list.iter().find(|member| {
            self.is_orphaned(member) && is_abandoned(member) && members.can_remove_member(member)
        })?;
        Some(ControlPlaneAction::RemoveMember {
            member,
            leader_candidate: members.list_leader_candidates(member).next()?,
        })
    }

    /// Explains why the member of `machine` cannot be removed. Returns `Waiting` while another
    /// unhealthy member is neither down nor stopped, because it may recover. Otherwise a blocker.
    pub(super) fn explain_quorum_risk(
        &self,
        members: &Members,
        machine: &ControlPlaneMachine,
    ) -> PlanError {
        let is_stopped = |member: &Member| {
            self.machines
                .iter()
                .any(|other| other.is_stopped && member.belongs_to(other))
        };
        let mut unhealthy_members = members
            .list
            .iter()
            .filter(|member| member.health_error.is_some() && !member.belongs_to(machine));
        if let Some(member) =
            unhealthy_members.find(|member| !member.is_down && !is_stopped(member))
        {
            let health_error = member.health_error.clone().unwrap_or_default();
            return WaitReason::MemberHealth {
                member: member.name.clone(),
                health_error,
            }
            .into();
        }
        let cause = format!(
            "removing {} would leave etcd with too few healthy members for a quorum",
            machine.display_name()
        );
        let fix = "recover or delete the unhealthy control-plane Machines first";
        PlanError::Blocked(Blocker::new(QUORUM_AT_RISK, cause, fix))
    }

    /// Lists the Machines that are not deleting, oldest first.
    fn list_active_machines(&self) -> impl DoubleEndedIterator<Item = &'a ControlPlaneMachine> {
        self.machines
            .iter()
            .filter(|machine| !machine.is_deleting())
    }

    fn is_orphaned(&self, member: &Member) -> bool {
        !self
            .machines
            .iter()
            .any(|machine| member.belongs_to(machine))
    }
}
