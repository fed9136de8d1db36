//! The state that both the reconcile and the status update derive from the Machines and etcd.

use capyard_api::conditions::names::ETCD_MEMBER_HEALTHY;
use capyard_api::names::annotation;
use capyard_api::{Machine, Resource};
use capyard_etcd::Members;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::{ControlPlane, ControlPlaneScope, ControlPlaneSpec, Distribution, expiry};

/// Lists the control plane's field paths that make `machine` outdated.
pub(crate) fn list_outdated_fields<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    desired: &ControlPlaneSpec,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<Vec<String>, ReconcileError> {
    let mut fields = Vec::new();
    if machine.spec.version != desired.template.spec.version {
        fields.push("spec.version".to_owned());
    }

    let template_ref = &desired.template.spec.infrastructure_ref;
    let infrastructure = cx.get_provider_object_with_predicate(
        machine.namespace(),
        &machine.spec.infrastructure_ref,
    )?;
    let cloned_from = infrastructure
        .as_ref()
        .and_then(|object| object.metadata.annotation(annotation::CLONED_FROM_NAME));
    let has_other_kind =
        template_ref.kind.strip_suffix("Template") != Some(&machine.spec.infrastructure_ref.kind);
    if cloned_from.is_some_and(|name| name != template_ref.name || has_other_kind) {
        fields.push(D::ControlPlane::TEMPLATE_FIELD.to_owned());
    }

    let created_at = machine.metadata.creation_timestamp.unwrap_or_default();
    if desired.rollout_after.is_some_and(|after| {
        created_at.as_second() < after.as_second() && cx.has_passed_or_requeue(after)
    }) {
        fields.push("spec.rollout.after".to_owned());
    }

    let replacement_time = desired
        .certificates_expiry_days
        .and_then(|days| expiry::get_replacement_time(machine, days));
    if replacement_time.is_some_and(|time| cx.has_passed_or_requeue(time)) {
        fields.push("spec.rollout.before".to_owned());
    }

    fields.extend(distribution.list_outdated_fields(scope, machine, cx)?);
    Ok(fields)
}

/// Returns the etcd members, or `None` if the distribution cannot list them.
pub(crate) fn get_members<D: Distribution>(
    distribution: &D,
    scope: &ControlPlaneScope<D::ControlPlane>,
    cx: &mut ReconcileContext,
) -> Result<Option<Members>, ReconcileError> {
    if !distribution.can_list_members(scope.control_plane) {
        return Ok(None);
    }
    if !scope.is_initialized()
        && scope
            .machines
            .iter()
            .all(|machine| machine.node_name().is_none())
    {
        return Err(ReconcileError::waiting("a control-plane Node"));
    }
    distribution.get_members(scope, cx).map(Some)
}

/// Lists the condition types that a control-plane Machine needs in order to be Ready, in addition
/// to those of any Machine.
pub(crate) fn list_readiness_gates<D: Distribution>(
    distribution: &D,
    object: &D::ControlPlane,
) -> Vec<&'static str> {
    let mut gates = distribution.list_health_condition_types(object);
    if distribution.can_list_members(object) {
        gates.push(ETCD_MEMBER_HEALTHY);
    }
    gates
}
