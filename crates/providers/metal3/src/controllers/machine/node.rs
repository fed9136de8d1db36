//! Finds a host's Node, sets its provider ID and syncs labels from the host.

use std::sync::Arc;

use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_findings::codes::NODE_MISSING;
use capyard_provider_sdk::{Instance, MachineScope};
use capyard_runtime::{ReconcileContext, ReconcileError};

use super::addresses::{list_inspected_addresses, list_static_addresses};
use crate::api::{BareMetalHost, Metal3Cluster};

/// On a Node: its host's UID. Upstream's templates pass this label to the kubelet.
const HOST_UID_LABEL: &str = "metal3.io/uuid";
/// On a Metal3Cluster: the comma-separated prefixes of the labels that are copied from hosts to
/// Nodes.
pub(crate) const LABEL_SYNC_ANNOTATION: &str = "metal3.io/metal3-label-sync-prefixes";
/// How long after the end of provisioning a missing Node becomes a blocker.
const NODE_REGISTRATION_TIMEOUT_MINUTES: i64 = 20;

/// Syncs the host's labels to its Node. If no Node has the provider ID yet, finds the host's Node
/// and sets it.
pub(super) fn reconcile_node(
    host: &Arc<BareMetalHost>,
    scope: &MachineScope,
    instance: &Instance,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let MachineScope {
        machine, cluster, ..
    } = scope;
    let reference = cluster.spec.infrastructure_ref.as_ref();
    let infrastructure = cx
        .get_by_reference::<Metal3Cluster>(cluster.namespace(), reference)?
        .unwrap_or_default();
    // An unreachable workload cluster is not an error of the host. This object is requeued when the
    // connection succeeds.
    let Ok(workload) = cx.get_workload_cluster(cluster) else {
        return Ok(());
    };
    let Ok(node) = workload.get_node_by_provider_id(cx, &instance.provider_id) else {
        return Ok(());
    };

    if let Some(node) = node {
        let prefixes = Vec::from_iter(
            infrastructure
                .metadata
                .annotation(LABEL_SYNC_ANNOTATION)
                .unwrap_or_default()
                .split(',')
                .map(str::trim),
        );
        let is_synced = |key: &str| {
            key.split_once('/')
                .is_some_and(|(prefix, _)| prefixes.contains(&prefix))
        };
        workload.patch(cx, node.as_ref(), |Node { metadata, .. }| {
            metadata.labels.retain(|key, _| !is_synced(key));
            metadata.labels.extend(
                host.metadata
                    .labels
                    .clone()
                    .into_iter()
                    .filter(|(key, _)| is_synced(key)),
            );
        });
        return Ok(());
    } else if infrastructure.spec.cloud_provider_enabled == Some(true) || machine.is_deleting() {
        return Ok(());
    }

    let mut uninitialized_nodes = workload.list_nodes(cx).unwrap_or_default();
    uninitialized_nodes.retain(|node| node.needs_provider_id());
    // A Node that registers again keeps its name.
    uninitialized_nodes.retain(|node| machine.node_name().is_none_or(|name| node.name() == name));
    if uninitialized_nodes.is_empty() {
        return Ok(());
    }
    let mut other_hosts = Vec::new();
    for other in cx
        .list_by_cluster::<BareMetalHost>(cluster)?
        .into_iter()
        .filter(|other| other.name() != host.name())
    {
        other_hosts.push(HostIdentity::load(other, cx)?);
    }
    if let Some(node) = find_matching_node(
        &uninitialized_nodes,
        &HostIdentity::load(host.clone(), cx)?,
        &other_hosts,
    ) {
        workload.patch(cx, node, |Node { metadata, spec, .. }| {
            spec.provider_id.clone_from(&instance.provider_id);
            metadata
                .labels
                .insert(HOST_UID_LABEL.into(), host.metadata.uid.clone());
        });
    }
    Ok(())
}

