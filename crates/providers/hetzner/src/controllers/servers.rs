//! Maps an HCloudMachine to its server.

use capyard_api::Resource;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_provider_sdk::get_owner_id;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::HCloudMachine;
use crate::client::GetQuery;
use crate::client::resources::{LabelledResource, Server};
use crate::controllers::scope::{ClusterScope, build_owner_conflict};

const PROVIDER_ID_PREFIX: &str = "hcloud://";
/// Upstream's server label with the HCloudMachine's name.
pub(super) const NAME_LABEL: &str = "machine.caph-name";
/// Upstream's server label with the value `control_plane` or `worker`.
pub(super) const ROLE_LABEL: &str = "machine_type";

pub(crate) fn format_provider_id(server: &Server) -> String {
    format!("{PROVIDER_ID_PREFIX}{}", server.metadata.id)
}

/// Formats the key of the runtime action `operation` for the machine with `owner_id`.
pub(super) fn format_action_key(operation: &str, owner_id: &str) -> String {
    format!("hetzner/server/{owner_id}/{operation}")
}

/// Parses the server ID in `spec.providerID`. Returns `None` if that field is not set.
pub(super) fn parse_server_id(object: &HCloudMachine) -> Result<Option<i64>, ReconcileError> {
    let Some(provider_id) = &object.spec.provider_id else {
        return Ok(None);
    };
    match provider_id
        .strip_prefix(PROVIDER_ID_PREFIX)
        .and_then(|id| id.parse().ok())
    {
        Some(server_id) => Ok(Some(server_id)),
        None => Err(ReconcileError::blocked(
            INVALID_VALUE,
            format!("the provider ID {provider_id:?} is not that of a Hetzner Cloud server"),
            "restore the previous value of spec.providerID",
        )),
    }
}

/// Finds the server of `object` by its provider ID, or by its labels while that is not set.
pub(super) fn find_server(
    scope: &ClusterScope,
    object: &HCloudMachine,
    cx: &mut ReconcileContext,
) -> Result<Option<Server>, ReconcileError> {
    let servers = scope.list_labelled_resources::<Server>(cx)?;
    let machine_owner_id = get_owner_id(object).unwrap_or_default();
    let is_owned = |server: &Server| match (server.get_owner_id(), &server.metadata.labels) {
        (Some(server_owner_id), _) => server_owner_id == machine_owner_id,
        (None, labels) => {
            labels
                .get(NAME_LABEL)
                .is_some_and(|name| name == object.name())
                && labels.contains_key(ROLE_LABEL)
        }
    };
    let Some(id) = parse_server_id(object)? else {
        // A server without an owner ID that is older than this object was created by upstream for
        // another cluster of the same name.
        let is_from_this_cluster = |server: &Server| {
            server.get_owner_id().is_some()
                || Some(server.created) >= object.metadata.creation_timestamp
        };
        return Ok(servers
            .iter()
            .find(|server| is_owned(server) && is_from_this_cluster(server))
            .cloned());
    };

    let matching_server = match servers.iter().find(|server| server.metadata.id == id) {
        Some(server) => Some(server.clone()),
        None => cx.run_query(GetQuery::<Server>::new(&scope.client, id))??,
    };
    match matching_server {
        // A server whose ID and name both match belongs to this machine, even without its labels.
        Some(server)
            if !is_owned(&server)
                && (server.get_owner_id().is_some() || server.metadata.name != object.name()) =>
        {
            Err(build_owner_conflict(&server, machine_owner_id))
        }
        matching_server => Ok(matching_server),
    }
}
