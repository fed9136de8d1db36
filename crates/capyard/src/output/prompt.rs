//! Interactive prompts, which write to stderr and read from stdin.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use capyard_operations::usage_error;

pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Prints `question`, and returns the next input line without surrounding whitespace.
pub(crate) fn prompt_line(question: &str) -> Result<String> {
    write!(io::stderr(), "{question} ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

/// Returns true only if the answer is `y` or `yes`, in any case.
pub(crate) fn prompt_yes_no(question: &str) -> Result<bool> {
    Ok(matches!(
        prompt_line(&format!("{question} [y/N]"))?
            .to_lowercase()
            .as_str(),
        "y" | "yes"
    ))
}

/// Fails unless the user confirms `question`. The error ends with `nothing was <past_participle>`.
pub(crate) fn require_confirmation(question: &str, past_participle: &str) -> Result<()> {
    if !is_interactive() {
        return Err(usage_error(
            format!("there is no terminal for confirmation, so nothing was {past_participle}"),
            "add --yes",
        ));
    }
    if !prompt_yes_no(question)? {
        bail!("nothing was {past_participle}");
    }
    Ok(())
}
