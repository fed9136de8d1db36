//! The validation rules of HCloudMachine, HCloudMachineTemplate and the objects that use a
//! template.

use capyard_api::{FieldPath, Resource};
use capyard_controller_util::validation::{find_cluster, find_machine_template};
use capyard_findings::Finding;
use capyard_manifest::{Object, ValidationContext, find_closest_match};
use capyard_provider_sdk::codes::IMAGE_MISSING;
use capyard_runtime::codes::REFERENCE_MISSING;
use reqwest::Url;

use super::common::{ROBOT_UNSUPPORTED_MESSAGE, check_ssh_keys, check_template_unchanged};
use crate::api::constraints::{InvalidName, MAX_PLACEMENT_GROUP_SIZE, validate_image_name};
use crate::api::{HCloudMachine, HCloudMachineSpec, HCloudMachineTemplate, HetznerCluster};
use crate::codes::{NO_PUBLIC_ADDRESS, PLACEMENT_GROUP_FULL};

const PLACEMENT_GROUP_PATH: &str = "spec.template.spec.placementGroupName";

pub(super) fn validate_machine(machine: &HCloudMachine, context: &mut ValidationContext) {
    // A machine with a controller was created from a template, which has been validated.
    if machine.metadata.controller().is_none() {
        check_spec(context, &"spec".into(), &machine.spec);
    }
    check_image_fields(context, &"spec".into(), &machine.spec);
    for field in [
        "type",
        "imageName",
        "imageURL",
        "imageURLCommand",
        "sshKeys",
        "placementGroupName",
    ] {
        context.check_immutable(
            FieldPath::from("spec").key(field),
            "replace the Machine instead of editing this object",
        );
    }
}

pub(super) fn validate_machine_template(
    template: &HCloudMachineTemplate,
    context: &mut ValidationContext,
) {
    context.check_labels("spec.template.metadata");
    check_spec(
        context,
        &"spec.template.spec".into(),
        &template.spec.template.spec,
    );
    check_image_fields(
        context,
        &"spec.template.spec".into(),
        &template.spec.template.spec,
    );
    check_template_unchanged(context);
}

fn check_spec(context: &mut ValidationContext, base_path: &FieldPath, spec: &HCloudMachineSpec) {
    check_ssh_keys(context, &base_path.key("sshKeys"));
    match (&spec.image_name, &spec.image_url) {
        (Some(_), Some(_)) | (None, None) => {}
        (Some(name), None) => {
            if let Err(InvalidName { cause, fix }) = validate_image_name(name) {
                context.report(
                    base_path.key("imageName"),
                    Finding::error(IMAGE_MISSING, cause).help(fix),
                );
            }
        }
        (None, Some(_)) => context.report_unsupported(
            base_path.key("imageURL"),
            "capyard does not support imageURL",
            "create a snapshot of the image, and set imageName to the snapshot's name or ID",
        ),
    }
}

/// Checks the combinations and formats that upstream's webhook rejects, even on a machine that has
/// a controller.
fn check_image_fields(
    context: &mut ValidationContext,
    base_path: &FieldPath,
    spec: &HCloudMachineSpec,
) {
    if spec.image_name.is_some() == spec.image_url.is_some() {
        context.report_invalid(
            base_path.key("imageName"),
            "exactly one of imageName and imageURL must be set",
            "set only imageName",
        );
    }
    if spec
        .image_url
        .as_ref()
        .is_some_and(|url| !url.starts_with('/') && Url::parse(url).is_err())
    {
        context.report_invalid(
            base_path.key("imageURL"),
            "imageURL is not an absolute URL",
            "remove imageURL, and set imageName",
        );
    }
    let command = &spec.image_url_command;
    let is_valid_command = command.starts_with(|first: char| first.is_ascii_lowercase())
        && command
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-'))
        && !command.contains("..");
    if !command.is_empty() && !is_valid_command {
        let message = "imageURLCommand must match [a-z][a-z0-9._-]* and must not contain `..`";
        context.report_invalid(
            base_path.key("imageURLCommand"),
            message,
            "remove imageURLCommand, and set imageName",
        );
    }
    if spec.image_url.is_some() == spec.image_url_command.is_empty() {
        context.report_invalid(
            base_path.key("imageURLCommand"),
            "imageURL and imageURLCommand must be set together",
            "remove imageURL and imageURLCommand, and set imageName",
        );
    }
}

