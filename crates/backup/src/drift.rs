//! Compares a workload cluster's Nodes with the Machines and MachinePools in a backup.

use capyard_api::builtin::Node;
use capyard_api::json::iter_items;
use capyard_api::names::{annotation, label};
use capyard_api::{Machine, MachinePool, Resource};

use crate::{Item, Snapshot};

/// The changes to a cluster's Nodes since a backup was taken.
#[derive(Debug, Default, PartialEq)]
pub struct Drift {
    /// The Nodes of machines that were created after the backup. No controller would delete or
    /// remediate them.
    pub new_nodes: Vec<Node>,
    /// The names of the Machines whose Nodes no longer exist.
    pub deleted_machines: Vec<String>,
    /// The names of the MachinePools that have more Nodes than `spec.replicas` in the backup. Their
    /// provider would delete the excess.
    pub scaled_up_pools: Vec<String>,
}

impl Drift {
    /// Compares `cluster` in `snapshot` with `nodes`, its current Nodes.
    pub fn from_nodes(snapshot: &Snapshot, cluster: &Item, mut nodes: Vec<Node>) -> Self {
        let is_in_cluster = |item: &&Item| {
            item.target.namespace == cluster.target.namespace
                && item.object["spec"]["clusterName"] == *cluster.target.name
        };
        let machine_kind = Machine::KIND;
        let pool_kind = MachinePool::KIND;
        let machines = Vec::from_iter(snapshot.list_by_kind(&machine_kind).filter(is_in_cluster));
        let pools = Vec::from_iter(snapshot.list_by_kind(&pool_kind).filter(is_in_cluster));
        let deleted_machines = machines
            .iter()
            .filter(|machine| has_lost_node(machine, &nodes));
        let deleted_machines = deleted_machines
            .map(|machine| machine.target.name.clone())
            .collect();
        let scaled_up_pools = pools.iter().filter(|pool| has_excess_nodes(pool, &nodes));
        let scaled_up_pools = scaled_up_pools
            .map(|pool| pool.target.name.clone())
            .collect();
        nodes.retain(|node| {
            // A Node that predates the backup and has no Machine annotation was joined manually.
            let is_new = node
                .metadata
                .annotation(annotation::node::MACHINE)
                .is_some()
                || node.metadata.creation_timestamp.is_some_and(|created_at| {
                    created_at.as_second() >= snapshot.taken_at.as_second()
                });
            is_new
                && !machines
                    .iter()
                    .any(|machine| is_node_of_machine(node, machine))
                && !pools.iter().any(|pool| is_node_of_pool(node, pool))
        });
        Self {
            new_nodes: nodes,
            deleted_machines,
            scaled_up_pools,
        }
    }

    /// Whether the controllers can safely reconcile the backup's objects. Otherwise they would
    /// replace deleted machines from an outdated spec, shrink a pool, or miscount the control
    /// plane.
    pub fn is_safe_to_resume(&self) -> bool {
        self.deleted_machines.is_empty()
            && self.scaled_up_pools.is_empty()
            && self
                .new_nodes
                .iter()
                .all(|node| node.metadata.label(label::NODE_CONTROL_PLANE).is_none())
    }
}

fn is_node_of_machine(node: &Node, machine: &Item) -> bool {
    machine.object["spec"]["providerID"] == *node.spec.provider_id
        || node.metadata.annotation(annotation::node::MACHINE) == Some(&machine.target.name)
}

fn is_node_of_pool(node: &Node, pool: &Item) -> bool {
    node.metadata.annotation(annotation::node::LISTED_BY) == Some(&pool.target.name)
        || iter_items(&pool.object["spec"]["providerIDList"])
            .any(|provider_id| *provider_id == *node.spec.provider_id)
}

/// Ignores a MachinePool's Machines, because its provider replaces and rediscovers instances
/// itself.
fn has_lost_node(machine: &Item, nodes: &[Node]) -> bool {
    let had_node = !machine.object["status"]["nodeRef"].is_null() && !machine.is_deleting();
    had_node
        && machine.get_label(label::POOL_NAME).is_none()
        && !nodes.iter().any(|node| is_node_of_machine(node, machine))
}

