//! Reads the kubeconfig of a workload cluster.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_api::{Cluster, Machine, Resource};
use capyard_embedded_cluster::EmbeddedCluster;
use capyard_kube_client::{KubeClient, ListParams};
use capyard_pki::override_server_address;
use capyard_runtime::list_api_server_addresses;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::error::user_error;
use crate::fleet::ClusterId;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The administrator's kubeconfig of a cluster. It contains a private key, so it is not
/// serialisable.
pub struct Kubeconfig {
    pub text: String,
    /// The control-plane machine whose address replaces the cluster's endpoint.
    pub machine_address: Option<SocketAddr>,
}

/// Reads the kubeconfig of the cluster `name` from its Secret. With `by_address`, its server is a
/// control-plane machine instead of the cluster's endpoint.
pub async fn read_kubeconfig(
    api: &KubeClient,
    name: &str,
    namespace: Option<&str>,
    by_address: bool,
) -> Result<Kubeconfig> {
    let clusters = api
        .list_as::<Cluster>(&ListParams::all(Cluster::KIND))
        .await?;
    let get_id = |cluster: &Cluster| ClusterId::new(cluster.namespace(), cluster.name());
    let id = ClusterId::resolve(
        &Vec::from_iter(clusters.iter().map(get_id)),
        name,
        namespace,
    )?;
    let stored = api
        .get_as::<Secret>(&id.namespace, &secret::format_kubeconfig_name(&id.name))
        .await?;
    let text = stored
        .as_ref()
        .and_then(|stored| stored.get_str(secret::VALUE))
        .ok_or_else(|| build_missing_error(&id))?;
    match clusters
        .iter()
        .find(|cluster| by_address && get_id(cluster) == id)
    {
        Some(cluster) => use_machine_address(api, cluster, text).await,
        None => Ok(Kubeconfig {
            text: text.into(),
            machine_address: None,
        }),
    }
}

/// Reads the copy of the kubeconfig of the cluster `name` that `embedded_cluster` last saved.
pub fn read_saved_kubeconfig(
    embedded_cluster: &EmbeddedCluster,
    name: &str,
    namespace: Option<&str>,
) -> Result<String> {
    let known_ids: Vec<_> = embedded_cluster
        .list_saved_clusters()
        .iter()
        .map(|(namespace, name)| ClusterId::new(namespace, name))
        .collect();
    let id = ClusterId::resolve(&known_ids, name, namespace)?;
    embedded_cluster
        .read_saved_kubeconfig(&id.namespace, &id.name)?
        .ok_or_else(|| build_missing_error(&id))
}

/// Returns `kubeconfig` with the address of the first control-plane machine that accepts a TCP
/// connection.
async fn use_machine_address(
    api: &KubeClient,
    cluster: &Cluster,
    kubeconfig: &str,
) -> Result<Kubeconfig> {
    let selection = ListParams {
        namespace: cluster.namespace().into(),
        ..ListParams::all(Machine::KIND)
    };
    let machines = api
        .list_as::<Machine>(&selection)
        .await?
        .into_iter()
        .filter(|machine| machine.spec.cluster_name == cluster.name());
    for address in list_api_server_addresses(cluster, &Vec::from_iter(machines.map(Arc::new))) {
        if let Ok(Ok(_)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await
            && let Some(text) = override_server_address(kubeconfig, address)
        {
            return Ok(Kubeconfig {
                text,
                machine_address: Some(address),
            });
        }
    }
    Err(user_error(
        "no control-plane machine accepts a connection at its own address",
        format!("run `capyard doctor {}`", cluster.name()),
    ))
}

fn build_missing_error(id: &ClusterId) -> anyhow::Error {
    user_error(
        format!("cluster {id} has no kubeconfig yet"),
        format!("`capyard status {id}` shows what the cluster is waiting for"),
    )
}
