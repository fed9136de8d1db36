//! Serialises the writes of concurrent `up` runs, with one Lease in each namespace.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result};
use capyard_kube_client::{KubeClient, ObjectRef};
use capyard_runtime::leader_election::{LEASE_KIND, LeaderElection};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};

use super::FIELD_MANAGER;
use crate::error::user_error;
use crate::lease::generate_holder_identity;
use crate::reporter::Reporter;

const NOTICE_DELAY: Duration = Duration::from_secs(5);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs `operation` while holding the Lease of each of `namespaces`. The Leases of a killed process
/// expire after 15 s.
pub(super) async fn run_with_lock(
    api: &KubeClient,
    namespaces: &BTreeSet<&str>,
    reporter: &dyn Reporter,
    operation: impl Future<Output = Result<()>>,
) -> Result<()> {
    let holder_identity = generate_holder_identity();
    let elections = Vec::from_iter(namespaces.iter().map(|namespace| LeaderElection {
        api: api.clone(),
        lease: ObjectRef::new(LEASE_KIND, namespace, FIELD_MANAGER),
        identity: holder_identity.clone(),
    }));
    let result = async {
        let mut renewals = FuturesUnordered::new();
        // Every run acquires the Leases in the same order, so two runs cannot deadlock.
        for election in &elections {
            let namespace = &election.lease.namespace;
            let acquire_result = tokio::select! {
                result = election.try_acquire_lease() => result,
                error = report_contention(namespace, reporter) => return Err(error),
                never = drive_renewals(&mut renewals) => match never {},
            };
            match acquire_result {
                Ok(lease_guard) => {
                    renewals.push(async move { election.renew_lease(&lease_guard).await })
                }
                // `Batch::verify` still detects a concurrent run.
                Err(error) if error.code() == Some(403) => {
                    reporter.report_message(&format!(
                        "warning: cannot lock namespace {namespace} against another `up`: {error}"
                    ));
                }
                Err(error) => {
                    return Err(error).context(format!(
                        "cannot acquire the Lease {namespace}/{FIELD_MANAGER}"
                    ));
                }
            }
        }
        // An expired Lease does not cancel `operation`, because a partial apply would be worse.
        tokio::select! {
            result = operation => result,
            never = drive_renewals(&mut renewals) => match never {},
        }
    }
    .await;
    join_all(elections.iter().map(LeaderElection::release_lease)).await;
    result
}

async fn drive_renewals(renewals: &mut FuturesUnordered<impl Future>) -> Infallible {
    while renewals.next().await.is_some() {}
    pending().await
}

/// Reports a message after [`NOTICE_DELAY`], and returns an error [`ACQUIRE_TIMEOUT`] later.
async fn report_contention(namespace: &str, reporter: &dyn Reporter) -> anyhow::Error {
    tokio::time::sleep(NOTICE_DELAY).await;
    reporter.report_message(&format!(
        "Waiting for another `up` to finish applying to namespace {namespace}"
    ));
    tokio::time::sleep(ACQUIRE_TIMEOUT).await;
    user_error(
        format!("another `up` holds the Lease {namespace}/{FIELD_MANAGER}, so nothing was applied"),
        "wait for the other `up` or stop it, and run `capyard up` again; the Lease's holderIdentity names its host",
    )
}
