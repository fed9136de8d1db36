//! A container image for test pods, built without a registry.

use std::path::Path;

use aws_lc_rs::digest::{SHA256, digest};
use capyard_binary_cache::Platform;
use serde_json::json;

/// The test image's name. Its only file is the entrypoint `/busybox`.
pub const BUSYBOX: &str = "localhost/busybox:test";

pub(crate) fn build_busybox_image(program: &Path) -> Vec<u8> {
    let layer = build_tar(&[("busybox", &std::fs::read(program).unwrap())]);
    let config = json!({
        "architecture": Platform::detect().architecture,
        "os": "linux",
        "config": { "Entrypoint": ["/busybox"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(digest(&SHA256, &layer)))] },
    });
    let manifest =
        json!([{ "Config": "config.json", "RepoTags": [BUSYBOX], "Layers": ["layer.tar"] }]);
    let manifest = manifest.to_string();
    let config = config.to_string();
    build_tar(&[
        ("manifest.json", manifest.as_bytes()),
        ("config.json", config.as_bytes()),
        ("layer.tar", &layer),
    ])
}

fn build_tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}
