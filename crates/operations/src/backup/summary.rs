//! Summarises what a snapshot contains, and which key Secrets it lacks.

use std::fmt;

use capyard_api::{Machine, Resource};
use capyard_backup::Snapshot;
use capyard_runtime::MoveHints;
use serde::Serialize;

use crate::fleet::ClusterId;

/// The object counts of a snapshot.
#[derive(Serialize)]
pub struct SnapshotSummary {
    pub cluster_count: usize,
    pub machine_count: usize,
    /// The number of objects of all kinds.
    pub object_count: usize,
}

impl SnapshotSummary {
    /// Counts the objects of `snapshot`.
    pub fn from_snapshot(snapshot: &Snapshot) -> Self {
        Self {
            cluster_count: snapshot.list_clusters().count(),
            machine_count: snapshot.list_by_kind(&Machine::KIND).count(),
            object_count: snapshot.items.len(),
        }
    }
}

/// The key Secrets that a snapshot lacks, by cluster.
#[derive(Serialize)]
pub struct MissingKeys(Vec<ClusterSecretNames>);

#[derive(Serialize)]
struct ClusterSecretNames {
    cluster_id: ClusterId,
    secret_names: Vec<String>,
}

impl MissingKeys {
    pub(super) fn from_snapshot(snapshot: &Snapshot, move_hints: &MoveHints) -> Self {
        let clusters = snapshot.find_incomplete_clusters(move_hints).into_iter();
        let entries = clusters.map(|incomplete| ClusterSecretNames {
            cluster_id: ClusterId::new(&incomplete.cluster.namespace, &incomplete.cluster.name),
            secret_names: incomplete.missing_secrets,
        });
        Self(entries.collect())
    }

    /// Returns whether every cluster has all of its key Secrets.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Writes one clause for each cluster, such as `cluster demo has no Secret demo-ca, demo-sa`.
impl fmt::Display for MissingKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses = self.0.iter().map(|entry| {
            let names = entry.secret_names.join(", ");
            format!("cluster {} has no Secret {names}", entry.cluster_id)
        });
        formatter.write_str(&Vec::from_iter(clauses).join("; "))
    }
}
