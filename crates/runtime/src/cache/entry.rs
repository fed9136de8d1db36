//! One cached object, stored as JSON text and decoded on demand.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use capyard_api::conditions::names::REMOTE_CONNECTION_PROBE;
use capyard_api::names::annotation;
use capyard_api::{ObjectMeta, Resource};
use capyard_kube_client::raw_json::{RawObject, RawResource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::managed_fields::AppliedFields;
use super::{FieldIndex, IndexKey, ObjectKey, compute_hash};
use crate::ReconcileError;
use crate::codes::UNREADABLE_OBJECT;

/// Limits the objects that are kept decoded. A decoded object is several times the size of its
/// JSON, and most objects of a large fleet are rarely read.
const MAX_DECODED_OBJECT_COUNT: usize = 2048;

/// Selects what [`Entry::parse`] keeps and indexes.
#[derive(Clone, Copy, Default)]
pub(crate) struct ParseOptions<'a> {
    /// Whether to drop every top-level field except `metadata`.
    pub metadata_only: bool,
    pub field_indexes: &'a [FieldIndex],
    /// The field managers whose `managedFields` entries are kept.
    pub field_managers: &'a [String],
}

pub(crate) struct Entry {
    pub key: Arc<ObjectKey>,
    pub uid: String,
    /// The parsed `metadata.resourceVersion`, or 0 if it is not a number.
    pub resource_version: u64,
    pub is_deleting: bool,
    pub index_keys: Box<[IndexKey]>,
    /// The hash of the fields whose change requeues a reader that watches with a predicate.
    pub predicate_hash: u64,
    has_generation: bool,
    json: Box<str>,
    applied_fields: AppliedFields,
    /// The decoded object, once for each Rust type that it was read as.
    decoded: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    /// The hashes of server-side applies that are known to be no-ops. An owner repeats the same
    /// apply in every reconcile.
    noop_apply_hashes: Mutex<Vec<u64>>,
}

impl Entry {
    /// Returns `None` unless `text` is a JSON object with a `metadata.name`.
    pub(crate) fn parse(text: &str, options: ParseOptions) -> Option<Arc<Self>> {
        let remaining_annotations;
        let mut object: RawResource = serde_json::from_str(text).ok()?;
        let mut annotations = object.metadata.get_object("annotations");
        // This annotation is a copy of the whole object, including the data of a Secret.
        if annotations.remove(annotation::LAST_APPLIED).is_some() {
            remaining_annotations = annotations.to_raw()?;
            object
                .metadata
                .insert("annotations", &remaining_annotations);
        }
        if options.metadata_only {
            object.other_fields = RawObject::default();
        }
        // List items may lack these two fields, and must compare equal to watched objects.
        object.other_fields.remove("apiVersion");
        object.other_fields.remove("kind");
        let json = object.to_text()?;

        let RawResource {
            metadata: mut raw_metadata,
            other_fields,
            managed_fields,
        } = object;
        let metadata = raw_metadata
            .decode::<ObjectMeta>()
            .filter(|metadata| !metadata.name.is_empty())?;
        raw_metadata.remove("resourceVersion");
        // The spec is not hashed, because `metadata.generation` changes with it.
        let status_fields = extract_predicate_fields(&other_fields.get_object("status"));
        let predicate_hash = compute_hash((Vec::from_iter(raw_metadata.iter()), status_fields));
        Some(Arc::new(Self {
            resource_version: metadata.resource_version.parse().unwrap_or(0),
            has_generation: metadata.generation > 0,
            is_deleting: metadata.is_deleting(),
            index_keys: IndexKey::extract_index_keys(
                &metadata,
                &other_fields.get_object("spec"),
                options.field_indexes,
            ),
            predicate_hash,
            key: Arc::new(ObjectKey {
                namespace: metadata.namespace,
                name: metadata.name,
            }),
            uid: metadata.uid,
            applied_fields: AppliedFields::parse(managed_fields, options.field_managers),
            decoded: Mutex::default(),
            noop_apply_hashes: Mutex::default(),
            json,
        }))
    }

    /// Copies the known no-op applies from `previous` if only the status has changed, as it has in
    /// most new versions. No controller applies a status.
    pub(super) fn inherit_noop_applies(&self, previous: &Self) {
        let is_status_change = self.has_generation
            && self.predicate_hash == previous.predicate_hash
            && self.applied_fields == previous.applied_fields;
        if is_status_change {
            self.noop_apply_hashes
                .lock()
                .clone_from(&previous.noop_apply_hashes.lock());
        }
    }

