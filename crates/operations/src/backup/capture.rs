//! Captures the objects of a management cluster, and writes them to a backup file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use capyard_backup::archive::{self, Encryption, Recipient};
use capyard_backup::{BackupStore, Snapshot};
use capyard_kube_client::KubeClient;
use capyard_runtime::MoveHints;
use serde::Serialize;

use super::output_file::preserve_unverified_file;
use super::summary::{MissingKeys, SnapshotSummary};
use crate::error::user_error;
use crate::reporter::Reporter;

/// A snapshot of a management cluster that has not been written yet.
pub struct Backup<'a> {
    /// The key Secrets that the management cluster lacks.
    pub missing_keys: MissingKeys,
    snapshot: Snapshot,
    move_hints: &'a MoveHints,
}

/// The result of writing a backup file.
#[derive(Serialize)]
pub struct BackupReport {
    /// The file that was written.
    pub output_path: PathBuf,
    /// The requested file, if it exists and was not replaced because the backup is incomplete.
    pub preserved_path: Option<PathBuf>,
    pub summary: SnapshotSummary,
    pub missing_keys: MissingKeys,
}

impl<'a> Backup<'a> {
    /// Reads the objects and Secrets of every cluster.
    pub async fn capture(api: &KubeClient, move_hints: &'a MoveHints) -> Result<Self> {
        let snapshot = Snapshot::capture_complete(api, move_hints).await?;
        Ok(Self {
            missing_keys: MissingKeys::from_snapshot(&snapshot, move_hints),
            snapshot,
            move_hints,
        })
    }

    /// Writes the backup to `path`, which must have passed [`super::check_replaceable`]. If keys
    /// are missing and `path` exists, it writes to `<path>.incomplete` instead.
    pub fn write_file(
        self,
        path: &Path,
        encryption: Encryption<Recipient>,
        reporter: &dyn Reporter,
    ) -> Result<BackupReport> {
        // The existing file may hold the last copy of the missing keys.
        let (output_path, preserved_path) = if !self.missing_keys.is_empty() && path.exists() {
            (path.with_added_extension("incomplete"), Some(path.into()))
        } else {
            (path.to_path_buf(), None)
        };
        let file = output_path.display();
        if self.snapshot.items.is_empty() {
            return Err(user_error(
                format!("there is no object to back up, so {file} was not written"),
                "choose the management cluster with CAPYARD_HOME, --kubeconfig or --context",
            ));
        }
        preserve_unverified_file(&output_path, &encryption, &self.snapshot, reporter)?;
        archive::encode_snapshot(&self.snapshot, encryption)
            .and_then(|content| archive::write_atomically(&output_path, &content))
            .map_err(|error| {
                user_error(
                    format!("cannot write {file}: {}", error.kind()),
                    "choose a file in a writable directory with enough free space",
                )
            })?;
        Ok(BackupReport {
            output_path,
            preserved_path,
            summary: SnapshotSummary::from_snapshot(&self.snapshot),
            missing_keys: self.missing_keys,
        })
    }

    /// Adds the backup to the automatic backups in `store`. Returns the new file, if one was
    /// written.
    pub fn save_to_store(&self, store: &BackupStore) -> Result<Option<PathBuf>> {
        store
            .save_snapshot(&self.snapshot, &self.move_hints.cluster_secrets)
            .with_context(|| format!("cannot write to {}", store.directory.display()))
    }
}

impl BackupReport {
    /// Fails if the backup lacks a key Secret.
    pub fn check_complete(&self) -> Result<()> {
        if self.missing_keys.is_empty() {
            return Ok(());
        }
        let consequence = match &self.preserved_path {
            Some(path) => format!(", so {} was not replaced", path.display()),
            None => String::new(),
        };
        Err(user_error(
            format!(
                "the backup is incomplete{consequence}: {}",
                self.missing_keys
            ),
            "run `capyard restore --only-missing`, with an earlier backup if the automatic ones lack the Secrets; then back up again",
        ))
    }
}
