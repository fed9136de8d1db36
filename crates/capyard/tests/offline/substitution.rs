//! Variable substitution in manifests, and the ways to disable it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_findings::Source;
use capyard_manifest::{InputOrigin, LoadedManifests, Variables};
use capyard_testkit::CommandOutput;
use serde_json::{Value, json};

use crate::TestDirectory;

const DISABLED: &str = "annotations: {capyard.io/substitute: disabled}";

fn read_objects(manifest: &str, env_file: &str) -> Vec<Value> {
    let mut variables = Variables::default();
    assert_eq!(variables.load_env_file(&Source::new("env", env_file)), []);
    let mut loaded_manifests = LoadedManifests::new(Some(variables), "default");
    loaded_manifests.add_source(Ok(Source::new("a.yaml", manifest)), InputOrigin::Explicit);
    assert_eq!(loaded_manifests.collect_findings(Vec::new()), []);
    loaded_manifests
        .documents
        .into_iter()
        .map(|document| document.value)
        .collect()
}

fn build_config_map(metadata: &str, value: &str) -> String {
    format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a, {metadata}}}\ndata:\n  key: {value}\n"
    )
}

fn build_secret(body: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: a}}\n{body}\n")
}

fn check_manifest(manifest: &str, flags: &str) -> Vec<String> {
    TestDirectory::with_files(&[("a.yaml", manifest), ("env", "HOME=/root")])
        .list_findings(&format!("-f a.yaml {flags}"))
}

#[test]
fn shell_variables_are_not_read_from_the_environment() {
    for reference in [
        "${HOME}",
        "${USER}",
        "${PATH%%:*}",
        "${HOME:-/root}",
        "${UNSET:=${HOME}}",
        "${XDG_DATA_HOME}",
    ] {
        let directory = TestDirectory::with_files(&[("a.yaml", build_config_map("", reference))]);
        let mut command = directory.build_command("check -f a.yaml --format json");
        let report = CommandOutput::capture(
            command.envs(["USER", "PATH", "XDG_DATA_HOME"].map(|name| (name, "/operator"))),
        )
        .parse_json();
        assert_eq!(
            report["findings"][0]["code"], "shell-variable",
            "{reference}"
        );
        let help = report["findings"][0]["help"].as_str().unwrap();
        for switch in [
            "--no-substitute",
            "capyard.io/substitute: disabled",
            "# capyard: no-substitute",
        ] {
            assert!(help.contains(switch), "{help}");
        }
    }
}

#[test]
fn shell_variables_are_read_from_env_file() {
    assert_eq!(
        check_manifest(&build_config_map("", "${HOME}"), "--env-file env"),
        [""; 0]
    );
}

#[test]
fn double_dollars_are_kept() {
    let manifest = build_secret("stringData:\n  inline: pa$$w0rd\n  variable: ${PASSWORD}");
    let expected = json!({ "inline": "pa$$w0rd", "variable": "pa$$w0rd" });
    assert_eq!(
        read_objects(&manifest, "PASSWORD=pa$$w0rd")[0]["stringData"],
        expected
    );
}

#[test]
fn clusterctl_escape_gets_a_warning_only_in_a_template() {
    assert_eq!(
        check_manifest(&build_config_map("", "echo $$(id) ${CLUSTER_NAME}"), ""),
        ["warning double-dollar -"]
    );
    assert_eq!(
        check_manifest(&build_config_map("", "echo $$(id)"), ""),
        [""; 0]
    );
}

#[test]
fn secret_values_are_not_interpreted_as_yaml() {
    let body =
        "stringData:\n  plain: ${A}\n  double: \"${A}\"\n  single: '${A}'\n  block: |-\n    ${A}";
    for password in [
        r"a\tb", "a #b", "&a b", "a\"b", "0123", "null", "é: [", "a''b",
    ] {
        let env_file = format!("A=\"{}\"", password.replace('"', "\\\""));
        let objects = read_objects(
            &format!("{}---\n{}", build_config_map("", "a"), build_secret(body)),
            &env_file,
        );
        let expected =
            json!({ "plain": password, "double": password, "single": password, "block": password });
        assert_eq!(objects[1]["stringData"], expected);
    }
}

