//! The preconditions for deleting a cluster.

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_api::names::annotation::PROTECT;
use capyard_api::{Cluster, Machine, Resource};
use nix::ifaddrs::{InterfaceAddress, getifaddrs};

use super::paused::{is_paused, may_have_machines};
use crate::builtins::Builtins;
use crate::error::user_error;
use crate::fleet::{ClusterId, has_kind};

/// Fails if `cluster` is protected, would be recreated, runs the embedded management cluster, or is
/// paused and may have machines.
pub(super) fn check_cluster_deletable(
    builtins: &Builtins,
    id: &ClusterId,
    cluster: &ContractObject,
    members: &[&ContractObject],
    is_embedded: bool,
) -> Result<()> {
    check_not_protected(id, members)?;
    let source = &builtins.cluster_source;
    if let Some(owner) = source.find_owner(cluster) {
        return Err(user_error(
            format!(
                "cluster {id} is derived from {}'s Cluster {}, and would be recreated",
                source.display_name, owner.name
            ),
            "scale its pools to 0, which drains the workers, and then delete that object with kubectl",
        ));
    }
    if is_embedded && members.iter().any(|object| is_this_host(object)) {
        let fix = "run the management cluster on another host to delete this cluster";
        return Err(user_error(
            format!("this host is a machine of cluster {id}"),
            fix,
        ));
    }
    if is_paused(cluster) && may_have_machines(members) {
        let cause = format!("cluster {id} is paused, so no controller would delete its machines");
        return Err(user_error(
            cause,
            format!("run `capyard resume {id}` first"),
        ));
    }
    Ok(())
}

/// Fails if a Cluster among the `members` of the cluster `id` is protected.
fn check_not_protected(id: &ClusterId, members: &[&ContractObject]) -> Result<()> {
    // A Cluster that another Cluster owns is a member too, and would be deleted with it.
    let is_protected_cluster = |object: &&ContractObject| {
        has_kind(object, &Cluster::KIND)
            && object.metadata.annotation(PROTECT).is_some()
            && !object.is_deleting()
    };
    let Some(protected_cluster) = members.iter().copied().find(is_protected_cluster) else {
        return Ok(());
    };
    let name = &protected_cluster.metadata.name;
    let cause = if *name == id.name {
        format!("cluster {id} is protected")
    } else {
        format!("cluster {id} owns cluster {name}, which is protected")
    };
    Err(user_error(
        cause,
        format!("remove the annotation {PROTECT} from cluster {name} first"),
    ))
}

/// Returns whether `object` is a Machine with this host's machine ID and one of its IP addresses.
/// Both are required, because networks reuse private addresses and cloned disks share a machine ID.
fn is_this_host(object: &ContractObject) -> bool {
    if !has_kind(object, &Machine::KIND)
        || !object.status["nodeInfo"]["machineID"]
            .as_str()
            .is_some_and(is_host_machine_id)
    {
        return false;
    }
    let machine_addresses = object.addresses();
    let mut host_addresses = getifaddrs()
        .into_iter()
        .flatten()
        .filter_map(format_ip_address);
    host_addresses.any(|host_address| {
        machine_addresses
            .iter()
            .any(|entry| entry.address == host_address)
    })
}

fn is_host_machine_id(machine_id: &str) -> bool {
    !machine_id.is_empty()
        && std::fs::read_to_string("/etc/machine-id")
            .is_ok_and(|content| content.trim() == machine_id)
}

fn format_ip_address(interface: InterfaceAddress) -> Option<String> {
    let address = interface.address?;
    match address.as_sockaddr_in() {
        Some(ipv4) => Some(ipv4.ip().to_string()),
        None => Some(address.as_sockaddr_in6()?.ip().to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fleet::Fleet;

    /// Checks the unprotected Cluster `parent`, next to a protected Cluster that has
    /// `owner_references`.
    fn check_parent(owner_references: Value) -> Result<()> {
        let metadata = [
            json!({ "namespace": "default", "name": "parent" }),
            json!({
                "namespace": "default",
                "name": "child",
                "annotations": { PROTECT: "" },
                "ownerReferences": owner_references,
            }),
        ];
        let fleet = Fleet::from_objects(metadata.map(|metadata| {
            (
                Cluster::KIND,
                json!({ "metadata": metadata, "spec": {}, "status": {} }),
            )
        }));
        assert_eq!(fleet.list_cluster_ids().len(), 2);
        let id = ClusterId::new("default", "parent");
        check_not_protected(&id, &fleet.group_by_cluster()[&id])
    }

    #[test]
    fn refuses_owner_of_protected_cluster() {
        let owner = json!({ "apiVersion": Cluster::KIND.api_version(), "kind": "Cluster", "name": "parent", "uid": "1" });
        let error = check_parent(json!([owner])).unwrap_err();
        assert_eq!(
            error.to_string(),
            "cluster parent owns cluster child, which is protected"
        );
    }

    #[test]
    fn ignores_unrelated_protected_cluster() {
        check_parent(json!([])).unwrap();
    }
}
