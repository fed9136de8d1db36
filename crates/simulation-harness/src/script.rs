//! Scripts: the user actions and faults of one run, written by a test or generated from a seed.

use std::time::Duration;

use capyard_api::Resource;
use capyard_etcd::Alarm;
use capyard_simulation::{
    Defect, InstanceState, NodeRole, ObjectKey, PropagationPolicy, SimulationState,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::cluster::{
    CONTROL_PLANE_KIND, ClusterSize, ENDPOINT_HOST, NEW_VERSION, WORKERS_KIND,
    delete_abandoned_nodes, get_by_kind, list_machines, patch_spec,
};
use crate::defects::set_invalid_setting;
use crate::topology::edit_topology;

/// A user action or a fault. A `usize` payload is an index, taken modulo the number of candidates.
#[derive(Clone, Debug)]
pub enum Event {
    /// Sets the control plane's replica count.
    ScaleControlPlane(u8),
    /// Sets the MachineDeployment's replica count.
    ScaleWorkers(u8),
    /// Sets the version of the control plane and the workers to [`NEW_VERSION`].
    Upgrade,
    /// Starts a control-plane rollout with `maxSurge: surge`.
    RollControlPlane { surge: u8 },
    /// Starts a worker rollout. `maxUnavailable` is 1 if `surge` is 0, and otherwise `unavailable`.
    RollWorkers { surge: u8, unavailable: u8 },
    /// Deletes one Machine.
    DeleteMachine(usize),
    /// Deletes all control-plane Machines at once.
    DeleteControlPlaneMachines,
    /// Stops one instance permanently.
    FailInstance(usize),
    /// Makes the next launched instance fail to boot.
    FailNextBoot,
    /// Stops the heartbeats of one worker. Generated scripts resume them before the health check's
    /// timeout.
    SuspendKubelet(usize),
    /// Resumes the heartbeats of all suspended kubelets.
    ResumeKubelets,
    /// Adds a setting that causes the defect to the control plane's spec. `None` reverts it.
    SetInvalidSetting(Option<Defect>),
    /// Health queries time out for the etcd members whose index is a set bit. 0 lets all recover.
    SetSlowMembers(u8),
    /// Raises a NOSPACE alarm on one etcd member.
    RaiseAlarm(usize),
    /// Clears all etcd alarms.
    DisarmAlarms,
    /// Starts or ends a network partition between the manager and the workload cluster. At its end,
    /// the user deletes the Nodes that were abandoned during it.
    SetPartitioned(bool),
    /// Advances the clock while nothing runs, as suspending the host of the manager and instances
    /// does.
    AdvanceClock { hours: u64 },
    /// Kills the manager and restarts it after `seconds`.
    StopManager { seconds: u64 },
    /// Clears every status and changes every UID, as `clusterctl move` does.
    Move,
    /// Deletes one object of the manifest.
    DeleteObject {
        object: ObjectKey,
        is_foreground: bool,
    },
}

/// The initial cluster, the events and the fault rates of one run.
#[derive(Clone, Debug)]
pub struct Script {
    /// The cluster that a seeded run creates.
    pub size: ClusterSize,
    /// Whether a seeded run starts from a converged cluster, or from a newly applied manifest.
    pub starts_converged: bool,
    /// Each event with its delay in seconds after the previous one.
    pub events: Vec<(u64, Event)>,
    /// The probability of a fault in any one call.
    pub fault_probability: f64,
    /// How many times the manager is killed after a random number of writes.
    pub kill_count: u32,
}

impl Script {
    /// Returns a script for an existing simulation, with `events` and no injected faults.
    pub fn without_faults(events: &[(u64, Event)]) -> Self {
        let size = ClusterSize::default();
        Self {
            size,
            starts_converged: true,
            events: events.into(),
            fault_probability: 0.,
            kill_count: 0,
        }
    }

    /// Generates the script of `seed`. Reordering the calls to `rng` changes every seed's script.
    pub(crate) fn from_seed(seed: u64, manifest: &[Value]) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (control_plane_count, worker_count) = rng
            .choice([(1, 0), (1, 1), (1, 2), (3, 0), (3, 1)])
            .unwrap();
        let size = ClusterSize {
            control_plane_count,
            worker_count,
            is_etcd_external: rng.u8(..8) == 0,
        };
        let mut events = Vec::new();
        for _ in 0..rng.u8(1..=3) {
            // Short delays dominate, so that most events interrupt the handling of the previous
            // one.
            let max_delay = rng.choice([3, 15, 60]).unwrap();
            let (event, recovery) = Event::generate(rng);
            events.push((rng.u64(..max_delay), event));
            events.extend(recovery);
        }
        if rng.u8(..6) == 0 {
            let mut keys = Vec::from_iter(manifest.iter().map(ObjectKey::from_object));
            let is_foreground = rng.u8(..3) == 0;
            rng.shuffle(&mut keys);
            for object in keys {
                events.push((
                    rng.u64(..6),
                    Event::DeleteObject {
                        object,
                        is_foreground,
                    },
                ));
            }
        }
        Self {
            size,
            starts_converged: rng.u8(..6) != 0,
            events,
            fault_probability: rng.choice([0., 0.002, 0.02]).unwrap(),
            kill_count: rng.u32(..4),
        }
    }
}

