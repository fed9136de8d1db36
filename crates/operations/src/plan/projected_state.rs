//! The state of the management cluster immediately after a batch is applied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use capyard_api::builtin::{CustomResourceDefinition, Secret};
use capyard_api::json::as_str_or_empty;
use capyard_api::names::{group, label, secret};
use capyard_api::{Kind, Resource};
use capyard_kube_client::{KubeClient, ListParams};
use capyard_manifest::{Document, Scheme};
use capyard_simulation::ObjectKey;
use capyard_simulation::dry_run::list_provider_crd_names;
use serde_json::{Value, json};

use crate::apply::{Batch, DryRunObject};
use crate::fleet::references::find_reachable;
use crate::fleet::{ClusterId, Fleet, ObjectId, list_raw_objects};
use crate::raw_object::{get_crd_name, get_name};
use crate::status::build_trees;

pub(super) struct ProjectedState {
    pub fleet: Fleet,
    /// The objects of `fleet` with all of their fields, and the Secrets of the batch.
    pub raw_objects: BTreeMap<ObjectId, Value>,
    crds: Vec<Value>,
    /// The stored Secrets. Each namespace is listed on first use.
    secrets_by_namespace: BTreeMap<String, Vec<Value>>,
}

/// A cluster that uses at least one object of a batch.
pub(super) struct AffectedCluster {
    pub id: ClusterId,
    /// The cluster's members, and the objects that they refer to.
    pub object_ids: BTreeSet<ObjectId>,
    pub is_ready: bool,
}

impl ProjectedState {
    /// Lists the stored objects, and merges `batch` into them. If `api` is `None`, there are none.
    pub(super) async fn read(
        api: Option<&KubeClient>,
        scheme: &Scheme,
        batch: &Batch<'_>,
    ) -> Result<Self> {
        let mut objects = BTreeMap::new();
        let mut crds = Vec::new();
        if let Some(api) = api {
            for (kind, object) in list_raw_objects(api).await? {
                let id = ObjectId::new(
                    &kind,
                    as_str_or_empty(&object["metadata"]["namespace"]),
                    get_name(&object),
                );
                objects.insert(id, (kind, object));
            }
            crds = api
                .list_with_type_meta(&ListParams {
                    metadata_only: true,
                    ..ListParams::all(CustomResourceDefinition::KIND)
                })
                .await?;
        }
        let provider_crds = list_provider_crd_names(&crds);
        let is_controller_input = |kind: &Kind| {
            kind.group.ends_with(group::CORE)
                || *kind == Secret::KIND
                || provider_crds.contains(&ObjectKey::new(kind, "", "").resource)
        };
        for object in batch
            .objects
            .iter()
            .filter(|object| is_controller_input(&object.target.kind))
        {
            let desired = build_desired_object(scheme, object);
            let metadata =
                json!({ "namespace": object.target.namespace, "name": object.target.name });
            let empty_object = json!({ "apiVersion": desired["apiVersion"], "kind": desired["kind"], "metadata": metadata });
            let (_, projected_object) = objects
                .entry(object.to_object_id())
                .or_insert((object.target.kind.clone(), empty_object));
            copy_fields(&desired, projected_object, &["spec", "data"]);
            copy_fields(
                &desired["metadata"],
                &mut projected_object["metadata"],
                &["labels", "annotations", "generation"],
            );
        }
        let fleet = Fleet::from_objects(
            objects
                .values()
                .filter(|(kind, _)| *kind != Secret::KIND)
                .cloned(),
        );
        let raw_objects = objects
            .into_iter()
            .map(|(id, (_, object))| (id, object))
            .collect();
        Ok(Self {
            fleet,
            raw_objects,
            crds,
            secrets_by_namespace: BTreeMap::new(),
        })
    }

    /// Projects the replacement of the installed CRDs with those of `scheme`.
    pub(super) fn replace_crds(&mut self, scheme: &Scheme) {
        let replaced_names = BTreeSet::from_iter(
            scheme
                .definitions()
                .map(|definition| get_crd_name(&definition.kind)),
        );
        self.crds
            .retain(|crd| !replaced_names.contains(get_name(crd)));
        for (id, object) in &mut self.raw_objects {
            if let Some(definition) = scheme.find_definition(&id.group, &id.kind) {
                *object = definition.convert_to_storage_version(object.take()).0;
            }
        }
    }

