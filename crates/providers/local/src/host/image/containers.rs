//! Builds the container images that kubeadm requires from the cached programs. Each image is tagged
//! with its program's version.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use capyard_api::KubernetesVersion;
use capyard_binary_cache::{Program, ProgramPaths};
use fs_err as fs;
use regex::Regex;

use super::aliases::{format_tag, list_compatible_tags};
use crate::guest::{AliasedImage, ImageAliases};
use crate::host::libraries::{ProgramSource, find_host_program};
use crate::system::command::{build_isolated_command, run_command};
use crate::system::store;

/// The pod sandbox image. It must match the one in containerd's configuration files.
const PAUSE_IMAGE: &str = "localhost/capyard/pause:1";

pub(super) struct ContainerImage {
    pub reference: String,
    pub entrypoint: Vec<String>,
    pub root_directory: PathBuf,
}

/// Builds the images in `build_directory`, and returns them with their aliases.
pub(super) fn build_images(
    programs: &ProgramPaths,
    kubernetes_version: &KubernetesVersion,
    firewall: &Path,
    build_directory: &Path,
) -> Result<(Vec<ContainerImage>, ImageAliases)> {
    use Program::{ApiServer, ControllerManager, CoreDns, Etcd, Proxy, Scheduler};
    let default_references = run_command(
        build_isolated_command(programs.get_required(Program::Kubeadm)?)
            .args(["config", "images", "list", "--kubernetes-version"])
            .arg(kubernetes_version.to_string()),
    )?;
    let mut containers = vec![build_pause_image(build_directory.join("pause"))?];
    let mut aliases = ImageAliases::default();
    for program in [
        ApiServer,
        ControllerManager,
        Scheduler,
        Proxy,
        Etcd,
        CoreDns,
    ] {
        let (repository, default_tag) = default_references
            .lines()
            .filter_map(|reference| reference.rsplit_once(':'))
            .find(|(repository, _)| repository.rsplit('/').next() == Some(program.name()))
            .with_context(|| format!("kubeadm lists no image for {}", program.name()))?;
        let version = match program {
            Etcd | CoreDns => read_version(programs, program)?,
            _ => kubernetes_version.clone(),
        };
        let tag = format_tag(program, version.to_string().trim_start_matches('v'));
        let reference = format!("{repository}:{tag}");
        let aliased_image = AliasedImage {
            reference: reference.clone(),
            aliases: list_compatible_tags(program, &version, kubernetes_version)
                .into_iter()
                .chain([default_tag.into(), tag])
                .map(|tag| format!("{repository}:{tag}"))
                .collect(),
        };

        let root_directory = build_directory.join(program.name());
        let entrypoint_path = format!("usr/local/bin/{}", program.name());
        let mut program_path = entrypoint_path.as_str();
        match program {
            Proxy => {
                run_command(
                    build_isolated_command("cp")
                        .arg("--archive")
                        .arg(firewall)
                        .arg(&root_directory),
                )?;
            }
            Etcd => {
                aliases.etcd = aliased_image;
                if version.major_minor() < (3, 6) {
                    install_host_program("sh", &root_directory)?;
                    let script = include_str!("etcd-3.5.sh");
                    store::write_file(&root_directory.join(&entrypoint_path), script, 0o755)?;
                    program_path = "usr/local/libexec/etcd";
                }
            }
            CoreDns => aliases.coredns = aliased_image,
            _ => {}
        }
        ProgramSource::from_host().install_program(
            programs.get_required(program)?,
            &root_directory,
            program_path,
        )?;
        fs::create_dir(root_directory.join("tmp"))?;
        containers.push(ContainerImage {
            reference,
            entrypoint: vec![format!("/{entrypoint_path}")],
            root_directory,
        });
    }
    Ok((containers, aliases))
}

/// Builds the sandbox image. It sleeps and ignores SIGCHLD, so that the kernel reaps orphans in
/// pods that share a PID namespace.
fn build_pause_image(root_directory: PathBuf) -> Result<ContainerImage> {
    for name in ["env", "sleep"] {
        install_host_program(name, &root_directory)?;
    }
    let entrypoint = ["/usr/bin/env", "--ignore-signal=CHLD", "sleep", "infinity"]
        .map(Into::into)
        .into();
    Ok(ContainerImage {
        reference: PAUSE_IMAGE.into(),
        entrypoint,
        root_directory,
    })
}

/// Copies the host's program `name` to `usr/bin` in `root_directory`.
fn install_host_program(name: &str, root_directory: &Path) -> Result<()> {
    ProgramSource::from_host().install_program(
        &find_host_program(name)
            .with_context(|| format!("the program {name} is not installed on this host"))?,
        root_directory,
        &format!("usr/bin/{name}"),
    )
}

/// Runs `program` to get its version. A supplied program may have another version than the table's.
pub(super) fn read_version(programs: &ProgramPaths, program: Program) -> Result<KubernetesVersion> {
    let output =
        run_command(build_isolated_command(programs.get_required(program)?).arg("--version"))?;
    Ok(Regex::new(r"\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?")?
        .find(&output)
        .with_context(|| format!("{} --version prints no version: {output:?}", program.name()))?
        .as_str()
        .parse()?)
}
