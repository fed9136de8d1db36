//! Actions: changes to external systems, and other work that is too slow for a reconcile.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use futures::future::BoxFuture;

use crate::task::{ErasedResult, erase_result, run_with_timeout};
use crate::{Backoff, QueryKey, ReconcileError};

/// Asynchronous work that a reconciler starts, usually to change an external system.
///
/// The result is kept only in memory, and only while a reconcile depends on it. An action must
/// therefore be idempotent.
pub trait Action: Send + 'static {
    /// The result of a successful run.
    type Output: Clone + Send + Sync + 'static;

    /// The time limit of one attempt.
    const TIMEOUT: Duration = Duration::from_secs(60);

    /// The bounds of the delay after a failure, which doubles with each consecutive failure.
    const RETRY_DELAY: RangeInclusive<Duration> =
        Duration::from_millis(200)..=Duration::from_secs(30);

    /// Returns the keys of the queries whose cached results are discarded after each attempt.
    fn invalidated_keys(&self) -> Vec<QueryKey> {
        Vec::new()
    }

    /// Performs the action.
    fn run(self) -> impl Future<Output = Result<Self::Output, Failure>> + Send;
}

/// Identifies an action. At most one action with a given key runs at a time.
///
/// Unlike a [`QueryKey`] it does not include a type, so that different actions on one resource can
/// exclude each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActionKey(Arc<str>);

impl ActionKey {
    /// Creates a key from `id`, which must be unique across controllers, such as
    /// `<provider>/<operation>/<resource ID>`. It appears in the log field `action`.
    pub fn new(id: impl AsRef<str>) -> Self {
        Self(id.as_ref().into())
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ActionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The state of an action, as a reconciler sees it.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum ActionState<T> {
    /// The action is queued or running, and has no result yet.
    Pending,
    /// The action succeeded.
    Done(T),
    /// The last attempt failed. Starting the action again retries it, with exponential backoff.
    Failed(Failure),
}

impl<T> ActionState<T> {
    /// Returns the output or the failure. While pending, returns "Waiting for `subject`".
    pub fn or_wait(self, subject: impl fmt::Display) -> Result<T, ReconcileError> {
        match self {
            Self::Pending => Err(ReconcileError::waiting(subject)),
            Self::Done(output) => Ok(output),
            Self::Failed(failure) => Err(failure.into()),
        }
    }
}

/// An object-safe wrapper of an [`Action`].
pub(crate) trait ErasedAction: Send {
    fn list_invalidated_keys(&self) -> Vec<QueryKey>;
    fn get_backoff(&self) -> Backoff;
    fn run_erased_action(self: Box<Self>) -> BoxFuture<'static, ErasedResult>;
}

impl<A: Action> ErasedAction for A {
    fn list_invalidated_keys(&self) -> Vec<QueryKey> {
        self.invalidated_keys()
    }

    fn get_backoff(&self) -> Backoff {
        let (min_delay, max_delay) = A::RETRY_DELAY.into_inner();
        Backoff::new(min_delay, max_delay)
    }

    fn run_erased_action(self: Box<Self>) -> BoxFuture<'static, ErasedResult> {
        Box::pin(async move { erase_result(run_with_timeout(A::TIMEOUT, (*self).run()).await) })
    }
}
