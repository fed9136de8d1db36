//! The backup file format: JSON, compressed with gzip and optionally encrypted with `age`. So
//! `age -d FILE | gunzip` reads it without capyard.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::path::Path;

use age::{
    DecryptError, Decryptor, EncryptError, Encryptor, IdentityFile, NoCallbacks, pq, scrypt,
};
use age_core::format::{FileKey, Stanza};
use capyard_api::Kind;
use capyard_kube_client::ObjectRef;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Item, Snapshot};

const FORMAT_VERSION: u64 = 1;
const AGE_MAGIC: &[u8] = b"age-encryption.org/";
/// The tag of an empty stanza that identifies a backup without its key. `age` ignores unknown
/// stanzas.
const MARKER_TAG: &str = "capyard-backup";
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// Fixed, because `age` would calibrate it to this host's speed, and a slower host would reject the
/// file. Key derivation uses 256 MiB.
const SCRYPT_WORK_FACTOR: u8 = 18;
const MAX_SCRYPT_WORK_FACTOR: u8 = 22;
/// Exceeds the size of 10,000 clusters. Longer input is truncated, and then fails to parse.
const MAX_DECOMPRESSED_BYTES: u64 = 4 << 30;

/// Why a backup file or a key file cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The file has another format.
    #[error("the file is not a capyard backup")]
    NotABackup,
    /// The file fails an integrity check. The parser's message is omitted: it may quote a Secret.
    #[error("the file is damaged or truncated")]
    Damaged,
    /// The file has this format version, which is newer than the supported one.
    #[error("the file has format {0}, and was written by a newer capyard")]
    NewerFormat(u64),
    /// The file was encrypted with another passphrase.
    #[error("the passphrase does not decrypt the file")]
    WrongPassphrase,
    /// The file was encrypted for another key.
    #[error("the key does not decrypt the file")]
    WrongKey,
    /// The key file has no `age` identity.
    #[error("the file contains no age key")]
    NoKey,
}

impl ArchiveError {
    /// Returns the action that the user should take.
    pub fn get_fix(&self) -> &'static str {
        match self {
            Self::NotABackup => "specify a file that `capyard backup` wrote",
            Self::Damaged => "use another copy, or an earlier backup",
            Self::NewerFormat(_) => "upgrade capyard",
            Self::WrongPassphrase => "enter the passphrase that the backup was encrypted with",
            Self::WrongKey | Self::NoKey => {
                "set --identity to the key file that the backup was encrypted for"
            }
        }
    }
}

/// The public key of a [`Key`], for which a backup is encrypted.
pub struct Recipient(Box<dyn age::Recipient + Send>);

impl Recipient {
    /// Parses an X25519 or post-quantum `age` recipient.
    #[expect(deprecated, reason = "`age-keygen` generates X25519 keys by default")]
    pub fn parse(text: &str) -> Option<Self> {
        let x25519_recipient = text
            .parse::<age::x25519::Recipient>()
            .ok()
            .map(|recipient| Self(Box::new(recipient)));
        x25519_recipient.or_else(|| Some(Self(Box::new(text.parse::<pq::Recipient>().ok()?))))
    }
}

/// Adds the [`MARKER_TAG`] stanza. It applies only to keys, because `age` allows no other stanza
/// beside a passphrase's.
struct MarkedRecipient(Recipient);

impl age::Recipient for MarkedRecipient {
    fn wrap_file_key(
        &self,
        file_key: &FileKey,
    ) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, labels) = self.0.0.wrap_file_key(file_key)?;
        stanzas.push(Stanza {
            tag: MARKER_TAG.into(),
            args: Vec::new(),
            body: Vec::new(),
        });
        Ok((stanzas, labels))
    }
}

