//! Validation of references between the provider's objects.

use capyard_api::FieldPath;
use capyard_manifest::ValidationContext;

/// Rejects the reference at `path` if its namespace differs from that of the validated object.
pub(super) fn check_same_namespace(context: &mut ValidationContext, path: &FieldPath) {
    let path = path.key("namespace");
    if let Some(namespace) = context
        .subject
        .get_str(&path)
        .filter(|namespace| *namespace != context.namespace())
    {
        let message = format!(
            "cross-namespace references are not allowed, and this one is to namespace {namespace}"
        );
        context.report_invalid(
            path,
            message,
            "remove the namespace, and copy the referenced object to this namespace",
        );
    }
}

/// Rejects the reference at `path` if it has no name.
pub(super) fn check_has_name(context: &mut ValidationContext, path: &FieldPath) {
    if context.subject.get_str(path.key("name")).is_none() {
        context.report_invalid(
            path.key("name"),
            format!("`{path}` has no name"),
            "set `name` to the name of the referenced object",
        );
    }
}
