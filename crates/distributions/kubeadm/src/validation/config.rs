//! Validates a KubeadmConfig's spec, in every kind that embeds one.

use std::collections::HashMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::FieldPath;
use capyard_api::json::iter_items;
use capyard_controller_util::validation::{check_host, check_jinja, validate_flag_name};
use capyard_findings::Finding;
use capyard_manifest::codes::{DUPLICATE_KEY, INVALID_VALUE};
use capyard_manifest::{ValidationContext, is_image_repository};
use capyard_pki::Endpoint;
use regex::Regex;

use super::ignition::validate_ignition;
use crate::api::{Encoding, File, Format, KubeadmConfig, KubeadmConfigSpec, KubeadmConfigTemplate};
use crate::codes::UNFILLED_VARIABLE;

const FLAG_LIST_PATHS: [&str; 6] = [
    "clusterConfiguration.apiServer.extraArgs",
    "clusterConfiguration.controllerManager.extraArgs",
    "clusterConfiguration.scheduler.extraArgs",
    "clusterConfiguration.etcd.local.extraArgs",
    "initConfiguration.nodeRegistration.kubeletExtraArgs",
    "joinConfiguration.nodeRegistration.kubeletExtraArgs",
];

const IMAGE_REPOSITORY_PATHS: [&str; 3] = [
    "clusterConfiguration.imageRepository",
    "clusterConfiguration.dns.imageRepository",
    "clusterConfiguration.etcd.local.imageRepository",
];

pub(super) fn validate_config(config: &KubeadmConfig, context: &mut ValidationContext) {
    validate_config_spec(context, &"spec".into(), &config.spec);
}

pub(super) fn validate_template(template: &KubeadmConfigTemplate, context: &mut ValidationContext) {
    context.check_labels("spec.template.metadata");
    validate_config_spec(
        context,
        &"spec.template.spec".into(),
        &template.spec.template.spec,
    );
}

pub(super) fn validate_config_spec(
    context: &mut ValidationContext,
    spec_path: &FieldPath,
    spec: &KubeadmConfigSpec,
) {
    for (index, file) in spec.files.iter().enumerate() {
        let path = spec_path.key("files").index(index);
        if let Some(first_index) = spec.files[..index]
            .iter()
            .position(|earlier| earlier.path == file.path)
        {
            let finding = Finding::refusal(
                DUPLICATE_KEY,
                format!("two files have the path {}", file.path),
            );
            let first_location = context
                .subject
                .locate(spec_path.key("files").index(first_index).key("path"));
            context.report(
                path.key("path"),
                finding
                    .related(first_location, "first defined here")
                    .help("merge the two entries into one file"),
            );
        }
        reject_both_fields(context, &path, ["content", "contentFrom"]);
        if let Some(source) = &file.content_from {
            context.require_secret_key(
                path.join("contentFrom.secret.name"),
                &source.secret.name,
                &source.secret.key,
            );
        }
        validate_file_content(context, &path, file, spec);
    }
    for (index, user) in spec.users.iter().enumerate() {
        let path = spec_path.key("users").index(index);
        reject_both_fields(context, &path, ["passwd", "passwdFrom"]);
        if let Some(source) = &user.passwd_from {
            context.require_secret_key(
                path.join("passwdFrom.secret.name"),
                &source.secret.name,
                &source.secret.key,
            );
        }
    }
    for (index, partition) in spec.disk_setup.partitions.iter().enumerate() {
        let path = spec_path.join("diskSetup.partitions").index(index);
        // In v1beta1, layout was required.
        if context.subject.document.version() != "v1beta1" {
            reject_both_fields(context, &path, ["layout", "diskLayout"]);
        }
        if partition.layout.is_none() && partition.disk_layout.is_empty() {
            context.report_invalid(
                &path,
                "this disk has no layout",
                "set layout to true, or set diskLayout",
            );
        }
        let total: i64 = partition
            .disk_layout
            .iter()
            .map(|share| i64::from(share.percentage))
            .sum();
        if total > 100 {
            context.report_invalid(
                path.key("diskLayout"),
                format!("the partitions use {total}% of the disk"),
                "reduce the percentages to a total of at most 100",
            );
        }
    }
    reject_both_fields(
        context,
        &spec_path.join("joinConfiguration.discovery.file.kubeConfig.user"),
        ["authProvider", "exec"],
    );
    // cloud-init substitutes Jinja expressions, so an endpoint with one cannot be validated.
    if let Some(endpoint) = spec
        .cluster_configuration
        .control_plane_endpoint
        .as_ref()
        .filter(|endpoint| !endpoint.contains("{{"))
    {
        check_host(
            context,
            spec_path.join("clusterConfiguration.controlPlaneEndpoint"),
            endpoint,
            Endpoint::parse(endpoint, 6443).err(),
        );
    }
    for path in FLAG_LIST_PATHS {
        validate_flags(context, &spec_path.join(path));
    }
    for path in IMAGE_REPOSITORY_PATHS {
        validate_image_repository(context, &spec_path.join(path));
    }
    validate_ignition(context, spec_path, spec);
    if spec.format != Some(Format::Ignition) {
        check_jinja(context, spec_path);
    }
}

