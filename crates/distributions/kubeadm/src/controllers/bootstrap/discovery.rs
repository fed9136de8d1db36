//! Discovery for a joining machine: a bootstrap token that is renewed until it is used, or a
//! kubeconfig.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, MachinePool, ObjectMeta, Resource};
use capyard_controller_util::bootstrap::is_owned_by_pool;
use capyard_controller_util::codes::CERTIFICATE_INVALID;
use capyard_manifest::to_yaml;
use capyard_pki::{Certificate, Endpoint};
use capyard_runtime::{ReconcileContext, ReconcileError};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::kubeadm_file::RenderContext;
use crate::api::{DiscoveryKubeconfig, File, KubeadmConfig};

pub(super) const NAMESPACE: &str = "kube-system";
const TOKEN_TTL: SignedDuration = SignedDuration::from_mins(15);
const TOKEN_RENEWAL_MARGIN: SignedDuration = SignedDuration::from_mins(10);
/// Marks a KubeadmConfig whose token capyard generated, and therefore recreates after it expires.
pub(super) const GENERATED_TOKEN_ANNOTATION: &str = "capyard.io/generated-token";

/// Sets the unset discovery fields of `config`, and succeeds once they are stored. Returns the
/// discovery kubeconfig to write on the machine, if there is one.
pub(super) fn prepare_discovery(
    config: &KubeadmConfig,
    context: &RenderContext,
    cx: &mut ReconcileContext,
) -> Result<Option<File>, ReconcileError> {
    let ca = get_cluster_ca(context.cluster, cx)?;
    let discovery = &config.spec.join_configuration.discovery;
    if let Some(file) = &discovery.file {
        return Ok(file.kube_config.as_ref().map(|spec| File {
            path: file.kube_config_path.clone(),
            owner: Some("root:root".into()),
            permissions: Some("0640".into()),
            content: Some(render_kubeconfig(spec, &context.endpoint, &ca)),
            ..File::default()
        }));
    }

    let mut defaulted_config = config.clone();
    let token_discovery = &mut defaulted_config
        .spec
        .join_configuration
        .discovery
        .bootstrap_token;
    token_discovery
        .api_server_endpoint
        .get_or_insert_with(|| context.endpoint.to_string());
    if token_discovery.ca_cert_hashes.is_empty() {
        token_discovery.ca_cert_hashes = ca.public_key_pins();
    }
    if token_discovery.token.is_none() {
        token_discovery.token = Some(cx.generate_bootstrap_token());
        defaulted_config
            .metadata
            .annotations
            .insert(GENERATED_TOKEN_ANNOTATION.into(), String::new());
    }
    if defaulted_config != *config {
        cx.patch(config, |config| *config = defaulted_config);
        return Err(ReconcileError::Requeue);
    }
    if refresh_token(config, context.cluster, cx)? {
        rotate_pool_token(config, cx)?;
    }
    Ok(None)
}

