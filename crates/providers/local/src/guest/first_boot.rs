//! Runs the user data at the first boot, in the same order as cloud-init.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fs_err as fs;
use fs_err::os::unix::fs::OpenOptionsExt;

use super::cloud_config::{CloudConfig, CommandEntry, File, User};
use super::script::Script;
use super::{
    BOOTSTRAP_RESULT_PATH, BootstrapResult, EXTRA_IMAGES_PATH, FIREWALL_RULES_PATH, METADATA_PATH,
    SENTINEL_PATH, USER_DATA_PATH, kubeadm,
};
use crate::system::command::{build_isolated_command, run_command};
use crate::system::containerd::wait_for_containerd;
use crate::system::store;

const LOG_PATH: &str = "/var/log/cloud-init-output.log";

/// Runs the `first-boot` role, and writes its result for the helper.
pub(crate) fn run_first_boot() -> Result<()> {
    let failure = run_user_data().err().map(|error| format!("{error:#}"));
    store::write_json(
        &Path::new("/").join(BOOTSTRAP_RESULT_PATH),
        &BootstrapResult { failure },
    )
}

fn run_user_data() -> Result<()> {
    let root = Path::new("/");
    let metadata = store::read_json(&root.join(METADATA_PATH))?
        .with_context(|| format!("the metadata file /{METADATA_PATH} does not exist"))?;
    let mut config =
        CloudConfig::parse(&fs::read_to_string(root.join(USER_DATA_PATH))?, &metadata)?;
    load_firewall_rules()?;

    run_script("bootcmd", &config.bootcmd)?;
    for user in &config.users {
        add_user(user).with_context(|| format!("cannot add the user {}", user.name))?;
    }
    for file in &config.write_files {
        write_user_file(file).with_context(|| format!("cannot write {}", file.path))?;
    }
    let registration = kubeadm::read_node_registration();
    kubeadm::disable_conntrack_sizing(&mut config.runcmd);
    kubeadm::allow_cgroup_v1(&mut config.runcmd, &registration);
    run_command(build_isolated_command("systemctl").args(["start", "containerd"]))?;
    wait_for_containerd(|| build_isolated_command("ctr"))
        .context("containerd did not start; see /var/log/containerd.log")?;
    for archive in fs::read_dir(root.join(EXTRA_IMAGES_PATH))
        .into_iter()
        .flatten()
        .flatten()
    {
        run_command(
            build_isolated_command("ctr")
                .args(["--namespace", "k8s.io", "images", "import"])
                .arg(archive.path()),
        )?;
    }
    if registration.uses_preloaded_images() {
        kubeadm::tag_image_aliases()?;
    }
    let failure = run_script("runcmd", &config.runcmd)?;
    if !Path::new(SENTINEL_PATH).exists() {
        bail!(failure.unwrap_or_else(|| format!(
            "the bootstrap commands finished without creating {SENTINEL_PATH}"
        )));
    }
    kubeadm::patch_corefile(&registration)
}

pub(super) fn load_firewall_rules() -> Result<()> {
    let path = Path::new("/").join(FIREWALL_RULES_PATH);
    if path.exists() {
        run_command(build_isolated_command("nft").arg("--file").arg(path))
            .context("the host's kernel must have nftables with NAT")?;
    }
    Ok(())
}

fn run_script(name: &str, lines: &[CommandEntry]) -> Result<Option<String>> {
    Script::new(lines.iter().map(CommandEntry::to_shell))?
        .run(&Path::new("/var/lib/cloud").join(name), Path::new(LOG_PATH))
}

fn write_user_file(file: &File) -> Result<()> {
    let path = Path::new("/").join(&file.path);
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    let mut target = fs::OpenOptions::new()
        .create(true)
        .write(true)
        .append(file.append)
        .truncate(!file.append)
        .mode(0o600)
        .open(&path)?;
    target.write_all(&file.decode_content()?)?;
    if let Some(owner) = file.owner.as_ref().filter(|owner| *owner != "root:root") {
        run_command(
            build_isolated_command("chown")
                .args(["--", owner])
                .arg(&path),
        )?;
    }
    Ok(target.set_permissions(PermissionsExt::from_mode(file.parse_mode()?))?)
}

fn add_user(user: &User) -> Result<()> {
    let groups: Vec<&str> = user
        .groups
        .iter()
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .filter(|group| !group.is_empty())
        .collect();
    for group in groups.iter().copied().chain(user.primary_group.as_deref()) {
        run_command(build_isolated_command("groupadd").args(["--force", "--", group]))?;
    }
    if nix::unistd::User::from_name(&user.name)?.is_none() {
        let options = [
            ("comment", &user.gecos),
            ("home-dir", &user.homedir),
            ("gid", &user.primary_group),
            ("shell", &user.shell),
            ("password", &user.passwd),
        ];
        let options = options
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        run_command(build_isolated_command("useradd").args(options).args([
            "--create-home",
            "--groups",
            &groups.join(","),
            "--",
            &user.name,
        ]))?;
    }
    let account = nix::unistd::User::from_name(&user.name)?
        .context("the user does not exist after useradd")?;
    if !user.ssh_authorized_keys.is_empty() {
        store::write_file(
            &account.dir.join(".ssh/authorized_keys"),
            user.ssh_authorized_keys.join("\n") + "\n",
            0o600,
        )?;
        run_command(
            build_isolated_command("chown")
                .args(["--recursive", &account.uid.to_string()])
                .arg(account.dir.join(".ssh")),
        )?;
    }
    match &user.sudo {
        Some(rule) => store::write_file(
            &Path::new("/etc/sudoers.d").join(account.uid.to_string()),
            format!("{} {rule}\n", user.name),
            0o440,
        ),
        None => Ok(()),
    }
}