    /// Whether a server-side apply of `desired` by `field_manager` would change nothing.
    pub(crate) fn is_noop_apply(&self, field_manager: &str, desired: &impl Resource) -> bool {
        let Ok(desired_json) = serde_json::to_vec(desired) else {
            return false;
        };
        let apply_hash = compute_hash((field_manager, desired_json));
        let mut noop_hashes = self.noop_apply_hashes.lock();
        if noop_hashes.contains(&apply_hash) {
            return true;
        }
        let is_noop = self
            .applied_fields
            .is_noop_apply(field_manager, &json!(desired), &self.json);
        if is_noop {
            noop_hashes.push(apply_hash);
        }
        is_noop
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

/// Returns the JSON text of the `status` fields that are part of [`Entry::predicate_hash`].
fn extract_predicate_fields<'a>(status: &RawObject<'a>) -> [Option<&'a str>; 5] {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Condition<'a> {
        r#type: Option<&'a str>,
        status: Option<&'a str>,
        last_transition_time: Option<&'a str>,
    }
    let conditions: Vec<Condition> = status.get("conditions").unwrap_or_default();
    let connection_condition = conditions
        .into_iter()
        .find(|condition| condition.r#type == Some(REMOTE_CONNECTION_PROBE))
        .unwrap_or_default();
    [
        status.get_text("initialization"),
        status.get_text("failureDomains"),
        status.get_text("nodeRef"),
        connection_condition.status,
        connection_condition.last_transition_time,
    ]
}

/// Decodes entries and caches the results. Above [`MAX_DECODED_OBJECT_COUNT`] it evicts the oldest.
#[derive(Default)]
pub(crate) struct Decoder(Mutex<VecDeque<Weak<Entry>>>);

impl Decoder {
    pub(crate) fn decode<R: Resource>(&self, entry: &Arc<Entry>) -> Result<Arc<R>, ReconcileError> {
        self.decode_with_fields(entry, |object| object)
    }

    /// Like [`Self::decode`]. `fill_fields` sets the fields that are not part of the JSON.
    pub(crate) fn decode_with_fields<R: Resource>(
        &self,
        entry: &Arc<Entry>,
        fill_fields: impl FnOnce(R) -> R,
    ) -> Result<Arc<R>, ReconcileError> {
        if let Some(cached_object) = entry
            .decoded
            .lock()
            .iter()
            .find_map(|decoded| decoded.clone().downcast().ok())
        {
            return Ok(cached_object);
        }
        let object = serde_json::from_str(&entry.json).map_err(|error| {
            let cause = format!("{} {} cannot be read: {error}", R::KIND, entry.key.name);
            ReconcileError::blocked(
                UNREADABLE_OBJECT,
                cause,
                "correct that field, or upgrade capyard if a newer version wrote it",
            )
        })?;
        let object = Arc::new(fill_fields(object));
        self.cache_decoded_object(entry, object.clone());
        Ok(object)
    }

    fn cache_decoded_object(&self, entry: &Arc<Entry>, object: Arc<dyn Any + Send + Sync>) {
        let mut decoded_entries = self.0.lock();
        if decoded_entries.len() >= MAX_DECODED_OBJECT_COUNT
            && let Some(oldest_entry) = decoded_entries.pop_front().as_ref().and_then(Weak::upgrade)
        {
            *oldest_entry.decoded.lock() = Vec::new();
        }
        decoded_entries.push_back(Arc::downgrade(entry));
        entry.decoded.lock().push(object);
    }
}

#[cfg(test)]
mod tests {
    use capyard_api::Cluster;
    use capyard_api::builtin::Secret;
    use serde_json::Value;

    use super::*;

    const FIELD_MANAGER: &str = "test-controller";

    fn parse_entry(object: Value, options: ParseOptions) -> Arc<Entry> {
        Entry::parse(&format!("{object:#}"), options).unwrap()
    }

    #[test]
    fn metadata_only_entry_contains_no_secret_data() {
        let metadata = json!({"name": "s", "annotations": {annotation::LAST_APPLIED: "hunter2", "other": "kept"}});
        let options = ParseOptions {
            metadata_only: true,
            ..ParseOptions::default()
        };
        let entry = parse_entry(
            json!({"metadata": metadata, "data": {"password": "hunter2"}}),
            options,
        );
        assert!(!entry.json.contains("hunter2"));
        assert_eq!(
            Decoder::default()
                .decode::<Secret>(&entry)
                .unwrap()
                .metadata
                .annotation("other"),
            Some("kept")
        );
    }

    /// Returns the predicate hashes of an object before and after its condition of `condition_type`
    /// becomes true. The object's generation changes from 1 to `new_generation`.
    fn hash_condition_transition(condition_type: &str, new_generation: u64) -> [u64; 2] {
        [("1", 1, "False"), ("2", new_generation, "True")].map(|(resource_version, generation, status)| {
            let conditions = [json!({"type": condition_type, "status": status, "message": resource_version})];
            let metadata = json!({"name": "c", "resourceVersion": resource_version, "generation": generation});
            let object = json!({"metadata": metadata, "status": {"conditions": conditions}});
            parse_entry(object, ParseOptions::default()).predicate_hash
        })
    }

    #[test]
    fn predicate_hash_ignores_ready_condition() {
        let [before, after] = hash_condition_transition("Ready", 1);
        assert_eq!(before, after);
    }

    #[test]
    fn predicate_hash_changes_with_generation() {
        let [before, after] = hash_condition_transition("Ready", 2);
        assert_ne!(before, after);
    }

    #[test]
    fn predicate_hash_changes_with_remote_connection_condition() {
        let [before, after] = hash_condition_transition(REMOTE_CONNECTION_PROBE, 1);
        assert_ne!(before, after);
    }

    #[derive(Clone, Copy)]
    struct ClusterVersion {
        generation: u64,
        is_paused: bool,
        /// The field manager that owns `spec.paused`.
        field_manager: &'static str,
    }

    const APPLIED: ClusterVersion = ClusterVersion {
        generation: 1,
        is_paused: true,
        field_manager: FIELD_MANAGER,
    };

    /// Whether applying `spec.paused: true`, a no-op on `old`, is still one after the update to
    /// `new`.
    fn is_noop_after_update(old: ClusterVersion, new: ClusterVersion) -> bool {
        let field_managers = [FIELD_MANAGER.into()];
        let [old, new] = [old, new].map(|version| {
            let fields = json!({"f:spec": {"f:paused": {}}});
            let managed_fields = json!([{"manager": version.field_manager, "operation": "Apply", "fieldsV1": fields}]);
            let metadata = json!({"name": "c", "generation": version.generation, "managedFields": managed_fields});
            let options = ParseOptions { field_managers: &field_managers, ..ParseOptions::default() };
            parse_entry(json!({"metadata": metadata, "spec": {"paused": version.is_paused}}), options)
        });
        let desired: Cluster =
            serde_json::from_value(json!({"metadata": {"name": "c"}, "spec": {"paused": true}}))
                .unwrap();
        assert!(old.is_noop_apply(FIELD_MANAGER, &desired));
        new.inherit_noop_applies(&old);
        new.is_noop_apply(FIELD_MANAGER, &desired)
    }

    #[test]
    fn apply_stays_noop_for_unchanged_object() {
        assert!(is_noop_after_update(APPLIED, APPLIED));
    }

    #[test]
    fn apply_is_needed_after_spec_change() {
        assert!(!is_noop_after_update(
            APPLIED,
            ClusterVersion {
                generation: 2,
                is_paused: false,
                ..APPLIED
            }
        ));
    }

    #[test]
    fn apply_is_needed_after_field_ownership_change() {
        assert!(!is_noop_after_update(
            APPLIED,
            ClusterVersion {
                field_manager: "other-controller",
                ..APPLIED
            }
        ));
    }

    #[test]
    fn apply_is_needed_after_spec_change_of_kind_without_generation() {
        let old = ClusterVersion {
            generation: 0,
            ..APPLIED
        };
        assert!(!is_noop_after_update(
            old,
            ClusterVersion {
                is_paused: false,
                ..old
            }
        ));
    }

    #[test]
    fn evicts_oldest_decoded_objects_above_limit() {
        let build_entry = |index| {
            parse_entry(
                json!({"metadata": {"name": format!("c{index}")}, "spec": {}}),
                ParseOptions::default(),
            )
        };
        let entries = Vec::from_iter((0..MAX_DECODED_OBJECT_COUNT + 10).map(build_entry));
        let decoder = Decoder::default();
        for entry in &entries {
            decoder.decode::<Cluster>(entry).unwrap();
        }
        let decoded_count = entries
            .iter()
            .filter(|entry| !entry.decoded.lock().is_empty())
            .count();
        assert_eq!(decoded_count, MAX_DECODED_OBJECT_COUNT);
        assert_eq!(decoder.decode::<Cluster>(&entries[0]).unwrap().name(), "c0");
    }
}