/// Whether `file` is certainly a backup: its header has the marker stanza, or it can be decoded,
/// with `passphrase` if it needs one.
pub fn is_backup(file: &[u8], passphrase: Option<&SecretString>) -> bool {
    match (detect_encryption(file), passphrase) {
        (Ok(Encryption::None), _) => decode_snapshot(file, Encryption::None).is_ok(),
        (Ok(Encryption::Passphrase(())), Some(passphrase)) => {
            decode_snapshot(file, Encryption::Passphrase(passphrase.clone())).is_ok()
        }
        (Ok(Encryption::Key(())), _) => {
            let mut header_lines = file
                .split(|byte| *byte == b'\n')
                .take_while(|line| !line.starts_with(b"---"));
            header_lines.any(|line| line.strip_prefix(b"-> ") == Some(MARKER_TAG.as_bytes()))
        }
        _ => false,
    }
}

/// The private keys of an identity file in the format of `age-keygen`.
pub struct Key(IdentityFile<NoCallbacks>);

impl Key {
    /// Generates the text of an identity file with one post-quantum key.
    pub(crate) fn generate() -> SecretString {
        format!("{}\n", pq::Identity::generate().to_string().expose_secret()).into()
    }

    /// Parses the text of an identity file.
    pub fn parse(text: &str) -> Result<Self, ArchiveError> {
        IdentityFile::from_buffer(text.as_bytes())
            .map(Self)
            .map_err(|_| ArchiveError::NoKey)
    }

    pub(crate) fn to_recipient(&self) -> Result<Recipient, ArchiveError> {
        self.0
            .to_recipients()
            .ok()
            .and_then(|mut recipients| recipients.pop())
            .map(Recipient)
            .ok_or(ArchiveError::NoKey)
    }
}

/// The encryption mode of a file. `K` is a [`Recipient`] for writing and a [`Key`] for reading. `K`
/// and `P` are `()` when only the mode is known.
pub enum Encryption<K = (), P = SecretString> {
    /// The file is only compressed.
    None,
    /// The file is encrypted with a key that scrypt derives from a passphrase.
    Passphrase(P),
    /// The file is encrypted for an `age` key.
    Key(K),
}

/// The JSON content of a backup. Its field names are part of the file format.
#[derive(Serialize, Deserialize)]
struct Document {
    format: u64,
    /// The capyard version that wrote the file.
    capyard: String,
    taken: Timestamp,
    items: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// The plural resource name of the object's kind.
    resource: String,
    object: Value,
}

/// Encodes `snapshot` as the content of a backup file.
pub fn encode_snapshot(
    snapshot: &Snapshot,
    encryption: Encryption<Recipient>,
) -> io::Result<Vec<u8>> {
    let to_entry = |item: &Item| Entry {
        resource: item.target.kind.plural.to_string(),
        object: item.object.clone(),
    };
    let document = Document {
        format: FORMAT_VERSION,
        capyard: env!("CARGO_PKG_VERSION").into(),
        taken: snapshot.taken_at,
        items: snapshot.items.iter().map(to_entry).collect(),
    };
    let compressed = compress_gzip(&serde_json::to_vec(&document)?)?;
    let Recipient(recipient) = match encryption {
        Encryption::None => return Ok(compressed),
        Encryption::Key(recipient) => Recipient(Box::new(MarkedRecipient(recipient))),
        Encryption::Passphrase(passphrase) => {
            let mut recipient = scrypt::Recipient::new(passphrase);
            recipient.set_work_factor(SCRYPT_WORK_FACTOR);
            Recipient(Box::new(recipient))
        }
    };
    let encryptor = Encryptor::with_recipients([recipient.as_ref() as _].into_iter())
        .map_err(io::Error::other)?;
    let mut stream = encryptor.wrap_output(Vec::new())?;
    stream.write_all(&compressed)?;
    stream.finish()
}

fn compress_gzip(text: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text)?;
    encoder.finish()
}

