//! Computes the status of each cluster as a tree of its objects, with its blockers and warnings.

mod causes;
mod class;
mod nodes;
mod scope;
mod tree;

use capyard_api::Resource;
use capyard_api::contract::ContractObject;
use capyard_api::names::annotation::CA_EXPIRY;
use capyard_findings::to_printable;
use jiff::Timestamp;

use self::scope::ClusterScope;
pub use self::tree::{Cause, ClusterTree, NodeState, ReplicaCount, TreeNode};
use crate::fleet::{ClusterId, Fleet};

/// Builds the status tree of each of `cluster_ids`, and skips those whose Cluster does not exist.
pub fn build_trees(fleet: &Fleet, cluster_ids: &[ClusterId]) -> Vec<ClusterTree> {
    let members = fleet.group_by_cluster();
    cluster_ids
        .iter()
        .filter_map(|id| build_tree(fleet, id, members.get(id)?))
        .collect()
}

fn build_tree(fleet: &Fleet, id: &ClusterId, members: &[&ContractObject]) -> Option<ClusterTree> {
    let cluster = fleet.get_cluster(id)?;
    let scope = ClusterScope {
        fleet,
        cluster,
        members,
    };
    let count_replicas = |role: &str| ReplicaCount {
        available: cluster.status[role]["availableReplicas"]
            .as_i64()
            .unwrap_or(0),
        desired: cluster.status[role]["desiredReplicas"]
            .as_i64()
            .unwrap_or(0),
    };
    Some(ClusterTree {
        id: id.clone(),
        root: nodes::build_cluster_node(&scope),
        blockers: causes::find_blockers(&scope),
        warnings: causes::find_warnings(&scope),
        version: to_printable(
            fleet
                .get_control_plane(cluster)
                .and_then(ContractObject::version)
                .unwrap_or_default(),
        ),
        created_at: cluster.meta().creation_timestamp,
        certificate_expiry: members
            .iter()
            .filter_map(|member| get_certificate_expiry(member))
            .min(),
        control_plane_replicas: count_replicas("controlPlane"),
        worker_replicas: count_replicas("workers"),
    })
}

fn get_certificate_expiry(object: &ContractObject) -> Option<Timestamp> {
    object.status["certificatesExpiryDate"]
        .as_str()
        .or(object.metadata.annotation(CA_EXPIRY))?
        .parse()
        .ok()
}
