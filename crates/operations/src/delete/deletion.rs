//! Validates and starts the deletion of clusters.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_kube_client::{KubeClient, ObjectRef};

use super::completion::is_deletion_root;
use super::guards::check_cluster_deletable;
use super::{orphans, paused};
use crate::builtins::Builtins;
use crate::fleet::{ClusterId, Fleet};

/// The validated deletion of some clusters.
pub struct Deletion<'a> {
    /// The infrastructure machines with a cluster's label and no owner, which are deleted too.
    pub orphaned_machines: Vec<&'a ContractObject>,
    /// The clusters that use the local provider.
    pub local_cluster_ids: Vec<ClusterId>,
    fleet: &'a Fleet,
    members: BTreeMap<ClusterId, Vec<&'a ContractObject>>,
}

impl<'a> Deletion<'a> {
    /// Checks that each of `cluster_ids` may be deleted. `is_embedded` means that the management
    /// cluster runs on this host.
    pub fn prepare(
        builtins: &Builtins,
        fleet: &'a Fleet,
        cluster_ids: &[ClusterId],
        is_embedded: bool,
    ) -> Result<Self> {
        let mut members = fleet.group_by_cluster();
        members.retain(|id, _| cluster_ids.contains(id));
        let mut local_cluster_ids = Vec::new();
        for (id, objects) in &members {
            if let Some(cluster) = fleet.get_cluster(id) {
                check_cluster_deletable(builtins, id, cluster, objects, is_embedded)?;
            }
            if objects
                .iter()
                .any(|object| builtins.is_local_cluster(object))
            {
                local_cluster_ids.push(id.clone());
            }
        }
        let orphaned_machines =
            orphans::find_orphaned_machines(fleet, members.values().flatten().copied());
        Ok(Self {
            orphaned_machines,
            local_cluster_ids,
            fleet,
            members,
        })
    }

    /// Deletes the orphaned machines and then the clusters, without waiting for the clusters. It
    /// waits for the orphaned machines only if `orphan_timeout` is set.
    pub async fn start(&self, api: &KubeClient, orphan_timeout: Option<Duration>) -> Result<()> {
        delete_objects(api, self.orphaned_machines.iter().copied()).await?;
        if let Some(timeout) = orphan_timeout {
            orphans::wait_until_deleted(api, &self.orphaned_machines, timeout).await?;
        }
        let paused_clusters: Vec<_> = self
            .members
            .iter()
            .filter_map(|(id, members)| Some((self.fleet.get_cluster(id)?, members)))
            .filter(|(cluster, _)| paused::is_paused(cluster))
            .collect();
        for (cluster, members) in &paused_clusters {
            paused::prepare_deletion(api, self.fleet, cluster, members).await?;
        }
        delete_objects(
            api,
            self.members
                .values()
                .flatten()
                .copied()
                .filter(|object| is_deletion_root(object)),
        )
        .await?;
        for (cluster, _) in paused_clusters {
            paused::resume_deletion(api, cluster).await?;
        }
        Ok(())
    }
}

async fn delete_objects(
    api: &KubeClient,
    objects: impl Iterator<Item = &ContractObject>,
) -> Result<()> {
    for object in objects {
        api.delete(&ObjectRef::from_object(object), &object.metadata.uid)
            .await?;
    }
    Ok(())
}
