//! The periodic health query of an etcd cluster, and the actions that change its membership.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use capyard_api::Machine;
use capyard_findings::Failure;
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Alarm, EtcdClient, Member, MemberStatus, Members};

/// How long a member must fail every query before it counts as down. A CPU-starved member fails
/// some queries and then recovers.
const MEMBER_DOWN_TIMEOUT: Duration = Duration::from_secs(120);
/// The refresh interval while every Machine has a healthy voting member.
const STABLE_REFRESH_INTERVAL: Duration = Duration::from_secs(20);
/// The refresh interval while membership is changing or a member is unhealthy.
const UNSTABLE_REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// Queries each member for its own status, so that a partitioned member cannot appear healthy.
pub struct EtcdHealthQuery<C> {
    client: C,
    node_names: Vec<String>,
    machine_count: usize,
    /// The control plane's `metadata.generation`. It is part of the query key, so a rollout never
    /// starts on a result that predates the spec change.
    generation: i64,
    /// By member ID, the time of the first of the consecutive queries that found it unhealthy.
    unhealthy_since: Mutex<BTreeMap<u64, Instant>>,
}

impl<C: EtcdClient> EtcdHealthQuery<C> {
    /// Creates a query for the members on `machines`. `generation` is the control plane's.
    pub fn new(machines: &[Arc<Machine>], generation: i64, client: C) -> Self {
        let mut node_names: Vec<String> = machines
            .iter()
            .filter_map(|machine| machine.node_name())
            .map(Into::into)
            .collect();
        // No Machine has a Node if the provider ID is wrong. The corrected spec must still be able
        // to roll out, so assume that each Node has its Machine's name.
        if node_names.is_empty() {
            node_names = machines
                .iter()
                .map(|machine| machine.metadata.name.clone())
                .collect();
        }
        Self {
            client,
            node_names,
            machine_count: machines.len(),
            generation,
            unhealthy_since: Mutex::default(),
        }
    }

    /// Returns the cached result of this query, or `Waiting` if the query failed.
    pub fn get_members(self, cx: &mut ReconcileContext) -> Result<Members, ReconcileError> {
        cx.run_query(self)?.map_err(|failure| {
            ReconcileError::waiting(format_args!("etcd to respond: {}", failure.cause()))
        })
    }

    /// Removes `member` through `leader_candidate`, which first becomes the leader if `member` is.
    /// Quorum is checked again on a fresh member list immediately before the removal.
    pub fn remove_member(
        self,
        member: &Member,
        leader_candidate: &Member,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let key = format!("etcd/remove/{}/{:x}", self.client.cache_key(), member.id);
        let action = RemoveMember {
            query: self,
            member_id: member.id,
            leader_candidate: leader_candidate.clone(),
        };
        cx.start_action(ActionKey::new(key), action)
            .or_wait(format_args!("{} to leave etcd", member.name))
    }

    /// Disarms the alarms of removed members.
    pub fn disarm_stale_alarms(self, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        let key = format!("etcd/disarm/{}", self.client.cache_key());
        Err(cx.run_action_until_observed(
            ActionKey::new(key),
            DisarmStaleAlarms { query: self },
            "the etcd alarms of removed members to be disarmed",
        ))
    }

    async fn query_statuses(
        &self,
        node_names: Vec<&String>,
    ) -> Vec<(String, Result<MemberStatus, Failure>)> {
        let statuses = join_all(node_names.iter().map(|node| self.client.get_status(node))).await;
        node_names.into_iter().cloned().zip(statuses).collect()
    }

