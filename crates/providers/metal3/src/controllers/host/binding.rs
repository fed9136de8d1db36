//! Binds a host to one Ironic endpoint and one node, so that another Ironic's state is never
//! attributed to this host.
//!
//! Ironic has no instance ID. A node's UUID identifies its database, and the endpoint distinguishes
//! a lost database from a different Ironic. A different Ironic at the same endpoint is treated as a
//! lost database. That is safe, because a node for another server is rejected, and a host is
//! deleted only after Ironic has connected to its BMC and deprovisioned it.

use capyard_api::Resource;
use capyard_findings::Blocker;
use capyard_provider_sdk::codes::{CREDENTIALS_MISMATCH, OWNER_CONFLICT};
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::detachment::{add_detach_advice, allows_deletion_without_deprovisioning};
use super::finalizer::finalize_host;
use crate::api::{BareMetalHost, HostState, annotation};
use crate::client::bmc::Bmc;
use crate::client::{Node, NodeQuery, normalize_endpoint};

/// Returns the UUID of the host's node, or an empty string. After a takeover from upstream, only
/// the status has it.
pub(super) fn get_recorded_uuid(host: &BareMetalHost) -> &str {
    host.metadata
        .annotation(annotation::IRONIC_NODE)
        .unwrap_or(&host.status.provisioning.id)
}

/// Returns whether the host's status and annotations record no node in any Ironic.
pub(super) fn is_never_registered(host: &BareMetalHost) -> bool {
    matches!(host.state(), HostState::Unknown | HostState::Unmanaged)
        && get_recorded_uuid(host).is_empty()
}

/// Returns the host's node, if Ironic has one, and records it on the host.
pub(super) fn find_node(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    cx: &mut ReconcileContext,
) -> Result<Option<Node>, ReconcileError> {
    let node = cx.run_query(node_query.clone())??;
    let endpoint = node_query.ironic.settings().get_endpoint();
    if let Some(blocker) = find_mismatch(host, node_query, &endpoint, node.as_ref()) {
        if !host.is_deleting() {
            return Err(ReconcileError::Blocked(blocker));
        }
        if is_never_registered(host) || allows_deletion_without_deprovisioning(host) {
            finalize_host(host, cx)?;
            return Err(ReconcileError::Requeue);
        }
        return Err(ReconcileError::Blocked(add_detach_advice(blocker)));
    }
    if let Some(node) = &node {
        cx.patch_metadata(host, |metadata| {
            metadata.set_annotation(annotation::IRONIC_ENDPOINT, Some(&endpoint));
            metadata.set_annotation(annotation::IRONIC_NODE, Some(&node.uuid));
        });
        cx.patch_status(host, |BareMetalHost { status, .. }| {
            status.provisioning.id.clone_from(&node.uuid);
            status.powered_on = node.is_powered_on().or(status.powered_on);
        });
    }
    Ok(node)
}

/// Removes the binding annotations, so that any Ironic may register the host. Call this only after
/// Ironic has deleted the node.
pub(super) fn remove_binding(host: &BareMetalHost, cx: &mut ReconcileContext) {
    let keys = [annotation::IRONIC_ENDPOINT, annotation::IRONIC_NODE];
    cx.patch_metadata(host, |metadata| {
        metadata
            .annotations
            .retain(|key, _| !keys.contains(&key.as_str()))
    });
}

/// Returns a blocker if `node`, or its absence from the Ironic at `endpoint`, cannot be attributed
/// to this host.
fn find_mismatch(
    host: &BareMetalHost,
    node_query: &NodeQuery,
    endpoint: &str,
    node: Option<&Node>,
) -> Option<Blocker> {
    let is_recorded_node = node.is_some_and(|node| node.uuid == get_recorded_uuid(host));
    let recorded_endpoint = host
        .metadata
        .annotation(annotation::IRONIC_ENDPOINT)
        .map(normalize_endpoint);
    if let Some(recorded_endpoint) =
        recorded_endpoint.filter(|recorded| recorded != endpoint && !is_recorded_node)
    {
        let cause = format!(
            "the host is registered in the Ironic at {recorded_endpoint}, and the Ironic at {endpoint} \
             does not have its node"
        );
        let fix = format!(
            "correct IRONIC_ENDPOINT, and restart the manager. If this Ironic replaces the old one, \
             stop the old one, and annotate the host with {}={endpoint}",
            annotation::IRONIC_ENDPOINT
        );
        return Some(Blocker::new(CREDENTIALS_MISMATCH, cause, fix));
    }

    let node = node?;
    // Older upstream releases named a node without the namespace.
    let expected_names = [node_query.name.as_str(), &host.metadata.name];
    if let Some(other_name) = node
        .name
        .as_deref()
        .filter(|name| !expected_names.contains(name))
    {
        let cause = format!(
            "the Ironic node {other_name} already has the MAC address {}",
            node_query.mac
        );
        return Some(Blocker::new(
            OWNER_CONFLICT,
            cause,
            "delete one of the two BareMetalHosts: they describe the same server",
        ));
    }
    if is_recorded_node || is_same_server(host, node_query, node) {
        return None;
    }
    let cause = format!(
        "the node {} of the Ironic at {endpoint} has a different MAC address or BMC than this host",
        node_query.name
    );
    let fix = format!(
        "correct IRONIC_ENDPOINT, and restart the manager. If node {} is stale, delete it from Ironic",
        node.uuid
    );
    Some(Blocker::new(CREDENTIALS_MISMATCH, cause, fix))
}

/// Compares the boot MAC address if possible, and only otherwise the BMC address, because two sites
/// can use the same private BMC address.
fn is_same_server(host: &BareMetalHost, node_query: &NodeQuery, node: &Node) -> bool {
    if !node_query.mac.is_empty() && (node.has_port || node.has_only_other_ports) {
        return node.has_port;
    }
    let bmc = host
        .spec
        .bmc
        .as_ref()
        .and_then(|details| Bmc::parse(&details.address).ok());
    bmc.is_some_and(|bmc| bmc.matches_driver_info(&node.driver_info))
}
