//! Selects the next mutation that brings a HetznerCluster's resources closer to its spec.

use capyard_api::{Cluster, Resource};
use capyard_controller_util::codes::ENDPOINT_INVALID;
use capyard_pki::Endpoint;
use capyard_provider_sdk::codes::PROVIDER_REFUSED;
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::json;

use super::context::{ClusterPlanner, NextMutation, get_at_most_one_resource};
use super::load_balancer::build_removal_request;
use crate::client::resources::{LabelledResource, LoadBalancer, Network, PlacementGroup};
use crate::client::{Mutation, MutationRequest};

impl ClusterPlanner<'_> {
    /// Plans adoptions first, then the network, the load balancer and the placement groups.
    pub(super) fn plan_next_mutation(
        &self,
        cluster: &Cluster,
        listen_port: i32,
        cx: &mut ReconcileContext,
    ) -> NextMutation {
        self.check_load_balancer_exists()?;
        if let Some(mutation) = self.owned.plan_next_adoption(self.scope, self.owner_id) {
            Ok(Some(mutation))
        } else if let Some(mutation) = self.plan_network()? {
            Ok(Some(mutation))
        } else if let Some(mutation) = self.plan_load_balancer(cluster, listen_port, cx)? {
            Ok(Some(mutation))
        } else {
            self.plan_placement_groups()
        }
    }

    fn plan_network(&self) -> NextMutation {
        let spec = &self.scope.hetzner_cluster.spec.hcloud_network;
        let subnet = json!({ "type": "cloud", "ip_range": spec.subnet_cidr_block, "network_zone": spec.network_zone });
        let Some(network) =
            get_at_most_one_resource(&self.owned.networks)?.filter(|_| spec.enabled)
        else {
            let body = json!({ "name": self.scope.hetzner_cluster.name(), "ip_range": spec.cidr_block, "subnets": [subnet] });
            return if spec.enabled {
                self.plan_creation::<Network>(body)
            } else {
                Ok(None)
            };
        };
        match Vec::from_iter(
            network
                .subnets
                .iter()
                .filter(|subnet| subnet.kind != "vswitch"),
        )
        .as_slice()
        {
            [] => Ok(Some(self.scope.build_mutation::<Network>(
                MutationRequest::start_action(network, "add_subnet", subnet),
            ))),
            [existing_subnet] if existing_subnet.ip_range == spec.subnet_cidr_block => Ok(None),
            _ => {
                let cause = format!(
                    "{} must have one subnet for servers, {}",
                    network.display_name(),
                    spec.subnet_cidr_block
                );
                Err(ReconcileError::blocked(
                    PROVIDER_REFUSED,
                    cause,
                    "remove the network's other subnets in the Hetzner Console",
                ))
            }
        }
    }

    fn plan_placement_groups(&self) -> NextMutation {
        let object = &self.scope.hetzner_cluster;
        let groups = &self.owned.placement_groups;
        let desired_names = Vec::from_iter(
            object
                .spec
                .hcloud_placement_groups
                .iter()
                .map(|group| object.qualify_group_name(&group.name)),
        );
        if let Some(name) = desired_names
            .iter()
            .find(|name| groups.iter().all(|group| group.metadata.name != **name))
        {
            return self.plan_creation::<PlacementGroup>(json!({ "name": name, "type": "spread" }));
        }
        // A group that was removed from the spec is deleted only after a rollout has emptied it.
        let unused_group = groups.iter().find(|group| {
            !desired_names.contains(&group.metadata.name) && group.servers.is_empty()
        });
        Ok(unused_group.map(|group| {
            self.scope
                .build_mutation::<PlacementGroup>(MutationRequest::delete(group))
        }))
    }

    /// Returns the endpoint with `port`. An empty `spec.controlPlaneEndpoint.host` defaults to the
    /// load balancer's public IPv4 address here and nowhere else.
    pub(super) fn resolve_endpoint(&self, port: i32) -> Result<Endpoint, ReconcileError> {
        let spec = &self.scope.hetzner_cluster.spec;
        let host = match (
            spec.control_plane_endpoint.host.as_str(),
            self.owned.load_balancers.first(),
        ) {
            ("", Some(load_balancer)) if load_balancer.public_net.is_disabled() => {
                let cause = format!(
                    "{} has its public interface disabled, so it provides no endpoint",
                    load_balancer.display_name()
                );
                let fix = "set spec.controlPlaneEndpoint.host to the load balancer's private address or a DNS name, or enable the interface";
                return Err(ReconcileError::blocked(ENDPOINT_INVALID, cause, fix));
            }
            ("", Some(load_balancer)) => load_balancer
                .public_net
                .ipv4()
                .ok_or_else(|| ReconcileError::waiting("the load balancer's public address"))?,
            (host, load_balancer)
                if load_balancer.is_some() || spec.control_plane_endpoint.is_set() =>
            {
                host
            }
            _ => {
                return Err(ReconcileError::waiting(
                    "a control plane to set spec.controlPlaneEndpoint, since there is no load balancer",
                ));
            }
        };
        Endpoint::new(host, port).map_err(|error| {
            ReconcileError::blocked(
                ENDPOINT_INVALID,
                format!("spec.controlPlaneEndpoint is invalid: {error}"),
                "set spec.controlPlaneEndpoint.host to a DNS name or an IP address, and set spec.controlPlaneEndpoint.port",
            )
        })
    }

    /// Plans the deletion of the load balancer, then the network, then the placement groups.
    pub(super) fn plan_next_deletion(&self) -> Option<Mutation> {
        let Self {
            scope,
            owner_id,
            owned,
        } = self;
        // Adopt every resource first, because the one that proves ownership may be deleted first.
        if let Some(mutation) = owned.plan_next_adoption(scope, owner_id) {
            Some(mutation)
        } else if let Some(load_balancer) = owned.load_balancers.first() {
            Some(scope.build_mutation::<LoadBalancer>(build_removal_request(scope, load_balancer)))
        } else if let Some(network) = owned.networks.first() {
            Some(scope.build_mutation::<Network>(MutationRequest::delete(network)))
        } else {
            let group = owned.placement_groups.first()?;
            Some(scope.build_mutation::<PlacementGroup>(MutationRequest::delete(group)))
        }
    }
}
