//! Verifies that a token belongs to the project that holds a cluster's resources.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use capyard_api::names::fnv32;
use capyard_api::{Cluster, Resource};
use capyard_findings::Failure;
use capyard_provider_sdk::credentials::has_fingerprint;
use capyard_provider_sdk::{get_owner_id, is_create_requested};
use capyard_runtime::{Query, ReconcileContext, ReconcileError};

use crate::api::{HCloudMachine, HetznerCluster};
use crate::client::resources::{LabelledResource, LoadBalancer, Network, PlacementGroup, Server};
use crate::client::{ClientPool, ListQuery};
use crate::controllers::scope::ClusterScope;
use crate::controllers::servers::parse_server_id;

/// Why a token may be used for a cluster.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verification {
    /// The token's fingerprint is stored, or the token lists one of the cluster's resources.
    SameProject,
    /// The cluster has no resources, so any project is valid.
    NoResources,
}

/// Fails with `credentials-mismatch` unless the project has a resource with one of `owner_ids` or
/// `resource_ids`.
pub(crate) struct OwnershipQuery {
    scope: ClusterScope,
    owner_ids: BTreeSet<String>,
    /// Resources that upstream created have no owner ID. Hetzner's IDs are unique across projects.
    resource_ids: BTreeSet<i64>,
}

impl OwnershipQuery {
    /// Returns `None` if neither the HetznerCluster nor any of `machines` has created a resource.
    pub(crate) fn new(scope: &ClusterScope, machines: &[Arc<HCloudMachine>]) -> Option<Self> {
        let object: &HetznerCluster = &scope.hetzner_cluster;
        let status = &object.status;
        let mut resource_ids =
            BTreeSet::from_iter(status.hcloud_placement_groups.iter().map(|group| group.id));
        resource_ids.extend(
            status
                .control_plane_load_balancer
                .as_ref()
                .map(|load_balancer| load_balancer.id),
        );
        resource_ids.extend(status.network_status.as_ref().map(|network| network.id));
        resource_ids.extend(
            machines
                .iter()
                .filter_map(|machine| parse_server_id(machine).ok().flatten()),
        );

        let requested_machines = machines
            .iter()
            .map(Arc::as_ref)
            .filter(|machine| is_create_requested(*machine));
        let mut owner_ids = BTreeSet::from_iter(
            requested_machines
                .filter_map(get_owner_id)
                .map(String::from),
        );
        let has_resources = !resource_ids.is_empty()
            || !owner_ids.is_empty()
            || (is_create_requested(object) && has_fingerprint(object));
        owner_ids.extend(get_owner_id(object).map(String::from));
        has_resources.then(|| Self {
            scope: scope.clone(),
            owner_ids,
            resource_ids,
        })
    }

    async fn has_owned_resource<T: LabelledResource>(&self) -> Result<bool, Failure> {
        let is_owned = |resource: &T| {
            self.resource_ids.contains(&resource.metadata().id)
                || resource
                    .get_owner_id()
                    .is_some_and(|owner| self.owner_ids.contains(owner))
        };
        Ok(self
            .scope
            .build_list_query::<T>()
            .fetch()
            .await?
            .iter()
            .any(is_owned))
    }
}

impl Query for OwnershipQuery {
    type Output = ();

    const TIMEOUT: Duration = ListQuery::<Server>::TIMEOUT;
    /// Long, because each attempt with a mismatched token sends four requests.
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(30);
    const MAX_RETRY_DELAY: Duration = ListQuery::<Server>::MAX_RETRY_DELAY;

    fn format_id(&self) -> String {
        let ClusterScope {
            client,
            hetzner_cluster: object,
            ..
        } = &self.scope;
        let ids_hash = fnv32(format!("{:?}{:?}", self.owner_ids, self.resource_ids).as_bytes());
        format!(
            "hetzner/{}/ownership/{}/{}/{ids_hash}",
            client.fingerprint,
            object.namespace(),
            object.name()
        )
    }

    /// Never refreshed, because a token's project cannot change.
    fn get_refresh_interval(&self, (): &()) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<(), Failure> {
        if self.has_owned_resource::<LoadBalancer>().await?
            || self.has_owned_resource::<Server>().await?
            || self.has_owned_resource::<Network>().await?
            || self.has_owned_resource::<PlacementGroup>().await?
        {
            return Ok(());
        }
        let ClusterScope {
            client,
            hetzner_cluster: object,
            secret,
        } = &self.scope;
        let cause = format!(
            "the token in {} lists none of the resources of {}",
            secret.display_name(),
            object.display_name()
        );
        Err(Failure::Blocked(client.fingerprint.to_mismatch_blocker(
            object.as_ref(),
            cause,
            "Hetzner project",
        )))
    }
}

impl ClusterScope {
    /// Fails unless the token belongs to the cluster's project. Only then does an empty list prove
    /// that a resource is absent.
    pub(crate) fn verify_project(
        &self,
        cx: &mut ReconcileContext,
    ) -> Result<Verification, ReconcileError> {
        if self
            .client
            .fingerprint
            .is_stored_on(self.hetzner_cluster.as_ref())
        {
            return Ok(Verification::SameProject);
        }
        let cluster = cx.get_cluster_by_label(self.hetzner_cluster.as_ref())?;
        let machines = cluster
            .map(|cluster| cx.list_by_cluster::<HCloudMachine>(&cluster))
            .transpose()?;
        match OwnershipQuery::new(self, &machines.unwrap_or_default()) {
            Some(query) => Ok(cx.run_query(query)?.map(|()| Verification::SameProject)?),
            None => Ok(Verification::NoResources),
        }
    }

    /// Opens the scope of `cluster` for its `machine`, and verifies the token's project.
    pub(crate) fn open_for_machine(
        clients: &ClientPool,
        cluster: &Cluster,
        machine: &HCloudMachine,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let scope = Self::open_unverified(clients, cluster, cx)?;
        if !scope.client.fingerprint.is_stored_on(machine) {
            scope.verify_project(cx)?;
        }
        Ok(scope)
    }
}
