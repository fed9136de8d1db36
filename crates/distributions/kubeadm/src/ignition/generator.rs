//! Converts the fields of a KubeadmConfig to an Ignition config.
//!
//! The paths and the unit name are upstream's, because users' commands and drop-ins refer to them.

use capyard_controller_util::bootstrap::cloud_config::SUCCESS_SENTINEL_PATH;
use capyard_runtime::ReconcileError;
use serde_json::{Value, json};

use super::constraints::parse_permissions;
use super::entries::{DEFAULT_FILE_MODE, ROOT_FILESYSTEM, build_file_entry, decode_base64};
use crate::api::{Encoding, File, Filesystem, KubeadmConfigSpec, Mount, Partition, User};
use crate::codes::IGNITION_INVALID;

// These are in /etc, because a file that Ignition writes to /run or /tmp is hidden by a tmpfs.
const KUBEADM_CONFIG_PATH: &str = "/etc/kubeadm.yml";
const KUBEADM_SCRIPT_PATH: &str = "/etc/kubeadm.sh";
const FAILURE_SCRIPT_PATH: &str = "/etc/kubeadm-report-failure.sh";

/// How the machine runs kubeadm.
pub(crate) struct KubeadmInvocation<'a> {
    /// `init` or `join`.
    pub subcommand: &'a str,
    /// The content of kubeadm's configuration file.
    pub config_file: &'a str,
    /// The script that runs if kubeadm fails. It receives kubeadm's exit status and `token_id`.
    pub failure_script: &'a str,
    /// The alphanumeric ID of the bootstrap token on whose Secret a failure is reported.
    pub token_id: Option<&'a str>,
}

/// Returns the config without `additionalConfig`. Unset fields are null.
pub(super) fn generate_config(
    spec: &KubeadmConfigSpec,
    kubeadm: &KubeadmInvocation,
) -> Result<Value, ReconcileError> {
    let mut units = vec![build_kubeadm_unit()];
    let mut files: Vec<_> = spec.users.iter().filter_map(build_sudoers_file).collect();
    files.extend(build_sshd_config_file(&spec.users));
    for file in &spec.files {
        files.push(convert_file(file)?);
    }
    files.extend([
        build_file_entry(KUBEADM_SCRIPT_PATH, 0o700, render_script(spec, kubeadm)),
        build_file_entry(KUBEADM_CONFIG_PATH, 0o600, kubeadm.config_file),
        build_file_entry(FAILURE_SCRIPT_PATH, 0o600, kubeadm.failure_script),
    ]);
    if spec.ntp.enabled == Some(true) {
        units.push(json!({ "name": "ntpd.service", "enabled": true }));
        files.extend(build_ntp_config_file(&spec.ntp.servers));
    }
    let disks = &spec.disk_setup;
    units.extend(
        spec.mounts
            .iter()
            .filter_map(|mount| build_mount_unit(mount, &disks.filesystems)),
    );
    Ok(json!({
        "ignition": { "version": "2.3.0" },
        "passwd": { "users": collect_list(spec.users.iter().map(convert_user)) },
        "storage": {
            "disks": collect_list(disks.partitions.iter().map(convert_partition)),
            "filesystems": collect_list(disks.filesystems.iter().map(convert_filesystem)),
            "files": files,
        },
        "systemd": { "units": units },
    }))
}

/// Returns `items` as a list, or null if there are none.
fn collect_list<T: Into<Value>>(items: impl Iterator<Item = T>) -> Value {
    let items: Vec<Value> = items.map(Into::into).collect();
    if items.is_empty() {
        Value::Null
    } else {
        items.into()
    }
}