/// Reads the encryption mode from the header of `file`.
pub fn detect_encryption(file: &[u8]) -> Result<Encryption<(), ()>, ArchiveError> {
    if file.starts_with(GZIP_MAGIC) {
        return Ok(Encryption::None);
    } else if !file.starts_with(AGE_MAGIC) {
        return Err(ArchiveError::NotABackup);
    }
    let header = Decryptor::new_buffered(file).map_err(|_| ArchiveError::Damaged)?;
    Ok(if header.is_scrypt() {
        Encryption::Passphrase(())
    } else {
        Encryption::Key(())
    })
}

/// Decodes a backup file. Reads all of it, so that the integrity checks of `age` and gzip run.
pub fn decode_snapshot(file: &[u8], encryption: Encryption<Key>) -> Result<Snapshot, ArchiveError> {
    let compressed = match encryption {
        Encryption::None => file.to_vec(),
        Encryption::Key(Key(keys)) => {
            let keys = keys.into_identities().map_err(|_| ArchiveError::NoKey)?;
            decrypt_age(
                file,
                keys.iter().map(|key| key.as_ref() as _),
                ArchiveError::WrongKey,
            )?
        }
        Encryption::Passphrase(passphrase) => {
            let mut identity = scrypt::Identity::new(passphrase);
            identity.set_max_work_factor(MAX_SCRYPT_WORK_FACTOR);
            decrypt_age(
                file,
                [&identity as _].into_iter(),
                ArchiveError::WrongPassphrase,
            )?
        }
    };
    let mut text = Vec::new();
    GzDecoder::new(compressed.as_slice())
        .take(MAX_DECOMPRESSED_BYTES)
        .read_to_end(&mut text)
        .map_err(|_| ArchiveError::Damaged)?;
    let document: Value = serde_json::from_slice(&text).map_err(|_| ArchiveError::NotABackup)?;
    match document["format"]
        .as_u64()
        .filter(|_| document["capyard"].is_string())
    {
        Some(FORMAT_VERSION) => {}
        Some(version) if version > FORMAT_VERSION => {
            return Err(ArchiveError::NewerFormat(version));
        }
        _ => return Err(ArchiveError::NotABackup),
    }
    let Document { taken, items, .. } =
        serde_json::from_value(document).map_err(|_| ArchiveError::Damaged)?;
    let to_item = |Entry { resource, object }| {
        let kind = Kind {
            plural: resource.into(),
            ..ObjectRef::from_json(&object).kind
        };
        if kind.version.contains('/') {
            None
        } else {
            Item::new(&kind, object)
        }
    };
    Ok(Snapshot {
        taken_at: taken,
        items: items
            .into_iter()
            .map(to_item)
            .collect::<Option<_>>()
            .ok_or(ArchiveError::Damaged)?,
    })
}

fn decrypt_age<'a>(
    file: &[u8],
    keys: impl Iterator<Item = &'a dyn age::Identity>,
    wrong_key_error: ArchiveError,
) -> Result<Vec<u8>, ArchiveError> {
    let result = Decryptor::new_buffered(file).and_then(|decryptor| decryptor.decrypt(keys));
    let mut stream = result.map_err(|error| match error {
        DecryptError::DecryptionFailed | DecryptError::NoMatchingKeys => wrong_key_error,
        _ => ArchiveError::Damaged,
    })?;
    let mut plaintext = Vec::new();
    stream
        .read_to_end(&mut plaintext)
        .map(|_| plaintext)
        .map_err(|_| ArchiveError::Damaged)
}

