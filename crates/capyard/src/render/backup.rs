//! Renders the results of `backup`, `restore` and `move`.

use capyard_api::Resource;
use capyard_operations::backup::{ClusterDrift, SnapshotSummary};
use capyard_operations::format::format_count;

/// Renders the object counts of a snapshot, such as `1 cluster, 2 machines, 24 objects in all`.
pub(crate) fn render_snapshot_summary(summary: &SnapshotSummary) -> String {
    format!(
        "{}, {}, {} in all",
        format_count(summary.cluster_count, "cluster"),
        format_count(summary.machine_count, "machine"),
        format_count(summary.object_count, "object")
    )
}

/// Returns the lines that describe the changes to `cluster` since its backup.
pub(crate) fn render_drift_lines(cluster: &ClusterDrift) -> Vec<String> {
    let id = &cluster.id;
    let Some(drift) = &cluster.drift else {
        return vec![format!(
            "Cluster {id} is unreachable, so machines created since the backup cannot be detected."
        )];
    };
    let mut lines = Vec::new();
    if !drift.new_nodes.is_empty() {
        lines.push(format!(
                "Cluster {id} has machines that were created since the backup. They keep running, unmanaged:"
            ));
        lines.extend(
            drift
                .new_nodes
                .iter()
                .map(|node| format!("  Node {} {}", node.name(), node.spec.provider_id)),
        );
    }
    if !drift.deleted_machines.is_empty() {
        lines.push(format!(
            "Cluster {id} has lost these Machines since the backup:"
        ));
        lines.extend(
            drift
                .deleted_machines
                .iter()
                .map(|name| format!("  Machine {name}")),
        );
    }
    if !drift.scaled_up_pools.is_empty() {
        lines.push(format!(
                "In cluster {id} these MachinePools have scaled up since the backup, and would scale down again:"
            ));
        lines.extend(
            drift
                .scaled_up_pools
                .iter()
                .map(|name| format!("  MachinePool {name}")),
        );
    }
    lines
}
