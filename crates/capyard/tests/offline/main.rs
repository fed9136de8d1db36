//! Tests of the commands that need no management cluster, run through the real binary, and property
//! tests of all built-in kinds.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod allocator;
mod check;
mod check_output;
mod class;
mod class_inline_templates;
mod class_pinned_versions;
mod compatibility;
mod conversion;
mod descriptors;
mod destructive_edits;
mod files;
mod fuzz;
mod help;
mod hetzner_talos;
mod jinja;
mod layers;
mod limits;
mod maas_ck8s;
mod metal3;
mod reference;
mod replies;
mod substitution;
mod talosctl;
mod validation;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use capyard_manifest::Scheme;
use capyard_runtime::Registry;
use capyard_testkit::CommandOutput;
use tempfile::TempDir;

const DEMO: &str = include_str!("../../../../examples/demo.yaml");
const TEMPLATE: &str = include_str!("../../../../examples/template-v1beta1.yaml");

fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Lists the files in `directory`, which is relative to the repository root.
fn list_repository_files(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(get_repository_root().join(directory))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
}

/// A temporary working directory for capyard. Commands get only the environment variables that the
/// examples use.
struct TestDirectory(TempDir);

impl TestDirectory {
    fn with_files(files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        Self(directory)
    }

    fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_capyard"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_clear();
        command
            .env("HOME", self.0.path())
            .env("CLUSTER_NAME", "lab")
            .env("HCLOUD_TOKEN", "secret");
        command
            .env("MAAS_ENDPOINT", "http://127.0.0.1:1/MAAS")
            .env("MAAS_API_KEY", "a:b:c");
        command
            .env("CLUSTER_APIENDPOINT_HOST", "lab.example")
            .env("BMC_USERNAME", "a")
            .env("BMC_PASSWORD", "b");
        command
            .env("IMAGE_URL", "http://images.example/a.raw")
            .env("IMAGE_CHECKSUM", "http://images.example/sums");
        command
    }

    fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.build_command(arguments))
    }

    /// Runs `check` with `arguments`, and returns each finding's severity, code and path.
    fn list_findings(&self, arguments: &str) -> Vec<String> {
        let report = self
            .run(&format!("check --format json {arguments}"))
            .parse_json();
        let format_finding = |finding: &serde_json::Value| {
            assert!(
                finding["help"].is_string() && finding["line"].is_number(),
                "{finding}"
            );
            ["severity", "code", "path"]
                .map(|key| finding[key].as_str().unwrap_or("-"))
                .join(" ")
        };
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(format_finding)
            .collect()
    }
}

fn run_capyard(arguments: &str) -> CommandOutput {
    TestDirectory::with_files(&[("empty", "")]).run(arguments)
}

/// Applies each `(old, new)` pair to the first occurrence of `old` in `text`. Panics if there is
/// none.
#[track_caller]
fn apply_edits(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "the text does not contain {old:?}");
        text.replacen(old, new, 1)
    })
}

/// Runs `capyard new` for `provider`, with the versions of the examples. The system tests apply the
/// examples, so these are the newest Kubernetes and `talosctl` that the tests can fetch.
fn generate_talos_example(provider: &str) -> String {
    run_capyard(&format!("new --provider {provider} --kubernetes v1.34.3"))
        .assert_success()
        .replace("v1.15", "v1.12")
}

static SCHEME: LazyLock<Scheme> = LazyLock::new(|| build_registry().scheme);

fn build_registry() -> Registry {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    capyard_topology::register(&mut registry);
    capyard_kubeadm::register(&mut registry);
    capyard_talos::register(&mut registry);
    capyard_ck8s::register(&mut registry);
    capyard_kops::register(&mut registry);
    capyard_maas::register(&mut registry, &capyard_maas::ClientPool::from_env());
    capyard_hetzner::register(&mut registry, &capyard_hetzner::ClientPool::from_env());
    capyard_metal3::register(&mut registry, capyard_metal3::IronicClient::from_env());
    registry.scheme.add_kinds(capyard_local::api::definitions());
    registry
}
