//! `capyard fetch`: downloads third-party binaries in advance.

use std::path::{Path, PathBuf};

use anyhow::Result;
use capyard_api::KubernetesVersion;
use capyard_binary_cache::{PINNED_KUBERNETES_VERSIONS, Program};
use fs_err as fs;

use crate::home::Home;
use crate::output::{DownloadProgress, print_result};

#[derive(clap::Args)]
pub(crate) struct FetchArgs {
    /// Additional Kubernetes versions for local machines
    #[arg(long, value_name = "VERSION")]
    kubernetes: Vec<KubernetesVersion>,
    /// Also copy the binaries to this directory, which an offline host uses through
    /// CAPYARD_PROGRAMS
    #[arg(long, value_name = "DIRECTORY")]
    to: Option<PathBuf>,
}

impl FetchArgs {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let programs = if cfg!(target_os = "linux") {
            Program::MACHINE
        } else {
            Program::EMBEDDED_CLUSTER
        };
        for version in PINNED_KUBERNETES_VERSIONS.iter().chain(&self.kubernetes) {
            let binaries = home
                .binary_cache
                .fetch(programs, version, &DownloadProgress::default())
                .await?;
            if let Some(directory) = &self.to {
                for (program, path) in binaries.iter() {
                    export_binary(path, &directory.join(program.get_relative_path(version)))?;
                }
            }
        }
        let directory = self
            .to
            .unwrap_or_else(|| home.binary_cache.cache_directory.clone());
        print_result(format_args!("All programs are in {}.", directory.display()));
        Ok(())
    }
}

/// Copies `source` to a temporary path and renames it, so that `destination` is never incomplete.
fn export_binary(source: &Path, destination: &Path) -> Result<()> {
    if destination.exists() {
        return Ok(());
    }
    let partial_path = destination.with_added_extension("partial");
    fs::create_dir_all(destination.parent().unwrap_or(destination))?;
    if partial_path.is_dir() {
        fs::remove_dir_all(&partial_path)?;
    }
    copy_recursively(&fs::canonicalize(source)?, &partial_path)?;
    Ok(fs::rename(partial_path, destination)?)
}

fn copy_recursively(source: &Path, destination: &Path) -> std::io::Result<()> {
    let file_type = fs::symlink_metadata(source)?.file_type();
    if file_type.is_symlink() {
        fs::os::unix::fs::symlink(fs::read_link(source)?, destination)
    } else if file_type.is_dir() {
        fs::create_dir(destination)?;
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            copy_recursively(&entry.path(), &destination.join(entry.file_name()))?;
        }
        Ok(())
    } else {
        fs::copy(source, destination).map(drop)
    }
}
