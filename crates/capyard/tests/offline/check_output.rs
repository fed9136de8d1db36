//! The output formats of `check`.

use insta::assert_snapshot;

use crate::{DEMO, TestDirectory, apply_edits};

#[test]
fn output_omits_secrets_and_escape_sequences() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata:\n  a: hunter2\n  a: hunter2\n  b: ${PASSWORD}\n---\nc: hunter2\n";
    let cluster = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {name: \"\\e[2J\"}\nspec: {\"\\e[31m\": 1}\n";
    let directory = TestDirectory::with_files(&[
        ("a.yaml", secret),
        ("b.yaml", cluster),
        ("env", "PASSWORD=hunter2!\nA=hunter2 b\n"),
    ]);
    for format in ["human", "json", "sarif"] {
        let output = directory
            .run(&format!(
                "check -f a.yaml b.yaml --env-file env --format {format}"
            ))
            .to_string();
        assert!(
            output.contains("is not base64")
                && !output.contains("hunter2")
                && !output.contains('\u{1b}'),
            "{output}"
        );
    }
}

#[test]
fn sarif_includes_related_location_and_long_help() {
    let directory = TestDirectory::with_files(&[(
        "my files/a.yaml",
        apply_edits(DEMO, &[("10.96.0.0/16", "10.0.0.0/8")]),
    )]);
    assert_snapshot!(
        directory
            .run("check -f . --format sarif")
            .stdout
            .replace(env!("CARGO_PKG_VERSION"), "VERSION")
    );
}
