//! The host-wide state directory of networks and machines. It is independent of any management
//! cluster.
//!
//! ```text
//! networks/<id>/  record.json  process.json  backends/<address>  log
//! machines/<id>/  record.json  process.json  boot.json  root/  overlays/  log
//! images/<digest>/
//! ```

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const STORE_ROOT: &str = "/var/lib/capyard/local";
/// The format version of every JSON file in the store.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// Returns the store's subdirectory `name`, and creates it with mode 0700 if it is missing.
pub(crate) fn ensure_directory(name: &str) -> Result<PathBuf> {
    let path = Path::new(STORE_ROOT).join(name);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&path)
        .with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// Returns the directory of marker files for changes to the host's settings. It is named after the
/// boot ID, because a reboot reverts those changes.
pub(crate) fn ensure_changes_directory() -> Result<PathBuf> {
    ensure_directory(&format!(
        "changed/{}",
        fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim()
    ))
}

/// Takes an exclusive file lock against other threads and helpers. Dropping the file releases it.
pub(crate) fn acquire_lock(name: &str) -> Result<File> {
    let file = fs::File::create(ensure_directory("locks")?.join(name))?.into_file();
    file.lock()?;
    Ok(file)
}

/// Reads a versioned JSON file. Returns `None` if it does not exist.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(text) = ignore_not_found(fs::read_to_string(path))? else {
        return Ok(None);
    };
    let describe_corruption = || format!("{} is corrupt", path.display());
    let Versioned { format, content } = serde_json::from_str::<Versioned<serde_json::Value>>(&text)
        .with_context(describe_corruption)?;
    ensure!(
        format == FORMAT_VERSION,
        "{} has format {format}, which needs a newer capyard",
        path.display()
    );
    serde_json::from_value(content).with_context(describe_corruption)
}

/// Writes a versioned JSON file atomically.
pub(crate) fn write_json<T: Serialize>(path: &Path, content: &T) -> Result<()> {
    let temporary_path = path.with_extension("partial");
    let mut file = fs::File::create(&temporary_path)?;
    file.write_all(&serde_json::to_vec_pretty(&Versioned {
        format: FORMAT_VERSION,
        content,
    })?)?;
    file.sync_data()?;
    Ok(fs::rename(temporary_path, path)?)
}

/// Reads `record.json` from each subdirectory of `kind`, which is `networks` or `machines`.
pub(crate) fn list_records<T: DeserializeOwned>(kind: &str) -> Result<Vec<T>> {
    let mut records = Vec::new();
    for entry in fs::read_dir(ensure_directory(kind)?)? {
        records.extend(read_json::<T>(&entry?.path().join("record.json"))?);
    }
    Ok(records)
}

pub(crate) fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Removes `directory`. Subdirectories are removed before `record.json`, so that an interrupted
/// removal can be found and resumed.
pub(crate) fn remove_directory(directory: &Path) -> Result<()> {
    for entry in ignore_not_found(fs::read_dir(directory))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    ignore_not_found(fs::remove_dir_all(directory))?;
    Ok(())
}

/// Writes a file with `mode`, and creates its parent directories.
pub(crate) fn write_file(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, content)?;
    Ok(fs::set_permissions(
        path,
        std::os::unix::fs::PermissionsExt::from_mode(mode),
    )?)
}

/// Copies a file, following symbolic links, and creates the destination's parent directories.
pub(crate) fn copy_file(source: &Path, destination: &Path) -> Result<()> {
    fs::create_dir_all(destination.parent().unwrap_or(destination))?;
    fs::copy(source, destination)?;
    Ok(())
}
