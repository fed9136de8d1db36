//! Recreates the deleted objects that live clusters still refer to.

use std::path::Path;

use anyhow::Result;
use capyard_backup::{MissingObjects, Snapshot};
use capyard_kube_client::KubeClient;
use capyard_runtime::MoveHints;
use jiff::Timestamp;
use serde::Serialize;

use super::reader::BackupReader;
use super::summary::MissingKeys;
use crate::error::user_error;
use crate::reporter::Reporter;

/// A deleted object that a backup contains.
#[derive(Serialize)]
pub struct MissingObject {
    pub display_name: String,
    /// The creation time of the backup that contains the object.
    pub backup_created_at: Timestamp,
}

/// Recreates the missing objects from `backup_path`, or else from the automatic backups. An error
/// from `confirm` aborts before the first write.
///
/// Returns the number of created objects, or `None` if the backups contain no missing object.
pub async fn restore_missing_objects(
    api: &KubeClient,
    move_hints: &MoveHints,
    reader: &BackupReader<'_>,
    backup_path: Option<&Path>,
    reporter: &dyn Reporter,
    confirm: impl FnOnce(&[MissingObject]) -> Result<()>,
) -> Result<Option<usize>> {
    let live = Snapshot::capture_complete(api, move_hints).await?;
    let mut missing = MissingObjects::new(&live, move_hints);
    match backup_path {
        Some(path) => missing.add_backup(&reader.read_backup(path)?),
        None => reader.visit_automatic_backups(reporter, |backup| missing.add_backup(backup))?,
    }
    let selected = missing.select_referenced();
    if selected.is_empty() {
        return Ok(None);
    }
    let objects = selected.iter().map(|(item, created_at)| MissingObject {
        display_name: item.display_name(),
        backup_created_at: *created_at,
    });
    confirm(&Vec::from_iter(objects))?;
    let created_items = missing
        .create_objects(api, selected.iter().map(|(item, _)| item))
        .await?;
    Ok(Some(created_items.len()))
}

/// Fails if a live cluster lacks a key Secret.
pub async fn check_no_missing_keys(api: &KubeClient, move_hints: &MoveHints) -> Result<()> {
    let live = Snapshot::capture(api, move_hints).await?;
    let missing_keys = MissingKeys::from_snapshot(&live, move_hints);
    if missing_keys.is_empty() {
        return Ok(());
    }
    Err(user_error(
        format!("keys are still missing: {missing_keys}"),
        "pass a backup of that cluster that contains the keys, or recover them as `capyard explain secret-lost` describes",
    ))
}
