//! The status of one cluster, as `capyard status` reports it.

use capyard_findings::Finding;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::fleet::ClusterId;
use crate::serialization::serialize_finding;

/// The state of one object in a status tree.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    Ready,
    Waiting,
    Blocked,
    Paused,
    Deleting,
}

/// One object in a status tree.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TreeNode {
    pub kind: String,
    pub name: String,
    pub state: NodeState,
    /// One line that summarises a ready object, or gives the reason why it is not ready.
    pub detail: String,
    /// When the object stopped being ready. `None` if it is ready.
    pub since: Option<Timestamp>,
    pub children: Vec<TreeNode>,
}

/// A blocker or warning, with the object that it applies to.
#[derive(Serialize)]
pub struct Cause {
    /// The code, message and fix.
    #[serde(flatten, serialize_with = "serialize_finding")]
    pub finding: Finding,
    /// The last transition time of the condition that reports it.
    pub since: Option<Timestamp>,
    /// The display names of the owners, from the Cluster down to the affected object.
    #[serde(rename = "chain")]
    pub owner_chain: Vec<String>,
}

/// The numbers of available and desired machines.
#[derive(Clone, Copy)]
pub struct ReplicaCount {
    pub available: i64,
    pub desired: i64,
}

/// The status of one cluster.
pub struct ClusterTree {
    pub id: ClusterId,
    /// The node of the Cluster.
    pub root: TreeNode,
    /// The causes that prevent readiness, sorted with the probable root cause first.
    pub blockers: Vec<Cause>,
    /// The causes that do not prevent readiness.
    pub warnings: Vec<Cause>,
    /// The Kubernetes version of the control plane, or an empty string.
    pub version: String,
    pub created_at: Option<Timestamp>,
    /// The earliest expiry of the cluster's certificates.
    pub certificate_expiry: Option<Timestamp>,
    pub control_plane_replicas: ReplicaCount,
    pub worker_replicas: ReplicaCount,
}

impl ClusterTree {
    /// Returns whether every node is ready and there is no blocker.
    pub fn is_ready(&self) -> bool {
        self.blockers.is_empty() && self.root.flatten().into_iter().all(TreeNode::is_ready)
    }

    /// Returns whether the Cluster itself is paused.
    pub fn is_paused(&self) -> bool {
        self.root.state == NodeState::Paused
    }

    /// Returns the path from the root through the first unready child at each level. It is empty if
    /// the cluster is ready.
    pub fn find_unready_path(&self) -> Vec<&TreeNode> {
        if self.is_ready() {
            return Vec::new();
        }
        std::iter::successors(Some(&self.root), |node| {
            node.children.iter().find(|child| !child.is_ready())
        })
        .collect()
    }

    /// Returns the unready nodes that have no unready child.
    pub(crate) fn find_unready_leaves(&self) -> Vec<&TreeNode> {
        let nodes = self.root.flatten().into_iter();
        nodes
            .filter(|node| !node.is_ready() && node.children.iter().all(TreeNode::is_ready))
            .collect()
    }
}

impl Serialize for ClusterTree {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let status = json!({
            "name": self.id.name,
            "namespace": self.id.namespace,
            "ready": self.is_ready(),
            "blockers": self.blockers,
            "warnings": self.warnings,
            "certificatesExpire": self.certificate_expiry,
            "tree": self.root,
        });
        status.serialize(serializer)
    }
}

impl TreeNode {
    /// Returns this node and its descendants in pre-order.
    pub fn flatten(&self) -> Vec<&Self> {
        std::iter::once(self)
            .chain(self.children.iter().flat_map(Self::flatten))
            .collect()
    }

    /// Returns the kind and the name, separated by a space.
    pub fn display_name(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }

    /// Returns the display name, followed by the detail.
    pub fn format_summary(&self) -> String {
        format!("{}: {}", self.display_name(), self.detail)
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.state == NodeState::Ready
    }
}
