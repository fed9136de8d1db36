//! Connects to a workload cluster through its endpoint, or through its machine addresses if the
//! endpoint's name does not resolve.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Machine, Resource};
use capyard_findings::{Blocker, Failure};
use capyard_kube_client::codes::{ENDPOINT_CLOSED, NAME_UNRESOLVED};
use capyard_kube_client::{KubeClient, build_kubeconfig_blocker, is_in_cluster};
use capyard_pki::{DialAddress, override_server_address};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{ReconcileContext, WorkloadCluster};
use crate::codes::REFERENCE_MISSING;
use crate::{Environment, Query, ReconcileError};

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(8);
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// The result of connecting to a workload cluster.
pub struct WorkloadConnection {
    /// The connected cluster, or why the connection failed.
    pub workload: Result<WorkloadCluster, Failure>,
    /// The DNS error for the endpoint, if the machine addresses are used instead.
    pub dns_fallback_warning: Option<Blocker>,
}

impl ReconcileContext<'_> {
    /// Returns the workload cluster of `cluster`. Any connection failure becomes `Unreachable`,
    /// because only the Cluster controller reports it as a blocker.
    pub fn get_workload_cluster(
        &mut self,
        cluster: &Cluster,
    ) -> Result<WorkloadCluster, ReconcileError> {
        self.get_workload_connection(cluster)?
            .workload
            .map_err(|failure| ReconcileError::Unreachable(failure.cause().into()))
    }

    /// Returns the state of the connection to `cluster`, which uses its kubeconfig Secret.
    pub fn get_workload_connection(
        &mut self,
        cluster: &Cluster,
    ) -> Result<WorkloadConnection, ReconcileError> {
        let secret_name = secret::format_kubeconfig_name(cluster.name());
        let Some(kubeconfig) = self.get::<Secret>(cluster.namespace(), &secret_name)? else {
            let fix = "create the Secret with an administrator's kubeconfig under the key `value`";
            let blocker = Blocker::new(
                REFERENCE_MISSING,
                format!("Secret {secret_name} does not exist"),
                fix,
            );
            return Ok(WorkloadConnection::from_blocker(blocker));
        };
        let is_self_hosted = is_in_cluster(kubeconfig.get_str(secret::VALUE).unwrap_or_default())
            && self.has_self_hosting_owner(cluster)?;
        let shared_context = self.shared;
        let build_query = |fallback_addresses| ConnectionQuery {
            kubeconfig: kubeconfig.clone(),
            fallback_addresses,
            management_api: is_self_hosted.then(|| shared_context.api.clone()),
            environment: shared_context.environment.clone(),
            last_connection: Mutex::default(),
        };

        let dns_blocker = match self.run_query(build_query(Vec::new()))? {
            Err(Failure::Blocked(blocker)) if blocker.code == NAME_UNRESOLVED => blocker,
            workload => {
                return Ok(WorkloadConnection {
                    workload,
                    dns_fallback_warning: None,
                });
            }
        };
        let addresses = list_api_server_addresses(cluster, &self.list_by_cluster(cluster)?);
        if addresses.is_empty() {
            return Ok(WorkloadConnection::from_blocker(dns_blocker));
        }
        Ok(match self.run_query(build_query(addresses))? {
            // Machines on a private network are expected to be unreachable, so report the DNS
            // error.
            Err(Failure::Blocked(blocker)) if blocker.code == ENDPOINT_CLOSED => {
                WorkloadConnection::from_blocker(dns_blocker)
            }
            workload => WorkloadConnection {
                workload,
                dns_fallback_warning: Some(dns_blocker),
            },
        })
    }

    /// Whether `cluster` may be the management cluster itself: its controller owner exists, and the
    /// controller of that kind has declared `Access::manage_local_nodes`. Permission to write
    /// Secrets and Clusters is not enough to satisfy this.
    fn has_self_hosting_owner(&mut self, cluster: &Cluster) -> Result<bool, ReconcileError> {
        let Some(owner) = cluster.metadata.controller() else {
            return Ok(false);
        };
        let Some(kind) = self
            .shared
            .self_hosting_owner_kinds
            .iter()
            .find(|kind| owner.has_kind(kind))
        else {
            return Ok(false);
        };
        Ok(self
            .get_entry_with_predicate(kind.clone(), cluster.namespace(), &owner.name)?
            .is_some())
    }
}

impl WorkloadConnection {
    fn from_blocker(blocker: Blocker) -> Self {
        Self {
            workload: Err(Failure::Blocked(blocker)),
            dns_fallback_warning: None,
        }
    }
}

