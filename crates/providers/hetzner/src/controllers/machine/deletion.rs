//! Shuts down and deletes the server of an HCloudMachine.

use std::ops::RangeInclusive;
use std::time::Duration;

use capyard_api::Resource;
use capyard_findings::Failure;
use capyard_provider_sdk::codes::{CREDENTIALS_MISMATCH, OWNER_CONFLICT};
use capyard_provider_sdk::{get_owner_id, is_create_requested, wait_for_pending_create};
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};
use serde_json::Value;

use super::target;
use crate::api::HCloudMachine;
use crate::client::resources::{LabelledResource, PlacementGroup, Server};
use crate::client::{ClientPool, GetQuery, ListQuery, Mutation, MutationRequest, ProjectClient};
use crate::controllers::scope::ClusterScope;
use crate::controllers::servers::{find_server, format_action_key};

/// The delays between polls for a graceful shutdown: 30 seconds in total.
const SHUTDOWN_POLL_SECONDS: [u64; 6] = [1, 2, 4, 6, 8, 9];

/// Succeeds once `object` has no server.
pub(super) fn delete_server(
    clients: &ClientPool,
    object: &HCloudMachine,
    owner_id: &str,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    // Otherwise a create action in progress would leak its server.
    if cx.is_action_running(&ActionKey::new(format_action_key("create", owner_id))) {
        return Err(ReconcileError::waiting(
            "Hetzner to finish creating the server",
        ));
    }
    let may_exist = is_create_requested(object) || object.spec.provider_id.is_some();
    let (scope, server) = match find_server_to_delete(clients, object, may_exist, cx) {
        Ok(Some(scope_and_server)) => scope_and_server,
        Ok(None) => return Ok(()),
        Err(ReconcileError::Blocked(blocker)) if blocker.code == OWNER_CONFLICT => return Ok(()),
        Err(ReconcileError::Blocked(blocker)) if blocker.code == CREDENTIALS_MISMATCH => {
            return Err(ReconcileError::Blocked(blocker));
        }
        Err(error) if may_exist || error.is_incomplete() => return Err(error),
        Err(_) => return Ok(()),
    };
    // The HetznerCluster stores no fingerprint while it waits for its machines to be deleted, and
    // this server may be the last resource that can verify a rotated token.
    if !scope
        .client
        .fingerprint
        .is_stored_on(scope.hetzner_cluster.as_ref())
    {
        scope.client.fingerprint.store_on_object(object, cx);
    }
    target::remove_target(&scope, &server, owner_id, cx)?;
    let get_query = GetQuery::new(&scope.client, server.metadata.id);
    let mut invalidated_keys = vec![
        scope.build_list_query::<Server>().query_key(),
        ListQuery::<Server>::by_name(&scope.client, object.name()).query_key(),
        get_query.query_key(),
    ];
    invalidated_keys.extend(
        server
            .placement_group
            .as_ref()
            .map(|_| scope.build_list_query::<PlacementGroup>().query_key()),
    );
    let needs_shutdown = object.spec.provider_id.is_some() && server.status == "running";
    Err(cx.run_action_until_observed(
        ActionKey::new(format_action_key("delete", owner_id)),
        ServerDeletion {
            client: scope.client,
            server,
            get_query,
            needs_shutdown,
            invalidated_keys,
        },
        "Hetzner to delete the server",
    ))
}

/// Upstream does not record its create requests. So even if `may_exist` is false, this searches for
/// a server once the cluster's infrastructure is provisioned.
fn find_server_to_delete(
    clients: &ClientPool,
    object: &HCloudMachine,
    may_exist: bool,
    cx: &mut ReconcileContext,
) -> Result<Option<(ClusterScope, Server)>, ReconcileError> {
    let cluster = cx.get_cluster_by_label(object)?.ok_or_else(|| {
        ReconcileError::blocked(
            REFERENCE_MISSING,
            "the Cluster no longer exists, so the API token cannot be found",
            "delete the server manually, then remove this object's finalizer",
        )
    })?;
    if !may_exist && !cluster.is_infrastructure_provisioned() {
        return Ok(None);
    }
    let scope = ClusterScope::open_for_machine(clients, &cluster, object, cx)?;
    let server = match find_server(&scope, object, cx)? {
        None if is_create_requested(object) && object.spec.provider_id.is_none() => {
            find_pending_server(&scope, object, cx)?
        }
        server => server,
    };
    Ok(server.map(|server| (scope, server)))
}

/// Finds a server whose create response was lost. It queries by name, because a paginated list can
/// miss an existing server.
fn find_pending_server(
    scope: &ClusterScope,
    object: &HCloudMachine,
    cx: &mut ReconcileContext,
) -> Result<Option<Server>, ReconcileError> {
    wait_for_pending_create(object, cx)?;
    let same_name_servers =
        cx.run_query(ListQuery::<Server>::by_name(&scope.client, object.name()))??;
    Ok(same_name_servers
        .iter()
        .find(|server| {
            server.get_owner_id().is_some() && server.get_owner_id() == get_owner_id(object)
        })
        .cloned())
}

/// The runtime action that shuts a server down and deletes it.
struct ServerDeletion {
    client: ProjectClient,
    server: Server,
    get_query: GetQuery<Server>,
    needs_shutdown: bool,
    invalidated_keys: Vec<QueryKey>,
}

impl Action for ServerDeletion {
    type Output = ();

    const TIMEOUT: Duration = Mutation::TIMEOUT;
    const RETRY_DELAY: RangeInclusive<Duration> = Mutation::RETRY_DELAY;

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        self.invalidated_keys.clone()
    }

    async fn run(self) -> Result<(), Failure> {
        // A shutdown only sends an ACPI signal. The server is deleted whether or not it powers off.
        if self.needs_shutdown
            && MutationRequest::start_action(&self.server, "shutdown", Value::Null)
                .execute(&self.client)
                .await
                .is_ok()
        {
            for seconds in SHUTDOWN_POLL_SECONDS {
                if self
                    .get_query
                    .fetch()
                    .await
                    .is_ok_and(|server| server.is_none_or(|server| server.status == "off"))
                {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(seconds)).await;
            }
        }
        MutationRequest::delete(&self.server)
            .execute(&self.client)
            .await
    }
}