impl Event {
    /// Returns a random event and, for a temporary fault, the delay and the event that end it.
    fn generate(rng: &mut Rng) -> (Self, Option<(u64, Self)>) {
        let event = match rng.u8(..23) {
            0 | 1 => Self::ScaleControlPlane(rng.choice([1, 1, 3, 3, 5]).unwrap()),
            2 => Self::ScaleWorkers(rng.u8(..4)),
            3 => Self::Upgrade,
            4 => Self::RollControlPlane { surge: rng.u8(..2) },
            5 => Self::RollWorkers {
                surge: rng.u8(..3),
                unavailable: rng.u8(..2),
            },
            6 | 7 => Self::DeleteMachine(rng.usize(..60)),
            8 => Self::DeleteControlPlaneMachines,
            9 | 10 => Self::FailInstance(rng.usize(..60)),
            11 => Self::FailNextBoot,
            12 => {
                return (
                    Self::SuspendKubelet(rng.usize(..60)),
                    Some((rng.u64(..25), Self::ResumeKubelets)),
                );
            }
            13 => {
                return (
                    Self::SetPartitioned(true),
                    Some((rng.u64(..200), Self::SetPartitioned(false))),
                );
            }
            14 => Self::AdvanceClock {
                hours: rng.u64(1..12),
            },
            15 => Self::StopManager {
                seconds: rng.u64(..300),
            },
            16 | 17 => Self::Move,
            18 | 19 => {
                let max_delay = rng.choice([20, 100, 700]).unwrap();
                return (
                    Self::SetInvalidSetting(rng.choice(Defect::ALL)),
                    Some((rng.u64(..max_delay), Self::SetInvalidSetting(None))),
                );
            }
            20 | 21 => {
                return (
                    Self::SetSlowMembers(rng.u8(1..16)),
                    Some((rng.u64(..100), Self::SetSlowMembers(0))),
                );
            }
            _ => {
                return (
                    Self::RaiseAlarm(rng.usize(..60)),
                    Some((rng.u64(..200), Self::DisarmAlarms)),
                );
            }
        };
        (event, None)
    }

    /// Applies a scaling, upgrade or rollout event to the Cluster's topology. A rollout is started
    /// by changing a variable. Returns `false` for other events, and for a Cluster without a
    /// topology.
    fn apply_to_topology(&self, state: &mut SimulationState) -> bool {
        const WORKERS_POINTER: &str = "/workers/machineDeployments/0";
        let build_override =
            |name, value| json!({ "overrides": [{ "name": name, "value": value }] });
        let (pointer, patch) = match *self {
            Self::Upgrade => ("", json!({ "version": NEW_VERSION })),
            Self::ScaleControlPlane(replicas) => ("/controlPlane", json!({ "replicas": replicas })),
            Self::RollControlPlane { .. } => (
                "/controlPlane",
                json!({ "variables": build_override("auditDays", state.elapsed_seconds + 1) }),
            ),
            Self::ScaleWorkers(replicas) => (WORKERS_POINTER, json!({ "replicas": replicas })),
            Self::RollWorkers { surge, unavailable } => {
                let bounds = json!({ "maxSurge": surge, "maxUnavailable": if surge == 0 { 1 } else { unavailable } });
                let rollout =
                    json!({ "strategy": { "type": "RollingUpdate", "rollingUpdate": bounds } });
                (
                    WORKERS_POINTER,
                    json!({ "rollout": rollout, "variables": build_override("maxPods", state.elapsed_seconds + 10) }),
                )
            }
            _ => return false,
        };
        edit_topology(state, |topology| {
            json_patch::merge(topology.pointer_mut(pointer).unwrap(), &patch)
        })
    }

