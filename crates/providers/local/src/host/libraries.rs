//! Copies a program together with its shared libraries.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::system::command::build_isolated_command;
use crate::system::store;

/// The path of this architecture's dynamic loader, relative to the root directory.
pub(super) const LOADER_PATH: &str = if cfg!(target_arch = "aarch64") {
    "lib/ld-linux-aarch64.so.1"
} else {
    "lib64/ld-linux-x86-64.so.2"
};
/// The directory of all shared libraries in a generated tree.
pub(super) const LIBRARY_PATH: &str = "usr/lib";

/// A root file system from which programs are copied.
pub(super) struct ProgramSource {
    loader: PathBuf,
    /// Searched before the host's default library directories.
    library_directories: Vec<PathBuf>,
}

impl ProgramSource {
    pub(super) fn from_host() -> Self {
        Self {
            loader: Path::new("/").join(LOADER_PATH),
            library_directories: Vec::new(),
        }
    }

    /// Uses unpacked Debian packages, which include their own C library.
    pub(super) fn from_debian_packages(root: &Path) -> Self {
        let directory = root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        Self {
            loader: directory.join(Path::new(LOADER_PATH).file_name().unwrap_or_default()),
            library_directories: vec![directory],
        }
    }

    /// Copies `program` to `path` in `target_root`, with its libraries. The loader is always
    /// copied, because a Go program can require it without linking any library.
    pub(super) fn install_program(
        &self,
        program: &Path,
        target_root: &Path,
        path: &str,
    ) -> Result<()> {
        store::copy_file(program, &target_root.join(path))?;
        let search_path = std::env::join_paths(&self.library_directories)?;
        // The exit status is ignored: `--list` fails for a static program, which needs no
        // libraries.
        let listing = build_isolated_command(&self.loader)
            .env("LD_LIBRARY_PATH", search_path)
            .arg("--list")
            .arg(program)
            .output()
            .context("cannot run the dynamic loader")?;
        let listing = String::from_utf8_lossy(&listing.stdout);
        let libraries = listing.lines().filter_map(|line| {
            let (name, location) = line.trim().split_once(" => ")?;
            (!name.contains('/')).then_some((
                Path::new(location.rsplit_once(" (")?.0),
                target_root.join(LIBRARY_PATH).join(name),
            ))
        });
        for (library, destination) in libraries
            .chain([(self.loader.as_path(), target_root.join(LOADER_PATH))])
            .filter(|(_, destination)| !destination.exists())
        {
            store::copy_file(library, &destination)?;
        }
        Ok(())
    }
}

/// Searches the provider's `PATH` on the host for the program `name`.
pub(super) fn find_host_program(name: &str) -> Option<PathBuf> {
    std::env::split_paths(crate::system::command::PATH)
        .map(|directory| directory.join(name))
        .find(|path| path.exists())
}
