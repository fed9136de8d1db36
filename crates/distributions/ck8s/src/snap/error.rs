//! The error type for an invalid `bootstrapConfig`.

/// A problem in the user's config, and its fix. It quotes no config value, because any value may be
/// a secret.
#[derive(Debug, PartialEq)]
pub(crate) struct ConfigError {
    pub cause: String,
    pub fix: String,
}

impl ConfigError {
    pub(super) fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}