    /// Applies the event to `state`. Returns the manager's downtime in seconds if the event kills
    /// it.
    pub fn apply(&self, state: &mut SimulationState) -> Option<u64> {
        if self.apply_to_topology(state) {
            return None;
        }
        let select_name = |mut names: Vec<String>, index: usize| {
            (!names.is_empty()).then(|| names.swap_remove(index % names.len()))
        };
        let list_instance_names = |state: &SimulationState, instance_state| {
            let instances = state
                .instances
                .values()
                .filter(|instance| instance.state == instance_state);
            Vec::from_iter(instances.map(|instance| instance.name.clone()))
        };
        let delete_machine = |state: &mut SimulationState, name: &str| {
            let key = ObjectKey::new(&capyard_api::Machine::KIND, "default", name);
            let _ = state
                .management
                .delete(&key, None, PropagationPolicy::Background);
        };
        let now = state.now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        match *self {
            Self::ScaleControlPlane(replicas) => {
                patch_spec(state, &CONTROL_PLANE_KIND, json!({ "replicas": replicas }))
            }
            Self::ScaleWorkers(replicas) => {
                patch_spec(state, &WORKERS_KIND, json!({ "replicas": replicas }))
            }
            Self::Upgrade => {
                patch_spec(
                    state,
                    &CONTROL_PLANE_KIND,
                    json!({ "version": NEW_VERSION }),
                );
                patch_spec(
                    state,
                    &WORKERS_KIND,
                    json!({ "template": { "spec": { "version": NEW_VERSION } } }),
                );
            }
            Self::RollControlPlane { surge } => {
                let strategy = json!({ "rollingUpdate": { "maxSurge": surge } });
                let spec = if get_by_kind(state, &CONTROL_PLANE_KIND)["kind"] == "TalosControlPlane"
                {
                    let patches = [json!({ "machine": { "env": { "ROLLED": now } } }).to_string()];
                    json!({ "rolloutStrategy": strategy, "controlPlaneConfig": { "controlplane": { "strategicPatches": patches } } })
                } else if get_by_kind(state, &CONTROL_PLANE_KIND)["kind"] == "CK8sControlPlane" {
                    json!({ "rolloutStrategy": strategy, "rolloutAfter": now })
                } else {
                    json!({ "rollout": { "after": now, "strategy": strategy } })
                };
                patch_spec(state, &CONTROL_PLANE_KIND, spec);
            }
            Self::RollWorkers { surge, unavailable } => {
                let bounds = json!({ "maxSurge": surge, "maxUnavailable": if surge == 0 { 1 } else { unavailable } });
                patch_spec(
                    state,
                    &WORKERS_KIND,
                    json!({ "rollout": { "after": now, "strategy": { "rollingUpdate": bounds } } }),
                );
            }
            Self::DeleteMachine(index) => {
                let name = select_name(
                    list_machines(state)
                        .iter()
                        .map(|machine| machine.name().into())
                        .collect(),
                    index,
                )?;
                delete_machine(state, &name);
            }
            Self::DeleteControlPlaneMachines => {
                for machine in list_machines(state)
                    .iter()
                    .filter(|machine| machine.is_control_plane())
                {
                    delete_machine(state, machine.name());
                }
            }
            Self::FailInstance(index) => {
                let candidates = state
                    .instances
                    .values()
                    .filter(|instance| instance.state != InstanceState::Stopped);
                let name = select_name(
                    candidates.map(|instance| instance.name.clone()).collect(),
                    index,
                )?;
                state.set_instance_state(&name, InstanceState::Stopped);
            }
            Self::FailNextBoot => state.next_instance_faults.fails_bootstrap = true,
            Self::SuspendKubelet(index) => {
                let mut workers = list_instance_names(state, InstanceState::Running);
                workers.retain(|name| {
                    state
                        .get_instance(name)
                        .is_some_and(|instance| instance.bootstrap.role == NodeRole::Worker)
                });
                state.set_instance_state(
                    &select_name(workers, index)?,
                    InstanceState::KubeletUnresponsive,
                );
            }
            Self::ResumeKubelets => {
                for name in list_instance_names(state, InstanceState::KubeletUnresponsive) {
                    state.set_instance_state(&name, InstanceState::Running);
                }
            }
            Self::SetInvalidSetting(defect) => set_invalid_setting(state, defect),
            Self::SetSlowMembers(mask) => {
                let members = &state.workload_clusters.get(ENDPOINT_HOST)?.members;
                for instance in state.instances.values_mut() {
                    let index = members
                        .iter()
                        .position(|member| member.name == instance.name);
                    instance.faults.is_slow = index.is_some_and(|index| mask >> index & 1 == 1);
                }
            }
            Self::RaiseAlarm(index) => {
                let cluster = state.workload_clusters.get_mut(ENDPOINT_HOST)?;
                let member_id = cluster
                    .members
                    .get(index.checked_rem(cluster.members.len())?)?
                    .id;
                cluster.faults.alarms.push(Alarm {
                    member_id,
                    alarm_type: Alarm::NO_SPACE,
                });
            }
            Self::DisarmAlarms => state
                .workload_clusters
                .get_mut(ENDPOINT_HOST)?
                .faults
                .alarms
                .clear(),
            Self::SetPartitioned(is_partitioned) => {
                state
                    .workload_clusters
                    .get_mut(ENDPOINT_HOST)?
                    .faults
                    .is_unreachable = is_partitioned;
                if !is_partitioned {
                    delete_abandoned_nodes(state);
                }
            }
            Self::AdvanceClock { hours } => state.advance_clock(Duration::from_secs(hours * 3600)),
            Self::StopManager { seconds } => return Some(seconds),
            Self::Move => {
                state.management.simulate_restore();
                return Some(0);
            }
            Self::DeleteObject {
                ref object,
                is_foreground,
            } => {
                let propagation = if is_foreground {
                    PropagationPolicy::Foreground
                } else {
                    PropagationPolicy::Background
                };
                let _ = state.management.delete(object, None, propagation);
            }
        }
        None
    }
}
