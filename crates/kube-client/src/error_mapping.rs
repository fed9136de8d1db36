//! Maps API errors to transient failures or to blockers with a fix.

use std::collections::BTreeSet;

use capyard_findings::Failure;

use crate::ApiError;
use crate::codes::{
    CREDENTIALS_REFUSED, NAMESPACE_MISSING, NAMESPACE_TERMINATING, PERMISSION_DENIED, WRITE_REFUSED,
};
use crate::rbac::{Permission, format_grant_instructions};

/// Converts `error` to a failure with the cause "cannot `operation`: ...". An error without a known
/// fix is transient.
pub fn map_api_error(operation: &str, error: &ApiError) -> Failure {
    let message = error.to_string();
    let cause = format!("cannot {operation}: {message}");
    match error.code() {
        Some(401) => Failure::blocked(
            CREDENTIALS_REFUSED,
            cause,
            "renew the credentials in the kubeconfig",
        ),
        Some(403) if message.contains("being terminated") => Failure::blocked(
            NAMESPACE_TERMINATING,
            cause,
            "create the cluster in a namespace that is not being deleted",
        ),
        // The API server has not discovered the owner's CRD yet.
        Some(403) if message.contains("cannot find RESTMapping") => Failure::Transient(cause),
        Some(403) => Failure::blocked(PERMISSION_DENIED, cause, build_permission_fix(&message)),
        Some(404) if error.is_namespace_missing() => Failure::blocked(
            NAMESPACE_MISSING,
            cause,
            "create that namespace, or correct its name",
        ),
        Some(400 | 413 | 415 | 422) => Failure::blocked(
            WRITE_REFUSED,
            cause,
            "correct the rejected field in the template that the object was created from",
        ),
        _ => Failure::Transient(cause),
    }
}

fn build_permission_fix(message: &str) -> String {
    match parse_rbac_denial(message).or_else(|| parse_owner_reference_denial(message)) {
        Some(missing) => format_grant_instructions(&BTreeSet::from_iter(missing)),
        None if message.contains("cannot set blockOwnerDeletion") => {
            "grant `update` on the subresource `finalizers` of its owner's kind".into()
        }
        None => {
            "grant the permission, or change the admission policy that denied the request".into()
        }
    }
}

/// Parses `User "u" cannot patch resource "secrets" in API group "" in the namespace "a"`.
fn parse_rbac_denial(message: &str) -> Option<Vec<Permission>> {
    let (verb, rest) = message
        .split_once("\" cannot ")?
        .1
        .split_once(" resource \"")?;
    let get_quoted_value = |prefix: &str| rest.split_once(prefix)?.1.split('"').next();
    let (resource, group) = (
        rest.split('"').next()?,
        get_quoted_value(" in API group \"")?,
    );
    Some(Permission::for_resource(
        &[verb],
        group,
        resource,
        get_quoted_value(" in the namespace \"").unwrap_or_default(),
    ))
}

/// Parses `machines.cluster.x-k8s.io "a" is forbidden: cannot set an ownerRef on a resource you
/// can't delete`.
fn parse_owner_reference_denial(message: &str) -> Option<Vec<Permission>> {
    let qualified_resource = message
        .split(' ')
        .next()
        .filter(|_| message.contains("ownerRef on a resource you can't delete"))?;
    let (resource, group) = qualified_resource
        .split_once('.')
        .unwrap_or((qualified_resource, ""));
    Some(Permission::for_resource(&["delete"], group, resource, ""))
}