fn has_excess_nodes(pool: &Item, nodes: &[Node]) -> bool {
    let node_count = nodes
        .iter()
        .filter(|node| is_node_of_pool(node, pool))
        .count();
    node_count as u64 > pool.object["spec"]["replicas"].as_u64().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::build_item;

    const BEFORE_BACKUP: &str = "2029-06-01T00:00:00Z";
    const BACKUP_TIME: &str = "2030-01-01T00:00:00Z";
    const AFTER_BACKUP: &str = "2030-06-01T00:00:00Z";

    fn build_object(kind: &str, name: &str, spec: Value) -> Item {
        build_item(json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": kind,
            "metadata": { "name": name },
            "spec": spec,
            "status": { "nodeRef": { "name": name } },
        }))
    }

    fn build_node(name: &str, created_at: &str, role_label: &str) -> Node {
        let metadata =
            json!({ "name": name, "creationTimestamp": created_at, "labels": { role_label: "" } });
        serde_json::from_value(
            json!({ "metadata": metadata, "spec": { "providerID": format!("x://{name}") } }),
        )
        .unwrap()
    }

    fn build_first_node() -> Node {
        build_node("first", BEFORE_BACKUP, label::NODE_CONTROL_PLANE)
    }

    /// Compares `nodes` with a backup that has the Machine `first` and a MachinePool of one
    /// replica.
    fn compute_drift(nodes: Vec<Node>) -> Drift {
        let pool_spec =
            json!({ "clusterName": "demo", "providerIDList": ["x://pool-1", "x://pool-2"] });
        let items = vec![
            build_object("Cluster", "demo", json!({})),
            build_object(
                "Machine",
                "first",
                json!({ "clusterName": "demo", "providerID": "x://first" }),
            ),
            build_object(
                "Machine",
                "unrelated",
                json!({ "clusterName": "other", "providerID": "x://unrelated" }),
            ),
            build_object("MachinePool", "jobs", pool_spec),
        ];
        let snapshot = Snapshot {
            taken_at: BACKUP_TIME.parse().unwrap(),
            items,
        };
        Drift::from_nodes(&snapshot, &snapshot.items[0], nodes)
    }

    #[test]
    fn ignores_pool_nodes_and_manually_joined_nodes() {
        let drift = compute_drift(vec![
            build_first_node(),
            build_node("pool-1", AFTER_BACKUP, "worker"),
            build_node("manual", BEFORE_BACKUP, "worker"),
        ]);
        assert_eq!(drift, Drift::default());
        assert!(drift.is_safe_to_resume());
    }

    #[test]
    fn allows_resume_with_new_worker() {
        let new_node = build_node("new", AFTER_BACKUP, "worker");
        let drift = compute_drift(vec![build_first_node(), new_node.clone()]);
        assert_eq!(
            drift,
            Drift {
                new_nodes: vec![new_node],
                ..Drift::default()
            }
        );
        assert!(drift.is_safe_to_resume());
    }

    #[test]
    fn prevents_resume_with_new_control_plane_node() {
        let new_node = build_node("new", AFTER_BACKUP, label::NODE_CONTROL_PLANE);
        let drift = compute_drift(vec![build_first_node(), new_node.clone()]);
        assert_eq!(
            drift,
            Drift {
                new_nodes: vec![new_node],
                ..Drift::default()
            }
        );
        assert!(!drift.is_safe_to_resume());
    }

    #[test]
    fn prevents_resume_with_scaled_up_pool() {
        let drift = compute_drift(vec![
            build_first_node(),
            build_node("pool-1", AFTER_BACKUP, "worker"),
            build_node("pool-2", AFTER_BACKUP, "worker"),
        ]);
        assert_eq!(
            drift,
            Drift {
                scaled_up_pools: vec!["jobs".into()],
                ..Drift::default()
            }
        );
        assert!(!drift.is_safe_to_resume());
    }

    #[test]
    fn prevents_resume_with_deleted_node() {
        let drift = compute_drift(Vec::new());
        assert_eq!(
            drift,
            Drift {
                deleted_machines: vec!["first".into()],
                ..Drift::default()
            }
        );
        assert!(!drift.is_safe_to_resume());
    }
}
