//! Reports the cluster's resources in a HetznerCluster's status.

use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{
    HetznerCluster, LoadBalancerStatus, NetworkStatus, PlacementGroupStatus, TargetStatus,
};
use crate::client::resources::{LoadBalancer, Network, PlacementGroup, Target};
use crate::controllers::scope::ClusterScope;

pub(super) fn set_resource_status(
    scope: &ClusterScope,
    object: &mut HetznerCluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let prefix = object.qualify_group_name("");
    let port = object.spec.control_plane_endpoint.port;
    let to_group_status = |PlacementGroup {
                               metadata,
                               kind,
                               servers,
                           }| PlacementGroupStatus {
        id: metadata.id,
        name: metadata
            .name
            .strip_prefix(&prefix)
            .unwrap_or(&metadata.name)
            .into(),
        servers,
        kind,
    };
    let status = &mut object.status;
    status.network_status = scope
        .list_owned::<Network>(cx)?
        .pop()
        .map(|network| NetworkStatus {
            id: network.metadata.id,
            attached_servers: network.servers,
        });
    status.hcloud_placement_groups = scope
        .list_owned(cx)?
        .into_iter()
        .map(to_group_status)
        .collect();
    status.control_plane_load_balancer = scope
        .list_owned(cx)?
        .pop()
        .map(|load_balancer| build_load_balancer_status(&load_balancer, port));
    Ok(())
}

fn build_load_balancer_status(load_balancer: &LoadBalancer, port: i32) -> LoadBalancerStatus {
    let to_target_status = |Target { kind, server, ip }: &Target| TargetStatus {
        kind: kind.clone(),
        server_id: server.as_ref().map_or(0, |server| server.id),
        ip: ip
            .as_ref()
            .and_then(|address| address.ip.clone())
            .unwrap_or_default(),
    };
    LoadBalancerStatus {
        id: load_balancer.metadata.id,
        ipv4: load_balancer.public_net.ipv4().unwrap_or_default().into(),
        ipv6: load_balancer.public_net.ipv6().unwrap_or_default().into(),
        internal_ip: load_balancer
            .private_net
            .iter()
            .find_map(|interface| interface.ip.clone())
            .unwrap_or_default(),
        protected: load_balancer.protection.delete,
        proxy_protocol_enabled: load_balancer
            .services
            .iter()
            .any(|service| service["listen_port"] == port && service["proxyprotocol"] == true),
        // Upstream's schema has no other target types.
        targets: load_balancer
            .targets
            .iter()
            .filter(|target| ["server", "ip"].contains(&&*target.kind))
            .map(to_target_status)
            .collect(),
    }
}