    /// Lists the members through a voter that follows a leader, and sets the health of each.
    pub(crate) async fn query_members(&self) -> Result<Members, Failure> {
        let mut statuses =
            BTreeMap::from_iter(self.query_statuses(self.node_names.iter().collect()).await);
        let follows_leader = |status: &Result<MemberStatus, _>| {
            status
                .as_ref()
                .is_ok_and(|status| status.leader != 0 && !status.is_learner)
        };
        let Some((voter_node, voter_status)) =
            statuses.iter().find(|(_, status)| follows_leader(status))
        else {
            let failure = statuses.into_values().find_map(Result::err);
            return Err(
                failure.unwrap_or_else(|| Failure::Transient("no member has a leader".into()))
            );
        };
        let mut list = self.client.list_members(voter_node).await?;
        let has_errors = voter_status.as_ref().is_ok_and(|status| status.has_errors);
        let mut alarms = if has_errors {
            self.client.list_alarms(voter_node).await?
        } else {
            Vec::new()
        };
        // Results are compared for equality, so a different order would trigger a reconcile.
        list.sort_by_key(|member| member.id);
        alarms.sort();
        // A member with no known Machine may still be healthy.
        let unqueried_names = list
            .iter()
            .map(|member| &member.name)
            .filter(|name| !name.is_empty() && !statuses.contains_key(*name));
        let remaining_statuses = self.query_statuses(unqueried_names.collect()).await;
        statuses.extend(remaining_statuses);
        for member in &mut list {
            let status = statuses.get(&member.name);
            let alarm = alarms.iter().find(|alarm| alarm.applies_to(member));
            member.is_leader = matches!(status, Some(Ok(status)) if status.leader == member.id);
            member.version = status.and_then(|status| status.as_ref().ok()?.version.clone());
            member.health_error = match (status, alarm) {
                (_, Some(alarm)) => Some(format!("The member has the alarm {}", alarm.get_name())),
                (None, _) => Some("The member has not started".into()),
                (Some(Err(failure)), _) => Some(failure.cause().into()),
                (Some(Ok(status)), _) if status.leader == 0 => {
                    Some("The member has no leader".into())
                }
                (Some(Ok(status)), _) => status.health_error.clone(),
            };
        }
        Ok(Members { list, alarms })
    }
}

impl<C: EtcdClient> Query for EtcdHealthQuery<C> {
    type Output = Members;

    const TIMEOUT: Duration = Duration::from_secs(25);
    const IS_RATE_LIMITED: bool = true;

    fn format_id(&self) -> String {
        format!(
            "etcd/members/{}/{}/{}/{}",
            self.client.cache_key(),
            self.generation,
            self.machine_count,
            self.node_names.join(",")
        )
    }

    fn get_refresh_interval(&self, members: &Members) -> Option<Duration> {
        Some(if self.is_healthy(members) {
            STABLE_REFRESH_INTERVAL
        } else {
            UNSTABLE_REFRESH_INTERVAL
        })
    }

    fn is_healthy(&self, members: &Members) -> bool {
        members.list.len() == self.machine_count
            && members.list.iter().all(Member::is_healthy_voter)
    }

    async fn fetch(&self) -> Result<Members, Failure> {
        // Clear the map first, so that a query that fails or times out resets every member's timer.
        let previous_unhealthy_since = std::mem::take(&mut *self.unhealthy_since.lock());
        let mut members = self.query_members().await?;
        let mut unhealthy_since = self.unhealthy_since.lock();
        // All members store the same data, so replacing one does not clear a NOSPACE alarm.
        let has_no_space_alarm = members
            .alarms
            .iter()
            .any(|alarm| alarm.alarm_type == Alarm::NO_SPACE);
        for member in members
            .list
            .iter_mut()
            .filter(|member| member.health_error.is_some())
        {
            let since = previous_unhealthy_since
                .get(&member.id)
                .copied()
                .unwrap_or_else(Instant::now);
            member.is_down = since.elapsed() >= MEMBER_DOWN_TIMEOUT && !has_no_space_alarm;
            unhealthy_since.insert(member.id, since);
        }
        Ok(members)
    }
}

struct RemoveMember<C> {
    query: EtcdHealthQuery<C>,
    member_id: u64,
    leader_candidate: Member,
}

impl<C: EtcdClient> Action for RemoveMember<C> {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![self.query.query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        // The planner's member list may be several seconds old, and a removal is irreversible.
        let members = self.query.query_members().await?;
        let Some(member) = members
            .list
            .iter()
            .find(|member| member.id == self.member_id)
        else {
            return Ok(());
        };
        if !members.can_remove_member(member) {
            let cause = format!(
                "cannot remove etcd member {}: quorum would be lost",
                member.name
            );
            return Err(Failure::Transient(cause));
        }
        if member.is_leader {
            self.query
                .client
                .move_leader(&member.name, self.leader_candidate.id)
                .await?;
        }
        self.query
            .client
            .remove_member(&self.leader_candidate.name, member.id)
            .await
    }
}

struct DisarmStaleAlarms<C> {
    query: EtcdHealthQuery<C>,
}

impl<C: EtcdClient> Action for DisarmStaleAlarms<C> {
    type Output = ();

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![self.query.query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        // A current member may have raised an alarm since the planner's member list was read.
        let members = self.query.query_members().await?;
        match members.list.iter().find(|member| member.is_healthy_voter()) {
            Some(voter) if members.has_only_stale_alarms() => {
                self.query
                    .client
                    .disarm_alarms(&voter.name, &members.alarms)
                    .await
            }
            _ => Ok(()),
        }
    }
}
