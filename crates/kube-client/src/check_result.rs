//! The result of one diagnostic check.

use capyard_findings::Blocker;

/// The name and outcome of one check that `capyard doctor` prints.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckResult {
    /// The name of the check, in one or two words.
    pub name: &'static str,
    pub status: CheckStatus,
    /// The issuer of the server's certificate. Only the check of that issuer sets it.
    pub certificate_issuer: Option<String>,
}

/// The outcome of a check.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckStatus {
    /// The check passed. Contains a description of what was observed.
    Passed(String),
    /// An optional check failed.
    Warning(Blocker),
    /// A required check failed.
    Failed(Blocker),
}

impl CheckResult {
    /// Creates the result of a check whose failure is an error.
    pub fn required(name: &'static str, result: Result<String, Blocker>) -> Self {
        Self {
            name,
            status: result.map_or_else(CheckStatus::Failed, CheckStatus::Passed),
            certificate_issuer: None,
        }
    }

    /// Creates the result of a check whose failure is only a warning.
    pub fn optional(name: &'static str, result: Result<String, Blocker>) -> Self {
        Self {
            name,
            status: result.map_or_else(CheckStatus::Warning, CheckStatus::Passed),
            certificate_issuer: None,
        }
    }

    /// Returns the blocker if this is a required check that failed.
    pub fn get_failure(&self) -> Option<&Blocker> {
        match &self.status {
            CheckStatus::Failed(blocker) => Some(blocker),
            CheckStatus::Passed(_) | CheckStatus::Warning(_) => None,
        }
    }
}
