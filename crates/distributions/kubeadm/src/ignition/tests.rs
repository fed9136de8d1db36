//! Unit tests of the generated Ignition config, and of the transpiler of `additionalConfig`.

use capyard_findings::Source;
use capyard_manifest::{parse_values, to_yaml};
use serde_json::{from_value, json};

use super::*;

const KUBEADM: KubeadmInvocation = KubeadmInvocation {
    subcommand: "join",
    config_file: "kind: JoinConfiguration\n",
    failure_script: "exit \"$1\"\n",
    token_id: None,
};

fn parse_spec(yaml: &str) -> KubeadmConfigSpec {
    from_value(parse_values(&Source::new("", yaml)).unwrap().remove(0)).unwrap()
}

fn build_spec(additional_config: &str, is_strict: bool) -> KubeadmConfigSpec {
    let settings = json!({ "additionalConfig": additional_config, "strict": is_strict });
    from_value(json!({ "ignition": { "containerLinuxConfig": settings } })).unwrap()
}

fn render_value(spec: &KubeadmConfigSpec) -> Value {
    ensure_valid_spec(spec).unwrap();
    serde_json::from_str(&render_config(spec, &KUBEADM).unwrap()).unwrap()
}

fn read_file(config: &Value, expected_path: &str) -> String {
    decode_files(config)
        .find(|(path, _)| *path == expected_path)
        .unwrap()
        .1
}

fn format_findings(spec: &KubeadmConfigSpec) -> String {
    let format_finding = |finding: &Finding| {
        format!(
            "  {:?}{} {} {}: {}; {}\n",
            finding.severity,
            if finding.is_refused { " (refused)" } else { "" },
            finding.code.name(),
            finding.path.as_ref().unwrap(),
            finding.message,
            finding.help.as_ref().unwrap()
        )
    };
    validate_spec(spec).iter().map(format_finding).collect()
}

/// Formats each `additionalConfig` in `configs`, followed by its findings.
fn format_config_findings(configs: &[&str], is_strict: bool) -> String {
    let format_config = |config: &&str| {
        format!(
            "{config}\n{}",
            format_findings(&build_spec(config, is_strict))
        )
    };
    configs
        .iter()
        .map(format_config)
        .collect::<String>()
        .replace(" ignition.containerLinuxConfig.additionalConfig", "")
}

#[test]
fn transpiles_every_section() {
    let spec = build_spec(include_str!("every-section.yaml"), true);
    insta::assert_snapshot!(to_yaml(&render_value(&spec)));
}

#[test]
fn reports_invalid_additional_configs() {
    let configs = [
        "storage: [",
        "text",
        "version: 1",
        "variant: flatcar\nversion: 1.0.0",
        "storage: {}\nstorage: {}",
        "storage: {files: [{path: /a, mode: '0644', append: 1, contents: {inline: !!binary '*'}}]}",
        "storage:\n  files:\n    - path: /a\n    - mode: 10000\n      path: relative",
        "storage: {files: [{path: /a, append: true, overwrite: true, user: {id: 0, name: root}, contents: {local: a}}]}",
        "storage: {files: [{path: /a, contents: {inline: a, remote: {url: 'ftp://user:secret@a', compression: xz}}}]}",
        "ignition: {config: {replace: {source: 'data:,a b', verification: {hash: {function: md5, sum: a}}}}}",
        "storage: {disks: [{partitions: [{number: 1, size: 1KiB}, {number: 1, type_guid: linux}]}]}",
        "storage: {raid: [{level: raid0, spares: 1, devices: [sda]}, {level: raid7}]}",
        "storage: {filesystems: [{name: a}, {name: b, path: /b, mount: {device: /dev/b, format: vfat, label: twelve-bytes}}]}",
        "systemd: {units: [{name: a, dropins: [{name: a.cfg, contents: \"[Unit]\\nAfter\"}]}]}",
        "networkd: {units: [{name: a.service, contents: '[Match] a'}]}",
        "passwd: {users: [{name: a, uid: 0, create: {}}]}",
        "update: {server: \"a\\nb\"}\nlocksmith: {reboot_strategy: never, window_start: '25:00'}",
        "etcd: {}\nflannel: {}",
        "passwd: {groups: [{name: a, gid: -1}]}",
        "ignition: {config: {append: [{source: 'data:,[a]'}, {source: 'data:,a=b'}]}}",
    ];
    insta::assert_snapshot!(format_config_findings(&configs, false));
}

