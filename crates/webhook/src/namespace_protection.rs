//! Rejects the deletion of a namespace that contains a protected Cluster, and never blocks any
//! other namespace.
//!
//! A webhook cannot select namespaces by their contents, so one that fails closed blocks all of
//! them while the manager is down. This webhook fails open, and a ValidatingAdmissionPolicy, which
//! kube-apiserver evaluates itself, applies the same rule meanwhile. The webhook is still needed:
//! the policy reads Clusters from an informer, which may lag.

use capyard_api::names::annotation::PROTECT;
use capyard_api::{Cluster, Resource};
use serde_json::{Value, json};

const POLICY_NAME: &str = "capyard-namespace-protection";

fn build_deletion_rule() -> Value {
    json!({ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["DELETE"] })
}

pub(crate) fn build_webhook(client_config: &Value) -> Value {
    json!({
        "name": "namespace-protection.capyard.io",
        "clientConfig": client_config,
        "rules": [build_deletion_rule()],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 5,
    })
}

/// Returns the ValidatingAdmissionPolicy and its binding.
pub fn build_namespace_policy() -> [Value; 2] {
    let build_object = |kind: &str, spec: Value| {
        let metadata = json!({ "name": POLICY_NAME });
        json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec })
    };
    let is_unprotected = format!(
        "has(params.metadata.deletionTimestamp) || !has(params.metadata.annotations) \
         || !('{PROTECT}' in params.metadata.annotations)"
    );
    let message = format!(
        "'Cluster ' + params.metadata.name + ' is protected; to delete it, first remove its annotation {PROTECT}'"
    );
    let policy = json!({
        "paramKind": { "apiVersion": Cluster::KIND.api_version(), "kind": Cluster::KIND.name },
        "matchConstraints": { "resourceRules": [build_deletion_rule()] },
        "validations": [{ "expression": is_unprotected, "messageExpression": message, "reason": "Forbidden" }],
        // With `Fail`, a missing Cluster CRD would block the deletion of every namespace.
        "failurePolicy": "Ignore",
    });
    // Without `namespace`, `paramRef` selects the Clusters of the namespace that is being deleted.
    let binding = json!({
        "policyName": POLICY_NAME,
        "paramRef": { "selector": {}, "parameterNotFoundAction": "Allow" },
        "validationActions": ["Deny"],
    });
    [
        build_object("ValidatingAdmissionPolicy", policy),
        build_object("ValidatingAdmissionPolicyBinding", binding),
    ]
}
