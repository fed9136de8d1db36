//! Errors that the user can fix.

/// An error with the action that resolves it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct UserError {
    cause: String,
    /// The action that resolves the error.
    pub fix: String,
    /// Whether the command line is invalid or names an unreadable file. That has its own exit code.
    pub is_usage_error: bool,
}

/// Builds a [`UserError`] for invalid manifests or an unexpected cluster state.
pub fn user_error(cause: impl Into<String>, fix: impl Into<String>) -> anyhow::Error {
    UserError {
        cause: cause.into(),
        fix: fix.into(),
        is_usage_error: false,
    }
    .into()
}

/// Builds a [`UserError`] for an invalid command line.
pub fn usage_error(cause: impl Into<String>, fix: impl Into<String>) -> anyhow::Error {
    UserError {
        cause: cause.into(),
        fix: fix.into(),
        is_usage_error: true,
    }
    .into()
}
