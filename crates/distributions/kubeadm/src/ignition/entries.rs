//! The file entries of an Ignition config, and the encodings of their content.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::json::{as_str_or_empty, iter_items};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};

/// The name by which an entry refers to the root file system.
pub(super) const ROOT_FILESYSTEM: &str = "root";
pub(super) const DEFAULT_FILE_MODE: u32 = 0o644;
const DATA_URL_PREFIX: &str = "data:,";

/// Every character except the unreserved ones of RFC 2396.
const ESCAPED_CHARACTERS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

pub(super) fn encode_data_url(content: &[u8]) -> String {
    format!(
        "{DATA_URL_PREFIX}{}",
        percent_encode(content, ESCAPED_CHARACTERS)
    )
}

/// Decodes base64 that may contain whitespace.
pub(super) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD
        .decode(text.split_whitespace().collect::<String>())
        .ok()
}

/// Builds an entry of `storage.files` on the root file system.
pub(super) fn build_file_entry(path: &str, mode: u32, content: impl AsRef<[u8]>) -> Value {
    let source = encode_data_url(content.as_ref());
    json!({ "filesystem": ROOT_FILESYSTEM, "path": path, "mode": mode, "contents": { "source": source } })
}

/// Returns the path and the text of each file of `config` whose content is inline.
pub(crate) fn decode_files(config: &Value) -> impl Iterator<Item = (&str, String)> {
    iter_items(&config["storage"]["files"]).filter_map(|file| {
        let data = as_str_or_empty(&file["contents"]["source"]).strip_prefix(DATA_URL_PREFIX)?;
        let text = percent_decode_str(data).decode_utf8_lossy().into_owned();
        Some((as_str_or_empty(&file["path"]), text))
    })
}