/// The evidence that a Node belongs to a host, in ascending order of strength.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MatchStrength {
    /// The ramdisk's address or hostname. DHCP may have reassigned either since the inspection.
    Inspection,
    /// The name of the host or of its Metal3Machine.
    Name,
    StaticAddress,
    UidLabel,
}

/// The attributes that identify a host's Node, so that its kubelet needs neither the UID label nor
/// a provider ID.
struct HostIdentity {
    host: Arc<BareMetalHost>,
    static_addresses: Vec<String>,
}

impl HostIdentity {
    fn load(host: Arc<BareMetalHost>, cx: &mut ReconcileContext) -> Result<Self, ReconcileError> {
        Ok(Self {
            static_addresses: list_static_addresses(&host, cx)?,
            host,
        })
    }

    fn match_node(&self, node: &Node) -> Option<MatchStrength> {
        let Self {
            host,
            static_addresses,
        } = self;
        if let Some(uid) = node.metadata.label(HOST_UID_LABEL) {
            return (uid == host.metadata.uid).then_some(MatchStrength::UidLabel);
        }
        let has_any_address = |addresses: &[String]| {
            node.status
                .addresses
                .iter()
                .any(|entry| addresses.contains(&entry.address))
        };
        let hostname = host
            .status
            .hardware
            .as_ref()
            .map_or("", |hardware| &hardware.hostname);
        let has_hostname = node.name().split('.').next() == hostname.split('.').next();
        if has_any_address(static_addresses) {
            Some(MatchStrength::StaticAddress)
        } else if node.name() == host.name() || Some(node.name()) == host.get_machine_name() {
            Some(MatchStrength::Name)
        } else if static_addresses.is_empty()
            && (has_any_address(&list_inspected_addresses(host)) || has_hostname)
        {
            Some(MatchStrength::Inspection)
        } else {
            None
        }
    }
}

/// Returns the Node that matches `host` most strongly, among those that match it more strongly than
/// all `other_hosts`. A tie returns `None`, because a Node's provider ID is immutable.
fn find_matching_node<'a>(
    nodes: &'a [Arc<Node>],
    host: &HostIdentity,
    other_hosts: &[HostIdentity],
) -> Option<&'a Node> {
    let mut candidates = Vec::new();
    for node in nodes {
        if let Some(strength) = host.match_node(node)
            && other_hosts
                .iter()
                .all(|other| other.match_node(node) < Some(strength))
        {
            candidates.push((strength, node.as_ref()));
        }
    }
    let max_strength = candidates.iter().map(|(strength, _)| *strength).max()?;
    candidates.retain(|(strength, _)| *strength == max_strength);
    match candidates[..] {
        [(_, node)] => Some(node),
        _ => None,
    }
}

/// Returns `metal3://{host UID}` if the Machine has no Node yet and a Node has registered with that
/// provider ID. Older upstream templates pass this format to the kubelet.
pub(super) fn find_legacy_provider_id(
    host: &BareMetalHost,
    MachineScope {
        machine, cluster, ..
    }: &MachineScope,
    cx: &mut ReconcileContext,
) -> Option<String> {
    if machine.node_name().is_some() {
        return None;
    }
    let provider_id = format!("metal3://{}", host.metadata.uid);
    let node = cx
        .get_workload_cluster(cluster)
        .ok()?
        .get_node_by_provider_id(cx, &provider_id)
        .ok()?;
    node.map(|_| provider_id)
}

