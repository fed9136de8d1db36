//! The generated values that every contract has.

use capyard_api::NetworkRanges;
use serde_json::{Value, json};

use crate::config::ConfigInputs;

pub(super) const KUBE_PRISM_PORT: u16 = 7445;

/// Builds a document of `kind` with the fields of the object `body`.
pub(super) fn build_document(kind: &str, body: Value) -> Value {
    let mut document = json!({ "apiVersion": "v1alpha1", "kind": kind });
    json_patch::merge(&mut document, &body);
    document
}

pub(super) fn format_kubelet_image(inputs: &ConfigInputs) -> String {
    format!("ghcr.io/siderolabs/kubelet:{}", inputs.kubernetes_version)
}

pub(super) fn format_component_image(component: &str, inputs: &ConfigInputs) -> String {
    format!(
        "registry.k8s.io/kube-{component}:{}",
        inputs.kubernetes_version
    )
}

pub(super) fn build_network(ConfigInputs { network, .. }: &ConfigInputs) -> Value {
    let get_cidr_blocks = |ranges: &NetworkRanges, default| {
        if ranges.cidr_blocks.is_empty() {
            json!([default])
        } else {
            json!(ranges.cidr_blocks)
        }
    };
    json!({
        "dnsDomain": network.service_domain.as_deref().unwrap_or("cluster.local"),
        "podSubnets": get_cidr_blocks(&network.pods, "10.244.0.0/16"),
        "serviceSubnets": get_cidr_blocks(&network.services, "10.96.0.0/12"),
    })
}

pub(super) fn build_audit_policy() -> Value {
    json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{ "level": "Metadata" }] })
}

pub(super) fn build_pod_security_config() -> Value {
    json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1alpha1",
        "kind": "PodSecurityConfiguration",
        "defaults": {
            "enforce": "baseline",
            "enforce-version": "latest",
            "audit": "restricted",
            "audit-version": "latest",
            "warn": "restricted",
            "warn-version": "latest",
        },
        "exemptions": { "namespaces": ["kube-system"], "runtimeClasses": [], "usernames": [] },
    })
}
