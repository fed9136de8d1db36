//! Recreates the objects that a live cluster still refers to, from one or more backups.
//!
//! An unreferenced object is assumed to have been deleted deliberately, and is not recreated.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::json::as_str_or_empty;
use capyard_api::names::group;
use capyard_api::{ClusterClass, Machine, Resource};
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_runtime::MoveHints;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster_identity::find_shared_clusters;
use crate::error::{Result, TransferError};
use crate::import::{build_owner_patch, strip_server_state};
use crate::referenced_objects::ReferencedObjects;
use crate::{Item, Snapshot};

/// The namespace, the kind and the name. The kind is empty in a reference that does not state one.
type ObjectKey<'a> = (&'a str, &'a str, &'a str);

/// The objects that backups contain and the management cluster lacks.
pub struct MissingObjects<'a> {
    live: &'a Snapshot,
    move_hints: &'a MoveHints,
    /// The absent objects that may be recreated, each with the time of its backup.
    candidates: Vec<(Item, Timestamp)>,
}

impl<'a> MissingObjects<'a> {
    /// `live` is a current snapshot of the management cluster.
    pub fn new(live: &'a Snapshot, move_hints: &'a MoveHints) -> Self {
        Self {
            live,
            move_hints,
            candidates: Vec::new(),
        }
    }

    /// Adds the candidates in `backup`. If several backups have an object, the first one is used.
    pub fn add_backup(&mut self, backup: &Snapshot) {
        let known = self
            .live
            .items
            .iter()
            .chain(self.candidates.iter().map(|(item, _)| item));
        let known_keys = BTreeSet::from_iter(known.map(get_key));
        let shared_clusters = find_shared_clusters(backup, self.live);
        // A user-supplied key Secret belongs to its cluster by name alone.
        let other_clusters = backup
            .list_clusters()
            .map(|cluster| (&*cluster.target.namespace, &*cluster.target.name));
        let other_clusters = other_clusters.filter(|cluster| !shared_clusters.contains(cluster));
        let other_secrets = BTreeSet::from_iter(other_clusters.flat_map(|(namespace, name)| {
            let suffixes = self.move_hints.cluster_secrets.list_suffixes();
            suffixes.map(move |suffix| (namespace, format!("{name}-{suffix}")))
        }));
        let belongs_to_live_cluster = |item: &Item| {
            let ObjectRef {
                namespace, name, ..
            } = &item.target;
            let mut cluster_names = item.list_cluster_names().peekable();
            match cluster_names.peek() {
                None => {
                    !(item.is_secret_or_config_map()
                        && other_secrets.contains(&(namespace.as_str(), name.clone())))
                }
                Some(_) => cluster_names
                    .any(|cluster| shared_clusters.contains(&(namespace.as_str(), cluster))),
            }
        };
        let absent = backup
            .items
            .iter()
            .filter(|item| !known_keys.contains(&get_key(item)));
        let restorable =
            absent.filter(|item| self.is_restorable(item) && belongs_to_live_cluster(item));
        let additions = Vec::from_iter(restorable.map(|item| (item.clone(), backup.taken_at)));
        self.candidates.extend(additions);
    }

    /// Excludes Clusters, pools, Machines, the objects that Machines own, and hosts: recreating one
    /// would provision or erase an instance.
    fn is_restorable(&self, item: &Item) -> bool {
        let is_core = item.target.kind.group == group::CORE && !item.is_kind(&ClusterClass::KIND);
        let is_owned_by_machine = item
            .owner_references()
            .iter()
            .any(|owner| owner["kind"] == *Machine::KIND.name);
        !(is_core || is_owned_by_machine || item.is_hardware(self.move_hints) || item.is_deleting())
    }

    /// Returns the candidates that a live object refers to, directly or through another candidate,
    /// each with the time of its backup. Secrets and ConfigMaps come last, after their owners.
    pub fn select_referenced(&self) -> Vec<&(Item, Timestamp)> {
        let mut remaining = Vec::from_iter(&self.candidates);
        let mut selected = Vec::<&(Item, Timestamp)>::new();
        loop {
            let present = Vec::from_iter(
                self.live
                    .items
                    .iter()
                    .chain(selected.iter().map(|(item, _)| item)),
            );
            let present_keys = BTreeSet::from_iter(present.iter().copied().map(get_key));
            // A deleting object may still need its credentials, but not the other objects that its
            // spec references.
            let referenced_objects =
                ReferencedObjects::from_items(present.iter().copied(), self.move_hints);
            let mut references = BTreeSet::new();
            for item in present.iter().filter(|item| !item.is_deleting()) {
                collect_references(
                    &item.object["spec"],
                    &item.target.namespace,
                    &mut references,
                );
            }
            let is_needed = |item: &Item| {
                let (namespace, kind, name) = get_key(item);
                let is_referenced = if item.is_secret_or_config_map() {
                    referenced_objects.is_named(item)
                } else {
                    [kind, ""]
                        .iter()
                        .any(|kind| references.contains(&(namespace, kind, name)))
                };
                // An object whose controller owner is absent was garbage-collected, not lost.
                let mut controllers = item
                    .owner_references()
                    .iter()
                    .filter(|owner| owner["controller"] == true);
                is_referenced
                    && controllers.all(|owner| {
                        !is_in_snapshot_group(owner)
                            || present_keys.contains(&get_owner_key(namespace, owner))
                    })
            };
            let additions = Vec::from_iter(remaining.extract_if(.., |(item, _)| is_needed(item)));
            if additions.is_empty() {
                selected.sort_by_key(|(item, _)| item.is_secret_or_config_map());
                return selected;
            }
            selected.extend(additions);
        }
    }

