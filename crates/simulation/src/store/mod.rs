//! The API server behaviour that controllers can observe: resource versions, watches, finalizers,
//! field ownership and garbage collection.

mod field_ownership;

use std::collections::BTreeMap;
use std::sync::Arc;

use capyard_api::Kind;
use capyard_api::json::iter_items;
use capyard_kube_client::pluralize_kind;
use capyard_manifest::{Document, Scheme};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

/// The HTTP status code of a rejected request.
pub(crate) type ErrorStatus = u16;

/// Identifies an object in a store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectKey {
    /// `{plural}.{group}`, such as `machines.cluster.x-k8s.io`, or `pods.` for the core group.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's `metadata.name`.
    pub name: String,
}

impl ObjectKey {
    /// Returns the key of the object of `kind` named `name` in `namespace`.
    pub fn new(kind: &Kind, namespace: &str, name: &str) -> Self {
        Self {
            resource: format!("{}.{}", kind.plural, kind.group),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Returns the key of `object`. Missing fields become empty strings.
    pub fn from_object(object: &Value) -> Self {
        let to_string = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = Kind::split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
        let resource = format!(
            "{}.{group}",
            pluralize_kind(object["kind"].as_str().unwrap_or_default())
        );
        Self {
            resource,
            namespace: to_string(&object["metadata"]["namespace"]),
            name: to_string(&object["metadata"]["name"]),
        }
    }
}

/// The `propagationPolicy` of a deletion.
#[derive(Clone, Copy, PartialEq)]
pub enum PropagationPolicy {
    /// Dependents are deleted after their owner has been removed.
    Background,
    /// Dependents are deleted first, and their owner remains until they have been removed. Argo CD
    /// prunes with this policy.
    Foreground,
}

/// The event type (`ADDED`, `MODIFIED` or `DELETED`) and the object.
pub(crate) type WatchEvent = (&'static str, Arc<Value>);

/// The objects and watches of one simulated API server. Errors are HTTP status codes.
#[derive(Clone, Default)]
pub struct Store {
    /// Supplies schemas and defaults.
    scheme: Arc<Scheme>,
    pub(crate) objects: BTreeMap<ObjectKey, Arc<Value>>,
    /// One event for each resource version after `compacted_version`, with its resource name.
    event_log: Vec<(String, WatchEvent)>,
    compacted_version: usize,
    /// The open watches, each with its resource name.
    watchers: Vec<(String, UnboundedSender<WatchEvent>)>,
    pub(crate) now: Timestamp,
}

impl Store {
    /// Creates a store that holds a CRD, without its schema, for each kind in `scheme`.
    pub fn with_crds(scheme: Arc<Scheme>) -> Self {
        let crds: Vec<_> = scheme
            .definitions()
            .map(|definition| definition.to_crd(&Value::Null))
            .collect();
        let mut store = Self {
            scheme,
            ..Self::default()
        };
        for crd in crds {
            let versions: Value = iter_items(&crd["spec"]["versions"])
                .map(|version| {
 json!({ "name": version["name"], "served": version["served"], "storage": version["storage"] })})
                .collect();
            store.put(json!({
                "apiVersion": crd["apiVersion"],
                "kind": crd["kind"],
                "metadata": crd["metadata"],
                "spec": { "group": crd["spec"]["group"], "names": crd["spec"]["names"], "versions": versions },
            }));
        }
        store
    }

    /// Returns the resource version of the latest write.
    pub fn resource_version(&self) -> usize {
        self.compacted_version + self.event_log.len()
    }

    /// Returns the object with `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<&Value> {
        self.objects.get(key).map(AsRef::as_ref)
    }

    /// Iterates over all objects, in key order.
    pub fn list_all(&self) -> impl Iterator<Item = &Value> {
        self.objects.values().map(AsRef::as_ref)
    }

    /// Iterates over the objects of `kind` in all namespaces.
    pub fn list_by_kind(&self, kind: &Kind) -> impl Iterator<Item = &Value> + use<'_> {
        self.list_by_resource(ObjectKey::new(kind, "", "").resource)
    }

    pub(crate) fn list_by_resource(&self, resource: String) -> impl Iterator<Item = &Value> {
        let first_key = ObjectKey {
            resource,
            namespace: String::new(),
            name: String::new(),
        };
        self.objects
            .range(first_key.clone()..)
            .take_while(move |(key, _)| key.resource == first_key.resource)
            .map(|(_, object)| object.as_ref())
    }

    /// Creates or replaces `object`, including its status, without defaulting or conflict checks.
    pub fn put(&mut self, mut object: Value) {
        let key = ObjectKey::from_object(&object);
        if object["metadata"]["uid"].is_null() {
            self.initialize_metadata(&mut object);
        }
        self.commit(key, object);
    }

    /// Creates an object with defaults and without a status. Fails with 409 if it exists.
    pub fn create(&mut self, request_body: Value) -> Result<Arc<Value>, ErrorStatus> {
        let mut object = request_body.clone();
        field_ownership::record_update(
            &mut object,
            &Value::Null,
            &request_body,
            get_schema(&self.scheme, &request_body),
        );
        self.insert(object)
    }

    fn insert(&mut self, mut object: Value) -> Result<Arc<Value>, ErrorStatus> {
        let key = ObjectKey::from_object(&object);
        if self.objects.contains_key(&key) {
            return Err(409);
        }
        object.as_object_mut().ok_or(400_u16)?.remove("status");
        self.initialize_metadata(&mut object);
        let object = self.apply_defaults(object);
        Ok(self.commit(key, object))
    }

    /// Applies a JSON merge patch to the status if `is_status`, and otherwise to the other fields.
    /// Fails with 409 if `patch` has a stale `resourceVersion`.
    pub fn merge_patch(
        &mut self,
        key: &ObjectKey,
        is_status: bool,
        mut patch: Value,
    ) -> Result<Arc<Value>, ErrorStatus> {
        let before = self.objects.get(key).ok_or(404_u16)?.clone();
        let version = &patch["metadata"]["resourceVersion"];
        if !version.is_null() && *version != before["metadata"]["resourceVersion"] {
            return Err(409);
        }
        patch
            .as_object_mut()
            .ok_or(400_u16)?
            .retain(|field, _| (field == "status") == is_status);
        let mut after = (*before).clone();
        json_patch::merge(&mut after, &patch);
        if !is_status {
            field_ownership::record_update(
                &mut after,
                &before,
                &patch,
                get_schema(&self.scheme, &before),
            );
        }
        self.update(key, before, after)
    }

    /// Performs a server-side apply as `field_manager`. It always forces conflicts, as the
    /// controllers do.
    pub fn apply(
        &mut self,
        field_manager: &str,
        mut applied_object: Value,
    ) -> Result<Arc<Value>, ErrorStatus> {
        let key = ObjectKey::from_object(&applied_object);
        applied_object
            .as_object_mut()
            .ok_or(400_u16)?
            .remove("status");
        let before = self.objects.get(&key).cloned();
        let uid = &applied_object["metadata"]["uid"];
        match &before {
            None if !uid.is_null() => return Err(409),
            Some(before) if !uid.is_null() && *uid != before["metadata"]["uid"] => return Err(422),
            _ => {}
        }

        let after = field_ownership::apply_fields(
            before.as_deref(),
            field_manager,
            &applied_object,
            get_schema(&self.scheme, &applied_object),
        );
        match before {
            Some(before) => self.update(&key, before, after),
            None => self.insert(after),
        }
    }

    /// Deletes the object with `key`, and returns it if finalizers prevent its removal. Fails with
    /// 409 if `uid` is set and differs from the object's.
    pub fn delete(
        &mut self,
        key: &ObjectKey,
        uid: Option<&str>,
        propagation: PropagationPolicy,
    ) -> Result<Option<Arc<Value>>, ErrorStatus> {
        let mut object = self.get(key).ok_or(404_u16)?.clone();
        let metadata = &mut object["metadata"];
        if uid.is_some_and(|uid| metadata["uid"] != uid) {
            return Err(409);
        }
        if metadata["deletionTimestamp"].is_null() {
            metadata["deletionTimestamp"] = self.format_timestamp();
            metadata["generation"] = (metadata["generation"].as_i64().unwrap_or(0) + 1).into();
            if propagation == PropagationPolicy::Foreground {
                metadata["finalizers"] = list_finalizers(metadata)
                    .cloned()
                    .chain([FOREGROUND_FINALIZER.into()])
                    .collect();
            }
            self.commit(key.clone(), object);
        }
        Ok(self.objects.get(key).cloned())
    }

    /// Closes every watch and compacts the event log, so that clients must list again.
    pub fn close_watches(&mut self) {
        self.compact();
        self.watchers.clear();
    }

    /// Discards the event log, as etcd's compaction does.
    pub fn compact(&mut self) {
        self.compacted_version = self.resource_version();
        self.event_log.clear();
    }

    /// Watches `resource` for events after `start_version`. Fails with 410 if that version has been
    /// compacted or does not exist yet.
    pub(crate) fn watch(
        &mut self,
        resource: &str,
        start_version: usize,
    ) -> Result<UnboundedReceiver<WatchEvent>, ErrorStatus> {
        let start_index = start_version
            .checked_sub(self.compacted_version)
            .ok_or(410_u16)?;
        let past_events = self.event_log.get(start_index..).ok_or(410_u16)?;
        let (sender, receiver) = unbounded_channel();
        for (event_resource, event) in past_events {
            if event_resource == resource {
                let _ = sender.send(event.clone());
            }
        }
        self.watchers.push((resource.into(), sender));
        Ok(receiver)
    }

    /// Returns the current time in RFC 3339 format, in whole seconds.
    pub(crate) fn format_timestamp(&self) -> Value {
        self.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
    }

    fn initialize_metadata(&self, object: &mut Value) {
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.resource_version()).into();
        metadata["generation"] = 1.into();
        metadata["creationTimestamp"] = self.format_timestamp();
    }

