//! The state of a Cluster that other controllers depend on.

use capyard_api::Cluster;
use capyard_api::conditions::names::REMOTE_CONNECTION_PROBE;
use capyard_pki::Endpoint;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::codes::ENDPOINT_INVALID;

/// Returns the Cluster's `spec.controlPlaneEndpoint`. Waits while it is unset, and blocks if it is
/// invalid.
pub fn get_endpoint(cluster: &Cluster) -> Result<Endpoint, ReconcileError> {
    let endpoint = &cluster.spec.control_plane_endpoint;
    if !endpoint.is_set() {
        return Err(ReconcileError::waiting(
            "the Cluster's spec.controlPlaneEndpoint",
        ));
    }
    Endpoint::new(&endpoint.host, endpoint.port).map_err(|error| {
        let fix = "set spec.controlPlaneEndpoint.host to a DNS name or to an address that both capyard and the machines can reach";
        ReconcileError::blocked(ENDPOINT_INVALID, format!("the Cluster's spec.controlPlaneEndpoint cannot be used: {error}"), fix)
    })
}

/// Returns whether `RemoteConnectionProbe` has failed for 60 s, after which the last observed state
/// of the workload cluster is stale.
pub fn is_unreachable_past_timeout(cluster: &Cluster, cx: &mut ReconcileContext) -> bool {
    let failed_probe = cluster
        .status
        .conditions
        .get(REMOTE_CONNECTION_PROBE)
        .filter(|probe| !probe.is_true());
    failed_probe.is_some_and(|probe| cx.has_elapsed_or_requeue(probe.last_transition_time, 60))
}
