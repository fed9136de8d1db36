//! The checks and messages that the cluster and machine rules share.

use capyard_api::FieldPath;
use capyard_api::json::iter_items;
use capyard_manifest::ValidationContext;

pub(super) const ROBOT_UNSUPPORTED_MESSAGE: &str =
    "capyard does not support dedicated (Robot) servers";

/// Reports an update to the immutable fields of a template.
pub(super) fn check_template_unchanged(context: &mut ValidationContext) {
    for path in [
        "spec.template.spec",
        "spec.template.metadata.labels",
        "spec.template.metadata.annotations",
    ] {
        context.check_immutable(path, "create a template with a new name");
    }
}

/// Reports the ignored `fingerprint` of each SSH key in the list at `list_path`.
pub(super) fn check_ssh_keys(context: &mut ValidationContext, list_path: &FieldPath) {
    for index in 0..iter_items(context.subject.get(list_path)).len() {
        context.warn_if_ignored(
            list_path.index(index).key("fingerprint"),
            "SSH keys are looked up by name only",
            "remove fingerprint",
        );
    }
}
