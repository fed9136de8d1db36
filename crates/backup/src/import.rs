//! Creates a snapshot's objects, paused, in a destination management cluster.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::Resource;
use capyard_api::builtin::Namespace;
use capyard_api::conditions::format_name_list;
use capyard_api::crd::list_versions_with_flag;
use capyard_api::json::iter_items;
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_manifest::Scheme;
use capyard_runtime::MoveHints;
use serde_json::{Value, json};

use crate::concurrency::run_concurrently;
use crate::crds::list_cluster_api_crds;
use crate::error::{Result, TransferError};
use crate::item::ensure_none;
use crate::pause::build_resume_patch;
use crate::{Item, PauseOwner, Snapshot};

/// The items of a snapshot, each paired with the destination's object of the same name.
pub(crate) struct ImportPlan<'a> {
    api: &'a KubeClient,
    scheme: Scheme,
    pause_owner: PauseOwner,
    /// The snapshot's item, and the destination's copy if it exists.
    entries: Vec<(&'a Item, Option<Item>)>,
}

impl<'a> ImportPlan<'a> {
    /// Reads the destination without writing to it. Fails if it does not serve a kind, or has a
    /// conflicting object.
    pub(crate) async fn compare_with_destination(
        api: &'a KubeClient,
        snapshot: &'a Snapshot,
        scheme: &Scheme,
        pause_owner: PauseOwner,
    ) -> Result<Self> {
        let (crds, _) = list_cluster_api_crds(api).await?;
        let served_kinds = BTreeSet::from_iter(
            crds.iter()
                .flat_map(|crd| list_versions_with_flag(crd, "served")),
        );
        let custom_resources = snapshot
            .items
            .iter()
            .filter(|item| !item.is_secret_or_config_map());
        let required_kinds = BTreeSet::from_iter(custom_resources.map(|item| &item.target.kind));
        let missing_kinds = required_kinds
            .into_iter()
            .filter(|kind| !served_kinds.contains(kind));
        let missing_kind_names =
            format_name_list(missing_kinds.map(|kind| format!("{kind} ({})", kind.api_version())));
        if !missing_kind_names.is_empty() {
            return Err(TransferError::KindNotServed(missing_kind_names));
        }
        let fetch_copy = async |item: &'a Item| {
            let object = api
                .get(&item.target)
                .await
                .map_err(TransferError::from_api(format!(
                    "read {}",
                    item.display_name()
                )))?;
            Ok((
                item,
                object.and_then(|object| Item::new(&item.target.kind, object)),
            ))
        };
        let plan = Self {
            api,
            scheme: scheme.clone(),
            pause_owner,
            entries: run_concurrently(snapshot.items.iter().map(fetch_copy)).await?,
        };
        // If every object exists, an earlier run has finished, and differences are later updates.
        if plan.count_missing() > 0 {
            plan.reject_existing_clusters()?;
            let conflicts = plan
                .list_preexisting()
                .filter(|(item, copy)| !copy.contains_content(item, scheme));
            ensure_none(
                conflicts.map(|(_, copy)| copy),
                TransferError::ConflictingObject,
            )?;
        }
        Ok(plan)
    }

    /// Fails if the destination has one of the Clusters, other than as this import's paused copy.
    pub(crate) fn reject_existing_clusters(&self) -> Result<()> {
        let clusters = self
            .list_preexisting()
            .map(|(_, copy)| copy)
            .filter(|copy| copy.is_cluster());
        ensure_none(clusters, TransferError::AlreadyManaged)
    }

    /// Counts the items that do not exist in the destination.
    pub(crate) fn count_missing(&self) -> usize {
        self.entries
            .iter()
            .filter(|(_, copy)| copy.is_none())
            .count()
    }

    fn list_existing(&self) -> impl Iterator<Item = (&'a Item, &Item)> {
        self.entries
            .iter()
            .filter_map(|(item, copy)| Some((*item, copy.as_ref()?)))
    }

    /// Lists the items whose copies this import has not paused, and does not modify.
    fn list_preexisting(&self) -> impl Iterator<Item = (&'a Item, &Item)> {
        self.list_existing()
            .filter(|(_, copy)| !self.pause_owner.has_paused(copy))
    }

    /// Lists the items that this import has created and not yet resumed, each with its copy.
    pub(crate) fn list_paused(&self) -> impl Iterator<Item = (&'a Item, &Item)> {
        self.list_existing()
            .filter(|(_, copy)| self.pause_owner.has_paused(copy))
    }

    /// Lists the items whose copies are absent or lack part of their content.
    pub(crate) fn list_altered(&self) -> impl Iterator<Item = &'a Item> {
        let altered_entries = self.entries.iter().filter(|(item, copy)| {
            copy.as_ref()
                .is_none_or(|copy| !copy.contains_content(item, &self.scheme))
        });
        altered_entries.map(|(item, _)| *item)
    }

    /// Creates the missing objects in a paused state. Owner references are set only after all
    /// exist, because the garbage collector deletes an object whose owner is absent.
    pub(crate) async fn create_objects(&mut self, move_hints: &MoveHints) -> Result<()> {
        let api = self.api;
        let pause_owner = &self.pause_owner;
        let namespaces = BTreeSet::from_iter(
            self.entries
                .iter()
                .map(|(item, _)| item.target.namespace.as_str()),
        );
        let namespaces = namespaces.into_iter().filter(|name| !name.is_empty());
        run_concurrently(namespaces.map(|name| ensure_namespace(api, name))).await?;
        // Create Clusters first, because some controllers check only their Cluster's pause.
        for is_cluster in [true, false] {
            let missing_entries = self
                .entries
                .iter_mut()
                .filter(|(item, copy)| copy.is_none() && item.is_cluster() == is_cluster);
            run_concurrently(missing_entries.map(async |(item, copy)| {
                let result = api
                    .create(
                        &item.target,
                        &build_paused_object(item, pause_owner, move_hints),
                    )
                    .await;
                let created_object = result.map_err(TransferError::from_api(format!(
                    "create {}",
                    item.display_name()
                )))?;
                *copy = Item::new(&item.target.kind, created_object);
                Ok(())
            }))
            .await?;
        }
        let new_uids = BTreeMap::from_iter(
            self.list_existing()
                .map(|(item, copy)| (item.uid(), copy.uid())),
        );
        run_concurrently(self.list_paused().map(async |(item, copy)| {
            copy.apply_patch(api, &build_owner_patch(item, &new_uids))
                .await
        }))
        .await?;
        let deleting_entries = self.list_paused().filter(|(item, _)| item.is_deleting());
        run_concurrently(deleting_entries.map(|(_, copy)| copy.delete(api))).await?;
        Ok(())
    }
}

