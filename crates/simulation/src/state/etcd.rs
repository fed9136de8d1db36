//! The etcd membership of a workload cluster, and the API server availability that follows from it.

use capyard_etcd::{Member, MemberStatus};

use super::SimulationState;
use crate::event::SimulationEvent;
use crate::instance::{Instance, InstanceState, NodeRole};
use crate::workload_cluster::WorkloadCluster;

impl SimulationState {
    fn is_member_alive(&self, member: &Member) -> bool {
        self.get_instance(&member.name)
            .is_some_and(|instance| instance.state != InstanceState::Stopped)
    }

    /// Returns whether most etcd voters of the cluster at `endpoint_host` are alive. An external
    /// etcd always has quorum.
    pub fn has_quorum(&self, endpoint_host: &str) -> bool {
        let Some(cluster) = self.workload_clusters.get(endpoint_host) else {
            return false;
        };
        let voters = cluster.members.iter().filter(|member| !member.is_learner);
        let alive_count = voters
            .clone()
            .filter(|member| self.is_member_alive(member))
            .count();
        cluster.members.is_empty() || 2 * alive_count > voters.count()
    }

    /// Returns whether etcd has quorum and the endpoint has a backend with a working API server.
    pub fn is_cluster_available(&self, endpoint_host: &str) -> bool {
        let Some(cluster) = self.workload_clusters.get(endpoint_host) else {
            return false;
        };
        let can_serve = |instance: &Instance| {
            instance.bootstrap.role != NodeRole::Worker
                && matches!(
                    instance.state,
                    InstanceState::Running | InstanceState::KubeletUnresponsive
                )
                && instance.is_attached
                && !instance.faults.has_defect()
                && (cluster.members.is_empty()
                    || cluster
                        .members
                        .iter()
                        .any(|member| member.name == instance.name))
        };
        self.has_quorum(endpoint_host) && self.list_cluster_instances(endpoint_host).any(can_serve)
    }

    /// Returns the cluster at `endpoint_host` if the manager can connect to it.
    pub fn get_reachable_cluster(&mut self, endpoint_host: &str) -> Option<&mut WorkloadCluster> {
        let is_available = self.is_cluster_available(endpoint_host);
        self.workload_clusters
            .get_mut(endpoint_host)
            .filter(|cluster| is_available && !cluster.faults.is_unreachable())
    }

    /// Returns the status of the etcd member on `node_name`. A real query uses a port-forward, so
    /// this fails unless the cluster's API server is reachable.
    pub(crate) fn get_member_status(
        &mut self,
        endpoint_host: &str,
        node_name: &str,
    ) -> Result<MemberStatus, &'static str> {
        let is_responsive = self.get_instance(node_name).is_some_and(|instance| {
            instance.state == InstanceState::Running && !instance.faults.is_slow()
        });
        self.get_reachable_cluster(endpoint_host)
            .ok_or("connection refused")?;
        let cluster = &self.workload_clusters[endpoint_host];
        let queried_member = cluster
            .members
            .iter()
            .find(|member| is_responsive && member.name == node_name)
            .ok_or("the etcd member does not respond")?;
        let mut alive_voters = cluster
            .members
            .iter()
            .filter(|member| !member.is_learner && self.is_member_alive(member));
        let leader = alive_voters
            .clone()
            .find(|member| member.id == cluster.leader_id)
            .or_else(|| alive_voters.next());
        Ok(MemberStatus {
            leader: leader.map_or(0, |member| member.id),
            is_learner: queried_member.is_learner,
            has_errors: !cluster.faults.alarms().is_empty(),
            health_error: None,
            version: queried_member.version.clone(),
        })
    }

    /// Lists the members as etcd does: one that has not started has an empty name.
    pub(crate) fn list_members(&self, endpoint_host: &str) -> Vec<Member> {
        let mut members = self.workload_clusters[endpoint_host].members.clone();
        for member in &mut members {
            if self
                .get_instance(&member.name)
                .is_some_and(|instance| instance.faults.blocks_learner_start())
            {
                member.name.clear();
            }
        }
        members
    }

    pub(crate) fn move_leader(&mut self, endpoint_host: &str, member_id: u64) {
        if let Some(cluster) = self.workload_clusters.get_mut(endpoint_host) {
            cluster.leader_id = member_id;
        }
    }

    /// Removes the etcd member `member_id`, even if that loses quorum. etcd's own
    /// `--strict-reconfig-check` can be disabled, so it is not simulated.
    pub fn remove_member(&mut self, endpoint_host: &str, member_id: u64) {
        let Some(cluster) = self.workload_clusters.get_mut(endpoint_host) else {
            return;
        };
        let Some(index) = cluster
            .members
            .iter()
            .position(|member| member.id == member_id)
        else {
            return;
        };
        let member = cluster.members.remove(index);
        self.record_lifecycle_event(|| SimulationEvent::MemberRemoved {
            endpoint_host: endpoint_host.into(),
            name: member.name,
        });
    }
}
