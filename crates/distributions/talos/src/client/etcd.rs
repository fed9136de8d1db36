//! The etcd client that uses the Talos API of the control-plane Machines.

use std::sync::Arc;

use capyard_api::{AddressKind, Machine, Resource};
use capyard_etcd::grpc::{ChannelPool, Empty};
use capyard_etcd::{Alarm, EtcdClient, Member, MemberStatus};
use capyard_findings::Failure;
use prost::Message;

use super::messages::{
    self, AlarmList, EtcdMember, EtcdStatus, MemberList, MemberListRequest, RemoveRequest,
};
use super::{MachineTarget, decode_single_item};
use crate::addresses::parse_machine_addresses;
use crate::secrets::talosconfig::Talosconfig;

pub(crate) struct TalosEtcdClient {
    machines: Vec<Arc<Machine>>,
    talosconfig: Talosconfig,
    channels: ChannelPool,
}

/// Returns the member name that the control-plane reconciler expects for `machine`.
fn get_member_name(machine: &Machine) -> &str {
    machine.node_name().unwrap_or(machine.name())
}

impl TalosEtcdClient {
    pub(crate) fn new(machines: &[Arc<Machine>], talosconfig: Talosconfig) -> Self {
        Self {
            machines: machines
                .iter()
                .filter(|machine| machine.is_control_plane())
                .cloned()
                .collect(),
            talosconfig,
            channels: ChannelPool::default(),
        }
    }

    async fn call<Response: Message + Default>(
        &self,
        node: &str,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Response, Failure> {
        let machine = self
            .machines
            .iter()
            .find(|machine| get_member_name(machine) == node);
        let machine =
            machine.ok_or_else(|| Failure::Transient(format!("no Machine is known for {node}")))?;
        // Another Machine may have reused the address, and its response would then count twice.
        if machine.has_failed() {
            return Err(Failure::Transient(
                "The Machine's instance has failed".into(),
            ));
        }
        let target = MachineTarget::new(machine, &self.talosconfig);
        decode_single_item(
            &target,
            self.channels.call(target.clone(), method, request).await?,
        )
    }

    /// Converts a member, and renames it after its Machine's Node. Talos names it after the
    /// hostname, which may differ from the Node's name in case, in domain, or entirely.
    fn convert_member(
        &self,
        EtcdMember {
            id,
            hostname,
            peer_urls,
            is_learner,
        }: EtcdMember,
    ) -> Member {
        let peer_hosts = Member::parse_peer_hosts(&peer_urls);
        let to_short_name = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
        let matches_hostname = |machine: &&Arc<Machine>| {
            let entries = machine
                .status
                .addresses
                .iter()
                .filter(|entry| entry.kind == AddressKind::Hostname);
            let mut names = entries
                .map(|entry| entry.address.as_str())
                .chain([get_member_name(machine)]);
            names.any(|name| to_short_name(name) == to_short_name(&hostname))
        };
        // Addresses are reused, so they identify only a Machine that has no Node.
        let matches_address = |machine: &&Arc<Machine>| {
            machine.node_name().is_none()
                && parse_machine_addresses(machine)
                    .flatten()
                    .any(|address| peer_hosts.contains(&address.to_string()))
        };
        let machine = self
            .machines
            .iter()
            .find(matches_hostname)
            .or_else(|| self.machines.iter().find(matches_address));
        let name = machine
            .filter(|_| !hostname.is_empty())
            .map_or(hostname.as_str(), |machine| get_member_name(machine))
            .into();
        Member {
            id,
            name,
            peer_hosts,
            is_learner,
            ..Member::default()
        }
    }
}

impl EtcdClient for TalosEtcdClient {
    fn cache_key(&self) -> String {
        Vec::from_iter(
            self.machines
                .iter()
                .map(|machine| MachineTarget::new(machine, &self.talosconfig).key()),
        )
        .join(",")
    }

    async fn get_status(&self, node: &str) -> Result<MemberStatus, Failure> {
        let EtcdStatus { member } = self
            .call(node, "/machine.MachineService/EtcdStatus", Empty {})
            .await?;
        let messages::MemberStatus {
            protocol_version,
            leader,
            errors,
            is_learner,
        } = member.unwrap_or_default();
        Ok(MemberStatus {
            leader,
            is_learner,
            has_errors: !errors.is_empty(),
            health_error: None,
            version: protocol_version.parse().ok(),
        })
    }

    async fn list_members(&self, node: &str) -> Result<Vec<Member>, Failure> {
        let request = MemberListRequest { query_local: true };
        let MemberList { members } = self
            .call(node, "/machine.MachineService/EtcdMemberList", request)
            .await?;
        Ok(members
            .into_iter()
            .map(|member| self.convert_member(member))
            .collect())
    }

    /// Ignores the target ID and any error. Talos selects the next leader itself, and may select a
    /// failed member on every attempt. etcd elects a new leader if the current one is removed.
    async fn move_leader(&self, leader: &str, _: u64) -> Result<(), Failure> {
        let _ = self
            .call::<Empty>(
                leader,
                "/machine.MachineService/EtcdForfeitLeadership",
                Empty {},
            )
            .await;
        Ok(())
    }

    /// Uses EtcdRemoveMemberByID. Unlike EtcdLeaveCluster, it works for a failed member, and the
    /// removed member cannot rejoin.
    async fn remove_member(&self, node: &str, member_id: u64) -> Result<(), Failure> {
        self.call(
            node,
            "/machine.MachineService/EtcdRemoveMemberByID",
            RemoveRequest { member_id },
        )
        .await
        .map(|Empty {}| ())
    }

    async fn list_alarms(&self, node: &str) -> Result<Vec<Alarm>, Failure> {
        self.call(node, "/machine.MachineService/EtcdAlarmList", Empty {})
            .await
            .map(|AlarmList { alarms }| alarms)
    }

    async fn disarm_alarms(&self, node: &str, _: &[Alarm]) -> Result<(), Failure> {
        self.call(node, "/machine.MachineService/EtcdAlarmDisarm", Empty {})
            .await
            .map(|Empty {}| ())
    }
}
