//! A consistent copy of a management cluster's Cluster API objects.

use std::collections::BTreeMap;

use capyard_api::builtin::{ConfigMap, Secret};
use capyard_api::crd::list_versions_with_flag;
use capyard_api::names::annotation;
use capyard_api::{Kind, Resource};
use capyard_kube_client::{KubeClient, ListParams, ObjectRef};
use capyard_runtime::MoveHints;
use jiff::Timestamp;

use crate::concurrency::run_concurrently;
use crate::crds::list_cluster_api_crds;
use crate::error::{Result, TransferError};
use crate::referenced_objects::ReferencedObjects;
use crate::{Item, PauseOwner};

/// The objects of Cluster API and its providers, and the Secrets and ConfigMaps that they use.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    /// When the listing started.
    pub taken_at: Timestamp,
    /// The custom resources, followed by the Secrets and ConfigMaps.
    pub items: Vec<Item>,
}

impl Snapshot {
    /// Reads a snapshot from `api`. Every kind is listed at the same resource version, so an object
    /// is never included without those that were created before it.
    pub async fn capture(api: &KubeClient, move_hints: &MoveHints) -> Result<Self> {
        let taken_at = Timestamp::now();
        let (crds, resource_version) = list_cluster_api_crds(api).await?;
        let list_items = async |selection: ListParams| {
            let result = api.list_at_version(&selection, &resource_version).await;
            let object_list = result.map_err(TransferError::from_api(format!(
                "list {}",
                selection.kind.plural
            )))?;
            Ok(Vec::from_iter(
                object_list
                    .items
                    .into_iter()
                    .filter_map(|object| Item::new(&selection.kind, object)),
            ))
        };
        let kinds = crds
            .iter()
            .flat_map(|crd| list_versions_with_flag(crd, "storage"));
        let mut items = run_concurrently(kinds.map(|kind| list_items(ListParams::all(kind))))
            .await?
            .concat();

        let metadata_selections = [Secret::KIND, ConfigMap::KIND].map(|kind| ListParams {
            metadata_only: true,
            ..ListParams::all(kind)
        });
        let candidates = run_concurrently(metadata_selections.map(list_items))
            .await?
            .concat();
        let referenced_objects = ReferencedObjects::from_items(&items, move_hints);
        let included_items = candidates.iter().filter(|item| {
            referenced_objects.contains(item)
                || item.get_annotation(annotation::PAUSE_OWNER).is_some()
        });
        let full_items = run_concurrently(
            included_items.map(|item| list_items(ListParams::for_object(&item.target))),
        )
        .await?;
        items.extend(full_items.into_iter().flatten());
        Ok(Self { taken_at, items })
    }

    /// Like [`Self::capture`], but fails during a move or a restore, when objects may be missing.
    pub async fn capture_complete(api: &KubeClient, move_hints: &MoveHints) -> Result<Self> {
        let snapshot = Self::capture(api, move_hints).await?;
        let is_being_transferred = |item: &Item| match PauseOwner::from_item(item) {
            // After a complete restore, Clusters and hardware can stay paused for the user to
            // resume.
            Some(PauseOwner::Restore(_)) => !item.is_cluster() && !item.is_hardware(move_hints),
            pause_owner => pause_owner.is_some(),
        };
        if snapshot.items.iter().any(is_being_transferred) {
            Err(TransferError::TransferInProgress)
        } else {
            Ok(snapshot)
        }
    }

    /// Lists the items of `kind`, in any API version.
    pub fn list_by_kind<'a>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Item> {
        self.items.iter().filter(|item| item.is_kind(kind))
    }

    /// Lists the Clusters.
    pub fn list_clusters(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.is_cluster())
    }

    /// Lists the items that are absent from `other`, or differ there in UID, deletion or content.
    pub(crate) fn list_changed_items<'a>(
        &'a self,
        other: &'a Self,
    ) -> impl Iterator<Item = &'a Item> {
        let other_items = BTreeMap::<&ObjectRef, _>::from_iter(
            other.items.iter().map(|item| (&item.target, item)),
        );
        let is_same = |left: &Item, right: &Item| {
            left.uid() == right.uid()
                && left.is_deleting() == right.is_deleting()
                && left.to_content() == right.to_content()
        };
        self.items.iter().filter(move |item| {
            other_items
                .get(&item.target)
                .is_none_or(|other| !is_same(item, other))
        })
    }
}
