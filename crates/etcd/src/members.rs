//! The etcd member list, and all quorum arithmetic.

use std::sync::Arc;

use capyard_api::{KubernetesVersion, Machine};

/// One etcd member and its health.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    /// etcd's member ID.
    pub id: u64,
    /// The name of the member's Node. Empty until the member has started.
    pub name: String,
    /// The hosts of the member's peer URLs.
    pub peer_hosts: Vec<String>,
    /// Whether the member is a non-voting learner.
    pub is_learner: bool,
    /// Whether the member reports itself as the leader.
    pub is_leader: bool,
    /// Why the member does not count towards a quorum. `None` if it is healthy.
    pub health_error: Option<String>,
    /// Whether every query for `MEMBER_DOWN_TIMEOUT` has found a `health_error`. A single failed
    /// query does not show that the member is down.
    pub is_down: bool,
    /// The etcd version that the member reports. `None` if it does not respond.
    pub version: Option<KubernetesVersion>,
}

impl Member {
    /// Returns the host of each valid URL in `urls`, without the brackets of an IPv6 address.
    pub fn parse_peer_hosts(urls: &[String]) -> Vec<String> {
        let parse_host = |url: &String| {
            Some(
                url.parse::<http::Uri>()
                    .ok()?
                    .host()?
                    .trim_matches(['[', ']'])
                    .to_owned(),
            )
        };
        urls.iter().filter_map(parse_host).collect()
    }

    /// Whether this member runs on `machine`. Compares the Node name if both have one, and
    /// otherwise the Machine's name and addresses.
    pub fn belongs_to(&self, machine: &Machine) -> bool {
        let has_address = |host: &String| {
            machine
                .status
                .addresses
                .iter()
                .any(|entry| entry.address == *host)
        };
        match machine.node_name() {
            Some(node) if !self.name.is_empty() => node == self.name,
            _ => {
                self.name == machine.metadata.name
                    || self.peer_hosts.iter().chain([&self.name]).any(has_address)
            }
        }
    }

    /// Whether this member counts towards a quorum: it is healthy and not a learner.
    pub fn is_healthy_voter(&self) -> bool {
        !self.is_learner && self.health_error.is_none()
    }
}

/// An etcd alarm, encoded as `etcdserverpb.AlarmMember`. While any alarm is active, every member
/// rejects writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Alarm {
    /// The member that raised the alarm, or 0 if etcd cannot identify it.
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
    /// A value of etcd's `AlarmType`.
    #[prost(int32, tag = "2")]
    pub alarm_type: i32,
}

impl Alarm {
    /// The `alarm_type` for an exceeded storage quota.
    pub const NO_SPACE: i32 = 1;
    /// The `alarm_type` for a data inconsistency between members.
    pub const CORRUPT: i32 = 2;

    pub(crate) fn applies_to(&self, member: &Member) -> bool {
        self.member_id == member.id || self.member_id == 0
    }

    /// Returns the name that `etcdctl alarm list` prints for the alarm's type.
    pub fn get_name(&self) -> String {
        match self.alarm_type {
            Self::NO_SPACE => "NOSPACE".into(),
            Self::CORRUPT => "CORRUPT".into(),
            other => format!("type {other}"),
        }
    }
}

/// The result of a health query. The query succeeds only through a member that follows a leader, so
/// this value proves that there was a quorum, even if some voters could not be queried.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    /// The members, sorted by ID.
    pub list: Vec<Member>,
    /// The active alarms, including those of removed members.
    pub alarms: Vec<Alarm>,
}

impl Members {
    /// Returns the member that runs on `machine`.
    pub fn find_by_machine(&self, machine: &Machine) -> Option<&Member> {
        self.list.iter().find(|member| member.belongs_to(machine))
    }

    /// Returns why `machine` does not count towards the quorum, or `None` if it does.
    pub fn find_health_error(&self, machine: &Machine) -> Option<&str> {
        match self.find_by_machine(machine) {
            None => Some("Not a member of etcd"),
            Some(member) if member.is_learner => Some("The member is still a learner"),
            Some(member) => member.health_error.as_deref(),
        }
    }

    /// Lists the members that belong to none of `machines`.
    pub fn list_orphaned_members(
        &self,
        machines: &[Arc<Machine>],
    ) -> impl Iterator<Item = &Member> {
        self.list
            .iter()
            .filter(|member| !machines.iter().any(|machine| member.belongs_to(machine)))
    }

    /// Returns the first alarm that applies to `member`. An alarm with member ID 0 applies to all.
    pub fn find_alarm(&self, member: &Member) -> Option<&Alarm> {
        self.alarms.iter().find(|alarm| alarm.applies_to(member))
    }

    /// Whether there are alarms and all belong to removed members. etcd keeps such an alarm, and
    /// rejects writes until it is disarmed.
    pub fn has_only_stale_alarms(&self) -> bool {
        !self.alarms.is_empty()
            && self
                .list
                .iter()
                .all(|member| self.find_alarm(member).is_none())
    }

