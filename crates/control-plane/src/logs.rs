//! Cached reads of a component's log, for quoting in a blocker.

use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::{Query, ReconcileContext};

const LOG_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// The log of one pod or host service.
pub trait LogSource: Send + Sync + 'static {
    /// Identifies the log. Sources with equal keys share one query.
    fn cache_key(&self) -> String;

    /// Fetches the last lines of the log.
    fn fetch_log(&self) -> impl Future<Output = Result<String, Failure>> + Send;
}

/// Returns the cached log of `source`, or `None` if the query is pending or has failed.
pub fn read_log(source: impl LogSource, cx: &mut ReconcileContext) -> Option<String> {
    cx.run_query(LogQuery(source)).ok()?.ok()
}

struct LogQuery<S>(S);

impl<S: LogSource> Query for LogQuery<S> {
    type Output = String;

    fn format_id(&self) -> String {
        self.0.cache_key()
    }

    fn get_refresh_interval(&self, _: &String) -> Option<Duration> {
        Some(LOG_REFRESH_INTERVAL)
    }

    async fn fetch(&self) -> Result<String, Failure> {
        self.0.fetch_log().await
    }
}
