//! Manages a cluster's two CAs and the tokens that authenticate the manager to k8sd.

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::parts::SecretKey;
use capyard_api::{Cluster, Machine, Resource};
use capyard_control_plane::certificates;
use capyard_control_plane::certificates::{CertificateSpec, KeyOptions, KeyOrigin};
use capyard_control_plane::secrets::format_secret_name;
use capyard_controller_util::bootstrap::cloud_config::read_secret_key;
use capyard_controller_util::codes::CERTIFICATE_INVALID;
use capyard_controller_util::secrets::load_certificate_authority;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_pki::KeyAlgorithm;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::CK8sConfigSpec;
use crate::snap::{SecretSettings, UserConfig};

pub(crate) const CLIENT_CA: &str = "cca";

/// For each CA: the suffix of its Secret, and its name on a machine and in the snap's config.
const AUTHORITIES: [(&str, &str); 2] = [("ca", "ca"), (CLIENT_CA, "client-ca")];
pub(super) const NODE_TOKEN_KEY_PREFIX: &str = "node-token-";

/// Ensures that the CA and token Secrets exist, and prunes the tokens of deleted Machines. If
/// `may_create` is false, a running cluster depends on the Secrets, so a missing one is a blocker.
pub(crate) fn ensure_cluster_secrets(
    cluster: &Cluster,
    owner: &impl Resource,
    may_create: bool,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let build_certificate_spec = |(purpose, file_stem)| {
        let build_path = |extension| format!("/etc/kubernetes/pki/{file_stem}.{extension}");
        CertificateSpec {
            secret_suffix: purpose,
            origin: KeyOrigin::GeneratedCa,
            public_path: build_path("crt"),
            key_path: Some(build_path("key")),
        }
    };
    let key_options = may_create.then_some(KeyOptions {
        algorithm: KeyAlgorithm::Rsa2048,
        validity_days: 3650,
    });
    certificates::ensure_key_secrets(
        cluster,
        AUTHORITIES.map(build_certificate_spec).into(),
        owner,
        key_options,
        cx,
    )?;

    let name = format_secret_name(cluster, "token");
    let Some(tokens) = cx.get::<Secret>(cluster.namespace(), &name)? else {
        if !may_create {
            let fix = "recreate the Secret: set its key `value` to /capi/etc/token from the first machine, or to a new token that you also pass to `k8s x-capi set-auth-token`";
            return Err(capyard_control_plane::secrets::build_secret_lost_error(
                &name, fix,
            ));
        }
        let token = generate_token(cx);
        cx.create(
            &Secret::new(capyard_control_plane::secrets::build_key_metadata(
                cluster, &name, owner,
            ))
            .with_data(secret::VALUE, token),
        );
        return Ok(());
    };
    let machines = cx.list_by_cluster::<Machine>(cluster)?;
    // A restore creates this Secret before the Machines and sets the Cluster's status last, so keep
    // all tokens until the control plane is initialized.
    let is_needed = |name: &str| {
        !cluster.is_control_plane_initialized()
            || machines.iter().any(|machine| machine.name() == name)
    };
    cx.patch(tokens.as_ref(), |token_secret| {
        token_secret.data.retain(|key, _| {
            key.strip_prefix(NODE_TOKEN_KEY_PREFIX)
                .is_none_or(is_needed)
        });
        if token_secret.metadata.is_controlled_by(owner) {
            token_secret
                .metadata
                .set_owner(owner.to_controller_reference());
        }
    });
    Ok(())
}

fn generate_token(cx: &mut ReconcileContext) -> String {
    cx.generate_random_string(32, "0123456789abcdef")
}

/// The Secret `<cluster>-token`.
pub(crate) struct Tokens(pub Arc<Secret>);

impl Tokens {
    pub(crate) fn load(
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        cx.get_object_or_wait(cluster.namespace(), &format_secret_name(cluster, "token"))
            .map(Self)
    }

