//! `capyard local`: lists, prunes and loads images into the local clusters on this host.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use capyard_api::Resource;
use capyard_api::names::annotation::OWNER_ID;
use capyard_findings::to_printable;
use capyard_kube_client::ListParams;
use capyard_local::api::LocalCluster;
use capyard_local::client;
use capyard_local::client::{MachineState, ManagementClusterRef, NetworkListing, Request, Stage};
use capyard_operations::fleet::ClusterId;
use capyard_operations::format::format_count;
use capyard_operations::usage_error;
use serde_json::{Value, json};

use crate::home::Home;
use crate::output::{
    Format, format_table, print_json, print_message, print_result, require_confirmation,
};
use crate::root_helper;

/// The helper exits when it has no cluster and no connection. The manager reconnects within this
/// delay.
const MANAGER_RECONNECT_DELAY: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub(crate) enum LocalCommand {
    /// List the local machines on this host, of all management clusters
    List {
        #[arg(long, value_enum, default_value_t)]
        format: Format,
    },
    /// Remove the local clusters whose management cluster no longer exists
    Prune {
        /// Also remove unused machine images. Each is rebuilt when it is needed
        #[arg(long)]
        images: bool,
        /// Do not prompt for confirmation
        #[arg(short, long)]
        yes: bool,
    },
    /// Import a container image archive into each machine of a cluster
    Load {
        /// The cluster
        name: String,
        /// An OCI or Docker archive, as `docker save` writes it
        archive: PathBuf,
    },
    /// Start the root helper through sudo. `up` does this automatically
    Start,
}

impl LocalCommand {
    pub(super) async fn run(self, home: &Home) -> Result<()> {
        let _helper = root_helper::ensure_helper_running(false).await?;
        let clusters: Vec<NetworkListing> = client::send_request(&Request::List).await?;
        match self {
            Self::List {
                format: Format::Json,
            } => print_json(
                &json!({ "clusters": Vec::from_iter(clusters.iter().map(build_cluster_json)) }),
            ),
            Self::List { .. } if clusters.is_empty() => {
                print_result("This host has no local machines.")
            }
            Self::List { .. } => print_result(render_clusters(&clusters)),
            Self::Prune { images, yes } => {
                prune_clusters(home, clusters, yes).await?;
                if images {
                    let count = client::send_request(&Request::RemoveUnusedImages).await?;
                    print_result(format_args!(
                        "Removed {}.",
                        format_count(count, "unused image")
                    ));
                }
            }
            Self::Load { name, archive } => {
                load_image(
                    clusters,
                    home.read_embedded_cluster_id().ok(),
                    &name,
                    archive,
                )
                .await?
            }
            Self::Start => {
                tokio::time::sleep(MANAGER_RECONNECT_DELAY).await;
                print_result(
                    "The root helper is running. It exits once you have no local cluster.",
                );
            }
        }
        Ok(())
    }
}

fn get_cluster_id(cluster: &NetworkListing) -> ClusterId {
    ClusterId::new(
        &cluster.network.spec.namespace,
        &cluster.network.spec.cluster,
    )
}

/// Returns whether the embedded management cluster that last reconciled `cluster` no longer exists.
fn is_orphan(cluster: &NetworkListing) -> bool {
    cluster
        .network
        .spec
        .management_cluster
        .as_ref()
        .is_some_and(ManagementClusterRef::is_deleted)
}

fn get_state_name(machine: &MachineState) -> &'static str {
    match machine.stage {
        Stage::Bootstrapping => "bootstrapping",
        Stage::Running => "running",
        Stage::Failed(_) => "failed",
        Stage::Stopped | Stage::RestartPending => "stopped",
        Stage::Restarting => "restarting",
    }
}

fn build_cluster_json(cluster: &NetworkListing) -> Value {
    let spec = &cluster.network.spec;
    let build_machine_json = |machine: &MachineState| json!({ "name": machine.name, "address": machine.address, "state": get_state_name(machine), "pid": machine.pid });
    json!({
        "name": spec.cluster,
        "namespace": spec.namespace,
        "balancer": cluster.network.balancer,
        "home": spec.management_cluster.as_ref().map(|owner| owner.home.to_string_lossy()),
        "orphaned": is_orphan(cluster),
        "machines": cluster.machines.iter().map(build_machine_json).collect::<Vec<_>>(),
    })
}

fn render_clusters(clusters: &[NetworkListing]) -> String {
    let mut rows = vec![["CLUSTER", "MACHINE", "ADDRESS", "STATE", "HOME"].map(String::from)];
    for cluster in clusters {
        let home = match &cluster.network.spec.management_cluster {
            Some(owner) if owner.is_deleted() => format!("{} (gone)", owner.home.display()),
            Some(owner) => owner.home.display().to_string(),
            None => "(a Kubernetes cluster)".into(),
        };
        let state = if cluster.network.is_running {
            "running"
        } else {
            "stopped"
        };
        let machines = cluster.machines.iter().map(|machine| {
            (
                machine.name.as_str(),
                machine.address,
                get_state_name(machine),
            )
        });
        for (name, address, state) in
            std::iter::once(("(balancer)", cluster.network.balancer, state)).chain(machines)
        {
            rows.push(
                [
                    &get_cluster_id(cluster).to_string(),
                    name,
                    &address.to_string(),
                    state,
                    &home,
                ]
                .map(to_printable),
            );
        }
    }
    format_table(rows)
}

