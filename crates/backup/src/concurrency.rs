//! Runs API requests with bounded concurrency.

use futures::{StreamExt, TryStreamExt, stream};

use crate::error::Result;

const MAX_CONCURRENCY: usize = 8;

/// Returns the results of `requests` in order, or the first error.
pub(crate) async fn run_concurrently<T>(
    requests: impl IntoIterator<Item: Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(requests)
        .buffered(MAX_CONCURRENCY)
        .try_collect()
        .await
}
