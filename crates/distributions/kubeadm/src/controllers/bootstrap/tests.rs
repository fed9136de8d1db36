//! Unit tests of the rendered cloud-config and kubeadm configuration.

use capyard_api::ObjectMeta;
use capyard_findings::Source;
use capyard_manifest::parse_values;
use capyard_pki::Endpoint;
use serde_json::{from_value, json};

use super::*;
use crate::api::{Arg, EncryptionAlgorithm, KubeadmConfigSpec};

fn load_complete_spec() -> KubeadmConfigSpec {
    from_value(
        parse_values(&Source::new("", include_str!("every-field.yaml")))
            .unwrap()
            .remove(0),
    )
    .unwrap()
}

fn render_for_version(
    spec: &KubeadmConfigSpec,
    role: BootstrapRole,
    version: &str,
    is_control_plane: bool,
) -> Result<String, ReconcileError> {
    let network =
        json!({"apiServerPort": 8443, "pods": {"cidrBlocks": ["10.244.0.0/16", "fd00::/56"]}});
    let cluster = Cluster {
        metadata: ObjectMeta::new("default", "prod"),
        spec: from_value(json!({ "clusterNetwork": network })).unwrap(),
        ..Cluster::default()
    };
    let endpoint = Endpoint::new("api.example.com", 443).unwrap();
    kubeadm_file::render_kubeadm_config(
        spec,
        role,
        &RenderContext {
            cluster: &cluster,
            endpoint,
            version: version.parse().unwrap(),
            is_control_plane,
        },
    )
}

/// Applies `change`, checks that v1beta4 accepts the result, and returns v1beta3's error message.
fn get_v1beta3_error(change: fn(&mut KubeadmConfigSpec)) -> String {
    let mut spec = load_complete_spec();
    change(&mut spec);
    assert!(render_for_version(&spec, BootstrapRole::Init, "v1.31.0", true).is_ok());
    render_for_version(&spec, BootstrapRole::Init, "v1.30.9", true)
        .unwrap_err()
        .to_string()
}

#[test]
fn renders_every_field_for_init() {
    let spec = load_complete_spec();
    let kubeadm_file = render_for_version(&spec, BootstrapRole::Init, "v1.34.3", true).unwrap();
    let rendered_config =
        cloud_config::render_cloud_config(&spec, BootstrapRole::Init, &kubeadm_file, None);
    insta::assert_snapshot!(rendered_config);
}

#[test]
fn renders_join_configuration_for_each_node_role() {
    let worker =
        render_for_version(&load_complete_spec(), BootstrapRole::Join, "v1.34.3", false).unwrap();
    let control_plane =
        render_for_version(&load_complete_spec(), BootstrapRole::Join, "v1.34.3", true).unwrap();
    insta::assert_snapshot!(worker + &control_plane);
}

#[test]
fn renders_v1beta3_before_kubernetes_1_31() {
    let init =
        render_for_version(&load_complete_spec(), BootstrapRole::Init, "v1.30.9", true).unwrap();
    let join =
        render_for_version(&load_complete_spec(), BootstrapRole::Join, "v1.30.9", true).unwrap();
    insta::assert_snapshot!(init + &join);
}

#[test]
fn rejects_encryption_algorithm_in_v1beta3() {
    let error = get_v1beta3_error(|spec| {
        spec.cluster_configuration.encryption_algorithm = Some(EncryptionAlgorithm::EcdsaP256)
    });
    assert!(error.ends_with("encryptionAlgorithm"), "{error}");
}

#[test]
fn rejects_etcd_timeout_in_v1beta3() {
    let error =
        get_v1beta3_error(|spec| spec.init_configuration.timeouts.etcd_api_call_seconds = Some(1));
    assert!(error.ends_with("etcdAPICall"), "{error}");
}

#[test]
fn rejects_repeated_flag_in_v1beta3() {
    let error = get_v1beta3_error(|spec| {
        spec.cluster_configuration.scheduler.extra_args = vec![Arg::default(); 2]
    });
    assert!(error.contains("repeated flags"), "{error}");
}

#[test]
fn old_etcd_tag_blocks_init_from_kubernetes_1_36() {
    let error = render_for_version(&load_complete_spec(), BootstrapRole::Init, "v1.36.0", true)
        .unwrap_err();
    assert!(
        matches!(error, ReconcileError::Blocked(blocker) if blocker.code == crate::codes::ETCD_TOO_OLD)
    );
}

/// Renders every field that the ignition format supports. A control-plane machine gets `sa.key`.
fn render_ignition(role: BootstrapRole, is_control_plane: bool, token_id: Option<&str>) -> String {
    let mut spec = load_complete_spec();
    spec.format = Some(Format::Ignition);
    spec.boot_commands.clear();
    for file in &mut spec.files {
        file.defer = None;
    }
    let disk = &mut spec.disk_setup.partitions[0];
    (disk.layout, disk.disk_layout) = (Some(true), Vec::new());
    if is_control_plane {
        let key = json!({ "path": "/etc/kubernetes/pki/sa.key", "owner": "root:root", "permissions": "0600", "content": "key" });
        spec.files.insert(0, from_value(key).unwrap());
    }
    assert_eq!(ignition::validate_spec(&spec), []);
    let kubeadm_file = render_for_version(&spec, role, "v1.35.0", is_control_plane).unwrap();
    render_bootstrap_data(&spec, role, &kubeadm_file, token_id).unwrap()
}

fn read_ignition_file(data: &str, expected_path: &str) -> String {
    let config = serde_json::from_str(data).unwrap();
    ignition::decode_files(&config)
        .find(|(path, _)| *path == expected_path)
        .unwrap()
        .1
}

#[test]
fn renders_every_field_as_ignition() {
    let data = render_ignition(BootstrapRole::Init, true, None);
    insta::assert_snapshot!(capyard_manifest::to_yaml(
        &serde_json::from_str(&data).unwrap()
    ));
}

#[test]
fn renders_ignition_script_for_each_node_role() {
    let scripts = [
        render_ignition(BootstrapRole::Init, true, None),
        render_ignition(BootstrapRole::Join, true, Some("abcdef")),
        render_ignition(BootstrapRole::Join, false, None),
    ]
    .map(|data| read_ignition_file(&data, "/etc/kubeadm.sh"));
    insta::assert_snapshot!(scripts.join("---\n"));
}

#[test]
fn ignition_treats_jinja_tags_as_text() {
    let mut spec = load_complete_spec();
    let name = "{{ a[\"b\"] ~ 'c' }}";
    spec.format = Some(Format::Ignition);
    spec.join_configuration.node_registration.name = Some(name.into());
    let kubeadm_file = render_for_version(&spec, BootstrapRole::Join, "v1.37.0", false).unwrap();
    let documents = parse_values(&Source::new("", kubeadm_file)).unwrap();
    assert_eq!(documents[0]["nodeRegistration"]["name"], name);
}

#[test]
fn simulator_reads_role_and_token_from_ignition() {
    use capyard_simulation::{BootstrapSimulator, NodeRole};
    for (role, is_control_plane, expected_role) in [
        (BootstrapRole::Init, true, NodeRole::Init),
        (BootstrapRole::Join, true, NodeRole::ControlPlane),
        (BootstrapRole::Join, false, NodeRole::Worker),
    ] {
        let data = render_ignition(role, is_control_plane, None);
        let info =
            crate::simulation::KubeadmBootstrapSimulator.parse_bootstrap_data(data.as_bytes());
        assert_eq!(
            (info.role, info.token.as_str()),
            (expected_role, "abcdef.0123456789abcdef")
        );
    }
}
