//! The format of the line that capyard prints to stderr when it exits with an error.

use std::fmt::Display;

const LABEL: &str = "error:";

/// A fatal error's message, encoded as `error: <message>`.
///
/// A parent process decodes it from the log of a daemon that has exited.
#[derive(Debug, PartialEq)]
pub struct ErrorLine<'a>(pub &'a str);

impl<'a> ErrorLine<'a> {
    /// Encodes the line. `style_label` may color the label, but only for a terminal.
    pub fn encode<D: Display>(&self, style_label: impl FnOnce(&'static str) -> D) -> String {
        format!("{} {}", style_label(LABEL), self.0)
    }

    /// Decodes an uncolored `line`. Returns `None` if it is any other output.
    pub fn decode(line: &'a str) -> Option<Self> {
        line.strip_prefix(LABEL)?.strip_prefix(' ').map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_through_text() {
        let error = ErrorLine("cannot bind: address in use");
        let line = error.encode(|label| label);
        assert_eq!(ErrorLine::decode(&line), Some(error));
    }

    #[test]
    fn ignores_other_output() {
        assert_eq!(ErrorLine::decode("  fix: free the port"), None);
    }
}
