//! Waits until clusters reach a state, and reports their status trees in the meantime.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_kube_client::KubeClient;
use capyard_runtime::Registry;
use jiff::SignedDuration;

use crate::error::user_error;
use crate::fleet::{ClusterId, Fleet, FleetWatcher};
use crate::format::format_duration;
use crate::reporter::Reporter;
use crate::status::{ClusterTree, TreeNode, build_trees};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A terminal blocker ends the wait after this duration. The next reconcile may clear a newer one.
const BLOCKER_TIMEOUT: Duration = Duration::from_secs(10);
/// The maximum number of wait reasons in a timeout error.
const MAX_REASON_COUNT: usize = 20;

/// The fix for a wait that has timed out or was interrupted.
pub const RESUME_WAIT_FIX: &str = "reconciliation continues; run the command again to wait for it, or follow it with `capyard status --watch`";

/// Parses a duration such as `90s`, `10m` or `1h30m`.
pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let duration = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|duration| duration.try_into().ok());
    duration.ok_or("expected a duration such as 90s, 10m or 1h30m")
}

/// Returns the longest timeout that a provider of `cluster_ids` declares, or 30 minutes if none
/// does.
pub fn get_default_timeout(
    registry: &Registry,
    fleet: &Fleet,
    cluster_ids: &[ClusterId],
) -> Duration {
    let kinds: Vec<_> = cluster_ids
        .iter()
        .filter_map(|id| get_infrastructure_kind(fleet, id))
        .collect();
    registry
        .provider_templates
        .iter()
        .filter(|provider| {
            kinds
                .iter()
                .any(|kind| provider.variables["cluster"] == *kind)
        })
        .filter_map(|provider| parse_timeout(provider.variables["timeout"].as_str()?).ok())
        .max()
        .unwrap_or(DEFAULT_TIMEOUT)
}

/// Falls back to the ClusterClass while the topology controller has not set `infrastructureRef`.
fn get_infrastructure_kind<'a>(fleet: &'a Fleet, id: &ClusterId) -> Option<&'a str> {
    let cluster = fleet.get_cluster(id)?;
    if let Some(kind) = cluster.spec["infrastructureRef"]["kind"].as_str() {
        return Some(kind);
    }
    let infrastructure = &fleet.get_class(cluster)?.spec["infrastructure"];
    ["templateRef", "template"]
        .into_iter()
        .find_map(|field| infrastructure[field]["kind"].as_str())?
        .strip_suffix("Template")
}

/// Waits until `is_done` returns true for the trees of `cluster_ids`, and returns that fleet.
///
/// Fails after `timeout`, or when a terminal blocker persists. It writes nothing, so it is safe to
/// cancel.
pub async fn wait_for_clusters(
    api: &KubeClient,
    cluster_ids: &[ClusterId],
    timeout: Duration,
    reporter: &dyn Reporter,
    is_done: impl Fn(&Fleet, &[ClusterTree]) -> bool,
) -> Result<Fleet> {
    let started_at = Instant::now();
    let mut view = reporter.start_tree_view();
    let mut blocker_timer = BlockerTimer::default();
    let mut watcher = FleetWatcher::start(api).await?;
    loop {
        let trees = build_trees(&watcher.fleet, cluster_ids);
        // Each kind has its own watch, and one may lag, so confirm the result with a new list.
        if is_done(&watcher.fleet, &trees)
            && let Ok(fleet) = Fleet::read(api).await
            && is_done(&fleet, &build_trees(&fleet, cluster_ids))
        {
            view.update(&build_trees(&fleet, cluster_ids), "");
            return Ok(fleet);
        }
        let outage = watcher
            .last_error
            .as_ref()
            .map(|error| format!("the management cluster is unreachable: {error}"));
        view.update(
            &trees,
            &outage
                .clone()
                .unwrap_or_else(|| format_duration(started_at.elapsed())),
        );

        let error = if outage.is_none() && blocker_timer.update(&trees) >= BLOCKER_TIMEOUT {
            build_blocked_error(&trees)
        } else if started_at.elapsed() >= timeout {
            let wait_reasons = trees
                .iter()
                .flat_map(ClusterTree::find_unready_leaves)
                .map(TreeNode::format_summary);
            let reasons = outage
                .into_iter()
                .chain(wait_reasons)
                .take(MAX_REASON_COUNT);
            let list: String = reasons.map(|reason| format!("\n  - {reason}")).collect();
            user_error(
                format!("timed out after {}{list}", format_duration(timeout)),
                RESUME_WAIT_FIX,
            )
        } else {
            watcher.wait_for_update().await;
            continue;
        };
        view.update(&trees, "");
        for tree in trees.iter().filter(|tree| !tree.blockers.is_empty()) {
            reporter.report_blockers(&tree.blockers);
        }
        return Err(error);
    }
}

/// Builds the error that ends a wait from the first terminal blocker of `trees`.
fn build_blocked_error(trees: &[ClusterTree]) -> anyhow::Error {
    for tree in trees.iter().filter(|tree| !tree.is_paused()) {
        if let Some(cause) = tree
            .blockers
            .iter()
            .find(|cause| !cause.finding.code.is_transient())
        {
            let code = &cause.finding.code;
            let fix = cause
                .finding
                .help
                .clone()
                .unwrap_or_else(|| format!("run `capyard explain {code}`"));
            return user_error(
                format!(
                    "cluster {} is blocked by {code}, which requires manual action",
                    tree.id
                ),
                fix,
            );
        }
    }
    user_error(
        "a cluster is blocked, and requires manual action",
        "run `capyard status` to see the blocker",
    )
}

/// Records when each terminal blocker was first observed, by object and code.
#[derive(Default)]
struct BlockerTimer {
    first_observation_times: BTreeMap<(Option<String>, String), Instant>,
}

impl BlockerTimer {
    /// Records the terminal blockers of the unpaused `trees`, and returns the age of the oldest.
    fn update(&mut self, trees: &[ClusterTree]) -> Duration {
        let previous = std::mem::take(&mut self.first_observation_times);
        for cause in trees
            .iter()
            .filter(|tree| !tree.is_paused())
            .flat_map(|tree| &tree.blockers)
        {
            if !cause.finding.code.is_transient() {
                let key = (cause.finding.object.clone(), cause.finding.code.to_string());
                let observed_at = previous.get(&key).copied().unwrap_or_else(Instant::now);
                self.first_observation_times.insert(key, observed_at);
            }
        }
        self.first_observation_times
            .values()
            .map(Instant::elapsed)
            .max()
            .unwrap_or_default()
    }
}
