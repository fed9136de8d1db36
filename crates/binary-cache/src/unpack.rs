//! Extracts downloaded archives and flushes them to disk.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::FetchError;
use crate::error::WithPath;

/// Extracts `archive` by the file extension of `name`. A file with an unknown extension is the
/// executable itself.
pub(crate) async fn unpack_archive(
    archive: PathBuf,
    name: &str,
    output_directory: PathBuf,
) -> Result<(), FetchError> {
    let name = name.to_owned();
    run_blocking(output_directory, move |output_directory| {
        unpack_blocking(&archive, &name, output_directory)
    })
    .await
}

/// Flushes every file under `directory` to disk. Otherwise a power failure after the rename could
/// leave a bundle of empty files.
pub(crate) async fn sync_directory(directory: PathBuf) -> Result<(), FetchError> {
    run_blocking(directory, sync_recursively).await
}

async fn run_blocking(
    path: PathBuf,
    operation: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> Result<(), FetchError> {
    let target = path.clone();
    let result = tokio::task::spawn_blocking(move || operation(&target)).await;
    result
        .unwrap_or_else(|panic| Err(io::Error::other(panic)))
        .with_path(&path)
}

fn unpack_blocking(archive: &Path, name: &str, output_directory: &Path) -> io::Result<()> {
    let file = BufReader::new(File::open(archive)?);
    let untar = |stream: &mut dyn Read| tar::Archive::new(stream).unpack(output_directory);
    match name.rsplit('.').next() {
        Some("gz" | "tgz") => untar(&mut flate2::bufread::GzDecoder::new(file)),
        Some("bz2") => untar(&mut bzip2::bufread::BzDecoder::new(file)),
        Some("conda") => {
            let mut zip = zip::ZipArchive::new(file)?;
            let payload =
                zip.by_name(&format!("pkg-{}.tar.zst", name.trim_end_matches(".conda")))?;
            untar(&mut zstd::Decoder::new(payload)?)
        }
        _ => {
            #[cfg(unix)]
            fs::set_permissions(archive, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
            fs::rename(archive, output_directory.join(name))
        }
    }
}

fn sync_recursively(path: &Path) -> io::Result<()> {
    let file_type = fs::symlink_metadata(path)?.file_type();
    if file_type.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| sync_recursively(&entry?.path()))
    } else if file_type.is_file() {
        File::open(path)?.sync_data()
    } else {
        Ok(())
    }
}
