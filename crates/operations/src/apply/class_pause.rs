//! Pauses a ClusterClass during an apply. The class, its templates and its Clusters are written one
//! at a time, and no Cluster may be reconciled against an intermediate state.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capyard_api::conditions::names::PAUSED;
use capyard_api::names::annotation::{self, PAUSED_BY_UP};
use capyard_api::{ClusterClass, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};
use serde_json::json;

use super::dry_run_object::DryRunObject;

/// If the `Paused` condition is not set within this timeout, no manager is assumed to be running.
const OBSERVATION_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The ClusterClasses that are paused for a batch. After an interrupted apply they stay paused
/// until the batch is applied again.
pub(super) struct PausedClasses(Vec<ObjectRef>);

impl PausedClasses {
    /// Pauses each class that is affected by a change of several `objects`, and adopts the pauses
    /// that an interrupted apply has left.
    pub(super) async fn pause(api: &KubeClient, objects: &[DryRunObject<'_>]) -> Result<Self> {
        let changed_objects: Vec<_> = objects
            .iter()
            .filter(|object| object.is_changed())
            .collect();
        let mut paused_classes = Vec::new();
        for target in BTreeSet::from_iter(objects.iter().flat_map(list_classes)) {
            let Some(class) = api
                .get_as::<ClusterClass>(&target.namespace, &target.name)
                .await?
            else {
                continue;
            };
            let needs_pause = changed_objects.len() > 1
                && changed_objects
                    .iter()
                    .any(|object| list_classes(object).contains(&target));
            match class.metadata.annotation(annotation::PAUSED) {
                None if needs_pause => pause_class(api, &target).await?,
                Some(PAUSED_BY_UP) => {}
                _ => continue,
            }
            paused_classes.push(target);
        }
        Ok(Self(paused_classes))
    }

    pub(super) async fn resume(self, api: &KubeClient) -> Result<()> {
        for class in &self.0 {
            set_pause_annotation(api, class, None)
                .await
                .with_context(|| format!("cannot resume {class}"))?;
        }
        Ok(())
    }
}

/// Returns the ClusterClasses that own `object`, and `object` itself if it is a ClusterClass.
fn list_classes(object: &DryRunObject) -> Vec<ObjectRef> {
    let mut names: Vec<_> = object.list_owner_classes().collect();
    if object.document.has_kind(&ClusterClass::KIND) {
        names.push(object.document.name());
    }
    names
        .into_iter()
        .map(|name| ObjectRef::new(ClusterClass::KIND, &object.target.namespace, name))
        .collect()
}

/// Pauses `class`, and waits up to [`OBSERVATION_TIMEOUT`] for the manager to observe the pause.
async fn pause_class(api: &KubeClient, class: &ObjectRef) -> Result<()> {
    set_pause_annotation(api, class, Some(PAUSED_BY_UP))
        .await
        .with_context(|| format!("cannot pause {class}"))?;
    let started_at = Instant::now();
    while let Some(current) = api
        .get_as::<ClusterClass>(&class.namespace, &class.name)
        .await?
        && !current.status.conditions.is_true(PAUSED)
        && started_at.elapsed() < OBSERVATION_TIMEOUT
    {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn set_pause_annotation(
    api: &KubeClient,
    class: &ObjectRef,
    value: Option<&str>,
) -> Result<()> {
    api.merge_patch(
        class,
        "",
        &json!({ "metadata": { "annotations": { annotation::PAUSED: value } } }),
    )
    .await?;
    Ok(())
}
