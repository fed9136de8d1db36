//! A Talos cluster's Secrets: the bundle, which is generated once, and the Secrets derived from it.

pub(crate) mod bundle;
pub(crate) mod contract_annotation;
pub(crate) mod talosconfig;

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Resource};
use capyard_control_plane::secrets::build_key_metadata;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde::Deserialize;

use crate::api::TalosConfigSpec;
use crate::config::{MachineConfig, SpecError};

/// Ensures the bundle, the CA Secret and the talosconfig. `spec` is that of a control-plane
/// Machine. If `may_create` is false, the keys are in use and must not be generated again.
pub(crate) fn ensure_secrets(
    cluster: &Cluster,
    spec: &TalosConfigSpec,
    may_create: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let [os_ca, kubernetes_ca] = if spec.is_user_supplied() {
        let config =
            MachineConfig::parse(&spec.data, spec.get_sample_contract()).map_err(|error| {
                SpecError {
                    field: "data".into(),
                    error,
                }
            })?;
        [config.get_talos_ca(), config.get_kubernetes_ca()]
    } else {
        let certificates = bundle::ensure_bundle(cluster, spec, may_create, cx)?.certs;
        [certificates.os, certificates.k8s]
    };

    if let Some((cause, fix)) = os_ca.explain_unsupported_key() {
        return Err(ReconcileError::blocked(UNSUPPORTED, cause, fix));
    }

    let name = secret::format_ca_name(cluster.name());
    let [certificate, key] = kubernetes_ca.to_pem();
    let add_ca = |secret: Secret| {
        secret
            .with_data(secret::CERTIFICATE, certificate)
            .with_data(secret::KEY, key)
    };
    match get_and_reown_secret(cluster, &name, cx)? {
        None => cx.create(&add_ca(Secret::new(build_key_metadata(
            cluster, &name, cluster,
        )))),
        // The Secret may remain from an earlier cluster with the same name.
        Some(existing) if may_create && existing.metadata.is_controlled_by(cluster) => {
            cx.patch(existing.as_ref(), |secret| *secret = add_ca(secret.clone()))
        }
        Some(_) => {}
    }
    talosconfig::ensure_talosconfig(cluster, &os_ca, cx)
}

/// The suffixes of the key Secrets of a TalosControlPlane with this `spec`. A user-supplied config
/// contains its keys.
pub(crate) fn list_required_keys(spec: &serde_json::Value) -> &'static [&'static str] {
    let config = TalosConfigSpec::deserialize(&spec["controlPlaneConfig"]["controlplane"]);
    if config.is_ok_and(|config| config.is_user_supplied()) {
        &[]
    } else {
        &["talos"]
    }
}

/// Gets the Secret `name`, and refreshes its owner reference, because a move or a restore changes
/// the Cluster's UID.
fn get_and_reown_secret(
    cluster: &Cluster,
    name: &str,
    cx: &mut ReconcileContext,
) -> Result<Option<Arc<Secret>>, ReconcileError> {
    let existing_secret = cx.get::<Secret>(cluster.namespace(), name)?;
    if let Some(owned_secret) = existing_secret
        .as_deref()
        .filter(|secret| secret.metadata.is_controlled_by(cluster))
    {
        cx.patch(owned_secret, |secret| {
            secret.metadata.set_owner(cluster.to_controller_reference())
        });
    }
    Ok(existing_secret)
}

/// Parses the first YAML document under `key`.
fn parse_yaml_key(secret: &Secret, key: &str) -> Option<serde_json::Value> {
    capyard_manifest::parse_values(&capyard_findings::Source::new("", secret.get_str(key)?))
        .ok()?
        .into_iter()
        .next()
}
