//! Reads a machine config without the code under test. Like Talos, it reads a setting from its own
//! document if the config has one, and otherwise from the main document.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_pki::CertificateAuthority;
use serde_json::{Map, Value, json};

/// The documents of a machine config. Empty in maintenance mode.
#[derive(Default)]
pub(super) struct MachineConfig(pub Vec<Value>);

/// The kinds that replace a section of the main document, each with that section's JSON pointer.
const REPLACED_SECTIONS: [(&str, &str); 9] = [
    ("EtcdCAConfig", "/cluster/etcd/ca"),
    ("KubeAPIServerCAConfig", "/cluster/ca"),
    ("KubeAPIServerConfig", "/cluster/apiServer"),
    ("KubeAggregatorCAConfig", "/cluster/aggregatorCA"),
    ("KubeClusterConfig", "/cluster/controlPlane/endpoint"),
    ("KubeNetworkConfig", "/cluster/network"),
    ("KubeProxyConfig", "/cluster/proxy"),
    ("KubeServiceAccountConfig", "/cluster/serviceAccount"),
    ("KubeletConfig", "/machine/kubelet"),
];

impl MachineConfig {
    fn find_document(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|document| document["kind"] == kind)
    }

    /// Returns the main document's value at the JSON pointer `pointer`, or null.
    pub(super) fn get_main_value(&self, pointer: &str) -> &Value {
        let main_document = self.0.iter().find(|document| document["kind"].is_null());
        get_value(main_document, pointer)
    }

    /// Returns the main document's string at `pointer`, or an empty string.
    pub(super) fn get_main_text(&self, pointer: &str) -> &str {
        self.get_main_value(pointer).as_str().unwrap_or_default()
    }

    /// Returns the value at `pointer` in the document of `kind` or, if that document is absent, the
    /// value at `main_pointer` in the main document.
    fn get_setting(&self, kind: &str, pointer: &str, main_pointer: &str) -> &Value {
        match self.find_document(kind) {
            Some(document) => get_value(Some(document), pointer),
            None => self.get_main_value(main_pointer),
        }
    }

    fn get_text(&self, kind: &str, pointer: &str, main_pointer: &str) -> &str {
        let setting = self.get_setting(kind, pointer, main_pointer);
        setting.as_str().unwrap_or_default()
    }

    /// Returns a PEM setting, which only the main document encodes as base64.
    fn get_pem(&self, kind: &str, pointer: &str, main_pointer: &str) -> String {
        let text = self.get_text(kind, pointer, main_pointer);
        match self.find_document(kind) {
            Some(_) => text.to_owned(),
            None => decode_base64(text),
        }
    }

    fn load_authority(&self, kind: &str, main_pointer: &str) -> CertificateAuthority {
        CertificateAuthority::from_pem(
            &self.get_pem(kind, "/issuingCA/cert", &format!("{main_pointer}/crt")),
            &self.get_pem(kind, "/issuingCA/key", &format!("{main_pointer}/key")),
        )
        .unwrap()
    }

    /// Whether the config has the layout of the contract v1.14 or later, which `talosctl` 1.12
    /// cannot decode.
    pub(super) fn has_kubernetes_documents(&self) -> bool {
        self.find_document("KubeClusterConfig").is_some()
    }

    /// Whether a setting is both in its own document and in the main document, which Talos rejects.
    pub(super) fn has_conflicting_sections(&self) -> bool {
        REPLACED_SECTIONS.iter().any(|(kind, pointer)| {
            self.find_document(kind).is_some() && !self.get_main_value(pointer).is_null()
        })
    }

    /// Returns a Talos release that can decode the config.
    pub(super) fn get_talos_version(&self) -> &'static str {
        if self.find_document("WorkloadResourceConfig").is_some()
            || self.find_document("EtcdCAConfig").is_some()
        {
            "v1.15.0"
        } else if self.has_kubernetes_documents() {
            "v1.14.9"
        } else {
            "v1.12.6"
        }
    }

    pub(super) fn get_hostname(&self) -> Option<&str> {
        self.get_setting("HostnameConfig", "/hostname", "/machine/network/hostname")
            .as_str()
    }

    pub(super) fn get_endpoint_url(&self) -> &str {
        self.get_text(
            "KubeClusterConfig",
            "/endpoint",
            "/cluster/controlPlane/endpoint",
        )
    }

    pub(super) fn load_talos_authority(&self) -> CertificateAuthority {
        let [certificate, key] = ["/machine/ca/crt", "/machine/ca/key"]
            .map(|pointer| decode_base64(self.get_main_text(pointer)));
        CertificateAuthority::from_pem(&certificate, &key).unwrap()
    }

    pub(super) fn load_etcd_authority(&self) -> CertificateAuthority {
        self.load_authority("EtcdCAConfig", "/cluster/etcd/ca")
    }

    pub(super) fn load_kubernetes_authority(&self) -> CertificateAuthority {
        self.load_authority("KubeAPIServerCAConfig", "/cluster/ca")
    }

    pub(super) fn load_aggregator_authority(&self) -> CertificateAuthority {
        self.load_authority("KubeAggregatorCAConfig", "/cluster/aggregatorCA")
    }

    /// Returns the issuing and accepted Kubernetes CA certificates, as one PEM bundle.
    pub(super) fn build_kubernetes_ca_bundle(&self) -> String {
        const KIND: &str = "KubeAPIServerCAConfig";
        let mut bundle = self.get_pem(KIND, "/issuingCA/cert", "/cluster/ca/crt");
        let accepted_certificates = get_value(self.find_document(KIND), "/acceptedCAs");
        bundle.extend(iter_strings(accepted_certificates));
        bundle
    }

    pub(super) fn list_talos_sans(&self) -> impl Iterator<Item = &str> {
        iter_strings(self.get_main_value("/machine/certSANs"))
    }

    pub(super) fn list_api_server_sans(&self) -> impl Iterator<Item = &str> {
        iter_strings(self.get_setting(
            "KubeAPIServerConfig",
            "/certExtraSANs",
            "/cluster/apiServer/certSANs",
        ))
    }

    pub(super) fn get_service_account_key(&self) -> String {
        self.get_pem(
            "KubeServiceAccountConfig",
            "/issuer/privateKey",
            "/cluster/serviceAccount/key",
        )
    }

    pub(super) fn get_service_account_issuer(&self) -> &str {
        self.get_text(
            "KubeServiceAccountConfig",
            "/issuer/issuerURL",
            "/cluster/controlPlane/endpoint",
        )
    }

    pub(super) fn get_service_subnet(&self) -> &str {
        self.get_text(
            "KubeNetworkConfig",
            "/serviceSubnets/0",
            "/cluster/network/serviceSubnets/0",
        )
    }

    /// Builds kube-apiserver's EncryptionConfiguration.
    pub(super) fn build_encryption_config(&self) -> Value {
        let resources = match self.find_document("KubeEtcdEncryptionConfig") {
            Some(document) => document["config"]["resources"].clone(),
            None => {
                let secret = self.get_main_text("/cluster/secretboxEncryptionSecret");
                let provider =
                    json!({ "secretbox": { "keys": [{ "name": "key2", "secret": secret }] } });
                json!([{ "resources": ["secrets"], "providers": [provider] }])
            }
        };
        json!({ "apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": resources })
    }

    pub(super) fn get_kubelet_image(&self) -> &str {
        self.get_text("KubeletConfig", "/image", "/machine/kubelet/image")
    }

    pub(super) fn get_node_labels(&self) -> Map<String, Value> {
        let labels = self.get_setting("KubeNodeConfig", "/labels", "/machine/nodeLabels");
        labels.as_object().cloned().unwrap_or_default()
    }

    /// Returns `None` if kube-proxy is disabled.
    pub(super) fn get_proxy_image(&self) -> Option<&str> {
        let is_enabled = match self.find_document("KubeProxyConfig") {
            Some(document) => document["enabled"] != false,
            None => *self.get_main_value("/cluster/proxy/disabled") != true,
        };
        let image = self.get_setting("KubeProxyConfig", "/image", "/cluster/proxy/image");
        image.as_str().filter(|_| is_enabled)
    }

    /// Whether the config enables a CNI plugin.
    pub(super) fn has_cni(&self) -> bool {
        if self.find_document("KubeNetworkConfig").is_some() {
            self.find_document("KubeFlannelCNIConfig").is_some()
        } else {
            self.get_main_text("/cluster/network/cni/name") != "none"
        }
    }
}

fn get_value<'a>(document: Option<&'a Value>, pointer: &str) -> &'a Value {
    document
        .and_then(|document| document.pointer(pointer))
        .unwrap_or(&Value::Null)
}

fn iter_strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn decode_base64(text: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()
}
