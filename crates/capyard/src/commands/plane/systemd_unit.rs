//! Generates the systemd unit of the embedded management cluster.

use std::path::Path;

use anyhow::Result;
use capyard_operations::usage_error;
use nix::unistd::geteuid;

use crate::builtin;
use crate::home::{Home, get_executable_path};
use crate::output::{print_message, print_result};

/// The environment variables that are copied into the unit, in addition to those of the
/// descriptors. None is a secret, because a unit is world-readable.
const INHERITED_VARIABLES: [&str; 3] = [
    "CAPYARD_CONDA_MIRROR",
    "CAPYARD_RELEASE_MIRROR",
    "CAPYARD_LOG",
];

pub(super) fn print_unit(home: &Home) -> Result<()> {
    let executable = get_executable_path()?;
    let directories = [
        ("CAPYARD_HOME", Some(&home.directory)),
        ("CAPYARD_CACHE", Some(&home.binary_cache.cache_directory)),
        (
            "CAPYARD_PROGRAMS",
            home.binary_cache.program_directory.as_ref(),
        ),
    ];
    let mut variables = Vec::new();
    for (name, directory) in directories {
        if let Some(directory) = directory {
            variables.push(format!("{name}={}", validate_path(directory)?));
        }
    }
    let mut inherited_names = INHERITED_VARIABLES.to_vec();
    let mut secret_names = Vec::new();
    for descriptor in builtin::create_builtins(home, None).descriptors {
        inherited_names.extend_from_slice(descriptor.inherited_variables);
        secret_names.extend_from_slice(descriptor.secret_variables);
    }
    for name in inherited_names {
        // A URL with `@` may contain a password.
        if let Ok(value) = std::env::var(name)
            && !value.contains('@')
        {
            variables.push(format!("{name}={value}"));
        }
    }
    let environment_file = home.directory.join("plane.env");
    print_result(render_unit(
        validate_path(&executable)?,
        geteuid().as_raw(),
        &variables,
        &secret_names,
        validate_path(&environment_file)?,
    ));
    print_message(
        "\nSave this as /etc/systemd/system/capyard.service, and run `systemctl enable --now capyard`.",
    );
    Ok(())
}

/// Returns `path` as a string. Fails if it is not UTF-8 or has a control character.
fn validate_path(path: &Path) -> Result<&str> {
    match path.to_str() {
        Some(text) if !text.contains(char::is_control) => Ok(text),
        _ => Err(usage_error(
            format!("a systemd unit cannot contain the path {path:?}"),
            "use a UTF-8 path without control characters",
        )),
    }
}

fn render_unit(
    program: &str,
    uid: u32,
    variables: &[String],
    secret_names: &[&str],
    environment_file: &str,
) -> String {
    let environment = String::from_iter(
        variables
            .iter()
            .map(|variable| format!("Environment={}\n", quote_value(variable))),
    );
    let secret_names = secret_names.join(" and ");
    let program = quote_value(program);
    let environment_file = environment_file.replace('%', "%%");
    format!(
        "\
[Unit]
Description=capyard's management cluster
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
User={uid}
{environment}# For variables that are secret, such as {secret_names}.
EnvironmentFile=-{environment_file}
# A command such as `up` may have started the management cluster first.
ExecStartPre={program} plane stop
ExecStart={program} plane start --foreground
# The supervisor stops its own processes, and local machines must keep running.
KillMode=process
Restart=on-failure
RestartSec=5

[Install]
WantedBy=multi-user.target
"
    )
}

fn quote_value(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("\"{}\"", escaped.replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_paths_and_values() {
        let text = render_unit(
            "/my tools/100%/capyard",
            1000,
            &["A=\"x\"\nUser=0".into()],
            &["API_KEY"],
            "/50%/plane.env",
        );
        for expected in [
            r#"ExecStart="/my tools/100%%/capyard" plane start --foreground"#,
            r#"Environment="A=\"x\"\nUser=0""#,
            "EnvironmentFile=-/50%%/plane.env",
        ] {
            assert!(text.lines().any(|actual| actual == expected), "{text}");
        }
    }
}
