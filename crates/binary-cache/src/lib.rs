//! Downloads, verifies and caches the programs that the embedded management cluster and `local`
//! machines run.
//!
//! Programs are downloaded in bundles: a package, or one release file. A bundle is extracted into a
//! temporary directory in the cache and then renamed, so it is either complete or absent.

mod catalog;
mod debian;
mod download;
mod error;
mod releases;
mod unpack;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use capyard_api::KubernetesVersion;
use serde::{Deserialize, Serialize};

use self::catalog::{Bundle, Source};
pub use self::catalog::{
    DEFAULT_KUBERNETES_VERSION, PINNED_KUBERNETES_VERSIONS, Platform, Program,
};
pub use self::error::FetchError;
use self::error::WithPath;
pub use self::releases::MachineRelease;

/// Receives download progress. Only the binary renders it.
pub trait DownloadReporter: Sync {
    /// Called before the download of a bundle starts.
    fn on_start(&self, _bundle: &str) {}
    /// Called after each chunk. The total is `None` if the server sent no content length.
    fn on_progress(&self, _received_bytes: u64, _total_bytes: Option<u64>) {}
    /// Called once a bundle is in the cache.
    fn on_finish(&self, _bundle: &str) {}
}

/// Discards all progress.
impl DownloadReporter for () {}

/// The cache of third-party programs, and the sources that it downloads from.
#[derive(Clone, Debug)]
pub struct BinaryCache {
    /// The root directory of the cache.
    pub cache_directory: PathBuf,
    /// A directory of programs that is searched before anything is downloaded.
    pub program_directory: Option<PathBuf>,
    /// Replaces the root URL of conda channels.
    pub conda_mirror: Option<String>,
    /// Replaces `https://` in the URLs of upstream releases.
    pub release_mirror: Option<String>,
    /// The platform to download programs for.
    pub platform: Platform,
}

/// The paths of fetched programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProgramPaths(BTreeMap<Program, PathBuf>);

impl ProgramPaths {
    /// Returns the path of `program`, if it was fetched.
    pub fn get(&self, program: Program) -> Option<&Path> {
        self.0.get(&program).map(PathBuf::as_path)
    }

    /// Returns the path of `program`, or an error if it was not fetched.
    pub fn get_required(&self, program: Program) -> Result<&Path, FetchError> {
        self.get(program)
            .ok_or_else(|| FetchError::Unavailable(program.name().into()))
    }

    /// Iterates over the programs and their paths.
    pub fn iter(&self) -> impl Iterator<Item = (Program, &Path)> {
        self.0
            .iter()
            .map(|(program, path)| (*program, path.as_path()))
    }
}

impl BinaryCache {
    /// Creates a cache in the directory `cache`, configured by `CAPYARD_PROGRAMS`,
    /// `CAPYARD_CONDA_MIRROR` and `CAPYARD_RELEASE_MIRROR`.
    pub fn from_env(cache: PathBuf) -> Self {
        let get_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        Self {
            cache_directory: cache,
            program_directory: get_variable("CAPYARD_PROGRAMS")
                .and_then(|directory| std::path::absolute(directory).ok()),
            conda_mirror: get_variable("CAPYARD_CONDA_MIRROR"),
            release_mirror: get_variable("CAPYARD_RELEASE_MIRROR"),
            platform: Platform::detect(),
        }
    }

    /// Returns the paths of `programs`, and downloads those that are neither in the program
    /// directory nor in the cache. `version` is the Kubernetes version, which also selects
    /// the versions of etcd, containerd and CoreDNS.
    pub async fn fetch(
        &self,
        programs: &[Program],
        version: &KubernetesVersion,
        reporter: &dyn DownloadReporter,
    ) -> Result<ProgramPaths, FetchError> {
        let find_supplied_program = |program: Program| {
            let directory = self.program_directory.as_ref()?;
            [
                program.get_versioned_path(version),
                program.get_relative_path(version),
            ]
            .into_iter()
            .map(|relative_path| directory.join(relative_path))
            .find(|path| path.exists())
        };
        let mut paths = ProgramPaths::default();
        for &program in programs {
            let path = match find_supplied_program(program) {
                Some(path) => Some(path),
                // A dependency must come from the same source as the program that needs it.
                None if program
                    .get_dependent_program()
                    .is_some_and(|dependent| find_supplied_program(dependent).is_some()) =>
                {
                    None
                }
                None => self.fetch_program(program, version, reporter).await?,
            };
            paths.0.extend(path.map(|path| (program, path)));
        }
        Ok(paths)
    }

