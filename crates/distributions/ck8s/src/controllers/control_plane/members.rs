//! Derives control-plane membership from k8sd.
//!
//! k8sd cannot list members by name. The members are therefore the Machines that have a Node, and a
//! member is healthy if its k8sd responds. While a Machine is deleting, this list is checked
//! against the addresses in a join token.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::conditions::names::NODE_READY;
use capyard_api::names::annotation::MEMBER_REMOVAL_STARTED;
use capyard_api::names::fnv32;
use capyard_api::{AddressKind, ConditionStatus, HasConditions, Machine, Resource};
use capyard_etcd::{EtcdClient, Member, MemberStatus};
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_runtime::ReconcileContext;
use serde_json::{Value, json};

use crate::client::{ControlPlaneClients, K8sdClient, MemberList, is_etcd_member_missing};

/// The time allowed for a join after the instance is running. It exceeds the snap download plus all
/// retries of the join script.
const JOIN_TIMEOUT_SECONDS: i64 = 900;
/// The time allowed for an instance to start running.
const BOOT_TIMEOUT_SECONDS: i64 = 1800;

/// Returns whether `machine` has an instance but no Node, and its join has not yet failed or timed
/// out.
pub(super) fn may_still_join(machine: &Machine, cx: &mut ReconcileContext) -> bool {
    machine.node_name().is_none()
        && machine.spec.provider_id.is_some()
        && !machine.has_failed()
        && match machine.running_since() {
            Some(since) => !cx.has_elapsed_or_requeue(since, JOIN_TIMEOUT_SECONDS),
            None => machine.metadata.deletion_timestamp.is_none_or(|since| {
                !cx.has_elapsed_or_requeue(since, BOOT_TIMEOUT_SECONDS + JOIN_TIMEOUT_SECONDS)
            }),
        }
}

/// The membership client for k8sd, which is built on microcluster.
pub(crate) struct Microcluster {
    pub api: KubeClient,
    pub servers: ControlPlaneClients,
    /// Each Machine, with a flag that is true if it is deleting and [`may_still_join`].
    pub machines: Vec<(Arc<Machine>, bool)>,
}

fn compute_member_id(machine: &Machine) -> u64 {
    fnv32(machine.name().as_bytes()).into()
}

fn is_node_unreachable(machine: &Machine) -> bool {
    machine
        .conditions()
        .get(NODE_READY)
        .is_some_and(|ready| ready.status == ConditionStatus::Unknown)
}

fn has_address_in(addresses: &[String], machine: &Machine) -> bool {
    machine
        .status
        .addresses
        .iter()
        .any(|address| addresses.contains(&address.address))
}

impl Microcluster {
    fn get_client(&self, node: &str) -> Result<&K8sdClient, Failure> {
        self.servers
            .0
            .iter()
            .find(|client| client.node == node)
            .ok_or_else(|| Failure::Transient("The Machine has no Node".into()))
    }

    /// Returns a client that can list members. It avoids `node` if its Machine is deleting, because
    /// a removed member still responds but has no cluster state.
    async fn get_member_list_client(&self, node: &str) -> Result<&K8sdClient, Failure> {
        let is_deleting = self
            .iter_machines()
            .any(|machine| machine.node_name() == Some(node) && machine.is_deleting());
        if is_deleting {
            self.servers.find_reachable().await
        } else {
            self.get_client(node)
        }
    }

    fn iter_machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().map(|(machine, _)| machine.as_ref())
    }

    /// Returns whether `machine` is a member, by its address. If no Machine reports an address that
    /// k8sd uses, compares the member counts instead.
    fn is_member(&self, machine: &Machine, member_list: &MemberList) -> bool {
        let addresses = &member_list.addresses;
        if !machine.status.addresses.is_empty()
            && self
                .iter_machines()
                .any(|other| has_address_in(addresses, other))
        {
            return has_address_in(addresses, machine);
        }
        let is_confirmed_member = |other: &&Machine| {
            other.node_name().is_some()
                && other.metadata.annotation(MEMBER_REMOVAL_STARTED).is_none()
        };
        let other_machines = self
            .iter_machines()
            .filter(|other| other.name() != machine.name());
        machine.spec.provider_id.is_some()
            && addresses.len() > other_machines.filter(is_confirmed_member).count()
    }
}

impl EtcdClient for Microcluster {
    fn cache_key(&self) -> String {
        let format_machine_key = |(machine, may_join): &(Arc<Machine>, bool)| {
            let flags = [
                *may_join,
                is_node_unreachable(machine),
                machine.is_deleting(),
                machine
                    .metadata
                    .annotation(MEMBER_REMOVAL_STARTED)
                    .is_some(),
                machine.spec.provider_id.is_some(),
            ];
            format!(
                "{}:{}:{flags:?}",
                machine.name(),
                machine.status.addresses.len()
            )
        };
        format!(
            "{:?}/{}",
            self.api,
            Vec::from_iter(self.machines.iter().map(format_machine_key)).join(",")
        )
    }

