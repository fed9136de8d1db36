//! `capyard up`: applies manifests, and waits until their clusters are ready.

mod local_host;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use capyard_findings::Finding;
use capyard_kube_client::KubeClient;
use capyard_kube_client::codes::NAME_UNRESOLVED;
use capyard_operations::apply::{Batch, DryRunResult, verify_changed_secrets};
use capyard_operations::convergence::{
    are_clusters_converged, find_affected_clusters, verify_after_wait, wait_for_derived_clusters,
};
use capyard_operations::fleet::{ClusterId, Fleet};
use capyard_operations::format::{format_count, format_duration};
use capyard_operations::plan::{Plan, compute_plan, prune_objects, prune_templates};
use capyard_operations::status::{ClusterTree, build_trees};
use capyard_operations::wait::{get_default_timeout, parse_timeout};
use capyard_operations::{usage_error, user_error};

use self::local_host::{LocalHost, needs_local_host};
use super::apply_args::ApplyArgs;
use super::wait::wait_until;
use crate::builtin;
use crate::home::Home;
use crate::output::{is_interactive, print_findings, print_message, print_result, prompt_yes_no};
use crate::render::{RenderOptions, render_causes, render_plan, render_stale_objects};
use crate::reporter::StderrReporter;

#[derive(clap::Args)]
pub(crate) struct UpArgs {
    #[command(flatten)]
    apply_args: ApplyArgs,
    /// How long to wait. Reconciliation continues afterwards [default: 30m, and 4h on bare metal]
    #[arg(long, value_parser = parse_timeout)]
    timeout: Option<Duration>,
    /// Do not prompt for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl UpArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let started_at = Instant::now();
        let mut request = self.apply_args.load_request(home)?;
        let offline_findings = request.validate_offline();
        if offline_findings.iter().any(Finding::is_error) || request.list_documents().is_empty() {
            report_findings(&offline_findings)?;
            return Err(user_error(
                "the input files contain no objects to apply",
                "pass a manifest with -f, or omit -f for a demo cluster",
            ));
        }
        let mut local_host = None;
        if request.list_documents().into_iter().any(needs_local_host) {
            local_host =
                Some(LocalHost::prepare(home, &request.list_documents(), !self.yes).await?);
        }

        let api = home.ensure_management_cluster().await?;
        let builtins = builtin::create_builtins(home, None);
        let registry = builtins.build_registry();
        let scheme = request.scheme.clone();
        let DryRunResult { batch, findings } = request.dry_run(&api).await?;
        report_findings(&findings)?;
        report_credential_findings(&verify_changed_secrets(&api, &registry, &batch).await?)?;
        let plan = compute_plan(
            Some(&api),
            &builtins,
            scheme,
            &batch,
            self.apply_args.prune,
            &StderrReporter,
        )
        .await?;
        let change_count = batch
            .objects
            .iter()
            .filter(|object| object.is_changed())
            .count()
            + plan.list_pruned_objects().len();
        if change_count == 0 {
            print_message(format_args!(
                "Nothing to change in {}",
                format_count(batch.objects.len(), "object")
            ));
        } else {
            print_message(format_args!(
                "{}\n",
                render_plan(&plan, RenderOptions::for_stderr())
            ));
            plan.check_blockers("nothing was applied")?;
            self.confirm_plan(&plan)?;
        }
        if let Some(text) = render_stale_objects(&plan) {
            print_message(text);
        }
        // The local kinds may be missing from the manifests and already stored, for example in a
        // ClusterClass.
        if local_host.is_none()
            && !home.remote.is_set()
            && plan.sections.iter().any(|section| section.is_local)
        {
            let documents: Vec<_> = batch.objects.iter().map(|object| object.document).collect();
            local_host = Some(LocalHost::prepare(home, &documents, !self.yes).await?);
        }
        batch
            .apply(&api, &StderrReporter, prune_objects(&api, &plan))
            .await?;
        if change_count > 0 {
            print_message(format_args!(
                "Applied {}",
                format_count(change_count, "change")
            ));
        }

