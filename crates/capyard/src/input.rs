//! Reads the manifests that the command line names.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use capyard_api::syntax::is_dns_label;
use capyard_findings::{Finding, Location, Source};
use capyard_manifest::codes::INPUT_TOO_LARGE;
use capyard_manifest::{InputOrigin, LoadedManifests, MAX_INPUT_BYTES, Variables, parse_values};
use capyard_operations::usage_error;

const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
const KUSTOMIZATION_FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(clap::Args)]
pub(crate) struct InputArgs {
    /// Manifests: files, directories, or - for stdin
    #[arg(short, long = "file", value_name = "FILE", num_args = 1..)]
    pub files: Vec<PathBuf>,
    /// Lines of NAME=value for the manifests' ${VARIABLES}. They override the environment
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
    /// Treat ${…} as literal text in all files
    #[arg(long, conflicts_with = "env_files")]
    no_substitute: bool,
    /// The namespace of the objects that have no metadata.namespace
    #[arg(short, long, default_value = "default", value_parser = parse_namespace)]
    namespace: String,
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    if !is_dns_label(text) {
        return Err("use lower-case letters, digits and inner hyphens");
    }
    Ok(text.into())
}

impl InputArgs {
    pub(crate) fn read_manifests(&self) -> Result<LoadedManifests> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut variables = Variables::from_environment(environment);
        let mut reader = FileReader {
            remaining_bytes: MAX_INPUT_BYTES,
            visited_paths: HashSet::new(),
        };
        let mut findings = Vec::new();
        for path in &self.env_files {
            match reader.read_source(path)? {
                Ok(source) => findings.extend(variables.load_env_file(&source)),
                Err(finding) => findings.push(finding),
            }
        }
        let mut manifests =
            LoadedManifests::new((!self.no_substitute).then_some(variables), &self.namespace);
        manifests.findings = findings;
        for path in &self.files {
            reader.visit_path(path, InputOrigin::Explicit, &mut manifests)?;
        }
        Ok(manifests)
    }
}

struct FileReader {
    /// The unused part of the size limit for all input.
    remaining_bytes: usize,
    /// The canonical paths to skip: those already read, which also ends a symlink loop, and
    /// Kustomize patches.
    visited_paths: HashSet<PathBuf>,
}

impl FileReader {
    fn visit_path(
        &mut self,
        path: &Path,
        origin: InputOrigin,
        manifests: &mut LoadedManifests,
    ) -> Result<()> {
        if !self
            .visited_paths
            .insert(path.canonicalize().unwrap_or_else(|_| path.into()))
            || self.remaining_bytes == 0
        {
            return Ok(());
        }
        if path != "-" && path.is_dir() {
            return self.visit_directory(path, manifests);
        }
        match self.read_source(path)? {
            Ok(source) if is_kustomization(path) => {
                if origin == InputOrigin::Directory {
                    let patches = list_patch_files(&source)
                        .into_iter()
                        .map(|patch| path.with_file_name(patch));
                    self.visited_paths
                        .extend(patches.filter_map(|patch| patch.canonicalize().ok()));
                }
                manifests.findings.push(
                    Finding::for_skipped_kustomization().at(Location::without_excerpt(&source)),
                );
            }
            source => manifests.add_source(source, origin),
        }
        Ok(())
    }

    /// Reads the manifests in `directory` recursively, sorted by name, and skips hidden entries.
    fn visit_directory(&mut self, directory: &Path, manifests: &mut LoadedManifests) -> Result<()> {
        let entries = std::fs::read_dir(directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> =
            entries.map_err(|error| build_read_error(directory, &error))?;
        paths.retain(|path| {
            let is_hidden = path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            let is_manifest = path.extension().is_some_and(|extension| {
                MANIFEST_EXTENSIONS
                    .iter()
                    .any(|known| extension.eq_ignore_ascii_case(known))
            });
            !is_hidden
                && (path.is_dir() || path.is_file() && (is_manifest || is_kustomization(path)))
        });
        paths.sort_by_key(|path| (!is_kustomization(path), path.clone()));
        for path in &paths {
            self.visit_path(path, InputOrigin::Directory, manifests)?;
        }
        Ok(())
    }

    /// Returns the outer error if `path` cannot be read, and the inner one if it is not text or
    /// exceeds the size limit.
    fn read_source(&mut self, path: &Path) -> Result<Result<Arc<Source>, Finding>> {
        let mut bytes = Vec::new();
        let byte_limit = self.remaining_bytes as u64 + 1;
        let (name, result) = if path == "-" {
            (
                "<stdin>".into(),
                io::stdin().take(byte_limit).read_to_end(&mut bytes),
            )
        } else {
            (
                path.display().to_string(),
                File::open(path).and_then(|file| file.take(byte_limit).read_to_end(&mut bytes)),
            )
        };
        let is_within_limit =
            result.map_err(|error| build_read_error(path, &error))? < self.remaining_bytes;
        self.remaining_bytes = self.remaining_bytes.saturating_sub(bytes.len());
        if is_within_limit {
            return Ok(capyard_manifest::decode_source(&name, bytes));
        }
        let finding = Finding::error(
            INPUT_TOO_LARGE,
            format!(
                "with this file, the total input size reaches {} MiB",
                MAX_INPUT_BYTES >> 20
            ),
        );
        Ok(Err(finding
            .help("pass fewer or smaller files to one command")
            .at(Location::without_excerpt(&Source::new(name, "")))))
    }
}

fn build_read_error(path: &Path, error: &io::Error) -> anyhow::Error {
    usage_error(
        format!("cannot read {}: {error}", path.display()),
        "pass an existing file or directory, or - for stdin",
    )
}

fn is_kustomization(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        KUSTOMIZATION_FILE_NAMES
            .iter()
            .any(|known_name| name == *known_name)
    })
}

/// Returns the patch files of `kustomization`, which contain only partial objects.
fn list_patch_files(kustomization: &Arc<Source>) -> Vec<String> {
    let values = parse_values(kustomization).unwrap_or_default();
    let lists = values.iter().flat_map(|value| {
        ["patches", "patchesStrategicMerge", "patchesJson6902"].map(|list| &value[list])
    });
    let patches = lists.filter_map(|list| list.as_array()).flatten();
    patches
        .filter_map(|patch| Some(patch.as_str().or(patch["path"].as_str())?.into()))
        .collect()
}
