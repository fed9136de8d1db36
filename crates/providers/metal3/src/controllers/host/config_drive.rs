//! Builds a deployment's config drive and registry credentials from the host's Secrets.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::Resource;
use capyard_api::builtin::Secret;
use capyard_api::names::secret::VALUE;
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use crate::api::{BareMetalHost, Image, NameRef};
use crate::controllers::data::{META_DATA_KEY, NETWORK_DATA_KEY, parse_yaml_map};

/// Returns the `configdrive` object of Ironic's provision request.
pub(super) fn build_config_drive(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<Value, ReconcileError> {
    let spec = &host.spec;
    let name = host.name();
    let mut config_drive = json!({ "meta_data": {
        "uuid": host.metadata.uid,
        "metal3-namespace": host.namespace(),
        "metal3-name": name,
        "name": name,
        "local-hostname": name,
        "local_hostname": name,
    }});
    if let Some(text) = read_secret_value(host, &spec.user_data, "userData", cx)? {
        config_drive["user_data"] = text.into();
    }
    let fallback = NameRef {
        name: spec.preprovisioning_network_data_name.clone(),
        ..NameRef::default()
    };
    let network_data = if spec.network_data.name().is_some() {
        &spec.network_data
    } else {
        &fallback
    };
    for (reference, key, section) in [
        (&spec.meta_data, META_DATA_KEY, "meta_data"),
        (network_data, NETWORK_DATA_KEY, "network_data"),
    ] {
        let Some(text) = read_secret_value(host, reference, key, cx)? else {
            continue;
        };
        // The parser's error is omitted, because it could quote the Secret's content.
        let Some(entries) = parse_yaml_map(&text) else {
            let cause = format!("the {key} in Secret {} is not a YAML map", reference.name);
            return Err(ReconcileError::blocked(
                INVALID_VALUE,
                cause,
                format!("write the {key} as a YAML map"),
            ));
        };
        for (entry_key, value) in entries {
            config_drive[section][entry_key] = value;
        }
    }
    Ok(config_drive)
}

/// Returns the value of `key`, or else of the key `value`, in the Secret `reference`. Returns
/// `None` for an empty reference.
fn read_secret_value(
    host: &BareMetalHost,
    reference: &NameRef,
    key: &str,
    cx: &mut ReconcileContext,
) -> Result<Option<String>, ReconcileError> {
    let Some(name) = reference.name() else {
        return Ok(None);
    };
    if reference.is_outside_namespace(host.namespace()) {
        let cause = format!("Secret {name} is not in the host's namespace");
        return Err(ReconcileError::blocked(
            INVALID_VALUE,
            cause,
            format!("copy the Secret to namespace {}", host.namespace()),
        ));
    }
    let secret = cx.get_required::<Secret>(host.namespace(), name)?;
    let text = secret
        .get_str(key)
        .or(secret.get_str(VALUE))
        .ok_or_else(|| {
            ReconcileError::blocked(
                SECRET_KEY_MISSING,
                format!("Secret {name} has no key {key}"),
                format!("add the key {key}, with UTF-8 text as its value"),
            )
        })?;
    Ok(Some(text.into()))
}

/// Returns `username:password` for the registry of `image`, from its `ociAuthSecretName` Secret.
pub(super) fn read_registry_credentials(
    host: &BareMetalHost,
    image: &Image,
    cx: &mut ReconcileContext,
) -> Result<String, ReconcileError> {
    let name = &image.oci_auth_secret_name;
    let registry = parse_authority(&image.url);
    let secret = cx.get_required::<Secret>(host.namespace(), name)?;
    let config: Value = secret
        .get_str(".dockerconfigjson")
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let entry = config["auths"]
        .as_object()
        .into_iter()
        .flatten()
        .find(|(server, _)| parse_authority(server) == registry);
    entry
        .and_then(|(_, entry)| parse_auth_entry(entry))
        .ok_or_else(|| {
            let fix = "create the Secret with `kubectl create secret docker-registry`";
            ReconcileError::blocked(
                SECRET_KEY_MISSING,
                format!("Secret {name} has no credentials for {registry}"),
                fix,
            )
        })
}

/// Returns the host and port of `url`, whose scheme is optional.
fn parse_authority(url: &str) -> &str {
    url.rsplit("://")
        .next()
        .and_then(|rest| rest.split('/').next())
        .unwrap_or_default()
}

/// Returns `username:password` from one entry of a Docker config's `auths`.
fn parse_auth_entry(entry: &Value) -> Option<String> {
    match entry["username"].as_str().zip(entry["password"].as_str()) {
        Some((username, password)) => Some(format!("{username}:{password}")),
        None => String::from_utf8(BASE64_STANDARD.decode(entry["auth"].as_str()?).ok()?).ok(),
    }
}