/// Writes `content` to `path` with mode 0600. After a crash or on a full disk, the file has either
/// its previous or its complete new content.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path
        .parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut temporary_file = tempfile::Builder::new()
        .prefix(".capyard-partial-")
        .tempfile_in(directory)?;
    temporary_file.write_all(content)?;
    temporary_file.as_file().sync_all()?;
    temporary_file.persist(path)?;
    fs_err::File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{build_item, build_snapshot};

    fn build_test_snapshot() -> Snapshot {
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" }, "data": { "k": "dg==" } });
        build_snapshot(0, vec![build_item(secret)])
    }

    fn parse_key(text: &SecretString) -> Key {
        Key::parse(text.expose_secret()).unwrap()
    }

    fn generate_recipient() -> Recipient {
        parse_key(&Key::generate()).to_recipient().unwrap()
    }

    /// Asserts that `file` decodes, that no flipped bit changes the result unnoticed, and that a
    /// truncation at any offset is detected.
    fn assert_corruption_is_detected(file: &[u8], build_encryption: impl Fn() -> Encryption<Key>) {
        let decode = |file: &[u8]| decode_snapshot(file, build_encryption()).ok();
        assert_eq!(decode(file), Some(build_test_snapshot()));
        for offset in (0..file.len()).step_by(file.len() / 100) {
            let mut corrupted_file = file.to_vec();
            corrupted_file[offset] ^= 0x10;
            // No checksum covers the time and OS fields in gzip's 10-byte header, or the padding
            // bits before its 8-byte trailer.
            let is_unprotected = offset < 10 || offset == file.len() - 9;
            let decoded = decode(&corrupted_file);
            assert!(
                decoded.is_none_or(|snapshot| snapshot == build_test_snapshot() && is_unprotected),
                "byte {offset}"
            );
            assert_eq!(decode(&file[..offset]), None, "truncated at {offset}");
        }
    }

    fn get_decode_error(text: &str) -> ArchiveError {
        decode_snapshot(&compress_gzip(text.as_bytes()).unwrap(), Encryption::None).unwrap_err()
    }

    #[test]
    fn detects_corruption_of_unencrypted_file() {
        assert_corruption_is_detected(
            &encode_snapshot(&build_test_snapshot(), Encryption::None).unwrap(),
            || Encryption::None,
        );
    }

    #[test]
    fn detects_corruption_of_encrypted_file() {
        let key_text = Key::generate();
        let file = encode_snapshot(
            &build_test_snapshot(),
            Encryption::Key(parse_key(&key_text).to_recipient().unwrap()),
        )
        .unwrap();
        assert_corruption_is_detected(&file, || Encryption::Key(parse_key(&key_text)));
    }

    #[test]
    fn distinguishes_backups_from_other_age_files() {
        assert!(is_backup(
            &encode_snapshot(
                &build_test_snapshot(),
                Encryption::Key(generate_recipient())
            )
            .unwrap(),
            None
        ));

        let encryptor =
            Encryptor::with_recipients([generate_recipient().0.as_ref() as _].into_iter()).unwrap();
        let other_file = encryptor.wrap_output(Vec::new()).unwrap().finish().unwrap();
        assert!(!is_backup(&other_file, None));
    }

    #[test]
    fn rejects_newer_format() {
        let error = get_decode_error(r#"{"format":2,"capyard":"9.0.0","items":"of another type"}"#);
        assert!(matches!(error, ArchiveError::NewerFormat(2)));
    }

    #[test]
    fn rejects_other_gzip_file() {
        assert!(matches!(
            get_decode_error("some other archive"),
            ArchiveError::NotABackup
        ));
    }

    #[test]
    fn rejects_malformed_objects() {
        for object in [
            json!(7),
            json!({ "apiVersion": "/a/v1", "kind": "A", "metadata": { "name": "a" } }),
        ] {
            let items = [json!({ "resource": "a", "object": object })];
            let document = json!({ "format": 1, "capyard": "", "taken": "2030-01-01T00:00:00Z", "items": items });
            assert!(matches!(
                get_decode_error(&document.to_string()),
                ArchiveError::Damaged
            ));
        }
    }

    #[test]
    fn rejects_wrong_key() {
        let file = encode_snapshot(
            &build_test_snapshot(),
            Encryption::Key(generate_recipient()),
        )
        .unwrap();
        assert!(matches!(
            decode_snapshot(&file, Encryption::Key(parse_key(&Key::generate()))),
            Err(ArchiveError::WrongKey)
        ));
    }
}
