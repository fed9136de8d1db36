//! Executes the effects of a reconcile, and writes each response through to the cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_api::Kind;
use capyard_kube_client::{
    ApiError, ApplyOptions, ObjectRef, WriteRequest, map_api_error, parse_response,
};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Manager;
use crate::ReconcileError;
use crate::cache::{ClusterTarget, Entry, ObjectKey, StoreId};
use crate::effect::{Effect, Write, WriteOperation};
use crate::state::State;

/// Identifies one object in one cluster.
type WriteKey = (ClusterTarget, ObjectRef);

pub(super) enum WriteError {
    /// The object has changed since it was read. The reconcile is retried and reports no error.
    Conflict,
    Failed {
        error: ReconcileError,
        /// The kind of the object, if the write was a deletion.
        deleted_kind: Option<Box<Kind>>,
    },
}

impl Manager {
    /// Executes `effects` in order, and stops at the first failure.
    pub(super) async fn apply_effects(
        self: &Arc<Self>,
        effects: Vec<Effect>,
    ) -> Result<(), WriteError> {
        let mut patched_versions = BTreeMap::new();
        for effect in effects {
            match effect {
                Effect::Write(write) => self.execute_write(write, &mut patched_versions).await?,
                Effect::StartAction(key, action) => self.spawn_action(key, action),
                Effect::Denied(error) => {
                    return Err(WriteError::Failed {
                        error,
                        deleted_kind: None,
                    });
                }
            }
        }
        Ok(())
    }

    /// `patched_versions` has the resource version that each earlier patch of this reconcile
    /// produced. A later patch of the same object uses it as its precondition.
    async fn execute_write(
        self: &Arc<Self>,
        write: Write,
        patched_versions: &mut BTreeMap<WriteKey, u64>,
    ) -> Result<(), WriteError> {
        let Write {
            cluster,
            target,
            mut operation,
        } = write;
        let key = (cluster, target);
        if let WriteOperation::MergePatch {
            patch,
            resource_version,
            ..
        } = &mut operation
        {
            if let Some(patched_version) = patched_versions.get(&key) {
                *resource_version = patched_version.to_string();
            }
            patch["metadata"]["resourceVersion"] = resource_version.as_str().into();
        }
        let (cluster, target) = &key;
        let _permit = match cluster {
            ClusterTarget::Management => Some(
                self.write_permits
                    .acquire()
                    .await
                    .map_err(|_| WriteError::Conflict)?,
            ),
            ClusterTarget::Workload(_) if self.write_permits.is_closed() => {
                return Err(WriteError::Conflict);
            }
            ClusterTarget::Workload(_) => None,
        };
        let is_first_in_flight = self.with_state(|state| match &operation {
            WriteOperation::MergePatch {
                resource_version, ..
            } if is_stale_version(state, &key, resource_version) => Err(WriteError::Conflict),
            _ => Ok(state.writes_in_flight.insert(key.clone())),
        })?;
        let response = self.send_request(&key, &operation).await;
        self.with_state(|state| {
            if is_first_in_flight {
                state.writes_in_flight.remove(&key);
            }
            if let Ok(entry) = &response {
                write_through(state, &key, &operation, entry.as_ref());
            }
        });
        let entry = response.map_err(|error| self.handle_write_error(&key, &operation, &error))?;
        let verb = operation.describe_verb();
        match operation {
            WriteOperation::Create(_) | WriteOperation::Delete { .. } => {
                tracing::info!(namespace = target.namespace, "{verb} {target}")
            }
            _ => tracing::debug!(namespace = target.namespace, "{verb} {target}"),
        }
        if let (WriteOperation::MergePatch { .. }, Some(entry)) = (operation, entry)
            && entry.resource_version != 0
        {
            patched_versions.insert(key, entry.resource_version);
        }
        Ok(())
    }

