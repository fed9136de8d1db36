//! Builds machine images: the programs of one Kubernetes version, and a containerd store with its
//! container images.
//!
//! An image is built once and shared. It contains copies of the programs, so machines do not depend
//! on a user's cache.
//!
//! ```text
//! local/          mounted at /usr/local
//! cni/            mounted at /opt/cni/bin
//! files/          copied to /: the configuration that depends on the programs' versions
//! kube-proxy.tar  imported by machines of other versions in the same cluster
//! containerd/     hard-linked to /var/lib/containerd: unpacked once, shared page cache
//! ```

mod aliases;
mod archive;
mod containers;

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{Context as Digest, SHA256};
use capyard_binary_cache::{MachineRelease, Program, ProgramPaths};
use fs_err as fs;

pub(super) use self::aliases::inherit_coredns_aliases;
use crate::ROLE_COMMAND;
use crate::guest::{EXTRA_IMAGES_PATH, IMAGE_ALIASES_PATH, list_versioned_files};
use crate::host::records::{Machine, machine_directory};
use crate::host::{firewall, namespaces, root};
use crate::system::command::{build_isolated_command, run_command};
use crate::system::containerd::wait_for_containerd;
use crate::system::store;

/// Part of the image digest. Increment it whenever the build procedure or a file of
/// `list_versioned_files` changes.
const BUILD_VERSION: &str = "3";
const IMPORT_COMMAND: &[&str] = &["ctr", "--namespace", "k8s.io", "images", "import", "-"];
const KUBE_PROXY_ARCHIVE: &str = "kube-proxy.tar";
const FIREWALL_PATH: &str = "lib/firewall";

/// Builds the image for `programs` unless it exists, and prevents its removal while `use_image`
/// runs.
pub(super) fn with_image<T>(
    programs: &ProgramPaths,
    use_image: impl FnOnce(PathBuf) -> Result<T>,
) -> Result<T> {
    let _lock = store::acquire_lock("images")?;
    let image = store::ensure_directory("images")?.join(compute_digest(programs)?);
    if !image.exists() {
        let build_directory = store::ensure_directory("")?.join("building");
        remove_build_directory(&build_directory)?;
        let result = build_image(programs, &build_directory)
            .and_then(|output| Ok(fs::rename(output, &image)?));
        remove_build_directory(&build_directory)?;
        result.context("cannot build the machine image")?;
    }
    use_image(image)
}

/// Removes the images that no machine uses, and returns their number.
pub(super) fn remove_unused_images() -> Result<usize> {
    let _lock = store::acquire_lock("images")?;
    let machines = Machine::list_all()?;
    let build_directory = store::ensure_directory("")?.join("building");
    let images = fs::read_dir(store::ensure_directory("images")?)?
        .flatten()
        .map(|entry| entry.path());
    let unused_images: Vec<PathBuf> = images
        .filter(|image| !machines.iter().any(|machine| machine.image == *image))
        .collect();
    for image in &unused_images {
        // Rename before deleting, so that a partially deleted image is never used.
        remove_build_directory(&build_directory)?;
        fs::rename(image, &build_directory)?;
    }
    remove_build_directory(&build_directory)?;
    Ok(unused_images.len())
}

/// Hard-links the image's containerd store into `root`. The databases are copied, because only they
/// are modified in place.
pub(super) fn link_containerd_store(image: &Path, root: &Path) -> Result<()> {
    let image_store = image.join("containerd");
    let machine_store = root.join("var/lib/containerd");
    run_command(
        build_isolated_command("cp")
            .args(["--archive", "--link"])
            .arg(&image_store)
            .arg(&machine_store),
    )?;
    for plugin in fs::read_dir(&machine_store)?.flatten() {
        for database in fs::read_dir(plugin.path())?.flatten().filter(|file| {
            file.path()
                .extension()
                .is_some_and(|extension| extension == "db")
        }) {
            fs::remove_file(database.path())?;
            fs::copy(
                image_store
                    .join(plugin.file_name())
                    .join(database.file_name()),
                database.path(),
            )?;
        }
    }
    Ok(())
}

/// Exchanges kube-proxy images between a new machine and `peers` of other versions. During an
/// upgrade, the DaemonSet uses one image on both old and new machines.
pub(super) fn share_kube_proxy_images(image: &Path, root: &Path, peers: &[Machine]) -> Result<()> {
    for peer in peers.iter().filter(|peer| peer.image != image) {
        let link = root
            .join(EXTRA_IMAGES_PATH)
            .join(peer.image.file_name().unwrap_or_default());
        if !link.exists() && peer.image.join(KUBE_PROXY_ARCHIVE).exists() {
            fs::create_dir_all(root.join(EXTRA_IMAGES_PATH))?;
            fs::hard_link(peer.image.join(KUBE_PROXY_ARCHIVE), link)?;
        }
        // Ignore errors, so that a failed peer does not block its replacement.
        let _ = import_archive(peer, &image.join(KUBE_PROXY_ARCHIVE));
    }
    Ok(())
}

