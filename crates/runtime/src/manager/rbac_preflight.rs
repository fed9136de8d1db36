//! Reviews the manager's RBAC permissions, and stops the controllers that lack a required one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use capyard_kube_client::map_api_error;
use capyard_kube_client::rbac::{
    Permission, Subject, build_permission_blocker, find_missing_permissions,
};
use tokio::time::sleep;

use super::Manager;
use crate::Backoff;
use crate::metrics::GaugeSample;
use crate::state::PermissionDenial;

/// Missing permissions are polled, because no watch event reports a new grant.
const PERMISSION_POLL_INTERVAL: Duration = Duration::from_secs(3);
const REVIEW_BACKOFF: Backoff = Backoff::constant(PERMISSION_POLL_INTERVAL);

impl Manager {
    /// Reviews all declared permissions, and returns the missing ones that stop a controller.
    pub(super) async fn run_rbac_preflight(self: &Arc<Self>) -> BTreeSet<Permission> {
        let namespace = &self.shared.scope.namespace;
        let declared_permissions = self
            .controllers
            .iter()
            .flat_map(|controller| controller.access.list_permissions(namespace));
        let denied_permissions = self
            .review_permissions(declared_permissions.collect())
            .await;
        if !denied_permissions.is_empty() {
            build_permission_blocker("the manager", &denied_permissions).log();
        }
        self.update_denials(&denied_permissions)
    }

    /// Polls until all `denied_permissions` are granted, and resumes each controller that has its
    /// own.
    pub(super) async fn wait_for_permissions(
        self: &Arc<Self>,
        mut denied_permissions: BTreeSet<Permission>,
    ) {
        while !denied_permissions.is_empty() {
            sleep(PERMISSION_POLL_INTERVAL).await;
            denied_permissions =
                self.update_denials(&self.review_permissions(denied_permissions).await);
        }
    }

    /// Returns the denied subset of `permissions`. Retries until the API server responds.
    async fn review_permissions(&self, permissions: BTreeSet<Permission>) -> BTreeSet<Permission> {
        loop {
            match find_missing_permissions(&self.shared.api, Subject::Caller, permissions.clone())
                .await
            {
                Ok(denied) => return denied,
                Err(error) => map_api_error("review the manager's permissions", &error)
                    .into_management_blocker()
                    .log(),
            }
            REVIEW_BACKOFF.sleep(0, &*self.shared.environment).await;
        }
    }

    /// Stops or resumes each controller, and returns the `denied_permissions` that stop one.
    fn update_denials(
        self: &Arc<Self>,
        denied_permissions: &BTreeSet<Permission>,
    ) -> BTreeSet<Permission> {
        let mut blocking_permissions = BTreeSet::new();
        for (controller_index, controller) in self.controllers.iter().enumerate() {
            let kind = controller.format_kind();
            let missing_permissions = &controller
                .access
                .list_required_permissions(&self.shared.scope.namespace)
                & denied_permissions;
            let blocker = (!missing_permissions.is_empty())
                .then(|| build_permission_blocker("the manager", &missing_permissions));
            blocking_permissions.extend(missing_permissions);
            self.with_state(|state| {
                let current_blocker = state
                    .permission_denials
                    .get(&controller_index)
                    .map(|entry| &entry.blocker);
                if current_blocker == blocker.as_ref() {
                    return;
                }
                match blocker {
                    Some(blocker) => {
                        tracing::warn!(kind, "this controller is stopped: {}", blocker.cause);
                        let gauge = GaugeSample::ControllerStopped { kind }.record();
                        state.permission_denials.insert(
                            controller_index,
                            PermissionDenial {
                                blocker,
                                _gauge: gauge,
                            },
                        );
                    }
                    None => {
                        tracing::info!(kind, "this controller now has its permissions");
                        state.permission_denials.remove(&controller_index);
                    }
                }
                let keys = state
                    .work_queue
                    .keys()
                    .filter(|key| key.controller_index == controller_index);
                for key in Vec::from_iter(keys.cloned()) {
                    state.enqueue(&key);
                }
            });
        }
        blocking_permissions
    }
}
