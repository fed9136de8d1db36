//! `capyard move`: moves all clusters to another management cluster.

use std::path::PathBuf;

use anyhow::Result;
use capyard_operations::move_fleet::{FleetMove, MoveAssessment};
use capyard_operations::{ClusterLocation, Connection, user_error};

use crate::builtin;
use crate::home::Home;
use crate::output::{print_findings, print_message, print_result, require_confirmation};
use crate::remote::RemoteArgs;
use crate::render::render_snapshot_summary;
use crate::reporter::StderrReporter;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).multiple(true))]
pub(crate) struct MoveArgs {
    /// Move to the cluster in this kubeconfig, where capyard is installed. It may be one of the
    /// moved clusters
    #[arg(long, value_name = "FILE", group = "destination")]
    to_kubeconfig: Option<PathBuf>,
    /// The destination's context, from --to-kubeconfig or else from the default kubeconfig
    #[arg(long, value_name = "CONTEXT", group = "destination")]
    to_context: Option<String>,
    /// Move to the embedded management cluster, from the cluster that --kubeconfig or --context
    /// selects
    #[arg(long, group = "destination", conflicts_with_all = ["to_kubeconfig", "to_context"])]
    to_plane: bool,
    /// Show what would move and what blocks the move, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Roll back a move that was interrupted
    #[arg(long, conflicts_with = "dry_run")]
    abort: bool,
    /// Do not prompt for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl MoveArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let destination_args = RemoteArgs::new(self.to_kubeconfig.clone(), self.to_context.clone());
        let source = if home.remote.is_set() {
            home.remote.connect_and_verify_credentials().await?
        } else {
            Connection {
                api: home.connect_embedded_cluster().await?,
                location: ClusterLocation::Embedded,
            }
        };
        let destination = if self.to_plane {
            let api = if self.dry_run {
                home.connect_embedded_cluster().await?
            } else {
                home.start_embedded_cluster().await?
            };
            Connection {
                api,
                location: ClusterLocation::Embedded,
            }
        } else {
            destination_args.connect().await?
        };
        let builtins = builtin::create_builtins(home, None);
        let fleet_move = FleetMove::new(&source.api, &destination.api, &builtins, &StderrReporter);
        let source_location = &source.location;
        let destination_location = &destination.location;
        if self.abort {
            fleet_move.abort().await?;
            print_result(format_args!(
                "No move from {source_location} is in progress, and {destination_location} has no copies of its objects."
            ));
            return Ok(());
        }
        match fleet_move.assess().await? {
            MoveAssessment::InProgress => print_message(format_args!(
                "A move from {source_location} is not finished."
            )),
            MoveAssessment::Empty => {
                print_result(format_args!(
                    "There is nothing to move in {source_location}."
                ));
                return Ok(());
            }
            MoveAssessment::GitOpsActive(findings) => {
                print_findings(&findings);
                return Err(user_error(
                    "a GitOps tool still applies to the source, so nothing was moved",
                    "suspend the GitOps tool's reconciliation, and run `capyard move` again",
                ));
            }
            MoveAssessment::Ready(summary) => {
                print_result(format_args!(
                    "From {source_location} to {destination_location}: {}.",
                    render_snapshot_summary(&summary)
                ));
                if !self.yes && !self.dry_run {
                    require_confirmation("Move these objects?", "moved")?;
                }
            }
        }
        if self.dry_run {
            print_result("Nothing was written.");
            return Ok(());
        }
        fleet_move.execute().await?;
        print_result(format_args!(
            "Moved. `capyard status{}` shows the fleet.",
            destination_args.format_flags()
        ));
        Ok(())
    }
}
