//! Prevents a backup from overwriting a file that is not a backup.

use std::path::Path;

use anyhow::Result;
use capyard_backup::Snapshot;
use capyard_backup::archive::{self, Encryption, Recipient};

use crate::error::usage_error;
use crate::reporter::Reporter;

/// Renames the file at `path` unless it is verified to be a backup. An encrypted file may have any
/// content.
pub(super) fn preserve_unverified_file(
    path: &Path,
    encryption: &Encryption<Recipient>,
    snapshot: &Snapshot,
    reporter: &dyn Reporter,
) -> Result<()> {
    let passphrase = if let Encryption::Passphrase(passphrase) = encryption {
        Some(passphrase)
    } else {
        None
    };
    let content = match fs_err::read(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        result => result?,
    };
    if !content.is_empty() && !archive::is_backup(&content, passphrase) {
        let new_path = path.with_added_extension(
            snapshot
                .taken_at
                .strftime("%Y%m%dT%H%M%S%.3fZ.old")
                .to_string(),
        );
        fs_err::rename(path, &new_path)?;
        reporter.report_message(&format!(
            "Renamed {} to {}: it cannot be verified as a backup.",
            path.display(),
            new_path.display()
        ));
    }
    Ok(())
}

/// Fails if `path` exists and is not a backup, so that a mistyped path cannot overwrite a manifest.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let is_backup = |file: Vec<u8>| match archive::detect_encryption(&file) {
        Ok(Encryption::None) => archive::decode_snapshot(&file, Encryption::None).is_ok(),
        encryption => encryption.is_ok() || file.is_empty(),
    };
    match path.symlink_metadata() {
        Ok(metadata) if !metadata.is_file() || !std::fs::read(path).is_ok_and(is_backup) => {
            Err(usage_error(
                format!("{} exists, and is not a backup file", path.display()),
                "choose another file",
            ))
        }
        _ => Ok(()),
    }
}
