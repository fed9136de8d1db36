//! `capyard down`: deletes clusters after confirmation.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use capyard_api::Resource;
use capyard_api::contract::ContractObject;
use capyard_findings::to_printable;
use capyard_operations::delete::{
    Deletion, RetainedResources, are_clusters_deleted, find_remaining_orphans,
    find_retained_resources, wait_and_abandon_objects, wait_for_secret_deletion,
};
use capyard_operations::fleet::{ClusterId, Fleet};
use capyard_operations::format::{format_count, format_duration};
use capyard_operations::status::build_trees;
use capyard_operations::usage_error;
use capyard_operations::wait::parse_timeout;

use super::wait::wait_until;
use crate::home::Home;
use crate::output::{
    format_table, is_interactive, print_message, print_result, prompt_line, prompt_yes_no,
};
use crate::render::{RenderOptions, render_trees};
use crate::reporter::StderrReporter;
use crate::{builtin, root_helper};

const NO_CLUSTERS_MESSAGE: &str = "There is no cluster to delete.";

#[derive(clap::Args)]
pub(crate) struct DownArgs {
    /// The clusters to delete
    #[arg(
        value_name = "NAME",
        required_unless_present = "all",
        conflicts_with = "all"
    )]
    names: Vec<String>,
    /// Delete every cluster of the management cluster, or of --namespace
    #[arg(long)]
    all: bool,
    /// Search only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// How long to wait. The deletion continues afterwards
    #[arg(long, default_value = "30m", value_parser = parse_timeout)]
    timeout: Duration,
    /// Remove the finalizers of objects that make no progress for a minute. Their instances and
    /// other resources remain
    #[arg(long)]
    abandon: bool,
    /// Do not prompt for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl DownArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        if !home.has_management_cluster() {
            self.select_clusters(&[])?;
            print_result(NO_CLUSTERS_MESSAGE);
            return Ok(());
        }
        let api = home.ensure_management_cluster().await?;
        let fleet = Fleet::read(&api).await?;
        let cluster_ids = self.select_clusters(&fleet.list_cluster_ids())?;
        if cluster_ids.is_empty() {
            print_result(NO_CLUSTERS_MESSAGE);
            return Ok(());
        }
        let builtins = builtin::create_builtins(home, None);
        let is_embedded = !home.remote.is_set();
        let deletion = Deletion::prepare(&builtins, &fleet, &cluster_ids, is_embedded)?;
        let retained_resources =
            find_retained_resources(&api, &builtins.build_registry(), &fleet, &cluster_ids).await;
        print_preview(home, &fleet, &cluster_ids, &deletion).await?;
        if !self.yes {
            confirm_deletion(&cluster_ids, &deletion, &retained_resources)?;
        }

        let started_at = Instant::now();
        let needs_helper = is_embedded && !deletion.local_cluster_ids.is_empty();
        let helper_result = if needs_helper {
            Some(root_helper::ensure_helper_running(false).await)
        } else {
            None
        };
        let _helper = if self.abandon {
            helper_result.and_then(Result::ok)
        } else {
            helper_result.transpose()?
        };
        if self.abandon {
            deletion.start(&api, None).await?;
            wait_and_abandon_objects(
                &api,
                &cluster_ids,
                self.timeout,
                &StderrReporter,
                |objects| self.confirm_abandonment(objects),
            )
            .await?;
        } else {
            deletion.start(&api, Some(self.timeout)).await?;
            wait_until(&api, &cluster_ids, self.timeout, |fleet, _| {
                are_clusters_deleted(fleet, &cluster_ids)
            })
            .await?;
        }
        wait_for_secret_deletion(&api, &cluster_ids).await?;

        let subject = match cluster_ids.as_slice() {
            [id] => format!("cluster {id}"),
            _ => format_count(cluster_ids.len(), "cluster"),
        };
        print_result(format_args!(
            "Deleted {subject}, in {}.",
            format_duration(started_at.elapsed())
        ));
        for resources in &retained_resources {
            print_result(format_retained_resources(resources));
        }
        for (id, orphans) in find_remaining_orphans(&Fleet::read(&api).await?, &cluster_ids) {
            let list = format_object_list(&orphans);
            print_result(format_args!(
                "These objects reference cluster {id} and have no owner, so they remain. Delete them with kubectl:{list}"
            ));
        }
        if is_embedded && cluster_ids.len() == fleet.list_cluster_ids().len() {
            print_result(
                "No clusters remain. `capyard plane stop` stops the management cluster too.",
            );
        }
        Ok(())
    }

    fn select_clusters(&self, known_ids: &[ClusterId]) -> Result<Vec<ClusterId>> {
        let namespace = self.namespace.as_deref();
        if self.all {
            return ClusterId::select(known_ids, None, namespace);
        }
        let mut cluster_ids = self
            .names
            .iter()
            .map(|name| ClusterId::resolve(known_ids, name, namespace))
            .collect::<Result<Vec<_>>>()?;
        cluster_ids.sort();
        cluster_ids.dedup();
        Ok(cluster_ids)
    }

    /// Lists the stalled `objects`, and fails unless the user confirms the removal of their
    /// finalizers.
    fn confirm_abandonment(&self, objects: &[&ContractObject]) -> Result<()> {
        let build_row = |object: &&ContractObject| {
            let mut identifiers = Vec::from_iter(object.provider_id().map(String::from));
            identifiers.extend(
                object
                    .endpoint()
                    .map(|endpoint| format!("{}:{}", endpoint.host, endpoint.port)),
            );
            identifiers.extend(object.addresses().into_iter().map(|entry| entry.address));
            let finalizers = format!("finalizers: {}", object.metadata.finalizers.join(", "));
            [
                format!("  {}", object.display_name()),
                identifiers.join(" "),
                finalizers,
            ]
            .map(|cell| to_printable(&cell))
        };
        print_message(format_args!(
            "\nThe deletion of these objects is stalled. If you abandon them, you must delete their resources yourself:\n{}",
            format_table(objects.iter().map(build_row))
        ));
        if !self.yes && !prompt_yes_no("Abandon them?")? {
            bail!(
                "no further objects were abandoned; the manager keeps trying to delete the remaining objects"
            );
        }
        Ok(())
    }
}