fn validate_image_repository(context: &mut ValidationContext, path: &FieldPath) {
    if let Some(repository) = context
        .subject
        .get_str(path)
        .filter(|repository| !is_image_repository(repository))
    {
        let help = "write a registry and an optional lowercase path, such as registry.example:5000/k8s, \
                    with no scheme, tag, whitespace or trailing slash";
        context.report_invalid(
            path,
            format!("{repository:?} is not an image repository"),
            help,
        );
    }
}

/// Rejects an invalid or repeated flag name. v1beta1 stores the flags as a map, which cannot repeat
/// a name.
fn validate_flags(context: &mut ValidationContext, list: &FieldPath) {
    let subject = context.subject;
    let mut seen_flags = HashMap::new();
    for (index, argument) in iter_items(subject.get(list)).enumerate() {
        if let Some(finding) = argument["name"]
            .as_str()
            .and_then(|name| validate_flag_name(name, ""))
        {
            context.report(list.index(index).key("name"), finding);
        }
        // Schema validation already reports an identical name and value.
        if let Some(first) = seen_flags
            .insert(&argument["name"], index)
            .filter(|first| subject.get(list.index(*first)) != argument)
        {
            let finding = Finding::refusal(
                DUPLICATE_KEY,
                format!("the flag {} is set twice", argument["name"]),
            );
            let finding = finding.related(subject.locate(list.index(first)), "first defined here");
            context.report(
                list.index(index),
                finding.help("set the flag once, with its values separated by commas"),
            );
        }
    }
}

/// Rejects an object at `path` that sets both fields.
pub(super) fn reject_both_fields(
    context: &mut ValidationContext,
    path: &FieldPath,
    [first, second]: [&str; 2],
) {
    let subject = context.subject;
    if [first, second]
        .iter()
        .all(|field| !subject.get(path.key(field)).is_null())
    {
        let finding = Finding::refusal(
            INVALID_VALUE,
            format!("{first} and {second} are mutually exclusive"),
        );
        let finding = finding
            .related(subject.locate(path.key(first)), "conflicting field")
            .help("remove one of the two fields");
        context.report(path.key(second), finding);
    }
}

fn validate_file_content(
    context: &mut ValidationContext,
    path: &FieldPath,
    file: &File,
    spec: &KubeadmConfigSpec,
) {
    static VARIABLE_PATTERN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$\{ *[A-Z][A-Z0-9_]* *(:?[-=][^}\n]*)?\}").ok());
    let Some(raw_content) = &file.content else {
        return;
    };
    let path = path.key("content");
    let content = match file.encoding {
        None => raw_content.clone(),
        Some(Encoding::Base64) => {
            match BASE64_STANDARD.decode(raw_content.split_whitespace().collect::<String>()) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into(),
                // It may be a placeholder, which a command or cloud-init replaces.
                Err(_) => return,
            }
        }
        Some(Encoding::Gzip | Encoding::GzipBase64) => return,
    };
    let commands = || {
        spec.boot_commands
            .iter()
            .chain(&spec.pre_kubeadm_commands)
            .chain(&spec.post_kubeadm_commands)
    };
    let is_for_shell = content.starts_with("#!")
        || [".sh", ".service", "/systemd/", "profile"]
            .iter()
            .any(|fragment| file.path.contains(fragment));
    let is_substituted_later =
        commands().any(|command| command.contains("envsubst") || command.contains(&file.path));
    let is_escaped = context
        .subject
        .locate(&path)
        .is_some_and(|location| location.text().contains("$${"));
    if !is_for_shell
        && !is_substituted_later
        && !is_escaped
        && content.contains("${")
        && let Some(variable) = VARIABLE_PATTERN
            .as_ref()
            .and_then(|pattern| pattern.find(&content))
    {
        let name = variable
            .as_str()
            .trim_matches(['$', '{', '}', ' '])
            .split([':', '=', '-', ' '])
            .next()
            .unwrap_or_default();
        let message = format!(
            "{} contains ${{{name}}}, which nothing on the machine substitutes",
            file.path
        );
        let help = "variables are substituted by `capyard up` or clusterctl, and only in text that is not encoded";
        context.report(
            path,
            Finding::warning(UNFILLED_VARIABLE, message).help(help),
        );
    }
}
