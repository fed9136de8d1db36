//! The settings that a Metal3Machine reads from the template that it was cloned from.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::names::annotation;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{AutomatedCleaningMode, Metal3Machine, Metal3MachineTemplate, NameRef};

pub(super) fn get_template(
    metal3_machine: &Metal3Machine,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<Metal3MachineTemplate>>, ReconcileError> {
    let Some(name) = metal3_machine
        .metadata
        .annotation(annotation::CLONED_FROM_NAME)
    else {
        return Ok(None);
    };
    cx.get(metal3_machine.namespace(), name)
}

/// Returns the template's `automatedCleaningMode`, or else the machine's. A change to the template
/// therefore also applies to existing machines.
pub(super) fn get_cleaning_mode(
    metal3_machine: &Metal3Machine,
    cx: &mut ReconcileContext,
) -> Result<Option<AutomatedCleaningMode>, ReconcileError> {
    let template_mode = get_template(metal3_machine, cx)?
        .and_then(|template| template.spec.template.spec.automated_cleaning_mode);
    Ok(template_mode.or(metal3_machine.spec.automated_cleaning_mode))
}

/// Returns the data template that `spec.failureDomainDataTemplates` lists for `failure_domain`.
pub(super) fn find_failure_domain_data_template(
    metal3_machine: &Metal3Machine,
    failure_domain: Option<&str>,
    cx: &mut ReconcileContext,
) -> Result<Option<NameRef>, ReconcileError> {
    let Some(template) = get_template(metal3_machine, cx)? else {
        return Ok(None);
    };
    let mut entries = template.spec.failure_domain_data_templates.iter();
    let entry = entries.find(|entry| Some(entry.failure_domain.as_str()) == failure_domain);
    Ok(entry.map(|entry| NameRef {
        name: entry.data_template.name.clone(),
        namespace: metal3_machine.namespace().into(),
    }))
}
