//! Moves every Cluster API object to another management cluster, like `clusterctl move`.

use std::time::Duration;

use capyard_api::builtin::Namespace;
use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::PAUSED;
use capyard_api::json::iter_items;
use capyard_api::names::{group, label};
use capyard_api::{Machine, Resource};
use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::concurrency::run_concurrently;
use crate::crds::CLUSTERCTL_GROUP;
use crate::error::{Result, TransferError};
use crate::import::ImportPlan;
use crate::item::ensure_none;
use crate::journal::{Journal, Phase};
use crate::pause::{delete_paused_objects, resume_objects};
use crate::{Item, PauseOwner, Snapshot};

/// How long the source's controllers have to acknowledge the pause.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(120);

/// The step that a move is starting, for progress output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Pausing the objects on the source.
    Pausing,
    /// Creating paused copies on the destination.
    Copying,
    /// Comparing the copies with the source.
    Verifying,
    /// Resuming the copies on the destination.
    Resuming,
    /// Deleting the objects from the source.
    Removing,
    /// Resuming the source and deleting the copies, after a failure or for `--abort`.
    RollingBack,
}

/// A resumable move between two management clusters.
pub struct Move<'a> {
    source: &'a KubeClient,
    destination: &'a KubeClient,
    scheme: &'a Scheme,
    move_hints: &'a MoveHints,
    pause_owner: PauseOwner,
    report_stage: &'a dyn Fn(Stage),
}

impl<'a> Move<'a> {
    /// Contacts only `source`, so that a move to an unreachable destination can be aborted.
    /// `report_stage` is called at the start of each [`Stage`].
    pub async fn new(
        source: &'a KubeClient,
        destination: &'a KubeClient,
        scheme: &'a Scheme,
        move_hints: &'a MoveHints,
        report_stage: &'a dyn Fn(Stage),
    ) -> Result<Self> {
        Ok(Self {
            source,
            destination,
            scheme,
            move_hints,
            pause_owner: PauseOwner::Move(get_cluster_id(source, "source").await?),
            report_stage,
        })
    }

    /// Whether the source has the journal of an unfinished move.
    pub async fn is_in_progress(&self) -> Result<bool> {
        Ok(Journal::read(self.source).await?.is_some())
    }

    /// Checks the move's preconditions without writing, and returns the objects that would move.
    pub async fn check_preconditions(&self) -> Result<Snapshot> {
        if self.pause_owner
            == PauseOwner::Move(get_cluster_id(self.destination, "destination").await?)
        {
            return Err(TransferError::SameCluster);
        }
        let snapshot = Snapshot::capture(self.source, self.move_hints).await?;
        self.plan_import(&snapshot).await?;
        Ok(snapshot)
    }

    async fn plan_import<'s>(&'s self, snapshot: &'s Snapshot) -> Result<ImportPlan<'s>> {
        let is_incoming = |item: &&Item| match PauseOwner::from_item(item) {
            Some(owner @ PauseOwner::Move(_)) => owner != self.pause_owner,
            _ => false,
        };
        ensure_none(
            snapshot.items.iter().filter(is_incoming),
            TransferError::IncomingMove,
        )?;
        let is_external_controller = |owner: &Value| {
            owner["controller"] == true
                && !snapshot.items.iter().any(|item| owner["uid"] == item.uid())
        };
        ensure_none(
            snapshot.list_clusters().filter(|cluster| {
                cluster
                    .owner_references()
                    .iter()
                    .any(is_external_controller)
            }),
            TransferError::ExternallyOwned,
        )?;
        check_converged(snapshot)?;
        let plan = ImportPlan::compare_with_destination(
            self.destination,
            snapshot,
            self.scheme,
            self.pause_owner.clone(),
        )
        .await?;
        plan.reject_existing_clusters()?;
        Ok(plan)
    }

