//! The annotations that link an object to its external resources across crashes and moves.

use capyard_api::Resource;
use capyard_api::names::annotation;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::credentials::FINGERPRINT_ANNOTATION;
use crate::http::REQUEST_TIMEOUT_SECONDS;

/// How long a deletion waits for the result of a create request that may still be in flight.
const PENDING_CREATE_TIMEOUT_SECONDS: u32 = REQUEST_TIMEOUT_SECONDS + 15;

/// Returns the random ID that tags every external resource of `object`. Unlike a UID it survives a
/// move, and unlike a name it distinguishes the clusters of two management clusters.
pub fn get_owner_id(object: &impl Resource) -> Option<&str> {
    object.meta().annotation(annotation::OWNER_ID)
}

/// Annotates `object` to record that a create request may have been sent. The annotation is written
/// before any action that is queued after this call.
pub fn mark_create_requested<R: Resource>(object: &R, cx: &mut ReconcileContext) {
    cx.set_annotation(object, annotation::CREATE_REQUESTED, "");
}

/// Whether [`mark_create_requested`] has annotated `object`. If not, `object` has no external
/// resources, so its deletion needs no valid credentials.
pub fn is_create_requested(object: &impl Resource) -> bool {
    object
        .meta()
        .annotation(annotation::CREATE_REQUESTED)
        .is_some()
}

/// Returns `Waiting` until `object` has been deleting for longer than the request timeout.
///
/// Call it when a deletion finds no resource: the provider may still be processing a create request
/// whose response was lost, or that was sent before the manager crashed.
pub fn wait_for_pending_create(
    object: &impl Resource,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(deleted_at) = object.meta().deletion_timestamp else {
        return Ok(());
    };
    if cx.has_elapsed_or_requeue(
        deleted_at.max(cx.observed_since()),
        PENDING_CREATE_TIMEOUT_SECONDS,
    ) {
        Ok(())
    } else {
        Err(ReconcileError::waiting(
            "any in-flight create request to complete or time out",
        ))
    }
}

/// A defaulter that copies the owner ID, create-request and fingerprint annotations from
/// `previous`. `kubectl replace` drops annotations, and without these the external resources would
/// leak.
pub fn preserve_tracking_annotations<R: Resource>(object: &mut R, previous: Option<&R>) {
    for key in [
        annotation::OWNER_ID,
        annotation::CREATE_REQUESTED,
        FINGERPRINT_ANNOTATION,
    ] {
        if let Some(value) = previous.and_then(|previous| previous.meta().annotation(key)) {
            object
                .meta_mut()
                .annotations
                .entry(key.into())
                .or_insert_with(|| value.into());
        }
    }
}

/// Returns the stored owner ID of `object`. If it has none, queues the write of a new one and
/// requeues, so that no resource is tagged with an ID that was never stored.
pub(crate) fn ensure_owner_id<'a, R: Resource>(
    object: &'a R,
    cx: &mut ReconcileContext,
) -> Result<&'a str, ReconcileError> {
    if let Some(stored_id) = get_owner_id(object) {
        return Ok(stored_id);
    }
    let new_id = cx.generate_random_string(12, "0123456789abcdef");
    cx.set_annotation(object, annotation::OWNER_ID, new_id);
    Err(ReconcileError::Requeue)
}
