//! Checks on the Machine template that MachineDeployments and MachineSets share.

use capyard_api::{LabelSelector, MachineDeployment, MachineSet, MachineSpec, MachineTemplate};
use capyard_controller_util::field_diff;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::codes::SELECTOR_MISMATCH;

/// Returns the paths of the fields of `deployment` that require replacing the Machines of `set`.
/// All other fields are propagated in place.
pub(crate) fn find_outdated_fields(
    deployment: &MachineDeployment,
    set: &MachineSet,
    cx: &mut ReconcileContext,
) -> Vec<String> {
    let select_rollout_fields = |spec: &MachineSpec| MachineSpec {
        version: spec.version.clone(),
        bootstrap: spec.bootstrap.clone(),
        infrastructure_ref: spec.infrastructure_ref.clone(),
        failure_domain: spec.failure_domain.clone(),
        ..MachineSpec::default()
    };
    let mut fields = field_diff::diff_fields(
        "spec.template.spec",
        &select_rollout_fields(&deployment.spec.template.spec),
        &select_rollout_fields(&set.spec.template.spec),
    );
    if deployment.spec.rollout.after.is_some_and(|after| {
        cx.has_passed_or_requeue(after)
            && set
                .metadata
                .creation_timestamp
                .is_some_and(|created_at| created_at.as_second() < after.as_second())
    }) {
        fields.push("spec.rollout.after".into());
    }
    fields
}

/// Blocks unless `selector` matches the labels of `template`.
pub(crate) fn check_selector_matches_template(
    selector: &LabelSelector,
    template: &MachineTemplate,
) -> Result<(), ReconcileError> {
    if selector.matches(&template.metadata.labels) {
        return Ok(());
    }
    let cause =
        format!("spec.selector ({selector}) does not match the labels in spec.template.metadata");
    Err(ReconcileError::blocked(
        SELECTOR_MISMATCH,
        cause,
        "add the labels that spec.selector requires to spec.template.metadata.labels",
    ))
}
