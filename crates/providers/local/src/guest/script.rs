//! Runs a list of commands as cloud-init does, and reports which of them failed.

use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use capyard_findings::{BootstrapCommand, redact_secrets};
use fs_err as fs;
use fs_err::os::unix::fs::OpenOptionsExt;
use regex::Regex;

use crate::system::command::build_isolated_command;
use crate::system::store;

/// The number of log lines in a failure message: enough for kubeadm's error and its report on the
/// failing component.
const LOG_TAIL_LINE_COUNT: usize = 10;

/// A shell script that continues after a failed command, and writes a marker with each command's
/// exit status to the log.
pub(super) struct Script {
    commands: Vec<String>,
}

/// A command that exited with a non-zero status.
struct CommandFailure<'a> {
    command: &'a str,
    status: String,
    /// The log output up to the end of this command.
    log: String,
}

impl Script {
    /// Groups `lines` into complete commands. A command such as an `if` or a here-document can span
    /// several lines.
    pub(super) fn new(lines: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut commands = Vec::new();
        let mut pending_text = String::new();
        for line in lines {
            pending_text += &line;
            pending_text.push('\n');
            // An unmatched parenthesis is valid only inside a here-document, so appending one
            // detects an unterminated here-document.
            if !line.ends_with('\\')
                && is_valid_syntax(&pending_text)?
                && !is_valid_syntax(&format!("{pending_text})"))?
            {
                commands.push(std::mem::take(&mut pending_text));
            }
        }
        if !pending_text.is_empty() {
            commands.push(pending_text);
        }
        Ok(Self { commands })
    }

    /// Writes the script to `path` and runs it. Returns a description of the failure, if any
    /// command failed.
    pub(super) fn run(&self, path: &Path, log: &Path) -> Result<Option<String>> {
        // The marker function preserves `$?`, does not trigger `set -e` and is hidden from
        // `set -x`.
        let mut text = format!(
            "capyard_mark() {{ set -- \"$1\" $?; echo \"[command $1: status $2]\" >> '{}'; return \"$2\"; }}\n",
            log.display()
        );
        for (index, command) in self.commands.iter().enumerate() {
            text += &format!(
                "{command}{{ capyard_mark {} && :; }} 2>/dev/null\n",
                index + 1
            );
        }
        store::write_file(path, text, 0o700)?;

        let file = fs::OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(log)?
            .into_file();
        let start = usize::try_from(file.metadata()?.len())?;
        let status = build_isolated_command("sh")
            .arg(path)
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .status()?;
        let output =
            String::from_utf8_lossy(fs::read(log)?.get(start..).unwrap_or_default()).into_owned();
        let status = status
            .code()
            .map_or("a signal".into(), |code| code.to_string());
        Ok(describe_failures(&self.find_failures(&output, status)?))
    }

    fn find_failures(&self, output: &str, last_status: String) -> Result<Vec<CommandFailure<'_>>> {
        let marker = Regex::new(r"\[command (\d+): status (\d+)\]\n")?;
        let build_failure = |index: usize, status, end| {
            Some(CommandFailure {
                command: self.commands.get(index)?,
                status,
                log: marker.replace_all(&output[..end], "").into(),
            })
        };
        let mut failures = Vec::new();
        let mut completed_count = 0_usize;
        for captures in marker.captures_iter(output) {
            completed_count = captures[1].parse().unwrap_or(completed_count);
            let index = completed_count
                .checked_sub(1)
                .filter(|_| &captures[2] != "0");
            failures.extend(index.and_then(|index| {
                build_failure(index, captures[2].into(), captures.get_match().start())
            }));
        }
        // The first command without a marker is the one in which the script exited.
        failures.extend(build_failure(completed_count, last_status, output.len()));
        Ok(failures)
    }
}

fn is_valid_syntax(text: &str) -> Result<bool> {
    let mut shell = build_isolated_command("sh")
        .arg("-n")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // Ignore a write error, because the shell stops reading at the first syntax error.
    let _ = shell
        .stdin
        .take()
        .map(|mut input| std::io::Write::write_all(&mut input, text.as_bytes()));
    Ok(shell.wait()?.success())
}

/// Describes the fatal failure: that of the command that creates the sentinel file, or else the
/// last one.
fn describe_failures(failures: &[CommandFailure]) -> Option<String> {
    let fatal_index = failures
        .iter()
        .position(|failure| failure.command.contains(super::SENTINEL_PATH))
        .or(failures.len().checked_sub(1))?;
    let CommandFailure { status, log, .. } = &failures[fatal_index];
    let mut lines = vec![format!(
        "{} ended with status {status}:",
        BootstrapCommand(&failures[fatal_index].display_name())
    )];

    let is_relevant =
        |line: &&str| !line.trim().is_empty() && !line.starts_with("To see the stack trace");
    let log_lines: Vec<_> = log.lines().filter(is_relevant).collect();
    lines.extend(
        log_lines[log_lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..]
            .iter()
            .map(|line| redact_and_truncate(line, 300)),
    );
    let earlier = failures[..fatal_index].iter().take(3);
    lines.extend(earlier.map(|failure| {
        format!(
            "Before it, `{}` ended with status {}.",
            failure.display_name(),
            failure.status
        )
    }));
    Some(lines.join("\n").trim_end_matches(':').into())
}

impl CommandFailure<'_> {
    fn display_name(&self) -> String {
        let first_line = self.command.lines().next().unwrap_or_default();
        let command = match first_line.split_once(" && ") {
            Some((first_command, _)) if first_line.starts_with("kubeadm ") => first_command,
            _ => first_line,
        };
        redact_and_truncate(command, 100)
    }
}

/// Redacts secrets and truncates `line`, because it is copied into the object's status.
fn redact_and_truncate(line: &str, max_characters: usize) -> String {
    redact_secrets(line).chars().take(max_characters).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_script(lines: &[&str]) -> Option<String> {
        let directory = tempfile::tempdir().unwrap();
        let script = Script::new(lines.iter().map(ToString::to_string)).unwrap();
        script
            .run(
                &directory.path().join("script"),
                &directory.path().join("log"),
            )
            .unwrap()
    }

    #[test]
    fn markers_do_not_change_script_behaviour() {
        let lines = [
            "set -e",
            "false && true",
            "test $? = 1 || exit 7",
            "if true; then",
            "a=1",
            "fi",
            "cat <<END",
            "text",
            "END",
            "echo one \\",
            "two",
            "echo $a",
            "set +e",
            "sh -c 'exit 3'",
        ];
        let expected = "the bootstrap command `sh -c 'exit 3'` ended with status 3:\ntext\none two\n1\n\
                    Before it, `false && true` ended with status 1.";
        assert_eq!(run_script(&lines).unwrap(), expected);
    }

    #[test]
    fn reports_no_failure_when_all_commands_succeed() {
        assert_eq!(run_script(&["true", "echo fine"]), None);
    }

    #[test]
    fn reports_exiting_command_with_secrets_redacted() {
        let lines = [
            "echo abcdef.0123456789abcdef https://me:pw@example.com",
            "PASSWORD=hunter2; exit 9",
            "echo never",
        ];
        let expected = "the bootstrap command `PASSWORD=<hidden> exit 9` ended with status 9:\n<hidden> https://<hidden>@example.com";
        assert_eq!(run_script(&lines).unwrap(), expected);
    }
}
