//! Writes a container image in the `docker save` format, with one uncompressed layer.

use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{Context as Digest, SHA256};
use capyard_binary_cache::Platform;
use fs_err as fs;
use serde_json::json;
use tar::{Builder, Header, HeaderMode};

use super::containers::ContainerImage;
use crate::host::firewall::EXTENSIONS_PATH;
use crate::host::libraries::LIBRARY_PATH;
use crate::system::command::PATH;

/// Streams the image to the stdin of `importer`. `layer_path` is used as a temporary file.
pub(super) fn stream_image(
    container: &ContainerImage,
    layer_path: &Path,
    importer: &mut Command,
) -> Result<()> {
    let mut layer_archive = Builder::new(BufWriter::new(fs::File::create(layer_path)?));
    layer_archive.mode(HeaderMode::Deterministic);
    layer_archive.follow_symlinks(false);
    layer_archive.append_dir_all(".", &container.root_directory)?;
    layer_archive.into_inner()?.flush()?;

    let environment = [
        format!("PATH={PATH}"),
        format!("LD_LIBRARY_PATH=/{LIBRARY_PATH}"),
        format!("XTABLES_LIBDIR=/{EXTENSIONS_PATH}"),
    ];
    let config = json!({
        "architecture": Platform::detect().architecture,
        "os": "linux",
        "config": { "Env": environment, "Entrypoint": container.entrypoint },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", compute_sha256(layer_path)?)] },
    });
    let manifest = json!([{ "Config": "config.json", "RepoTags": [container.reference], "Layers": ["layer.tar"] }]);

    let mut child = importer
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut archive = Builder::new(
        child
            .stdin
            .take()
            .context("the importer has no stdin pipe")?,
    );
    let write_result = [("manifest.json", manifest), ("config.json", config)]
        .into_iter()
        .try_for_each(|(name, content)| append_file(&mut archive, name, &content.to_string()))
        .and_then(|()| archive.append_path_with_name(layer_path, "layer.tar"))
        .and_then(|()| archive.finish());
    drop(archive);
    // Check the importer first, because its error is more informative than a broken pipe.
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "cannot import {}: {}",
        container.reference,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(write_result?)
}

fn append_file(archive: &mut Builder<impl Write>, name: &str, content: &str) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(0o644);
    archive.append_data(&mut header, name, content.as_bytes())
}

fn compute_sha256(path: &Path) -> io::Result<String> {
    let mut file = fs::File::open(path)?;
    let mut digest = Digest::new(&SHA256);
    let mut buffer = vec![0; 1 << 20];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(digest.finish())),
            length => digest.update(&buffer[..length]),
        }
    }
}
