//! Adds and removes the finalizer that protects an object's external resources.

use capyard_api::Resource;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::tracking::{ensure_owner_id, get_owner_id};

/// Adds `finalizer` and an owner ID to `object`. Returns the owner ID only once both are stored.
pub(crate) fn ensure_finalizer_and_owner_id<'a, R: Resource>(
    object: &'a R,
    finalizer: &str,
    cx: &mut ReconcileContext,
) -> Result<&'a str, ReconcileError> {
    cx.add_finalizer(object, finalizer);
    ensure_owner_id(object, cx)
}

/// Calls `delete_resources` with the owner ID, then removes `finalizer` and `legacy_finalizers`.
/// An object that upstream reconciled has one of those finalizers, but no owner ID yet.
pub(crate) fn finalize<R: Resource>(
    object: &R,
    finalizer: &str,
    legacy_finalizers: &[&str],
    cx: &mut ReconcileContext,
    delete_resources: impl FnOnce(&str, &mut ReconcileContext) -> Result<(), ReconcileError>,
) -> Result<(), ReconcileError> {
    let is_provider_finalizer =
        |name: &String| name == finalizer || legacy_finalizers.contains(&name.as_str());
    if get_owner_id(object).is_some() || object.meta().finalizers.iter().any(is_provider_finalizer)
    {
        delete_resources(ensure_owner_id(object, cx)?, cx)?;
    }
    cx.patch(object, |object| {
        object
            .meta_mut()
            .finalizers
            .retain(|name| !is_provider_finalizer(name))
    });
    Ok(())
}
