//! Renders a CK8sConfig as cloud-config, with the same file paths as upstream.
//!
//! Values are written to files that the scripts read, and are never interpolated into a command.
//! The result is a Jinja template, so no script may contain `{{`, `{%` or `{#`.

use capyard_controller_util::bootstrap::cloud_config::{
    SUCCESS_SENTINEL_PATH, serialize_cloud_config,
};
use capyard_controller_util::bootstrap::jinja::to_template_yaml;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_manifest::parse_values;
use capyard_runtime::ReconcileError;
use serde_json::{Value, json};

use crate::api::{CK8sConfigSpec, Scheme};
use crate::client::get_k8sd_port;
use crate::snap::Source;

/// The cloud-config sections that `additionalUserData` cannot set.
pub(crate) const RESERVED_SECTIONS: [&str; 3] = ["bootcmd", "runcmd", "write_files"];

pub(super) struct CloudConfigInput<'a> {
    /// The spec, with each file's `contentFrom` resolved into `content`.
    pub spec: &'a CK8sConfigSpec,
    pub source: Source,
    pub node_token: String,
    pub join_mode: JoinMode,
    /// The config that is passed to `k8s bootstrap` or `k8s join-cluster` with `--file`.
    pub snap_config: Value,
    pub is_control_plane: bool,
}

/// Whether the machine initializes the cluster or joins it.
pub(super) enum JoinMode {
    Bootstrap {
        cluster_token: String,
    },
    Join {
        join_token: String,
        /// Whether the machine disables k8sd's version check for later joins.
        disables_version_check: bool,
    },
}

/// An embedded shell script.
struct Script {
    name: &'static str,
    content: &'static str,
    /// Whether this machine runs the script.
    is_enabled: bool,
}

macro_rules! script {
    ($name:literal, $is_enabled:expr) => {
        Script {
            name: $name,
            content: include_str!(concat!("scripts/", $name, ".sh")),
            is_enabled: $is_enabled,
        }
    };
}

pub(super) fn render_cloud_config(input: &CloudConfigInput) -> Result<String, ReconcileError> {
    let spec = input.spec;
    let needs_initialization = matches!(input.join_mode, JoinMode::Bootstrap { .. });
    let disables_version_check = matches!(
        input.join_mode,
        JoinMode::Join {
            disables_version_check: true,
            ..
        }
    );
    let early_scripts = [
        script!(
            "configure-proxy",
            [&spec.http_proxy, &spec.https_proxy, &spec.no_proxy]
                .iter()
                .any(|value| !value.is_empty())
        ),
        script!(
            "configure-snapstore-proxy",
            !spec.snapstore_proxy_domain.is_empty() && !spec.snapstore_proxy_id.is_empty()
        ),
    ];
    let main_scripts = [
        script!("install", !spec.air_gapped),
        script!("disable-host-services", true),
        script!("bootstrap", needs_initialization),
        script!("join-cluster", !needs_initialization),
        script!("wait-apiserver-ready", input.is_control_plane),
        script!("configure-auth-token", needs_initialization),
        script!("configure-node-token", true),
        script!("disable-version-check", disables_version_check),
        // The snap's containerd is not running until the machine has bootstrapped or joined.
        script!("load-images", true),
        script!("deploy-manifests", needs_initialization),
    ];
    let build_path = |name: &str| format!("/capi/scripts/{name}.sh");
    let build_commands = |scripts: &[Script]| -> Vec<String> {
        let enabled_scripts = scripts.iter().filter(|script| script.is_enabled);
        enabled_scripts
            .map(|script| format!("{} || exit", build_path(script.name)))
            .collect()
    };
    // cloud-init runs all commands as one script, which by default continues after a failure.
    let write_sentinel =
        format!("mkdir -p /run/cluster-api && echo success > {SUCCESS_SENTINEL_PATH} || exit");
    let runcmd = [
        vec!["set -e".into()],
        build_commands(&early_scripts),
        spec.pre_run_commands.clone(),
        build_commands(&main_scripts),
        vec![write_sentinel],
        spec.post_run_commands.clone(),
    ];

    // Always write the install script, because the user's commands may call it.
    let scripts = early_scripts
        .iter()
        .chain(&main_scripts)
        .filter(|script| script.is_enabled || script.name == "install")
        .map(|script| build_root_file(&build_path(script.name), script.content, "0500"));
    let settings = build_setting_files(input)
        .into_iter()
        .map(|(name, content)| build_root_file(&format!("/capi/etc/{name}"), &content, "0400"));
    let files = scripts
        .chain(settings)
        .chain(spec.files.iter().map(|file| json!(file)));

    let mut config = json!({ "bootcmd": spec.boot_commands, "write_files": Value::from_iter(files), "runcmd": runcmd.concat() });
    for (name, text) in spec
        .additional_user_data
        .iter()
        .filter(|(name, _)| !RESERVED_SECTIONS.contains(&name.as_str()))
    {
        config[name] = parse_section(text).ok_or_else(|| {
            ReconcileError::blocked(
                INVALID_VALUE,
                format!("additionalUserData.{name} is not YAML"),
                "set the value to the YAML content of that cloud-config section",
            )
        })?;
    }
    Ok(serialize_cloud_config(config))
}

fn build_root_file(path: &str, content: &str, mode: &str) -> Value {
    json!({ "path": path, "content": content, "owner": "root:root", "permissions": mode })
}

/// Parses one value of `additionalUserData`. Returns `None` for invalid or multi-document YAML.
pub(crate) fn parse_section(text: &str) -> Option<Value> {
    let mut documents = parse_values(&capyard_findings::Source::new("", text)).ok()?;
    (documents.len() <= 1).then(|| documents.pop().unwrap_or_default())
}

/// Returns the name and content of each file in `/capi/etc`.
fn build_setting_files(
    CloudConfigInput {
        spec,
        source,
        node_token,
        join_mode,
        snap_config,
        ..
    }: &CloudConfigInput,
) -> Vec<(String, String)> {
    let host = &spec.control_plane.microcluster_address;
    let host = if host.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{host}]")
    } else {
        host.clone()
    };
    let required_files = [
        ("config.yaml", to_template_yaml(snap_config)),
        ("node-name", spec.node_name.clone()),
        (
            "microcluster-address",
            format!("{host}:{}", get_k8sd_port(spec)),
        ),
        ("node-token", node_token.clone()),
        match join_mode {
            JoinMode::Bootstrap { cluster_token } => ("token", cluster_token.clone()),
            JoinMode::Join { join_token, .. } => ("join-token", join_token.clone()),
        },
    ];
    let scheme = if spec.snapstore_proxy_scheme == Some(Scheme::Https) {
        "https"
    } else {
        "http"
    };
    let optional_files = [
        (
            "containerd-base-dir",
            snap_config["containerd-base-dir"]
                .as_str()
                .unwrap_or_default(),
        ),
        ("http-proxy", &spec.http_proxy),
        ("https-proxy", &spec.https_proxy),
        ("no-proxy", &spec.no_proxy),
        (
            "snapstore-proxy-scheme",
            if spec.snapstore_proxy_domain.is_empty() {
                ""
            } else {
                scheme
            },
        ),
        ("snapstore-proxy-domain", &spec.snapstore_proxy_domain),
        ("snapstore-proxy-id", &spec.snapstore_proxy_id),
    ];
    let present_files = optional_files
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name, value.to_owned()));
    required_files
        .into_iter()
        .chain(present_files)
        .map(|(name, content)| (name.into(), content))
        .chain([(source.file_name(), source.value.clone())])
        .collect()
}
