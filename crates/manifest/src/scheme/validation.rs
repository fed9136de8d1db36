//! The context that validators receive.

use capyard_api::builtin::Secret;
use capyard_api::conversion::parse_duration_seconds;
use capyard_api::{FieldPath, Resource};
use capyard_findings::Finding;
use capyard_findings::codes::SECRET_KEY_MISSING;

use super::Scheme;
use crate::codes::{IGNORED_FIELD, IMMUTABLE_FIELD, INVALID_VALUE, SECRET_MISSING, UNSUPPORTED};
use crate::openapi::validate_labels;
use crate::{Object, ObjectKey, ObjectSet, find_closest_match};

/// The object being validated, and the findings reported so far. Field paths refer to its storage
/// version.
pub struct ValidationContext<'a> {
    /// The object being validated.
    pub subject: &'a Object,
    /// The other input objects, and the live objects of the management cluster.
    pub objects: &'a ObjectSet,
    /// The served kinds.
    pub scheme: &'a Scheme,
    pub(crate) findings: Vec<Finding>,
}

impl<'a> ValidationContext<'a> {
    /// Reports `finding` at the subject's field `path`.
    pub fn report(&mut self, path: impl Into<FieldPath>, finding: Finding) {
        self.findings
            .push(self.subject.attach_location(finding, path));
    }

    /// Reports `finding` at the field `path` of `other`, an object that the subject refers to, for
    /// an error that only their combination reveals.
    pub fn report_in_object(
        &mut self,
        other: &Object,
        path: impl Into<FieldPath>,
        finding: Finding,
    ) {
        self.findings.push(other.attach_location(finding, path));
    }

    /// Reports an invalid value at `path`. Admission rejects it, as upstream does.
    pub fn report_invalid(
        &mut self,
        path: impl Into<FieldPath>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.report(path, Finding::refusal(INVALID_VALUE, message).help(help));
    }

    /// Returns whether the field at `path` has an error already.
    pub fn has_error_at_path(&self, path: impl Into<FieldPath>) -> bool {
        let written_path = Some(self.subject.to_written_path(path));
        self.findings
            .iter()
            .any(|finding| finding.is_error() && finding.path == written_path)
    }

    /// Warns that the field at `path` uses a feature that capyard does not support.
    pub fn report_unsupported(&mut self, path: impl Into<FieldPath>, message: &str, help: &str) {
        self.report(path, Finding::warning(UNSUPPORTED, message).help(help));
    }

    /// Warns if the field at `path` is set, because it has no effect in capyard or upstream.
    pub fn warn_if_ignored(&mut self, path: impl Into<FieldPath>, message: &str, help: &str) {
        self.warn_if_ignored_in_object(self.subject, path, message, help);
    }

    /// Warns if the ineffective field at `path` is set in `other`, an object that the subject
    /// refers to.
    pub fn warn_if_ignored_in_object(
        &mut self,
        other: &Object,
        path: impl Into<FieldPath>,
        message: &str,
        help: &str,
    ) {
        let path = path.into();
        if other.is_set(&path) {
            self.report_in_object(
                other,
                path,
                Finding::warning(IGNORED_FIELD, message).help(help),
            );
        }
    }

    /// Returns the subject's namespace.
    pub fn namespace(&self) -> &'a str {
        self.subject.document.namespace()
    }

    /// Returns the subject's live version in the management cluster, if this is an update.
    pub fn previous(&self) -> Option<&'a Object> {
        self.objects.get_live_object(&self.subject.document.key())
    }

    /// Rejects an update that changes the field at `path`. `help` describes the alternative.
    pub fn check_immutable(&mut self, path: impl Into<FieldPath>, help: &str) {
        let path = path.into();
        if self
            .previous()
            .is_some_and(|previous| previous.get(&path) != self.subject.get(&path))
        {
            let message = format!(
                "`{}` cannot be changed",
                self.subject.to_written_path(&path)
            );
            self.report(path, Finding::refusal(IMMUTABLE_FIELD, message).help(help));
        }
    }

    /// Validates the labels and annotations in the template metadata at `path`.
    pub fn check_labels(&mut self, path: impl Into<FieldPath>) {
        let path = path.into();
        for (finding_path, finding) in validate_labels(self.subject.get(&path), &path) {
            self.report(finding_path, finding);
        }
    }

    /// Validates that the optional field at `path` is a non-negative Go duration.
    pub fn check_duration(&mut self, path: impl Into<FieldPath>) {
        let path = path.into();
        let Some(text) = self.subject.get_str(&path) else {
            return;
        };
        if parse_duration_seconds(text).is_none() {
            self.report_invalid(
                path,
                format!("{text:?} is not a duration"),
                "write it with units, as 90s or 3m",
            );
        } else if text.starts_with('-') {
            let finding = Finding::error(INVALID_VALUE, format!("the duration {text} is negative"));
            self.report(path, finding.help("remove the minus sign"));
        }
    }

    /// Checks that the Secret `name`, which the subject refers to at `path`, exists and has `key`.
    pub fn require_secret_key(&mut self, path: impl Into<FieldPath>, name: &str, key: &str) {
        let Some(secret) = self
            .objects
            .get_input(&ObjectKey::for_resource::<Secret>(self.namespace(), name))
        else {
            if !self.objects.is_partial
                && self
                    .objects
                    .get_live_object(&ObjectKey::for_resource::<Secret>(self.namespace(), name))
                    .is_none()
            {
                let finding = Finding::note(
                    SECRET_MISSING,
                    format!("Secret {name} is not in the input files"),
                );
                self.report(
                    path,
                    finding.help(format!(
                        "create it in namespace {}, with the key {key}",
                        self.namespace()
                    )),
                );
            }
            return;
        };
        let maps = ["data", "stringData"]
            .into_iter()
            .filter_map(|field| secret.get(field).as_object());
        let keys: Vec<_> = maps
            .flat_map(|map| map.keys())
            .map(String::as_str)
            .collect();
        // A Secret without keys is populated by another tool.
        if !keys.is_empty() && !keys.contains(&key) {
            let help = find_closest_match(key, keys.iter().copied())
                .map(|suggestion| format!("did you mean {suggestion}?"));
            let help = help.unwrap_or_else(|| {
                format!("add the key, or use an existing key: {}", keys.join(", "))
            });
            let finding = Finding::error(
                SECRET_KEY_MISSING,
                format!("{} {name} has no key {key}", Secret::KIND),
            );
            self.report(
                path,
                finding
                    .related(secret.locate("metadata.name"), "the Secret")
                    .help(help),
            );
        }
    }
}
