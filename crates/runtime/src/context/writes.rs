//! Queues writes to the management cluster. A write that would change nothing is dropped.

use capyard_api::builtin::{Event, InvolvedObject};
use capyard_api::json::create_merge_patch;
use capyard_api::{Kind, ObjectMeta, Resource};
use capyard_kube_client::{FIELD_MANAGER, ObjectRef, pluralize_kind, to_request_json};
use serde_json::json;

use super::ReconcileContext;
use crate::access::Verb;
use crate::cache::{ClusterTarget, ObjectKey};
use crate::effect::{Effect, Write, WriteOperation};

impl ReconcileContext<'_> {
    /// Queues the creation of `object`. If its name is taken, the reconcile is retried.
    pub fn create(&mut self, object: &impl Resource) {
        self.check_owner_references(&object.kind(), None, object.meta());
        self.queue_create(ClusterTarget::Management, object);
    }

    /// Queues a server-side apply of `object` as `field_manager`. An `object` that has a UID is
    /// never created.
    ///
    /// A no-op apply is dropped only if `field_manager` was passed to
    /// [`Registry::add_field_managers`](crate::Registry::add_field_managers).
    pub fn apply(&mut self, field_manager: &str, object: &impl Resource) {
        let target = ObjectRef::from_object(object);
        // This read is not recorded as a dependency, because the reconciler's decision ignores it.
        let informer = self
            .state
            .informers
            .get(&self.get_store_id(object.kind(), object.namespace()));
        let current = informer.and_then(|informer| informer.store.get(&ObjectKey::from(&target)));
        if current.is_some_and(|current| current.is_noop_apply(field_manager, object)) {
            return;
        }
        self.check_owner_references(&target.kind, None, object.meta());
        let verb = if object.meta().uid.is_empty() {
            Verb::Create
        } else {
            Verb::Edit
        };
        let operation = WriteOperation::Apply {
            field_manager: field_manager.into(),
            object: to_request_json(object),
        };
        self.queue_write(ClusterTarget::Management, target, verb, operation);
    }

    /// Queues a patch with the changes that `mutate` makes to the metadata or spec of `object`. If
    /// the stored object has changed since it was read, the reconcile is retried.
    pub fn patch<R: Resource>(&mut self, object: &R, mutate: impl FnOnce(&mut R)) {
        self.queue_patch(ClusterTarget::Management, object, Verb::Edit, mutate);
    }

    /// Like `patch`, for metadata only. Does not clone the whole object if nothing changes.
    pub fn patch_metadata<R: Resource>(&mut self, object: &R, mutate: impl Fn(&mut ObjectMeta)) {
        let mut updated_metadata = object.meta().clone();
        mutate(&mut updated_metadata);
        if updated_metadata != *object.meta() || !self.patched_objects.is_empty() {
            self.patch(object, |object| mutate(object.meta_mut()));
        }
    }

    /// Queues a patch that sets the status of `object` to the status of its copy `updated`.
    pub fn replace_status<R: Resource>(&mut self, object: &R, updated: &R) {
        if updated != object {
            self.patch_status(object, |object| object.clone_from(updated));
        }
    }

    /// Queues a patch with the changes that `mutate` makes to the status of `object`.
    pub fn patch_status<R: Resource>(&mut self, object: &R, mutate: impl FnOnce(&mut R)) {
        self.queue_patch(ClusterTarget::Management, object, Verb::EditStatus, mutate);
    }

    /// Queues the deletion of `object`, unless it is already being deleted.
    pub fn delete(&mut self, object: &impl Resource) {
        self.queue_delete(ClusterTarget::Management, object);
    }

    /// Queues a patch that adds `finalizer` to `object`, if it is absent.
    pub fn add_finalizer<R: Resource>(&mut self, object: &R, finalizer: &str) {
        if !object.meta().has_finalizer(finalizer) {
            self.patch(object, |object| {
                object.meta_mut().finalizers.push(finalizer.into())
            });
        }
    }

    /// Queues a patch that removes `finalizer` from `object`.
    pub fn remove_finalizer<R: Resource>(&mut self, object: &R, finalizer: &str) {
        self.patch(object, |object| {
            object
                .meta_mut()
                .finalizers
                .retain(|name| name != finalizer)
        });
    }

    /// Queues a patch that sets the annotation `key` of `object` to `value`.
    pub fn set_annotation<R: Resource>(&mut self, object: &R, key: &str, value: impl Into<String>) {
        self.patch(object, |object| {
            object.meta_mut().set_annotation(key, Some(value))
        });
    }

    /// Queues a patch that removes the annotation `key` from `object`.
    pub fn remove_annotation<R: Resource>(&mut self, object: &R, key: &str) {
        self.patch(object, |object| {
            object.meta_mut().annotations.remove(key);
        });
    }

    /// Queues the creation of a `Warning` Event for `object`, which `kubectl describe` shows.
    pub fn record_warning_event(&mut self, object: &impl Resource, reason: &str, message: &str) {
        let reference = object.to_owner_reference();
        let name_prefix: String = object.name().chars().take(200).collect();
        let name_suffix = self.generate_random_string(16, "0123456789abcdef");
        let event = Event {
            metadata: ObjectMeta::new(object.namespace(), &format!("{name_prefix}{name_suffix}")),
            involved_object: InvolvedObject {
                api_version: reference.api_version,
                kind: reference.kind,
                namespace: object.namespace().into(),
                name: reference.name,
                uid: reference.uid,
            },
            severity: "Warning".into(),
            reason: reason.into(),
            message: message.into(),
            reporting_component: FIELD_MANAGER.into(),
            first_timestamp: Some(self.now),
            last_timestamp: Some(self.now),
        };
        self.create(&event);
    }

    pub(super) fn queue_create(&mut self, cluster: ClusterTarget, object: &impl Resource) {
        self.queue_write(
            cluster,
            ObjectRef::from_object(object),
            Verb::Create,
            WriteOperation::Create(to_request_json(object)),
        );
    }

    pub(super) fn queue_delete(&mut self, cluster: ClusterTarget, object: &impl Resource) {
        if !object.is_deleting() {
            let operation = WriteOperation::Delete {
                uid: object.meta().uid.clone(),
            };
            self.queue_write(
                cluster,
                ObjectRef::from_object(object),
                Verb::Delete,
                operation,
            );
        }
    }

    /// Queues a merge patch on top of the patches already queued for `object`.
    pub(super) fn queue_patch<R: Resource>(
        &mut self,
        cluster: ClusterTarget,
        object: &R,
        verb: Verb,
        mutate: impl FnOnce(&mut R),
    ) {
        let key = (cluster, ObjectRef::from_object(object));
        let (cluster, target) = &key;
        // Decode from text, as the cache does. Decoding from a `Value` would compile a second
        // deserializer for each kind into the binary.
        let patched_object = self
            .patched_objects
            .get(&key)
            .and_then(|value| serde_json::from_str::<R>(&value.to_string()).ok());
        let current = patched_object.as_ref().unwrap_or(object);
        let mut updated_object = current.clone();
        mutate(&mut updated_object);
        if updated_object == *current {
            return;
        }
        if *cluster == ClusterTarget::Management && verb == Verb::Edit {
            self.check_owner_references(&target.kind, Some(current.meta()), updated_object.meta());
        }

        let is_status = verb == Verb::EditStatus;
        let updated_object = json!(updated_object);
        let mut patch = create_merge_patch(&json!(current), &updated_object);
        patch.retain(|field, _| (field == "status") == is_status);
        if !patch.is_empty() {
            let operation = WriteOperation::MergePatch {
                subresource: if is_status { "/status" } else { "" },
                patch: patch.into(),
                resource_version: object.meta().resource_version.clone(),
            };
            self.queue_write(cluster.clone(), target.clone(), verb, operation);
            self.patched_objects.insert(key, updated_object);
        }
    }

    /// Performs the checks of the `OwnerReferencesPermissionEnforcement` admission plugin against
    /// the declared access, so that a missing declaration fails in every test.
    fn check_owner_references(&mut self, kind: &Kind, old: Option<&ObjectMeta>, new: &ObjectMeta) {
        let old_owners = old.map_or(&[][..], |metadata| &metadata.owner_references);
        let mut required_access = Vec::new();
        if old.is_some() && old_owners != new.owner_references {
            required_access.push((kind.clone(), Verb::Adopt));
        }
        for owner in &new.owner_references {
            if owner.block_owner_deletion == Some(true) && !old_owners.contains(owner) {
                required_access.push((
                    Kind::new_owned(owner.group(), "", &owner.kind, &pluralize_kind(&owner.kind)),
                    Verb::Own,
                ));
            }
        }
        for (kind, verb) in required_access {
            if let Err(error) = self.check_access(&ClusterTarget::Management, &kind, verb) {
                self.record.effects.push(Effect::Denied(error));
                return;
            }
        }
    }

    fn queue_write(
        &mut self,
        cluster: ClusterTarget,
        target: ObjectRef,
        verb: Verb,
        operation: WriteOperation,
    ) {
        let namespace_check = match cluster {
            ClusterTarget::Management => {
                self.check_secret_namespace(&target.kind, &target.namespace)
            }
            ClusterTarget::Workload(_) => Ok(()),
        };
        let effect =
            match namespace_check.and_then(|()| self.check_access(&cluster, &target.kind, verb)) {
                Ok(()) => Effect::Write(Write {
                    cluster,
                    target,
                    operation,
                }),
                Err(error) => Effect::Denied(error),
            };
        self.record.effects.push(effect);
    }
}