    /// k8sd transfers leadership itself, so the reported leader ID matches no member.
    async fn get_status(&self, node: &str) -> Result<MemberStatus, Failure> {
        self.get_client(node)?.ping().await?;
        // k8sd responds even if its datastore is down. The local kubelet cannot report without the
        // datastore, so check the Node too.
        let is_node_unreachable = self
            .iter_machines()
            .any(|machine| machine.node_name() == Some(node) && is_node_unreachable(machine));
        Ok(MemberStatus {
            leader: u64::MAX,
            health_error: is_node_unreachable
                .then(|| "The Node is not reporting its status".into()),
            ..MemberStatus::default()
        })
    }

    async fn list_members(&self, node: &str) -> Result<Vec<Member>, Failure> {
        // List members only during a deletion, because the call writes to k8sd's database.
        let member_list = if self.iter_machines().any(Machine::is_deleting) {
            Some(
                self.get_member_list_client(node)
                    .await?
                    .list_members()
                    .await?,
            )
        } else {
            None
        };
        let is_listed =
            |(machine, may_join): &&(Arc<Machine>, bool)| match (&member_list, machine.node_name())
            {
                (_, Some(_))
                    if machine
                        .metadata
                        .annotation(MEMBER_REMOVAL_STARTED)
                        .is_none() =>
                {
                    true
                }
                (Some(member_list), _) => *may_join || self.is_member(machine, member_list),
                (None, _) => false,
            };
        let build_member = |(machine, _): &(Arc<Machine>, bool)| Member {
            id: compute_member_id(machine),
            name: machine.node_name().unwrap_or(machine.name()).into(),
            // Report a member whose removal has started as a learner, so that the quorum check lets
            // the removal finish even if the member has become unresponsive.
            is_learner: machine.is_deleting()
                && (machine.node_name().is_none()
                    || machine
                        .metadata
                        .annotation(MEMBER_REMOVAL_STARTED)
                        .is_some()),
            ..Member::default()
        };
        Ok(self
            .machines
            .iter()
            .filter(is_listed)
            .map(build_member)
            .collect())
    }

    async fn move_leader(&self, _: &str, _: u64) -> Result<(), Failure> {
        Ok(())
    }

    /// While another machine is partially joined, k8sd removes a member only with `force`. The
    /// partially joined machine is therefore removed first.
    async fn remove_member(&self, node: &str, id: u64) -> Result<(), Failure> {
        let Some(machine_to_remove) = self
            .iter_machines()
            .find(|machine| compute_member_id(machine) == id)
        else {
            return Ok(());
        };
        let member_list = self.get_client(node)?.list_members().await?;
        let is_partially_joined = |(machine, _): &&(Arc<Machine>, bool)| {
            !member_list.is_consistent
                && machine.node_name().is_none()
                && has_address_in(&member_list.addresses, machine)
        };
        let Some((other, may_join)) = self
            .machines
            .iter()
            .find(is_partially_joined)
            .filter(|_| machine_to_remove.node_name().is_some())
        else {
            return self.remove_machine(node, machine_to_remove).await;
        };
        if other.is_deleting() && !may_join {
            self.remove_machine(node, other).await?;
        }
        Err(Failure::Transient(format!(
            "k8sd cannot remove {} before {} has joined or been deleted",
            machine_to_remove.display_name(),
            other.display_name()
        )))
    }
}

impl Microcluster {
    /// Removes a member through the k8sd on `node`, and verifies the result in the member list.
    ///
    /// `force` is used only where k8sd requires it, such as for an unreachable member. With
    /// `force`, k8sd ignores failures and returns 200, so it could reset a voter that etcd still
    /// counts.
    async fn remove_machine(&self, node: &str, machine_to_remove: &Machine) -> Result<(), Failure> {
        let client = self.get_client(node)?;
        let host_addresses = machine_to_remove.status.addresses.iter().filter(|address| {
            [AddressKind::Hostname, AddressKind::InternalDNS].contains(&address.kind)
        });
        let list_candidate_names = || {
            host_addresses
                .map(|address| address.address.as_str())
                .chain([machine_to_remove.name()])
                .collect()
        };
        // A former host name of this machine may now be the Node name of another.
        let is_other_machines_node = |name: &str| {
            self.iter_machines().any(|other| {
                other.name() != machine_to_remove.name() && other.node_name() == Some(name)
            })
        };
        for name in machine_to_remove
            .node_name()
            .map_or_else(list_candidate_names, |name| vec![name])
            .into_iter()
            .filter(|name| !is_other_machines_node(name))
        {
            let send_removal = |force: bool| {
                let timeout = Duration::from_secs(40).as_nanos();
                client.call::<Value>(
                    "x/capi/remove-node",
                    json!({ "name": name, "force": force, "timeout": timeout }),
                )
            };
            // k8sd rejects a removal without `force` while its membership is inconsistent.
            let is_alive = async { self.get_client(name)?.ping().await }.await.is_ok()
                && client.list_members().await?.is_consistent;
            match send_removal(!is_alive).await {
                // An interrupted attempt has removed the etcd member, but not the microcluster one.
                Err(failure) if is_alive && is_etcd_member_missing(&failure) => {
                    send_removal(true).await?
                }
                result => result?,
            };
            if !self.is_member(machine_to_remove, &client.list_members().await?) {
                return Ok(());
            }
        }
        Err(Failure::Transient(format!(
            "k8sd still lists {} as a member; run `k8s remove-node --force` on {node} to remove it",
            machine_to_remove.display_name()
        )))
    }
}
