//! Decodes the bytes of a manifest file.

use std::sync::Arc;

use capyard_findings::{Finding, Location, Source};

use crate::codes::BAD_ENCODING;

/// Decodes `bytes` as UTF-8, or as UTF-16 if they start with its byte-order mark, as PowerShell
/// writes files. `name` is the file name for findings.
pub fn decode_source(name: &str, bytes: Vec<u8>) -> Result<Arc<Source>, Finding> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    if !has_errors {
        return Ok(Source::new(name, text));
    }
    let valid_prefix = text
        .split(char::REPLACEMENT_CHARACTER)
        .next()
        .unwrap_or_default();
    let source = Source::new(name, valid_prefix);
    source.mark_secret();
    let finding = Finding::error(BAD_ENCODING, "this character is neither UTF-8 nor UTF-16");
    Err(finding
        .help("save the file as UTF-8")
        .at(Location::new(&source, source.text.len()..source.text.len())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{InputOrigin, LoadedManifests};

    const MANIFEST: &str =
        "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\nstringData: {password: hunter2}\n";

    fn encode_utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }

    #[test]
    fn decodes_utf16_with_byte_order_mark() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let source =
                decode_source("a.yaml", encode_utf16("\u{feff}name: é\n", to_bytes)).unwrap();
            assert_eq!(source.text, "name: é\n");
        }
    }

    #[test]
    fn reports_location_of_first_invalid_byte() {
        let finding = decode_source("a.yaml", b"a: 1\n# caf\xe9 \xe9\n".to_vec()).unwrap_err();
        assert!(finding.code == BAD_ENCODING);
        let location = finding.location.as_ref().unwrap();
        assert_eq!((location.line(), location.column()), (2, 6));
    }

    #[test]
    fn rejects_utf16_without_byte_order_mark() {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let mut manifests = LoadedManifests::new(None, "default");
            manifests.add_source(
                decode_source("a.yaml", encode_utf16(MANIFEST, to_bytes)),
                InputOrigin::Directory,
            );
            assert!(
                manifests.findings.iter().any(Finding::is_error),
                "{:?}",
                manifests.findings
            );
        }
    }
}