const CONFIGS_WITH_WARNINGS: [&str; 9] = [
    "# no document",
    "storage: {fils: []}",
    "storage: {files: [{path: /a}]}",
    "storage: {links: [{path: /a, filesystem: oem}]}",
    "storage: {filesystems: [{name: root, path: /a}]}",
    "storage: {disks: [{device: /dev/a, partitions: [{label: 'a:b'}]}]}",
    "systemd: {units: [{name: a.service, enabled: true, contents: \"[Service]\\nType=oneshot\"}]}",
    "passwd: {users: [{name: a, create: {uid: 1}}]}",
    "update: {group: nightly}",
];

#[test]
fn warnings_do_not_block_without_strict() {
    for config in CONFIGS_WITH_WARNINGS {
        assert_eq!(
            ensure_valid_spec(&build_spec(config, false)),
            Ok(()),
            "{config}"
        );
    }
}

#[test]
fn strict_turns_warnings_into_errors() {
    insta::assert_snapshot!(format_config_findings(&CONFIGS_WITH_WARNINGS, true));
}

#[test]
fn blocker_names_field_and_line() {
    let error =
        ensure_valid_spec(&build_spec("storage:\n  links:\n    - path: a", false)).unwrap_err();
    let expected = "spec.ignition.containerLinuxConfig.additionalConfig: `storage.links[0].path` is not an absolute path, in line 3 of additionalConfig";
    assert!(
        matches!(&error, ReconcileError::Blocked(blocker) if blocker.cause == expected),
        "{error}"
    );
}

#[test]
fn unsupported_section_blocks() {
    let error = ensure_valid_spec(&build_spec("etcd: {}", false)).unwrap_err();
    assert!(matches!(error, ReconcileError::Blocked(blocker) if blocker.code == UNSUPPORTED));
}

#[test]
fn reports_fields_that_ignition_cannot_apply() {
    let spec = parse_spec(
        r#"
bootCommands: [a]
files: [{path: a, permissions: rw, encoding: gzip}, {path: /b, encoding: base64, content: "*"}]
users: [{name: "a,*", inactive: true}]
diskSetup:
  partitions: [{device: sdb, tableType: mbr, diskLayout: [{percentage: 50}]}]
  filesystems: [{device: /dev/sdb, filesystem: ntfs, replaceFS: ext4, partition: auto}]
mounts: [[data], [data, /data, "ro\n[Service]"]]
ntp: {servers: ["a\nb"]}"#,
    );
    insta::assert_snapshot!(format_findings(&spec));
}

#[test]
fn warns_about_deferred_file() {
    let findings = format_findings(&parse_spec("files: [{path: /a, content: a, defer: true}]"));
    assert!(
        findings.contains("Ignition cannot defer a file"),
        "{findings}"
    );
}

#[test]
fn preserves_special_characters_in_files_and_commands() {
    let text = "100% $HOME {{ a }} \"b\": 'c' #d?e+f\\ é\n";
    let spec = from_value(
        json!({ "files": [{ "path": "/a", "content": text }], "preKubeadmCommands": [text] }),
    );
    let config = render_value(&spec.unwrap());
    assert_eq!(read_file(&config, "/a"), text);
    assert!(read_file(&config, "/etc/kubeadm.sh").contains(text));
}

#[test]
fn decodes_base64_content_exactly() {
    let config = render_value(&parse_spec(
        "files: [{path: /a, encoding: base64, content: /wA=}]",
    ));
    assert_eq!(
        config["storage"]["files"][0]["contents"]["source"],
        "data:,%FF%00"
    );
}

#[test]
fn invalid_base64_content_blocks() {
    let spec = parse_spec("files: [{path: /a, encoding: base64, content: '*'}]");
    assert!(matches!(
        render_config(&spec, &KUBEADM),
        Err(ReconcileError::Blocked(_))
    ));
}

#[test]
fn escapes_mount_point_for_systemd() {
    let config = render_value(&parse_spec("mounts: [[data, /var/lib/a-b/100%/]]"));
    let unit = &config["systemd"]["units"][1];
    assert_eq!(unit["name"], r"var-lib-a\x2db-100\x25.mount");
    assert!(
        unit["contents"]
            .as_str()
            .unwrap()
            .contains("What=LABEL=data\nWhere=/var/lib/a-b/100%%/\n")
    );
}

#[test]
fn false_disables_ntp_and_partitioning() {
    let config = render_value(&parse_spec(
        "{ntp: {enabled: false, servers: [a]}, diskSetup: {partitions: [{device: /dev/a, layout: false}]}}",
    ));
    assert!(!config.to_string().contains("ntp"));
    assert_eq!(config["storage"]["disks"], json!([{ "device": "/dev/a" }]));
}
