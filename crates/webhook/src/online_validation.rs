//! Runs validation rules against the objects of a live management cluster.

use std::collections::HashMap;

use capyard_api::builtin::{ConfigMap, CustomResourceDefinition, Secret};
use capyard_api::{Kind, ObjectMeta, Resource};
use capyard_findings::Finding;
use capyard_kube_client::{
    ApiError, KubeClient, ListParams, ObjectRef, WatchEvent, pluralize_kind,
};
use capyard_manifest::{Document, ObjectKey, ObjectSet, Scheme};
use capyard_runtime::{run_blocking, select_contract_version};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;

const MAX_CONCURRENT_READS: usize = 16;

/// For each installed provider CRD, by name, the API version that implements the contract.
#[derive(Clone, Default)]
pub struct ContractVersions(HashMap<String, String>);

impl ContractVersions {
    pub(crate) fn build_list_params() -> ListParams {
        ListParams {
            metadata_only: true,
            ..ListParams::all(CustomResourceDefinition::KIND)
        }
    }

    /// Lists the CRDs of the cluster and reads their contract labels.
    pub async fn load(api: &KubeClient) -> Result<Self, ApiError> {
        let mut contracts = Self::default();
        contracts.apply_event(WatchEvent::Listed(
            api.list(&Self::build_list_params()).await?,
        ));
        Ok(contracts)
    }

    pub(crate) fn apply_event(&mut self, event: WatchEvent) {
        let parse_entry = |crd: &Value| {
            let metadata = ObjectMeta::deserialize(&crd["metadata"]).ok()?;
            Some((
                metadata.name.clone(),
                select_contract_version(&metadata)?.to_owned(),
            ))
        };
        match event {
            WatchEvent::Listed(list) => {
                self.0 = list.items.iter().filter_map(parse_entry).collect()
            }
            WatchEvent::Applied(crd) => self.0.extend(parse_entry(&crd)),
            WatchEvent::Deleted(crd) => {
                self.0
                    .remove(crd["metadata"]["name"].as_str().unwrap_or_default());
            }
        }
    }

    /// Returns the contract API version of `kind` in `group`, if its CRD has one.
    pub fn get_version(&self, group: &str, kind: &str) -> Option<String> {
        self.0
            .get(&format!("{}.{group}", pluralize_kind(kind)))
            .cloned()
    }
}

/// Validates `objects` with the rules of `scheme`. Fetches each live object that a rule requests
/// and repeats, until no rule requests another.
pub async fn validate_online(
    api: &KubeClient,
    scheme: &Scheme,
    contracts: &ContractVersions,
    objects: &mut ObjectSet,
) -> Result<Vec<Finding>, ApiError> {
    let load_object = |value| scheme.load_object(Document::from_value(value), None).0;
    let fetch_object = async |key: ObjectKey| {
        let kind = match scheme.find_definition(&key.group, &key.kind) {
            Some(definition) => Some(definition.kind.clone()),
            None if key.group.is_empty() => [Secret::KIND, ConfigMap::KIND]
                .into_iter()
                .find(|kind| key.has_kind(kind)),
            None => contracts.get_version(&key.group, &key.kind).map(|version| {
                Kind::new_owned(&key.group, &version, &key.kind, &pluralize_kind(&key.kind))
            }),
        };
        let object = match kind {
            Some(kind) => {
                api.get(&ObjectRef::new(kind, &key.namespace, &key.name))
                    .await?
            }
            None => None,
        };
        Ok::<_, ApiError>((key, object.map(load_object)))
    };
    loop {
        // Rules evaluate templates and CEL, which must not occupy an async worker.
        let findings = run_blocking(|| scheme.validate_objects(objects));
        let mut missing_keys = objects.take_requested_keys();
        if missing_keys.is_empty() {
            return Ok(findings);
        }
        for key in missing_keys.extract_if(.., |key| key.name.is_empty()) {
            let list = match scheme.find_definition(&key.group, &key.kind) {
                Some(definition) => {
                    api.list(&ListParams::all(definition.kind.clone()))
                        .await?
                        .items
                }
                None => Vec::new(),
            };
            objects.insert_live_object(key.clone(), None);
            objects.insert_live_list(key, list.into_iter().map(load_object).collect());
        }
        let fetched: Vec<_> = stream::iter(missing_keys)
            .map(fetch_object)
            .buffer_unordered(MAX_CONCURRENT_READS)
            .try_collect()
            .await?;
        for (key, object) in fetched {
            objects.insert_live_object(key, object);
        }
    }
}
