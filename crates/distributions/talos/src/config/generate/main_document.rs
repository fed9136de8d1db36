//! Generates a config that has every Kubernetes setting in its main document.

use capyard_pki::ServingNames;
use serde_json::{Value, json};

use super::defaults::{
    KUBE_PRISM_PORT, build_audit_policy, build_document, build_network, build_pod_security_config,
    format_component_image, format_kubelet_image,
};
use crate::config::releases::Feature;
use crate::config::{Bundle, ConfigInputs, MachineType};

pub(super) fn generate_documents(machine_type: MachineType, inputs: &ConfigInputs) -> Vec<Value> {
    let mut main_document = generate_common_config(inputs);
    if machine_type != MachineType::Worker {
        json_patch::merge(
            &mut main_document,
            &generate_control_plane_config(machine_type, inputs),
        );
    }
    let hostname = inputs
        .enabled_with(Feature::HostnameDocument)
        .map(|_| build_document("HostnameConfig", json!({ "auto": "stable" })));
    [main_document].into_iter().chain(hostname).collect()
}

fn generate_common_config(inputs: &ConfigInputs) -> Value {
    let bundle = &inputs.bundle;
    json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": "worker",
            "token": bundle.trustdinfo.token,
            "ca": bundle.certs.os.without_key(),
            "certSANs": [],
            "kubelet": {
                "image": format_kubelet_image(inputs),
                "defaultRuntimeSeccompProfileEnabled": true,
                "disableManifestsDirectory": true,
            },
            "network": inputs.enabled_without(Feature::NoEmptyNetwork).map(|_| json!({})),
            "install": { "wipe": false, "grubUseUKICmdline": inputs.enabled_with(Feature::UkiCommandLine) },
            "features": {
                "rbac": inputs.enabled_without(Feature::ImplicitDefaults),
                "stableHostname": inputs.enabled_without(Feature::HostnameDocument),
                "apidCheckExtKeyUsage": inputs.enabled_without(Feature::ImplicitDefaults),
                "diskQuotaSupport": true,
                "kubePrism": { "enabled": true, "port": KUBE_PRISM_PORT },
                "hostDNS": { "enabled": true, "forwardKubeDNSToHost": inputs.enabled_with(Feature::ForwardedKubeDns) },
            },
        },
        "cluster": {
            "id": bundle.cluster.id,
            "secret": bundle.cluster.secret,
            "clusterName": inputs.enabled_with(Feature::ClusterNameOnWorkers).map(|_| &inputs.cluster_name),
            "controlPlane": { "endpoint": inputs.endpoint.url() },
            "network": build_network(inputs),
            "token": bundle.secrets.bootstraptoken,
            "ca": bundle.certs.k8s.without_key(),
            "discovery": { "enabled": !bundle.cluster.id.is_empty(), "registries": { "kubernetes": { "disabled": true }, "service": {} } },
        },
    })
}

fn generate_control_plane_config(machine_type: MachineType, inputs: &ConfigInputs) -> Value {
    let Bundle { certs, secrets, .. } = &inputs.bundle;
    let format_image = |component| format_component_image(component, inputs);
    let omit_if_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json!({
        "machine": {
            "type": machine_type.as_str(),
            "ca": certs.os,
            "nodeLabels": inputs.enabled_with(Feature::LoadBalancerExclusion).map(|_| json!({ "node.kubernetes.io/exclude-from-external-load-balancers": "" })),
        },
        "cluster": {
            "clusterName": inputs.cluster_name,
            "secretboxEncryptionSecret": omit_if_empty(&secrets.secretboxencryptionsecret),
            "aescbcEncryptionSecret": omit_if_empty(&secrets.aescbcencryptionsecret),
            "ca": certs.k8s,
            "aggregatorCA": certs.k8saggregator,
            "serviceAccount": { "key": certs.k8sserviceaccount.key },
            "etcd": { "ca": certs.etcd },
            "apiServer": {
                "image": format_image("apiserver"),
                "certSANs": inputs.enabled_without(Feature::ImplicitDefaults).map(|_| ServingNames::from_endpoint(&inputs.endpoint).to_vec()),
                "disablePodSecurityPolicy": inputs.enabled_without(Feature::ImplicitDefaults),
                "admissionControl": [{ "name": "PodSecurity", "configuration": build_pod_security_config() }],
                "auditPolicy": build_audit_policy(),
            },
            "controllerManager": { "image": format_image("controller-manager") },
            "proxy": { "image": format_image("proxy") },
            "scheduler": { "image": format_image("scheduler") },
        },
    })
}
