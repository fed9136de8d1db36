//! The LocalCluster provider, which manages one network on the host.

use std::net::Ipv4Addr;
use std::time::Duration;

use capyard_api::{ApiEndpoint, Cluster, FailureDomain, NetworkRanges, Resource};
use capyard_binary_cache::{BinaryCache, DEFAULT_KUBERNETES_VERSION, Program};
use capyard_controller_util::codes::ENDPOINT_INVALID;
use capyard_findings::Failure;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_pki::{Endpoint, Host};
use capyard_provider_sdk::{ClusterInfrastructure, ClusterProvider};
use capyard_runtime::{Action, ActionKey, Query, QueryKey, ReconcileContext, ReconcileError};
use ipnet::Ipv4Net;

use super::requests::{HelperAction, fetch_programs};
use crate::api::{LocalCluster, PodNetwork};
use crate::client;
use crate::protocol::{BALANCER_PORT, NetworkSpec, NetworkState, OwnerId, Request};
use crate::settings::Settings;

/// A field name in the Cluster's `spec.clusterNetwork`, and its default CIDR.
pub(crate) const POD_CIDR_FIELD: (&str, Ipv4Net) = (
    "pods",
    Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16),
);
pub(crate) const SERVICE_CIDR_FIELD: (&str, Ipv4Net) = (
    "services",
    Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 12),
);

pub(crate) struct LocalClusterProvider(pub Settings);

impl ClusterProvider for LocalClusterProvider {
    type Object = LocalCluster;

    const FINALIZER: &'static str = "localcluster.infrastructure.cluster.x-k8s.io";

    fn provision_infrastructure(
        &self,
        object: &LocalCluster,
        id: &str,
        cluster: &Cluster,
        cx: &mut ReconcileContext,
    ) -> Result<ClusterInfrastructure, ReconcileError> {
        let id = OwnerId::from_annotation(id)?;
        let network = &cluster.spec.cluster_network;
        let spec = NetworkSpec {
            id: id.clone(),
            management_cluster: self.0.management_cluster.clone(),
            namespace: cluster.namespace().into(),
            cluster: cluster.name().into(),
            pods: get_ipv4_range(&network.pods, POD_CIDR_FIELD)?,
            services: get_ipv4_range(&network.services, SERVICE_CIDR_FIELD)?,
            api_port: network
                .api_server_port
                .and_then(|port| port.try_into().ok())
                .unwrap_or(6443),
            routes_pods: object.spec.pod_network != Some(PodNetwork::None),
            egress: self.0.egress && object.spec.egress != Some(false),
        };
        let state = cx
            .run_query(NetworkQuery(id.clone()))??
            .filter(|state| state.is_running && state.spec == spec);
        let Some(state) = state else {
            cx.start_action(
                ActionKey::new(format!("local/ensure/{id}")),
                EnsureNetwork {
                    spec,
                    programs: self.0.programs.clone(),
                },
            )
            .or_wait("the cluster's network")?;
            return Err(ReconcileError::waiting("the cluster's network"));
        };

        let balancer =
            Endpoint::new(&state.balancer.to_string(), BALANCER_PORT).map_err(Failure::from)?;
        let specified_endpoints = [
            &object.spec.control_plane_endpoint,
            &cluster.spec.control_plane_endpoint,
        ];
        let endpoint = specified_endpoints
            .into_iter()
            .find_map(get_dns_endpoint)
            .unwrap_or(balancer);
        if let Some(conflicting_endpoint) = specified_endpoints.into_iter().find(|specified| {
            specified.is_set()
                && Endpoint::new(&specified.host, specified.port).as_ref() != Ok(&endpoint)
        }) {
            let cause = format!(
                "spec.controlPlaneEndpoint is {}:{}, and the cluster's load balancer is at {endpoint}",
                conflicting_endpoint.host, conflicting_endpoint.port
            );
            return Err(ReconcileError::blocked(
                ENDPOINT_INVALID,
                cause,
                "create the cluster without spec.controlPlaneEndpoint, or with a DNS name and port 6443",
            ));
        }
        let failure_domains = object
            .spec
            .failure_domains
            .iter()
            .map(FailureDomain::with_control_plane)
            .collect();
        Ok(ClusterInfrastructure {
            endpoint,
            failure_domains,
        })
    }

