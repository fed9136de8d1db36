//! sprig's functions for encodings and checksums.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use data_encoding::BASE32;
use serde_json::Value::{self, String as Text};

use super::table::functions;

functions! {
    "b64enc" [Text(text)] => BASE64_STANDARD.encode(text),
    "b64dec" [Text(text)] => String::from_utf8_lossy(&decode_base64(text)?),
    "b32enc" [Text(text)] => BASE32.encode(text.as_bytes()),
    "b32dec" [Text(text)] =>
        String::from_utf8_lossy(&BASE32.decode(remove_line_breaks(text).as_bytes()).map_err(|_| "the argument is not base32")?),
    "adler32sum" [Text(text)] => adler2::adler32_slice(text.as_bytes()).to_string(),
    "sha512sum" [Text(text)] => hex::encode(digest(&SHA512, text.as_bytes())),
    "sha1sum" [Text(text)] => hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes())),
    "sha256sum" [Text(text)] => hex::encode(digest(&SHA256, text.as_bytes())),
    "toJson" | "mustToJson" [value] => escape_html(&value.to_string()),
    "toPrettyJson" | "mustToPrettyJson" [value] => escape_html(&format!("{value:#}")),
    "toRawJson" | "mustToRawJson" [value] => value.to_string(),
    "fromJson" [Text(text)] => serde_json::from_str::<Value>(text).unwrap_or_default(),
    "mustFromJson" [Text(text)] => serde_json::from_str::<Value>(text).map_err(|_| "the argument is not JSON")?,
}

pub(super) fn decode_base64(text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD
        .decode(remove_line_breaks(text))
        .map_err(|_| "the argument is not base64".into())
}

fn remove_line_breaks(text: &str) -> String {
    text.replace(['\r', '\n'], "")
}

/// Escapes `<`, `>`, `&` and the Unicode line separators, as Go's JSON encoder does.
fn escape_html(json: &str) -> String {
    json.replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}
