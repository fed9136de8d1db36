//! Differential tests of generated and patched Talos configs against the real `talosctl`.

use std::process::Command;

use capyard_api::KubernetesVersion;
use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_pki::Endpoint;
use capyard_talos::api::TalosConfigSpec;
use capyard_talos::config::{ConfigInputs, MachineConfig, VersionContract};
use capyard_testkit::{CommandOutput, Tools};
use serde_json::Value;

use crate::TestDirectory;

struct Oracle(Tools, TestDirectory);

impl Oracle {
    fn new() -> Self {
        let oracle = Self(
            Tools::fetch(),
            TestDirectory::with_files(&[("nothing", "machine: {}")]),
        );
        oracle.run("gen secrets -o secrets").assert_success();
        oracle
    }

    fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(
            Command::new(&self.0.talosctl)
                .args(arguments.split(' '))
                .current_dir(self.1.0.path())
                .env_clear(),
        )
    }

    fn write_file(&self, name: &str, text: &str) {
        std::fs::write(self.1.0.path().join(name), text).unwrap();
    }

    fn generate_config(&self, kind: &str, contract: VersionContract) -> String {
        let flags = "--with-secrets secrets --kubernetes-version 1.31.8 --with-docs=false --with-examples=false --install-disk= --install-image=";
        self.run(&format!(
            "gen config lab https://api.lab.example:443 {flags} --talos-version {contract} -t {kind} -o -"
        ))
        .assert_success()
    }

    /// Returns the patched config, or `None` if `talosctl` rejects the patch or the result.
    fn apply_patch(&self, config: &str, patch: &str) -> Option<Vec<Value>> {
        self.write_file("config", config);
        self.write_file("patch", patch);
        let patched_config = Some(self.run("machineconfig patch config -p @patch"))
            .filter(|output| output.status == 0)?
            .stdout;
        self.write_file("config", &patched_config);
        (self.run("validate -m cloud -c config").status == 0)
            .then(|| self.normalize_config(&patched_config))
    }

    /// Returns `config` as `talosctl` serialises it, which omits empty fields.
    fn normalize_config(&self, config: &str) -> Vec<Value> {
        self.write_file("config", config);
        parse_documents(
            &self
                .run("machineconfig patch config -p @nothing")
                .assert_success(),
        )
    }

    fn build_capyard_config(
        &self,
        kind: &str,
        contract: VersionContract,
        mut spec: TalosConfigSpec,
    ) -> Result<String, String> {
        let bundle =
            parse_documents(&std::fs::read_to_string(self.1.0.path().join("secrets")).unwrap())
                .remove(0);
        let inputs = ConfigInputs {
            cluster_name: "lab".into(),
            endpoint: Endpoint::new("api.lab.example", 443).unwrap(),
            network: Default::default(),
            kubernetes_version: KubernetesVersion::new(1, 31, 8),
            contract,
            bundle: serde_json::from_value(bundle).unwrap(),
            machine_name: "machine".into(),
            infrastructure_name: "server".into(),
        };
        spec.generate_type = kind.into();
        MachineConfig::build(&spec, &inputs)
            .map(|config| config.to_yaml())
            .map_err(|error| format!("{error:?}"))
    }
}

fn parse_documents(text: &str) -> Vec<Value> {
    parse_values(&Source::new("", text)).unwrap()
}

#[test]
fn generated_configs_match_talosctl_for_each_contract() {
    let oracle = Oracle::new();
    for contract in (7..=12).map(|minor| VersionContract(1, minor)) {
        for kind in ["controlplane", "worker"] {
            let actual = oracle
                .build_capyard_config(kind, contract, TalosConfigSpec::default())
                .unwrap();
            assert_eq!(
                parse_documents(&actual),
                parse_documents(&oracle.generate_config(kind, contract)),
                "{kind} {contract}"
            );
        }
    }
}

#[test]
fn contract_v1_13_differs_from_v1_12_only_in_machine_network() {
    let oracle = Oracle::new();
    let mut expected_documents =
        parse_documents(&oracle.generate_config("worker", VersionContract(1, 12)));
    expected_documents[0]["machine"]
        .as_object_mut()
        .unwrap()
        .remove("network");
    assert_eq!(
        parse_documents(
            &oracle
                .build_capyard_config("worker", VersionContract(1, 13), TalosConfigSpec::default())
                .unwrap()
        ),
        expected_documents
    );
}

#[test]
fn hostname_is_valid_for_each_contract() {
    let oracle = Oracle::new();
    for (minor, source, name) in [
        (7, "MachineName", "machine"),
        (11, "InfrastructureName", "server"),
        (12, "MachineName", "machine"),
        (13, "MachineName", "machine"),
    ] {
        let mut spec = TalosConfigSpec::default();
        spec.hostname.source = source.into();
        let actual = oracle
            .build_capyard_config("worker", VersionContract(1, minor), spec)
            .unwrap();
        assert!(
            actual.contains(&format!("hostname: {name}\n"))
                && oracle.apply_patch(&actual, "machine: {}").is_some(),
            "{minor}"
        );
    }
}

/// One case on each line. ` => ` separates consecutive patches.
const PATCHES: &str = include_str!("talos-patches.txt");

#[test]
fn patch_results_and_rejections_match_talosctl() {
    let oracle = Oracle::new();
    let mut differences = Vec::new();
    let mut rejection_count = 0;
    let cases = Vec::from_iter(
        PATCHES
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#')),
    );
    for (kind, contract) in [
        ("controlplane", VersionContract(1, 12)),
        ("worker", VersionContract(1, 10)),
    ] {
        let base = oracle.generate_config(kind, contract);
        for case in &cases {
            let patches =
                Vec::from_iter(case.split(" => ").map(|patch| patch.replace("\\n", "\n")));
            let apply_patch = |config: Vec<Value>, patch: &String| {
                oracle.apply_patch(&capyard_manifest::to_yaml_stream(&config), patch)
            };
            let expected = patches.iter().try_fold(parse_documents(&base), apply_patch);
            let actual = oracle.build_capyard_config(
                kind,
                contract,
                TalosConfigSpec {
                    strategic_patches: patches,
                    ..TalosConfigSpec::default()
                },
            );
            rejection_count += usize::from(expected.is_none());
            match (actual.map(|text| oracle.normalize_config(&text)), expected) {
                (Ok(actual), Some(expected)) if actual != expected => differences.push(format!(
                    "{kind} {case}: {}",
                    json_patch::diff(&expected.into(), &actual.into())
                )),
                (Ok(_), None) => {
                    differences.push(format!("{kind} {case}: only talosctl rejects it"))
                }
                (Err(error), Some(_)) => {
                    differences.push(format!("{kind} {case}: only capyard rejects it: {error}"))
                }
                _ => {}
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(
        (cases.len() / 2..cases.len() * 3 / 2).contains(&rejection_count),
        "{rejection_count} rejections"
    );
}
