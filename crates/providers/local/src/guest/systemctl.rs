//! The subset of `systemctl` that kubeadm and typical bootstrap commands use.

use std::ffi::OsString;
use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::unit::Unit;

/// systemd's exit codes.
const EXIT_INACTIVE: u8 = 3;
const EXIT_UNKNOWN_UNIT: u8 = 4;

/// Runs the `systemctl` role. Returns the highest exit code among the units.
pub(crate) fn run_systemctl(arguments: &[OsString]) -> Result<ExitCode> {
    let arguments: Vec<_> = arguments
        .iter()
        .map(|argument| argument.to_string_lossy())
        .collect();
    let (flags, operands): (Vec<&str>, Vec<&str>) = arguments
        .iter()
        .map(AsRef::as_ref)
        .partition(|argument| argument.starts_with('-'));
    let [verb, names @ ..] = operands.as_slice() else {
        bail!("systemctl needs a command")
    };
    if names.is_empty() && !matches!(*verb, "daemon-reload" | "daemon-reexec" | "reset-failed") {
        bail!("systemctl {verb} is not supported on a local machine");
    }
    let mut exit_code = 0;
    for name in names {
        let (output, code) = match Unit::load(name.trim_end_matches(".service"))? {
            Some(unit) => apply_verb(verb, &unit, flags.contains(&"--now"))?,
            // kubeadm matches this exact text.
            None => ("Loaded: not-found\n", EXIT_UNKNOWN_UNIT),
        };
        stdout().write_all(output.as_bytes())?;
        exit_code = exit_code.max(code);
    }
    Ok(exit_code.into())
}

fn apply_verb(verb: &str, unit: &Unit, has_now_flag: bool) -> Result<(&'static str, u8)> {
    if matches!(verb, "enable" | "disable") {
        unit.set_unit_enabled(verb == "enable")?;
    }
    match verb {
        "status" | "is-active" => {
            return Ok(if unit.is_active()? {
                ("active\n", 0)
            } else {
                ("inactive\n", EXIT_INACTIVE)
            });
        }
        "is-enabled" => return Ok(("enabled\n", 0)),
        "enable" | "disable" if !has_now_flag => {}
        "start" | "enable" => unit.start()?,
        "stop" | "disable" => unit.stop()?,
        "restart" | "reload" | "reload-or-restart" => unit.stop().and_then(|()| unit.start())?,
        _ => bail!("systemctl {verb} is not supported on a local machine"),
    }
    Ok(("", 0))
}