    fn apply_defaults(&self, object: Value) -> Value {
        self.scheme
            .load_object(Document::from_value(object), None)
            .0
            .value
    }

    fn update(
        &mut self,
        key: &ObjectKey,
        before: Arc<Value>,
        mut after: Value,
    ) -> Result<Arc<Value>, ErrorStatus> {
        let old_metadata = &before["metadata"];
        let is_new = |finalizer: &Value| {
            !list_finalizers(old_metadata).any(|existing| existing == finalizer)
        };
        if !old_metadata["deletionTimestamp"].is_null()
            && list_finalizers(&after["metadata"]).any(is_new)
        {
            return Err(422);
        }
        if after["spec"] != before["spec"] {
            after = self.apply_defaults(after);
        }
        if after["spec"] != before["spec"] {
            after["metadata"]["generation"] =
                (old_metadata["generation"].as_i64().unwrap_or(0) + 1).into();
        }
        Ok(if after == *before {
            before
        } else {
            self.commit(key.clone(), after)
        })
    }

    /// Stores `object` under a new resource version and notifies the watchers. Removes the object
    /// if it has a `deletionTimestamp` and no finalizers.
    fn commit(&mut self, key: ObjectKey, mut object: Value) -> Arc<Value> {
        object["metadata"]["resourceVersion"] = (self.resource_version() + 1).to_string().into();
        let object = Arc::new(object);
        let resource = key.resource.clone();
        let is_deleting = !object["metadata"]["deletionTimestamp"].is_null();
        let event_type = if is_deleting && list_finalizers(&object["metadata"]).next().is_none() {
            self.objects.remove(&key);
            "DELETED"
        } else if self.objects.insert(key, object.clone()).is_some() {
            "MODIFIED"
        } else {
            "ADDED"
        };
        self.watchers.retain(|(watched_resource, watcher)| {
            *watched_resource != resource || watcher.send((event_type, object.clone())).is_ok()
        });
        self.event_log
            .push((resource, (event_type, object.clone())));
        object
    }

