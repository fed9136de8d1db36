//! Determines which clusters `up` waits for after an apply, and when they have converged.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::addons::{ClusterResourceSet, SetStrategy};
use capyard_api::contract::ContractObject;
use capyard_api::names::{group, label};
use capyard_api::{Cluster, Resource};
use capyard_core_controllers::compute_resource_hash;
use capyard_findings::Blocker;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::Document;
use capyard_provider_sdk::ClusterSource;

use crate::apply::Batch;
use crate::error::{UserError, user_error};
use crate::fleet::{ClusterId, Fleet};
use crate::plan::Plan;
use crate::status::ClusterTree;

/// A blocker that is reported within this period may predate the apply.
const BLOCKER_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// Limits how long the check for a concurrent run delays the report of a failed wait.
const VERIFY_TIMEOUT: Duration = Duration::from_secs(2);
const DERIVATION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Waits until a Cluster is derived from each source object in `batch`. A source object is in no
/// status tree, so its blocker is returned as an error here.
pub async fn wait_for_derived_clusters(
    api: &KubeClient,
    source: &ClusterSource,
    batch: &Batch<'_>,
) -> Result<()> {
    for object in &batch.objects {
        if object.document.group() == source.group && object.document.kind() == "Cluster" {
            wait_for_derived_cluster(api, source, &object.target).await?;
        }
    }
    Ok(())
}

async fn wait_for_derived_cluster(
    api: &KubeClient,
    source: &ClusterSource,
    target: &ObjectRef,
) -> Result<()> {
    let started_at = Instant::now();
    let cluster_name = (source.derive_cluster_name)(&target.name);
    while api
        .get_as::<Cluster>(&target.namespace, &cluster_name)
        .await?
        .is_none()
    {
        let stored: ContractObject =
            serde_json::from_value(api.get(target).await?.unwrap_or_default()).unwrap_or_default();
        if let Some(Blocker { code, cause, fix }) = Blocker::from_annotation(&stored.metadata)
            && started_at.elapsed() >= BLOCKER_GRACE_PERIOD
        {
            return Err(user_error(format!("{cause} [{code}]"), fix));
        }
        if started_at.elapsed() >= DERIVATION_TIMEOUT {
            return Err(user_error(
                format!(
                    "no controller reconciles {}'s {target}",
                    source.display_name
                ),
                format!(
                    "run `capyard install --controllers core,{}`",
                    source.component
                ),
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Returns the clusters that the objects of `batch` belong to or are used by, in sorted order.
pub fn find_affected_clusters(batch: &Batch, plan: &Plan, fleet: &Fleet) -> Vec<ClusterId> {
    let documents = batch.objects.iter().map(|object| object.document);
    let mut cluster_ids: BTreeSet<_> = documents.clone().filter_map(get_cluster_id).collect();
    // The plan includes the clusters that use a ClusterClass in the batch.
    cluster_ids.extend(
        plan.sections
            .iter()
            .filter_map(|section| section.cluster_id.clone()),
    );

    let applied_keys: BTreeSet<_> = documents
        .map(|document| (document.namespace(), document.kind(), document.name()))
        .collect();
    for (id, members) in fleet.group_by_cluster() {
        let is_applied =
            |kind: &str, name: &str| applied_keys.contains(&(id.namespace.as_str(), kind, name));
        let is_set_applied = |set: &ClusterResourceSet| {
            is_applied(&ClusterResourceSet::KIND.name, set.name())
                || set
                    .spec
                    .resources
                    .iter()
                    .any(|resource| is_applied(&format!("{:?}", resource.kind), &resource.name))
        };
        let sets = fleet
            .get_cluster(&id)
            .map(|cluster| fleet.list_resource_sets(cluster))
            .unwrap_or_default();
        if members
            .iter()
            .any(|member| is_applied(&member.kind.name, member.name()))
            || sets.iter().any(|(_, set)| is_set_applied(set))
        {
            cluster_ids.insert(id);
        }
    }
    cluster_ids.into_iter().collect()
}

/// Returns the cluster that a Cluster API `document` defines or names.
fn get_cluster_id(document: &Document) -> Option<ClusterId> {
    if !document.group().ends_with(group::CORE) {
        return None;
    }
    let name = if document.has_kind(&Cluster::KIND) {
        document.name()
    } else {
        let label_value = document.value["metadata"]["labels"][label::CLUSTER_NAME].as_str();
        document.value["spec"]["clusterName"]
            .as_str()
            .or(label_value)?
    };
    Some(ClusterId::new(document.namespace(), name))
}

/// Returns whether the cluster `id` has received the ClusterResourceSet resources in `batch`. It
/// compares hashes, because the binding may still record the previous content of a ConfigMap or a
/// Secret.
fn are_resources_applied(fleet: &Fleet, id: &ClusterId, batch: &Batch) -> bool {
    let Some(cluster) = fleet.get_cluster(id) else {
        return true;
    };
    let binding = fleet.get_resource_set_binding(cluster);
    for (_, set) in fleet.list_resource_sets(cluster) {
        if set.spec.strategy != Some(SetStrategy::Reconcile) {
            continue;
        }
        for resource in &set.spec.resources {
            let mut objects = batch
                .objects
                .iter()
                .filter(|object| object.target.namespace == id.namespace);
            if let Some(object) =
                objects.find(|object| object.target.to_string() == resource.to_string())
                && let Some(expected_hash) = compute_resource_hash(resource.kind, &object.after)
                && binding
                    .find_applied_resource(set.name(), resource)
                    .is_none_or(|record| record.hash != expected_hash)
            {
                return false;
            }
        }
    }
    true
}

/// Returns whether each of `trees` is paused, or is ready and has the resources of `batch` applied.
/// `has_stopped_machine` detects a machine that has stopped before the status shows it.
pub fn are_clusters_converged(
    fleet: &Fleet,
    trees: &[ClusterTree],
    batch: &Batch<'_>,
    has_stopped_machine: impl Fn(&ClusterTree) -> bool,
) -> bool {
    let has_converged = |tree: &ClusterTree| {
        tree.is_ready()
            && !has_stopped_machine(tree)
            && are_resources_applied(fleet, &tree.id, batch)
    };
    trees
        .iter()
        .all(|tree| tree.is_paused() || has_converged(tree))
}

/// Returns `wait_result`, or an error if another run has overwritten `batch` during the wait.
pub async fn verify_after_wait(
    api: &KubeClient,
    batch: &Batch<'_>,
    wait_result: Result<Fleet>,
) -> Result<Fleet> {
    match wait_result {
        Ok(fleet) => {
            batch.verify(api).await?;
            Ok(fleet)
        }
        // Report a concurrent run instead of the failure that it has caused. The API server may be
        // unreachable.
        Err(wait_error) => match tokio::time::timeout(VERIFY_TIMEOUT, batch.verify(api)).await {
            Ok(Err(verify_error)) if verify_error.is::<UserError>() => Err(verify_error),
            _ => Err(wait_error),
        },
    }
}
