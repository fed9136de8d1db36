//! Collects the findings of an `additionalConfig`.

use capyard_api::FieldPath;
use capyard_findings::{Finding, Location};
use capyard_manifest::codes::UNSUPPORTED;

use super::source_map::SourceMap;
use crate::codes::IGNITION_INVALID;
use crate::ignition::constraints::{CheckResult, Violation};

const ADDITIONAL_CONFIG_PATH: &str = "ignition.containerLinuxConfig.additionalConfig";

/// The findings so far. Each method takes a path in the Container Linux Config, and a `reason` that
/// completes a sentence whose subject is that path.
pub(super) struct Report<'a> {
    source_map: &'a SourceMap,
    is_strict: bool,
    pub has_type_error: bool,
    pub findings: Vec<Finding>,
}

impl<'a> Report<'a> {
    pub(super) fn new(source_map: &'a SourceMap, is_strict: bool) -> Self {
        Self {
            source_map,
            is_strict,
            has_type_error: false,
            findings: Vec::new(),
        }
    }

    pub(super) fn add_error(&mut self, path: &FieldPath, reason: &str, help: &str) {
        self.add_finding(path, Finding::error(IGNITION_INVALID, reason).help(help));
    }

    /// Adds an error if `result` is a violation.
    pub(super) fn add_violation(&mut self, path: &FieldPath, result: CheckResult) {
        if let Err(Violation { reason, help }) = result {
            self.add_error(path, &reason, &help);
        }
    }

    /// Adds a warning, or an error if `strict` is set.
    pub(super) fn add_warning(&mut self, path: &FieldPath, reason: &str, help: &str) {
        if self.is_strict {
            self.add_strict_error(path, reason, help);
        } else {
            self.add_finding(path, Finding::warning(IGNITION_INVALID, reason).help(help));
        }
    }

    /// Adds an error if `strict` is set, for a value that works as written.
    pub(super) fn add_strict_error(&mut self, path: &FieldPath, reason: &str, help: &str) {
        if self.is_strict {
            self.add_error(
                path,
                &format!("{reason} (an error because strict is true)"),
                help,
            );
        }
    }

    pub(super) fn add_unsupported(&mut self, path: &FieldPath) {
        let finding = Finding::warning(UNSUPPORTED, "is a section that capyard does not support");
        self.add_finding(
            path,
            finding.help("configure the service under systemd.units"),
        );
    }

    fn add_finding(&mut self, path: &FieldPath, mut finding: Finding) {
        let subject = if path.0.is_empty() {
            "the config".into()
        } else {
            format!("`{path}`")
        };
        finding.message = format!("{subject} {}", finding.message);
        self.findings
            .push(attach_location(finding, self.source_map.locate_path(path)));
    }
}

/// Converts a finding of the YAML parser to one about `additionalConfig`.
pub(super) fn convert_syntax_error(error: &Finding) -> Finding {
    let help = error.help.as_deref().unwrap_or("correct the YAML");
    attach_location(
        Finding::error(IGNITION_INVALID, &error.message).help(help),
        error.location.clone(),
    )
}

/// The message repeats the line number, because a blocker and an admission warning have no location.
fn attach_location(mut finding: Finding, location: Option<Location>) -> Finding {
    if let Some(location) = &location {
        finding.message += &format!(", in line {} of additionalConfig", location.line());
    }
    finding.location = location;
    finding.path = Some(ADDITIONAL_CONFIG_PATH.into());
    finding
}
