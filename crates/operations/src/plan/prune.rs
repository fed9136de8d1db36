//! Finds and deletes stale objects: those that `up` has applied to a cluster, and that the
//! manifests with that Cluster no longer contain.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_api::json::iter_items;
use capyard_api::{Cluster, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};

use super::changes::Plan;
use super::projected_state::ProjectedState;
use crate::apply::{Batch, DryRunObject, FIELD_MANAGER};
use crate::fleet::references::may_refer_to;
use crate::fleet::{ClusterId, Fleet, ObjectId, get_object_id, has_kind, is_template};
use crate::reporter::Reporter;

/// Returns the stale objects of the Clusters in `batch`, except those that a retained object refers
/// to.
pub(super) fn find_stale_objects(state: &ProjectedState, batch: &Batch) -> Vec<ContractObject> {
    let mut manifest_ids: BTreeSet<_> = batch
        .objects
        .iter()
        .map(DryRunObject::to_object_id)
        .collect();
    manifest_ids.extend(batch.encrypted_keys.iter().map(|key| ObjectId {
        namespace: key.namespace.clone(),
        group: key.group.clone(),
        kind: key.kind.clone(),
        name: key.name.clone(),
    }));
    let was_applied = |id: &ObjectId| {
        let Some(object) = state.raw_objects.get(id) else {
            return false;
        };
        iter_items(&object["metadata"]["managedFields"])
            .any(|entry| entry["manager"] == FIELD_MANAGER)
    };
    let members = state.fleet.group_by_cluster();
    let mut stale_objects: BTreeMap<_, _> = batch
        .objects
        .iter()
        .filter(|object| object.document.has_kind(&Cluster::KIND))
        .filter_map(|cluster| {
            members.get(&ClusterId::new(
                &cluster.target.namespace,
                &cluster.target.name,
            ))
        })
        .flatten()
        .filter(|object| {
            !object.is_deleting() && !has_kind(object, &Cluster::KIND) && !is_dependent(object)
        })
        .map(|object| (get_object_id(object), *object))
        .filter(|(id, _)| !manifest_ids.contains(id) && was_applied(id))
        .collect();

    let mut retained_objects: Vec<_> = state
        .fleet
        .iter()
        .filter(|object| {
            !stale_objects.contains_key(&get_object_id(object)) && !is_dependent(object)
        })
        .collect();
    while let Some(referrer) = retained_objects.pop() {
        let referenced_objects =
            stale_objects.extract_if(.., |_, object| may_refer_to(referrer, object));
        retained_objects.extend(referenced_objects.map(|(_, object)| object));
    }
    stale_objects.into_values().cloned().collect()
}

/// Returns whether `object` has a controller other than a Cluster. Such an object is deleted with
/// its owner, so it is never pruned, and its references retain no other object.
fn is_dependent(object: &ContractObject) -> bool {
    object
        .metadata
        .controller()
        .is_some_and(|owner| !owner.has_kind(&Cluster::KIND))
}

/// Deletes the pruned objects of `plan`, except templates.
pub async fn prune_objects(api: &KubeClient, plan: &Plan) -> Result<()> {
    for object in plan
        .list_pruned_objects()
        .iter()
        .filter(|object| !is_template(object))
    {
        api.delete(&ObjectRef::from_object(object), &object.metadata.uid)
            .await?;
    }
    Ok(())
}

/// Deletes the pruned templates of `plan` that no object refers to. Call it after the rollout,
/// because an old MachineSet may create Machines from its template until then.
pub async fn prune_templates(api: &KubeClient, plan: &Plan, reporter: &dyn Reporter) -> Result<()> {
    let fleet = Fleet::read(api).await?;
    for template in plan
        .list_pruned_objects()
        .iter()
        .filter(|object| is_template(object))
    {
        if fleet
            .iter()
            .any(|referrer| !referrer.is_deleting() && may_refer_to(referrer, template))
        {
            reporter.report_message(&format!(
                "Kept {}, which is still in use",
                template.display_name()
            ));
        } else {
            api.delete(&ObjectRef::from_object(template), &template.metadata.uid)
                .await?;
        }
    }
    Ok(())
}
