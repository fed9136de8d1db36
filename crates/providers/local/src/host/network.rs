//! Creates and removes a cluster's network: a hub namespace with a bridge, to which the host and
//! each machine are connected by veth pairs.
//!
//! In the /24 subnet, the hub is `.1`, the host is `.2`, and machines start at `.10`. Pod routes
//! exist only in the hub, so two clusters may use the same pod CIDR.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use capyard_binary_cache::ProgramPaths;
use fs_err as fs;
use ipnet::Ipv4Net;

use crate::host::netlink::{open_current_namespace, run_in_namespace};
use crate::host::records::{FIRST_HOST_NUMBER, Network, get_namespace_id};
use crate::host::{egress, machine};
use crate::protocol::{NetworkSpec, OwnerId};
use crate::system::store;

/// The ranges from which subnets are allocated, in order of preference.
const SUBNET_POOLS: [Ipv4Net; 3] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 213, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 29, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 224, 0), 19),
];

/// Creates the network, or recreates its hub if that has exited or `spec` has changed.
pub(super) fn ensure_network(spec: NetworkSpec, programs: &ProgramPaths, user: u32) -> Result<()> {
    let _lock = store::acquire_lock("networks")?;
    let mut network = match Network::load(&spec.id)? {
        Some(network) if network.spec == spec && network.get_state()?.is_running => return Ok(()),
        Some(network) => network,
        None => Network {
            subnet: allocate_subnet(&spec)?,
            spec: spec.clone(),
            user,
            host_namespace_id: get_namespace_id()?,
            is_complete: false,
            last_number: FIRST_HOST_NUMBER - 1,
        },
    };
    let machines = network.list_machines()?;
    let is_same_layout =
        (network.spec.pods, network.spec.routes_pods) == (spec.pods, spec.routes_pods);
    ensure!(
        is_same_layout || machines.is_empty(),
        "cannot change the cluster's pod network while the cluster has machines"
    );

    fs::create_dir_all(network.directory()?.join("backends"))?;
    if network.has_no_running_process()? {
        for machine in &machines {
            machine.schedule_restart()?;
        }
    }
    network.stop_hub()?;
    network.host_namespace_id = get_namespace_id()?;
    network.spec = spec;
    network.is_complete = false;
    network.save()?;
    network.start_hub()?;
    if network.spec.egress {
        egress::enable_egress(&network, programs)?;
    }
    for machine in machines {
        if let Some(process) = machine.get_process()? {
            network.connect_machine(machine.number, &process)?;
        }
    }
    network.is_complete = true;
    network.save()
}

pub(super) fn remove_network(id: &OwnerId) -> Result<()> {
    if let Some(network) = Network::load(id)? {
        for machine in network.list_machines()? {
            machine::remove_machine(&machine.id)?;
        }
        let _lock = store::acquire_lock("networks")?;
        network.stop_hub()?;
        store::remove_directory(&network.directory()?)?;
    }
    Ok(())
}

fn allocate_subnet(spec: &NetworkSpec) -> Result<Ipv4Net> {
    let mut used_ranges = run_in_namespace(&open_current_namespace()?, async |host| {
        host.list_routed_ranges().await
    })?;
    used_ranges.extend(
        Network::list_all()?
            .iter()
            .map(|network| network.subnet)
            .chain([spec.pods, spec.services]),
    );
    find_free_subnet(&used_ranges)
        .context("no free /24 subnet: every candidate overlaps a route on this host or another cluster's network")
}

fn find_free_subnet(used_ranges: &[Ipv4Net]) -> Option<Ipv4Net> {
    let mut subnets = SUBNET_POOLS
        .iter()
        .filter_map(|pool| pool.subnets(24).ok())
        .flatten();
    subnets.find(|subnet| {
        !used_ranges
            .iter()
            .any(|range| range.contains(subnet) || subnet.contains(range))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocates_first_subnet_without_overlap() {
        let allocate = |used_ranges: &[&str]| {
            let used_ranges: Vec<Ipv4Net> = used_ranges
                .iter()
                .map(|range| range.parse().unwrap())
                .collect();
            find_free_subnet(&used_ranges).unwrap().to_string()
        };
        assert_eq!(allocate(&[]), "10.213.0.0/24");
        assert_eq!(
            allocate(&["10.213.0.0/24", "10.213.1.7/32"]),
            "10.213.2.0/24"
        );
        assert_eq!(allocate(&["10.0.0.0/8"]), "172.29.0.0/24");
    }
}