/// Imports a container image archive into `machine`, if it is running.
pub(super) fn import_archive(machine: &Machine, archive: &Path) -> Result<()> {
    if machine.get_process()?.is_some() {
        let mut command =
            namespaces::build_enter_command(&machine_directory(&machine.id)?, IMPORT_COMMAND);
        run_command(command.stdin(fs::File::open(archive)?.into_file()))
            .with_context(|| format!("cannot load the image into {}", machine.name))?;
    }
    Ok(())
}

/// Hashes each program's name, size and first 64 KiB, which contain the build ID that Go or the
/// linker derives from the whole file.
fn compute_digest(programs: &ProgramPaths) -> Result<String> {
    let mut digest = Digest::new(&SHA256);
    digest.update(BUILD_VERSION.as_bytes());
    for (program, path) in programs.iter() {
        digest.update(program.name().as_bytes());
        if path.is_file() {
            let mut prefix = Vec::new();
            fs::File::open(path)?
                .take(1 << 16)
                .read_to_end(&mut prefix)?;
            digest.update(&prefix);
            digest.update(&fs::metadata(path)?.len().to_le_bytes());
        }
    }
    Ok(hex::encode(&digest.finish().as_ref()[..8]))
}

fn remove_build_directory(build_directory: &Path) -> Result<()> {
    namespaces::stop_machine(&build_directory.join("machine"))?;
    store::remove_directory(build_directory)
}

fn build_image(programs: &ProgramPaths, build_directory: &Path) -> Result<PathBuf> {
    let image = build_directory.join("image");
    install_programs(programs, &image)?;
    let files_directory = image.join(root::VERSIONED_FILES_DIRECTORY);
    let kubernetes_version = containers::read_version(programs, Program::Kubelet)?;
    let (containerd_major_version, _) =
        containers::read_version(programs, Program::Containerd)?.major_minor();
    let release = MachineRelease::find(&kubernetes_version);
    for (path, content) in list_versioned_files(release, containerd_major_version) {
        store::write_file(&files_directory.join(path), content, 0o644)?;
    }

    // Unpack the images in a temporary machine, so that containerd never runs on the host.
    let machine = build_directory.join("machine");
    namespaces::start_machine(
        &machine,
        &root::prepare_root(&machine, "0", "builder", &image, None)?,
    )?;
    let build_machine_command = |arguments| namespaces::build_enter_command(&machine, arguments);
    run_command(&mut build_machine_command(&[
        "systemctl",
        "start",
        "containerd",
    ]))?;
    wait_for_containerd(|| build_machine_command(&["ctr"]))?;
    let (container_images, image_aliases) = containers::build_images(
        programs,
        &kubernetes_version,
        &image.join("local").join(FIREWALL_PATH),
        &build_directory.join("trees"),
    )?;
    let aliases_path = files_directory.join(IMAGE_ALIASES_PATH);
    fs::create_dir_all(aliases_path.parent().unwrap_or(&files_directory))?;
    store::write_json(&aliases_path, &image_aliases)?;
    for container in container_images {
        archive::stream_image(
            &container,
            &build_directory.join("layer.tar"),
            &mut build_machine_command(IMPORT_COMMAND),
        )?;
        if container.root_directory.ends_with(Program::Proxy.name()) {
            archive::stream_image(
                &container,
                &build_directory.join("layer.tar"),
                build_isolated_command("cp")
                    .arg("/dev/stdin")
                    .arg(image.join(KUBE_PROXY_ARCHIVE)),
            )?;
        }
    }
    run_command(&mut build_machine_command(&[
        "systemctl",
        "stop",
        "containerd",
    ]))?;
    fs::rename(
        machine.join("root/var/lib/containerd"),
        image.join("containerd"),
    )?;
    nix::unistd::syncfs(fs::File::open(&image)?.into_file())?;
    Ok(image)
}

fn install_programs(programs: &ProgramPaths, image: &Path) -> Result<()> {
    use Program::{Containerd, ContainerdShim, Ctr, Kubeadm, Kubectl, Kubelet, Runc};
    let local_directory = image.join("local");
    for program in [
        Kubeadm,
        Kubelet,
        Kubectl,
        Containerd,
        ContainerdShim,
        Ctr,
        Runc,
    ] {
        store::copy_file(
            programs.get_required(program)?,
            &local_directory.join("bin").join(program.name()),
        )?;
    }
    if let Some(library) = programs.get(Program::Libseccomp) {
        store::copy_file(
            library,
            &local_directory.join("lib").join(Program::Libseccomp.name()),
        )?;
    }
    for plugin in fs::read_dir(programs.get_required(Program::CniPlugins)?)? {
        let plugin = plugin?;
        store::copy_file(&plugin.path(), &image.join("cni").join(plugin.file_name()))?;
    }
    firewall::install_tools(programs, &local_directory.join(FIREWALL_PATH))?;
    for tool in firewall::TOOLS {
        store::write_file(
            &local_directory.join("sbin").join(tool),
            firewall::build_wrapper_script(&format!("/usr/local/{FIREWALL_PATH}"), tool),
            0o755,
        )?;
    }
    // The machine's init process is capyard, so `/proc/1/exe` avoids copying the binary.
    store::write_file(
        &local_directory.join("bin/systemctl"),
        format!("#!/bin/sh\nexec /proc/1/exe {ROLE_COMMAND} systemctl \"$@\"\n"),
        0o755,
    )
}
