//! Queries for a host's Ironic node, and for the number of network boots in progress.

use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::Query;
use serde::Deserialize;

use super::bmc::NETWORK_BOOT_INTERFACE;
use super::ironic::IronicClient;
use super::node::Node;

/// Finds a host's node by `name`, or else by the port that has the address `mac`.
#[derive(Clone)]
pub(crate) struct NodeQuery {
    pub ironic: IronicClient,
    /// `{namespace}~{name}`, as upstream names nodes.
    pub name: String,
    /// The host's boot MAC address, or empty if it is unknown.
    pub mac: String,
    /// The UUID of the node that the host has recorded, or empty.
    pub recorded_uuid: String,
}

#[derive(Deserialize)]
struct PortList {
    ports: Vec<Port>,
}

#[derive(Deserialize)]
struct Port {
    node_uuid: String,
}

impl Query for NodeQuery {
    type Output = Option<Node>;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn format_id(&self) -> String {
        format!("ironic/node/{}/{}", self.name, self.mac)
    }

    fn get_refresh_interval(&self, node: &Option<Node>) -> Option<Duration> {
        Some(Duration::from_secs(match node {
            Some(node) if node.is_waiting_for_ramdisk() => 3,
            Some(node) if node.is_transitioning() || node.is_locked() => 1,
            _ => 60,
        }))
    }

    async fn fetch(&self) -> Result<Option<Node>, Failure> {
        const OPERATION: &str = "get the host's node";
        let named_node: Option<Node> = self
            .ironic
            .get_json(format!("nodes/{}", self.name), OPERATION)
            .await?;
        let is_recorded_and_busy =
            |node: &Node| node.uuid == self.recorded_uuid && node.is_transitioning();
        if self.mac.is_empty() || named_node.as_ref().is_some_and(is_recorded_and_busy) {
            return Ok(named_node.map(|node| Node {
                has_port: true,
                ..node
            }));
        }
        let ports: Option<PortList> = self
            .ironic
            .get_json(
                format!("ports?address={}&fields=node_uuid", self.mac),
                OPERATION,
            )
            .await?;
        let port_owner_uuid = ports
            .and_then(|mut list| list.ports.pop())
            .map(|port| port.node_uuid);
        let node = match (named_node, &port_owner_uuid) {
            (None, Some(uuid)) => {
                self.ironic
                    .get_json(format!("nodes/{uuid}"), OPERATION)
                    .await?
            }
            (named_node, _) => named_node,
        };
        let Some(mut node): Option<Node> = node else {
            return Ok(None);
        };
        node.has_port = port_owner_uuid.as_ref() == Some(&node.uuid);
        if !node.has_port && node.uuid != self.recorded_uuid {
            let path = format!("ports?node={}&fields=node_uuid", node.uuid);
            let ports: Option<PortList> = self.ironic.get_json(path, OPERATION).await?;
            node.has_only_other_ports = ports.is_some_and(|list| !list.ports.is_empty());
        }
        Ok(Some(node))
    }
}

/// Counts the nodes that use a ramdisk booted from the network.
pub(crate) struct NetworkBootCountQuery(pub IronicClient);

#[derive(Deserialize)]
struct NodePage {
    nodes: Vec<Node>,
    next: Option<String>,
}

impl Query for NetworkBootCountQuery {
    type Output = usize;

    const TIMEOUT: Duration = Duration::from_secs(60);

    fn format_id(&self) -> String {
        "ironic/booting".into()
    }

    fn get_refresh_interval(&self, _: &usize) -> Option<Duration> {
        Some(Duration::from_secs(10))
    }

    async fn fetch(&self) -> Result<usize, Failure> {
        let mut node_count = 0;
        let mut marker = String::new();
        loop {
            let path = format!("nodes?fields=uuid,provision_state,boot_interface{marker}");
            let Some(page) = self.0.get_json::<NodePage>(path, "list the nodes").await? else {
                return Ok(node_count);
            };
            node_count += page
                .nodes
                .iter()
                .filter(|node| {
                    node.uses_ramdisk()
                        && node.boot_interface.as_deref() == Some(NETWORK_BOOT_INTERFACE)
                })
                .count();
            let Some(last_node) = page.next.and(page.nodes.last()) else {
                return Ok(node_count);
            };
            marker = format!("&marker={}", last_node.uuid);
        }
    }
}
