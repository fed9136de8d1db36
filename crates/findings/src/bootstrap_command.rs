//! The format in which a message quotes a machine's bootstrap command.

use std::fmt;

const PREFIX: &str = "the bootstrap command `";

/// A bootstrap command, encoded as ``the bootstrap command `<command>` ``.
///
/// The command and the text after it, such as its output, may hold any secret. The support bundle
/// finds them by this format in conditions and log lines.
pub struct BootstrapCommand<'a>(pub &'a str);

impl BootstrapCommand<'_> {
    /// Returns the part of `text` before the first encoded command, or `None` if there is none.
    pub fn find_preceding_text(text: &str) -> Option<&str> {
        text.split_once(PREFIX)
            .map(|(preceding_text, _)| preceding_text)
    }
}

impl fmt::Display for BootstrapCommand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}`", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_encoded_command() {
        let text = format!(
            "Machine a: {} failed:\noutput",
            BootstrapCommand("login `id`")
        );
        assert_eq!(
            BootstrapCommand::find_preceding_text(&text),
            Some("Machine a: ")
        );
    }
}