fn build_kubeadm_unit() -> Value {
    let contents = format!(
        "[Unit]\nDescription=kubeadm\nConditionPathExists={KUBEADM_CONFIG_PATH}\nAfter=network.target\n\
         [Service]\nType=oneshot\nExecStart=/bin/bash {KUBEADM_SCRIPT_PATH}\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    json!({ "name": "kubeadm.service", "enabled": true, "contents": contents })
}

/// Renders the script of `kubeadm.service`. It moves the configuration file after a success, so
/// that the unit's condition is false in later boots.
fn render_script(spec: &KubeadmConfigSpec, kubeadm: &KubeadmInvocation) -> String {
    let subcommand = kubeadm.subcommand;
    let verbosity = spec
        .verbosity
        .map(|level| format!(" --v {level}"))
        .unwrap_or_default();
    let token_id = kubeadm
        .token_id
        .map(|id| format!(" {id}"))
        .unwrap_or_default();
    let [pre_commands, post_commands] = [&spec.pre_kubeadm_commands, &spec.post_kubeadm_commands]
        .map(|commands| commands.join("\n"));
    // `exec` ends the script even if a command has run `set +e`. The empty line ends a command with
    // a trailing backslash.
    format!(
        "#!/bin/bash\nset -e\n{pre_commands}\n\n\
         kubeadm {subcommand} --config {KUBEADM_CONFIG_PATH}{verbosity} || exec sh {FAILURE_SCRIPT_PATH} $?{token_id}\n\
         mkdir -p /run/cluster-api && echo success > {SUCCESS_SENTINEL_PATH}\n\
         mv {KUBEADM_CONFIG_PATH} /tmp/\n{post_commands}\n"
    )
}

fn convert_file(file: &File) -> Result<Value, ReconcileError> {
    let text = file.get_content_with_newline();
    let content = if file.encoding == Some(Encoding::Base64) {
        decode_base64(&text).ok_or_else(|| {
            ReconcileError::blocked(
                IGNITION_INVALID,
                format!("the content of the file {} is not valid base64", file.path),
                "encode the content, or remove the file's `encoding`",
            )
        })?
    } else {
        text.into_bytes()
    };
    let mode = file.permissions.as_deref().and_then(parse_permissions);
    let mut entry = build_file_entry(&file.path, mode.unwrap_or(DEFAULT_FILE_MODE), content);
    entry["append"] = json!(file.append);
    let owner_names = file.owner.as_deref().unwrap_or_default().split(':');
    for (field, name) in ["user", "group"]
        .into_iter()
        .zip(owner_names.map(str::trim))
    {
        if !name.is_empty() {
            entry[field] = json!({ "name": name });
        }
    }
    Ok(entry)
}

fn convert_user(user: &User) -> Value {
    let groups = user
        .groups
        .as_deref()
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    json!({
        "name": user.name,
        "gecos": user.gecos,
        "groups": collect_list(groups.filter(|group| !group.is_empty())),
        "homeDir": user.home_dir,
        "shell": user.shell,
        "passwordHash": user.passwd.as_deref().map(str::trim),
        "primaryGroup": user.primary_group,
        "sshAuthorizedKeys": collect_list(user.ssh_authorized_keys.iter().map(|key| key.trim())),
    })
}

fn build_sudoers_file(user: &User) -> Option<Value> {
    let rule = user.sudo.as_deref()?.trim_end();
    // sudo skips a file whose name contains a dot.
    let path = format!("/etc/sudoers.d/{}", user.name.replace('.', "%2E"));
    Some(build_file_entry(
        &path,
        0o600,
        format!("{} {rule}\n", user.name),
    ))
}

/// Builds an sshd_config that permits password logins for the users with `lockPassword: false`.
fn build_sshd_config_file(users: &[User]) -> Option<Value> {
    let names: Vec<_> = users
        .iter()
        .filter(|user| user.lock_password == Some(false))
        .map(|user| user.name.as_str())
        .collect();
    if names.is_empty() {
        return None;
    }
    let content = format!(
        "Subsystem sftp internal-sftp\nClientAliveInterval 180\nUseDNS no\nUsePAM yes\n\
         PrintLastLog no\nPrintMotd no\nMatch User {}\n  PasswordAuthentication yes\n",
        names.join(",")
    );
    Some(build_file_entry("/etc/ssh/sshd_config", 0o600, content))
}

fn build_ntp_config_file(servers: &[String]) -> Option<Value> {
    if servers.is_empty() {
        return None;
    }
    let content = format!(
        "server {}\nrestrict default nomodify nopeer noquery notrap limited kod\n\
         restrict 127.0.0.1\nrestrict [::1]\n",
        servers.join("\nserver ")
    );
    Some(build_file_entry(
        "/etc/ntp.conf",
        DEFAULT_FILE_MODE,
        content,
    ))
}

fn convert_partition(disk: &Partition) -> Value {
    // A partition without a start or a size spans the disk.
    let partitions = (disk.layout == Some(true)).then(|| json!([{}]));
    json!({ "device": disk.device, "wipeTable": disk.overwrite, "partitions": partitions })
}

fn convert_filesystem(filesystem: &Filesystem) -> Value {
    // A file system with the name `root` would receive every file.
    let name = filesystem
        .label
        .as_ref()
        .filter(|label| *label != ROOT_FILESYSTEM);
    json!({
        "name": name.unwrap_or(&filesystem.device),
        "mount": {
            "device": filesystem.device,
            "format": filesystem.filesystem,
            "wipeFilesystem": filesystem.overwrite,
            "label": filesystem.label,
            "options": collect_list(filesystem.extra_opts.iter().cloned()),
        },
    })
}

fn build_mount_unit(mount: &Mount, filesystems: &[Filesystem]) -> Option<Value> {
    let [source, mount_point, options @ ..] = mount.0.as_slice() else {
        return None;
    };
    let label = source.strip_prefix("LABEL=").unwrap_or(source);
    let filesystem = filesystems
        .iter()
        .rfind(|filesystem| filesystem.label.as_deref() == Some(label));
    let device = match filesystem {
        Some(filesystem) => filesystem.device.clone(),
        None if source.contains(['/', '=']) => source.clone(),
        None => format!("LABEL={label}"),
    };
    let contents = format!(
        "[Unit]\nDescription=Mount {source}\n[Mount]\nWhat={device}\nWhere={mount_point}\nOptions={}\n\
         [Install]\nWantedBy=multi-user.target\n",
        options.join(",")
    );
    // systemd expands a single `%` as a specifier.
    Some(
        json!({ "name": format_mount_unit_name(mount_point), "enabled": true, "contents": contents.replace('%', "%%") }),
    )
}

/// Escapes `mount_point` like `systemd-escape --path`. systemd rejects a mount unit with any other
/// name.
fn format_mount_unit_name(mount_point: &str) -> String {
    let components: Vec<_> = mount_point
        .split('/')
        .filter(|component| !matches!(*component, "" | "."))
        .collect();
    let path = if components.is_empty() {
        "/".into()
    } else {
        components.join("/")
    };
    let escape_byte = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".into(),
        b'.' if index > 0 => ".".into(),
        _ if byte.is_ascii_alphanumeric() || b"_:".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    path.bytes()
        .enumerate()
        .map(escape_byte)
        .collect::<String>()
        + ".mount"
}
