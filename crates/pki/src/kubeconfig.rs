//! Builds and edits kubeconfig files.

use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::{Certificate, Credential, Endpoint};

/// Builds a kubeconfig with one context, named `<user>@<cluster>` as upstream names it.
pub fn build_kubeconfig(
    cluster: &str,
    endpoint: &Endpoint,
    ca: &Certificate,
    user: &str,
    credential: &Credential,
) -> String {
    let context = format!("{user}@{cluster}");
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": context,
        "contexts": [{ "name": context, "context": { "cluster": cluster, "user": user } }],
        "clusters": [{
            "name": cluster,
            "cluster": { "server": endpoint.url(), "certificate-authority-data": BASE64_STANDARD.encode(ca.pem()) },
        }],
        "users": [{
            "name": user,
            "user": {
                "client-certificate-data": BASE64_STANDARD.encode(credential.certificate.pem()),
                "client-key-data": BASE64_STANDARD.encode(credential.key.to_pem()),
            },
        }],
    });
    to_yaml(&config)
}

/// Returns `kubeconfig` with each server set to `address`, and with `tls-server-name` defaulted to
/// the original host. Returns `None` if it is malformed.
pub fn override_server_address(kubeconfig: &str, address: SocketAddr) -> Option<String> {
    let mut config: Value = serde_saphyr::from_str(kubeconfig).ok()?;
    for entry in config.get_mut("clusters")?.as_array_mut()? {
        let cluster = entry.get_mut("cluster")?.as_object_mut()?;
        let authority = cluster
            .get("server")?
            .as_str()?
            .strip_prefix("https://")?
            .split('/')
            .next()?;
        let name = Endpoint::parse(authority, 443).ok()?.host().to_string();
        cluster.entry("tls-server-name").or_insert(name.into());
        cluster.insert("server".into(), format!("https://{address}").into());
    }
    Some(to_yaml(&config))
}

fn to_yaml(config: &Value) -> String {
    // Disable block scalars, so that `grep` and `cut` find each value on the line of its key. JSON
    // is valid YAML, so it serves as the fallback.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    serde_saphyr::to_string_with_options(config, options).unwrap_or_else(|_| config.to_string())
}

impl Certificate {
    /// Parses the client certificate of the first user in `kubeconfig`.
    pub fn from_kubeconfig(kubeconfig: &str) -> Option<Self> {
        let config: Value = serde_saphyr::from_str(kubeconfig).ok()?;
        let pem = BASE64_STANDARD
            .decode(config["users"][0]["user"]["client-certificate-data"].as_str()?)
            .ok()?;
        Self::from_pem(str::from_utf8(&pem).ok()?).ok()
    }
}
