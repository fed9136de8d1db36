//! The state machine of an instance: boot, etcd join, Node registration and Node readiness.

use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_api::names::label;
use capyard_etcd::Member;
use serde_json::{Value, json};

use super::SimulationState;
use crate::event::SimulationEvent;
use crate::instance::{Instance, InstanceState, NodeRole};
use crate::store::{ObjectKey, Store};
use crate::workload_cluster::WorkloadCluster;

const BOOT_SECONDS: u64 = 4;
/// How long an instance retries one step of its join before it stops.
pub(crate) const JOIN_TIMEOUT_SECONDS: u64 = 300;
/// How long after an instance stops its Node's `Ready` condition becomes `Unknown`.
const NODE_MONITOR_GRACE_SECONDS: u64 = 40;

impl SimulationState {
    /// Advances the instance with `owner_id` by one second.
    pub(super) fn advance_instance(&mut self, owner_id: &str) {
        let Some(instance) = self.instances.get(owner_id) else {
            return;
        };
        let seconds_in_state = self.elapsed_seconds - instance.state_changed_at;
        let ready_status = match instance.state {
            InstanceState::Booting if seconds_in_state < BOOT_SECONDS => return,
            InstanceState::Running => "True",
            InstanceState::KubeletUnresponsive => "Unknown",
            InstanceState::Stopped if seconds_in_state >= NODE_MONITOR_GRACE_SECONDS => "Unknown",
            InstanceState::Stopped => return,
            InstanceState::EtcdLearner if instance.faults.blocks_learner_start() => return,
            InstanceState::EtcdVoter if instance.faults.blocks_node_registration() => return,
            InstanceState::Booting | InstanceState::EtcdLearner | InstanceState::EtcdVoter => {
                let instance = instance.clone();
                let has_failed = (instance.faults.fails_bootstrap()
                    && instance.state == InstanceState::Booting)
                    || seconds_in_state >= JOIN_TIMEOUT_SECONDS;
                let next_state = if has_failed {
                    Some(InstanceState::Stopped)
                } else {
                    self.advance_bootstrap(&instance)
                };
                if let Some(next_state) = next_state {
                    self.set_instance_state(&instance.name, next_state);
                }
                return;
            }
        };
        let endpoint_host = instance.endpoint_host.clone();
        let node_key = ObjectKey::new(&Node::KIND, "", &instance.name);
        self.set_node_readiness(&endpoint_host, &node_key, ready_status);
    }

    /// Sets the Node's `Ready` condition to `ready_status`, if the cluster is available.
    fn set_node_readiness(
        &mut self,
        endpoint_host: &str,
        node_key: &ObjectKey,
        ready_status: &str,
    ) {
        let Some(node) = self
            .workload_clusters
            .get(endpoint_host)
            .and_then(|cluster| cluster.store.get(node_key))
        else {
            return;
        };
        if node["status"]["conditions"][0]["status"] == ready_status
            || !self.is_cluster_available(endpoint_host)
        {
            return;
        }
        let mut node = node.clone();
        if let Some(cluster) = self.workload_clusters.get_mut(endpoint_host) {
            node["status"]["conditions"] = build_node_conditions(ready_status, &cluster.store);
            cluster.store.put(node);
        }
    }

    /// Runs the next bootstrap step and returns the new state, or `None` if `instance` must wait.
    fn advance_bootstrap(&mut self, instance: &Instance) -> Option<InstanceState> {
        let bootstrap = &instance.bootstrap;
        let new_member = Member {
            id: self.rng.u64(1..),
            name: instance.name.clone(),
            peer_hosts: vec![instance.address.clone()],
            ..Member::default()
        };
        if bootstrap.role == NodeRole::Init {
            self.record_lifecycle_event(|| SimulationEvent::ClusterInitialized(instance.clone()));
            let mut cluster = WorkloadCluster::default();
            if bootstrap.has_etcd {
                cluster.members.push(new_member);
            }
            cluster.store.now = self.now();
            for object in self.bootstrap_simulator.build_cluster_objects(instance) {
                cluster.store.put(object);
            }
            self.workload_clusters
                .insert(instance.endpoint_host.clone(), cluster);
            return self.register_node(instance);
        }
        if !self.is_cluster_available(&instance.endpoint_host) {
            return None;
        }
        let cluster = self.workload_clusters.get_mut(&instance.endpoint_host)?;
        match instance.state {
            InstanceState::Booting
                if !self.bootstrap_simulator.can_join(
                    instance,
                    &cluster.store,
                    cluster.store.now,
                ) =>
            {
                None
            }
            InstanceState::Booting
                if bootstrap.role == NodeRole::ControlPlane && bootstrap.has_etcd =>
            {
                // etcd allows one learner at a time.
                if cluster.members.iter().any(|member| member.is_learner) {
                    return None;
                }
                cluster.members.push(Member {
                    is_learner: true,
                    ..new_member
                });
                Some(InstanceState::EtcdLearner)
            }
            InstanceState::EtcdLearner => {
                cluster
                    .members
                    .iter_mut()
                    .find(|member| member.name == instance.name)?
                    .is_learner = false;
                Some(InstanceState::EtcdVoter)
            }
            _ => self.register_node(instance),
        }
    }

    /// Creates the Node of `instance` and its pods: one workload pod on a worker, otherwise the
    /// static pods.
    fn register_node(&mut self, instance: &Instance) -> Option<InstanceState> {
        let store = &mut self
            .workload_clusters
            .get_mut(&instance.endpoint_host)?
            .store;
        let name = &instance.name;
        let is_worker = instance.bootstrap.role == NodeRole::Worker;
        let labels = if is_worker {
            json!({})
        } else {
            json!({ label::NODE_CONTROL_PLANE: "" })
        };
        let status = json!({
            "conditions": build_node_conditions("True", store),
            "addresses": [{ "type": "InternalIP", "address": instance.address }],
        });
        store.put(json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": { "name": name, "labels": labels },
            "status": status,
        }));

        let workload_pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "namespace": "default", "name": name },
            "spec": { "nodeName": name },
        });
        let pods = if is_worker {
            vec![workload_pod]
        } else {
            self.bootstrap_simulator.build_static_pods(instance)
        };
        for mut pod in pods {
            if pod["metadata"]["name"] == format!("kube-apiserver-{name}") {
                instance
                    .faults
                    .inject_crash_loop(&mut pod, || instance.read_log("kube-apiserver"));
            }
            store.put(pod);
        }
        Some(InstanceState::Running)
    }
}

fn build_node_conditions(ready_status: &str, store: &Store) -> Value {
    [("Ready", ready_status), ("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False")]
        .into_iter()
        .map(|(name, status)| json!({ "type": name, "status": status, "lastTransitionTime": store.format_timestamp() }))
        .collect()
}
