//! Errors of calls to external systems.

use std::error::Error;

use crate::codes::{KEEPS_FAILING, PLANE_UNREADY};
use crate::{Blocker, Code};

/// The error of a query, an action or a write.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// A retry may succeed. Holds the error message.
    Transient(String),
    /// The cause and the fix are known.
    Blocked(Blocker),
}

impl Failure {
    /// Builds a [`Failure::Blocked`].
    pub fn blocked(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::Blocked(Blocker::new(code, cause, fix))
    }

    /// Returns the blocker. A transient failure becomes `keeps-failing`, with `transient_fix`.
    pub fn into_blocker(self, transient_fix: &str) -> Blocker {
        match self {
            Self::Blocked(blocker) => blocker,
            Self::Transient(cause) => Blocker::new(KEEPS_FAILING, cause, transient_fix),
        }
    }

    /// Returns the blocker. A transient failure becomes `plane-unready`.
    pub fn into_management_blocker(self) -> Blocker {
        match self {
            Self::Blocked(blocker) => blocker,
            Self::Transient(cause) => Blocker::new(
                PLANE_UNREADY,
                cause,
                "check that the API server is running and reachable",
            ),
        }
    }

    /// The error message, without the fix.
    pub fn cause(&self) -> &str {
        match self {
            Self::Transient(cause) | Self::Blocked(Blocker { cause, .. }) => cause,
        }
    }
}

impl<E: Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Transient(format_error_chain(&error))
    }
}

/// Joins `error` and its sources with colons, omitting a source that is already quoted.
pub fn format_error_chain(error: &dyn Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
