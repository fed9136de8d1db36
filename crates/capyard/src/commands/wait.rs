//! The wait that `up`, `down` and `replace` share.

use std::time::Duration;

use anyhow::Result;
use capyard_kube_client::KubeClient;
use capyard_operations::fleet::{ClusterId, Fleet};
use capyard_operations::status::ClusterTree;
use capyard_operations::wait::{RESUME_WAIT_FIX, wait_for_clusters};

use crate::interrupt::fail_on_interrupt;
use crate::reporter::StderrReporter;

/// Displays the trees of `cluster_ids` until `is_done` returns true. SIGINT ends the wait with an
/// error.
pub(super) async fn wait_until(
    api: &KubeClient,
    cluster_ids: &[ClusterId],
    timeout: Duration,
    is_done: impl Fn(&Fleet, &[ClusterTree]) -> bool,
) -> Result<Fleet> {
    fail_on_interrupt(
        RESUME_WAIT_FIX,
        wait_for_clusters(api, cluster_ids, timeout, &StderrReporter, is_done),
    )
    .await
}
