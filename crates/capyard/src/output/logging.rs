//! Logging for the long-running processes.

use tracing_subscriber::EnvFilter;

use super::streams::Format;

/// Sends log events to stderr. `CAPYARD_LOG` sets the filter, such as `debug`.
pub(crate) fn init_logging(format: Format) {
    let filter =
        EnvFilter::try_from_env("CAPYARD_LOG").unwrap_or_else(|_| "warn,capyard=info".into());
    let logger = tracing_subscriber::fmt()
        .with_target(false)
        .with_env_filter(filter)
        .with_writer(std::io::stderr);
    match format {
        Format::Human => logger.with_ansi(console::colors_enabled_stderr()).init(),
        Format::Json => logger.json().flatten_event(true).init(),
    }
}
