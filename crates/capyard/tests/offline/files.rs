//! Manifest input: encodings, serialisation formats and directories.

use std::fs::File;

use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_testkit::CommandOutput;
use serde_json::{Value, json};

use crate::{DEMO, TEMPLATE, TestDirectory, apply_edits};

const HIGHLY_AVAILABLE: &str = include_str!("../../../../examples/highly-available.yaml");

fn build_encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let values = parse_values(&Source::new("", text)).unwrap();
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": values });
    let crlf = text.replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{crlf}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    vec![
        ("CRLF", crlf.clone().into()),
        (
            "a byte order mark on each document",
            format!("\u{feff}{}", text.replace("---\n", "---\n\u{feff}")).into(),
        ),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        (
            "empty documents",
            format!(
                "%YAML 1.1\n---\n{}...\n---",
                text.replace("---\n", "--- # é\n# none\n---\n\n")
            )
            .into(),
        ),
        ("no last line break", text.trim_end().into()),
        (
            "nulls",
            text.replace(
                "\nmetadata:\n",
                "\nstatus: {}\nmetadata:\n  creationTimestamp: null\n  annotations:\n",
            )
            .into(),
        ),
        ("a List", capyard_manifest::to_yaml(&list).into()),
        (
            "JSON with tabs",
            format!("{list:#}")
                .replace("  ", "\t")
                .replace('/', "\\/")
                .into(),
        ),
        (
            "concatenated JSON values",
            values
                .iter()
                .map(Value::to_string)
                .collect::<String>()
                .into(),
        ),
    ]
}

#[test]
fn findings_are_independent_of_encoding() {
    let template = apply_edits(
        TEMPLATE,
        &[(r#"${POD_CIDRS:=["192.168.0.0/17"]}"#, "[192.168.0.0/17]")],
    );
    let template = template
        .replace("${CONTROL_PLANE_MACHINE_COUNT:=1}", "1")
        .replace("${WORKER_MACHINE_COUNT:=1}", "1");
    for valid_manifest in [DEMO, HIGHLY_AVAILABLE, &template] {
        let invalid_manifest = apply_edits(
            valid_manifest,
            &[(
                "  kubeadmConfigSpec:",
                "  kubeadmConfigSpec:\n    verbosity: no",
            )],
        );
        for (text, expected) in [
            (valid_manifest, vec![]),
            (
                &invalid_manifest,
                vec!["error wrong-type spec.kubeadmConfigSpec.verbosity"],
            ),
        ] {
            for (encoding, bytes) in build_encodings(text) {
                let directory = TestDirectory::with_files(&[("a.yaml", bytes)]);
                assert_eq!(directory.list_findings("-f a.yaml"), expected, "{encoding}");
                let mut piped_command = directory.build_command("check -f -");
                let output = CommandOutput::capture(
                    piped_command.stdin(File::open(directory.0.path().join("a.yaml")).unwrap()),
                )
                .stdout;
                assert!(output.contains(" in 6 objects"), "{encoding}: {output}");
            }
        }
    }
}

/// A GitOps repository with one Cluster manifest, a SOPS Secret, other files and a symlink loop.
fn create_gitops_directory() -> TestDirectory {
    let files = "  kubeadmConfigSpec:\n    files: [{path: /a, contentFrom: {secret: {name: keys, key: a}}}]";
    let directory = TestDirectory::with_files(&[
        (
            "git/clusters/demo.yml",
            apply_edits(DEMO, &[("  kubeadmConfigSpec:", files)]).as_str(),
        ),
        (
            "git/keys.yaml",
            "apiVersion: v1\nkind: Secret\nmetadata: {name: keys}\ndata: {a: 'ENC[x]'}\nsops: {version: 3}",
        ),
        ("git/kustomization.yaml", "patches: [{path: bigger.yaml}]"),
        (
            "git/bigger.yaml",
            "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {name: demo}",
        ),
        ("git/values.yaml", "kind: Settings\nimage: ${UNSET}"),
        ("git/.github/ci.yaml", "a: b: c"),
        ("git/README.md", "a: b: c"),
    ]);
    std::os::unix::fs::symlink("..", directory.0.path().join("git/clusters/loop")).unwrap();
    directory
}

#[test]
fn reads_only_manifests_from_gitops_directory() {
    let directory = create_gitops_directory();
    let expected = [
        "note skipped -",
        "note encrypted metadata.name",
        "note skipped -",
    ];
    assert_eq!(directory.list_findings("-f git git/keys.yaml"), expected);
}

#[test]
fn file_argument_excludes_other_files_in_directory() {
    let directory = create_gitops_directory();
    assert_eq!(
        directory.list_findings("-f git/clusters/demo.yml"),
        ["note secret-missing spec.kubeadmConfigSpec.files[0].contentFrom.secret.name"]
    );
}

#[test]
fn rejects_infinite_input() {
    assert_eq!(
        TestDirectory::with_files(&[("empty", "")]).list_findings("-f /dev/zero"),
        ["error input-too-large -"]
    );
}

#[test]
fn reports_position_of_invalid_utf8() {
    let directory = TestDirectory::with_files(&[("latin.yaml", b"a: 1\n# caf\xe9\n")]);
    assert!(
        directory
            .run("check -f latin.yaml")
            .stdout
            .contains("latin.yaml:2:6")
    );
}

#[test]
fn missing_file_exits_with_status_2() {
    assert_eq!(crate::run_capyard("check -f absent.yaml").status, 2);
}
