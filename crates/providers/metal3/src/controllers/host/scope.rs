//! A host with its Ironic node, and the helpers that run actions, wait for Ironic and back off.

use capyard_api::Resource;
use capyard_findings::Blocker;
use capyard_provider_sdk::codes::DEPLOYMENT_FAILED;
use capyard_runtime::{ActionKey, ReconcileContext, ReconcileError};
use jiff::Timestamp;

use crate::api::BareMetalHost;
use crate::client::bmc::{Bmc, NETWORK_BOOT_INTERFACE};
use crate::client::{
    IronicRequest, NetworkBootCountQuery, Node, NodeAction, NodeQuery, ProvisionState,
};
use crate::codes::RAMDISK_SILENT;

/// The wait reason of a host that `PROVISIONING_LIMIT` delays.
pub(super) const DELAYED_REASON: &str = "Delayed";

/// How long to wait for the ramdisk's callback before reporting a blocker. A large server needs 10
/// minutes to boot, and Ironic's own timeout is 30 minutes.
const RAMDISK_TIMEOUT_MINUTES: i64 = 15;

/// A registered host and its Ironic node, for one reconcile.
pub(super) struct HostScope<'a> {
    pub host: &'a BareMetalHost,
    pub bmc: Bmc,
    pub node_query: NodeQuery,
    pub node: Node,
}

/// Returns the key that all actions on the node of `host` share, so that they run sequentially.
pub(super) fn get_action_key(host: &BareMetalHost) -> String {
    format!("ironic/change/{}/{}", host.namespace(), host.name())
}

/// Runs `action` and returns `Waiting`. The action repeats until a new query result makes the
/// reconciler take another branch.
pub(super) fn run_action(
    host: &BareMetalHost,
    action: NodeAction,
    cx: &mut ReconcileContext,
) -> ReconcileError {
    let wait_message = format!("Ironic to {}", action.operation);
    cx.run_action_until_observed(ActionKey::new(get_action_key(host)), action, wait_message)
}

/// Returns 2 after the first failure, and doubles with each further one up to 512.
fn get_backoff_minutes(host: &BareMetalHost) -> i64 {
    1 << host.status.error_count.clamp(1, 9)
}

fn is_retry_due(host: &BareMetalHost, cx: &mut ReconcileContext) -> bool {
    match host.status.error_count {
        // A settings change resets `error_count` and keeps the message, so retry immediately.
        0 => !host.status.error_message.is_empty(),
        _ => cx.has_elapsed_or_requeue(
            host.status.last_updated.unwrap_or_default(),
            get_backoff_minutes(host) * 60,
        ),
    }
}

/// Handles a failed step: returns `blocker` during the backoff, and `Ok` when a retry is due.
/// Increments `status.errorCount` on the first failure and on each retry.
pub(super) fn wait_for_retry(
    host: &BareMetalHost,
    mut blocker: Blocker,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let is_due = is_retry_due(host, cx);
    let error_count = host.status.error_count;
    if is_due || error_count == 0 {
        let now = cx.now();
        cx.patch_status(host, |host| {
            host.status.error_count = error_count.saturating_add(1);
            host.status.last_updated = Some(now);
        });
    }
    if is_due {
        return Ok(());
    }
    blocker.fix += &format!(
        ". The step is retried {} minutes after the last attempt",
        get_backoff_minutes(host)
    );
    Err(ReconcileError::Blocked(blocker))
}

