//! Parses env files of `NAME=value` lines with shell quoting rules. It never executes a command.

use std::sync::Arc;

use capyard_findings::{Finding, Location, Source};

use super::{Scope, Variables, split_name};
use crate::MAX_INPUT_BYTES;
use crate::codes::ENV_FILE_LINE;

impl Variables {
    /// Adds the variables in `source`, replacing any of the same name. Returns a warning for each
    /// line that only a shell can evaluate.
    pub fn load_env_file(&mut self, source: &Arc<Source>) -> Vec<Finding> {
        source.mark_secret();
        let mut rest = source.text.trim_start();
        let mut findings = Vec::new();
        while !rest.is_empty() {
            let start = source.text.len() - rest.len();
            if !rest.starts_with('#')
                && let Err(reason) = self.parse_assignment(&mut rest)
            {
                let finding = Finding::warning(
                    ENV_FILE_LINE,
                    format!("this line is skipped, since {reason}"),
                );
                let help = "write the line as NAME='value', or load the file in your shell and omit --env-file";
                findings.push(finding.help(help).at(Location::new(source, start..start)));
            }
            rest = rest
                .split_once('\n')
                .map_or("", |(_, next)| next)
                .trim_start();
        }
        findings
    }

    /// Parses one assignment, and advances `rest` to its end.
    fn parse_assignment(&mut self, rest: &mut &str) -> Result<(), String> {
        let export_remainder = rest
            .strip_prefix("export")
            .filter(|remainder| remainder.starts_with([' ', '\t']));
        let (name, remainder) = split_name(
            export_remainder.map_or(*rest, |remainder| remainder.trim_start_matches([' ', '\t'])),
        );
        let remainder = remainder.strip_prefix('=').filter(|_| !name.is_empty());
        *rest = remainder.ok_or("it is not of the form NAME=value")?;
        let value = self.parse_value(rest)?;
        let trailing_text = rest
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches([' ', '\t', ';', '\r']);
        if !trailing_text.is_empty() && !trailing_text.starts_with('#') {
            return Err(format!("the value of {name} has a space outside quotes"));
        }
        self.0.insert(name.into(), value);
        Ok(())
    }

    /// Parses a shell word with its quotes, escapes and variables, and advances `rest` to its end.
    fn parse_value(&self, rest: &mut &str) -> Result<String, String> {
        let mut value = String::new();
        let mut quote = None;
        while let Some(character) = rest.chars().next() {
            let remainder = &rest[character.len_utf8()..];
            let mut length = character.len_utf8();
            match (quote, character) {
                (None, ' ' | '\t' | '\r' | '\n' | ';') => break,
                (None, '"' | '\'') => quote = Some(character),
                (Some(opening_quote), _) if opening_quote == character => quote = None,
                (Some(_), '\r') if remainder.starts_with('\n') => {}
                (Some('\''), _) => value.push(character),
                (_, '\\')
                    if quote.is_none() || remainder.starts_with(['"', '$', '`', '\\', '\n']) =>
                {
                    let escaped_character = remainder.chars().next();
                    length += escaped_character.map_or(0, char::len_utf8);
                    value.extend(escaped_character.filter(|escaped| *escaped != '\n'));
                }
                (_, '`' | '$') if character == '`' || remainder.starts_with('(') => {
                    return Err("it runs a command".into());
                }
                // A shell would insert its process ID.
                (_, '$') if remainder.starts_with('$') => {
                    value += "$$";
                    length += 1;
                }
                (_, '$') => {
                    let (expanded_text, reference_length) = self.expand_reference(rest)?;
                    value += &expanded_text;
                    length = reference_length;
                }
                _ => value.push(character),
            }
            if value.len() > MAX_INPUT_BYTES {
                return Err("its value is too large".into());
            }
            *rest = &rest[length..];
        }
        quote.map_or(Ok(value), |_| Err("a quote is not closed".into()))
    }

    /// Expands the `$NAME` or `${NAME}` at the start of `text`. Returns its value and its length.
    fn expand_reference(&self, text: &str) -> Result<(String, usize), String> {
        let (expanded_text, length) = match split_name(&text[1..]).0 {
            "" if text.starts_with("${") => Scope {
                variables: self,
                defaults: Default::default(),
            }
            .expand_reference(text, 0),
            "" => (Ok("$".into()), 1),
            name => (
                self.0.get(name).cloned().ok_or_else(|| Some(name.into())),
                name.len() + 1,
            ),
        };
        // The message omits the name, because it may be part of a password that contains `$`.
        expanded_text
            .map(|value| (value, length))
            .map_err(|_| "it uses a variable that has no value".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENV_FILE: &str = "# note\r\nexport A=\"x y\" # why\r\nB='$A \\'\nC=$A-${A}#1\n\nD=\"l1\nl2 \\\" \\n\"\nE=\n\
                            F=$(cat hunter2)\nG=a b\nset -e\nH=$hunter2\nI=\"open\n";

    fn load_env_file() -> (Variables, Vec<Finding>) {
        let mut variables = Variables::default();
        let findings = variables.load_env_file(&Source::new("a.env", ENV_FILE));
        (variables, findings)
    }

    #[test]
    fn parses_values_like_a_shell() {
        let (variables, _) = load_env_file();
        let mut pairs: Vec<_> = variables
            .0
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        pairs.sort();
        assert_eq!(
            pairs,
            ["A=x y", "B=$A \\", "C=x y-x y#1", "D=l1\nl2 \" \\n", "E="]
        );
    }

    #[test]
    fn warns_of_lines_that_need_a_shell() {
        let (_, findings) = load_env_file();
        let lines: Vec<_> = findings
            .iter()
            .map(|finding| finding.location.as_ref().unwrap().line())
            .collect();
        assert_eq!(lines, [9, 10, 11, 12, 13]);
    }

    #[test]
    fn warnings_omit_file_content() {
        let (_, findings) = load_env_file();
        assert!(
            findings
                .iter()
                .all(|finding| !finding.render(false).contains("hunter2"))
        );
    }
}