/// Validates the HCloudMachineTemplate of a MachineDeployment, MachineSet or control plane against
/// the HetznerCluster. Only that consumer links a template to a cluster.
pub(super) fn validate_template_consumer(context: &mut ValidationContext) {
    let Some((path, key)) = find_machine_template(context.subject, context.scheme) else {
        return;
    };
    if key.kind.starts_with("HetznerBareMetal") {
        return context.report_unsupported(
            path,
            ROBOT_UNSUPPORTED_MESSAGE,
            "use an HCloudMachineTemplate",
        );
    } else if !key.has_kind(&HCloudMachineTemplate::KIND) {
        return;
    }
    let hetzner_cluster = find_cluster(context)
        .and_then(|cluster| cluster.get_reference("spec.infrastructureRef"))
        .filter(|key| key.has_kind(&HetznerCluster::KIND));
    let Some((template, hetzner_cluster)) = context
        .objects
        .find(&key)
        .zip(hetzner_cluster.and_then(|key| context.objects.find(&key)))
    else {
        return;
    };
    let Some(HetznerCluster { spec, .. }) = hetzner_cluster.parse() else {
        return;
    };

    if let Some(name) = template.get_str(PLACEMENT_GROUP_PATH) {
        check_placement_group(
            context,
            template,
            hetzner_cluster,
            name,
            &Vec::from_iter(
                spec.hcloud_placement_groups
                    .iter()
                    .map(|group| group.name.as_str()),
            ),
        );
    }
    const ENABLE_IPV4_PATH: &str = "spec.template.spec.publicNetwork.enableIPv4";
    let is_private = template.get(ENABLE_IPV4_PATH) == false;
    if is_private && !spec.hcloud_network.enabled {
        let message = "with no private network, a server always gets a public IPv4 address";
        context.warn_if_ignored_in_object(
            template,
            ENABLE_IPV4_PATH,
            message,
            "set hcloudNetwork.enabled to true",
        );
    } else if is_private
        && spec.control_plane_load_balancer.enabled
        && spec.control_plane_endpoint.host.is_empty()
    {
        let finding = Finding::warning(
            NO_PUBLIC_ADDRESS,
            "these servers have no public IPv4 address, but the endpoint will be a public IPv4 address",
        );
        context.report_in_object(
            template,
            ENABLE_IPV4_PATH,
            finding
                .help("add a NAT gateway to the network, or set the endpoint to a DNS name that the servers can reach"),
        );
    }
}

fn check_placement_group(
    context: &mut ValidationContext,
    template: &Object,
    hetzner_cluster: &Object,
    name: &str,
    declared_names: &[&str],
) {
    if !declared_names.contains(&name) {
        let help = find_closest_match(name, declared_names.iter().copied())
            .map(|suggestion| format!("did you mean {suggestion}?"));
        let finding = Finding::error(
            REFERENCE_MISSING,
            format!(
                "{} has no placement group {name}",
                hetzner_cluster.document.display_name()
            ),
        );
        let finding = finding.related(
            hetzner_cluster.locate("spec.hcloudPlacementGroups"),
            "the declared placement groups",
        );
        context.report_in_object(
            template,
            PLACEMENT_GROUP_PATH,
            finding.help(
                help.unwrap_or_else(|| {
                    "add the placement group to spec.hcloudPlacementGroups".into()
                }),
            ),
        );
    } else if context.subject.get("spec.replicas").as_u64() >= Some(MAX_PLACEMENT_GROUP_SIZE as u64)
    {
        let message = format!(
            "placement group {name} can contain at most {MAX_PLACEMENT_GROUP_SIZE} servers, too few for spec.replicas plus a rollout's surge"
        );
        context.report(
            "spec.replicas",
            Finding::warning(PLACEMENT_GROUP_FULL, message)
                .help("split the machines over several placement groups"),
        );
    }
}
