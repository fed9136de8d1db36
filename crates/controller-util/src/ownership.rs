//! Sets cluster labels and owner references, and deletes owned objects.

use std::sync::Arc;

use capyard_api::conditions::format_name_list;
use capyard_api::names::label;
use capyard_api::{Cluster, OwnerReference, ProviderRef, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};

/// Sets the cluster name label to `cluster_name` and adds the owner reference `owner`.
pub fn set_owner<R: Resource>(
    cx: &mut ReconcileContext,
    object: &R,
    cluster_name: &str,
    owner: OwnerReference,
) {
    cx.patch_metadata(object, |metadata| {
        metadata
            .labels
            .insert(label::CLUSTER_NAME.into(), cluster_name.into());
        metadata.set_owner(owner.clone());
    });
}

/// Sets the cluster name label and `finalizer`, and makes `cluster` an owner unless `object` has a
/// controller.
pub fn ensure_cluster_metadata<R: Resource>(
    cx: &mut ReconcileContext,
    object: &R,
    cluster: &Cluster,
    finalizer: &str,
) {
    cx.patch_metadata(object, |metadata| {
        metadata
            .labels
            .insert(label::CLUSTER_NAME.into(), cluster.name().into());
        if metadata.controller().is_none() {
            metadata.set_owner(cluster.to_owner_reference());
        }
        if !metadata.has_finalizer(finalizer) {
            metadata.finalizers.push(finalizer.into());
        }
    });
}

/// Makes `cluster` an owner of the template `reference`, so that it is moved and deleted with the
/// Cluster. Blocks if the template does not exist.
pub fn set_template_owner(
    cx: &mut ReconcileContext,
    cluster: &Cluster,
    reference: &ProviderRef,
) -> Result<(), ReconcileError> {
    let template = cx.get_required_provider_object(cluster.namespace(), reference)?;
    cx.patch_metadata(template.as_ref(), |metadata| {
        metadata.set_owner(cluster.to_owner_reference())
    });
    Ok(())
}

/// Deletes `objects`, and waits with the condition reason `reason` until none exists.
pub fn delete_all<R: Resource>(
    cx: &mut ReconcileContext,
    objects: &[Arc<R>],
    reason: &'static str,
) -> Result<(), ReconcileError> {
    for object in objects {
        cx.delete(object.as_ref());
    }
    wait_until_deleted(objects, reason)
}

/// Returns `Waiting` with the condition reason `reason` unless `objects` is empty.
pub fn wait_until_deleted<R: Resource>(
    objects: &[Arc<R>],
    reason: &'static str,
) -> Result<(), ReconcileError> {
    if objects.is_empty() {
        return Ok(());
    }
    let names = format_name_list(objects.iter().map(|object| object.name()));
    Err(ReconcileError::waiting_with_reason(
        reason,
        format_args!("{} {names} to be deleted", R::KIND),
    ))
}
