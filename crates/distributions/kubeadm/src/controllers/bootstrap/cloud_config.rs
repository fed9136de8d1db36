//! Renders a KubeadmConfig as cloud-config.

use capyard_control_plane::BootstrapRole;
use capyard_controller_util::bootstrap::cloud_config::{
    SUCCESS_SENTINEL_PATH, serialize_cloud_config,
};
use serde_json::{Map, Value, json};

use super::failure_report::{SCRIPT_PATH, render_script};
use crate::api::{File, Filesystem, KubeadmConfigSpec, Partition, PartitionLayout, User};

/// Renders the cloud-config. `token_id` names the bootstrap token on whose Secret a failure is
/// reported.
pub(super) fn render_cloud_config(
    spec: &KubeadmConfigSpec,
    role: BootstrapRole,
    kubeadm_file: &str,
    token_id: Option<&str>,
) -> String {
    let (subcommand, path) = match role {
        BootstrapRole::Init => ("init", "/run/kubeadm/kubeadm.yaml"),
        BootstrapRole::Join => ("join", "/run/kubeadm/kubeadm-join-config.yaml"),
    };
    let verbosity = spec
        .verbosity
        .map(|level| format!(" --v {level}"))
        .unwrap_or_default();
    let token_id = token_id.map(|id| format!(" {id}")).unwrap_or_default();
    // As upstream, a kubeadm failure must not abort a script with `set -e`. The final `&& :`
    // ensures that.
    let kubeadm = format!(
        "kubeadm {subcommand} --config {path}{verbosity} && echo success > {SUCCESS_SENTINEL_PATH} || sh {SCRIPT_PATH} $?{token_id} && :"
    );
    let script = render_script();
    let generated_files = [
        (path, kubeadm_file),
        (SCRIPT_PATH, &script),
        (
            "/run/cluster-api/placeholder",
            "This file makes sure that its directory exists.",
        ),
    ];
    let generated_files = generated_files.map(|(path, content)| File {
        path: path.into(),
        content: Some(content.into()),
        owner: Some("root:root".into()),
        permissions: Some("0640".into()),
        ..File::default()
    });

    let disks = &spec.disk_setup;
    let config = json!({
        "write_files": spec.files.iter().chain(&generated_files).map(render_file).collect::<Value>(),
        "bootcmd": spec.boot_commands,
        "runcmd": spec.pre_kubeadm_commands.iter().chain([&kubeadm]).chain(&spec.post_kubeadm_commands).collect::<Vec<_>>(),
        "users": spec.users.iter().map(render_user).collect::<Value>(),
        "ntp": spec.ntp,
        "disk_setup": disks.partitions.iter().map(|disk| (disk.device.clone(), render_partition(disk))).collect::<Map<_, _>>(),
        "fs_setup": disks.filesystems.iter().map(render_filesystem).collect::<Value>(),
        "mounts": spec.mounts,
    });
    serialize_cloud_config(config)
}

fn render_file(file: &File) -> Value {
    let content = file.get_content_with_newline();
    json!({ "path": file.path, "owner": file.owner, "permissions": file.permissions, "encoding": file.encoding, "append": file.append, "defer": file.defer, "content": content })
}

fn render_user(user: &User) -> Value {
    json!({
        "name": user.name,
        "gecos": user.gecos,
        "groups": user.groups,
        "homedir": user.home_dir,
        "inactive": user.inactive,
        "lock_passwd": user.lock_password,
        "passwd": user.passwd,
        "primary_group": user.primary_group,
        "shell": user.shell,
        "sudo": user.sudo,
        "ssh_authorized_keys": omit_if_empty(&user.ssh_authorized_keys),
    })
}

fn render_partition(partition: &Partition) -> Value {
    let layout = match partition.disk_layout.as_slice() {
        [] => partition.layout.unwrap_or(false).into(),
        layouts => layouts.iter().map(render_layout_entry).collect::<Value>(),
    };
    json!({ "table_type": partition.table_type, "layout": layout, "overwrite": partition.overwrite })
}

fn render_layout_entry(layout: &PartitionLayout) -> Value {
    let type_code = match layout.partition_type.as_deref() {
        None => return layout.percentage.into(),
        Some("Linux") => "83",
        Some("LinuxSwap") => "82",
        Some("LinuxRAID") => "fd",
        Some("LVM") => "8e",
        Some("Fat32") => "0c",
        Some("NTFS") => "07",
        Some("LinuxExtended") => "85",
        Some(guid) => guid,
    };
    json!([layout.percentage, type_code])
}

fn render_filesystem(filesystem: &Filesystem) -> Value {
    json!({
        "device": filesystem.device,
        "filesystem": filesystem.filesystem,
        "label": filesystem.label,
        "partition": filesystem.partition,
        "overwrite": filesystem.overwrite,
        "replace_fs": filesystem.replace_fs,
        "extra_opts": omit_if_empty(&filesystem.extra_opts),
    })
}

fn omit_if_empty(list: &[String]) -> Option<&[String]> {
    (!list.is_empty()).then_some(list)
}
