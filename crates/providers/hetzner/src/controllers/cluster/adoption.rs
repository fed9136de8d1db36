//! Determines which resources with a cluster's label belong to that cluster.
//!
//! Resources that upstream created have no owner ID, and may belong to another cluster of the same
//! name. They are adopted only if this cluster's objects record the ID of at least one of them.

use std::sync::Arc;

use capyard_api::{Cluster, Resource};
use capyard_runtime::{ReconcileContext, ReconcileError};
use serde_json::json;

use crate::api::{HCloudMachine, HetznerCluster};
use crate::client::resources::{LabelledResource, LoadBalancer, Network, PlacementGroup, Server};
use crate::client::{Mutation, MutationRequest};
use crate::controllers::scope::{ClusterScope, build_owner_conflict};
use crate::controllers::servers::format_provider_id;

/// The resources that have the cluster's owner ID, or that it may adopt.
pub(super) struct OwnedResources {
    pub networks: Vec<Network>,
    pub load_balancers: Vec<LoadBalancer>,
    pub placement_groups: Vec<PlacementGroup>,
    /// The blocker for the first labelled resource that belongs to another cluster.
    conflict: Option<ReconcileError>,
}

/// Whether the status records a resource, which upstream may have created.
pub(super) fn has_resources_in_status(HetznerCluster { status, .. }: &HetznerCluster) -> bool {
    status.control_plane_load_balancer.is_some()
        || status.network_status.is_some()
        || !status.hcloud_placement_groups.is_empty()
}

impl OwnedResources {
    /// Lists the labelled resources and filters them by owner. With a `cluster`, the servers of its
    /// machines also count as evidence for adoption.
    pub(super) fn list_for_cluster(
        scope: &ClusterScope,
        owner_id: &str,
        cluster: Option<&Cluster>,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        // Start all three queries before returning on a pending one, so that they run concurrently.
        let networks = scope.list_labelled_resources::<Network>(cx);
        let load_balancers = scope.list_labelled_resources::<LoadBalancer>(cx);
        let placement_groups = scope.list_labelled_resources::<PlacementGroup>(cx);
        let (networks, load_balancers, placement_groups) =
            (networks?, load_balancers?, placement_groups?);

        let network_ids = list_ownerless_ids(&networks);
        let load_balancer_ids = list_ownerless_ids(&load_balancers);
        let group_ids = list_ownerless_ids(&placement_groups);
        // A matching endpoint is not evidence, because anyone can copy it into a manifest.
        let status = &scope.hetzner_cluster.status;
        let is_in_status = status
            .network_status
            .iter()
            .any(|network| network_ids.contains(&network.id))
            || status
                .hcloud_placement_groups
                .iter()
                .any(|group| group_ids.contains(&group.id))
            || status
                .control_plane_load_balancer
                .iter()
                .any(|recorded| load_balancer_ids.contains(&recorded.id));
        let has_ownerless_resources =
            !(network_ids.is_empty() && load_balancer_ids.is_empty() && group_ids.is_empty());
        let can_adopt = match cluster {
            Some(cluster) if !is_in_status && has_ownerless_resources => {
                has_ownerless_server(scope, cluster, cx)?
            }
            _ => is_in_status,
        };

        let mut filter = OwnershipFilter {
            owner_id,
            can_adopt,
            conflict: None,
        };
        Ok(Self {
            networks: filter.select_owned_resources(&networks),
            load_balancers: filter.select_owned_resources(&load_balancers),
            placement_groups: filter.select_owned_resources(&placement_groups),
            conflict: filter.conflict,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.networks.is_empty()
            && self.load_balancers.is_empty()
            && self.placement_groups.is_empty()
    }

    /// Plans the mutation that sets `owner_id` on the next resource that has no owner ID.
    pub(super) fn plan_next_adoption(
        &self,
        scope: &ClusterScope,
        owner_id: &str,
    ) -> Option<Mutation> {
        if let Some(network) = filter_ownerless_resources(&self.networks).next() {
            Some(build_adoption(scope, network, owner_id))
        } else if let Some(group) = filter_ownerless_resources(&self.placement_groups).next() {
            Some(build_adoption(scope, group, owner_id))
        } else {
            let load_balancer = filter_ownerless_resources(&self.load_balancers).next()?;
            Some(build_adoption(scope, load_balancer, owner_id))
        }
    }

    /// Fails with `owner-conflict` if a resource with the cluster's label belongs to another
    /// cluster.
    pub(super) fn check_no_conflict(&self) -> Result<(), ReconcileError> {
        self.conflict.clone().map_or(Ok(()), Err)
    }
}

/// Builds the mutation that adds the cluster's label and `owner_id` to `resource`.
pub(super) fn build_adoption<T: LabelledResource>(
    scope: &ClusterScope,
    resource: &T,
    owner_id: &str,
) -> Mutation {
    let mut labels = resource.metadata().labels.clone();
    labels.extend(scope.build_labels(owner_id));
    scope.build_mutation::<T>(MutationRequest::update(
        resource,
        json!({ "labels": labels }),
    ))
}

fn filter_ownerless_resources<T: LabelledResource>(resources: &[T]) -> impl Iterator<Item = &T> {
    resources
        .iter()
        .filter(|resource| resource.get_owner_id().is_none())
}

fn list_ownerless_ids<T: LabelledResource>(resources: &[T]) -> Vec<i64> {
    filter_ownerless_resources(resources)
        .map(|resource| resource.metadata().id)
        .collect()
}

/// Whether a server without an owner ID has the name and provider ID of a machine of `cluster`.
fn has_ownerless_server(
    scope: &ClusterScope,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let machines = cx.list_by_cluster::<HCloudMachine>(cluster)?;
    if machines.is_empty() {
        return Ok(false);
    }
    let is_server_of = |machine: &Arc<HCloudMachine>, server: &Server| {
        machine.name() == server.metadata.name
            && machine.spec.provider_id == Some(format_provider_id(server))
    };
    let servers = scope.list_labelled_resources::<Server>(cx)?;
    Ok(filter_ownerless_resources(&servers)
        .any(|server| machines.iter().any(|machine| is_server_of(machine, server))))
}

/// Selects a cluster's resources, and records the first one that belongs to another cluster.
struct OwnershipFilter<'a> {
    owner_id: &'a str,
    /// Whether resources without an owner ID belong to the cluster.
    can_adopt: bool,
    conflict: Option<ReconcileError>,
}

impl OwnershipFilter<'_> {
    fn select_owned_resources<T: LabelledResource>(&mut self, resources: &[T]) -> Vec<T> {
        let mut owned_resources = Vec::new();
        for resource in resources {
            if resource
                .get_owner_id()
                .map_or(self.can_adopt, |owner_id| owner_id == self.owner_id)
            {
                owned_resources.push(resource.clone());
            } else if self.conflict.is_none() {
                self.conflict = Some(build_owner_conflict(resource, self.owner_id));
            }
        }
        owned_resources
    }
}
