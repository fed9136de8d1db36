//! Runs the bootstrap script in a temporary directory, with a `file:` mirror and stubs for the
//! commands that would modify the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use reqwest::Url;
use serde_json::json;
use tempfile::TempDir;

use super::BootstrapScript;
use super::release::Download;
use crate::versions::Artifact;

/// The exit status of the `sleep` stub, which ends the script before its first retry.
const RETRY_STATUS: i32 = 75;

struct Fixture {
    root: TempDir,
    script: String,
    artifact: Artifact,
}

fn write_script(path: &Path, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
}

/// Publishes a nodeup that runs `body`, and returns its download.
fn publish_nodeup(root: &Path, artifact: Artifact, body: &str) -> Download {
    let executable = root.join("mirror/nodeup");
    write_script(&executable, body);
    if artifact == Artifact::XzArchive {
        let status = Command::new("xz").arg("--force").arg(&executable).status();
        assert!(status.unwrap().success());
    }
    let path = root.join(format!("mirror/nodeup{}", artifact.get_extension()));
    let output = Command::new("sha256sum").arg(&path).output().unwrap();
    Download {
        architecture: "amd64",
        artifact,
        mirrors: vec![Url::from_file_path(&path).unwrap()],
        sha256: String::from_utf8_lossy(&output.stdout[..64]).into(),
    }
}

impl Fixture {
    fn new(artifact: Artifact) -> Self {
        let root = TempDir::new().unwrap();
        for (name, body) in [
            ("sysctl", ":"),
            ("systemd-machine-id-setup", ":"),
            ("uname", "echo x86_64"),
            ("sleep", &format!("exit {RETRY_STATUS}")),
            ("xz", "echo xz ran; PATH=${PATH#*:} exec xz \"$@\""),
        ] {
            write_script(&root.path().join("stubs").join(name), body);
        }
        let cluster = serde_json::from_value(json!({ "metadata": { "name": "example.test" } }));
        let script = BootstrapScript {
            cluster: &cluster.unwrap(),
            api_addresses: Vec::new(),
            ca: String::new(),
            downloads: vec![publish_nodeup(root.path(), artifact, "echo nodeup ran")],
        }
        .render()
        .unwrap();
        let script = script
            .replace("/opt/kops", "$ROOT/kops")
            .replace("/var/lib/toolbox", "$ROOT/toolbox");
        Self {
            root,
            script,
            artifact,
        }
    }

    fn replace_published_nodeup(&self) {
        publish_nodeup(self.root.path(), self.artifact, "echo modified nodeup ran");
    }

    /// Returns the script's exit status and standard output.
    fn run_script(&self) -> (i32, String) {
        let root = self.root.path();
        let output = Command::new("bash")
            .args(["-c", &self.script])
            .env_clear()
            .env("ROOT", root)
            .env("PATH", format!("{}/stubs:/usr/bin:/bin", root.display()))
            .output()
            .unwrap();
        (
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap(),
        )
    }
}

#[test]
fn runs_executable_without_decompression() {
    assert_eq!(
        Fixture::new(Artifact::Executable).run_script(),
        (0, "nodeup ran\n".into())
    );
}

#[test]
fn runs_nodeup_from_archive() {
    assert_eq!(
        Fixture::new(Artifact::XzArchive).run_script(),
        (0, "xz ran\nnodeup ran\n".into())
    );
}

#[test]
fn neither_decompresses_nor_runs_file_with_wrong_checksum() {
    for artifact in [Artifact::Executable, Artifact::XzArchive] {
        let fixture = Fixture::new(artifact);
        fixture.replace_published_nodeup();
        assert_eq!(
            fixture.run_script(),
            (RETRY_STATUS, String::new()),
            "{artifact:?}"
        );
    }
}

#[test]
fn second_run_reuses_verified_archive() {
    let fixture = Fixture::new(Artifact::XzArchive);
    fixture.run_script();
    fixture.replace_published_nodeup();
    assert_eq!(fixture.run_script(), (0, "xz ran\nnodeup ran\n".into()));
}
