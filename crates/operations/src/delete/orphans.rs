//! Provider objects that have a cluster's label and no owner. Neither a controller nor the garbage
//! collector deletes them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use capyard_api::conditions::names::BLOCKED;
use capyard_api::contract::ContractObject;
use capyard_api::names::group;
use capyard_api::{Machine, Resource};
use capyard_findings::{Blocker, to_printable};
use capyard_kube_client::KubeClient;

use crate::error::user_error;
use crate::fleet::{ClusterId, Fleet, FleetWatcher, get_object_id, has_kind};
use crate::format::format_duration;

/// A blocker that is reported within this period may predate the deletion.
const BLOCKER_GRACE_PERIOD: Duration = Duration::from_secs(10);

fn is_orphan(object: &ContractObject) -> bool {
    object.kind.group != group::CORE && object.metadata.owner_references.is_empty()
}

/// Returns whether `object` is an infrastructure machine without an owner, whose instance would
/// outlive the cluster.
pub(super) fn is_orphaned_machine(object: &ContractObject) -> bool {
    is_orphan(object) && (object.provider_id().is_some() || object.kind.name.ends_with("Machine"))
}

/// Returns the orphaned infrastructure machines among `members`, except those that a Machine refers
/// to and therefore deletes.
pub(super) fn find_orphaned_machines<'a>(
    fleet: &Fleet,
    members: impl Iterator<Item = &'a ContractObject>,
) -> Vec<&'a ContractObject> {
    let machines = fleet
        .iter()
        .filter(|object| has_kind(object, &Machine::KIND));
    let referenced_objects = machines.filter_map(|machine| fleet.get_infrastructure(machine));
    let referenced_objects = BTreeSet::from_iter(referenced_objects.map(get_object_id));
    members
        .filter(|object| {
            is_orphaned_machine(object) && !referenced_objects.contains(&get_object_id(object))
        })
        .collect()
}

/// Waits until `machines` are deleted. Call it before deleting the Cluster, because the provider
/// needs the Cluster and its credentials to delete the instances.
pub(super) async fn wait_until_deleted(
    api: &KubeClient,
    machines: &[&ContractObject],
    timeout: Duration,
) -> Result<()> {
    if machines.is_empty() {
        return Ok(());
    }
    let started_at = Instant::now();
    let mut watcher = FleetWatcher::start(api).await?;
    while let Some(machine) = machines
        .iter()
        .find_map(|machine| watcher.fleet.get(&get_object_id(machine)))
    {
        let blocker = machine
            .condition(BLOCKED)
            .filter(|_| started_at.elapsed() >= BLOCKER_GRACE_PERIOD)
            .map(|condition| Blocker::from_condition(&condition));
        if let Some(Blocker { code, cause, fix }) =
            blocker.filter(|blocker| !blocker.code.is_transient())
        {
            let cause = format!("cannot delete {}: {cause} [{code}]", machine.display_name());
            return Err(user_error(to_printable(&cause), to_printable(&fix)));
        } else if started_at.elapsed() >= timeout {
            let cause = format!(
                "{} still exists after {}",
                machine.display_name(),
                format_duration(timeout)
            );
            return Err(user_error(
                cause,
                "check that the object's provider is running, or add --abandon",
            ));
        }
        watcher.wait_for_update().await;
    }
    Ok(())
}

/// Returns the orphans that each of the deleted `cluster_ids` has left, such as hosts or address
/// pools. They are not deleted, because other clusters may share them.
pub fn find_remaining_orphans<'a>(
    fleet: &'a Fleet,
    cluster_ids: &[ClusterId],
) -> Vec<(ClusterId, Vec<&'a ContractObject>)> {
    let mut members = fleet.group_by_cluster();
    members.retain(|id, objects| {
        objects.retain(|object| is_orphan(object));
        cluster_ids.contains(id) && !objects.is_empty()
    });
    members.into_iter().collect()
}
