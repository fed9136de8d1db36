//! Determines whether a Cluster's topology is reconciled with its current ClusterClass.

use capyard_api::ClusterClass;
use capyard_api::conditions::names::TOPOLOGY_RECONCILED;
use capyard_api::contract::ContractObject;
use capyard_topology::{ClassRevision, DEFERRED_UPGRADE_REASONS, has_stale_class_revision};
use serde_json::json;

use crate::fleet::{Fleet, to_typed};

const CLASS_PENDING_MESSAGE: &str = "Waiting for the ClusterClass to be applied";

/// Returns `Err` with the wait reason if the topology of `cluster` is not reconciled. An upgrade
/// that the user has deferred is not a wait, and gives `Ok` with the condition's message.
pub(super) fn check_topology(
    fleet: &Fleet,
    cluster: &ContractObject,
) -> Result<Option<String>, String> {
    if cluster.spec["topology"].is_null() {
        return Ok(None);
    }
    let condition = cluster
        .condition(TOPOLOGY_RECONCILED)
        .ok_or(CLASS_PENDING_MESSAGE)?;
    let message = condition
        .message_or_reason()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned();
    if !condition.is_true() && !DEFERRED_UPGRADE_REASONS.contains(&condition.reason.as_str()) {
        Err(message)
    } else if has_stale_class_revision(cluster, compute_revision(fleet, cluster).as_ref()) {
        Err(CLASS_PENDING_MESSAGE.into())
    } else if condition.is_true() {
        Ok(None)
    } else {
        Ok(Some(message))
    }
}

/// Computes the revision of the ClusterClass of `cluster` and its templates.
fn compute_revision(fleet: &Fleet, cluster: &ContractObject) -> Option<ClassRevision> {
    let class_object = fleet.get_class(cluster)?;
    let class: ClusterClass = to_typed(class_object)?;
    let templates = class
        .list_templates()
        .into_iter()
        .filter_map(|source| fleet.resolve_reference(class_object, &json!(source.reference?)));
    Some(ClassRevision::new(&class, templates))
}
