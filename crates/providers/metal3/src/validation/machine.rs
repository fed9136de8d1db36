//! Validation for Metal3Machine and Metal3MachineTemplate.

use capyard_api::{FieldPath, Resource, StringMap};
use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{ObjectKey, ValidationContext};
use capyard_runtime::codes::REFERENCE_MISSING;

use super::image::{check_image, report_ignored_config_drive};
use super::references::{check_has_name, check_same_namespace};
use crate::api::{
    Metal3DataTemplate, Metal3Machine, Metal3MachineSpec, Metal3MachineTemplate, NameRef,
};

pub(super) fn check_machine(machine: &Metal3Machine, context: &mut ValidationContext) {
    // A machine that has a controller was cloned from a template, which has been validated.
    if machine.meta().controller().is_none() {
        check_spec(context, &"spec".into(), &machine.spec);
    }
}

pub(super) fn check_machine_template(
    template: &Metal3MachineTemplate,
    context: &mut ValidationContext,
) {
    check_spec(
        context,
        &"spec.template.spec".into(),
        &template.spec.template.spec,
    );
    for (index, entry) in template
        .spec
        .failure_domain_data_templates
        .iter()
        .enumerate()
    {
        let path = FieldPath::from("spec.failureDomainDataTemplates")
            .index(index)
            .key("dataTemplate");
        check_has_name(context, &path);
        check_data_template_reference(context, &path, &entry.data_template);
    }
}

fn check_spec(context: &mut ValidationContext, spec_path: &FieldPath, spec: &Metal3MachineSpec) {
    match spec.image.as_ref().and_then(|image| image.to_host_image()) {
        Some(image) => {
            check_image(context, &spec_path.key("image"), &image);
            if image.is_oci() && !image.checksum_type.is_empty() {
                context.report_invalid(
                    spec_path.join("image.checksumType"),
                    "an OCI image has its own checksums",
                    "remove checksumType",
                );
            }
            if image.is_live_iso() {
                report_ignored_config_drive(context, spec_path.join("image.diskFormat"));
            }
        }
        None if spec
            .custom_deploy
            .as_ref()
            .is_none_or(|custom_deploy| custom_deploy.method.is_empty()) =>
        {
            context.report_invalid(
                spec_path,
                "neither image.url nor customDeploy is set",
                "set image or customDeploy",
            )
        }
        None => {}
    }
    for (index, requirement) in spec.host_selector.match_expressions.iter().enumerate() {
        if requirement.matches(&StringMap::new()).is_none() {
            let finding = Finding::error(
                INVALID_VALUE,
                "unknown hostSelector operator, which matches no host",
            )
            .help("use in, notin, exists, !, gt or lt");
            context.report(
                spec_path
                    .join("hostSelector.matchExpressions")
                    .index(index)
                    .key("operator"),
                finding,
            );
        }
    }
    for field in ["metaData", "networkData", "userData"] {
        check_same_namespace(context, &spec_path.key(field));
    }
    check_data_template_reference(context, &spec_path.key("dataTemplate"), &spec.data_template);
}

fn check_data_template_reference(
    context: &mut ValidationContext,
    path: &FieldPath,
    reference: &NameRef,
) {
    if reference.is_outside_namespace(context.namespace()) {
        let finding = Finding::error(INVALID_VALUE, "cross-namespace references are not allowed")
            .help("remove the namespace, and copy the Metal3DataTemplate to this namespace");
        context.report(path.key("namespace"), finding);
    }
    let data_template_key = reference
        .name()
        .map(|name| ObjectKey::for_resource::<Metal3DataTemplate>(context.namespace(), name));
    if data_template_key.is_some_and(|key| context.objects.find(&key).is_none())
        && !context.objects.is_partial
    {
        let finding = Finding::warning(
            REFERENCE_MISSING,
            format!(
                "Metal3DataTemplate {} is not in the input files",
                reference.name
            ),
        );
        context.report(
            path.key("name"),
            finding.help("add the Metal3DataTemplate, or correct dataTemplate.name"),
        );
    }
}
