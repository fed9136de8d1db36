//! The cluster provider for HetznerCluster, which manages the network, the load balancer and the
//! placement groups.

mod adoption;
mod context;
mod kubelet_csr;
mod load_balancer;
mod planner;
mod status;
mod token_secret;

use std::sync::Arc;

use capyard_api::builtin::Secret;
use capyard_api::{ApiEndpoint, Cluster, FailureDomain};
use capyard_provider_sdk::credentials::clear_fingerprint;
use capyard_provider_sdk::{
    ClusterInfrastructure, ClusterProvider, is_create_requested, mark_create_requested,
};
use capyard_runtime::{Access, ActionKey, ReconcileContext, ReconcileError};

use self::adoption::OwnedResources;
use self::context::ClusterPlanner;
use crate::api::{FailureDomainSpec, HCloudMachine, HetznerCluster, to_wire_name};
use crate::client::ClientPool;
use crate::controllers::ownership::Verification;
use crate::controllers::scope::ClusterScope;

/// Marks a deleting HetznerCluster whose resources in the project have all been deleted.
const CLEARED_ANNOTATION: &str = "capyard.io/cleared";

pub(crate) struct HetznerClusterProvider(pub ClientPool);

/// A cluster's mutations share one action key and so run sequentially, because Hetzner locks a
/// resource during an action.
fn format_action_key(owner_id: &str) -> String {
    format!("hetzner/cluster/{owner_id}")
}

impl ClusterProvider for HetznerClusterProvider {
    type Object = HetznerCluster;

    const FINALIZER: &'static str = "infrastructure.cluster.x-k8s.io/hetznercluster";
    const LEGACY_FINALIZERS: &'static [&'static str] =
        &["hetznercluster.infrastructure.cluster.x-k8s.io"];

    fn required_access(&self) -> Access {
        Access::default().adopt::<Secret>().read::<HCloudMachine>()
    }

    fn provision_infrastructure(
        &self,
        object: &HetznerCluster,
        owner_id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        // Provisioning does not depend on the workload cluster. This object is requeued when the
        // cluster becomes reachable.
        let workload = cx.get_workload_cluster(cluster).ok();
        // This comes first, because kubelets also need certificates during a Hetzner API outage.
        if let Some(workload) = &workload {
            let _ = kubelet_csr::review_signing_requests(cluster, workload, cx);
        }
        let scope = ClusterScope::from_cache(&self.0, Arc::new(object.clone()), cx)?;
        token_secret::SECRET_FINALIZER.add_to_secret(&scope.secret, object, cx);
        // The annotation may have been copied from an object that was being deleted.
        cx.patch_metadata(object, |metadata| {
            metadata.set_annotation(CLEARED_ANNOTATION, None::<String>)
        });
        let verification = scope.verify_project(cx)?;
        let owned_resources =
            OwnedResources::list_for_cluster(&scope, owner_id, Some(cluster), cx)?;
        let planner = ClusterPlanner {
            scope: &scope,
            owner_id,
            owned: owned_resources,
        };
        // After a rejected first request, the fingerprint stays cleared until a resource exists.
        if verification == Verification::SameProject
            || !is_create_requested(object)
            || !planner.owned.is_empty()
        {
            scope.client.fingerprint.store_on_object(object, cx);
        }
        let listen_port = load_balancer::get_listen_port(&object.spec, cluster);
        if let Some(mutation) = planner.plan_next_mutation(cluster, listen_port, cx)? {
            mark_create_requested(object, cx);
            let error = mutation.run_until_observed(format_action_key(owner_id), cx);
            // If the first request is rejected, for example with a read-only token, no resource
            // exists that could verify the next token.
            let is_first_request =
                planner.owned.is_empty() && !adoption::has_resources_in_status(object);
            if matches!(error, ReconcileError::Blocked(_))
                && is_first_request
                && !has_requested_machines(cluster, cx)?
            {
                clear_fingerprint(object, cx);
            }
            return Err(error);
        }

        let endpoint = planner.resolve_endpoint(listen_port)?;
        if let Some(workload) = workload {
            let _ = token_secret::copy_to_workload_cluster(
                &scope,
                planner.owned.networks.first(),
                &endpoint,
                &workload,
                cx,
            );
        }
        let regions = object.spec.control_plane_regions.iter().map(to_wire_name);
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains: regions.map(FailureDomain::with_control_plane).collect(),
        })
    }

    fn delete_infrastructure(
        &self,
        object: &HetznerCluster,
        owner_id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        if cx.is_action_running(&ActionKey::new(format_action_key(owner_id))) {
            return Err(ReconcileError::waiting("a Hetzner action to finish"));
        }
        let is_cleared = object.metadata.annotation(CLEARED_ANNOTATION).is_some();
        if !is_cleared && (is_create_requested(object) || adoption::has_resources_in_status(object))
        {
            let scope = ClusterScope::from_cache(&self.0, Arc::new(object.clone()), cx)?;
            scope.verify_project(cx)?;
            let owned_resources = OwnedResources::list_for_cluster(&scope, owner_id, None, cx)?;
            let planner = ClusterPlanner {
                scope: &scope,
                owner_id,
                owned: owned_resources,
            };
            if let Some(mutation) = planner.plan_next_deletion() {
                // The last deletion leaves no resource that could verify a rotated token.
                scope.client.fingerprint.store_on_object(object, cx);
                // A separate key, because the provisioning key may be in backoff after a failure.
                return Err(mutation
                    .run_until_observed(format!("{}/deletion", format_action_key(owner_id)), cx));
            }
            // The Secret may be deleted once its finalizer is removed, so record first that later
            // reconciles do not need the token.
            cx.set_annotation(object, CLEARED_ANNOTATION, "");
            return Err(ReconcileError::Requeue);
        }
        token_secret::SECRET_FINALIZER.remove_from_secrets(object, cx)
    }

    fn endpoint_mut(object: &mut HetznerCluster) -> &mut ApiEndpoint {
        &mut object.spec.control_plane_endpoint
    }

    fn set_provisioned_status(object: &mut HetznerCluster, infrastructure: &ClusterInfrastructure) {
        let to_entry = |domain: &FailureDomain| {
            let spec = FailureDomainSpec {
                control_plane: domain.control_plane,
                ..FailureDomainSpec::default()
            };
            (domain.name.clone(), spec)
        };
        object.status.ready = true;
        object.status.failure_domains = infrastructure
            .failure_domains
            .iter()
            .map(to_entry)
            .collect();
    }

    fn set_provider_status(
        &self,
        object: &mut HetznerCluster,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        status::set_resource_status(
            &ClusterScope::from_cache(&self.0, Arc::new(object.clone()), cx)?,
            object,
            cx,
        )
    }
}

fn has_requested_machines(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    let machines = cx.list_by_cluster::<HCloudMachine>(cluster)?;
    Ok(machines
        .iter()
        .any(|machine| is_create_requested(machine.as_ref()) || machine.spec.provider_id.is_some()))
}