    /// Starts or resumes the move. A failure before the commit rolls it back.
    pub async fn run(&self) -> Result<()> {
        let destination = get_cluster_id(self.destination, "destination").await?;
        let journal = match Journal::read(self.source).await? {
            Some(journal)
                if journal.phase != Phase::Aborting && journal.destination != destination =>
            {
                return Err(TransferError::OtherDestination);
            }
            Some(journal) if journal.phase != Phase::Aborting => {
                journal.set_phase(self.source, journal.phase).await?
            }
            aborted_journal => {
                if aborted_journal.is_some() {
                    self.abort().await?;
                }
                self.check_preconditions().await?;
                Journal::create(self.source, &destination, Phase::Copying).await?
            }
        };
        if journal.phase == Phase::Copying
            && let Err(error) = self.copy_and_commit(&journal).await
        {
            // If the rollback fails too, the journal remains and records the unfinished move.
            let _ = self.abort().await;
            return Err(error);
        }
        (self.report_stage)(Stage::Resuming);
        resume_objects(
            self.destination,
            &self.list_paused_items(&Snapshot::capture(self.destination, self.move_hints).await?),
        )
        .await?;
        (self.report_stage)(Stage::Removing);
        let source_snapshot = Snapshot::capture(self.source, self.move_hints).await?;
        let (deletable_items, user_managed_items): (Vec<_>, Vec<_>) = self
            .list_paused_items(&source_snapshot)
            .into_iter()
            .partition(|item| !is_user_managed(item));
        delete_paused_objects(self.source, &deletable_items).await?;
        resume_objects(self.source, &user_managed_items).await?;
        journal.delete(self.source).await
    }

    /// Resumes the objects on the source and deletes their copies. The source is resumed even if
    /// the destination is unreachable, because the copies stay paused.
    pub async fn abort(&self) -> Result<()> {
        let destination = get_cluster_id(self.destination, "destination").await.ok();
        let journal = match Journal::read(self.source).await? {
            Some(journal) if journal.phase == Phase::Committed => {
                return Err(TransferError::Committed);
            }
            Some(journal)
                if journal.phase == Phase::Copying
                    && destination
                        .as_ref()
                        .is_some_and(|id| *id != journal.destination) =>
            {
                return Err(TransferError::OtherDestination);
            }
            Some(journal) => journal.set_phase(self.source, Phase::Aborting).await?,
            None => {
                Journal::create(
                    self.source,
                    &destination.unwrap_or_default(),
                    Phase::Aborting,
                )
                .await?
            }
        };
        (self.report_stage)(Stage::RollingBack);
        resume_objects(
            self.source,
            &self.list_paused_items(&Snapshot::capture(self.source, self.move_hints).await?),
        )
        .await?;
        let cleanup_result = self.clear_destination().await;
        journal.delete(self.source).await.and(cleanup_result)
    }

    async fn copy_and_commit(&self, journal: &Journal) -> Result<()> {
        (self.report_stage)(Stage::Pausing);
        let snapshot = self.pause_source().await?;
        (self.report_stage)(Stage::Copying);
        // An earlier attempt's copies may be out of date.
        self.clear_destination().await?;
        self.plan_import(&snapshot)
            .await?
            .create_objects(self.move_hints)
            .await?;
        (self.report_stage)(Stage::Verifying);
        let verified_plan = ImportPlan::compare_with_destination(
            self.destination,
            &snapshot,
            self.scheme,
            self.pause_owner.clone(),
        )
        .await?;
        ensure_none(verified_plan.list_altered(), TransferError::NotStored)?;
        let current_snapshot = Snapshot::capture(self.source, self.move_hints).await?;
        ensure_none(
            current_snapshot
                .list_changed_items(&snapshot)
                .chain(snapshot.list_changed_items(&current_snapshot)),
            TransferError::ChangedDuringMove,
        )?;
        journal
            .set_phase(self.source, Phase::Committed)
            .await
            .map(drop)
    }

