//! Resumes the restored clusters that have not changed since their backup, and their hosts.

use anyhow::Result;
use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_api::conditions::format_name_list;
use capyard_backup::{Drift, Item, Restore, Snapshot};
use capyard_kube_client::{KubeClient, ListParams};
use futures::future::join_all;
use serde::Serialize;

use crate::error::user_error;
use crate::fleet::{ClusterId, Fleet};

/// A restored cluster, and its changes since the backup.
pub struct ClusterDrift<'a> {
    pub id: ClusterId,
    /// `None` if the cluster is unreachable.
    pub drift: Option<Drift>,
    cluster: &'a Item,
}

/// The restored objects that are safe to resume.
pub struct ResumePlan<'a> {
    /// Every restored cluster that is still paused, whether or not it is safe to resume.
    pub clusters: Vec<ClusterDrift<'a>>,
    api: &'a KubeClient,
    restore: &'a Restore<'a>,
    hosts_are_free: bool,
}

/// The result of resuming a restore.
#[derive(Serialize)]
pub struct ResumeReport {
    pub resumed_clusters: Vec<ResumedCluster>,
    /// The clusters that stay paused, because they are unreachable or have changed.
    pub outdated_cluster_ids: Vec<ClusterId>,
    /// The display names of the hosts that were unused in the backup, and stay paused.
    pub paused_free_hosts: Vec<String>,
    /// Whether hosts that have a consumer stay paused, because a cluster is outdated.
    pub has_paused_used_hosts: bool,
}

/// A cluster that the restore no longer pauses.
#[derive(Serialize)]
pub struct ResumedCluster {
    pub id: ClusterId,
    /// Whether `spec.paused` is still set, as it was in the backup.
    pub is_paused: bool,
}

impl<'a> ClusterDrift<'a> {
    async fn detect(api: &KubeClient, snapshot: &Snapshot, cluster: &'a Item) -> Self {
        let id = ClusterId::new(&cluster.target.namespace, &cluster.target.name);
        let nodes = list_nodes(api, &id).await;
        Self {
            id,
            drift: nodes.map(|nodes| Drift::from_nodes(snapshot, cluster, nodes)),
            cluster,
        }
    }

    fn is_safe_to_resume(&self) -> bool {
        self.drift.as_ref().is_some_and(Drift::is_safe_to_resume)
    }
}

/// Returns the Nodes of the cluster `id`, or `None` if they cannot be listed.
async fn list_nodes(management: &KubeClient, id: &ClusterId) -> Option<Vec<Node>> {
    let workload = id.connect(management).await?;
    workload.list_as(&ListParams::all(Node::KIND)).await.ok()
}

impl<'a> ResumePlan<'a> {
    pub(super) async fn compute(
        api: &'a KubeClient,
        snapshot: &Snapshot,
        restore: &'a Restore<'a>,
        hosts_are_free: bool,
    ) -> Self {
        let detect_drift = |cluster| ClusterDrift::detect(api, snapshot, cluster);
        Self {
            clusters: join_all(restore.clusters.iter().map(detect_drift)).await,
            api,
            restore,
            hosts_are_free,
        }
    }

    /// Returns whether the plan resumes no object.
    pub fn is_empty(&self) -> bool {
        self.list_resumable_items().is_empty()
    }

    fn list_resumable_items(&self) -> Vec<&'a Item> {
        let safe_clusters = self
            .clusters
            .iter()
            .filter(|entry| entry.is_safe_to_resume());
        let mut items = Vec::from_iter(safe_clusters.map(|entry| entry.cluster));
        if self.clusters.iter().all(ClusterDrift::is_safe_to_resume) {
            items.extend(&self.restore.used_hardware);
        }
        if self.hosts_are_free {
            items.extend(&self.restore.free_hardware);
        }
        items
    }

    /// Resumes the selected objects. Their previous manager must be permanently stopped.
    pub async fn execute(self) -> Result<ResumeReport> {
        self.restore
            .resume_objects(&self.list_resumable_items())
            .await?;
        let fleet = Fleet::read(self.api).await?;
        let mut resumed_clusters = Vec::new();
        let mut outdated_cluster_ids = Vec::new();
        for entry in self.clusters {
            if entry.is_safe_to_resume() {
                let is_paused = fleet
                    .get_cluster(&entry.id)
                    .is_some_and(|cluster| cluster.spec["paused"] == true);
                resumed_clusters.push(ResumedCluster {
                    id: entry.id,
                    is_paused,
                });
            } else {
                outdated_cluster_ids.push(entry.id);
            }
        }
        let free_hosts = self.restore.free_hardware.iter();
        Ok(ResumeReport {
            paused_free_hosts: free_hosts
                .filter(|_| !self.hosts_are_free)
                .map(Item::display_name)
                .collect(),
            has_paused_used_hosts: !outdated_cluster_ids.is_empty()
                && !self.restore.used_hardware.is_empty(),
            resumed_clusters,
            outdated_cluster_ids,
        })
    }
}

impl ResumeReport {
    /// Fails if a cluster stays paused because the backup may be out of date.
    pub fn check_up_to_date(&self) -> Result<()> {
        let Some(id) = self.outdated_cluster_ids.first() else {
            return Ok(());
        };
        let names = format_name_list(self.outdated_cluster_ids.iter().map(ClusterId::to_string));
        let hosts = if self.has_paused_used_hosts {
            "; then run `capyard restore` again to resume its hosts"
        } else {
            ""
        };
        Err(user_error(
            format!("the backup may be out of date, so these clusters stay paused: {names}"),
            format!(
                "restore a newer backup into an empty management cluster; or apply the current manifests, and run `capyard resume {id}`{hosts}"
            ),
        ))
    }
}
