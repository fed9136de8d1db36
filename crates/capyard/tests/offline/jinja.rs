//! Jinja in a cloud-config: what `check` finds, and how rendering compares with the real
//! cloud-init's.

use capyard_controller_util::bootstrap::cloud_config::serialize_cloud_config;
use capyard_controller_util::bootstrap::jinja::{HEADER, render_template, to_template_yaml};
use capyard_testkit::{CommandOutput, Python};
use serde_json::{Value, json};

use crate::TestDirectory;

/// For each user data in the first argument, prints the rendered text and its YAML value, or null
/// if it is rejected.
const CLOUD_INIT: &str = r#"
import json, sys, yaml
from cloudinit.handlers.jinja_template import render_jinja_payload

def render(user_data):
    try:
        text = render_jinja_payload(user_data, "user-data", json.loads(sys.argv[2]))
        return {"text": text, "config": yaml.safe_load(text)}
    except Exception:
        return None

print(json.dumps([render(user_data) for user_data in json.loads(sys.argv[1])]))
"#;

const CORRUPTED_COMMANDS: [&str; 7] = [
    "echo ${#a[@]}",
    "echo ${#a[@]} lost ${b#}",
    "docker ps --format '{{ .Name }}'",
    "date +{%Y}",
    "echo {{ name }}",
    "echo {{ Values.name }}",
    "echo {{ v1.local-hostname }}",
];

fn build_instance_data() -> Value {
    json!({ "ds": { "meta_data": { "local-hostname": "a.b" } }, "v1": { "local-hostname": "a.b", "region": null } })
}

fn render_with_cloud_init(user_data: &[String]) -> Value {
    let arguments = [json!(user_data), build_instance_data()].map(|argument| argument.to_string());
    CommandOutput::capture(Python::fetch().build_command(CLOUD_INIT).args(arguments)).parse_json()
}

/// Returns the findings for a template of `kind` with `spec`, and a Secret that contains a script.
fn check_template(kind: &str, spec: Value) -> Vec<String> {
    let template = json!({
        "apiVersion": "bootstrap.cluster.x-k8s.io/v1beta2", "kind": kind, "metadata": { "name": "a" },
        "spec": { "template": { "spec": spec } },
    });
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "script" }, "stringData": { "key": "echo ${#a}" },
    });
    TestDirectory::with_files(&[("a.json", format!("{template}\n{secret}"))])
        .list_findings("-f a.json --no-substitute")
}

#[test]
fn check_reports_the_commands_that_cloud_init_corrupts() {
    let rendered_output = render_with_cloud_init(
        &CORRUPTED_COMMANDS.map(|command| serialize_cloud_config(json!({ "runcmd": [command] }))),
    );
    for (index, command) in CORRUPTED_COMMANDS.into_iter().enumerate() {
        assert_ne!(rendered_output[index]["config"]["runcmd"][0], command);
        for (kind, field) in [
            ("KubeadmConfigTemplate", "preKubeadmCommands"),
            ("CK8sConfigTemplate", "preRunCommands"),
        ] {
            let expected = format!("error jinja-invalid spec.template.spec.{field}[1]");
            assert_eq!(
                check_template(kind, json!({ field: ["true", command] })),
                [expected],
                "{command}"
            );
        }
    }
}

#[test]
fn check_covers_files_and_their_secrets() {
    let files = json!([
        { "path": "/a", "content": "{{ .Name }}" },
        { "path": "/b", "content": "{# note #}" },
        { "path": "/c", "content": "{{ .controlPlane.version }}", "contentFormat": "Template" },
        { "path": "/d", "contentFrom": { "secret": { "name": "script", "key": "key" } } },
    ]);
    let expected = [
        "error jinja-invalid spec.template.spec.files[0].content",
        "warning jinja-comment spec.template.spec.files[1].content",
        "error jinja-invalid stringData.key",
    ];
    assert_eq!(
        check_template("KubeadmConfigTemplate", json!({ "files": files })),
        expected
    );
}

#[test]
fn valid_jinja_passes_check_and_survives_yaml_serialisation() {
    let cases = [
        (r#"{{ ds.meta_data["local-hostname"] }}"#, "a.b"),
        (
            r#"echo "x: {{ v1['local-hostname'].split(".")[0] }}""#,
            r#"echo "x: a""#,
        ),
        (
            "echo {% raw %}${#a[@]} {{ .Name }}{% endraw %}",
            "echo ${#a[@]} {{ .Name }}",
        ),
        (
            "{% raw %}${#a}{% endraw %}\nb\n{% raw %}{{ c }}{% endraw %}\n",
            "${#a}\nb\n{{ c }}\n",
        ),
        ("echo {% if v1.region %}a{% else %}b{% endif %}", "echo b"),
        ("{% set zone = 'z' %}", ""),
        ("echo {{ zone }} {{ absent | default('d') }}", "echo z d"),
        ("a{% raw %}", "a"),
        (r#"{{ index . "a" }}: '"#, r#"{{ index . "a" }}: '"#),
        ("b{% endraw %}", "b"),
    ];
    let commands = cases.map(|(command, _)| command);
    assert_eq!(
        check_template(
            "KubeadmConfigTemplate",
            json!({ "preKubeadmCommands": commands })
        ),
        [""; 0]
    );

    let nested_file = to_template_yaml(&json!({ "name": commands[0] }));
    let user_data = serialize_cloud_config(
        json!({ "runcmd": commands, "write_files": [{ "content": nested_file }] }),
    );
    let config = &render_with_cloud_init(std::slice::from_ref(&user_data))[0]["config"];
    assert_eq!(
        config["runcmd"],
        json!(cases.map(|(_, expected)| expected)),
        "{user_data}"
    );
    assert_eq!(
        config["write_files"][0]["content"]
            .as_str()
            .unwrap()
            .replace(['"', '\''], ""),
        "name: a.b\n"
    );
}

#[test]
fn rendering_matches_cloud_init() {
    let templates = [
        "a: {{ ds.meta_data.local_hostname }} {{ v1['local-hostname'] }} {{ local_hostname | upper }}\n",
        "{% for part in v1.local_hostname.split('.') %}\n- {{ loop.index }}{{ part }}\n{% endfor %}\n- c\n",
        "a: b{% raw %}{{ b }}{% endraw %}\n  c {# dropped #}\n  d\n",
        "a: {{ v1.region }} {{ 1 == 1 }} {{ v1.absent | default('b') }} {{ 7 // 2 }} {{ '%02d' | format(1) }}\n",
        "a: b  {{- 'c' -}}  d {% if absent %}e{% endif %}{% if local_hostname.startswith('a') %}f{% endif %}g\n",
        "a: ${#b[@]} lost ${c#} d\n",
        "a: ${#b[@]}\n",
        "a: {{ .Name }}\n",
        "a: {{ absent.field }}\n",
    ];
    let expected = render_with_cloud_init(&templates.map(|template| format!("{HEADER}{template}")));
    for (index, template) in templates.into_iter().enumerate() {
        let actual = render_template(template, &build_instance_data());
        assert_eq!(
            actual.as_deref().ok(),
            expected[index]["text"].as_str(),
            "{template}"
        );
    }
}
