//! Loads and checks the user's `bootstrapConfig`.

use capyard_api::{Machine, Resource};
use capyard_controller_util::bootstrap::cloud_config::read_secret_key;
use capyard_manifest::codes::MISSING_FIELD;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{CK8sConfig, CK8sConfigSpec};
use crate::codes::BOOTSTRAP_CONFIG_INVALID;
use crate::snap::{ConfigError, UserConfig};

/// Parses `spec.bootstrapConfig` from its inline content or its Secret. Returns an empty config for
/// a worker, which does not use it.
pub(crate) fn load_user_config(
    config: &CK8sConfig,
    machine: &Machine,
    cx: &mut ReconcileContext,
) -> Result<UserConfig, ReconcileError> {
    let bootstrap_config = &config.spec.bootstrap_config;
    let text = match &bootstrap_config.content_from {
        _ if !machine.is_control_plane() => String::new(),
        Some(source) if bootstrap_config.content.is_empty() => {
            String::from_utf8_lossy(&read_secret_key(config.namespace(), &source.secret, cx)?)
                .into()
        }
        _ => bootstrap_config.content.clone(),
    };
    UserConfig::parse(&text).map_err(to_reconcile_error)
}

/// The cause and the fix for an external datastore without server URLs.
pub(crate) const MISSING_DATASTORE_SERVERS: (&str, &str) = (
    "the datastore is external, and no server URLs are configured",
    "set controlPlane.datastoreServersSecretRef, or set datastoreType to etcd",
);

pub(crate) fn check_datastore(
    spec: &CK8sConfigSpec,
    user_config: &UserConfig,
) -> Result<(), ReconcileError> {
    let lacks_servers = user_config.has_external_datastore(spec)
        && spec.control_plane.datastore_servers_secret_ref.is_none()
        && !user_config.has_key("datastore-servers");
    if lacks_servers {
        Err(ReconcileError::blocked(
            MISSING_FIELD,
            MISSING_DATASTORE_SERVERS.0,
            MISSING_DATASTORE_SERVERS.1,
        ))
    } else {
        Ok(())
    }
}

pub(crate) fn to_reconcile_error(ConfigError { cause, fix }: ConfigError) -> ReconcileError {
    ReconcileError::blocked(BOOTSTRAP_CONFIG_INVALID, cause, fix)
}
