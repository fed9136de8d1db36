//! Replaces one Machine by deleting it, so that its controller creates a new one.

use anyhow::Result;
use capyard_api::conditions::names::ETCD_MEMBER_HEALTHY;
use capyard_api::contract::ContractObject;
use capyard_api::{Machine, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};

use crate::builtins::Builtins;
use crate::error::{usage_error, user_error};
use crate::fleet::{ClusterId, Fleet, has_kind};
use crate::status::{ClusterTree, TreeNode, build_trees};

/// The validated replacement of one Machine.
pub struct Replacement<'a> {
    /// The cluster of `machine`.
    pub cluster_id: ClusterId,
    /// The Machine to delete.
    pub machine: &'a ContractObject,
    /// Whether the cluster uses the local provider.
    pub is_local: bool,
    /// The display name of the control plane or the pool that contains `machine`.
    pool_name: Option<String>,
}

impl<'a> Replacement<'a> {
    /// Finds the Machine `name`, and checks that it can be replaced safely.
    pub fn prepare(
        builtins: &Builtins,
        fleet: &'a Fleet,
        name: &str,
        namespace: Option<&str>,
    ) -> Result<Self> {
        let members = fleet.group_by_cluster();
        let mut matches = Vec::new();
        for (id, objects) in members
            .iter()
            .filter(|(id, _)| id.is_in_namespace(namespace))
        {
            let machines = objects
                .iter()
                .filter(|object| has_kind(object, &Machine::KIND) && object.name() == name);
            matches.extend(machines.map(|machine| (id, *machine)));
        }
        let (id, machine) = match matches.as_slice() {
            [only] => *only,
            [] => {
                let fix = "list the cluster's Machines with `capyard status NAME`";
                return Err(user_error(format!("there is no Machine {name}"), fix));
            }
            _ => {
                return Err(usage_error(
                    format!("several Machines are named {name}"),
                    "add --namespace",
                ));
            }
        };
        check_quorum(machine, &members[id])?;
        if machine.metadata.controller().is_none() {
            let cause = format!(
                "{} has no controller to create a replacement",
                machine.display_name()
            );
            return Err(user_error(
                cause,
                "delete the Machine, and apply a new Machine",
            ));
        }
        let trees = build_trees(fleet, std::slice::from_ref(id));
        if trees.iter().any(ClusterTree::is_paused) {
            return Err(user_error(
                format!("cluster {id} is paused"),
                format!("run `capyard resume {id}` first"),
            ));
        }
        let mut pools = trees.iter().flat_map(|tree| &tree.root.children);
        let pool = pools.find(|pool| pool.children.iter().any(|node| node.name == name));
        Ok(Self {
            cluster_id: id.clone(),
            machine,
            is_local: members[id]
                .iter()
                .any(|object| builtins.is_local_cluster(object)),
            pool_name: pool.map(TreeNode::display_name),
        })
    }

    /// Starts the deletion of the Machine.
    pub async fn delete_machine(&self, api: &KubeClient) -> Result<()> {
        api.delete(
            &ObjectRef::from_object(self.machine),
            &self.machine.metadata.uid,
        )
        .await?;
        Ok(())
    }

    /// Returns whether the Machine is deleted and its pool is ready. Other pools are ignored,
    /// because they may be unready for unrelated reasons.
    pub fn is_complete(&self, tree: &ClusterTree) -> bool {
        let is_deleted = tree
            .root
            .flatten()
            .iter()
            .all(|node| node.name != self.machine.name());
        let is_machine_pool = |pool: &&TreeNode| {
            self.pool_name
                .as_ref()
                .is_none_or(|name| pool.display_name() == *name)
        };
        is_deleted
            && tree
                .root
                .children
                .iter()
                .filter(is_machine_pool)
                .flat_map(TreeNode::flatten)
                .all(TreeNode::is_ready)
    }
}

/// Fails if etcd would lose quorum without `machine`. The control-plane controller checks this too,
/// but only after the deletion has started, which cannot be reverted.
fn check_quorum(machine: &ContractObject, members: &[&ContractObject]) -> Result<()> {
    let get_member_health =
        |object: &ContractObject| Some(object.condition(ETCD_MEMBER_HEALTHY)?.is_true());
    let (healthy_members, unhealthy_members): (Vec<_>, Vec<_>) = members
        .iter()
        .filter(|object| object.name() != machine.name() && object.status["nodeRef"].is_object())
        .filter_map(|object| Some((object.name(), get_member_health(object)?)))
        .partition(|(_, is_healthy)| *is_healthy);
    match unhealthy_members.first() {
        Some((unhealthy_name, _))
            if get_member_health(machine) == Some(true)
                && healthy_members.len() <= unhealthy_members.len() =>
        {
            Err(user_error(
                format!(
                    "removing {} would leave etcd with too few healthy members for a quorum",
                    machine.display_name()
                ),
                format!("replace {unhealthy_name} first"),
            ))
        }
        _ => Ok(()),
    }
}
