//! Writes results to stdout and messages to stderr.

use std::fmt::Display;
use std::io::{self, Write};

use capyard_findings::Finding;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Human,
    Json,
}

/// Writes `text` to stdout. Exits with code 1 if the write fails, so that truncated output is not
/// taken for success.
pub(crate) fn print_result(text: impl Display) {
    let text = text.to_string();
    match writeln!(io::stdout().lock(), "{}", text.trim_end_matches('\n')) {
        Ok(()) => {}
        // The reader, such as `head`, has closed the pipe on purpose.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        Err(error) => {
            print_message(format_args!("error: cannot write to stdout: {error}"));
            std::process::exit(1);
        }
    }
}

/// Writes `value` to stdout as indented JSON with sorted keys.
pub(crate) fn print_json(value: &impl Serialize) {
    print_result(format_args!("{:#}", json!(value)));
}

/// Writes `text` to stderr. A write error is ignored, so that the command continues.
pub(crate) fn print_message(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// Writes `findings` to stderr, with their source excerpts.
pub(crate) fn print_findings(findings: &[Finding]) {
    for finding in findings {
        print_message(format_args!(
            "{}\n",
            finding.render(console::colors_enabled_stderr())
        ));
    }
}
