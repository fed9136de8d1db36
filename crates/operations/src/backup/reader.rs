//! Reads and decrypts backup files.

use std::path::Path;

use anyhow::{Context, Result};
use capyard_backup::archive::{self, Encryption, Key};
use capyard_backup::{BackupStore, Snapshot};

use crate::error::{usage_error, user_error};
use crate::reporter::Reporter;

/// Reads backup files with whichever secret their encryption requires.
pub struct BackupReader<'a> {
    /// The automatic backups and their key.
    pub store: BackupStore,
    /// The age identity that replaces the key of `store`.
    pub identity_file: Option<&'a Path>,
    /// Called for each file that is encrypted with a passphrase.
    pub read_passphrase: fn() -> Result<String>,
}

impl BackupReader<'_> {
    /// Reads the backup at `backup_path`.
    pub fn read_backup(&self, backup_path: &Path) -> Result<Snapshot> {
        let read_file = |path: &Path, fix| {
            std::fs::read(path).map_err(|error| {
                usage_error(format!("cannot read {}: {error}", path.display()), fix)
            })
        };
        let describe_failure =
            |path: &Path| format!("cannot use {}, so nothing was restored", path.display());
        let file = read_file(backup_path, "pass a file that `capyard backup` wrote")?;
        let encryption = match archive::detect_encryption(&file)
            .with_context(|| describe_failure(backup_path))?
        {
            Encryption::None => Encryption::None,
            Encryption::Passphrase(()) => Encryption::Passphrase((self.read_passphrase)()?.into()),
            Encryption::Key(()) => {
                let path = self.identity_file.unwrap_or(&self.store.key_file);
                let text = read_file(
                    path,
                    "set --identity to the key; the key of automatic backups is backup.key in their $CAPYARD_HOME",
                )?;
                Encryption::Key(
                    Key::parse(&String::from_utf8_lossy(&text))
                        .with_context(|| describe_failure(path))?,
                )
            }
        };
        archive::decode_snapshot(&file, encryption).with_context(|| describe_failure(backup_path))
    }

    /// Passes each readable automatic backup to `visit`, newest first. Fails if there is none.
    pub(super) fn visit_automatic_backups(
        &self,
        reporter: &dyn Reporter,
        mut visit: impl FnMut(&Snapshot),
    ) -> Result<()> {
        let mut loaded_count = 0;
        for file in self.store.list_files() {
            match self.read_backup(&file) {
                Ok(backup) => {
                    visit(&backup);
                    loaded_count += 1;
                }
                Err(error) => reporter.report_message(&format!(
                    "warning: skipped {}: {}",
                    file.display(),
                    error.root_cause()
                )),
            }
        }
        if loaded_count == 0 {
            let directory = self.store.directory.display();
            return Err(user_error(
                format!("there is no readable automatic backup in {directory}"),
                "pass a file that `capyard backup` wrote, or set --identity to the backups' key",
            ));
        }
        Ok(())
    }
}