#[test]
fn annotation_disables_substitution_for_one_object() {
    let objects = [
        ("", "${A}"),
        (DISABLED, "|-\n    ${A} $${A} ${HOME} ${1}"),
        ("", "${A}"),
    ];
    let objects = objects.map(|(metadata, value)| build_config_map(metadata, value));
    let items = objects
        .each_ref()
        .map(|object| format!("- {}\n", object.trim_end().replace('\n', "\n  ")));
    let stream = objects.join("---\n");
    for manifest in [
        &stream,
        &stream.replace('\n', "\r\n"),
        &format!("kind: List\nitems:\n{}", items.concat()),
    ] {
        let values = Vec::from_iter(
            read_objects(manifest, "A=a")
                .into_iter()
                .map(|object| object["data"]["key"].clone()),
        );
        assert_eq!(values, ["a", "${A} $${A} ${HOME} ${1}", "a"], "{manifest}");
    }
}

#[test]
fn syntax_error_in_an_annotated_object_is_the_only_finding() {
    assert_eq!(
        check_manifest(&build_config_map(DISABLED, "${HOME}: a"), ""),
        ["error yaml-syntax -"]
    );
}

#[test]
fn comment_disables_substitution_for_one_file() {
    let manifest = build_config_map("", "${UNSET}");
    let literal = format!("# capyard: no-substitute\n---\n{manifest}");
    assert_eq!(read_objects(&literal, "")[0]["data"]["key"], "${UNSET}");
    let directory = TestDirectory::with_files(&[
        ("a.yaml", literal),
        ("b.yaml", manifest.replace("name: a", "name: b")),
    ]);
    let report = directory.run("check -f . --format json").parse_json();
    assert_eq!(report["findings"].as_array().unwrap().len(), 1);
    assert_eq!(report["findings"][0]["file"], "./b.yaml");
}

#[test]
fn misspelt_directives_are_errors() {
    let annotated_manifest =
        build_config_map(&DISABLED.replace("disabled", "'off'"), "${CLUSTER_NAME}");
    assert_eq!(
        check_manifest(&annotated_manifest, ""),
        ["error invalid-value -"]
    );
    let commented_manifest = format!(
        "# capyard: nosubstitute\n{}",
        build_config_map("", "${CLUSTER_NAME}")
    );
    assert_eq!(
        check_manifest(&commented_manifest, ""),
        ["error variable-syntax -"]
    );
}

#[test]
fn unsubstituted_provider_credentials_are_errors() {
    for (example, keys) in [
        ("hetzner-talos", &["token"][..]),
        ("maas-ck8s", &["MAAS_ENDPOINT", "MAAS_API_KEY"]),
        ("metal3-hosts", &["username", "password"]),
    ] {
        let manifest = std::fs::read_to_string(
            crate::get_repository_root().join(format!("examples/{example}.yaml")),
        )
        .unwrap();
        let expected = keys
            .iter()
            .map(|key| format!("error unsubstituted-credential stringData.{key}"));
        assert_eq!(
            check_manifest(&manifest, "--no-substitute"),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn credential_rule_distinguishes_placeholders_from_literal_text() {
    let encoded_data = format!("data: {{key: {}}}", BASE64_STANDARD.encode("${TOKEN}\n"));
    for (body, flags, is_error) in [
        (encoded_data.as_str(), "", true),
        ("stringData: {key: $HCLOUD_TOKEN}", "", true),
        (
            "stringData: {key: '${KEY}:${SECRET}'}",
            "--no-substitute",
            true,
        ),
        (
            r#"stringData: {key: "auth:\n  password: ${OS_PASSWORD}"}"#,
            "--no-substitute",
            true,
        ),
        ("stringData: {key: 'pa$${SS}word'}", "", false),
        (
            r##"stringData: {key: "#!/bin/sh\ntoken=${TOKEN}"}"##,
            "--no-substitute",
            false,
        ),
        (
            "type: addons.cluster.x-k8s.io/resource-set\nstringData: {key: 'token: ${TOKEN}'}",
            "--no-substitute",
            false,
        ),
    ] {
        let findings = check_manifest(&build_secret(body), flags);
        assert_eq!(
            findings.concat().contains("error unsubstituted-credential"),
            is_error,
            "{body}: {findings:?}"
        );
    }
}

#[test]
fn unsubstituted_user_password_is_an_error() {
    let users = "  kubeadmConfigSpec:\n    users: [{name: a, passwd: '${HASH}'}]";
    assert_eq!(
        check_manifest(
            &crate::apply_edits(crate::DEMO, &[("  kubeadmConfigSpec:", users)]),
            "--no-substitute"
        ),
        ["error unsubstituted-credential spec.kubeadmConfigSpec.users[0].passwd"]
    );
}
