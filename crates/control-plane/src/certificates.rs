//! Generates the CAs and the service-account key that a cluster's control-plane Machines share.

use std::time::Duration;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Resource};
use capyard_findings::Failure;
use capyard_pki::{CertificateAuthority, KeyAlgorithm, Validity};
use capyard_runtime::{Action, ActionKey, KeyGenerator, ReconcileContext, ReconcileError};
use futures::future::try_join_all;

use crate::key_provenance::reject_inherited_secrets;
use crate::secrets::{build_key_metadata, build_secret_lost_error, format_secret_name};

/// One key pair: its Secret, and its file paths on a control-plane Machine.
pub struct CertificateSpec {
    /// The suffix of the Secret's name, such as `ca` for `<cluster>-ca`.
    pub secret_suffix: &'static str,
    /// How the key pair is created.
    pub origin: KeyOrigin,
    /// The path of the certificate or the public key.
    pub public_path: String,
    /// The path of the private key, if the Machine needs it.
    pub key_path: Option<String>,
}

impl CertificateSpec {
    fn describe_recovery(&self) -> String {
        let key_path = self.key_path.as_deref().unwrap_or_default();
        format!(
            "create it again from a control-plane machine: tls.crt is {}, and tls.key is {key_path}",
            self.public_path
        )
    }
}

/// How a key pair is created.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyOrigin {
    /// Generated as a self-signed CA.
    GeneratedCa,
    /// Generated as a public and a private key, with no certificate.
    GeneratedSigningKey,
    /// Supplied by the user, and never generated.
    UserSupplied,
}

/// The parameters of generated keys.
#[derive(Clone, Copy)]
pub struct KeyOptions {
    /// The algorithm of every generated key.
    pub algorithm: KeyAlgorithm,
    /// The validity period of a generated CA certificate.
    pub validity_days: i32,
}

/// Creates the Secrets of `specs` that do not exist. If `options` is `None`, the keys are already
/// in use, so a missing Secret is a `secret-lost` blocker.
pub fn ensure_key_secrets(
    cluster: &Cluster,
    specs: Vec<CertificateSpec>,
    owner: &impl Resource,
    options: Option<KeyOptions>,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    // For a cluster with a control-plane object, the reconciler has already made this check.
    if options.is_some() && cluster.spec.control_plane_ref.is_none() {
        reject_inherited_secrets(cluster, owner, cx)?;
    }
    let mut missing_secrets = Vec::new();
    for spec in specs {
        let name = format_secret_name(cluster, spec.secret_suffix);
        match cx.get_metadata::<Secret>(cluster.namespace(), &name)? {
            Some(existing) if existing.metadata.is_controlled_by(owner) => cx
                .patch_metadata(existing.as_ref(), |meta| {
                    meta.set_owner(owner.to_controller_reference())
                }),
            Some(_) => {}
            None if spec.origin == KeyOrigin::UserSupplied => {
                cx.get_required::<Secret>(cluster.namespace(), &name)?;
            }
            None if options.is_some() => missing_secrets.push((name, spec.origin)),
            None => return Err(build_secret_lost_error(&name, &spec.describe_recovery())),
        }
    }
    let Some(KeyOptions {
        algorithm,
        validity_days: days,
    }) = options.filter(|_| !missing_secrets.is_empty())
    else {
        return Ok(());
    };
    let validity = Validity::from_days(days, cx.now());
    let names: Vec<&str> = missing_secrets
        .iter()
        .map(|(name, _)| name.as_str())
        .collect();
    let action = GenerateKeyPairs {
        origins: missing_secrets.iter().map(|(_, origin)| *origin).collect(),
        keys: cx.create_key_generator(algorithm),
        validity,
    };
    let pairs = cx
        .start_action(
            ActionKey::new(format!("pki/{}/{}", cluster.namespace(), names.join(","))),
            action,
        )
        .or_wait("the cluster's keys to be generated")?;
    for (name, (public_pem, key)) in names.into_iter().zip(pairs) {
        cx.create(
            &Secret::new(build_key_metadata(cluster, name, owner))
                .with_data(secret::CERTIFICATE, public_pem)
                .with_data(secret::KEY, key),
        );
    }
    // Requeue, so that the following steps read the stored Secrets.
    Err(ReconcileError::Requeue)
}

struct GenerateKeyPairs {
    origins: Vec<KeyOrigin>,
    keys: KeyGenerator,
    validity: Validity,
}

impl Action for GenerateKeyPairs {
    /// The certificate or public key, and the private key, of each pair in PEM format.
    type Output = Vec<(String, String)>;

    /// Key generation is queued behind that of every other cluster that is being created.
    const TIMEOUT: Duration = Duration::from_hours(1);

    async fn run(self) -> Result<Self::Output, Failure> {
        let generate_pair = async |origin| {
            let key = self.keys.generate().await?;
            let public_pem = match origin {
                KeyOrigin::GeneratedSigningKey => key.to_public_pem(),
                _ => CertificateAuthority::new("kubernetes", key.clone(), self.validity)?
                    .certificate()
                    .pem()
                    .into(),
            };
            Ok((public_pem, key.to_pem()))
        };
        try_join_all(self.origins.iter().copied().map(generate_pair)).await
    }
}
