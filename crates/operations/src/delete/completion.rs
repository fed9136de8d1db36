//! Detects that the deletion of clusters is complete.

use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::builtin::Secret;
use capyard_api::contract::ContractObject;
use capyard_api::names::{group, label};
use capyard_api::{Cluster, Resource};
use capyard_kube_client::{KubeClient, ListParams};

use super::orphans::is_orphaned_machine;
use crate::error::user_error;
use crate::fleet::{ClusterId, Fleet, has_kind};

const SECRET_DELETION_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns whether `object` must be deleted explicitly: it is the Cluster, or a core object that
/// has `spec.clusterName` and no owner.
pub(super) fn is_deletion_root(object: &ContractObject) -> bool {
    let is_unowned =
        object.metadata.owner_references.is_empty() && object.spec["clusterName"].is_string();
    has_kind(object, &Cluster::KIND) || (is_unowned && object.kind.group == group::CORE)
}

/// Returns whether all objects of `cluster_ids` are deleted. An object that only has the cluster's
/// label belongs to the user and is ignored, unless it is a machine whose deletion has started.
pub fn are_clusters_deleted(fleet: &Fleet, cluster_ids: &[ClusterId]) -> bool {
    let members = fleet.group_by_cluster();
    !cluster_ids
        .iter()
        .filter_map(|id| members.get(id))
        .flatten()
        .any(|object| {
            is_deletion_root(object)
                || !object.metadata.owner_references.is_empty()
                || (is_orphaned_machine(object) && object.is_deleting())
        })
}

/// Waits until the garbage collector has deleted the Secrets of `cluster_ids`, so that a new
/// cluster with the same name does not reuse the old CA.
pub async fn wait_for_secret_deletion(api: &KubeClient, cluster_ids: &[ClusterId]) -> Result<()> {
    let selection = ListParams {
        label_selector: label::CLUSTER_NAME.into(),
        metadata_only: true,
        ..ListParams::all(Secret::KIND)
    };
    let is_pending_deletion = |secret: &Secret| {
        let id = ClusterId::new(
            secret.namespace(),
            secret.metadata.cluster_name().unwrap_or_default(),
        );
        cluster_ids.contains(&id)
            && secret
                .metadata
                .owner_references
                .iter()
                .any(|owner| owner.group().ends_with(group::CORE))
    };
    let started_at = Instant::now();
    while let Some(secret) = api
        .list_as::<Secret>(&selection)
        .await?
        .into_iter()
        .find(is_pending_deletion)
    {
        if started_at.elapsed() > SECRET_DELETION_TIMEOUT {
            let fix =
                "remove the object's finalizers, or check that kube-controller-manager is running";
            return Err(user_error(
                format!(
                    "the clusters are deleted, but {} still exists",
                    secret.display_name()
                ),
                fix,
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}
