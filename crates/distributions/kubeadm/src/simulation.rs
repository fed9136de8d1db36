//! Simulates kubeadm on an instance.

use capyard_api::Resource;
use capyard_api::builtin::{ConfigMap, Secret};
use capyard_control_plane::{ControlPlaneReconciler, pods};
use capyard_runtime::Registry;
use capyard_simulation::{
    BootstrapInfo, BootstrapSimulator, Instance, NodeRole, ObjectKey, SimulatedDistribution,
    Simulator, Store,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::controllers::{Kubeadm, KubeadmConfigReconciler, list_components};
use crate::ignition::decode_files;

/// Registers the controllers, with the simulator's etcd instead of the gRPC client.
pub fn register(registry: &mut Registry, simulator: &Simulator) {
    registry.add_controller("kubeadm", KubeadmConfigReconciler);
    registry.add_controller(
        "kubeadm",
        ControlPlaneReconciler(SimulatedDistribution(Kubeadm, simulator.clone())),
    );
    registry.add_field_managers([
        "capi-kubeadmcontrolplane",
        "capi-kubeadmcontrolplane-metadata",
    ]);
}

/// Simulates how kubeadm initializes or joins a cluster from its bootstrap data.
pub struct KubeadmBootstrapSimulator;

impl BootstrapSimulator for KubeadmBootstrapSimulator {
    fn is_generated_field(&self, path: &str) -> bool {
        path.contains(".discovery.bootstrapToken.")
    }

    fn parse_bootstrap_data(&self, data: &[u8]) -> BootstrapInfo {
        let text: String = match serde_json::from_slice::<Value>(data) {
            Ok(ignition_config) => decode_files(&ignition_config)
                .map(|(path, content)| format!("{path}\n{content}"))
                .collect(),
            Err(_) => String::from_utf8_lossy(data).into(),
        };
        let role = if text.contains("kubeadm init ") {
            NodeRole::Init
        } else if text.contains("/sa.key") {
            NodeRole::ControlPlane
        } else {
            NodeRole::Worker
        };
        let token = text
            .split_once(" token: ")
            .and_then(|(_, rest)| rest.lines().next())
            .unwrap_or_default();
        BootstrapInfo {
            role,
            has_etcd: text.contains("/etcd/ca.key"),
            token: token.trim_matches(['"', '\'']).into(),
        }
    }

    /// Requires an unexpired token. A control-plane machine also requires that the ConfigMap has
    /// its version, because kubeadm installs the version in the ConfigMap.
    fn can_join(&self, instance: &Instance, cluster: &Store, now: Timestamp) -> bool {
        let get_object =
            |kind, name: &str| cluster.get(&ObjectKey::new(&kind, "kube-system", name));
        let id = instance
            .bootstrap
            .token
            .split('.')
            .next()
            .unwrap_or_default();
        let token = get_object(Secret::KIND, &format!("bootstrap-token-{id}"))
            .and_then(|object| Secret::deserialize(object).ok());
        let expiry = token.and_then(|token| token.get_str("expiration")?.parse::<Timestamp>().ok());
        let stored = get_object(ConfigMap::KIND, "kubeadm-config")
            .and_then(|object| object["data"]["ClusterConfiguration"].as_str());
        let has_instance_version = stored
            .is_some_and(|text| text.contains(&format!("kubernetesVersion: {}", instance.version)));
        expiry > Some(now) && (instance.bootstrap.role == NodeRole::Worker || has_instance_version)
    }

    fn build_cluster_objects(&self, Instance { version, .. }: &Instance) -> Vec<Value> {
        let build_metadata = |name: &str| json!({ "namespace": "kube-system", "name": name });
        let data = json!({ "ClusterConfiguration": format!("kubernetesVersion: {version}\n") });
        let pod = json!({ "containers": [{ "name": "kube-proxy", "image": format!("model/kube-proxy:{version}") }] });
        vec![
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": build_metadata("kubeadm-config"), "data": data }),
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": build_metadata("kube-proxy"), "spec": { "template": { "spec": pod } } }),
        ]
    }

    fn build_static_pods(
        &self,
        Instance {
            name,
            bootstrap: intent,
            ..
        }: &Instance,
    ) -> Vec<Value> {
        list_components(intent.has_etcd)
            .map(|component| pods::build_mirror_pod(component, name))
            .collect()
    }
}