impl HostScope<'_> {
    /// Sends `requests` in one action. `operation` is a verb phrase for messages.
    pub(super) fn send_requests(
        &self,
        operation: &str,
        requests: impl Into<Vec<IronicRequest>>,
        cx: &mut ReconcileContext,
    ) -> ReconcileError {
        run_action(
            self.host,
            self.node_query.build_action(operation, requests),
            cx,
        )
    }

    /// Returns `Ok` once `PROVISIONING_LIMIT` and the backoff after `previous_failure` allow a
    /// ramdisk boot. A retry that the limit delays does not increment `status.errorCount`.
    pub(super) fn wait_until_boot_allowed(
        &self,
        previous_failure: Option<Blocker>,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let ironic = &self.node_query.ironic;
        if self.is_network_boot()
            && (previous_failure.is_none() || is_retry_due(self.host, cx))
            && cx.run_query(NetworkBootCountQuery(ironic.clone()))??
                >= ironic.settings().provisioning_limit
        {
            return Err(ReconcileError::waiting_with_reason(
                DELAYED_REASON,
                "another host's network boot to finish: PROVISIONING_LIMIT is reached",
            ));
        }
        previous_failure.map_or(Ok(()), |blocker| wait_for_retry(self.host, blocker, cx))
    }

    /// Sends `requests` that boot the ramdisk. Call [`Self::wait_until_boot_allowed`] first.
    pub(super) fn boot_ramdisk(
        &self,
        operation: &str,
        requests: impl Into<Vec<IronicRequest>>,
        cx: &mut ReconcileContext,
    ) -> ReconcileError {
        let action = NodeAction {
            is_network_boot: self.is_network_boot(),
            ..self.node_query.build_action(operation, requests)
        };
        run_action(self.host, action, cx)
    }

    fn is_network_boot(&self) -> bool {
        self.bmc.boot_interface == NETWORK_BOOT_INTERFACE
    }

    /// Returns `Ok` once the node is in a stable provision state and is not locked.
    pub(super) fn wait_until_idle(&self, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        let state = &self.node.provision_state;
        if self.node.is_waiting_for_ramdisk() {
            if let Some(updated_at) = self.node.provision_updated_at
                && cx.has_elapsed_or_requeue(
                    updated_at.max(cx.observed_since()),
                    RAMDISK_TIMEOUT_MINUTES * 60,
                )
            {
                let duration = format!("for over {RAMDISK_TIMEOUT_MINUTES} minutes");
                return Err(ReconcileError::Blocked(
                    self.build_ramdisk_timeout_blocker(&duration),
                ));
            }
            Err(ReconcileError::waiting(format_args!(
                "the ramdisk to call back; the Ironic node is in the state {state}"
            )))
        } else if self.node.is_transitioning() {
            Err(ReconcileError::waiting(format_args!(
                "the Ironic node to leave the state {state}"
            )))
        } else if self.node.is_locked() {
            Err(ReconcileError::waiting("Ironic to release the node's lock"))
        } else {
            Ok(())
        }
    }

    /// Returns the blocker for a node whose `step`, which began at `started_at`, has failed.
    pub(super) fn build_failure_blocker(
        &self,
        step: &str,
        started_at: Option<Timestamp>,
    ) -> Blocker {
        let last_error = self.node.get_last_error();
        // Ironic 39 leaves `last_error` empty after an inspection timeout.
        let is_inspection_timeout =
            last_error.is_empty() && self.node.get_state() == ProvisionState::InspectFailed;
        if is_inspection_timeout || self.node.has_ramdisk_timeout() {
            let elapsed_minutes = match (self.node.provision_updated_at, started_at) {
                (Some(failed_at), Some(started_at)) => {
                    failed_at.duration_since(started_at).as_mins().max(0)
                }
                _ => 0,
            };
            return self.build_ramdisk_timeout_blocker(&format!(
                "by Ironic's timeout, {elapsed_minutes}m into {step}"
            ));
        }
        Blocker::new(
            DEPLOYMENT_FAILED,
            format!("{step} has failed: {last_error}"),
            "read the ironic-conductor log for details, and correct the reported error",
        )
    }

    fn build_ramdisk_timeout_blocker(&self, duration: &str) -> Blocker {
        let state = &self.node.provision_state;
        let power_state = self
            .node
            .power_state
            .as_deref()
            .unwrap_or("unknown power state");
        let cause = format!(
            "the ramdisk has not called back {duration}; the Ironic node is in the state {state} ({power_state})"
        );
        let mut fix = format!(
            "read the host's console. Check that {}, and that the host can connect to Ironic's API",
            self.bmc.get_boot_requirements()
        );
        if self.node.driver_info["deploy_iso"].is_string() {
            fix += ". Ironic adds no kernel parameters to the ISO at DEPLOY_ISO_URL, so the ISO must set \
                    ipa-api-url and ipa-inspection-collectors; or set DEPLOY_KERNEL_URL and DEPLOY_RAMDISK_URL instead";
        }
        Blocker::new(RAMDISK_SILENT, cause, fix)
    }
}
