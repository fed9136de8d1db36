//! The error type of a reconcile.

use std::fmt;

use capyard_api::conditions::WAITING_PREFIX;
use capyard_findings::{Blocker, Failure};

/// The result of a reconcile, including its writes.
pub type ReconcileResult<T = ()> = Result<T, ReconcileError>;

/// Why a reconcile returned early.
#[derive(Clone, Debug, PartialEq)]
pub enum ReconcileError {
    /// A watch or a query has no current result yet. The object is requeued when it has, and its
    /// status is not updated until then.
    CacheNotSynced,
    /// The reconciler queued a write and must read it back before it continues. The write requeues
    /// the object, and its status is not updated until then.
    ///
    /// The write must change an object that this reconcile has read, or nothing requeues it.
    Requeue,
    /// The object or its Cluster is paused. Contains the message of the `Paused` condition.
    Paused(String),
    /// A precondition is not met yet. A recorded read or a timer requeues the object.
    Waiting(WaitCondition),
    /// The workload cluster's API server does not respond. This never means that an object is
    /// absent.
    Unreachable(String),
    /// An error that needs user action.
    Blocked(Blocker),
    /// A transient error. The reconcile is retried with exponential backoff.
    Failed(String),
}

/// Describes what a reconcile waits for, for use in conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitCondition {
    /// The condition reason that upstream Cluster API uses for this wait, if it has one.
    pub reason: Option<&'static str>,
    /// The condition message.
    pub message: String,
}

impl ReconcileError {
    /// Creates a `Waiting` error with the message "Waiting for `subject`".
    pub fn waiting(subject: impl fmt::Display) -> Self {
        Self::Waiting(WaitCondition {
            reason: None,
            message: format!("{WAITING_PREFIX} for {subject}"),
        })
    }

    /// Like [`Self::waiting`], with the condition reason `reason`.
    pub fn waiting_with_reason(reason: &'static str, subject: impl fmt::Display) -> Self {
        Self::Waiting(WaitCondition {
            reason: Some(reason),
            message: format!("{WAITING_PREFIX} for {subject}"),
        })
    }

    /// Creates a blocker with a stable `code`, its `cause` and the `fix` that the user must apply.
    pub fn blocked(
        code: capyard_findings::Code,
        cause: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self::Blocked(Blocker::new(code, cause, fix))
    }

    /// Whether this is [`Self::CacheNotSynced`] or [`Self::Requeue`]. Code that tolerates other
    /// errors must propagate these two, because the reconcile has not seen the current state.
    pub fn is_incomplete(&self) -> bool {
        matches!(self, Self::CacheNotSynced | Self::Requeue)
    }

    /// Returns the condition reason of this wait, or `fallback` if there is none.
    pub fn reason_or(&self, fallback: &'static str) -> &'static str {
        match self {
            Self::Waiting(WaitCondition {
                reason: Some(reason),
                ..
            }) => reason,
            _ => fallback,
        }
    }
}

impl fmt::Display for ReconcileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CacheNotSynced => f.write_str("Waiting for the cache to sync"),
            Self::Requeue => f.write_str("Requeued after a write"),
            Self::Paused(message)
            | Self::Failed(message)
            | Self::Waiting(WaitCondition { message, .. }) => f.write_str(message),
            Self::Unreachable(cause) => {
                write!(f, "The cluster's API server does not respond: {cause}")
            }
            Self::Blocked(blocker) => f.write_str(&blocker.cause),
        }
    }
}

impl From<Failure> for ReconcileError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Transient(cause) => Self::Failed(cause),
            Failure::Blocked(blocker) => Self::Blocked(blocker),
        }
    }
}
