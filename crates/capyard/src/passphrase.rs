//! Reads the passphrase of a backup. It is never a command-line argument, which other users could
//! read.

use anyhow::Result;
use capyard_operations::usage_error;
use console::Term;

use crate::output::is_interactive;

const PASSPHRASE_VARIABLE: &str = "CAPYARD_BACKUP_PASSPHRASE";

/// Reads the passphrase of an existing backup from the environment or a prompt.
pub(crate) fn read_existing_passphrase() -> Result<String> {
    read_from_env()?.map_or_else(|| prompt_passphrase("Passphrase:"), Ok)
}

/// Reads the passphrase for a new backup. It prompts twice, because a typo would be detected only
/// by a restore.
pub(crate) fn read_new_passphrase() -> Result<String> {
    if let Some(passphrase) = read_from_env()? {
        return Ok(passphrase);
    }
    let passphrase = prompt_passphrase("Passphrase for the backup:")?;
    if passphrase.is_empty() {
        return Err(usage_error(
            "the passphrase is empty",
            "enter a passphrase, or add --no-encrypt",
        ));
    }
    if passphrase != prompt_passphrase("Repeat the passphrase:")? {
        return Err(usage_error(
            "the two passphrases differ",
            "run the command again",
        ));
    }
    Ok(passphrase)
}

fn read_from_env() -> Result<Option<String>> {
    let Some(value) = std::env::var_os(PASSPHRASE_VARIABLE).filter(|value| !value.is_empty())
    else {
        return Ok(None);
    };
    value.into_string().map(Some).map_err(|_| {
        usage_error(
            format!("{PASSPHRASE_VARIABLE} is not UTF-8"),
            "set the environment variable to a UTF-8 string",
        )
    })
}

fn prompt_passphrase(prompt: &str) -> Result<String> {
    if !is_interactive() {
        return Err(usage_error(
            "there is no terminal to prompt for the passphrase",
            format!("set {PASSPHRASE_VARIABLE}"),
        ));
    }
    let terminal = Term::stderr();
    terminal.write_str(&format!("{prompt} "))?;
    Ok(terminal.read_secure_line()?)
}
