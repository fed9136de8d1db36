//! Configures how kube-apiserver connects and authenticates to the manager's webhook.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_pki::generate_random_bytes;
use capyard_webhook::WebhookTokens;
use serde_json::{Value, json};

use crate::cluster::EmbeddedCluster;
use crate::error::EmbeddedClusterError;
use crate::files;
use crate::ports::{LOOPBACK_ADDRESS, Ports};

/// The file for kube-apiserver's `--admission-control-config-file`.
pub(crate) const ADMISSION_CONFIGURATION_FILE: &str = "admission.json";
const ADMISSION_KUBECONFIG_FILE: &str = "admission.kubeconfig";
const ADMISSION_TOKEN_FILE: &str = "admission.token";

/// The `clientConfig` values that point kube-apiserver at the manager's webhook.
pub struct WebhookClientConfigs {
    /// For the admission webhook configuration.
    pub admission: Value,
    /// For each CRD's conversion webhook. The URL's path holds the conversion token.
    pub conversion: Value,
}

impl EmbeddedCluster {
    /// Generates a new admission token, and writes the files that make kube-apiserver send it.
    pub(crate) fn write_admission_credentials(
        &self,
        ports: Ports,
    ) -> Result<(), EmbeddedClusterError> {
        let token = hex::encode(generate_random_bytes::<32>()?);
        files::write(&self.runtime_file(ADMISSION_TOKEN_FILE), &token)?;

        // kube-apiserver selects the user by the webhook's `host:port`, so no other webhook
        // receives the token.
        let user = json!({ "name": format!("{LOOPBACK_ADDRESS}:{}", ports.webhook), "user": { "token": token } });
        let kubeconfig = json!({ "apiVersion": "v1", "kind": "Config", "users": [user] });
        let kubeconfig_path = self.runtime_file(ADMISSION_KUBECONFIG_FILE);
        files::write(&kubeconfig_path, kubeconfig.to_string())?;

        let api_version = "apiserver.config.k8s.io/v1";
        let plugin_configuration = json!({
            "apiVersion": api_version,
            "kind": "WebhookAdmissionConfiguration",
            "kubeConfigFile": std::path::absolute(kubeconfig_path)?.to_string_lossy(),
        });
        let plugins = ["MutatingAdmissionWebhook", "ValidatingAdmissionWebhook"]
            .map(|name| json!({ "name": name, "configuration": plugin_configuration }));
        let configuration = json!({ "apiVersion": api_version, "kind": "AdmissionConfiguration", "plugins": plugins });
        Ok(files::write(
            &self.runtime_file(ADMISSION_CONFIGURATION_FILE),
            configuration.to_string(),
        )?)
    }

    /// Reads the tokens that the webhook expects from kube-apiserver.
    pub fn read_webhook_tokens(&self) -> Result<WebhookTokens, EmbeddedClusterError> {
        // The conversion token is stored in the CRDs. It is derived from a persistent key, so a
        // restart does not modify them.
        let key = hmac::Key::new(hmac::HMAC_SHA256, &fs_err::read(self.pki_file("ca.key"))?);
        let conversion = hex::encode(hmac::sign(&key, b"conversion webhook token"));
        Ok(WebhookTokens {
            admission: fs_err::read_to_string(self.runtime_file(ADMISSION_TOKEN_FILE))?,
            conversion,
        })
    }

    pub(crate) fn build_webhook_client_configs(
        &self,
        ports: Ports,
    ) -> Result<WebhookClientConfigs, EmbeddedClusterError> {
        let ca_bundle = BASE64_STANDARD.encode(fs_err::read(self.pki_file("ca.crt"))?);
        let admission_url = format!("https://{LOOPBACK_ADDRESS}:{}", ports.webhook);
        let conversion_url = format!("{admission_url}/{}", self.read_webhook_tokens()?.conversion);
        let [admission, conversion] =
            [admission_url, conversion_url].map(|url| json!({ "url": url, "caBundle": ca_bundle }));
        Ok(WebhookClientConfigs {
            admission,
            conversion,
        })
    }
}
