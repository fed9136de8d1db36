//! Dispatches the roles in which the provider re-executes this binary. Role names and arguments
//! must stay stable, because running helpers and machines may be from another build.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use crate::{ROLE_COMMAND, guest, host};

/// Runs the role that `arguments[0]` names. Must be called before any thread starts, because most
/// roles enter namespaces.
pub fn run_role(arguments: &[OsString]) -> Result<ExitCode> {
    let [role, role_arguments @ ..] = arguments else {
        bail!("{ROLE_COMMAND} is an internal command")
    };
    let parse_uid = |text: &OsStr| {
        text.to_str()
            .and_then(|text| text.parse().ok())
            .context("the argument is not a numeric user ID")
    };
    match (role.to_str().unwrap_or_default(), role_arguments) {
        ("start-helper", [id]) => host::start_helper(parse_uid(id)?)?,
        ("helper", [id]) => host::run_helper(parse_uid(id)?)?,
        ("hub", [directory]) => host::run_hub(Path::new(directory))?,
        ("boot", [directory]) => host::boot_machine(Path::new(directory))?,
        ("enter", [directory, command @ ..]) => {
            return host::enter_machine(Path::new(directory), command);
        }
        ("shell", [id, command @ ..]) => {
            let id = id
                .to_string_lossy()
                .into_owned()
                .try_into()
                .map_err(anyhow::Error::msg)?;
            return host::run_shell(&id, command);
        }
        ("init", [directory]) => guest::run_init(Path::new(directory))?,
        ("first-boot", []) => guest::run_first_boot()?,
        ("restart", []) => guest::restore_services()?,
        ("systemctl", arguments) => return guest::run_systemctl(arguments),
        ("unit", [name]) => guest::supervise_unit(&name.to_string_lossy())?,
        _ => bail!("{ROLE_COMMAND} is an internal command"),
    }
    Ok(ExitCode::SUCCESS)
}
