//! Completes a stalled deletion by removing finalizers, which leaks the objects' external
//! resources.

use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::conditions::names::BLOCKED;
use capyard_api::contract::ContractObject;
use capyard_kube_client::{KubeClient, ObjectRef};
use serde_json::json;

use super::completion::are_clusters_deleted;
use crate::error::user_error;
use crate::fleet::{ClusterId, FleetWatcher};
use crate::format::format_duration;
use crate::reporter::Reporter;
use crate::status::build_trees;

/// Objects are stalled if their resource versions do not change within this timeout.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Replaces [`STALL_TIMEOUT`] if each of the objects has the condition `Blocked`.
const BLOCKED_STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// Waits until `cluster_ids` are deleted, and removes the finalizers of stalled objects. `confirm`
/// is called with those objects first, and its error ends the wait.
pub async fn wait_and_abandon_objects(
    api: &KubeClient,
    cluster_ids: &[ClusterId],
    timeout: Duration,
    reporter: &dyn Reporter,
    confirm: impl Fn(&[&ContractObject]) -> Result<()>,
) -> Result<()> {
    let started_at = Instant::now();
    let mut view = reporter.start_tree_view();
    let mut watcher = FleetWatcher::start(api).await?;
    let mut last_versions = Vec::new();
    let mut last_progress_at = started_at;
    loop {
        view.update(&build_trees(&watcher.fleet, cluster_ids), "");
        if are_clusters_deleted(&watcher.fleet, cluster_ids) {
            return Ok(());
        }
        if started_at.elapsed() >= timeout {
            return Err(user_error(
                format!("timed out after {}", format_duration(timeout)),
                "run the command again",
            ));
        }
        let members = watcher.fleet.group_by_cluster();
        let objects: Vec<_> = cluster_ids
            .iter()
            .filter_map(|id| members.get(id))
            .flat_map(|members| find_deepest_deleting_objects(members))
            .collect();
        let versions: Vec<_> = objects
            .iter()
            .map(|object| object.metadata.resource_version.clone())
            .collect();
        let are_blocked = objects
            .iter()
            .all(|object| object.condition(BLOCKED).is_some());
        let stall_timeout = if are_blocked {
            BLOCKED_STALL_TIMEOUT
        } else {
            STALL_TIMEOUT
        };
        if versions != last_versions {
            last_versions = versions;
            last_progress_at = Instant::now();
        } else if !objects.is_empty() && last_progress_at.elapsed() >= stall_timeout {
            confirm(&objects)?;
            remove_finalizers(api, &objects).await?;
            // Start a new view below the output of `confirm`.
            view = reporter.start_tree_view();
            last_progress_at = Instant::now();
        }
        watcher.wait_for_update().await;
    }
}

/// Returns the deleting `members` at the greatest ownership depth. Each owner waits for its
/// dependents, so only these can stall the deletion.
fn find_deepest_deleting_objects<'a>(members: &[&'a ContractObject]) -> Vec<&'a ContractObject> {
    let deleting_objects = members
        .iter()
        .copied()
        .filter(|object| object.is_deleting());
    let max_depth = deleting_objects.clone().map(get_ownership_depth).max();
    deleting_objects
        .filter(|object| Some(get_ownership_depth(object)) == max_depth)
        .collect()
}

fn get_ownership_depth(object: &ContractObject) -> u8 {
    let owner_kind = object
        .metadata
        .owner_references
        .first()
        .map(|owner| owner.kind.as_str());
    match (object.kind.name.as_ref(), owner_kind) {
        ("Cluster", _) => 0,
        (_, Some("Machine")) => 4,
        ("Machine", _) => 3,
        ("MachineSet", _) => 2,
        _ => 1,
    }
}

async fn remove_finalizers(api: &KubeClient, objects: &[&ContractObject]) -> Result<()> {
    for object in objects {
        let patch = json!({ "metadata": { "uid": object.metadata.uid, "finalizers": null } });
        if let Err(error) = api
            .merge_patch(&ObjectRef::from_object(*object), "", &patch)
            .await
            && !error.is_not_found()
        {
            return Err(error.into());
        }
    }
    Ok(())
}
