//! Downloads and extracts Debian 13 packages from the host's configured mirror. apt runs with a
//! separate state directory, verifies the archive's signature and installs nothing.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;

use crate::FetchError;
use crate::error::WithPath;

const SUITE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Extracts `packages` into `output_directory`. `state_directory` keeps apt's package lists between
/// calls.
pub(crate) async fn download_and_extract(
    packages: &[&str],
    with_dependencies: bool,
    state_directory: &Path,
    temp_directory: &Path,
    output_directory: &Path,
) -> Result<(), FetchError> {
    let run_step = async |command: &mut Command| {
        run_command(command)
            .await
            .map_err(|detail| FetchError::Debian {
                packages: packages.join(", "),
                detail,
            })
    };
    let targets = run_step(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(RELEASE) $(COMPONENT) $(REPO_URI)",
    ]))
    .await?;
    let mirror = find_mirror(&targets).ok_or_else(|| FetchError::Debian {
        packages: packages.join(", "),
        detail: "apt's sources contain no Debian archive".into(),
    })?;

    let download_directory = temp_directory.join("debs");
    for directory in [
        state_directory.join("lists/partial"),
        state_directory.join("none"),
        download_directory.join("partial"),
    ] {
        fs::create_dir_all(&directory).with_path(&directory)?;
    }
    let sources = temp_directory.join("sources.list");
    // Keep the host's settings, such as its proxy, but clear its hooks, which modify the system.
    let cleared_options = [
        "APT::Update::Pre-Invoke",
        "APT::Update::Post-Invoke",
        "APT::Update::Post-Invoke-Success",
        "APT::Default-Release",
        "APT::Architectures",
        "DPkg",
    ];
    let files = [
        (
            sources.clone(),
            format!("deb [signed-by={KEYRING} target=Packages] {mirror} {SUITE} main\n"),
        ),
        (
            temp_directory.join("apt.conf"),
            cleared_options
                .map(|option| format!("#clear {option};\n"))
                .concat(),
        ),
        (state_directory.join("status"), String::new()),
    ];
    for (path, content) in &files {
        fs::write(path, content).with_path(path)?;
    }

    let build_apt_command = || {
        let path_options = [
            ("Dir::Etc::SourceList", sources.clone()),
            ("Dir::Etc::SourceParts", state_directory.join("none")),
            (
                "Dir::Etc::Preferences",
                state_directory.join("none/preferences"),
            ),
            ("Dir::Etc::PreferencesParts", state_directory.join("none")),
            ("Dir::State", state_directory.into()),
            ("Dir::State::status", state_directory.join("status")),
            ("Dir::Cache", state_directory.into()),
            ("Dir::Cache::archives", download_directory.clone()),
            ("Dir::Log", state_directory.into()),
        ];
        let mut command = Command::new("apt-get");
        command
            .current_dir(&download_directory)
            .arg("-c")
            .arg(temp_directory.join("apt.conf"))
            .args(["-qq", "-o", "Debug::NoLocking=true"]);
        command.args(path_options.map(|(option, path)| format!("-o{option}={}", path.display())));
        command
    };
    run_step(build_apt_command().args(["update", "--error-on=any"])).await?;
    let subcommand: &[&str] = if with_dependencies {
        &[
            "install",
            "--download-only",
            "--no-install-recommends",
            "--yes",
        ]
    } else {
        &["download"]
    };
    run_step(build_apt_command().args(subcommand).args(packages)).await?;

    for entry in fs::read_dir(&download_directory).with_path(&download_directory)? {
        let deb = entry.with_path(&download_directory)?.path();
        if deb.extension().is_some_and(|extension| extension == "deb") {
            run_step(
                Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(deb)
                    .arg(output_directory),
            )
            .await?;
        }
    }
    Ok(())
}

/// Returns the URI of the main Debian archive in `targets`, the output of `apt-get indextargets`.
/// Skips security and third-party archives.
fn find_mirror(targets: &str) -> Option<&str> {
    const RELEASES: [&str; 9] = [
        "bookworm",
        "trixie",
        "forky",
        "duke",
        "sid",
        "oldstable",
        "stable",
        "testing",
        "unstable",
    ];
    let sources =
        targets.lines().filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [release, "main", uri] if RELEASES.contains(&release) => Some(uri),
                _ => None,
            },
        );
    sources.min_by_key(|uri| {
        !(uri.trim_end_matches('/').ends_with("/debian") || uri.starts_with("mirror+"))
    })
}

/// Returns the standard output of `command`, or its error message if it fails.
async fn run_command(command: &mut Command) -> Result<String, String> {
    let output = command
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await;
    let output =
        output.map_err(|error| format!("{}: {error}", command.as_std().get_program().display()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    Err(errors
        .lines()
        .find_map(|line| line.strip_prefix("E: "))
        .unwrap_or(errors.trim())
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selects_main_debian_archive() {
        let targets = "stable main https://vendor.example/apt/\nbookworm-security main http://m.example/debian-security/\n\
                       bookworm main http://m.example/debian/\n";
        assert_eq!(find_mirror(targets), Some("http://m.example/debian/"));
        assert_eq!(
            find_mirror("nodistro main https://vendor.example/apt/"),
            None
        );
    }
}
