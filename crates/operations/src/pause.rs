//! Pauses and resumes the reconciliation of a cluster.

use std::time::Duration;

use anyhow::Result;
use capyard_api::conditions::names::PAUSED;
use capyard_api::names::annotation::PAUSE_OWNER;
use capyard_api::{Cluster, Resource};
use capyard_backup::PauseOwner;
use capyard_kube_client::{KubeClient, ObjectRef};
use serde_json::json;

use crate::error::user_error;
use crate::fleet::{ClusterId, Fleet};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_COUNT: usize = 300;

/// Sets `spec.paused` of the cluster `id`, and waits until the manager has observed it, so that the
/// user's next command is ordered after it.
pub async fn set_paused(
    api: &KubeClient,
    fleet: &Fleet,
    id: &ClusterId,
    is_paused: bool,
) -> Result<()> {
    let pause_owner = fleet
        .get_cluster(id)
        .and_then(|cluster| PauseOwner::from_annotation(cluster.metadata.annotation(PAUSE_OWNER)?));
    if let Some(PauseOwner::Move(_)) = pause_owner {
        let cause = format!("cluster {id} is part of a move that is not finished");
        return Err(user_error(
            cause,
            "run that `capyard move` again, or add --abort to roll back the move",
        ));
    }
    // Removing the annotation transfers the ownership of the pause from a restore to the user.
    let patch = json!({ "metadata": { "annotations": { PAUSE_OWNER: null } }, "spec": { "paused": is_paused.then_some(true) } });
    api.merge_patch(
        &ObjectRef::new(Cluster::KIND, &id.namespace, &id.name),
        "",
        &patch,
    )
    .await?;
    for _ in 0..MAX_POLL_COUNT {
        let cluster = api
            .get_as::<Cluster>(&id.namespace, &id.name)
            .await?
            .unwrap_or_default();
        if !is_paused && cluster.metadata.is_paused() {
            let fix = "remove the Cluster's annotation cluster.x-k8s.io/paused too";
            return Err(user_error(format!("cluster {id} is still paused"), fix));
        }
        if cluster.status.conditions.is_true(PAUSED) == is_paused {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(user_error(
        format!("spec.paused of cluster {id} is updated, but the manager has not observed it"),
        "check the manager's log, or run `capyard doctor`",
    ))
}
