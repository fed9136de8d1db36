//! The complete simulated state: the management cluster, instances and workload clusters.

pub(crate) mod boot;
mod etcd;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::bootstrap::BootstrapSimulator;
use crate::event::SimulationEvent;
use crate::faults::{Faults, InstanceFaults};
use crate::instance::{BootstrapInfo, Instance, InstanceState};
use crate::store::Store;
use crate::workload_cluster::WorkloadCluster;

/// Instances get consecutive addresses after this one.
const BASE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 0);

/// Pairs of a lookup key and an instance's owner ID. It avoids linear scans in large fleets.
type InstanceIndex = BTreeSet<(String, String)>;

/// The management cluster, the instances and the workload clusters of one simulation.
#[derive(Clone)]
pub struct SimulationState {
    /// The objects of the management cluster.
    pub management: Store,
    /// The instances, by owner ID.
    pub instances: BTreeMap<String, Instance>,
    /// The owner IDs of the cluster networks that exist.
    #[cfg(feature = "fault-injection")]
    pub networks: BTreeSet<String>,
    /// The workload clusters, by the host of their control-plane endpoint.
    pub workload_clusters: BTreeMap<String, WorkloadCluster>,
    /// The only source of randomness in the simulation.
    pub rng: fastrand::Rng,
    /// The faults to inject into controllers' calls.
    pub faults: Faults,
    /// The faults of the next instance to be launched. The launch resets this field.
    pub next_instance_faults: InstanceFaults,
    /// The number of writes and actions that controllers have attempted.
    pub write_count: usize,
    /// The number of one-second ticks so far. Unlike the clock, it never jumps.
    pub elapsed_seconds: u64,
    pub(crate) bootstrap_simulator: Arc<dyn BootstrapSimulator>,
    /// Events that the observer has not received yet.
    pub(crate) pending_events: Vec<SimulationEvent>,
    launch_count: u32,
    name_index: InstanceIndex,
    endpoint_index: InstanceIndex,
}

impl SimulationState {
    /// Creates a state without instances, with its clock at `now` and its generator seeded with 0.
    pub fn new(
        mut management: Store,
        bootstrap_simulator: Arc<dyn BootstrapSimulator>,
        now: Timestamp,
    ) -> Self {
        management.now = now;
        Self {
            management,
            instances: BTreeMap::new(),
            #[cfg(feature = "fault-injection")]
            networks: BTreeSet::new(),
            workload_clusters: BTreeMap::new(),
            rng: fastrand::Rng::with_seed(0),
            faults: Faults::default(),
            next_instance_faults: InstanceFaults::default(),
            write_count: 0,
            elapsed_seconds: 0,
            bootstrap_simulator,
            pending_events: Vec::new(),
            launch_count: 0,
            name_index: InstanceIndex::new(),
            endpoint_index: InstanceIndex::new(),
        }
    }

    /// Returns the simulated wall-clock time.
    pub fn now(&self) -> Timestamp {
        self.management.now
    }

    /// Advances the clock by `duration`. Instances make no progress; `tick` does that.
    pub fn advance_clock(&mut self, duration: Duration) {
        let previous_second = self.now().as_second();
        self.management.now = self
            .now()
            .saturating_add(duration)
            .unwrap_or(Timestamp::MAX);
        if self.now().as_second() != previous_second {
            for cluster in self.workload_clusters.values_mut() {
                cluster.store.now = self.management.now;
            }
        }
    }

    /// Advances every instance by one second, and closes the watches of unreachable clusters.
    pub fn tick(&mut self) {
        self.elapsed_seconds += 1;
        for owner_id in Vec::from_iter(self.instances.keys().cloned()) {
            self.advance_instance(&owner_id);
        }
        for endpoint_host in Vec::from_iter(self.workload_clusters.keys().cloned()) {
            if self.get_reachable_cluster(&endpoint_host).is_none() {
                self.workload_clusters
                    .entry(endpoint_host)
                    .and_modify(|cluster| cluster.store.close_watches());
            }
        }
    }

    /// Returns the instance named `name`.
    pub fn get_instance(&self, name: &str) -> Option<&Instance> {
        find_owner_ids(&self.name_index, name).find_map(|owner_id| self.instances.get(owner_id))
    }

    fn list_cluster_instances(&self, endpoint_host: &str) -> impl Iterator<Item = &Instance> {
        find_owner_ids(&self.endpoint_index, endpoint_host)
            .filter_map(|owner_id| self.instances.get(owner_id))
    }

    /// Sets the lifecycle state of every instance named `name`.
    pub fn set_instance_state(&mut self, name: &str, new_state: InstanceState) {
        for owner_id in find_owner_ids(&self.name_index, name) {
            if let Some(instance) = self.instances.get_mut(owner_id) {
                instance.state = new_state;
                instance.state_changed_at = self.elapsed_seconds;
            }
        }
    }

    /// Creates a booting instance, unless one with `owner_id` exists.
    pub fn launch_instance(
        &mut self,
        owner_id: &str,
        name: &str,
        endpoint_host: &str,
        version: &str,
        bootstrap: BootstrapInfo,
    ) {
        if self.instances.contains_key(owner_id) {
            return;
        }
        self.launch_count += 1;
        let instance = Instance {
            name: name.into(),
            endpoint_host: endpoint_host.into(),
            address: Ipv4Addr::from_bits(BASE_ADDRESS.to_bits() + self.launch_count).to_string(),
            version: version.into(),
            bootstrap,
            state: InstanceState::Booting,
            state_changed_at: self.elapsed_seconds,
            is_attached: false,
            faults: std::mem::take(&mut self.next_instance_faults),
        };
        self.record_lifecycle_event(|| SimulationEvent::InstanceLaunched(instance.clone()));
        self.name_index.insert((name.into(), owner_id.into()));
        self.endpoint_index
            .insert((endpoint_host.into(), owner_id.into()));
        self.instances.insert(owner_id.into(), instance);
    }

    /// Deletes the instance with `owner_id`, if it exists. Its etcd member is not removed.
    pub fn destroy_instance(&mut self, owner_id: &str) {
        let had_quorum = self
            .instances
            .get(owner_id)
            .is_some_and(|instance| self.has_quorum(&instance.endpoint_host));
        let Some(instance) = self.instances.remove(owner_id) else {
            return;
        };
        self.name_index
            .remove(&(instance.name.clone(), owner_id.into()));
        self.endpoint_index
            .remove(&(instance.endpoint_host.clone(), owner_id.into()));
        self.record_lifecycle_event(|| SimulationEvent::InstanceDestroyed {
            instance,
            had_quorum,
        });
    }

    /// Records an event that only tests observe. Does nothing without `fault-injection`.
    fn record_lifecycle_event(&mut self, build_event: impl FnOnce() -> SimulationEvent) {
        if cfg!(feature = "fault-injection") {
            self.pending_events.push(build_event());
        }
    }
}

fn find_owner_ids<'a>(index: &'a InstanceIndex, key: &str) -> impl Iterator<Item = &'a String> {
    index
        .range((key.to_owned(), String::new())..)
        .take_while(move |(entry_key, _)| entry_key == key)
        .map(|(_, owner_id)| owner_id)
}