    /// Creates `items` in order, with owner references to the live objects that have their owners'
    /// names. Skips existing objects, and returns the items that it created.
    pub async fn create_objects<'i>(
        &self,
        api: &KubeClient,
        items: impl IntoIterator<Item = &'i Item>,
    ) -> Result<Vec<&'i Item>> {
        let mut live_uids = BTreeMap::from_iter(
            self.live
                .items
                .iter()
                .map(|item| (get_key(item), item.uid().to_owned())),
        );
        let mut created_items = Vec::new();
        for item in items {
            let owner_uids =
                BTreeMap::from_iter(item.owner_references().iter().filter_map(|owner| {
                    Some((
                        as_str_or_empty(&owner["uid"]),
                        live_uids
                            .get(&get_owner_key(&item.target.namespace, owner))?
                            .as_str(),
                    ))
                }));
            let metadata_patch = build_owner_patch(item, &owner_uids);
            let mut object = strip_server_state(item).object;
            let owners = json!({ "metadata": { "ownerReferences": metadata_patch["metadata"]["ownerReferences"] } });
            json_patch::merge(&mut object, &owners);
            let created = match api.create(&item.target, &object).await {
                Err(error) if error.code() == Some(409) => continue,
                result => result.map_err(TransferError::from_api(format!(
                    "create {}",
                    item.display_name()
                )))?,
            };
            // The API server ignores `managedFields` in a create request.
            item.apply_patch(api, &metadata_patch).await?;
            live_uids.insert(
                get_key(item),
                as_str_or_empty(&created["metadata"]["uid"]).into(),
            );
            created_items.push(item);
        }
        Ok(created_items)
    }
}

fn get_key(item: &Item) -> ObjectKey<'_> {
    (
        &item.target.namespace,
        &item.target.kind.name,
        &item.target.name,
    )
}

fn get_owner_key<'a>(namespace: &'a str, owner: &'a Value) -> ObjectKey<'a> {
    (
        namespace,
        as_str_or_empty(&owner["kind"]),
        as_str_or_empty(&owner["name"]),
    )
}

/// Whether a snapshot would contain `owner` if it existed. That is false for a SealedSecret, for
/// example.
fn is_in_snapshot_group(owner: &Value) -> bool {
    capyard_api::Kind::split_api_version(as_str_or_empty(&owner["apiVersion"]))
        .0
        .ends_with(group::CORE)
}

fn collect_references<'a>(
    value: &'a Value,
    namespace: &'a str,
    references: &mut BTreeSet<ObjectKey<'a>>,
) {
    match value {
        Value::Object(fields) => {
            if let Some(name) = value["name"].as_str() {
                let explicit_namespace = value["namespace"]
                    .as_str()
                    .filter(|namespace| !namespace.is_empty());
                references.insert((
                    explicit_namespace.unwrap_or(namespace),
                    as_str_or_empty(&value["kind"]),
                    name,
                ));
            }
            for field in fields.values() {
                collect_references(field, namespace, references);
            }
        }
        Value::Array(elements) => {
            for element in elements {
                collect_references(element, namespace, references);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{
        build_cluster, build_machine, build_secret, build_snapshot, build_template,
    };

    fn select_titles(live: Vec<Item>, backups: Vec<Vec<Item>>) -> Vec<String> {
        let live = build_snapshot(0, live);
        let move_hints = MoveHints::default();
        let mut missing = MissingObjects::new(&live, &move_hints);
        for items in backups {
            missing.add_backup(&build_snapshot(0, items));
        }
        missing
            .select_referenced()
            .iter()
            .map(|(item, _)| item.display_name())
            .collect()
    }

    #[test]
    fn selects_key_secret_from_older_backup() {
        let backups = vec![
            vec![build_cluster("1")],
            vec![build_cluster("1"), build_secret("demo-ca", "a")],
        ];
        assert_eq!(
            select_titles(vec![build_cluster("1")], backups),
            ["Secret default/demo-ca"]
        );
    }

    #[test]
    fn skips_deleted_cluster_and_its_keys() {
        let backups = vec![vec![build_cluster("1"), build_secret("demo-ca", "a")]];
        assert_eq!(select_titles(Vec::new(), backups), [""; 0]);
    }

    #[test]
    fn skips_keys_of_earlier_cluster_with_same_name() {
        let backups = vec![vec![build_cluster("1"), build_secret("demo-ca", "a")]];
        assert_eq!(select_titles(vec![build_cluster("2")], backups), [""; 0]);
    }

    #[test]
    fn matches_moved_cluster_by_its_machines() {
        let backups = vec![vec![
            build_cluster("1"),
            build_machine("demo-x7k2p"),
            build_secret("demo-ca", "a"),
        ]];
        let live = vec![build_cluster("2"), build_machine("demo-x7k2p")];
        assert_eq!(select_titles(live, backups), ["Secret default/demo-ca"]);
    }

    #[test]
    fn selects_referenced_template_but_not_deleted_machine_or_unused_template() {
        let mut cluster = build_cluster("1");
        cluster.object["spec"] =
            json!({ "templateRef": { "kind": "AcmeMachineTemplate", "name": "used" } });
        let backup = vec![
            cluster.clone(),
            build_machine("used"),
            build_template("used"),
            build_template("unused"),
        ];
        assert_eq!(
            select_titles(vec![cluster], vec![backup]),
            ["AcmeMachineTemplate default/used"]
        );
    }
}
