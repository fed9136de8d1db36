//! Reads the settings that Talos moved from the main document to documents of their own.

use capyard_api::json::iter_items;
use serde::Deserialize;
use serde_json::Value;

use super::{KeyPair, MachineConfig};

/// Each key of the main document that a document replaces, with the path of its replacement. Talos
/// rejects a config that has both the key and the document. A key precedes its parent.
pub(super) const MOVED_KEYS: &[(&str, &str)] = &[
    ("machine.kubelet.nodeIP", "KubeNodeConfig.nodeIP"),
    (
        "machine.kubelet.registerWithFQDN",
        "KubeNodeConfig.registerWithFQDN",
    ),
    (
        "machine.kubelet.skipNodeRegistration",
        "KubeNodeConfig.skipNodeRegistration",
    ),
    ("machine.kubelet.extraConfig", "KubeletConfig.config"),
    (
        "machine.kubelet.credentialProviderConfig",
        "KubeCredentialProviderConfig.configuration",
    ),
    ("machine.kubelet", "KubeletConfig"),
    ("machine.kubelet", "KubeCredentialProviderConfig"),
    ("machine.nodeLabels", "KubeNodeConfig.labels"),
    ("machine.nodeAnnotations", "KubeNodeConfig.annotations"),
    ("machine.nodeTaints", "KubeNodeConfig.taints"),
    (
        "machine.controlPlane.controllerManager",
        "KubeControllerManagerConfig.enabled",
    ),
    (
        "machine.controlPlane.scheduler",
        "KubeSchedulerConfig.enabled",
    ),
    ("machine.features.imageCache", "ImageCacheConfig"),
    ("machine.features.kubePrism", "KubePrismConfig"),
    (
        "machine.features.kubernetesTalosAPIAccess",
        "KubeTalosAPIAccessConfig",
    ),
    (
        "machine.baseRuntimeSpecOverrides",
        "CRIBaseRuntimeSpecConfig.overrides",
    ),
    ("machine.install", "UnattendedInstallConfig"),
    ("cluster.id", "DiscoveryIdentityConfig.clusterID"),
    ("cluster.secret", "DiscoveryIdentityConfig.clusterSecret"),
    ("cluster.discovery", "DiscoveryServiceConfig"),
    ("cluster.clusterName", "KubeClusterConfig.clusterName"),
    (
        "cluster.controlPlane.endpoint",
        "KubeClusterConfig.endpoint",
    ),
    (
        "cluster.controlPlane.localAPIServerPort",
        "KubeAPIServerConfig.apiPort",
    ),
    (
        "cluster.allowSchedulingOnControlPlanes",
        "KubeNodeConfig.taints",
    ),
    ("cluster.allowSchedulingOnMasters", "KubeNodeConfig.taints"),
    ("cluster.network.cni", "KubeFlannelCNIConfig"),
    ("cluster.network", "KubeNetworkConfig"),
    ("cluster.network", "KubeFlannelCNIConfig"),
    ("cluster.ca", "KubeAPIServerCAConfig.issuingCA"),
    ("cluster.aggregatorCA", "KubeAggregatorCAConfig.issuingCA"),
    ("cluster.serviceAccount", "KubeServiceAccountConfig.issuer"),
    (
        "cluster.secretboxEncryptionSecret",
        "KubeEtcdEncryptionConfig.config",
    ),
    (
        "cluster.aescbcEncryptionSecret",
        "KubeEtcdEncryptionConfig.config",
    ),
    (
        "cluster.apiServer.admissionControl",
        "KubeAdmissionControlConfig",
    ),
    (
        "cluster.apiServer.auditPolicy",
        "KubeAuditPolicyConfig.configuration",
    ),
    (
        "cluster.apiServer.certSANs",
        "KubeAPIServerConfig.certExtraSANs",
    ),
    ("cluster.apiServer", "KubeAPIServerConfig"),
    ("cluster.controllerManager", "KubeControllerManagerConfig"),
    ("cluster.scheduler", "KubeSchedulerConfig"),
    ("cluster.proxy.disabled", "KubeProxyConfig.enabled"),
    ("cluster.proxy", "KubeProxyConfig"),
    ("cluster.coreDNS.disabled", "KubeCoreDNSConfig.enabled"),
    ("cluster.coreDNS", "KubeCoreDNSConfig"),
    ("cluster.etcd.ca", "EtcdCAConfig.issuingCA"),
    ("cluster.etcd", "EtcdMemberConfig"),
    ("cluster.etcd", "EtcdCAConfig"),
];

impl MachineConfig {
    /// Returns the path of the setting that has `main_path` in the main document: the path of its
    /// replacement if the config has that document, and otherwise `main_path`.
    pub(crate) fn resolve_path(&self, main_path: &'static str) -> &'static str {
        MOVED_KEYS
            .iter()
            .find(|(key, replacement)| *key == main_path && self.has_document_of(replacement))
            .map_or(main_path, |(_, replacement)| replacement)
    }

    /// Whether the config has the document whose kind starts `path`.
    pub(super) fn has_document_of(&self, path: &str) -> bool {
        self.find_document(super::split_kind(path).0).is_some()
    }

    /// Whether the component with the section `main_path` under `machine.controlPlane` is disabled.
    pub(crate) fn is_component_disabled(&self, main_path: &'static str) -> bool {
        let path = self.resolve_path(main_path);
        if path == main_path {
            self.get(path)["disabled"] == true
        } else {
            self.get(path) == false
        }
    }

    /// Returns the CA of the Talos API. Its fields are empty if the config lacks them.
    pub(crate) fn get_talos_ca(&self) -> KeyPair {
        KeyPair::deserialize(self.get("machine.ca")).unwrap_or_default()
    }

    /// Returns the Kubernetes CA. Its fields are empty if the config lacks them.
    pub(crate) fn get_kubernetes_ca(&self) -> KeyPair {
        let authority = self.get(self.resolve_path("cluster.ca"));
        // A document has plain PEM under `cert`, and the main document base64 under `crt`.
        match authority["cert"].as_str() {
            Some(certificate) => {
                KeyPair::from_pem(certificate, authority["key"].as_str().unwrap_or_default())
            }
            None => KeyPair::deserialize(authority).unwrap_or_default(),
        }
    }

    /// Lists the roles of the Talos API that pods may request.
    pub(super) fn list_allowed_roles(&self) -> impl Iterator<Item = &str> {
        let access = self.get(self.resolve_path("machine.features.kubernetesTalosAPIAccess"));
        // The document has no `enabled`, because its presence enables the access.
        let is_enabled = access["enabled"] == true || !access["kind"].is_null();
        iter_items(&access["allowedRoles"])
            .filter(move |_| is_enabled)
            .filter_map(Value::as_str)
    }

    /// Lists the inline manifests and the manifest URLs, each with its name if it has one.
    pub(crate) fn list_manifests(&self) -> impl Iterator<Item = &Value> {
        ["cluster.inlineManifests", "cluster.extraManifests"]
            .into_iter()
            .flat_map(|path| iter_items(self.get(path)))
            .chain(self.list_documents("KubeInlineManifestConfig"))
            .chain(self.list_documents("KubeExternalManifestConfig"))
    }
}