/// Returns a blocker if no Node has registered within `NODE_REGISTRATION_TIMEOUT_MINUTES`. Only
/// time during which the workload cluster is reachable counts; the Cluster reports connection
/// errors.
pub(super) fn check_registration_timeout(
    host: &BareMetalHost,
    MachineScope {
        machine, cluster, ..
    }: &MachineScope,
    cx: &mut ReconcileContext,
) -> Option<ReconcileError> {
    let provisioned_at = host
        .status
        .operation_history
        .provision
        .end
        .filter(|_| machine.node_name().is_none())?;
    let connected_at = cx.get_workload_cluster(cluster).ok()?.connected_since();
    if !cx.has_elapsed_or_requeue(
        provisioned_at.max(connected_at),
        NODE_REGISTRATION_TIMEOUT_MINUTES * 60,
    ) {
        return None;
    }
    let cause = format!(
        "the API server is reachable, but no Node has registered {NODE_REGISTRATION_TIMEOUT_MINUTES} minutes after \
         host {} was provisioned",
        host.name()
    );
    let fix = format!(
        "read the host's console. If its Node exists, label it {HOST_UID_LABEL}={}",
        host.metadata.uid
    );
    Some(ReconcileError::blocked(NODE_MISSING, cause, fix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Builds a host whose UID equals its name.
    fn build_host(name: &str, inspected_address: &str, static_addresses: &[&str]) -> HostIdentity {
        let host = json!({
            "metadata": { "name": name, "uid": name },
            "status": { "hardware": { "nics": [{ "ip": inspected_address }] } },
        });
        HostIdentity {
            host: Arc::new(serde_json::from_value(host).unwrap()),
            static_addresses: static_addresses.iter().map(ToString::to_string).collect(),
        }
    }

    fn build_node(name: &str, address: &str, host_uid: Option<&str>) -> Arc<Node> {
        let status = json!({ "addresses": [{ "type": "InternalIP", "address": address }] });
        let mut node: Node =
            serde_json::from_value(json!({ "metadata": { "name": name }, "status": status }))
                .unwrap();
        if let Some(uid) = host_uid {
            node.metadata
                .labels
                .insert(HOST_UID_LABEL.into(), uid.into());
        }
        Arc::new(node)
    }

    /// Returns the name of the Node of `host`, in a cluster that also has `host-b` and `host-c`.
    fn find_node_name<'a>(host: &HostIdentity, nodes: &'a [Arc<Node>]) -> Option<&'a str> {
        let other_hosts = [
            build_host("host-b", "10.0.0.2", &[]),
            build_host("host-c", "10.0.0.3", &["10.0.1.3"]),
        ];
        find_matching_node(nodes, host, &other_hosts).map(Resource::name)
    }

    #[test]
    fn matches_node_by_inspected_address() {
        let nodes = [build_node("node-1", "10.0.0.1", None)];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &[]), &nodes),
            Some("node-1")
        );
    }

    #[test]
    fn prefers_name_to_inspected_address() {
        let nodes = [
            build_node("node-1", "10.0.0.1", None),
            build_node("host-a", "10.0.0.2", None),
        ];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &[]), &nodes),
            Some("host-a")
        );
    }

    #[test]
    fn prefers_uid_label_to_name_and_static_address() {
        let nodes = [
            build_node("host-a", "10.0.0.1", None),
            build_node("node-2", "10.0.1.3", Some("host-a")),
        ];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &[]), &nodes),
            Some("node-2")
        );
    }

    #[test]
    fn rejects_node_named_after_other_host() {
        // DHCP has reassigned the inspected address of host-a to host-b.
        let nodes = [build_node("host-b", "10.0.0.1", None)];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &[]), &nodes),
            None
        );
    }

    #[test]
    fn rejects_node_with_uid_label_of_other_host() {
        let nodes = [build_node("host-a", "10.0.0.1", Some("host-b"))];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &[]), &nodes),
            None
        );
    }

    #[test]
    fn rejects_node_that_matches_two_hosts_equally() {
        let nodes = [build_node("node-1", "10.0.0.2", None)];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.2", &[]), &nodes),
            None
        );
    }

    #[test]
    fn ignores_inspected_address_of_host_with_static_address() {
        let nodes = [build_node("node-1", "10.0.0.1", None)];
        assert_eq!(
            find_node_name(&build_host("host-a", "10.0.0.1", &["10.0.1.1"]), &nodes),
            None
        );
    }
}
