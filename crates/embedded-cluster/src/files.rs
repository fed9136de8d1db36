//! File helpers: owner-only permissions, atomic writes and log rotation.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use capyard_findings::ErrorLine;
use fs_err as fs;
use fs_err::os::unix::fs::OpenOptionsExt;

const MAX_LOG_BYTES: u64 = 16 << 20;

/// Reads a text file. Returns `None` if it does not exist.
pub(crate) fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}

/// Replaces the file atomically, and syncs both the file and its directory.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let temporary_path = path.with_added_extension("partial");
    let mut file = open_for_append(&temporary_path)?;
    file.set_len(0)?;
    file.write_all(content.as_ref())?;
    file.sync_data()?;
    fs::rename(temporary_path, path)?;
    fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Opens `path` for appending. Creates it with mode 0600, and its parents with mode 0700.
pub(crate) fn open_for_append(path: &Path) -> io::Result<File> {
    let directory = path.parent().unwrap_or(path);
    let add_path = |error: io::Error| {
        io::Error::new(
            error.kind(),
            format!("cannot create {}: {error}", directory.display()),
        )
    };
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)
        .map_err(add_path)?;
    Ok(fs::OpenOptions::new()
        .create(true)
        .read(true)
        .append(true)
        .mode(0o600)
        .open(path)?
        .into_file())
}

/// Copies a log larger than `MAX_LOG_BYTES` to `<name>.1` and truncates it. The writer uses
/// `O_APPEND`, so it need not reopen the file.
pub(crate) fn rotate(log_path: &Path) -> io::Result<()> {
    if fs::metadata(log_path)?.len() > MAX_LOG_BYTES {
        fs::copy(log_path, log_path.with_added_extension("1"))?;
        open_for_append(log_path)?.set_len(0)?;
    }
    Ok(())
}

/// Returns the message of an [`ErrorLine`] among the last two non-empty log lines, or else the
/// last line.
pub(crate) fn read_last_error(log_path: &Path) -> String {
    let tail = read_tail(log_path).unwrap_or_default();
    let last_lines: Vec<&str> = tail
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty())
        .take(2)
        .collect();
    let error = last_lines
        .iter()
        .find_map(|line| ErrorLine::decode(line))
        .map(|error| error.0);
    error
        .or(last_lines.first().copied())
        .unwrap_or("its log is empty")
        .into()
}

fn read_tail(path: &Path) -> io::Result<String> {
    const TAIL_BYTES: u64 = 4000;
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(TAIL_BYTES),
    ))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