    async fn fetch_program(
        &self,
        program: Program,
        version: &KubernetesVersion,
        reporter: &dyn DownloadReporter,
    ) -> Result<Option<PathBuf>, FetchError> {
        let Some((bundle, member)) = self.platform.find_bundle(program, version)? else {
            return Ok(None);
        };
        let path = self.install(&bundle, reporter).await?.join(member);
        if path.exists() {
            Ok(Some(path))
        } else {
            Err(FetchError::Incomplete {
                bundle: bundle.name,
                path,
            })
        }
    }

    /// Returns the directory with the extracted files of the Debian 13 `package`.
    pub async fn fetch_debian_package(&self, package: &'static str) -> Result<PathBuf, FetchError> {
        self.install(&Bundle::debian(package), &()).await
    }

    /// Returns the directory with the extracted files of the `linux-64` conda package `file`.
    pub async fn fetch_conda_package(
        &self,
        file: &'static str,
        sha256: &'static str,
    ) -> Result<PathBuf, FetchError> {
        self.install(&Bundle::conda(file, sha256), &()).await
    }

    /// Returns the directory of `bundle`, and downloads it first if it is not cached.
    async fn install(
        &self,
        bundle: &Bundle,
        reporter: &dyn DownloadReporter,
    ) -> Result<PathBuf, FetchError> {
        let root = self.cache_directory.join("programs");
        let bundle_directory = root.join(&bundle.name);
        if bundle_directory.exists() {
            return Ok(bundle_directory);
        }
        let _lock = acquire_lock(&root).await?;
        if bundle_directory.exists() {
            return Ok(bundle_directory);
        }
        reporter.on_start(&bundle.name);
        let temp_directory = TempDirectory::new(root.join(".partial"))?;
        let archive = temp_directory.0.join("archive");
        let output_directory = temp_directory.0.join("tree");
        fs::create_dir(&output_directory).with_path(&output_directory)?;
        match &bundle.source {
            Source::Debian {
                packages,
                with_dependencies,
            } => {
                debian::download_and_extract(
                    packages,
                    *with_dependencies,
                    &self.cache_directory.join("apt"),
                    &temp_directory.0,
                    &output_directory,
                )
                .await?;
            }
            Source::Conda { file, sha256 } => {
                download::download_verified_file(
                    &self.format_conda_url(file),
                    sha256,
                    &archive,
                    reporter,
                )
                .await?;
                unpack::unpack_archive(archive, file, output_directory.clone()).await?;
            }
            Source::Release {
                directory,
                file,
                checksums,
            } => {
                let base_url = self
                    .release_mirror
                    .as_deref()
                    .map_or("https:/", |mirror| mirror.trim_end_matches('/'));
                let sha256 =
                    download::fetch_checksum(&format!("{base_url}/{directory}/{checksums}"), file)
                        .await?;
                download::download_verified_file(
                    &format!("{base_url}/{directory}/{file}"),
                    &sha256,
                    &archive,
                    reporter,
                )
                .await?;
                unpack::unpack_archive(archive, file, output_directory.clone()).await?;
            }
        }
        unpack::sync_directory(output_directory.clone()).await?;
        fs::rename(&output_directory, &bundle_directory).with_path(&bundle_directory)?;
        reporter.on_finish(&bundle.name);
        Ok(bundle_directory)
    }

    fn format_conda_url(&self, file: &str) -> String {
        // The default URL comes from conda's own library, so that the source names no registry.
        let channel_alias = self.conda_mirror.clone().unwrap_or_else(|| {
            let config = rattler_conda_types::ChannelConfig::default_with_root_dir(PathBuf::new());
            config.channel_alias.to_string()
        });
        format!(
            "{}/conda-forge/linux-64/{file}",
            channel_alias.trim_end_matches('/')
        )
    }
}

/// Locks the cache, so that only one process downloads at a time. Dropping the file unlocks it.
async fn acquire_lock(root: &Path) -> Result<File, FetchError> {
    fs::create_dir_all(root).with_path(root)?;
    let path = root.join(".lock");
    let file = File::create(&path).with_path(&path)?;
    while let Err(error) = file.try_lock() {
        match error {
            fs::TryLockError::WouldBlock => {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await
            }
            fs::TryLockError::Error(error) => return Err(error).with_path(&path),
        }
    }
    Ok(file)
}

/// A directory that is removed on drop. Creating it also removes what a killed process left at that
/// path.
struct TempDirectory(PathBuf);

impl TempDirectory {
    fn new(path: PathBuf) -> Result<Self, FetchError> {
        drop(Self(path.clone()));
        fs::create_dir(&path).with_path(&path)?;
        Ok(Self(path))
    }
}

impl Drop for TempDirectory {
    fn drop(&mut self) {
        // A failure here is reported when the directory is next created.
        let _ = fs::remove_dir_all(&self.0);
    }
}
