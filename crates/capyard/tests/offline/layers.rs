//! The dependency graph of the workspace is layered.

use std::path::Path;
use std::process::Command;

use capyard_api::json::{as_str_or_empty, iter_items};
use capyard_testkit::CommandOutput;
use serde_json::Value;

/// Directories in `crates/`, lowest layer first. A crate may depend only on lower layers.
const LAYERS: &[&[&str]] = &[
    &["api-macros", "pki"],
    &["api"],
    &["findings", "binary-cache"],
    &["manifest", "kube-client"],
    &["runtime", "go-template"],
    &["controller-util", "webhook", "etcd", "backup", "cel"],
    &[
        "core-controllers",
        "provider-sdk",
        "control-plane",
        "embedded-cluster",
    ],
    &["topology", "simulation"],
    &["providers", "distributions", "operations"],
    &["capyard"],
];

/// A normal or build dependency. Crates are named by their path in `crates/`.
#[derive(Debug, PartialEq)]
struct Dependency {
    from: String,
    to: String,
}

fn is_test_crate(crate_path: &str) -> bool {
    crate_path.starts_with("testkit")
        || crate_path == "simulation-harness"
        || crate_path.ends_with("/simulation")
        || crate_path.ends_with("/fake")
}

fn to_crate_path(directory: &Path) -> String {
    directory
        .to_str()
        .unwrap()
        .rsplit_once("/crates/")
        .unwrap()
        .1
        .into()
}

/// Lists the workspace dependencies of every crate that is not test-only.
fn list_dependencies() -> Vec<Dependency> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args([
            "metadata",
            "--no-deps",
            "--offline",
            "--format-version",
            "1",
        ])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let metadata: Value = CommandOutput::capture(&mut cargo).parse_json();
    let mut dependencies = Vec::new();
    for package in iter_items(&metadata["packages"]) {
        let from = to_crate_path(
            Path::new(as_str_or_empty(&package["manifest_path"]))
                .parent()
                .unwrap(),
        );
        for dependency in
            iter_items(&package["dependencies"]).filter(|dependency| dependency["kind"] != "dev")
        {
            if let Some(directory) = dependency["path"]
                .as_str()
                .filter(|_| !is_test_crate(&from))
            {
                dependencies.push(Dependency {
                    from: from.clone(),
                    to: to_crate_path(Path::new(directory)),
                });
            }
        }
    }
    assert!(!dependencies.is_empty());
    dependencies
}

#[track_caller]
fn assert_no_dependency(predicate: impl Fn(&Dependency) -> bool) {
    assert_eq!(
        Vec::from_iter(list_dependencies().into_iter().filter(predicate)),
        []
    );
}

fn get_layer_index(crate_path: &str) -> usize {
    let directory = crate_path.split('/').next().unwrap();
    let index = LAYERS.iter().position(|layer| layer.contains(&directory));
    index.unwrap_or_else(|| panic!("{crate_path} is not in LAYERS"))
}

#[test]
fn crates_depend_only_on_lower_layers() {
    assert_no_dependency(|Dependency { from, to }| get_layer_index(to) >= get_layer_index(from));
}

#[test]
fn test_crates_are_only_dev_dependencies() {
    assert_no_dependency(|dependency| is_test_crate(&dependency.to));
}

#[test]
fn providers_do_not_depend_on_controllers() {
    assert_no_dependency(|Dependency { from, to }| {
        from.starts_with("providers/")
            && ["control-plane", "core-controllers"].contains(&to.as_str())
    });
}

/// Returns the output of `cargo tree` for `package` and the dependency kinds `edges`, with features.
fn render_dependency_tree(package: &str, edges: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--format={p} {f}"]);
    cargo.args(["--package", package, "--edges", edges]);
    CommandOutput::capture(cargo.current_dir(env!("CARGO_MANIFEST_DIR"))).assert_success()
}

#[test]
fn provider_tests_exclude_end_to_end_harness() {
    for package in ["capyard-hetzner", "capyard-maas", "capyard-metal3"] {
        let tree = render_dependency_tree(package, "normal,dev");
        assert!(
            tree.contains("capyard-simulation-harness") && !tree.contains("capyard-testkit-lib"),
            "{tree}"
        );
    }
}

#[test]
fn release_build_excludes_fault_injection() {
    let tree = render_dependency_tree("capyard", "normal");
    assert!(
        tree.contains("capyard-simulation") && !tree.contains("fault-injection"),
        "{tree}"
    );
}
