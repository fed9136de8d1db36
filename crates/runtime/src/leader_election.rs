//! Leader election on a Lease. Each process measures time on its own monotonic clock, so clock skew
//! between hosts does not matter.

use std::sync::Arc;
use std::time::Duration;

use capyard_api::Kind;
use capyard_kube_client::rbac::Permission;
use capyard_kube_client::{
    ApiError, KubeClient, ListParams, ObjectRef, WatchEvent, Watcher, map_api_error,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Backoff, SystemEnvironment};

/// The `coordination.k8s.io/v1` Lease kind.
pub const LEASE_KIND: Kind = Kind::new("coordination.k8s.io", "v1", "Lease", "leases");

/// How long a standby waits after the last renewal that it has observed.
const LEASE_DURATION: Duration = Duration::from_secs(15);
/// How long a leader may act after it sent its last successful renewal. The rest of
/// [`LEASE_DURATION`] lets its requests in flight complete.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// The interval between renewals.
const RETRY_PERIOD: Duration = Duration::from_secs(2);
const ACQUIRE_BACKOFF: Backoff = Backoff::constant(RETRY_PERIOD);

/// One candidate in the election on a Lease.
pub struct LeaderElection {
    /// The client of the cluster that stores the Lease.
    pub api: KubeClient,
    /// The Lease object.
    pub lease: ObjectRef,
    /// The `holderIdentity`. It must be unique to this process, including across restarts.
    pub identity: String,
}

/// The deadline until which the leader may write. Once expired, it never becomes valid again.
#[derive(Clone)]
pub struct LeaseGuard(Arc<Mutex<Instant>>);

impl LeaseGuard {
    pub(crate) fn is_valid(&self) -> bool {
        Instant::now() < self.deadline()
    }

    fn deadline(&self) -> Instant {
        *self.0.lock()
    }

    fn set_deadline(&self, new_deadline: Instant) {
        let mut deadline = self.0.lock();
        if Instant::now() < *deadline {
            *deadline = new_deadline;
        }
    }
}

impl LeaderElection {
    /// Returns the RBAC permissions that a candidate needs on `lease`.
    pub fn list_permissions(lease: &ObjectRef) -> Vec<Permission> {
        Permission::for_object(lease, &["get", "list", "watch", "create", "patch"])
    }

    /// Waits until this process holds the Lease. Logs and retries every error.
    pub async fn acquire_lease(&self) -> LeaseGuard {
        loop {
            match self.try_acquire_lease().await {
                Ok(guard) => return guard,
                Err(error) => {
                    map_api_error(&format!("take {}", self.lease), &error)
                        .into_management_blocker()
                        .log();
                    ACQUIRE_BACKOFF.sleep(0, &SystemEnvironment).await;
                }
            }
        }
    }

    /// Waits until the Lease is free and acquires it. Unlike `acquire_lease`, it retries only after
    /// a conflict.
    pub async fn try_acquire_lease(&self) -> Result<LeaseGuard, ApiError> {
        loop {
            let result = match self.wait_until_expired().await {
                Ok(expired_lease) => self.write_claim(expired_lease).await,
                Err(error) => Err(error),
            };
            match result {
                Err(error) if error.code() == Some(409) => {}
                result => return result,
            }
        }
    }

    /// Renews the Lease periodically, and returns when `guard` has expired.
    pub async fn renew_lease(&self, guard: &LeaseGuard) {
        while guard.is_valid() {
            let _ = timeout_at(guard.deadline(), async {
                sleep(RETRY_PERIOD).await;
                let sent_at = Instant::now();
                match timeout(
                    RETRY_PERIOD * 2,
                    self.patch_if_holder(json!({ "renewTime": format_current_micro_time() })),
                )
                .await
                {
                    Ok(Ok(true)) => guard.set_deadline(sent_at + RENEW_DEADLINE),
                    Ok(Ok(false)) => guard.set_deadline(sent_at),
                    Ok(Err(error)) => map_api_error(&format!("renew {}", self.lease), &error)
                        .into_management_blocker()
                        .log(),
                    Err(_) => tracing::warn!("cannot renew {}: the request timed out", self.lease),
                }
            })
            .await;
        }
    }

    /// Clears the holder, so that a standby can lead immediately. If that fails, a standby leads
    /// when the Lease expires.
    pub async fn release_lease(&self) {
        let clear_holder = async || {
            self.patch_if_holder(json!({ "holderIdentity": null }))
                .await
        };
        // Try twice, because a cancelled renewal may still be applied between the read and the
        // write.
        let _ = timeout(RETRY_PERIOD * 2, async {
            clear_holder().await.is_ok() || clear_holder().await.is_ok()
        })
        .await;
    }

    /// Waits until the Lease is released or expired, and returns its last observed state.
    async fn wait_until_expired(&self) -> Result<Option<Value>, ApiError> {
        let mut watch = Watcher::new(self.api.clone(), ListParams::for_object(&self.lease));
        let mut event = watch.next().await?;
        let mut expiry_timeout = Duration::ZERO;
        loop {
            let lease = match event {
                WatchEvent::Listed(mut list) => list.items.pop(),
                WatchEvent::Applied(lease) => Some(lease),
                // Keep the previous timeout, because the holder may not have seen the deletion yet.
                WatchEvent::Deleted(_) => None,
            };
            if let Some(spec) = lease.as_ref().map(|lease| &lease["spec"]) {
                let is_held = spec["holderIdentity"]
                    .as_str()
                    .is_some_and(|holder| !holder.is_empty());
                let lease_duration =
                    Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0));
                expiry_timeout = if is_held {
                    lease_duration.max(LEASE_DURATION)
                } else {
                    Duration::ZERO
                };
            }
            match timeout(expiry_timeout, watch.next()).await {
                Ok(next) => event = next?,
                Err(_) => return Ok(lease),
            }
        }
    }

    async fn write_claim(&self, expired_lease: Option<Value>) -> Result<LeaseGuard, ApiError> {
        let sent_at = Instant::now();
        let now = format_current_micro_time();
        let transitions = expired_lease.as_ref().map_or(0, |lease| {
            lease["spec"]["leaseTransitions"].as_i64().unwrap_or(0) + 1
        });
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_DURATION.as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": transitions,
        });
        match expired_lease {
            Some(lease) => self.patch_spec(&lease, spec).await?,
            None => {
                self.api
                    .create(
                        &self.lease,
                        &json!({ "metadata": { "name": self.lease.name }, "spec": spec }),
                    )
                    .await?
            }
        };
        Ok(LeaseGuard(Arc::new(Mutex::new(sent_at + RENEW_DEADLINE))))
    }

    /// Patches the Lease with `spec` if this process holds it, and returns whether it does.
    async fn patch_if_holder(&self, spec: Value) -> Result<bool, ApiError> {
        match self
            .api
            .get(&self.lease)
            .await?
            .filter(|lease| lease["spec"]["holderIdentity"] == *self.identity)
        {
            Some(lease) => self.patch_spec(&lease, spec).await.map(|_| true),
            None => Ok(false),
        }
    }

    async fn patch_spec(&self, lease: &Value, spec: Value) -> Result<Value, ApiError> {
        let metadata = json!({ "resourceVersion": lease["metadata"]["resourceVersion"] });
        self.api
            .merge_patch(
                &self.lease,
                "",
                &json!({ "metadata": metadata, "spec": spec }),
            )
            .await
    }
}

fn format_current_micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}