async fn ensure_namespace(api: &KubeClient, name: &str) -> Result<()> {
    let namespace =
        json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } });
    match api
        .create(&ObjectRef::new(Namespace::KIND, "", name), &namespace)
        .await
    {
        Err(error) if error.code() != Some(409) => Err(TransferError::from_api(format!(
            "create namespace {name}"
        ))(error)),
        _ => Ok(()),
    }
}

/// Returns `item` without server-set metadata, owner references, a recorded pause and the status,
/// which its controller recomputes.
pub(crate) fn strip_server_state(item: &Item) -> Item {
    let retained_metadata = ["name", "namespace", "labels", "annotations", "finalizers"]
        .map(|field| (field, item.get_metadata_field(field).clone()));
    let mut stripped_item = Item {
        target: item.target.clone(),
        object: item.to_content(),
    };
    stripped_item.object["metadata"] = retained_metadata
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .collect();
    if let Some(resume_patch) = build_resume_patch(item) {
        json_patch::merge(&mut stripped_item.object, &resume_patch);
    }
    stripped_item
}

fn build_paused_object(item: &Item, pause_owner: &PauseOwner, move_hints: &MoveHints) -> Value {
    let mut stripped_item = strip_server_state(item);
    let pause_patch = pause_owner.build_pause_patch(&stripped_item, move_hints);
    json_patch::merge(&mut stripped_item.object, &pause_patch);
    stripped_item.object
}

/// Builds the merge patch that sets `ownerReferences` and `managedFields` on the copy of `item`.
/// `new_uids` maps original UIDs to those of the copies. An owner that it lacks is omitted.
pub(crate) fn build_owner_patch(item: &Item, new_uids: &BTreeMap<&str, &str>) -> Value {
    let replace_uid = |owner: &Value| {
        let new_uid = new_uids.get(owner["uid"].as_str()?)?;
        let mut owner = owner.as_object()?.clone();
        owner.insert("uid".into(), (*new_uid).into());
        Some(owner)
    };
    let managed_fields = iter_items(item.get_metadata_field("managedFields"))
        .filter(|entry| entry["subresource"] != "status");
    let metadata_lists = [
        (
            "ownerReferences",
            Value::from_iter(item.owner_references().iter().filter_map(replace_uid)),
        ),
        ("managedFields", managed_fields.cloned().collect()),
    ];
    json!({ "metadata": Value::from_iter(metadata_lists.into_iter().filter(|(_, list)| iter_items(list).len() > 0)) })
}
