//! Protects a credentials Secret from deletion while a cluster uses it. Deleting a manifest also
//! deletes that Secret, and without it no instance could be deleted.

use capyard_api::builtin::Secret;
use capyard_api::{OwnerReference, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

/// The finalizer and labels that a provider sets on a Secret that is in use.
pub struct SecretFinalizer {
    /// The finalizer to add.
    pub finalizer: &'static str,
    /// The finalizers that earlier upstream releases set. They are removed with `finalizer`.
    pub legacy_finalizers: &'static [&'static str],
    /// The keys and values of the labels to add.
    pub labels: &'static [(&'static str, &'static str)],
}

impl SecretFinalizer {
    /// Adds the finalizer, the labels and an owner reference to `consumer`, unless `secret` is
    /// being deleted.
    pub fn add_to_secret(
        &self,
        secret: &Secret,
        consumer: &impl Resource,
        cx: &mut ReconcileContext,
    ) {
        if !secret.is_deleting() {
            cx.patch(secret, |Secret { metadata, .. }| {
                metadata.labels.extend(
                    self.labels
                        .iter()
                        .map(|(key, value)| (key.to_string(), value.to_string())),
                );
                metadata.set_owner(consumer.to_owner_reference());
                if !metadata.has_finalizer(self.finalizer) {
                    metadata.finalizers.push(self.finalizer.into());
                }
            });
        }
    }

    /// Removes the owner reference to `consumer` from every Secret in its namespace. A Secret keeps
    /// the finalizer and the labels while it has another owner of kind `R`.
    pub fn remove_from_secrets<R: Resource>(
        &self,
        consumer: &R,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let is_consumer =
            |owner: &OwnerReference| owner.has_kind(&R::KIND) && owner.name == consumer.name();
        for secret in cx.list_in_namespace::<Secret>(consumer.namespace())? {
            if secret.metadata.owner_references.iter().any(is_consumer) {
                cx.patch(secret.as_ref(), |Secret { metadata, .. }| {
                    metadata
                        .owner_references
                        .retain(|owner| !is_consumer(owner));
                    if metadata.find_owner(&R::KIND).is_none() {
                        metadata.labels.retain(|key, _| {
                            self.labels.iter().all(|(label_key, _)| label_key != key)
                        });
                        metadata.finalizers.retain(|name| {
                            name != self.finalizer
                                && !self.legacy_finalizers.contains(&name.as_str())
                        });
                    }
                });
            }
        }
        Ok(())
    }
}
