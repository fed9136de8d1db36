//! All terminal input and output. Results are written to stdout, and progress to stderr.

mod layout;
mod logging;
mod progress;
mod prompt;
mod streams;

pub(crate) use self::layout::{
    LabeledText, format_labeled_rows, format_table, get_output_width, wrap_text,
};
pub(crate) use self::logging::init_logging;
pub(crate) use self::progress::{DownloadProgress, LiveRegion, ProgressStep, start_spinner};
pub(crate) use self::prompt::{is_interactive, prompt_line, prompt_yes_no, require_confirmation};
pub(crate) use self::streams::{Format, print_findings, print_json, print_message, print_result};
