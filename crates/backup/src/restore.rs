//! Restores a backup's objects into a management cluster.

use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;

use crate::error::Result;
use crate::import::ImportPlan;
use crate::pause::resume_objects;
use crate::{Item, PauseOwner, Snapshot};

/// A restore whose objects all exist, and whose Clusters and hardware are still paused.
pub struct Restore<'a> {
    api: &'a KubeClient,
    /// The number of objects that were absent and have been created.
    pub created_count: usize,
    /// The objects whose content the API server has pruned or modified.
    pub altered_items: Vec<&'a Item>,
    /// The paused Clusters.
    pub clusters: Vec<Item>,
    /// The paused hardware objects that have a `spec.consumerRef`.
    pub used_hardware: Vec<Item>,
    /// The paused hardware objects that were unused at the time of the backup. Any cluster may have
    /// provisioned a machine on one since.
    pub free_hardware: Vec<Item>,
}

impl<'a> Restore<'a> {
    /// Creates the absent objects of `snapshot`, and resumes all but Clusters and hardware. It
    /// never overwrites an object: a conflict fails before the first write.
    pub async fn import_snapshot(
        api: &'a KubeClient,
        snapshot: &'a Snapshot,
        scheme: &Scheme,
        move_hints: &MoveHints,
    ) -> Result<Self> {
        let mut plan = ImportPlan::compare_with_destination(
            api,
            snapshot,
            scheme,
            PauseOwner::Restore(snapshot.taken_at),
        )
        .await?;
        let created_count = plan.count_missing();
        plan.create_objects(move_hints).await?;
        let mut restore = Self {
            api,
            created_count,
            altered_items: plan.list_altered().collect(),
            clusters: Vec::new(),
            used_hardware: Vec::new(),
            free_hardware: Vec::new(),
        };
        let mut resumable_items = Vec::new();
        for (_, copy) in plan.list_paused() {
            if copy.is_cluster() {
                restore.clusters.push(copy.clone());
            } else if !copy.is_hardware(move_hints) {
                resumable_items.push(copy);
            } else if copy.object["spec"]["consumerRef"].is_object() {
                restore.used_hardware.push(copy.clone());
            } else {
                restore.free_hardware.push(copy.clone());
            }
        }
        resume_objects(api, &resumable_items).await?;
        Ok(restore)
    }

    /// Resumes `items`, which are among this restore's Clusters and hardware. An object that was
    /// paused when the backup was taken stays paused.
    pub async fn resume_objects(&self, items: &[&Item]) -> Result<()> {
        resume_objects(self.api, items).await
    }
}
