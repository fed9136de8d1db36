//! Generates a config that has the Kubernetes settings in documents of their own. The documents are
//! in the order of `talosctl gen config`.

use serde_json::{Value, json};

use super::defaults::{
    KUBE_PRISM_PORT, build_audit_policy, build_document, build_network, build_pod_security_config,
    format_component_image, format_kubelet_image,
};
use crate::config::releases::Feature;
use crate::config::{Bundle, ConfigInputs, KeyPair, MachineType};

const CONTROL_PLANE_ROLE: &str = "node-role.kubernetes.io/control-plane";

/// The kind of each document, and its other fields.
type Documents = Vec<(&'static str, Value)>;

pub(super) fn generate_documents(machine_type: MachineType, inputs: &ConfigInputs) -> Vec<Value> {
    let is_control_plane = machine_type != MachineType::Worker;
    let mut documents = list_discovery_documents(&inputs.bundle);
    documents.extend(list_host_documents(is_control_plane, inputs));
    documents.extend(list_node_documents(is_control_plane, inputs));
    if is_control_plane {
        documents.extend(list_api_server_documents(inputs));
        documents.extend(list_component_documents(inputs));
    }
    let documents = documents
        .into_iter()
        .map(|(kind, body)| build_document(kind, body));
    [build_main_document(machine_type, inputs)]
        .into_iter()
        .chain(documents)
        .collect()
}

fn build_main_document(machine_type: MachineType, inputs: &ConfigInputs) -> Value {
    let Bundle {
        certs,
        secrets,
        trustdinfo,
        ..
    } = &inputs.bundle;
    let is_worker = machine_type == MachineType::Worker;
    let has_etcd_section = !is_worker && !inputs.contract.has_feature(Feature::EtcdDocuments);
    json!({
        "version": "v1alpha1",
        "debug": false,
        "persist": true,
        "machine": {
            "type": machine_type.as_str(),
            "token": trustdinfo.token,
            "ca": if is_worker { certs.os.without_key() } else { certs.os.clone() },
            "certSANs": [],
            "features": {
                "trustdCheckExtKeyUsage": inputs.enabled_with(Feature::TrustdKeyUsageCheck).filter(|_| is_worker),
                "diskQuotaSupport": true,
            },
        },
        "cluster": {
            "token": secrets.bootstraptoken,
            "etcd": has_etcd_section.then(|| json!({ "ca": certs.etcd })),
        },
    })
}

/// A bundle from an early Talos version has no cluster ID, which discovery requires.
fn list_discovery_documents(Bundle { cluster, .. }: &Bundle) -> Documents {
    if cluster.id.is_empty() {
        return Vec::new();
    }
    vec![
        (
            "DiscoveryServiceConfig",
            json!({ "name": "default", "endpoint": "https://discovery.talos.dev/" }),
        ),
        (
            "DiscoveryIdentityConfig",
            json!({ "clusterID": cluster.id, "clusterSecret": cluster.secret }),
        ),
    ]
}

fn list_host_documents(is_control_plane: bool, inputs: &ConfigInputs) -> Documents {
    let mut documents = vec![
        (
            "ResolverConfig",
            json!({ "hostDNS": { "enabled": true, "forwardKubeDNSToHost": true } }),
        ),
        (
            "VolumeConfig",
            json!({ "name": "EPHEMERAL", "mount": { "secure": true } }),
        ),
        ("FilesystemTrimConfig", json!({ "interval": "168h0m0s" })),
    ];
    if inputs.contract.has_feature(Feature::DiskMonitoring) {
        documents.push(("DiskSMARTConfig", json!({ "interval": "30m0s" })));
    }
    documents.push((
        "SecurityProfileConfig",
        json!({ "workloadIsolation": true }),
    ));
    if inputs.contract.has_feature(Feature::ReservedMemory) {
        let memory = if is_control_plane { "512Mi" } else { "384Mi" };
        documents.push((
            "WorkloadResourceConfig",
            json!({ "reserved": { "memory": memory } }),
        ));
    }
    documents.push(("HostnameConfig", json!({ "auto": "stable" })));
    documents
}

fn list_node_documents(is_control_plane: bool, inputs: &ConfigInputs) -> Documents {
    let authority = &inputs.bundle.certs.k8s;
    let (node, api_server_ca) = if is_control_plane {
        let node = json!({
            "nodeIP": {},
            "labels": { CONTROL_PLANE_ROLE: "", "node.kubernetes.io/exclude-from-external-load-balancers": "" },
            "taints": { CONTROL_PLANE_ROLE: "NoSchedule" },
        });
        (node, build_issuing_ca(authority))
    } else {
        let [certificate, _] = authority.to_pem();
        (
            json!({ "nodeIP": {} }),
            json!({ "acceptedCAs": [certificate] }),
        )
    };
    let readiness_check = inputs.enabled_with(Feature::KubePrismReadinessCheck);
    vec![
        (
            "KubeClusterConfig",
            json!({ "clusterName": inputs.cluster_name, "endpoint": inputs.endpoint.url() }),
        ),
        ("KubeNodeConfig", node),
        (
            "KubeletConfig",
            json!({ "image": format_kubelet_image(inputs), "config": {}, "defaultRuntimeSeccompProfileEnabled": true }),
        ),
        ("KubeNetworkConfig", build_network(inputs)),
        ("KubeAPIServerCAConfig", api_server_ca),
        (
            "KubePrismConfig",
            json!({ "port": KUBE_PRISM_PORT, "readinessCheck": readiness_check }),
        ),
    ]
}

fn list_api_server_documents(inputs: &ConfigInputs) -> Documents {
    let certs = &inputs.bundle.certs;
    let [_, service_account_key] = certs.k8sserviceaccount.to_pem();
    let anonymous_paths = ["/livez", "/readyz", "/healthz"].map(|path| json!({ "path": path }));
    vec![
        (
            "KubeAggregatorCAConfig",
            build_issuing_ca(&certs.k8saggregator),
        ),
        (
            "KubeAdmissionControlConfig",
            json!({ "name": "PodSecurity", "configuration": build_pod_security_config() }),
        ),
        (
            "KubeAuditPolicyConfig",
            json!({ "configuration": build_audit_policy() }),
        ),
        (
            "KubeAuthenticationConfig",
            json!({ "configuration": { "anonymous": { "enabled": true, "conditions": anonymous_paths }, "jwt": [] } }),
        ),
        (
            "KubeAuthorizerConfig",
            json!({ "name": "node", "type": "Node" }),
        ),
        (
            "KubeAuthorizerConfig",
            json!({ "name": "rbac", "type": "RBAC" }),
        ),
        (
            "KubeEtcdEncryptionConfig",
            json!({ "config": build_encryption_config(&inputs.bundle) }),
        ),
        (
            "KubeServiceAccountConfig",
            json!({ "issuer": { "privateKey": service_account_key, "issuerURL": inputs.endpoint.url() } }),
        ),
    ]
}

fn list_component_documents(inputs: &ConfigInputs) -> Documents {
    let format_image = |component| format_component_image(component, inputs);
    let mut documents = vec![
        (
            "KubeAPIServerConfig",
            json!({ "image": format_image("apiserver") }),
        ),
        (
            "KubeControllerManagerConfig",
            json!({ "image": format_image("controller-manager") }),
        ),
        (
            "KubeSchedulerConfig",
            json!({ "image": format_image("scheduler"), "config": {} }),
        ),
        (
            "KubeProxyConfig",
            json!({ "image": format_image("proxy"), "config": {} }),
        ),
        (
            "KubeFlannelCNIConfig",
            json!({ "backendType": "vxlan", "backendPort": 4789 }),
        ),
        ("KubeCoreDNSConfig", json!({ "enabled": true })),
    ];
    if inputs.contract.has_feature(Feature::EtcdDocuments) {
        documents.push(("EtcdCAConfig", build_issuing_ca(&inputs.bundle.certs.etcd)));
        documents.push(("EtcdMemberConfig", json!({})));
    }
    documents
}

fn build_issuing_ca(authority: &KeyPair) -> Value {
    let [certificate, key] = authority.to_pem();
    json!({ "issuingCA": { "cert": certificate, "key": key } })
}

/// The key names are those that older contracts imply. etcd stores them with each encrypted value,
/// so other names would make existing Secrets unreadable.
fn build_encryption_config(Bundle { secrets, .. }: &Bundle) -> Value {
    let keys = [
        ("secretbox", "key2", &secrets.secretboxencryptionsecret),
        ("aescbc", "key1", &secrets.aescbcencryptionsecret),
    ];
    let providers = keys
        .into_iter()
        .filter(|(_, _, secret)| !secret.is_empty())
        .map(|(provider, name, secret)| json!({ provider: { "keys": [{ "name": name, "secret": secret }] } }));
    json!({ "resources": [{ "providers": Vec::from_iter(providers), "resources": ["secrets"] }] })
}
