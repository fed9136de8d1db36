//! Deletes a paused cluster that never had a machine.

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_api::names::annotation::{INITIALIZED, PAUSE_OWNER, PAUSED};
use capyard_api::{Cluster, Machine, MachinePool, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};
use serde_json::{Value, json};

use super::orphans::is_orphaned_machine;
use crate::fleet::{Fleet, has_kind, is_template};

pub(super) fn is_paused(cluster: &ContractObject) -> bool {
    cluster.spec["paused"] == true || cluster.metadata.is_paused()
}

/// Returns whether one of a cluster's `members` shows that it has or had a machine. A pause by a
/// move or a restore counts too, because it may not have copied the Machines yet.
pub(super) fn may_have_machines(members: &[&ContractObject]) -> bool {
    members.iter().any(|object| {
        has_kind(object, &Machine::KIND)
            || (has_kind(object, &MachinePool::KIND) && !object.provider_ids().is_empty())
            || is_orphaned_machine(object)
            || object.is_control_plane_initialized()
            || [PAUSE_OWNER, INITIALIZED]
                .iter()
                .any(|key| object.metadata.annotation(key).is_some())
    })
}

/// Adds the metadata that the controllers skip for a `cluster` that was created paused: the owner
/// references of its templates, and its finalizer, without which its infrastructure and control
/// plane would remain.
pub(super) async fn prepare_deletion(
    api: &KubeClient,
    fleet: &Fleet,
    cluster: &ContractObject,
    members: &[&ContractObject],
) -> Result<()> {
    if cluster.is_deleting() || cluster.metadata.has_finalizer(Cluster::FINALIZER) {
        return Ok(());
    }
    let mut templates = Vec::new();
    for referrer in members
        .iter()
        .copied()
        .chain(fleet.get_control_plane(cluster))
    {
        collect_templates(fleet, referrer, &referrer.spec, &mut templates);
    }
    for template in templates {
        let mut metadata = template.metadata.clone();
        metadata.set_owner(cluster.to_owner_reference());
        let patch = json!({ "metadata": { "ownerReferences": metadata.owner_references } });
        api.merge_patch(&ObjectRef::from_object(template), "", &patch)
            .await?;
    }
    let finalizers = Vec::from_iter(
        cluster
            .metadata
            .finalizers
            .iter()
            .map(String::as_str)
            .chain([Cluster::FINALIZER]),
    );
    let patch = json!({ "metadata": { "uid": cluster.metadata.uid, "finalizers": finalizers } });
    api.merge_patch(&ObjectRef::from_object(cluster), "", &patch)
        .await?;
    Ok(())
}

/// Appends to `templates` each template that `value`, a part of the spec of `referrer`, refers to.
fn collect_templates<'a>(
    fleet: &'a Fleet,
    referrer: &ContractObject,
    value: &Value,
    templates: &mut Vec<&'a ContractObject>,
) {
    templates.extend(
        fleet
            .resolve_reference(referrer, value)
            .filter(|object| is_template(object)),
    );
    for field in value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values())
    {
        collect_templates(fleet, referrer, field, templates);
    }
}

/// Unpauses `cluster`. Call it after the deletion has started, so that no controller creates an
/// object first.
pub(super) async fn resume_deletion(api: &KubeClient, cluster: &ContractObject) -> Result<()> {
    let metadata = json!({ "uid": cluster.metadata.uid, "annotations": { PAUSED: null } });
    api.merge_patch(
        &ObjectRef::from_object(cluster),
        "",
        &json!({ "metadata": metadata, "spec": { "paused": null } }),
    )
    .await?;
    Ok(())
}