    /// Runs the garbage collector once. Returns whether it changed any object.
    pub fn collect_garbage(&mut self) -> bool {
        let objects_by_uid: BTreeMap<_, _> = self
            .list_all()
            .map(|object| (object["metadata"]["uid"].as_str(), object))
            .collect();
        let mut deletions = Vec::new();
        let mut finalizer_patches = Vec::new();
        for (key, object) in &self.objects {
            let owners: Vec<_> = list_owner_references(object)
                .map(|reference| objects_by_uid.get(&reference["uid"].as_str()).copied())
                .collect();
            let is_orphan = !owners.is_empty()
                && owners
                    .iter()
                    .all(|owner| owner.is_none_or(has_foreground_finalizer));
            let mut dependent_references = self
                .list_all()
                .flat_map(list_owner_references)
                .filter(|reference| reference["uid"] == object["metadata"]["uid"]);
            if is_orphan && object["metadata"]["deletionTimestamp"].is_null() {
                // A foreground deletion cascades to dependents that have dependents themselves.
                let is_foreground =
                    owners.iter().any(Option::is_some) && dependent_references.next().is_some();
                let propagation = if is_foreground {
                    PropagationPolicy::Foreground
                } else {
                    PropagationPolicy::Background
                };
                deletions.push((key.clone(), propagation));
            } else if has_foreground_finalizer(object)
                && !dependent_references.any(|reference| reference["blockOwnerDeletion"] == true)
            {
                let finalizers: Value = list_finalizers(&object["metadata"])
                    .filter(|name| *name != FOREGROUND_FINALIZER)
                    .cloned()
                    .collect();
                finalizer_patches.push((
                    key.clone(),
                    json!({ "metadata": { "finalizers": finalizers } }),
                ));
            }
        }
        let initial_version = self.resource_version();
        for (key, propagation) in deletions {
            let _ = self.delete(&key, None, propagation);
        }
        for (key, patch) in finalizer_patches {
            let _ = self.merge_patch(&key, false, patch);
        }
        self.resource_version() != initial_version
    }
}

fn get_schema<'a>(scheme: &'a Scheme, object: &Value) -> &'a Value {
    let group = Kind::split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0;
    let kind = object["kind"].as_str().unwrap_or_default();
    scheme
        .find_definition(group, kind)
        .map_or(&Value::Null, |definition| definition.schema())
}

fn has_foreground_finalizer(object: &Value) -> bool {
    list_finalizers(&object["metadata"]).any(|name| name == FOREGROUND_FINALIZER)
}

fn list_finalizers(metadata: &Value) -> impl Iterator<Item = &Value> {
    iter_items(&metadata["finalizers"])
}

fn list_owner_references(object: &Value) -> impl Iterator<Item = &Value> {
    iter_items(&object["metadata"]["ownerReferences"])
}