/// Returns the API server addresses of the control-plane `machines`. Deleting Machines are included
/// only if no other control-plane Machine has a Node.
pub fn list_api_server_addresses(cluster: &Cluster, machines: &[Arc<Machine>]) -> Vec<SocketAddr> {
    let port = cluster
        .spec
        .cluster_network
        .api_server_port
        .and_then(|port| port.try_into().ok())
        .unwrap_or(6443);
    let control_plane_machines = machines.iter().filter(|machine| machine.is_control_plane());
    let has_joined_machine = control_plane_machines
        .clone()
        .any(|machine| !machine.is_deleting() && machine.node_name().is_some());
    control_plane_machines
        .filter(|machine| !(has_joined_machine && machine.is_deleting()))
        .flat_map(|machine| &machine.status.addresses)
        .filter_map(|entry| Some(entry.address.parse::<DialAddress>().ok()?.with_port(port)))
        .collect()
}

/// Checks that a workload cluster's API server responds. After a failure it creates a new client,
/// so that objects cached through the previous one are not used.
struct ConnectionQuery {
    kubeconfig: Arc<Secret>,
    /// Addresses to use instead of the kubeconfig's server. TLS still verifies that server's name.
    fallback_addresses: Vec<SocketAddr>,
    /// The management cluster's client, if `kubeconfig` is the in-cluster kubeconfig.
    management_api: Option<KubeClient>,
    environment: Arc<dyn Environment>,
    /// The connection that passed the previous check.
    last_connection: Mutex<Option<WorkloadCluster>>,
}

impl ConnectionQuery {
    /// Tries all fallback addresses concurrently. If all fail, prefers the error of an address
    /// whose port is open. The choice does not depend on the order of completion.
    async fn connect_to_any_address(&self, kubeconfig: &str) -> Result<WorkloadCluster, Failure> {
        let candidates: Vec<_> = self
            .fallback_addresses
            .iter()
            .filter_map(|address| override_server_address(kubeconfig, *address))
            .collect();
        if candidates.is_empty() {
            return self.connect(kubeconfig).await;
        }

        let mut attempts: FuturesUnordered<_> = candidates
            .iter()
            .map(|candidate| {
                self.connect(candidate)
                    .map(move |result| (candidate, result))
            })
            .collect();
        let mut failures = BTreeMap::new();
        while let Some((candidate, result)) = attempts.next().await {
            let Err(failure) = result else { return result };
            let is_closed =
                matches!(&failure, Failure::Blocked(blocker) if blocker.code == ENDPOINT_CLOSED);
            failures.insert((is_closed, candidate), failure);
        }
        Err(failures
            .into_values()
            .next()
            .unwrap_or(Failure::Transient(String::new())))
    }

    async fn connect(&self, kubeconfig: &str) -> Result<WorkloadCluster, Failure> {
        let client = self.environment.connect(kubeconfig).await;
        let api = client.map_err(|error| Failure::Blocked(build_kubeconfig_blocker(&error)))?;
        match check_health(WorkloadCluster {
            api,
            connected_at: self.environment.now(),
        })
        .await
        {
            Ok(workload) => Ok(workload),
            Err(failure) => Err(self
                .environment
                .diagnose_connection(kubeconfig)
                .await
                .map_or(failure, Failure::Blocked)),
        }
    }
}

async fn check_health(workload: WorkloadCluster) -> Result<WorkloadCluster, Failure> {
    // `/` requires authentication, unlike `/version` and `/readyz`.
    let response = timeout(HEALTH_CHECK_TIMEOUT, workload.api.get_path("/")).await;
    response.map_err(|_| {
        Failure::Transient(format!(
            "no response within {} s",
            HEALTH_CHECK_TIMEOUT.as_secs()
        ))
    })??;
    Ok(workload)
}

impl Query for ConnectionQuery {
    type Output = WorkloadCluster;
    const TIMEOUT: Duration = Duration::from_secs(40);
    const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);

    fn format_id(&self) -> String {
        let metadata = self.kubeconfig.meta();
        let route = (&self.fallback_addresses, &self.management_api);
        format!(
            "connection/{}/{}@{}/{route:?}",
            metadata.namespace, metadata.name, metadata.resource_version
        )
    }

    fn get_refresh_interval(&self, _: &WorkloadCluster) -> Option<Duration> {
        Some(HEALTH_CHECK_INTERVAL)
    }

    async fn fetch(&self) -> Result<WorkloadCluster, Failure> {
        let last_connection = self.last_connection.lock().take();
        let workload = match (last_connection, &self.management_api) {
            (Some(workload), _) => check_health(workload).await?,
            (None, Some(api)) => {
                check_health(WorkloadCluster {
                    api: api.restrict_to_nodes(),
                    connected_at: self.environment.now(),
                })
                .await?
            }
            (None, None) => {
                self.connect_to_any_address(
                    self.kubeconfig.get_str(secret::VALUE).unwrap_or_default(),
                )
                .await?
            }
        };
        *self.last_connection.lock() = Some(workload.clone());
        Ok(workload)
    }
}
