//! The defaulters and validation rules of the provider's kinds.

use capyard_api::builtin::Secret;
use capyard_api::{FieldPath, Resource};
use capyard_controller_util::validation::{check_node_addresses, find_cluster};
use capyard_findings::Finding;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::{ObjectKey, Scheme, ValidationContext};
use capyard_pki::Host;
use capyard_provider_sdk::preserve_tracking_annotations;
use ipnet::IpNet;

use crate::api::annotations::ENDPOINT_SUBNET_ANNOTATION;
use crate::api::{MaasCluster, MaasMachine, MaasMachineSpec, MaasMachineTemplate};
use crate::client::credentials::{API_KEY_VARIABLE, ENDPOINT_VARIABLE, SECRET_NAME};

pub(crate) const LXD_UNSUPPORTED_MESSAGE: &str = "capyard does not support LXD hosts and guests";

pub(crate) fn register_rules(scheme: &mut Scheme) {
    scheme.add_defaulter(preserve_tracking_annotations::<MaasCluster>);
    scheme.add_defaulter(preserve_tracking_annotations::<MaasMachine>);
    scheme.add_validator(validate_cluster);
    scheme.add_validator(validate_machine);
    scheme.add_validator(validate_machine_template);
}

fn validate_cluster(
    MaasCluster { metadata, spec, .. }: &MaasCluster,
    context: &mut ValidationContext,
) {
    const DOMAIN_PATH: &str = "spec.dnsDomain";
    context.check_immutable(
        DOMAIN_PATH,
        "restore the previous domain, or create a new cluster",
    );
    if !spec.dns_domain.is_empty() && !matches!(spec.dns_domain.parse(), Ok(Host::Name(_))) {
        context.report(
            DOMAIN_PATH,
            Finding::error(INVALID_VALUE, "dnsDomain is not a valid DNS name")
                .help("use a domain that exists in MAAS, such as maas"),
        );
    }
    if spec.lxd_config.as_ref().is_some_and(|lxd| lxd.enabled) {
        context.report_unsupported(
            "spec.lxdConfig.enabled",
            LXD_UNSUPPORTED_MESSAGE,
            "set spec.lxdConfig.enabled to false, and enlist the machines in MAAS",
        );
    }
    if metadata
        .annotation(ENDPOINT_SUBNET_ANNOTATION)
        .is_some_and(|range| range.parse::<IpNet>().is_err())
    {
        let finding = Finding::error(INVALID_VALUE, "this annotation is not a valid CIDR")
            .help("set the annotation to a CIDR such as 10.0.0.0/24");
        context.report(
            FieldPath::from("metadata.annotations").key(ENDPOINT_SUBNET_ANNOTATION),
            finding,
        );
    }
    if let Some(subnet) = metadata
        .annotation(ENDPOINT_SUBNET_ANNOTATION)
        .and_then(|range| range.parse::<IpNet>().ok())
        && subnet.prefix_len() > 0
        && let Some(cluster) = find_cluster(context)
    {
        let path = FieldPath::from("metadata.annotations").key(ENDPOINT_SUBNET_ANNOTATION);
        let addresses = subnet.network()..=subnet.broadcast();
        check_node_addresses(context, &path, &addresses, cluster);
    }
    // The Secret is optional, because the manager's environment may have both variables.
    if context
        .objects
        .get_input(&ObjectKey::for_resource::<Secret>(
            context.namespace(),
            SECRET_NAME,
        ))
        .is_some()
    {
        for key in [ENDPOINT_VARIABLE, API_KEY_VARIABLE] {
            context.require_secret_key("metadata.name", SECRET_NAME, key);
        }
    }
}

fn validate_machine(machine: &MaasMachine, context: &mut ValidationContext) {
    // A machine with a controller was created from a template, which has been validated.
    if machine.meta().controller().is_none() {
        check_spec(context, &"spec".into(), &machine.spec);
    }
    check_immutable_fields(
        context,
        &"spec".into(),
        "replace the Machine instead of editing this object",
    );
}

fn validate_machine_template(template: &MaasMachineTemplate, context: &mut ValidationContext) {
    let spec_path = FieldPath::from("spec.template.spec");
    let spec = &template.spec.template.spec;
    check_spec(context, &spec_path, spec);
    check_immutable_fields(context, &spec_path, "create a template with a new name");
    if spec.provider_id.is_some() {
        let finding = Finding::error(
            INVALID_VALUE,
            "every machine from this template would have the same providerID",
        );
        context.report(
            spec_path.key("providerID"),
            finding.help("remove providerID; use systemID or tags to select a machine"),
        );
    }
}

fn check_immutable_fields(context: &mut ValidationContext, spec_path: &FieldPath, help: &str) {
    for field in ["image", "minCPU", "minMemory"] {
        context.check_immutable(spec_path.key(field), help);
    }
}

fn check_spec(context: &mut ValidationContext, spec_path: &FieldPath, spec: &MaasMachineSpec) {
    if let Some(field) = spec.find_lxd_field() {
        context.report_unsupported(
            spec_path.join(field),
            LXD_UNSUPPORTED_MESSAGE,
            "remove the LXD field, and enlist the machines in MAAS",
        );
    }
    if (1..=512).contains(&spec.min_memory) {
        let min_memory = spec.min_memory;
        let message =
            format!("minMemory is in MiB, and {min_memory} MiB is insufficient for a Node");
        let help = format!(
            "for {min_memory} GiB, set minMemory to {}",
            min_memory * 1024
        );
        context.report(
            spec_path.key("minMemory"),
            Finding::warning(INVALID_VALUE, message).help(help),
        );
    }
}
