//! The Secret `<cluster>-talosconfig`: admin credentials for the Talos API, which the manager also
//! uses.

use std::collections::BTreeSet;

use capyard_api::builtin::Secret;
use capyard_api::{Cluster, Machine, Resource};
use capyard_controller_util::codes::CERTIFICATE_INVALID;
use capyard_controller_util::kubeconfig::{LIFETIME_DAYS, is_due_for_renewal};
use capyard_controller_util::secrets::build_secret_metadata;
use capyard_findings::Failure;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_manifest::to_yaml;
use capyard_pki::{
    Certificate, CertificateAuthority, Credential, KeyAlgorithm, PrivateKey, Subject, Validity,
};
use capyard_runtime::{Action, ActionKey, KeyGenerator, ReconcileContext, ReconcileError};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{get_and_reown_secret, parse_yaml_key};
use crate::addresses::parse_machine_addresses;
use crate::config::KeyPair;

/// The key of the talosconfig file in its Secret.
pub const TALOSCONFIG_KEY: &str = "talosconfig";

/// Returns the name of the talosconfig Secret of the Cluster named `cluster`.
pub fn format_talosconfig_secret_name(cluster: &str) -> String {
    format!("{cluster}-talosconfig")
}

/// The current context of a talosconfig file.
#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Talosconfig {
    /// The CA certificate, as base64-encoded PEM.
    ca: String,
    #[serde(flatten)]
    client: KeyPair,
    #[serde(default)]
    endpoints: Option<BTreeSet<String>>,
    #[serde(skip)]
    expiry: Option<Timestamp>,
}

impl Talosconfig {
    pub(crate) fn get_required(
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let name = format_talosconfig_secret_name(cluster.name());
        let secret = cx.get_object_or_wait::<Secret>(cluster.namespace(), &name)?;
        cx.parse_secret(&secret, TALOSCONFIG_KEY, Self::from_secret)?
            .ok_or_else(|| {
                ReconcileError::blocked(
                    SECRET_KEY_MISSING,
                    format!("Secret {name} contains no talosconfig"),
                    "delete the Secret; capyard generates it again",
                )
            })
    }

    pub(crate) fn from_secret(secret: &Secret) -> Option<Self> {
        let file = parse_yaml_key(secret, TALOSCONFIG_KEY)?;
        let context = Self::deserialize(&file["contexts"][file["context"].as_str()?]).ok()?;
        Some(Self {
            expiry: Some(
                Certificate::from_pem(&context.client.to_pem()[0])
                    .ok()?
                    .expiry(),
            ),
            ..context
        })
    }

    /// Returns a hash of the client certificate.
    pub(crate) fn fingerprint(&self) -> u32 {
        capyard_api::names::fnv32(self.client.crt.as_bytes())
    }

    /// Returns the CA certificate as PEM, and the client's certificate and key.
    pub(crate) fn parse_credentials(&self) -> Result<(String, Credential), Failure> {
        let [ca, _] = KeyPair {
            crt: self.ca.clone(),
            ..KeyPair::default()
        }
        .to_pem();
        let [certificate, key] = self.client.to_pem();
        Ok((
            ca,
            Credential {
                certificate: Certificate::from_pem(&certificate)?,
                key: PrivateKey::from_pem(&key)?,
            },
        ))
    }

    fn to_yaml(&self, cluster: &str) -> String {
        let context = json!({ "endpoints": self.endpoints, "ca": self.ca, "crt": self.client.crt, "key": self.client.key });
        to_yaml(&json!({ "context": cluster, "contexts": { cluster: context } }))
    }
}

/// Creates the talosconfig, renews it before it expires, and updates its endpoints. A Secret that
/// the Cluster does not control is user-supplied, and is not changed.
pub(super) fn ensure_talosconfig(
    cluster: &Cluster,
    os_ca: &KeyPair,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let name = format_talosconfig_secret_name(cluster.name());
    let secret = get_and_reown_secret(cluster, &name, cx)?;
    if secret
        .as_ref()
        .is_some_and(|secret| !secret.metadata.is_controlled_by(cluster))
    {
        return Ok(());
    }
    let stored = secret
        .as_ref()
        .map(|secret| cx.parse_secret(secret, TALOSCONFIG_KEY, Talosconfig::from_secret))
        .transpose()?
        .flatten();
    let mut desired = match stored.clone().filter(|talosconfig| {
        talosconfig.ca == os_ca.crt && !is_due_for_renewal(talosconfig.expiry, cx)
    }) {
        Some(valid) => valid,
        None => Talosconfig {
            ca: os_ca.crt.clone(),
            client: issue_client_certificate(cluster, os_ca, cx)?,
            ..Talosconfig::default()
        },
    };
    let machines = cx.list_by_cluster::<Machine>(cluster)?;
    let control_plane_machines = machines
        .iter()
        .filter(|machine| machine.is_control_plane() && !machine.is_deleting());
    desired.endpoints = Some(
        control_plane_machines
            .flat_map(|machine| parse_machine_addresses(machine).flatten())
            .map(|address| address.to_string())
            .collect(),
    );

    match secret {
        _ if stored.as_ref() == Some(&desired) => {}
        Some(secret) => cx.patch(secret.as_ref(), |secret| {
            *secret = secret
                .clone()
                .with_data(TALOSCONFIG_KEY, desired.to_yaml(cluster.name()))
        }),
        None => cx.create(
            &Secret::new(build_secret_metadata(cluster, &name, cluster))
                .with_data(TALOSCONFIG_KEY, desired.to_yaml(cluster.name())),
        ),
    }
    Ok(())
}

fn issue_client_certificate(
    cluster: &Cluster,
    os_ca: &KeyPair,
    cx: &mut ReconcileContext,
) -> Result<KeyPair, ReconcileError> {
    let [certificate, key] = os_ca.to_pem();
    let authority = CertificateAuthority::from_pem(&certificate, &key).map_err(|error| {
        let fix = "restore the original certificate and key of `machine.ca`; its key must be Ed25519, ECDSA or RSA";
        ReconcileError::blocked(
            CERTIFICATE_INVALID,
            format!("the cluster's Talos CA cannot be used: {error}"),
            fix,
        )
    })?;
    let action = IssueClientCertificate {
        authority,
        keys: cx.create_key_generator(KeyAlgorithm::Ed25519),
        now: cx.now(),
    };
    let key = format!(
        "talos/client/{}/{}/{}",
        cluster.namespace(),
        cluster.name(),
        capyard_api::names::fnv32(os_ca.crt.as_bytes())
    );
    cx.start_action(ActionKey::new(key), action)
        .or_wait("a talosconfig to be issued")
}

struct IssueClientCertificate {
    authority: CertificateAuthority,
    keys: KeyGenerator,
    now: Timestamp,
}

impl Action for IssueClientCertificate {
    type Output = KeyPair;

    async fn run(self) -> Result<KeyPair, Failure> {
        let admin = Subject {
            user: "",
            group: Some("os:admin"),
        };
        let validity = Validity::from_days(LIFETIME_DAYS, self.now);
        let Credential { certificate, key } = self.authority.issue_client_certificate(
            admin,
            self.keys.generate().await?,
            validity,
        )?;
        Ok(KeyPair::from_pem(
            certificate.pem(),
            &key.to_traditional_pem()?,
        ))
    }
}
