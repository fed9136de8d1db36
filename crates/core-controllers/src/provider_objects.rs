//! Owning, deleting and reporting on the provider objects that a core object references.

use std::sync::Arc;

use capyard_api::conditions::format_name_list;
use capyard_api::conditions::names::{self, reason};
use capyard_api::contract::ContractObject;
use capyard_api::{Bootstrap, Condition, OwnerReference, ProviderRef, Resource};
use capyard_controller_util::ownership::set_owner;
use capyard_findings::codes::REFERENCE_SHARED;
use capyard_runtime::{ReconcileContext, ReconcileError};

/// Adds `owner_reference` to the provider object `reference`. Blocks if it is missing, or if
/// another object of the same kind as `owner` owns it.
pub(crate) fn adopt_provider_object<R: Resource>(
    cx: &mut ReconcileContext,
    owner: &R,
    reference: &ProviderRef,
    cluster_name: &str,
    owner_reference: OwnerReference,
) -> Result<Arc<ContractObject>, ReconcileError> {
    let object = cx.get_required_provider_object(owner.namespace(), reference)?;
    if let Some(other_owner) = find_conflicting_owner(owner, &object) {
        let fix = format!(
            "configure this {} with a separate {}",
            R::KIND,
            reference.kind
        );
        return Err(ReconcileError::blocked(
            REFERENCE_SHARED,
            format!("{reference} belongs to {} {other_owner}", R::KIND),
            fix,
        ));
    }
    set_owner(cx, object.as_ref(), cluster_name, owner_reference);
    Ok(object)
}

/// Returns the name of another object of the same kind as `owner` that owns `object`.
fn find_conflicting_owner<'a, R: Resource>(
    owner: &R,
    object: &'a ContractObject,
) -> Option<&'a str> {
    object
        .metadata
        .find_owner(&R::KIND)
        .map(|other| other.name.as_str())
        .filter(|other| *other != owner.name())
}

/// Deletes the provider object `reference`, and waits until it no longer exists. Skips an object
/// that has a conflicting owner.
pub(crate) fn delete_provider_object(
    cx: &mut ReconcileContext,
    owner: &impl Resource,
    reference: Option<&ProviderRef>,
    reason: &'static str,
) -> Result<(), ReconcileError> {
    let Some(reference) = reference else {
        return Ok(());
    };
    let object = cx.get_provider_object(owner.namespace(), reference)?;
    let Some(object) = object.filter(|object| find_conflicting_owner(owner, object).is_none())
    else {
        return Ok(());
    };
    cx.delete(object.as_ref());
    let finalizer_suffix = match format_name_list(&object.metadata.finalizers) {
        finalizers if object.is_deleting() && !finalizers.is_empty() => {
            format!(", by the owner of its finalizer {finalizers}")
        }
        _ => String::new(),
    };
    Err(ReconcileError::waiting_with_reason(
        reason,
        format_args!("{reference} to be deleted{finalizer_suffix}"),
    ))
}

pub(crate) fn build_bootstrap_ready_condition(
    bootstrap: &Bootstrap,
    config: Option<&ContractObject>,
) -> Condition {
    const NAME: &str = names::BOOTSTRAP_CONFIG_READY;
    let has_data = bootstrap.data_secret_name.is_some();
    match &bootstrap.config_ref {
        Some(reference) => mirror_ready_condition(NAME, reference, config, has_data),
        None if has_data => Condition::new(NAME, true, "DataSecretProvided"),
        None => Condition::from_bool(NAME, false, reason::READY)
            .with_message("spec.bootstrap has neither configRef nor dataSecretName"),
    }
}

/// Mirrors the `Ready` condition of the provider `object` as the condition `name`.
pub(crate) fn mirror_ready_condition(
    name: &str,
    reference: &ProviderRef,
    object: Option<&ContractObject>,
    was_provisioned: bool,
) -> Condition {
    match object {
        Some(object) => object.mirror_ready_as(name, was_provisioned),
        None => build_missing_object_condition(name, reference, was_provisioned),
    }
}

/// Builds the condition `name` for a provider object that was deleted or has never existed.
pub(crate) fn build_missing_object_condition(
    name: &str,
    reference: &ProviderRef,
    existed: bool,
) -> Condition {
    if existed {
        Condition::new(name, false, reason::OBJECT_DELETED)
            .with_message(format!("{reference} has been deleted"))
    } else {
        Condition::new(name, false, reason::OBJECT_DOES_NOT_EXIST)
            .with_message(format!("{reference} does not exist"))
    }
}
