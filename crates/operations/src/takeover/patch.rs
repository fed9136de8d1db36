//! Patches an object with optimistic concurrency.

use std::time::Duration;

use anyhow::{Context, Result};
use capyard_kube_client::{KubeClient, ObjectRef};
use serde_json::Value;

const CONFLICT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Applies the merge patch that `build_patch` computes from the current object, and retries on a
/// conflict. Does nothing if `target` does not exist.
pub(super) async fn patch_with_retry(
    api: &KubeClient,
    target: &ObjectRef,
    build_patch: impl Fn(&Value) -> Value,
) -> Result<()> {
    let try_patch = async || {
        let Some(current) = api.get(target).await? else {
            return Ok(());
        };
        let mut patch = build_patch(&current);
        patch["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
        api.merge_patch(target, "", &patch).await.map(drop)
    };
    loop {
        match try_patch().await {
            Err(error) if error.code() == Some(409) => {
                tokio::time::sleep(CONFLICT_RETRY_DELAY).await
            }
            result => return result.with_context(|| format!("cannot patch {target}")),
        }
    }
}
