//! Formats counts, durations and timestamps for messages.

use std::time::Duration;

use jiff::Timestamp;

/// Formats `count` with the singular or plural of `noun`, such as `1 error` or `2 errors`.
pub fn format_count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats `duration` with its two largest units, such as `3m 20s`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// Formats the duration from `time` until now. A future `time` gives `0s`.
pub fn format_age(time: Timestamp) -> String {
    format_duration(
        Timestamp::now()
            .duration_since(time)
            .try_into()
            .unwrap_or_default(),
    )
}

/// Formats `time` in UTC, followed by its age in parentheses.
pub fn format_time(time: Timestamp) -> String {
    format!(
        "{} ({} ago)",
        time.strftime("%Y-%m-%d %H:%M:%S UTC"),
        format_age(time)
    )
}