        wait_for_derived_clusters(&api, &builtins.cluster_source, &batch).await?;
        let fleet = Fleet::read(&api).await?;
        let cluster_ids = find_affected_clusters(&batch, &plan, &fleet);
        let timeout = self
            .timeout
            .unwrap_or_else(|| get_default_timeout(&registry, &fleet, &cluster_ids));
        let trees =
            wait_for_convergence(&api, &batch, &cluster_ids, timeout, local_host.as_ref()).await?;
        prune_templates(&api, &plan, &StderrReporter).await?;
        for tree in trees.iter().filter(|tree| !tree.warnings.is_empty()) {
            print_message(format_args!(
                "\n{}",
                render_causes(&tree.warnings, RenderOptions::for_stderr())
            ));
        }
        report_result(
            &cluster_ids,
            &trees,
            started_at.elapsed(),
            &home.remote.format_flags(),
        )
    }

    /// Prompts if `plan` deletes machines. Without a terminal, only local machines may be deleted
    /// without `--yes`.
    fn confirm_plan(&self, plan: &Plan) -> Result<()> {
        let destructive_sections: Vec<_> = plan
            .sections
            .iter()
            .filter(|section| section.is_destructive())
            .collect();
        if destructive_sections.is_empty() || self.yes {
            return Ok(());
        }
        if is_interactive() {
            if !prompt_yes_no("This deletes machines and their data. Continue?")? {
                bail!("nothing was applied");
            }
        } else if !destructive_sections.iter().all(|section| section.is_local) {
            let cause = "machines would be deleted, and there is no terminal for confirmation, so nothing was applied";
            return Err(usage_error(cause, "add --yes"));
        }
        Ok(())
    }
}

/// Waits until each of `cluster_ids` is paused or has converged, and returns their trees. Fails if
/// another run has overwritten `batch` in the meantime.
async fn wait_for_convergence(
    api: &KubeClient,
    batch: &Batch<'_>,
    cluster_ids: &[ClusterId],
    timeout: Duration,
    local_host: Option<&LocalHost>,
) -> Result<Vec<ClusterTree>> {
    let has_stopped_machine =
        |tree: &ClusterTree| local_host.is_some_and(|host| host.has_stopped_machine(tree));
    let result = wait_until(api, cluster_ids, timeout, |fleet, trees| {
        are_clusters_converged(fleet, trees, batch, has_stopped_machine)
    })
    .await;
    let fleet = verify_after_wait(api, batch, result).await?;
    Ok(build_trees(&fleet, cluster_ids))
}

/// Prints `findings`, and fails if any is an error.
fn report_findings(findings: &[Finding]) -> Result<()> {
    print_findings(findings);
    let error_count = findings.iter().filter(|finding| finding.is_error()).count();
    if error_count == 0 {
        return Ok(());
    }
    Err(user_error(
        format!(
            "{}, so nothing was applied",
            format_count(error_count, "error")
        ),
        "correct the input files, and run the command again",
    ))
}

/// Prints `findings`, and fails if there is any.
fn report_credential_findings(findings: &[Finding]) -> Result<()> {
    if findings.is_empty() {
        return Ok(());
    }
    print_findings(findings);
    Err(user_error(
        "the new credentials failed verification, so nothing was applied and the stored Secret is unchanged",
        "correct the credentials in the environment or the files, and run the command again",
    ))
}

/// Prints the outcome and the next commands. Fails if one of `cluster_ids` has no Cluster.
fn report_result(
    cluster_ids: &[ClusterId],
    trees: &[ClusterTree],
    elapsed: Duration,
    flags: &str,
) -> Result<()> {
    if let Some(id) = cluster_ids
        .iter()
        .find(|id| trees.iter().all(|tree| tree.id != **id))
    {
        return Err(user_error(
            format!("there is no cluster {id}, which these objects belong to"),
            "add the Cluster object to the input files",
        ));
    }
    for tree in trees.iter().filter(|tree| tree.is_paused()) {
        print_result(format_args!(
            "Cluster {} is paused, so its changes wait until it is resumed.",
            tree.id
        ));
    }
    let ready_trees: Vec<_> = trees.iter().filter(|tree| tree.is_ready()).collect();
    let Some(ClusterTree { id, warnings, .. }) = ready_trees.first() else {
        return Ok(());
    };
    let name = &id.name;
    let address_flag = if warnings
        .iter()
        .any(|cause| cause.finding.code == NAME_UNRESOLVED)
    {
        " --by-address"
    } else {
        ""
    };
    let (subject, example) = match ready_trees.len() {
        1 => (format!("Cluster {id} is"), "it".into()),
        count => (format!("{count} clusters are"), id.to_string()),
    };
    print_result(format_args!(
        "\n{subject} ready, after {}. To use {example}:\n\n  \
         (umask 077; capyard kubeconfig {id}{address_flag}{flags} > {name}.kubeconfig)\n  \
         kubectl --kubeconfig {name}.kubeconfig get nodes\n\n\
         `capyard status {id}{flags}` shows it, and `capyard down {id}{flags}` deletes it.",
        format_duration(elapsed)
    ));
    Ok(())
}