    /// Returns each existing cluster, with its members and the objects that they refer to.
    pub(super) fn list_clusters(&self) -> impl Iterator<Item = (ClusterId, BTreeSet<ObjectId>)> {
        let existing_clusters = self
            .fleet
            .group_by_cluster()
            .into_iter()
            .filter(|(id, _)| self.fleet.get_cluster(id).is_some());
        existing_clusters.map(|(id, members)| (id, find_reachable(&self.fleet, members)))
    }

    pub(super) fn find_affected_clusters(&self, batch: &Batch) -> Vec<AffectedCluster> {
        let batch_ids: BTreeSet<_> = batch
            .objects
            .iter()
            .map(DryRunObject::to_object_id)
            .collect();
        let affected_clusters: BTreeMap<_, _> = self
            .list_clusters()
            .filter(|(_, object_ids)| !object_ids.is_disjoint(&batch_ids))
            .collect();
        let trees = build_trees(
            &self.fleet,
            &Vec::from_iter(affected_clusters.keys().cloned()),
        );
        affected_clusters
            .into_iter()
            .zip(trees)
            .map(|((id, object_ids), tree)| AffectedCluster {
                id,
                object_ids,
                is_ready: tree.is_ready(),
            })
            .collect()
    }

    /// Returns the CRDs, Secrets and objects that the controllers of the cluster `id` read.
    pub(super) async fn collect_inputs(
        &mut self,
        api: Option<&KubeClient>,
        id: &ClusterId,
        object_ids: &BTreeSet<ObjectId>,
    ) -> Result<Vec<Value>> {
        if let Some(api) = api
            && !self.secrets_by_namespace.contains_key(&id.namespace)
        {
            let selection = ListParams {
                namespace: id.namespace.clone(),
                ..ListParams::all(Secret::KIND)
            };
            self.secrets_by_namespace.insert(
                id.namespace.clone(),
                api.list_with_type_meta(&selection).await?,
            );
        }
        let stored_secrets = self
            .secrets_by_namespace
            .get(&id.namespace)
            .into_iter()
            .flatten();
        let batch_secrets = self
            .raw_objects
            .iter()
            .filter(|(object_id, _)| {
                object_id.namespace == id.namespace && object_id.kind == Secret::KIND.name
            })
            .map(|(_, secret)| secret);
        // Skip the keys and bootstrap data of other clusters, which are most of a namespace's
        // Secrets.
        let secrets = stored_secrets.chain(batch_secrets).filter(|object| {
            object["metadata"]["ownerReferences"].is_null()
                || object["type"] != secret::TYPE
                || object["metadata"]["labels"][label::CLUSTER_NAME] == *id.name
        });
        let objects = object_ids
            .iter()
            .filter_map(|object_id| self.raw_objects.get(object_id));
        Ok(self
            .crds
            .iter()
            .chain(secrets)
            .chain(objects)
            .cloned()
            .collect())
    }
}

/// Returns `object` in the storage version, with its defaults.
fn build_desired_object(scheme: &Scheme, object: &DryRunObject) -> Value {
    let mut desired = scheme
        .load_object(Document::from_value(object.after.clone()), None)
        .0
        .value;
    // Without a dry run, no API server has merged `stringData` into `data`.
    if let Some(string_data) = desired["stringData"].as_object() {
        let mut secret = Secret::default();
        for (key, value) in string_data {
            secret = secret.with_data(key, as_str_or_empty(value));
        }
        json_patch::merge(&mut desired, &json!({ "data": secret.data }));
    }
    desired
}

/// Copies those of `fields` that are set in `source` to `destination`.
fn copy_fields(source: &Value, destination: &mut Value, fields: &[&str]) {
    for field in fields.iter().filter(|field| !source[field].is_null()) {
        destination[field] = source[field].clone();
    }
}
