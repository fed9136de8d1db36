//! Compares a cluster's topology-owned objects before and after a dry run.

use capyard_api::contract::ContractObject;
use capyard_api::names::label;
use capyard_api::{Cluster, Kind, Resource};
use capyard_controller_util::field_diff;
use serde::Deserialize;
use serde_json::json;

use super::change::{ChangeAction, PlannedChange};
use crate::adapter::SimulatorAdapter;
use crate::store::Store;

/// Lists the objects generated from a ClusterClass, except those being deleted. Machines and
/// MachineSets also have the topology-owned label, but the Cluster is not their owner.
pub(super) fn list_topology_objects(store: &Store) -> Vec<ContractObject> {
    store
        .list_all()
        .filter(|object| {
            object["metadata"]["labels"]
                .get(label::TOPOLOGY_OWNED)
                .is_some()
        })
        .filter_map(|object| {
            let (group, version) = Kind::split_api_version(object["apiVersion"].as_str()?);
            let kind = Kind::new_owned(group, version, object["kind"].as_str()?, "");
            Some(ContractObject {
                kind,
                ..ContractObject::deserialize(object).ok()?
            })
        })
        .filter(|object| {
            object.metadata.find_owner(&Cluster::KIND).is_some() && !object.is_deleting()
        })
        .collect()
}

/// Returns the changes from `before` to `after`, templates first. A deleted and a created template
/// of the same kind and MachineDeployment count as one replacement.
pub(super) fn diff_objects(
    before: &[ContractObject],
    after: &[ContractObject],
    adapters: &[SimulatorAdapter],
) -> Vec<(Kind, PlannedChange)> {
    let mut created: Vec<_> = after
        .iter()
        .filter(|new| !before.iter().any(|old| is_same_object(old, new)))
        .collect();
    let mut changes = Vec::new();
    let mut add_change = |object: &ContractObject, action, changed_fields| {
        changes.push((
            object.kind.clone(),
            PlannedChange {
                action,
                name: object.name().into(),
                changed_fields,
            },
        ));
    };
    for old in before {
        if let Some(new) = after.iter().find(|new| is_same_object(old, new)) {
            let changed_fields = diff_fields(old, new, adapters);
            if !changed_fields.is_empty() {
                add_change(old, ChangeAction::Update, changed_fields);
            }
        } else if let Some(index) = created
            .iter()
            .position(|new| is_replacement_template(old, new))
        {
            add_change(
                old,
                ChangeAction::Replace,
                diff_fields(old, created.remove(index), adapters),
            );
        } else {
            add_change(old, ChangeAction::Delete, Vec::new());
        }
    }
    for new in created {
        add_change(new, ChangeAction::Create, Vec::new());
    }
    changes.sort_by_key(|(kind, _)| !kind.name.ends_with("Template"));
    changes
}

fn is_same_object(old: &ContractObject, new: &ContractObject) -> bool {
    old.kind.name == new.kind.name && old.name() == new.name()
}

fn is_replacement_template(old: &ContractObject, new: &ContractObject) -> bool {
    new.kind.name == old.kind.name
        && new.kind.name.ends_with("Template")
        && new.metadata.label(label::TOPOLOGY_DEPLOYMENT)
            == old.metadata.label(label::TOPOLOGY_DEPLOYMENT)
}

/// Returns the paths of the labels and spec fields that differ.
fn diff_fields(
    old: &ContractObject,
    new: &ContractObject,
    adapters: &[SimulatorAdapter],
) -> Vec<String> {
    let select_fields = |object: &ContractObject| json!({ "metadata": { "labels": object.metadata.labels }, "spec": object.spec });
    let mut fields = field_diff::diff_fields("", &select_fields(old), &select_fields(new));
    // These fields differ only because the simulation generates its own endpoint and tokens.
    fields.retain(|field| {
        let is_generated = adapters
            .iter()
            .any(|adapter| adapter.bootstrap_simulator.is_generated_field(field));
        !is_generated && !field.ends_with(".dataSecretName")
    });
    fields
}
