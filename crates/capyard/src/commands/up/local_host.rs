//! Prepares this host to run local machines.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use capyard_api::{KubernetesVersion, Resource};
use capyard_binary_cache::Program;
use capyard_findings::format_error_chain;
use capyard_local::api::{LocalCluster, LocalMachineTemplate};
use capyard_local::client;
use capyard_local::client::{ManagementClusterRef, NetworkListing, Request, Stage};
use capyard_manifest::Document;
use capyard_operations::status::ClusterTree;
use capyard_operations::{usage_error, user_error};
use tokio::net::UnixStream;
use tokio::sync::watch;

use crate::home::Home;
use crate::output::DownloadProgress;
use crate::root_helper;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// This host, with its root helper running and the machines' binaries downloaded.
pub(super) struct LocalHost {
    /// Keeps the root helper running.
    _helper_connection: UnixStream,
    stopped_machines: watch::Receiver<BTreeSet<String>>,
}

pub(super) fn needs_local_host(document: &Document) -> bool {
    document.has_kind(&LocalCluster::KIND) || document.has_kind(&LocalMachineTemplate::KIND)
}

impl LocalHost {
    /// Starts the root helper, and downloads the binaries for the Kubernetes versions in
    /// `documents`.
    pub(super) async fn prepare(
        home: &Home,
        documents: &[&Document],
        may_prompt: bool,
    ) -> Result<Self> {
        if home.remote.is_set() {
            let fix =
                "omit --kubeconfig and --context, or pass a manifest for another provider with -f";
            return Err(usage_error(
                "local machines need the embedded management cluster",
                fix,
            ));
        }
        let helper_connection = root_helper::ensure_helper_running(may_prompt).await?;
        root_helper::warn_if_outdated(&helper_connection).await;
        let stopped_machines = watch_stopped_machines(home).await?;
        fetch_binaries(home, documents).await?;
        Ok(Self {
            _helper_connection: helper_connection,
            stopped_machines,
        })
    }

    /// Returns whether a machine of `tree` is stopped or restarting. After a host reboot, its
    /// status is Ready until the manager has updated it.
    pub(super) fn has_stopped_machine(&self, tree: &ClusterTree) -> bool {
        tree.root
            .flatten()
            .iter()
            .any(|node| self.stopped_machines.borrow().contains(&node.name))
    }
}

/// Polls the names of the stopped or restarting machines, until there are none.
async fn watch_stopped_machines(home: &Home) -> Result<watch::Receiver<BTreeSet<String>>> {
    let embedded_cluster_id = home.read_embedded_cluster_id().ok();
    let (sender, receiver) = watch::channel(list_stopped_machines(&embedded_cluster_id).await?);
    tokio::spawn(async move {
        while !sender.borrow().is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok(names) = list_stopped_machines(&embedded_cluster_id).await {
                sender.send_replace(names);
            }
        }
    });
    Ok(receiver)
}

async fn list_stopped_machines(
    embedded_cluster_id: &Option<ManagementClusterRef>,
) -> Result<BTreeSet<String>> {
    let clusters = client::send_request::<Vec<NetworkListing>>(&Request::List).await?;
    Ok(clusters
        .into_iter()
        .filter(|cluster| cluster.network.spec.management_cluster == *embedded_cluster_id)
        .flat_map(|cluster| cluster.machines)
        .filter(|machine| {
            matches!(
                machine.stage,
                Stage::Stopped | Stage::RestartPending | Stage::Restarting
            )
        })
        .map(|machine| machine.name)
        .collect())
}

/// Downloads the binaries with a progress bar. The manager would download them too, but without
/// one.
async fn fetch_binaries(home: &Home, documents: &[&Document]) -> Result<()> {
    let mut versions = BTreeSet::<KubernetesVersion>::new();
    for document in documents {
        for pointer in [
            "/spec/version",
            "/spec/template/spec/version",
            "/spec/topology/version",
        ] {
            versions.extend(
                document
                    .value
                    .pointer(pointer)
                    .and_then(|value| value.as_str()?.parse::<KubernetesVersion>().ok()),
            );
        }
    }
    for version in &versions {
        home.binary_cache
            .fetch(Program::MACHINE, version, &DownloadProgress::default())
            .await
            .map_err(|error| {
                user_error(
                    format_error_chain(&error),
                    error.format_machine_fix(version),
                )
            })?;
    }
    Ok(())
}
