//! The content of a machine's `boot.json`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::store;

/// The configuration of a machine's init process.
#[derive(Serialize, Deserialize)]
pub(crate) struct BootPlan {
    pub hostname: String,
    /// Overlay mounts: a host directory, and its target path relative to the machine's root. Writes
    /// go to the machine's upper layer.
    pub overlays: Vec<(PathBuf, String)>,
    pub cgroups: Vec<Cgroup>,
}

impl BootPlan {
    pub(crate) fn load(directory: &Path) -> Result<Self> {
        store::read_json(&directory.join("boot.json"))?.with_context(|| {
            format!(
                "the boot plan {}/boot.json does not exist",
                directory.display()
            )
        })
    }

    /// Returns the directory that holds the upper and work layers of the overlay at `target`.
    pub(crate) fn layers_directory(directory: &Path, target: &str) -> PathBuf {
        directory.join("overlays").join(target.replace('/', "-"))
    }
}
