//! Adds and removes a control-plane server as a target of the load balancer.

use capyard_api::HasConditions;
use capyard_api::conditions::names::API_SERVER_POD_HEALTHY;
use capyard_provider_sdk::MachineScope;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::json;

use crate::client::MutationRequest;
use crate::client::resources::{LoadBalancer, Server};
use crate::controllers::scope::ClusterScope;
use crate::controllers::servers::format_action_key;

/// Succeeds once `server` is a target, or if the cluster has no load balancer.
pub(super) fn add_target(
    scope: &ClusterScope,
    server: &Server,
    machine_scope: &MachineScope,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(load_balancer) = scope.list_owned::<LoadBalancer>(cx)?.pop() else {
        return Ok(());
    };
    if load_balancer.has_target(server) {
        return Ok(());
    }
    // An open port passes the load balancer's health check long before the API server is ready.
    let machine = machine_scope.machine;
    let has_readiness_gate = machine
        .spec
        .readiness_gates
        .iter()
        .any(|gate| gate.condition_type == API_SERVER_POD_HEALTHY);
    if has_readiness_gate
        && !machine.conditions().is_true(API_SERVER_POD_HEALTHY)
        && machine_scope.cluster.is_control_plane_initialized()
        && !load_balancer.targets.is_empty()
    {
        return Err(ReconcileError::waiting(
            "the machine's API server to be healthy, before the server is added to the load balancer",
        ));
    }
    let shares_network = server.private_net.iter().any(|server_interface| {
        load_balancer
            .private_net
            .iter()
            .any(|interface| interface.network == server_interface.network)
    });
    let body = json!({ "type": "server", "server": { "id": server.metadata.id }, "use_private_ip": shares_network });
    let mutation = scope.build_mutation::<LoadBalancer>(MutationRequest::start_action(
        &load_balancer,
        "add_target",
        body,
    ));
    Err(mutation.run_until_observed(format_action_key("add_target", machine_scope.owner_id), cx))
}

/// Succeeds once `server` is not a target.
pub(super) fn remove_target(
    scope: &ClusterScope,
    server: &Server,
    owner_id: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let Some(load_balancer) = scope.list_owned::<LoadBalancer>(cx)?.pop() else {
        return Ok(());
    };
    if !load_balancer.has_target(server) {
        return Ok(());
    }
    let body = json!({ "type": "server", "server": { "id": server.metadata.id } });
    let mutation = scope.build_mutation::<LoadBalancer>(MutationRequest::start_action(
        &load_balancer,
        "remove_target",
        body,
    ));
    Err(mutation.run_until_observed(format_action_key("remove_target", owner_id), cx))
}