    /// Pauses every object on the source, and returns a snapshot in which all are paused.
    ///
    /// Other objects are annotated only after their Clusters acknowledge the pause, because a
    /// running controller would propagate the annotations.
    async fn pause_source(&self) -> Result<Snapshot> {
        let deadline = Instant::now() + PAUSE_TIMEOUT;
        loop {
            let snapshot = Snapshot::capture(self.source, self.move_hints).await?;
            let unpaused_items = Vec::from_iter(
                snapshot
                    .items
                    .iter()
                    .filter(|item| !self.pause_owner.has_paused(item)),
            );
            let pending_items =
                Vec::from_iter(snapshot.items.iter().filter(|item| is_pause_pending(item)));
            let unpaused_clusters = Vec::from_iter(
                unpaused_items
                    .iter()
                    .copied()
                    .filter(|item| item.is_cluster()),
            );
            if unpaused_items.is_empty() && pending_items.is_empty() {
                return Ok(snapshot);
            } else if Instant::now() > deadline {
                let blocking_items = if pending_items.is_empty() {
                    unpaused_items
                } else {
                    pending_items
                };
                return Err(TransferError::NotPaused(format_name_list(
                    blocking_items.into_iter().map(Item::display_name),
                )));
            }
            let are_clusters_paused =
                unpaused_clusters.is_empty() && !pending_items.iter().any(|item| item.is_cluster());
            let items_to_pause = if are_clusters_paused {
                unpaused_items
            } else {
                unpaused_clusters
            };
            let pause_item = async |item: &Item| {
                item.apply_patch(
                    self.source,
                    &self.pause_owner.build_pause_patch(item, self.move_hints),
                )
                .await
            };
            run_concurrently(items_to_pause.into_iter().map(pause_item)).await?;
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn clear_destination(&self) -> Result<()> {
        delete_paused_objects(
            self.destination,
            &self.list_paused_items(&Snapshot::capture(self.destination, self.move_hints).await?),
        )
        .await
    }

    fn list_paused_items<'s>(&self, snapshot: &'s Snapshot) -> Vec<&'s Item> {
        snapshot
            .items
            .iter()
            .filter(|item| self.pause_owner.has_paused(item))
            .collect()
    }
}

/// Returns the UID of `kube-system`, which identifies a management cluster at any address.
/// `cluster_role` is `source` or `destination`, for the error.
async fn get_cluster_id(api: &KubeClient, cluster_role: &str) -> Result<String> {
    let namespace = api.get_as::<Namespace>("", "kube-system").await;
    Ok(namespace
        .map_err(TransferError::from_api(format!("reach the {cluster_role}")))?
        .unwrap_or_default()
        .metadata
        .uid)
}

/// Fails while an object is being deleted or a Machine has no Node. A request to its provider may
/// be in flight, and a pause does not cancel that.
fn check_converged(snapshot: &Snapshot) -> Result<()> {
    for item in &snapshot.items {
        if item.is_deleting() {
            return Err(TransferError::NotConverged(format!(
                "{} is being deleted",
                item.display_name()
            )));
        }
        if item.is_kind(&Machine::KIND) && item.object["status"]["nodeRef"].is_null() {
            return Err(TransferError::NotConverged(format!(
                "{} has no Node yet",
                item.display_name()
            )));
        }
    }
    Ok(())
}

/// Whether a core or control-plane object still reports `Paused=False`, or a provider has set
/// clusterctl's `block-move` annotation.
fn is_pause_pending(item: &Item) -> bool {
    let status = &item.object["status"];
    let mut conditions =
        iter_items(&status["conditions"]).chain(iter_items(&status["v1beta2"]["conditions"]));
    let must_acknowledge = [group::CORE, group::CONTROL_PLANE].contains(&&*item.target.kind.group);
    (must_acknowledge
        && conditions
            .any(|condition| condition["type"] == PAUSED && condition["status"] == "False"))
        || item
            .get_annotation(&format!("{CLUSTERCTL_GROUP}/block-move"))
            .is_some()
}

/// Whether `item` is a Secret or a ConfigMap without a cluster label or finalizers. Other consumers
/// may read it, so it stays on the source unless it is garbage-collected with its owners.
fn is_user_managed(item: &Item) -> bool {
    item.is_secret_or_config_map()
        && item.get_label(label::CLUSTER_NAME).is_none()
        && item.get_metadata_field("finalizers").is_null()
}
