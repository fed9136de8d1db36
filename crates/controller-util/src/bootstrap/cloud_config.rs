//! Bootstrap data for cloud-init.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::builtin::Secret;
use capyard_api::json::remove_all_nulls;
use capyard_api::parts::{Encoding, SecretKey};
use capyard_findings::codes::SECRET_KEY_MISSING;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use super::jinja::{HEADER, to_template_yaml};

/// The file that the bootstrap provider contract requires when bootstrapping has succeeded.
pub const SUCCESS_SENTINEL_PATH: &str = "/run/cluster-api/bootstrap-success.complete";

/// Serializes `config` as a Jinja cloud-config, omitting null values and empty sections.
pub fn serialize_cloud_config(mut config: Value) -> String {
    remove_all_nulls(&mut config);
    if let Value::Object(sections) = &mut config {
        sections.retain(|_, section| *section != json!([]) && *section != json!({}));
    }
    format!("{HEADER}#cloud-config\n{}", to_template_yaml(&config))
}

/// Reads one key of a Secret in `namespace`. Blocks if the Secret or the key does not exist.
pub fn read_secret_key(
    namespace: &str,
    SecretKey { name, key }: &SecretKey,
    cx: &mut ReconcileContext,
) -> Result<Vec<u8>, ReconcileError> {
    let secret = cx.get_required::<Secret>(namespace, name)?;
    secret.get_bytes(key).map(<[u8]>::to_vec).ok_or_else(|| {
        let keys = secret.data.keys().cloned().collect::<Vec<_>>().join(", ");
        ReconcileError::blocked(
            SECRET_KEY_MISSING,
            format!("Secret {name} has no key {key}"),
            format!("add the key, or use one of the Secret's keys: {keys}"),
        )
    })
}

/// Converts `bytes` to the content of a `write_files` entry. Bytes that are not UTF-8 are encoded
/// as base64, and `encoding` is updated to match.
pub fn encode_file_content(bytes: Vec<u8>, encoding: &mut Option<Encoding>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|error| {
        *encoding = Some(if *encoding == Some(Encoding::Gzip) {
            Encoding::GzipBase64
        } else {
            Encoding::Base64
        });
        BASE64_STANDARD.encode(error.as_bytes())
    })
}
