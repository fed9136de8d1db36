//! Maps a Cluster to its MaasCluster, and a MaasMachine to its machine in MAAS.

use std::sync::Arc;

use capyard_api::Cluster;
use capyard_provider_sdk::{get_infra_cluster, get_owner_id, is_create_requested};
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{MaasCluster, MaasMachine};
use crate::client::{HostQuery, RegionClient};

pub(super) fn get_maas_cluster(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Arc<MaasCluster>, ReconcileError> {
    get_infra_cluster(cluster, "a MaasMachine", cx)
}

/// Builds the query for the machine of `object`: by the agent name that contains its owner ID, or
/// by system ID alone if upstream allocated the machine.
pub(super) fn build_host_query(region: RegionClient, object: &MaasMachine) -> HostQuery {
    let provider_id = object.spec.provider_id.as_deref();
    let system_id = provider_id
        .and_then(|id| id.rsplit('/').next())
        .filter(|id| !id.is_empty());
    let agent_name = if system_id.is_some() && !is_create_requested(object) {
        String::new()
    } else {
        format!("capyard-{}", get_owner_id(object).unwrap_or_default())
    };
    HostQuery {
        region,
        agent_name,
        system_id: system_id.map(Into::into),
    }
}