    /// Whether the healthy voters are a majority of the voters that remain without
    /// `member_to_remove`.
    ///
    /// The health of `member_to_remove` is ignored: a voter with no Node cannot be queried, but may
    /// be running.
    pub fn can_remove_member(&self, member_to_remove: &Member) -> bool {
        has_healthy_majority(
            self.list
                .iter()
                .filter(|member| member.id != member_to_remove.id),
        )
    }

    /// Whether the cluster keeps its quorum if one more voter joins and then fails.
    pub fn tolerates_failed_join(&self) -> bool {
        let failed_voter = Member {
            health_error: Some(String::new()),
            ..Member::default()
        };
        has_healthy_majority(self.list.iter().chain([&failed_voter]))
    }

    /// Lists the healthy voters other than `member_to_remove`.
    pub fn list_leader_candidates<'a>(
        &'a self,
        member_to_remove: &'a Member,
    ) -> impl Iterator<Item = &'a Member> {
        self.list
            .iter()
            .filter(|member| member.id != member_to_remove.id && member.is_healthy_voter())
    }
}

fn has_healthy_majority<'a>(members: impl Iterator<Item = &'a Member> + Clone) -> bool {
    let healthy_voter_count = members
        .clone()
        .filter(|member| member.is_healthy_voter())
        .count();
    let voter_count = members.filter(|member| !member.is_learner).count();
    2 * healthy_voter_count > voter_count
}

#[cfg(test)]
mod tests {
    use self::MemberState::{Down, Healthy, Learner, QueryFailed};
    use super::*;

    const REMOVED_MEMBER_ID: u64 = 7;
    const CURRENT_MEMBER_ID: u64 = 2;
    const UNIDENTIFIED_MEMBER_ID: u64 = 0;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum MemberState {
        Healthy,
        Learner,
        QueryFailed,
        Down,
    }

    fn build_members(states: &[MemberState]) -> Members {
        let build_member = |(id, &state): (u64, &MemberState)| Member {
            id,
            is_learner: state == Learner,
            health_error: matches!(state, Down | QueryFailed).then(|| "timed out".into()),
            is_down: state == Down,
            ..Member::default()
        };
        Members {
            list: (1..).zip(states).map(build_member).collect(),
            alarms: Vec::new(),
        }
    }

    fn can_remove_first_member(states: &[MemberState]) -> bool {
        let members = build_members(states);
        members.can_remove_member(&members.list[0])
    }

    fn build_members_with_alarms(member_ids: &[u64]) -> Members {
        let alarms = member_ids
            .iter()
            .map(|&member_id| Alarm {
                member_id,
                alarm_type: Alarm::CORRUPT,
            })
            .collect();
        Members {
            alarms,
            ..build_members(&[Healthy; 3])
        }
    }

    #[test]
    fn allows_removal_if_remaining_voters_have_quorum() {
        assert!(can_remove_first_member(&[Healthy, Healthy]));
        assert!(can_remove_first_member(&[Healthy, Healthy, Healthy]));
        assert!(can_remove_first_member(&[Healthy, Healthy, Healthy, Down]));
        assert!(can_remove_first_member(&[Down, Healthy, Healthy]));
        assert!(can_remove_first_member(&[
            Down, Down, Healthy, Healthy, Healthy
        ]));
    }

    #[test]
    fn ignores_health_of_member_to_remove() {
        for state in [Learner, Down, QueryFailed] {
            assert!(can_remove_first_member(&[state, Healthy]), "{state:?}");
        }
    }

    #[test]
    fn rejects_removal_of_last_voter() {
        assert!(!can_remove_first_member(&[Healthy]));
        assert!(!can_remove_first_member(&[Healthy, Learner]));
    }

    #[test]
    fn rejects_removal_if_remaining_voters_have_no_quorum() {
        assert!(!can_remove_first_member(&[Healthy, QueryFailed]));
        assert!(!can_remove_first_member(&[Healthy, Healthy, Down]));
        assert!(!can_remove_first_member(&[Down, Down, Healthy]));
        assert!(!can_remove_first_member(&[
            Healthy, Healthy, Healthy, Down, Down
        ]));
    }

    #[test]
    fn treats_alarm_of_removed_member_as_stale() {
        assert!(build_members_with_alarms(&[REMOVED_MEMBER_ID]).has_only_stale_alarms());
    }

    #[test]
    fn reports_no_stale_alarms_without_alarms() {
        assert!(!build_members_with_alarms(&[]).has_only_stale_alarms());
    }

    #[test]
    fn treats_alarm_of_current_or_unidentified_member_as_active() {
        let cases: [&[u64]; 3] = [
            &[UNIDENTIFIED_MEMBER_ID],
            &[CURRENT_MEMBER_ID],
            &[CURRENT_MEMBER_ID, REMOVED_MEMBER_ID],
        ];
        for member_ids in cases {
            assert!(
                !build_members_with_alarms(member_ids).has_only_stale_alarms(),
                "{member_ids:?}"
            );
        }
    }
}