async fn prune_clusters(
    home: &Home,
    mut clusters: Vec<NetworkListing>,
    is_confirmed: bool,
) -> Result<()> {
    clusters.retain(is_orphan);
    exclude_restored_clusters(home, &mut clusters).await?;
    if !clusters.is_empty() && !is_confirmed {
        print_message(format_args!(
            "The management cluster of these local resources no longer exists:\n\n{}\n",
            render_clusters(&clusters)
        ));
        require_confirmation("Remove them, with all their data?", "removed")?;
        // A restore may have run during the prompt.
        exclude_restored_clusters(home, &mut clusters).await?;
    }
    for cluster in &clusters {
        client::send_request::<()>(&Request::RemoveNetwork(cluster.network.spec.id.clone()))
            .await?;
    }
    print_result(format_args!(
        "Removed {}.",
        format_count(clusters.len(), "cluster")
    ));
    Ok(())
}

/// Removes from `orphans` each cluster whose LocalCluster exists in the embedded management cluster
/// of `home`.
///
/// A restored cluster is paused, so its network names the previous management cluster until it is
/// resumed. Fails if the management cluster exists and is not running, because its objects cannot
/// be listed.
async fn exclude_restored_clusters(home: &Home, orphans: &mut Vec<NetworkListing>) -> Result<()> {
    if orphans.is_empty() || !home.embedded_cluster.exists() {
        return Ok(());
    }
    let api = home
        .connect_embedded_cluster()
        .await
        .context("cannot check for restored clusters, so nothing was removed")?;
    let objects = api
        .list_as::<LocalCluster>(&ListParams::all(LocalCluster::KIND))
        .await?;
    for cluster in extract_owned_clusters(orphans, &objects) {
        print_message(to_printable(&format!(
            "Kept cluster {}, which has been restored into this management cluster.",
            get_cluster_id(&cluster)
        )));
    }
    Ok(())
}

/// Removes and returns the `clusters` whose network has the owner ID of one of `objects`.
fn extract_owned_clusters(
    clusters: &mut Vec<NetworkListing>,
    objects: &[LocalCluster],
) -> Vec<NetworkListing> {
    let owner_ids: BTreeSet<_> = objects
        .iter()
        .filter_map(|object| object.metadata.annotation(OWNER_ID))
        .collect();
    clusters
        .extract_if(.., |cluster| {
            owner_ids.contains(cluster.network.spec.id.to_string().as_str())
        })
        .collect()
}

async fn load_image(
    mut clusters: Vec<NetworkListing>,
    embedded_cluster_id: Option<ManagementClusterRef>,
    name: &str,
    archive: PathBuf,
) -> Result<()> {
    let build_read_error = |error| {
        usage_error(
            format!("cannot read {}: {error}", archive.display()),
            "pass the path of an image archive",
        )
    };
    let path = std::fs::File::open(&archive)
        .and_then(|_| archive.canonicalize())
        .map_err(build_read_error)?;
    clusters.retain(|cluster| {
        cluster.network.spec.management_cluster.is_none()
            || cluster.network.spec.management_cluster == embedded_cluster_id
    });
    let id = ClusterId::resolve(
        &clusters.iter().map(get_cluster_id).collect::<Vec<_>>(),
        name,
        None,
    )?;
    for cluster in clusters
        .iter()
        .filter(|cluster| get_cluster_id(cluster) == id)
    {
        client::send_request::<()>(&Request::LoadImage(
            cluster.network.spec.id.clone(),
            path.clone(),
        ))
        .await?;
        print_result(format_args!(
            "Loaded into {}.",
            format_count(cluster.machines.len(), "machine")
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_demo_cluster(owner_id: &str) -> NetworkListing {
        let spec = json!({
            "id": owner_id,
            "namespace": "default",
            "cluster": "demo",
            "pods": "10.244.0.0/16",
            "services": "10.96.0.0/16",
            "api_port": 6443,
            "routes_pods": true,
            "egress": true,
        });
        let network = json!({ "spec": spec, "balancer": "10.213.0.2", "is_running": true });
        serde_json::from_value(json!({ "network": network, "machines": [] })).unwrap()
    }

    #[test]
    fn matches_restored_cluster_by_owner_id_instead_of_name() {
        let mut restored = LocalCluster::default();
        restored.metadata.name = "demo".into();
        restored
            .metadata
            .annotations
            .insert(OWNER_ID.into(), "aaaaaaaaaaaa".into());
        let mut orphans = vec![
            build_demo_cluster("aaaaaaaaaaaa"),
            build_demo_cluster("bbbbbbbbbbbb"),
        ];

        let kept = extract_owned_clusters(&mut orphans, &[restored]);

        let list_ids = |clusters: &[NetworkListing]| {
            Vec::from_iter(
                clusters
                    .iter()
                    .map(|cluster| cluster.network.spec.id.to_string()),
            )
        };
        assert_eq!(list_ids(&kept), ["aaaaaaaaaaaa"]);
        assert_eq!(list_ids(&orphans), ["bbbbbbbbbbbb"]);
    }
}
