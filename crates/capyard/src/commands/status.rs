//! `capyard status`: shows all clusters, or the tree of one.

use std::process::ExitCode;

use anyhow::Result;
use capyard_operations::fleet::{ClusterId, Fleet, FleetWatcher};
use capyard_operations::status::{ClusterTree, TreeNode, build_trees};
use console::Term;
use serde_json::{Value, json};

use crate::home::Home;
use crate::output::{Format, LiveRegion, print_json, print_result};
use crate::remote::RemoteArgs;
use crate::render::{RenderOptions, render_cluster_status, render_fleet_summary};

const NO_CLUSTERS_MESSAGE: &str = "There are no clusters. `capyard up` creates one.";

#[derive(clap::Args)]
pub(crate) struct StatusArgs {
    /// The cluster. Without one, all clusters are listed
    name: Option<String>,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// Update the output on each change. With --format json, print one line for each change
    #[arg(short, long)]
    pub watch: bool,
    /// Show every machine and every blocker, instead of summarising similar ones
    #[arg(short, long)]
    all: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl StatusArgs {
    /// Returns a failure exit code if a cluster is blocked, so that scripts can detect it.
    pub(super) async fn run(self, home: &Home) -> Result<ExitCode> {
        let api = home.connect_management_cluster().await?;
        if self.watch {
            return self
                .watch_fleet(FleetWatcher::start(&api).await?, &home.remote)
                .await;
        }
        let trees = self.select_trees(&Fleet::read(&api).await?)?;
        let is_blocked = trees
            .iter()
            .flat_map(|tree| &tree.blockers)
            .any(|cause| cause.finding.is_error());
        match self.format {
            Format::Human => print_result(self.render_text(trees, &home.remote)),
            Format::Json => print_json(&self.build_json(&trees)),
        }
        Ok(if is_blocked {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }

    async fn watch_fleet(
        &self,
        mut watcher: FleetWatcher,
        remote: &RemoteArgs,
    ) -> Result<ExitCode> {
        let mut region = LiveRegion::new(Term::stdout()).filter(|_| self.format == Format::Human);
        let mut last_json = Value::Null;
        loop {
            let trees = self.select_trees(&watcher.fleet)?;
            let mut json = self.build_json(&trees);
            json["stale"] = watcher.last_error.is_some().into();
            let mut text = self.render_text(trees, remote);
            if let Some(error) = &watcher.last_error {
                text += &format!("\n\nThe management cluster is unreachable: {error}");
            }
            match (&mut region, self.format) {
                (Some(region), _) => region.draw(&text),
                (None, _) if json == last_json => {}
                (None, Format::Human) => print_result(format_args!("{text}\n ")),
                (None, Format::Json) => print_result(&json),
            }
            last_json = json;
            watcher.wait_for_update().await;
        }
    }

    fn select_trees(&self, fleet: &Fleet) -> Result<Vec<ClusterTree>> {
        let cluster_ids = ClusterId::select(
            &fleet.list_cluster_ids(),
            self.name.as_deref(),
            self.namespace.as_deref(),
        )?;
        Ok(build_trees(fleet, &cluster_ids))
    }

    fn render_text(&self, mut trees: Vec<ClusterTree>, remote: &RemoteArgs) -> String {
        // Add the flags before wrapping, so that they count towards the line width.
        for tree in &mut trees {
            add_flags_to_details(&mut tree.root, remote);
            for cause in tree.blockers.iter_mut().chain(&mut tree.warnings) {
                cause.finding.message = remote.add_flags_to_commands(&cause.finding.message);
                cause.finding.help = cause
                    .finding
                    .help
                    .as_deref()
                    .map(|help| remote.add_flags_to_commands(help));
            }
        }
        let options = RenderOptions {
            show_all: self.all,
            ..RenderOptions::for_stdout()
        };
        match (&self.name, trees.as_slice()) {
            (_, []) => remote.add_flags_to_commands(NO_CLUSTERS_MESSAGE),
            (Some(_), [tree]) => render_cluster_status(tree, options),
            _ => render_fleet_summary(&trees, options),
        }
    }

    fn build_json(&self, trees: &[ClusterTree]) -> Value {
        match (&self.name, trees) {
            (Some(_), [tree]) => json!(tree),
            _ => json!({ "clusters": trees }),
        }
    }
}

fn add_flags_to_details(node: &mut TreeNode, remote: &RemoteArgs) {
    node.detail = remote.add_flags_to_commands(&node.detail);
    for child in &mut node.children {
        add_flags_to_details(child, remote);
    }
}