    /// Returns the object after the write, or `None` if a deletion has removed it.
    async fn send_request(
        &self,
        (cluster, target): &WriteKey,
        operation: &WriteOperation,
    ) -> Result<Option<Arc<Entry>>, ApiError> {
        let request = match operation {
            WriteOperation::Create(object) => WriteRequest::Create(object),
            WriteOperation::Apply {
                field_manager,
                object,
            } => WriteRequest::Apply(
                object,
                ApplyOptions {
                    field_manager,
                    ..ApplyOptions::default()
                },
            ),
            WriteOperation::MergePatch {
                subresource, patch, ..
            } => WriteRequest::MergePatch(subresource, patch),
            WriteOperation::Delete { uid } => WriteRequest::Delete(uid),
        };
        let body = self
            .shared
            .get_client(cluster)
            .send_write(target, request)
            .await?;
        let options = self.shared.cache_config.get_parse_options(&target.kind);
        let entry = str::from_utf8(&body)
            .ok()
            .and_then(|text| Entry::parse(text, options));
        if entry.is_none() {
            // A body that is not an object, such as a `Status`, must still be valid JSON.
            parse_response::<IgnoredAny>(&body)?;
        }
        Ok(entry.filter(|entry| {
            entry.is_deleting || !matches!(operation, WriteOperation::Delete { .. })
        }))
    }

    fn handle_write_error(
        self: &Arc<Self>,
        key: &WriteKey,
        operation: &WriteOperation,
        error: &ApiError,
    ) -> WriteError {
        match (error.code(), operation) {
            (Some(409), _) => return WriteError::Conflict,
            (Some(404), WriteOperation::MergePatch { .. }) if !error.is_namespace_missing() => {
                return WriteError::Conflict;
            }
            (Some(400..500), _) => {}
            _ if error.is_webhook_failure() => {}
            // The write may have been applied. Reconciling on the old cache could create a
            // duplicate Machine, so relist first.
            _ => self.with_state(|state| {
                for store_id in find_store_ids(state, key) {
                    self.relist_store(state, &store_id);
                }
            }),
        }
        let (_, target) = key;
        let is_deletion = matches!(operation, WriteOperation::Delete { .. });
        WriteError::Failed {
            error: map_api_error(&format!("{} {target}", operation.describe_verb()), error).into(),
            deleted_kind: is_deletion.then(|| Box::new(target.kind.clone())),
        }
    }
}

/// Whether a patch with `resource_version` as its precondition would conflict. Such a patch is not
/// sent, because rejecting it costs the API server as much as a write.
fn is_stale_version(state: &State, key: &WriteKey, resource_version: &str) -> bool {
    let (cluster, target) = key;
    let resource_version = resource_version.parse().unwrap_or(u64::MAX);
    let mut cached_entries = state
        .find_stores(cluster, target)
        .filter_map(|(_, store)| store.get(&ObjectKey::from(target)));
    state.writes_in_flight.contains(key)
        || cached_entries.any(|entry| entry.resource_version > resource_version)
}

fn find_store_ids(state: &State, (cluster, target): &WriteKey) -> Vec<Arc<StoreId>> {
    state
        .find_stores(cluster, target)
        .map(|(store_id, _)| store_id.clone())
        .collect()
}

/// Stores the response `entry` of a successful write in every store that may contain the object.
fn write_through(
    state: &mut State,
    key: &WriteKey,
    operation: &WriteOperation,
    entry: Option<&Arc<Entry>>,
) {
    let (_, target) = key;
    let object_key = ObjectKey::from(target);
    for store_id in find_store_ids(state, key) {
        let has_selector = !store_id.params.label_selector.is_empty()
            || !store_id.params.field_selector.is_empty();
        state.update_store(&store_id, |store| match (entry, operation) {
            // Removing the last finalizer deletes the object, although the response contains it.
            (Some(entry), WriteOperation::MergePatch { patch, .. })
                if entry.is_deleting
                    && patch["metadata"].get("finalizers") == Some(&Value::Null) =>
            {
                store.record_deletion(&object_key, &entry.uid)
            }
            (Some(entry), _) if !has_selector || store.get(&object_key).is_some() => {
                store.record_write(entry.clone())
            }
            (None, WriteOperation::Delete { uid }) => store.record_deletion(&object_key, uid),
            _ => Vec::new(),
        });
    }
}
