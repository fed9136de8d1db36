//! Validates the fields of a KubeadmConfig that the ignition format restricts.

use capyard_api::FieldPath;
use capyard_findings::Finding;
use capyard_manifest::codes::{IGNORED_FIELD, INVALID_VALUE};

use super::constraints::{
    CheckResult, Violation, check_absolute_path, check_filesystem_format, check_filesystem_label,
    check_single_line, ensure_valid, parse_permissions,
};
use super::entries::decode_base64;
use crate::api::{ContentFormat, Encoding, KubeadmConfigSpec, TableType};
use crate::codes::IGNITION_INVALID;

/// Returns the findings of every field except `ignition`, with paths relative to `spec`.
pub(super) fn validate_fields(spec: &KubeadmConfigSpec) -> Vec<Finding> {
    let mut validator = Validator::default();
    validator.forbid_field("bootCommands".into(), !spec.boot_commands.is_empty());
    validator.validate_files(spec);
    validator.validate_users(spec);
    validator.validate_disks(spec);
    validator.validate_mounts(spec);
    for (index, server) in spec.ntp.servers.iter().enumerate() {
        validator.report_violation(
            FieldPath::from("ntp.servers").index(index),
            check_single_line(server),
        );
    }
    validator.findings
}

#[derive(Default)]
struct Validator {
    findings: Vec<Finding>,
}

impl Validator {
    fn report_finding(&mut self, path: FieldPath, mut finding: Finding) {
        finding.path = Some(path);
        self.findings.push(finding);
    }

    /// Reports a field that upstream's webhook rejects with this format, if `is_set`.
    fn forbid_field(&mut self, path: FieldPath, is_set: bool) {
        if is_set {
            let message = "the ignition format does not support this field";
            self.report_finding(
                path,
                Finding::refusal(INVALID_VALUE, message).help("remove this field"),
            );
        }
    }

    fn report_violation(&mut self, path: FieldPath, result: CheckResult) {
        if let Err(Violation { reason, help }) = result {
            self.report_finding(
                path,
                Finding::error(IGNITION_INVALID, format!("this value {reason}")).help(help),
            );
        }
    }

    fn validate_files(&mut self, spec: &KubeadmConfigSpec) {
        for (index, file) in spec.files.iter().enumerate() {
            let path = FieldPath::from("files").index(index);
            self.forbid_field(
                path.key("encoding"),
                matches!(file.encoding, Some(Encoding::Gzip | Encoding::GzipBase64)),
            );
            self.report_violation(path.key("path"), check_absolute_path(&file.path));
            let is_mode = file
                .permissions
                .as_deref()
                .is_none_or(|text| parse_permissions(text).is_some());
            self.report_violation(
                path.key("permissions"),
                ensure_valid(
                    is_mode,
                    "is not an octal file mode",
                    "write a mode such as \"0640\"",
                ),
            );
            // This is a warning, because a ClusterClass's patch may replace the content.
            if file.encoding == Some(Encoding::Base64)
                && file.content_format != Some(ContentFormat::Template)
                && file
                    .content
                    .as_deref()
                    .is_some_and(|text| decode_base64(text).is_none())
            {
                let finding =
                    Finding::warning(IGNITION_INVALID, "this content is not valid base64");
                self.report_finding(
                    path.key("content"),
                    finding.help("encode the content, or remove `encoding`"),
                );
            }
            if file.defer == Some(true) {
                let finding = Finding::warning(IGNORED_FIELD, "Ignition cannot defer a file")
                    .help("remove `defer`: Ignition creates the users before it writes files");
                self.report_finding(path.key("defer"), finding);
            }
        }
    }

    fn validate_users(&mut self, spec: &KubeadmConfigSpec) {
        for (index, user) in spec.users.iter().enumerate() {
            let path = FieldPath::from("users").index(index);
            self.forbid_field(path.key("inactive"), user.inactive == Some(true));
            // The name becomes part of a path, a sudoers rule and a pattern in sshd_config.
            let is_login_name = user
                .name
                .chars()
                .all(|character| character.is_alphanumeric() || "._-@$".contains(character));
            self.report_violation(
                path.key("name"),
                ensure_valid(
                    is_login_name,
                    "is not a login name",
                    "use letters, digits, `.`, `_` and `-`",
                ),
            );
        }
    }

    fn validate_disks(&mut self, spec: &KubeadmConfigSpec) {
        for (index, partition) in spec.disk_setup.partitions.iter().enumerate() {
            let path = FieldPath::from("diskSetup.partitions").index(index);
            self.forbid_field(
                path.key("tableType"),
                partition.table_type == Some(TableType::Mbr),
            );
            self.report_violation(path.key("device"), check_absolute_path(&partition.device));
            if !partition.disk_layout.is_empty() {
                let finding = Finding::warning(
                    IGNORED_FIELD,
                    "Ignition cannot size a partition as a percentage",
                )
                .help("define the partitions in additionalConfig, under storage.disks");
                self.report_finding(path.key("diskLayout"), finding);
            }
        }
        for (index, filesystem) in spec.disk_setup.filesystems.iter().enumerate() {
            let path = FieldPath::from("diskSetup.filesystems").index(index);
            let label = filesystem.label.as_deref().unwrap_or_default();
            self.forbid_field(path.key("replaceFS"), filesystem.replace_fs.is_some());
            self.forbid_field(path.key("partition"), filesystem.partition.is_some());
            self.report_violation(
                path.key("device"),
                check_absolute_path(&filesystem.device).and(check_single_line(&filesystem.device)),
            );
            self.report_violation(
                path.key("filesystem"),
                check_filesystem_format(&filesystem.filesystem),
            );
            self.report_violation(
                path.key("label"),
                check_filesystem_label(&filesystem.filesystem, label),
            );
        }
    }

    fn validate_mounts(&mut self, spec: &KubeadmConfigSpec) {
        for (index, mount) in spec.mounts.iter().enumerate() {
            let path = FieldPath::from("mounts").index(index);
            let has_mount_point = mount.0.get(1).is_some_and(|text| text.starts_with('/'));
            self.report_violation(
                path.clone(),
                ensure_valid(
                    has_mount_point,
                    "has no absolute mount point as its second item",
                    "list a file system's label, the mount point, and then any mount options",
                ),
            );
            for (field_index, field) in mount.0.iter().enumerate() {
                self.report_violation(path.index(field_index), check_single_line(field));
            }
        }
    }
}
