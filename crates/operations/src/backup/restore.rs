//! Imports a backup into a management cluster, with its clusters and hosts paused.

use anyhow::Result;
use capyard_backup::{Item, Restore, Snapshot};
use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;
use serde::Serialize;

use super::resume::ResumePlan;
use super::summary::MissingKeys;

/// A backup whose objects all exist in the management cluster.
pub struct RestoreOperation<'a> {
    pub report: ImportReport,
    api: &'a KubeClient,
    snapshot: &'a Snapshot,
    restore: Restore<'a>,
}

/// The result of importing a backup.
#[derive(Serialize)]
pub struct ImportReport {
    /// The number of objects that were absent and have been created.
    pub created_count: usize,
    pub missing_keys: MissingKeys,
    /// The display names of the stored objects that differ from the backup. Empty if no object was
    /// created.
    pub altered_objects: Vec<String>,
}

impl<'a> RestoreOperation<'a> {
    /// Creates the absent objects of `snapshot`.
    pub async fn import_snapshot(
        api: &'a KubeClient,
        snapshot: &'a Snapshot,
        scheme: &Scheme,
        move_hints: &MoveHints,
    ) -> Result<Self> {
        let restore = Restore::import_snapshot(api, snapshot, scheme, move_hints).await?;
        let altered_items = restore.altered_items.iter().copied();
        let report = ImportReport {
            created_count: restore.created_count,
            missing_keys: MissingKeys::from_snapshot(snapshot, move_hints),
            altered_objects: altered_items
                .filter(|_| restore.created_count > 0)
                .map(Item::display_name)
                .collect(),
        };
        Ok(Self {
            report,
            api,
            snapshot,
            restore,
        })
    }

    /// Compares each cluster with the backup, and selects the objects that are safe to resume.
    /// `hosts_are_free` asserts that no host which was unused in the backup runs a machine now.
    pub async fn plan_resume(&self, hosts_are_free: bool) -> ResumePlan<'_> {
        ResumePlan::compute(self.api, self.snapshot, &self.restore, hosts_are_free).await
    }
}
