//! Builds a self-contained directory tree with nft and iptables, which runs on the host, in a
//! machine and as kube-proxy's image.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use capyard_binary_cache::{Program, ProgramPaths};
use fs_err as fs;

use crate::host::libraries::{LIBRARY_PATH, LOADER_PATH, ProgramSource, find_host_program};
use crate::system::command::build_isolated_command;
use crate::system::store;

pub(super) const TOOLS: [&str; 7] = [
    "nft",
    "iptables",
    "iptables-save",
    "iptables-restore",
    "ip6tables",
    "ip6tables-save",
    "ip6tables-restore",
];
/// The directory of the extensions that iptables loads at run time.
pub(super) const EXTENSIONS_PATH: &str = "usr/lib/xtables";
const XTABLES_MULTI_BINARY: &str = "xtables-nft-multi";

/// Copies the tools and their libraries into `tools_root`, from the downloaded bundle or else from
/// the host.
pub(super) fn install_tools(programs: &ProgramPaths, tools_root: &Path) -> Result<()> {
    let bundle = programs.get(Program::Firewall);
    let (root, source) = bundle.map_or((Path::new("/"), ProgramSource::from_host()), |root| {
        (root, ProgramSource::from_debian_packages(root))
    });
    let describe_missing = |name: &str| {
        format!(
            "{name} is not installed on this host; install the nftables and iptables-nft packages"
        )
    };
    for name in ["nft", XTABLES_MULTI_BINARY] {
        let program = bundle.map_or_else(
            || find_host_program(name),
            |root| Some(root.join("usr/sbin").join(name)),
        );
        source.install_program(
            &program.with_context(|| describe_missing(name))?,
            tools_root,
            &format!("usr/sbin/{name}"),
        )?;
    }
    for name in &TOOLS[1..] {
        symlink(XTABLES_MULTI_BINARY, tools_root.join("usr/sbin").join(name))?;
    }

    let candidates = [
        format!("usr/lib/{}-linux-gnu/xtables", std::env::consts::ARCH),
        "usr/lib64/xtables".into(),
        EXTENSIONS_PATH.into(),
    ];
    let extensions: PathBuf = candidates
        .iter()
        .map(|directory| root.join(directory))
        .find(|directory| directory.exists())
        .with_context(|| describe_missing("iptables extensions"))?;
    for entry in fs::read_dir(extensions)? {
        let entry = entry?;
        source.install_program(
            &entry.path(),
            tools_root,
            &format!("{EXTENSIONS_PATH}/{}", entry.file_name().display()),
        )?;
    }
    let protocols = root.join("etc/protocols");
    if protocols.exists() {
        store::copy_file(&protocols, &tools_root.join("etc/protocols"))?;
    }
    Ok(())
}

pub(super) fn build_command(tools_root: &Path, tool: &str) -> Result<Command> {
    let program = tools_root.join("usr/sbin").join(tool);
    ensure!(program.exists(), "{} does not exist", program.display());
    let mut command = build_isolated_command(tools_root.join(LOADER_PATH));
    command
        .env("XTABLES_LIBDIR", tools_root.join(EXTENSIONS_PATH))
        .arg("--library-path")
        .arg(tools_root.join(LIBRARY_PATH))
        .arg(program);
    Ok(command)
}

/// Returns a shell script that is equivalent to [`build_command`]. `tools_root` must not need shell
/// quoting.
pub(super) fn build_wrapper_script(tools_root: &str, tool: &str) -> String {
    format!(
        "#!/bin/sh\nXTABLES_LIBDIR={tools_root}/{EXTENSIONS_PATH} exec {tools_root}/{LOADER_PATH} --library-path {tools_root}/{LIBRARY_PATH} {tools_root}/usr/sbin/{tool} \"$@\"\n"
    )
}
