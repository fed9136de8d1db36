//! Owner references and finalizers of the objects that are created for one machine's data.

use std::sync::Arc;

use capyard_api::names::label;
use capyard_api::{ObjectMeta, OwnerReference, Resource};
use capyard_controller_util::ownership::wait_until_deleted;
use capyard_provider_sdk::codes::OWNER_CONFLICT;
use capyard_runtime::{ReconcileContext, ReconcileError};

/// On a Metal3DataClaim.
pub(super) const CLAIM_FINALIZER: &str = "metal3dataclaim.infrastructure.cluster.x-k8s.io";
/// On a Metal3Data and on its address claims.
pub(super) const DATA_FINALIZER: &str = "metal3data.infrastructure.cluster.x-k8s.io";

/// Returns the metadata for a new object named `name` that `owner` controls.
pub(super) fn build_owned_metadata(
    owner: &impl Resource,
    name: &str,
    finalizer: Option<&str>,
) -> ObjectMeta {
    // The controller deletes the owner last, so the owner need not wait for the garbage collector.
    let reference = OwnerReference {
        block_owner_deletion: None,
        ..owner.to_controller_reference()
    };
    let mut metadata = ObjectMeta::new(owner.namespace(), name).with_owner(reference);
    if let Some(cluster_name) = owner.meta().cluster_name() {
        metadata
            .labels
            .insert(label::CLUSTER_NAME.into(), cluster_name.into());
    }
    metadata.finalizers.extend(finalizer.map(Into::into));
    metadata
}

pub(super) fn is_owned_by<R: Resource>(object: &impl Resource, owner: &R) -> bool {
    object
        .meta()
        .owner_references
        .iter()
        .any(|reference| reference.has_kind(&R::KIND) && reference.name == owner.name())
}

/// Fails unless `object` belongs to `owner` and is not being deleted. An object that a previous
/// machine left under the same name is never adopted, because it is about to be deleted.
pub(super) fn check_owner(
    object: &impl Resource,
    owner: &impl Resource,
) -> Result<(), ReconcileError> {
    if object.is_deleting() {
        return Err(ReconcileError::waiting(format_args!(
            "the previous {} to be deleted",
            object.display_name()
        )));
    }
    if !is_owned_by(object, owner) {
        let cause = format!(
            "{} exists, and is not owned by {}",
            object.display_name(),
            owner.display_name()
        );
        return Err(ReconcileError::blocked(
            OWNER_CONFLICT,
            cause,
            "delete the existing object if it is unused",
        ));
    }
    Ok(())
}

/// Removes `finalizer` from `objects` and deletes them. Returns `Ok` once `objects` is empty.
pub(super) fn delete_objects<R: Resource>(
    objects: &[Arc<R>],
    finalizer: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    for object in objects {
        cx.remove_finalizer(object.as_ref(), finalizer);
        cx.delete(object.as_ref());
    }
    wait_until_deleted(objects, "Deleting")
}
