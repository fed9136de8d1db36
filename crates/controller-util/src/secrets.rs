//! Helpers for the Secrets that belong to a Cluster.

use capyard_api::builtin::Secret;
use capyard_api::names::{label, secret};
use capyard_api::{Cluster, ObjectMeta, Resource};
use capyard_pki::CertificateAuthority;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::codes::CERTIFICATE_INVALID;

/// Builds the metadata of the Secret `name`, with the cluster name label and `owner` as controller.
pub fn build_secret_metadata(cluster: &Cluster, name: &str, owner: &impl Resource) -> ObjectMeta {
    ObjectMeta::new(cluster.namespace(), name)
        .with_label(label::CLUSTER_NAME, cluster.name())
        .with_owner(owner.to_controller_reference())
}

/// Loads the CA from the Secret `name`. Waits if it does not exist, and blocks if it is invalid.
pub fn load_certificate_authority(
    cx: &mut ReconcileContext,
    namespace: &str,
    name: &str,
) -> Result<CertificateAuthority, ReconcileError> {
    let ca = cx.get_object_or_wait::<Secret>(namespace, name)?;
    CertificateAuthority::from_pem(
        ca.get_str(secret::CERTIFICATE).unwrap_or_default(),
        ca.get_str(secret::KEY).unwrap_or_default(),
    )
    .map_err(|error| {
        let fix = "set tls.crt to the CA's certificate and tls.key to its private key";
        ReconcileError::blocked(
            CERTIFICATE_INVALID,
            format!("Secret {name} contains no valid CA: {error}"),
            fix,
        )
    })
}
