//! Moves all clusters from one management cluster to another.

use std::cell::Cell;

use anyhow::Result;
use capyard_backup::{Item, Move, Stage, TransferError};
use capyard_findings::{Finding, format_error_chain};
use capyard_kube_client::{KubeClient, ListParams};
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;
use serde::Serialize;

use crate::backup::SnapshotSummary;
use crate::builtins::Builtins;
use crate::error::user_error;
use crate::reporter::{Reporter, StepHandle};
use crate::serialization::serialize_findings;
use crate::takeover::GitOpsSources;

/// A move between two management clusters.
pub struct FleetMove<'a> {
    source: &'a KubeClient,
    destination: &'a KubeClient,
    builtins: &'a Builtins,
    scheme: Scheme,
    move_hints: MoveHints,
    reporter: &'a dyn Reporter,
}

/// The state of the source before a move.
#[derive(Serialize)]
pub enum MoveAssessment {
    /// An earlier move was interrupted, and executing this one continues it.
    InProgress,
    /// The source has no object to move.
    Empty,
    /// A GitOps tool would recreate the objects on the source, and two managers would provision the
    /// same clusters. The move must not be executed.
    GitOpsActive(#[serde(serialize_with = "serialize_findings")] Vec<Finding>),
    /// The preconditions hold for the summarised objects.
    Ready(SnapshotSummary),
}

impl<'a> FleetMove<'a> {
    /// Prepares a move from `source` to `destination`, without sending a request.
    pub fn new(
        source: &'a KubeClient,
        destination: &'a KubeClient,
        builtins: &'a Builtins,
        reporter: &'a dyn Reporter,
    ) -> Self {
        let registry = builtins.build_registry();
        Self {
            source,
            destination,
            builtins,
            scheme: registry.scheme,
            move_hints: registry.move_hints,
            reporter,
        }
    }

    /// Checks the move's preconditions, and writes nothing.
    pub async fn assess(&self) -> Result<MoveAssessment> {
        let ignore_stage = |_| {};
        let mover = self.create_mover(&ignore_stage).await?;
        if mover.is_in_progress().await? {
            return Ok(MoveAssessment::InProgress);
        }
        self.warn_about_local_machines().await;
        let snapshot = mover.check_preconditions().await?;
        if snapshot.items.is_empty() {
            return Ok(MoveAssessment::Empty);
        }
        let findings = GitOpsSources::read(self.source)
            .await?
            .find_active_tools(snapshot.list_clusters().map(Item::as_json));
        Ok(if findings.is_empty() {
            MoveAssessment::Ready(SnapshotSummary::from_snapshot(&snapshot))
        } else {
            MoveAssessment::GitOpsActive(findings)
        })
    }

    /// Runs the move, or continues an interrupted one.
    pub async fn execute(&self) -> Result<()> {
        let progress = StageProgress::new(self.reporter);
        let report_stage = |stage| progress.start_stage(stage);
        let mover = self.create_mover(&report_stage).await?;
        let result = mover.run().await;
        progress.end_step(result.is_ok());
        self.resolve_outcome(result, &mover, progress.is_committed.get())
            .await
    }

    /// Rolls back an interrupted move.
    pub async fn abort(&self) -> Result<()> {
        let progress = StageProgress::new(self.reporter);
        let report_stage = |stage| progress.start_stage(stage);
        let mover = self.create_mover(&report_stage).await?;
        let result = mover.abort().await;
        progress.end_step(result.is_ok());
        self.resolve_outcome(result, &mover, false).await
    }

    async fn create_mover<'m>(&'m self, report_stage: &'m dyn Fn(Stage)) -> Result<Move<'m>> {
        Ok(Move::new(
            self.source,
            self.destination,
            &self.scheme,
            &self.move_hints,
            report_stage,
        )
        .await?)
    }

    async fn warn_about_local_machines(&self) {
        let local_clusters = ListParams::all(self.builtins.local_provider.cluster_kind.clone());
        let result = self.source.list(&local_clusters).await;
        if result.is_ok_and(|list| !list.items.is_empty()) {
            self.reporter.report_message(
                "Local machines stay on their host. Only a manager that runs on that host, outside a pod, can reconcile them.",
            );
        }
    }

    /// Returns the outcome of a move. After a failure, it also reports which management cluster owns
    /// the clusters.
    async fn resolve_outcome(
        &self,
        result: Result<(), TransferError>,
        mover: &Move<'_>,
        is_committed: bool,
    ) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        match mover.is_in_progress().await {
            // The move is complete, and only the response to its last write was lost.
            Ok(false) if is_committed => return Ok(()),
            Ok(false) => self.reporter.report_message(
                "The source still manages its clusters. If the destination has kept paused copies, --abort removes them.",
            ),
            _ if matches!(error, TransferError::Api { .. }) => {
                let fix = "until the move ends, its clusters may be paused; run `capyard move` again, or add --abort to roll back";
                return Err(user_error(format_error_chain(&error), fix));
            }
            _ => {}
        }
        Err(error.into())
    }
}

/// Reports each stage of a move as one step.
struct StageProgress<'a> {
    reporter: &'a dyn Reporter,
    current_step: Cell<Option<Box<dyn StepHandle>>>,
    /// Whether the destination has become the owner of the clusters.
    is_committed: Cell<bool>,
}

impl<'a> StageProgress<'a> {
    fn new(reporter: &'a dyn Reporter) -> Self {
        Self {
            reporter,
            current_step: Cell::default(),
            is_committed: Cell::default(),
        }
    }

    fn start_stage(&self, stage: Stage) {
        self.is_committed
            .set(matches!(stage, Stage::Resuming | Stage::Removing));
        // A rollback means that the previous stage has failed.
        self.end_step(stage != Stage::RollingBack);
        self.current_step
            .set(Some(self.reporter.start_step(get_stage_title(stage))));
    }

    fn end_step(&self, has_succeeded: bool) {
        if let Some(step) = self.current_step.take()
            && has_succeeded
        {
            step.finish();
        }
    }
}

fn get_stage_title(stage: Stage) -> &'static str {
    match stage {
        Stage::Pausing => "Pausing the source",
        Stage::Copying => "Copying",
        Stage::Verifying => "Verifying the copies",
        Stage::Resuming => "Resuming at the destination",
        Stage::Removing => "Removing the source's objects",
        Stage::RollingBack => "Rolling back",
    }
}
