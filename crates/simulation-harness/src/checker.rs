//! Checks the safety invariants against the simulated state, not against the controllers' view.

use std::collections::{BTreeSet, VecDeque};

use capyard_api::builtin::Secret;
use capyard_api::conditions::names::{HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, READY};
use capyard_api::{Cluster, HasConditions, Machine, Resource};
use capyard_simulation::{
    Instance, InstanceState, NodeRole, ObjectKey, SimulationEvent, SimulationState,
};
use serde_json::Value;

use crate::cluster::{
    CONTROL_PLANE_KIND, ENDPOINT_HOST, WORKERS_KIND, get_by_kind, is_control_plane, is_deleting,
};
use crate::defects::find_defect;

/// How long after a disruption a controller may still act on the previous state.
const DETECTION_SECONDS: u64 = 90;
/// How many recent samples of the rollout bounds a controller may still act on.
const BOUNDS_HISTORY_LENGTH: usize = 30;

/// The Machine counts that a rollout strategy allows.
#[derive(Clone, Copy, Default)]
struct RolloutBounds {
    max_total: i64,
    min_available: i64,
}

#[derive(Default)]
pub(crate) struct InvariantChecker {
    /// Each as `invariant: detail`.
    pub violations: Vec<String>,
    launched_names: BTreeSet<String>,
    ca_data: Option<Value>,
    /// The cluster has had a second instance, or the control plane is annotated as initialized.
    is_initialized: bool,
    /// The number of seconds in which a manager ran and could reach the workload cluster.
    observed_seconds: u64,
    /// The value of `observed_seconds` at the latest disruption.
    last_disruption_at: Option<u64>,
    is_torn_down: bool,
    /// Recent bounds, newest first. Index 0 is the control plane's, and index 1 the workers'.
    bounds: VecDeque<[RolloutBounds; 2]>,
}

impl InvariantChecker {
    fn record_violation(&mut self, invariant: &str, detail: impl std::fmt::Display) {
        self.violations.push(format!("{invariant}: {detail}"));
    }

    /// Records that an instance or a kubelet failed, or that the user deleted a Machine.
    pub(crate) fn record_disruption(&mut self) {
        self.last_disruption_at = Some(self.observed_seconds);
    }

    /// Records that the user is deleting the cluster. Only duplicate instances are checked
    /// afterwards.
    pub(crate) fn record_teardown(&mut self) {
        self.is_torn_down = true;
    }

    fn is_disrupted_within(&self, seconds: u64) -> bool {
        self.last_disruption_at
            .is_some_and(|disrupted_at| self.observed_seconds - disrupted_at <= seconds)
    }

    pub(crate) fn observe_second(&mut self, state: &SimulationState) {
        self.observed_seconds += u64::from(
            state
                .workload_clusters
                .get(ENDPOINT_HOST)
                .is_none_or(|cluster| !cluster.faults.is_unreachable),
        );
        self.is_torn_down |= [&Cluster::KIND, &CONTROL_PLANE_KIND]
            .iter()
            .any(|kind| is_deleting(get_by_kind(state, kind)));
        self.record_bounds(state);
        self.bounds.truncate(BOUNDS_HISTORY_LENGTH);
    }

    fn record_bounds(&mut self, state: &SimulationState) {
        let get_bounds = |owner: &Value, is_control_plane: bool| {
            let spec = &owner["spec"];
            let replicas = spec["replicas"].as_i64().unwrap_or(0);
            let limits = &spec
                .get("rolloutStrategy")
                .unwrap_or(&spec["rollout"]["strategy"])["rollingUpdate"];
            let surge = limits["maxSurge"]
                .as_i64()
                .unwrap_or(0)
                .max((is_control_plane && replicas < 3).into());
            let max_unavailable = if is_control_plane {
                1 - surge
            } else {
                limits["maxUnavailable"].as_i64().unwrap_or(0)
            };
            RolloutBounds {
                max_total: replicas + surge,
                min_available: replicas - max_unavailable,
            }
        };
        let mut worker_bounds = RolloutBounds::default();
        for deployment in state
            .management
            .list_by_kind(&WORKERS_KIND)
            .filter(|deployment| !is_deleting(deployment))
        {
            let bounds = get_bounds(deployment, false);
            worker_bounds.max_total += bounds.max_total;
            worker_bounds.min_available += bounds.min_available;
        }
        self.bounds.push_front([
            get_bounds(get_by_kind(state, &CONTROL_PLANE_KIND), true),
            worker_bounds,
        ]);
    }

    pub(crate) fn observe_event(&mut self, state: &SimulationState, event: &SimulationEvent) {
        match event {
            SimulationEvent::InstanceLaunched(instance)
                if !self.launched_names.insert(instance.name.clone()) =>
            {
                self.record_violation("no duplicate instance", &instance.name)
            }
            _ if self.is_torn_down => {}
            SimulationEvent::InstanceLaunched(instance) => self.check_launch(state, instance),
            SimulationEvent::ClusterInitialized(instance) => {
                let is_other_init = |other: &Instance| {
                    other.bootstrap.role == NodeRole::Init && other.name != instance.name
                };
                if state.instances.values().any(is_other_init) || self.is_initialized {
                    self.record_violation("single init", &instance.name);
                }
            }
            SimulationEvent::MemberRemoved { name, .. } if !state.has_quorum(ENDPOINT_HOST) => {
                self.record_violation("quorum", format!("lost by removing member {name}"))
            }
            SimulationEvent::InstanceDestroyed {
                instance,
                had_quorum: true,
            } if self.is_initialized
                && !state.has_quorum(ENDPOINT_HOST)
                && !self.is_disrupted_within(2) =>
            {
                self.record_violation(
                    "quorum",
                    format!("lost by destroying instance {}", instance.name),
                );
            }
            SimulationEvent::ObjectWritten {
                key: object_key,
                before,
            } => self.check_write(state, object_key, before.as_ref()),
            _ => {}
        }
    }