async fn print_preview(
    home: &Home,
    fleet: &Fleet,
    cluster_ids: &[ClusterId],
    deletion: &Deletion<'_>,
) -> Result<()> {
    let location = if home.remote.is_set() {
        home.remote.connect().await?.location.to_string()
    } else {
        format!("the management cluster in {}", home.directory.display())
    };
    let trees = render_trees(
        &build_trees(fleet, cluster_ids),
        RenderOptions::for_stderr(),
    );
    print_message(format_args!(
        "This command deletes the following from {location}, including all data:\n\n{trees}\n"
    ));
    if !deletion.orphaned_machines.is_empty() {
        let list = format_object_list(&deletion.orphaned_machines);
        print_message(format_args!(
            "This command also deletes these machines, which have the cluster's label and no owner:{list}\n"
        ));
    }
    Ok(())
}

/// Requires the user to type the name of each cluster that is not local, and to confirm the local
/// ones once.
fn confirm_deletion(
    cluster_ids: &[ClusterId],
    deletion: &Deletion,
    retained_resources: &[RetainedResources],
) -> Result<()> {
    if !is_interactive() {
        return Err(usage_error(
            "there is no terminal for confirmation, so nothing was deleted",
            "add --yes",
        ));
    }
    for resources in retained_resources {
        print_message(format_args!("{}\n", format_retained_resources(resources)));
    }
    for id in cluster_ids
        .iter()
        .filter(|id| !deletion.local_cluster_ids.contains(id))
    {
        if prompt_line(&format!("Type {} to delete it:", id.name))? != id.name {
            bail!("the input does not match the cluster's name, so nothing was deleted");
        }
    }
    if !deletion.local_cluster_ids.is_empty()
        && !prompt_yes_no(&format!(
            "Delete {}?",
            format_count(cluster_ids.len(), "cluster")
        ))?
    {
        bail!("nothing was deleted");
    }
    Ok(())
}

fn format_retained_resources(resources: &RetainedResources) -> String {
    let id = &resources.cluster_id;
    to_printable(&match &resources.descriptions {
        Ok(descriptions) => {
            let list = descriptions.join("\n  ");
            format!(
                "These resources of cluster {id} are not managed by capyard. They remain, and are billed until you delete them:\n  {list}"
            )
        }
        Err(cause) => {
            format!(
                "Check for volumes and load balancers that cluster {id} does not delete: {cause}."
            )
        }
    })
}

/// Formats each of `objects` as an indented line that starts with a newline.
fn format_object_list(objects: &[&ContractObject]) -> String {
    let format_line = |object: &&ContractObject| {
        let provider_id = object
            .provider_id()
            .map(|id| format!(" ({id})"))
            .unwrap_or_default();
        to_printable(&format!("\n  {}{provider_id}", object.display_name()))
    };
    objects.iter().map(format_line).collect()
}
