//! Converts the API server's rejection of a dry run to findings with source locations.

use capyard_api::FieldPath;
use capyard_findings::Finding;
use capyard_kube_client::{StatusCause, StatusError};
use capyard_manifest::Document;
use capyard_manifest::codes::UNKNOWN_KIND;
use capyard_runtime::PROVIDER_INSTALLATION_HINT;

use crate::codes::{FIELD_OWNED, REFUSED};

/// The prefixes of the field managers for manual edits and for Cluster API's controllers. A
/// conflict with one of these is forced. Any other field manager would revert the change.
const OVERRIDABLE_MANAGER_PREFIXES: [&str; 4] =
    ["kubectl", "capyard", "capi-", "before-first-apply"];

/// Returns the field manager that `conflict` names, unless its fields may be overridden.
pub(super) fn get_conflicting_manager(conflict: &StatusCause) -> Option<&str> {
    let manager = conflict
        .message
        .strip_prefix("conflict with \"")?
        .split('"')
        .next()?;
    let is_overridable = OVERRIDABLE_MANAGER_PREFIXES
        .iter()
        .any(|prefix| manager.starts_with(prefix));
    (!is_overridable).then_some(manager)
}

pub(super) fn build_unknown_kind_finding(document: &Document) -> Finding {
    let message = format!(
        "the management cluster does not serve {} in {}",
        document.kind(),
        document.api_version()
    );
    let help = format!(
        "correct the object's kind or apiVersion; `capyard crds` lists the built-in kinds. For any other, {PROVIDER_INSTALLATION_HINT}"
    );
    document.attach_location(
        Finding::error(UNKNOWN_KIND, message).help(help),
        &"kind".into(),
    )
}

/// Returns one finding for each cause in `status`, or one for the whole object if it has none.
pub(super) fn build_rejection_findings(document: &Document, status: &StatusError) -> Vec<Finding> {
    let help = if status.is_webhook_failure() {
        "try again once the server of that webhook is ready"
    } else {
        "correct the field, or change the policy that the message names"
    };
    let build_finding = |message: &str, path: FieldPath| {
        // The API server quotes invalid values, which would disclose the data of a Secret.
        let message = if document.kind() == "Secret" {
            "a field has the wrong name, type or encoding"
        } else {
            message
        };
        let message = format!(
            "the API server rejects {}: {message}",
            document.display_name()
        );
        document.attach_location(Finding::error(REFUSED, message).help(help), &path)
    };
    match status.causes.as_slice() {
        [] => vec![build_finding(&status.message, "metadata.name".into())],
        causes if status.code == 409 => causes
            .iter()
            .filter_map(|cause| build_conflict_finding(document, cause))
            .collect(),
        causes => causes
            .iter()
            .map(|cause| build_finding(&cause.message, cause.field.as_str().into()))
            .collect(),
    }
}

fn build_conflict_finding(document: &Document, conflict: &StatusCause) -> Option<Finding> {
    let path = conflict.field.trim_start_matches('.');
    let manager = get_conflicting_manager(conflict)?;
    let finding = Finding::error(
        FIELD_OWNED,
        format!("{manager} manages `{path}`, and has set another value"),
    );
    let help = "remove the field from this file, change it in that field manager's source, or add --force-conflicts";
    Some(document.attach_location(finding.help(help), &path.into()))
}