/// Extends the token's expiration while its Secret exists, as upstream does, and returns whether it
/// did. A token that capyard generated is also recreated after it expires, because a machine may
/// take hours to boot while capyard is stopped.
pub(super) fn refresh_token(
    config: &KubeadmConfig,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    // A MachinePool's token may come from upstream's controller, which sets no annotation.
    let is_generated = config
        .metadata
        .annotation(GENERATED_TOKEN_ANNOTATION)
        .is_some()
        || is_owned_by_pool(config);
    let token = config
        .spec
        .join_configuration
        .discovery
        .bootstrap_token
        .token
        .as_deref();
    let Some((id, secret)) = token.and_then(|token| token.split_once('.')) else {
        return Ok(false);
    };
    let (workload, name) = (
        cx.get_workload_cluster(cluster)?,
        format!("bootstrap-token-{id}"),
    );
    let expiration = cx
        .now()
        .saturating_add(TOKEN_TTL)
        .unwrap_or_default()
        .to_string();
    match workload.get::<Secret>(cx, NAMESPACE, &name)? {
        Some(existing) => {
            let expires_at = existing
                .get_str("expiration")
                .and_then(|text| text.parse::<Timestamp>().ok());
            if expires_at
                .and_then(|time| time.checked_sub(TOKEN_RENEWAL_MARGIN).ok())
                .is_some_and(|renew_at| cx.has_passed_or_requeue(renew_at))
            {
                workload.patch(cx, existing.as_ref(), |existing| {
                    *existing = existing.clone().with_data("expiration", expiration)
                });
                return Ok(true);
            }
        }
        None if !is_generated => {}
        None => {
            let token = Secret {
                type_: "bootstrap.kubernetes.io/token".into(),
                ..Secret::new(ObjectMeta::new(NAMESPACE, &name))
            }
            .with_data("token-id", id)
            .with_data("token-secret", secret)
            .with_data("expiration", expiration)
            .with_data("usage-bootstrap-signing", "true")
            .with_data("usage-bootstrap-authentication", "true")
            .with_data(
                "auth-extra-groups",
                "system:bootstrappers:kubeadm:default-node-token",
            )
            .with_data(
                "description",
                format!(
                    "bootstrap token for the machine of {}",
                    config.display_name()
                ),
            );
            workload.create(cx, &token);
        }
    }
    Ok(false)
}

/// Clears a MachinePool's token once a Node has joined, so that a new one is generated. A pool
/// creates instances for its whole lifetime, and no token should be valid that long. The old token
/// was just extended, which covers the instances that are still booting with it.
fn rotate_pool_token(
    config: &KubeadmConfig,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    if cx
        .get_owner::<MachinePool>(config)?
        .is_none_or(|pool| pool.status.node_refs.is_empty())
    {
        return Ok(());
    }
    cx.patch(config, |config| {
        config
            .spec
            .join_configuration
            .discovery
            .bootstrap_token
            .token = None
    });
    Err(ReconcileError::Requeue)
}

fn get_cluster_ca(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Certificate, ReconcileError> {
    let ca =
        cx.get_required::<Secret>(cluster.namespace(), &secret::format_ca_name(cluster.name()))?;
    Certificate::from_pem(ca.get_str(secret::CERTIFICATE).unwrap_or_default()).map_err(|error| {
        ReconcileError::blocked(
            CERTIFICATE_INVALID,
            format!("{}: {error}", ca.display_name()),
            "set tls.crt to the cluster's CA certificate",
        )
    })
}

pub(super) fn render_kubeconfig(
    spec: &DiscoveryKubeconfig,
    endpoint: &Endpoint,
    ca: &Certificate,
) -> String {
    let DiscoveryKubeconfig { cluster, user } = spec;
    let ca_data = cluster
        .certificate_authority_data
        .clone()
        .unwrap_or_else(|| BASE64_STANDARD.encode(ca.pem()));
    let is_insecure = cluster.insecure_skip_tls_verify == Some(true);
    let exec = user.exec.as_ref().map(|exec| {
        let mut value = json!(exec);
        value["apiVersion"] = exec
            .api_version
            .as_deref()
            .unwrap_or("client.authentication.k8s.io/v1")
            .into();
        value["interactiveMode"] = "Never".into();
        value
    });
    let mut config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "default",
        "contexts": [{ "name": "default", "context": { "cluster": "default", "user": "default" } }],
        "clusters": [{ "name": "default", "cluster": {
            "server": cluster.server.clone().unwrap_or_else(|| endpoint.url()),
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": if is_insecure { Value::Null } else { ca_data.into() },
            "proxy-url": cluster.proxy_url,
        }}],
        "users": [{ "name": "default", "user": { "auth-provider": user.auth_provider, "exec": exec } }],
    });
    capyard_api::json::remove_all_nulls(&mut config);
    to_yaml(&config)
}
