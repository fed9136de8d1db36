//! Displays progress on stderr: redrawn on a terminal, and as plain lines otherwise.

use std::time::{Duration, Instant};

use capyard_binary_cache::DownloadReporter;
use capyard_operations::format::format_duration;
use console::{Term, style, truncate_str};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use super::streams::print_message;

const SPINNER_INTERVAL: Duration = Duration::from_millis(100);

fn can_redraw(term: &Term) -> bool {
    term.is_term() && std::env::var("TERM").is_ok_and(|name| name != "dumb")
}

/// A long-running step: a spinner on a terminal, and one line otherwise.
pub(crate) struct ProgressStep {
    title: String,
    bar: ProgressBar,
    started_at: Instant,
}

impl ProgressStep {
    pub(crate) fn start(title: impl Into<String>) -> Self {
        let title = title.into();
        let bar = start_spinner(title.clone());
        if bar.is_hidden() {
            print_message(&title);
        }
        Self {
            title,
            bar,
            started_at: Instant::now(),
        }
    }

    pub(crate) fn finish(self) {
        if !self.bar.is_hidden() {
            self.bar.finish_and_clear();
            let elapsed = style(format_duration(self.started_at.elapsed()))
                .for_stderr()
                .dim();
            print_message(format_args!(
                "{} {}  {elapsed}",
                style("✓").for_stderr().green(),
                self.title
            ));
        }
    }
}

/// Displays the progress of the current download.
#[derive(Default)]
pub(crate) struct DownloadProgress(Mutex<Option<ProgressStep>>);

impl DownloadReporter for DownloadProgress {
    fn on_start(&self, bundle: &str) {
        *self.0.lock() = Some(ProgressStep::start(format!("Fetching {bundle}")));
    }

    fn on_progress(&self, downloaded_bytes: u64, total_bytes: Option<u64>) {
        let Some(ProgressStep { bar, .. }) = &*self.0.lock() else {
            return;
        };
        if let (None, Some(total_bytes)) = (bar.length(), total_bytes)
            && let Ok(style) = ProgressStyle::with_template(
                "{spinner} {msg}  {bar:24.cyan/dim} {bytes} of {total_bytes}",
            )
        {
            bar.set_length(total_bytes);
            bar.set_style(style);
        }
        bar.set_position(downloaded_bytes);
    }

    fn on_finish(&self, _: &str) {
        if let Some(step) = self.0.lock().take() {
            step.finish();
        }
    }
}

/// Terminal lines that each draw overwrites.
pub(crate) struct LiveRegion {
    term: Term,
    drawn_lines: Vec<String>,
}

impl LiveRegion {
    /// Returns `None` if `term` does not support cursor movement.
    pub(crate) fn new(term: Term) -> Option<Self> {
        can_redraw(&term).then_some(Self {
            term,
            drawn_lines: Vec::new(),
        })
    }

    pub(crate) fn draw(&mut self, text: &str) {
        // Clip to the terminal's size, because a line that wraps or scrolls off cannot be
        // overwritten.
        let (row_count, column_count) = self.term.size();
        let height = usize::from(row_count).saturating_sub(2);
        let width = usize::from(column_count).saturating_sub(1);
        let mut lines: Vec<_> = text
            .lines()
            .map(|line| truncate_str(line, width, "…").into_owned())
            .collect();
        if lines.len() > height {
            let hidden_count = lines.split_off(height.saturating_sub(1)).len();
            lines.push(format!("… and {hidden_count} more"));
        }
        if lines != self.drawn_lines {
            let cursor_up = if self.drawn_lines.is_empty() {
                String::new()
            } else {
                format!("\r\x1b[{}A", self.drawn_lines.len())
            };
            let body: String = lines.iter().map(|line| format!("{line}\x1b[K\n")).collect();
            let _ = self.term.write_str(&format!("{cursor_up}{body}\x1b[J"));
            self.drawn_lines = lines;
        }
    }
}

/// Starts a spinner that is shown only on a terminal, and is cleared when it is dropped.
pub(crate) fn start_spinner(title: String) -> ProgressBar {
    let bar = if can_redraw(&Term::stderr()) {
        ProgressBar::new_spinner()
    } else {
        ProgressBar::hidden()
    };
    bar.enable_steady_tick(SPINNER_INTERVAL);
    bar.with_message(title)
        .with_finish(ProgressFinish::AndClear)
}
