//! A cluster's keys and tokens, in the format of `talosctl gen secrets`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_pki::Certificate;
use serde::{Deserialize, Serialize};

/// The secrets bundle of a cluster. The field names are Talos's YAML keys.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    /// Absent in bundles from early Talos versions.
    #[serde(default)]
    pub(crate) cluster: ClusterIdentity,
    pub(crate) secrets: Secrets,
    pub(crate) trustdinfo: Trustd,
    pub(crate) certs: Certificates,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterIdentity {
    pub id: String,
    pub secret: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub bootstraptoken: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secretboxencryptionsecret: String,
    /// Only in bundles from before Talos 1.3.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub aescbcencryptionsecret: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trustd {
    pub token: String,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Certificates {
    pub etcd: KeyPair,
    pub k8s: KeyPair,
    pub k8saggregator: KeyPair,
    pub k8sserviceaccount: KeyPair,
    pub os: KeyPair,
}

/// A certificate and its private key, each as base64-encoded PEM.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeyPair {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub crt: String,
    pub key: String,
}

impl KeyPair {
    pub(crate) fn from_pem(certificate: &str, key: &str) -> Self {
        Self {
            crt: BASE64_STANDARD.encode(certificate),
            key: BASE64_STANDARD.encode(key),
        }
    }

    /// Returns the certificate and the key as PEM. A value that cannot be decoded becomes empty.
    pub(crate) fn to_pem(&self) -> [String; 2] {
        let decode =
            |encoded: &String| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok();
        [&self.crt, &self.key].map(|encoded| decode(encoded).unwrap_or_default())
    }

    /// Returns the cause and the fix if this Talos CA has a key type that capyard does not support.
    pub(crate) fn explain_unsupported_key(&self) -> Option<(&'static str, &'static str)> {
        let [certificate, _] = self.to_pem();
        Certificate::from_pem(&certificate).ok()?.has_ml_dsa_key().then_some((
            "the Talos CA has an ML-DSA key, with which capyard can neither sign nor verify certificates",
            "use a Talos CA with an ECDSA, Ed25519 or RSA key, as `talosctl gen secrets` generates by default",
        ))
    }

    pub(super) fn without_key(&self) -> Self {
        Self {
            crt: self.crt.clone(),
            key: String::new(),
        }
    }
}
