//! Builds RBAC roles and bindings.

use std::collections::BTreeSet;

use capyard_kube_client::rbac::{Permission, build_role_rules, group_by_namespace};
use serde_json::{Value, json};

pub(crate) const GROUP: &str = "rbac.authorization.k8s.io";

/// Builds a Role, or a ClusterRole if `namespace` is empty.
pub(crate) fn build_role(namespace: &str, name: &str, rules: Vec<Value>) -> Value {
    let (kind, metadata) = match namespace {
        "" => ("ClusterRole", json!({ "name": name })),
        _ => ("Role", json!({ "name": name, "namespace": namespace })),
    };
    json!({ "apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata, "rules": rules })
}

/// Builds the ClusterRole that aggregates the rules which providers grant to Cluster API's managers
/// through upstream's labels.
pub(crate) fn build_provider_role() -> Value {
    let labels = [
        "cluster.x-k8s.io/aggregate-to-manager",
        "kubeadm.controlplane.cluster.x-k8s.io/aggregate-to-manager",
    ];
    let selectors = labels.map(|label| json!({ "matchLabels": { label: "true" } }));
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "ClusterRole",
        "metadata": { "name": "capyard-providers" },
        "aggregationRule": { "clusterRoleSelectors": selectors },
    })
}

/// Builds one role for each namespace in `permissions`.
pub(super) fn build_roles(name: &str, permissions: &BTreeSet<Permission>) -> Vec<Value> {
    group_by_namespace(permissions)
        .into_iter()
        .map(|(namespace, permissions)| build_role(namespace, name, build_role_rules(permissions)))
        .collect()
}

pub(crate) fn build_binding(role: &Value, name: &str, subject: &Value) -> Value {
    let mut metadata = role["metadata"].clone();
    metadata["name"] = name.into();
    json!({
        "apiVersion": role["apiVersion"],
        "kind": format!("{}Binding", role["kind"].as_str().unwrap_or_default()),
        "metadata": metadata,
        "roleRef": { "apiGroup": GROUP, "kind": role["kind"], "name": role["metadata"]["name"] },
        "subjects": [subject],
    })
}