    fn delete_infrastructure(
        &self,
        _: &LocalCluster,
        id: &str,
        cx: &mut ReconcileContext,
    ) -> Result<(), ReconcileError> {
        cx.start_action(
            ActionKey::new(format!("local/remove/{id}")),
            HelperAction(Request::RemoveNetwork(OwnerId::from_annotation(id)?)),
        )
        .or_wait("the cluster's network to be removed")
    }

    fn endpoint_mut(object: &mut LocalCluster) -> &mut ApiEndpoint {
        &mut object.spec.control_plane_endpoint
    }

    fn set_provisioned_status(object: &mut LocalCluster, infrastructure: &ClusterInfrastructure) {
        object.status.initialization.provisioned = Some(true);
        object
            .status
            .failure_domains
            .clone_from(&infrastructure.failure_domains);
    }
}

/// Returns the endpoint if it is a DNS name with the load balancer's port. Machines resolve the
/// name through `/etc/hosts`; on the host, the user must configure it.
pub(crate) fn get_dns_endpoint(specified_endpoint: &ApiEndpoint) -> Option<Endpoint> {
    let endpoint = Endpoint::new(&specified_endpoint.host, specified_endpoint.port).ok()?;
    (matches!(endpoint.host(), Host::Name(_)) && endpoint.port() == BALANCER_PORT)
        .then_some(endpoint)
}

pub(crate) fn get_ipv4_range(
    ranges: &NetworkRanges,
    (field, default): (&str, Ipv4Net),
) -> Result<Ipv4Net, ReconcileError> {
    let range = match ranges.cidr_blocks.as_slice() {
        [] => Some(default),
        [cidr] => cidr.parse::<Ipv4Net>().ok().map(|range| range.trunc()),
        _ => None,
    };
    range.ok_or_else(|| {
        let cause =
            format!("local machines support exactly one IPv4 range in the Cluster's spec.clusterNetwork.{field}");
        ReconcileError::blocked(UNSUPPORTED, cause, format!("use a range such as {default}"))
    })
}

pub(crate) fn is_network_running(
    id: OwnerId,
    cx: &mut ReconcileContext,
) -> Result<bool, ReconcileError> {
    Ok(cx
        .run_query(NetworkQuery(id))??
        .is_some_and(|network| network.is_running))
}

struct NetworkQuery(OwnerId);

impl Query for NetworkQuery {
    type Output = Option<NetworkState>;

    const MAX_RETRY_DELAY: Duration = client::MAX_RETRY_DELAY;

    fn format_id(&self) -> String {
        format!("local/network/{}", self.0)
    }

    fn get_refresh_interval(&self, _: &Self::Output) -> Option<Duration> {
        Some(Duration::from_secs(5))
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        client::send_request(&Request::Network(self.0.clone()))
            .await
            .map_err(client::HelperError::into_failure)
    }
}

struct EnsureNetwork {
    spec: NetworkSpec,
    programs: BinaryCache,
}

impl Action for EnsureNetwork {
    type Output = ();

    const TIMEOUT: Duration = Duration::from_secs(600);

    fn invalidated_keys(&self) -> Vec<QueryKey> {
        vec![NetworkQuery(self.spec.id.clone()).query_key()]
    }

    async fn run(self) -> Result<(), Failure> {
        let required_programs: &[Program] = if self.spec.egress {
            &[Program::Firewall]
        } else {
            &[]
        };
        let programs = fetch_programs(
            &self.programs,
            required_programs,
            &DEFAULT_KUBERNETES_VERSION,
        )
        .await?;
        HelperAction(Request::EnsureNetwork(self.spec, programs))
            .run()
            .await
    }
}