    fn check_launch(&mut self, state: &SimulationState, instance: &Instance) {
        // The first Talos instance boots like a joining one, and is bootstrapped through its API.
        self.is_initialized |= instance.bootstrap.role != NodeRole::Init
            && state.workload_clusters.contains_key(ENDPOINT_HOST)
            && state
                .instances
                .values()
                .any(|other| other.name != instance.name && other.state != InstanceState::Stopped);
        let is_older_control_plane = |other: &Instance| {
            other.bootstrap.role != NodeRole::Worker
                && other.version < instance.version
                && other.state == InstanceState::Running
        };
        if instance.bootstrap.role == NodeRole::Worker
            && state.instances.values().any(is_older_control_plane)
        {
            self.record_violation("control plane upgraded first", &instance.name);
        }
    }

    fn check_write(&mut self, state: &SimulationState, key: &ObjectKey, before: Option<&Value>) {
        let Some(after) = state.management.get(key) else {
            return;
        };
        self.is_initialized |= after["metadata"]["annotations"]
            .get("capyard.io/initialized")
            .is_some();
        if *key == ObjectKey::new(&Secret::KIND, "default", "demo-ca")
            && *self.ca_data.get_or_insert_with(|| after["data"].clone()) != after["data"]
        {
            self.record_violation("single CA", "the data of Secret demo-ca changed");
        }
        // The topology controller can change the bounds between two samples.
        if after["spec"]["replicas"].is_number()
            && (is_deleting(after) || before.is_none_or(|before| before["spec"] != after["spec"]))
        {
            self.record_bounds(state);
        }
        if after["kind"] != "Machine" {
            return;
        }
        let machine: Machine = serde_json::from_value(after.clone()).unwrap();
        let has_failing_gate = machine.spec.readiness_gates.iter().any(|gate| {
            machine
                .conditions()
                .get(&gate.condition_type)
                .is_some_and(|condition| condition.status != gate.healthy_status())
        });
        if has_failing_gate
            && machine.conditions().is_true(READY)
            && !machine.metadata.is_paused()
            && !self.is_disrupted_within(DETECTION_SECONDS)
        {
            self.record_violation("not Ready while a readiness gate fails", &key.name);
        }
        let is_worker = !is_control_plane(after);
        let list_peers = || {
            state
                .management
                .list_by_kind(&Machine::KIND)
                .filter(|peer| is_control_plane(peer) != is_worker)
        };
        let list_bounds = || {
            self.bounds
                .iter()
                .map(|sample| sample[usize::from(is_worker)])
        };
        let get_instance =
            |machine: &Value| state.get_instance(machine["metadata"]["name"].as_str().unwrap());
        let get_instance_state =
            |machine: &Value| get_instance(machine).map(|instance| instance.state);
        let get_defect = |machine: &Value| get_instance(machine)?.faults.defect;
        if before.is_none() {
            let spec_defect = find_defect(&get_by_kind(state, &CONTROL_PLANE_KIND)["spec"]);
            if !is_worker
                && spec_defect.is_some()
                && let Some(failed_peer) =
                    list_peers().find(|peer| !is_deleting(peer) && get_defect(peer) == spec_defect)
            {
                let detail = format!(
                    "{} was created while {} exists",
                    key.name, failed_peer["metadata"]["name"]
                );
                self.violations
                    .push(format!("rollout halts at a failed replacement: {detail}"));
            }
            // Deleting control-plane Machines do not count: they remain until a replacement has
            // joined.
            let machine_count = list_peers()
                .filter(|peer| is_worker || !is_deleting(peer))
                .count();
            if Some(machine_count as i64) > list_bounds().map(|bounds| bounds.max_total).max() {
                self.record_violation(
                    "surge",
                    format!("{} raises the Machine count to {machine_count}", key.name),
                );
            }
        } else if is_deleting(after) && before.is_some_and(|before| !is_deleting(before)) {
            let is_serving = |peer: &Value| {
                matches!(
                    get_instance_state(peer),
                    Some(InstanceState::Running | InstanceState::KubeletUnresponsive)
                ) && get_defect(peer).is_none()
            };
            let serving_count = list_peers()
                .filter(|peer| !is_deleting(peer) && is_serving(peer))
                .count();
            if machine.conditions().is_false(OWNER_REMEDIATED) {
                if get_instance_state(after)
                    .is_some_and(|instance_state| instance_state != InstanceState::Stopped)
                    && get_defect(after).is_none()
                {
                    let message = machine
                        .conditions()
                        .get(HEALTH_CHECK_SUCCEEDED)
                        .map_or("", |condition| &condition.message);
                    self.record_violation(
                        "no unnecessary remediation",
                        format!("{}: {message}", key.name),
                    );
                }
            } else if get_instance_state(after) == Some(InstanceState::Running)
                && get_defect(after).is_none()
                && !has_alarm(state, &key.name)
                && !self.is_disrupted_within(DETECTION_SECONDS)
                && Some(serving_count as i64)
                    < list_bounds().map(|bounds| bounds.min_available).min()
            {
                self.record_violation(
                    "availability",
                    format!("deleting {} leaves {serving_count} machines", key.name),
                );
            }
        }
    }
}

fn has_alarm(state: &SimulationState, name: &str) -> bool {
    state
        .workload_clusters
        .get(ENDPOINT_HOST)
        .is_some_and(|cluster| {
            cluster.members.iter().any(|member| {
                member.name == name
                    && cluster
                        .faults
                        .alarms
                        .iter()
                        .any(|alarm| alarm.member_id == member.id)
            })
        })
}
