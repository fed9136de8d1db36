//! The Metal3Cluster controller. The user provides the endpoint, so it creates no infrastructure.

use capyard_api::{ApiEndpoint, Cluster, Resource};
use capyard_controller_util::codes::ENDPOINT_INVALID;
use capyard_pki::Endpoint;
use capyard_provider_sdk::{ClusterInfrastructure, ClusterProvider};
use capyard_runtime::{Access, ReconcileContext, ReconcileError};

use super::host_claim::clear_claim;
use crate::api::{BareMetalHost, Metal3Cluster};
use crate::field_index;

pub(crate) const ENDPOINT_FIX: &str = "set spec.controlPlaneEndpoint to your load balancer, or to a virtual IP that the control plane's config announces";

pub(crate) struct Metal3ClusterProvider;

impl ClusterProvider for Metal3ClusterProvider {
    type Object = Metal3Cluster;

    const FINALIZER: &'static str = "metal3cluster.infrastructure.cluster.x-k8s.io";

    fn required_access(&self) -> Access {
        Access::default().adopt::<BareMetalHost>()
    }

    fn provision_infrastructure(
        &self,
        metal3_cluster: &Metal3Cluster,
        _: &str,
        cluster: &Cluster,
        _: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        let candidates = [
            &metal3_cluster.spec.control_plane_endpoint,
            &cluster.spec.control_plane_endpoint,
        ];
        let endpoint = match candidates.into_iter().find(|endpoint| endpoint.is_set()) {
            Some(ApiEndpoint { host, port }) => {
                Endpoint::new(host, *port).map_err(|error| error.to_string())
            }
            None => Err("host and port are required".into()),
        };
        let endpoint = endpoint.map_err(|error| {
            ReconcileError::blocked(
                ENDPOINT_INVALID,
                format!("spec.controlPlaneEndpoint is invalid: {error}"),
                ENDPOINT_FIX,
            )
        })?;
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains: metal3_cluster.spec.failure_domains.clone(),
        })
    }

    /// Releases the hosts that `nodeReuse` reserved for this cluster.
    fn delete_infrastructure(
        &self,
        metal3_cluster: &Metal3Cluster,
        _: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        let Some(cluster) = metal3_cluster.metadata.find_owner(&Cluster::KIND) else {
            return Ok(());
        };
        for host in cx.list_by_index::<BareMetalHost>(
            metal3_cluster.namespace(),
            field_index::CONSUMER,
            &cluster.name,
        )? {
            if host.spec.consumer_ref.kind == Cluster::KIND.name {
                cx.patch(host.as_ref(), clear_claim);
            }
        }
        Ok(())
    }

    fn endpoint_mut(metal3_cluster: &mut Metal3Cluster) -> &mut ApiEndpoint {
        &mut metal3_cluster.spec.control_plane_endpoint
    }

    fn set_provisioned_status(
        Metal3Cluster { status, .. }: &mut Metal3Cluster,
        infrastructure: &ClusterInfrastructure,
    ) {
        status.initialization.provisioned = Some(true);
        status
            .failure_domains
            .clone_from(&infrastructure.failure_domains);
    }
}
