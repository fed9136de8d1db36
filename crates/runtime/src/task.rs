//! Helpers for background work: timeouts, panic handling, type erasure and blocking calls.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use capyard_findings::Failure;
use futures::FutureExt;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::codes::INTERNAL_ERROR;

/// The result of a query or an action, with its output type erased.
pub(crate) type ErasedResult = Result<Arc<dyn Any + Send + Sync>, Failure>;

pub(crate) fn erase_result<T: Send + Sync + 'static>(result: Result<T, Failure>) -> ErasedResult {
    result.map(|output| Arc::new(output) as _)
}

/// Awaits `future`, converting a timeout or a panic to a failure.
pub(crate) async fn run_with_timeout<T>(
    timeout: Duration,
    future: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    match tokio::time::timeout(timeout, AssertUnwindSafe(future).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(payload)) => Err(convert_panic(&*payload)),
        Err(_) => Err(Failure::Transient(format!(
            "no response within {} s",
            timeout.as_secs()
        ))),
    }
}

/// Converts a panic `payload` to an `internal-error` blocker.
pub(crate) fn convert_panic(payload: &(dyn Any + Send)) -> Failure {
    // Only a string literal is shown, because a formatted message could contain a secret.
    let detail = payload
        .downcast_ref::<&str>()
        .map(|message| format!(": {message}"))
        .unwrap_or_default();
    let fix = "report this as a bug, with the manager's log; other objects are not affected";
    Failure::blocked(
        INTERNAL_ERROR,
        format!("capyard panicked while reconciling this object{detail}"),
        fix,
    )
}

/// Runs CPU-bound or blocking `work` on this thread, and moves the thread's other tasks to another
/// worker. On a single-threaded runtime it only calls `work`.
pub fn run_blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

/// Runs blocking `task` after all earlier work with the same `queue_name`. Waiting in the queue
/// occupies no thread.
pub(crate) async fn run_in_queue<T>(queue_name: &str, task: impl FnOnce() -> T) -> T {
    type Queue = Arc<tokio::sync::Mutex<()>>;
    static QUEUES: parking_lot::Mutex<BTreeMap<String, Queue>> =
        parking_lot::Mutex::new(BTreeMap::new());
    // A single-threaded runtime is already sequential. `QUEUES` is process-wide, and one simulation
    // must not wait for another.
    if Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return task();
    }
    let queue = {
        let mut queues = QUEUES.lock();
        queues.retain(|_, queue| Arc::strong_count(queue) > 1);
        queues.entry(queue_name.into()).or_default().clone()
    };
    let _guard = queue.lock().await;
    run_blocking(task)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn running_work_delays_only_its_own_queue() {
        let (start_sender, start_receiver) = tokio::sync::oneshot::channel();
        let (finish_sender, finish_receiver) = std::sync::mpsc::channel();
        let slow_task = tokio::spawn(run_in_queue("slow", move || {
            start_sender.send(()).unwrap();
            finish_receiver.recv().unwrap()
        }));
        start_receiver.await.unwrap();
        assert_eq!(run_in_queue("slow", || 1).now_or_never(), None);
        assert_eq!(tokio::spawn(run_in_queue("other", || 2)).await.unwrap(), 2);
        finish_sender.send(()).unwrap();
        slow_task.await.unwrap();
        assert_eq!(run_in_queue("slow", || 3).await, 3);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn runs_other_tasks_while_only_worker_blocks() {
        let task = tokio::spawn(async {
            let (sender, receiver) = std::sync::mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            run_blocking(|| receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(task.await.unwrap(), Ok(()));
    }
}
