//! Derives the planned Machine changes from the writes of a dry run.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::conditions::names::UP_TO_DATE;
use capyard_api::json::iter_items;
use capyard_api::names::label;
use capyard_api::{Machine, Resource};
use capyard_controller_util::field_diff;
use capyard_controller_util::outdated_fields::OutdatedFields;
use serde_json::{Value, json};

use super::change::{ChangeAction, PlannedChange};
use crate::event::SimulationEvent;
use crate::store::{ObjectKey, Store};

pub(super) struct ChangeRecorder {
    /// The Machines at the start of the dry run, except those that were already being deleted.
    initial_machines: BTreeMap<ObjectKey, Value>,
    /// The created and deleted Machines in chronological order, each with its pool's name.
    events: Vec<(ObjectKey, String)>,
    /// The fields named by each Machine's latest `UpToDate=False` condition.
    outdated_fields: BTreeMap<ObjectKey, Vec<String>>,
}

impl ChangeRecorder {
    pub(super) fn new(store: &Store) -> Self {
        let machines = store
            .list_by_kind(&Machine::KIND)
            .filter(|machine| !is_deleting(machine));
        Self {
            initial_machines: machines
                .map(|machine| (ObjectKey::from_object(machine), machine.clone()))
                .collect(),
            events: Vec::new(),
            outdated_fields: BTreeMap::new(),
        }
    }

    /// Records `event` if it is a write to a Machine. `store` is the state after the write.
    pub(super) fn record_event(&mut self, store: &Store, event: &SimulationEvent) {
        let SimulationEvent::ObjectWritten { key, before } = event else {
            return;
        };
        let after = store.get(key);
        let Some(machine) = after
            .or(before.as_ref())
            .filter(|object| object["kind"] == *Machine::KIND.name)
        else {
            return;
        };

        let mut conditions = iter_items(&machine["status"]["conditions"]);
        if let Some(condition) = conditions
            .find(|condition| condition["type"] == UP_TO_DATE && condition["status"] == "False")
        {
            let message = condition["message"].as_str().unwrap_or_default();
            self.outdated_fields
                .insert(key.clone(), OutdatedFields::from_message(message).0);
        }
        let is_deleted = before.as_ref().is_some_and(|machine| !is_deleting(machine))
            && after.is_none_or(is_deleting);
        if before.is_none() || (is_deleted && self.initial_machines.contains_key(key)) {
            self.events
                .push((key.clone(), get_pool_name(machine).into()));
        }
    }

    /// Returns the in-place updates, then the other changes in chronological order. `store` is the
    /// state at the end of the dry run.
    pub(super) fn build_changes(&self, store: &Store) -> Vec<PlannedChange> {
        let get_remaining_object =
            |key: &ObjectKey| store.get(key).filter(|machine| !is_deleting(machine));
        let mut changes = Vec::new();
        for (key, initial_machine) in &self.initial_machines {
            let Some(current) = get_remaining_object(key) else {
                continue;
            };
            let changed_fields = field_diff::diff_fields(
                "",
                &select_in_place_fields(initial_machine),
                &select_in_place_fields(current),
            );
            if !changed_fields.is_empty() {
                changes.push(PlannedChange {
                    action: ChangeAction::Update,
                    name: key.name.clone(),
                    changed_fields,
                });
            }
        }

        // A deletion and a creation in the same pool are one replacement. The rest is scaling.
        let (deletions, mut creations): (Vec<_>, Vec<_>) = self
            .events
            .iter()
            .partition(|(key, _)| self.initial_machines.contains_key(key));
        creations.retain(|(key, _)| get_remaining_object(key).is_some());
        let mut replaced_machines = BTreeSet::new();
        for (key, pool) in deletions {
            if let Some(index) = creations
                .iter()
                .position(|(_, creation_pool)| creation_pool == pool)
            {
                creations.remove(index);
                replaced_machines.insert(key);
            }
        }

        for event @ (key, pool) in &self.events {
            let (action, name, changed_fields) = if replaced_machines.contains(key) {
                (
                    ChangeAction::Replace,
                    key.name.clone(),
                    self.outdated_fields.get(key).cloned().unwrap_or_default(),
                )
            } else if self.initial_machines.contains_key(key) {
                (
                    ChangeAction::Delete,
                    key.name.clone(),
                    get_scaling_fields(store, pool),
                )
            } else if creations.contains(&event) {
                (
                    ChangeAction::Create,
                    format!("{pool}-*"),
                    get_scaling_fields(store, pool),
                )
            } else {
                continue;
            };
            changes.push(PlannedChange {
                action,
                name,
                changed_fields,
            });
        }
        changes
    }
}

/// Returns `spec.replicas`, or no field if the pool named `pool` has been deleted.
fn get_scaling_fields(store: &Store, pool: &str) -> Vec<String> {
    let pool_exists = store
        .list_all()
        .any(|object| object["metadata"]["name"] == pool && object["spec"]["replicas"].is_number());
    if pool_exists {
        vec!["spec.replicas".into()]
    } else {
        Vec::new()
    }
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Returns the name of the Machine's MachineDeployment, or else of its first owner.
fn get_pool_name(machine: &Value) -> &str {
    let deployment = machine["metadata"]["labels"][label::DEPLOYMENT_NAME].as_str();
    deployment
        .or(machine["metadata"]["ownerReferences"][0]["name"].as_str())
        .unwrap_or_default()
}

/// Returns the fields that an owner propagates to a Machine without replacing it.
fn select_in_place_fields(machine: &Value) -> Value {
    let select = |section: &str, fields: &[&str]| {
        Value::from_iter(
            fields
                .iter()
                .map(|field| (*field, machine[section][field].clone())),
        )
    };
    json!({
        "metadata": select("metadata", &["labels", "annotations"]),
        "spec": select("spec", &["deletion", "taints", "readinessGates", "minReadySeconds"]),
    })
}
