//! Binds a cluster to the provider account that holds its resources.
//!
//! Credentials of another account list no resources, which is indistinguishable from their
//! deletion. No provider API returns an account ID, so an annotation, which survives a move or a
//! restore, stores the fingerprint of the last verified credentials. Credentials with another
//! fingerprint must list one of the cluster's resources before they are used.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{Context, SHA256};
use capyard_api::Resource;
use capyard_findings::Blocker;
use capyard_runtime::ReconcileContext;
use parking_lot::Mutex;

use crate::codes::CREDENTIALS_MISMATCH;

/// The annotation that holds the [`Fingerprint`] of the last verified credentials.
pub(crate) const FINGERPRINT_ANNOTATION: &str = "capyard.io/credentials-fingerprint";

/// The first 64 bits of a SHA-256 digest of credentials, in hex. Safe for logs and query keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(Arc<str>);

impl Fingerprint {
    /// Hashes `parts` in order. Stored annotations depend on the result, so a provider must not
    /// change which parts it passes.
    pub fn new(parts: &[&str]) -> Self {
        let mut digest = Context::new(&SHA256);
        for part in [FINGERPRINT_ANNOTATION].iter().chain(parts) {
            digest.update(part.as_bytes());
            digest.update(&[0]);
        }
        Self(hex::encode(&digest.finish().as_ref()[..8]).into())
    }

    /// Whether the annotation on `object` holds this fingerprint.
    pub fn is_stored_on(&self, object: &impl Resource) -> bool {
        object.meta().annotation(FINGERPRINT_ANNOTATION) == Some(&self.0)
    }

    /// Annotates `object` with this fingerprint, before any action that is queued after this call.
    pub fn store_on_object(&self, object: &impl Resource, cx: &mut ReconcileContext) {
        cx.patch_metadata(object, |metadata| {
            metadata.set_annotation(FINGERPRINT_ANNOTATION, Some(&*self.0))
        });
    }

    /// Builds the blocker for credentials that list none of the resources of `object`.
    /// `account` is the provider's term for an account, such as `project`.
    pub fn to_mismatch_blocker(
        &self,
        object: &impl Resource,
        cause: String,
        account: &str,
    ) -> Blocker {
        let namespace = object.namespace();
        let kind = object.kind().name.to_lowercase();
        let name = object.name();
        let fix = format!(
            "use credentials of the {account} in which the cluster was created. If they are correct and all of its \
             resources were deleted manually, run \
             `kubectl -n {namespace} annotate --overwrite {kind} {name} {FINGERPRINT_ANNOTATION}={self}`"
        );
        Blocker::new(CREDENTIALS_MISMATCH, cause, fix)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Whether `object` is bound to an account, that is, has a non-empty fingerprint annotation.
pub fn has_fingerprint(object: &impl Resource) -> bool {
    object
        .meta()
        .annotation(FINGERPRINT_ANNOTATION)
        .is_some_and(|value| !value.is_empty())
}

/// Unbinds `object` from its account. Sets an empty value, because
/// [`crate::preserve_tracking_annotations`] restores a removed annotation.
pub fn clear_fingerprint(object: &impl Resource, cx: &mut ReconcileContext) {
    cx.set_annotation(object, FINGERPRINT_ANNOTATION, "");
}

/// Shares one `T` among the users of the same credentials, and drops it with the last user.
pub struct WeakCache<T>(Mutex<BTreeMap<Fingerprint, Weak<T>>>);

impl<T> Default for WeakCache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> WeakCache<T> {
    /// Returns the live value for `fingerprint`, or stores and returns the result of `create`.
    pub fn get_or_insert_with(
        &self,
        fingerprint: &Fingerprint,
        create: impl FnOnce() -> T,
    ) -> Arc<T> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.get(fingerprint).and_then(Weak::upgrade) {
            return value;
        }
        entries.retain(|_, entry| entry.strong_count() > 0);
        let value = Arc::new(create());
        entries.insert(fingerprint.clone(), Arc::downgrade(&value));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored annotations depend on this value.
    #[test]
    fn fingerprint_is_stable_across_releases() {
        assert_eq!(Fingerprint::new(&["token"]).to_string(), "193f6c0cd2f2fc38");
    }

    #[test]
    fn weak_cache_shares_a_value_and_evicts_it_after_the_last_user() {
        let cache = WeakCache::default();
        let old_fingerprint = Fingerprint::new(&["old"]);
        let old_value = cache.get_or_insert_with(&old_fingerprint, || 1);
        assert_eq!(*cache.get_or_insert_with(&old_fingerprint, || 2), 1);

        assert_eq!(Arc::into_inner(old_value), Some(1));
        let _new_value = cache.get_or_insert_with(&Fingerprint::new(&["new"]), || 3);
        assert_eq!(cache.0.lock().len(), 1);
    }
}