    fn get_token(&self, key: &str, file: &str) -> Result<String, ReconcileError> {
        self.0
            .get_str(key)
            .map(|token| token.trim().into())
            .ok_or_else(|| {
                ReconcileError::blocked(
                    SECRET_KEY_MISSING,
                    format!("{} has no key {key}", self.0.display_name()),
                    format!("set that key to the content of /capi/etc/{file} on the machine"),
                )
            })
    }

    pub(crate) fn get_cluster_token(&self) -> Result<String, ReconcileError> {
        self.get_token(secret::VALUE, "token")
    }

    pub(crate) fn get_node_token(&self, machine: &Machine) -> Result<String, ReconcileError> {
        self.get_token(
            &format!("{NODE_TOKEN_KEY_PREFIX}{}", machine.name()),
            "node-token",
        )
    }

    /// Returns the machine's node token. If there is none, stores a new one and requeues.
    pub(crate) fn ensure_node_token(
        &self,
        machine: &Machine,
        cx: &mut ReconcileContext,
    ) -> Result<String, ReconcileError> {
        if let Ok(token) = self.get_node_token(machine) {
            return Ok(token);
        }
        let token = generate_token(cx);
        let key = format!("{NODE_TOKEN_KEY_PREFIX}{}", machine.name());
        cx.patch(self.0.as_ref(), |token_secret| {
            *token_secret = token_secret.clone().with_data(&key, token)
        });
        Err(ReconcileError::Requeue)
    }
}

/// Reads the CAs and the external datastore's settings for the first machine's config.
pub(crate) fn load_secret_settings(
    cluster: &Cluster,
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
    cx: &mut ReconcileContext,
) -> Result<SecretSettings, ReconcileError> {
    let read_text = |name: String, key: &str, cx: &mut ReconcileContext| {
        let bytes = read_secret_key(
            cluster.namespace(),
            &SecretKey {
                name,
                key: key.into(),
            },
            cx,
        )?;
        Ok::<_, ReconcileError>(String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut settings = SecretSettings::new();
    for (purpose, file_stem) in AUTHORITIES {
        let name = format_secret_name(cluster, purpose);
        let is_user_provided = cx
            .get_required::<Secret>(cluster.namespace(), &name)?
            .metadata
            .controller()
            .is_none();
        if !load_certificate_authority(cx, cluster.namespace(), &name)?
            .key()
            .is_rsa()
            && is_user_provided
        {
            let cause = format!(
                "the key in Secret {name} is not RSA, and the k8s snap supports only RSA keys"
            );
            return Err(ReconcileError::blocked(
                CERTIFICATE_INVALID,
                cause,
                "supply an RSA CA, or delete the Secret before the first machine is created",
            ));
        }
        settings.insert(
            format!("{file_stem}-crt"),
            read_text(name.clone(), secret::CERTIFICATE, cx)?.into(),
        );
        settings.insert(
            format!("{file_stem}-key"),
            read_text(name, secret::KEY, cx)?.into(),
        );
    }

    let servers = spec
        .control_plane
        .datastore_servers_secret_ref
        .as_ref()
        .filter(|_| user_config.has_external_datastore(spec));
    if let Some(servers) = servers {
        let urls = read_text(
            servers.name.clone(),
            servers.key.as_deref().unwrap_or(secret::VALUE),
            cx,
        )?;
        settings.insert(
            "datastore-servers".into(),
            urls.split(',')
                .map(str::trim)
                .filter(|url| !url.is_empty())
                .collect(),
        );
        let client = "apiserver-etcd-client";
        for (suffix, purpose, key) in [
            ("ca-crt", "etcd", secret::CERTIFICATE),
            ("client-crt", client, secret::CERTIFICATE),
            ("client-key", client, secret::KEY),
        ] {
            let field = format!("datastore-{suffix}");
            if !user_config.has_key(&field) {
                settings.insert(
                    field,
                    read_text(format_secret_name(cluster, purpose), key, cx)?.into(),
                );
            }
        }
    }
    Ok(settings)
}
