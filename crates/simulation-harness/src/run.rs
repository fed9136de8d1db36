//! Executes a script. Each manager process gets its own tokio runtime, so that killing the manager
//! drops all of its tasks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use capyard_api::{Cluster, Resource};
use capyard_kube_client::KubeClient;
use capyard_manifest::Scheme;
use capyard_runtime::{Manager, Registry};
use capyard_simulation::{
    Faults, ObjectKey, PropagationPolicy, SimulationEvent, SimulationState, Simulator,
};
use parking_lot::Mutex;

use crate::checker::InvariantChecker;
use crate::cluster::{get_by_kind, is_deleting};
use crate::convergence::{find_divergence, is_unrecoverable};
use crate::defects::apply_defects;
use crate::fixture::ProviderFixture;
use crate::response_fuzzing::FuzzingTransport;
use crate::script::{Event, Script};

/// How long fault injection continues after the script's last event.
const FAULT_TAIL_SECONDS: u64 = 60;
/// How long after the script's last event the cluster must have converged.
const CONVERGENCE_TIMEOUT_SECONDS: u64 = 3600;
/// How long a converged cluster must cause no writes. Exceeds every query interval and retry delay.
const IDLE_SECONDS: u64 = 70;

/// The state that the simulator's observer shares with the run.
#[derive(Default)]
struct Recorder {
    checker: InvariantChecker,
    event_log: Vec<String>,
}

/// One execution of a script.
pub struct Run {
    /// The simulated state at the end of the run.
    pub state: SimulationState,
    fixture: Arc<dyn ProviderFixture>,
    recorder: Arc<Mutex<Recorder>>,
    pending_events: VecDeque<(u64, Event)>,
    remaining_kill_count: u32,
    /// The simulated second of the latest script event.
    last_event_at: u64,
    write_count: usize,
    /// The simulated second at which `write_count` last changed.
    last_write_at: u64,
    /// The store's resourceVersion when garbage collection last found nothing to delete.
    collected_version: usize,
    /// The simulated second at which to stop. `None` runs until convergence.
    stop_at: Option<u64>,
}

enum ManagerExit {
    Killed { downtime_seconds: u64 },
    Finished,
}

impl Run {
    pub(crate) fn execute(
        mut state: SimulationState,
        fixture: Arc<dyn ProviderFixture>,
        script: &Script,
        seed: u64,
        stop_at: Option<u64>,
    ) -> Self {
        state.rng = fastrand::Rng::with_seed(!seed);
        state.faults.probability = script.fault_probability;
        let started_at = state.elapsed_seconds;
        let mut run = Self {
            state,
            fixture,
            recorder: Arc::default(),
            pending_events: script.events.clone().into(),
            remaining_kill_count: script.kill_count,
            last_event_at: started_at,
            write_count: 0,
            last_write_at: started_at,
            collected_version: 0,
            stop_at,
        };
        run.log_line(format!("{script:?}"));
        while let ManagerExit::Killed { downtime_seconds } = run.run_manager() {
            run.log_line(format!("the manager is killed for {downtime_seconds} s"));
            for _ in 0..=downtime_seconds {
                run.state.advance_clock(Duration::from_secs(1));
                run.fixture.sync_instances(&mut run.state);
                apply_defects(&mut run.state);
                run.state.tick();
            }
        }
        run
    }

    /// Returns the script, then one line for each script event and each simulator event.
    pub fn get_event_log(&self) -> Vec<String> {
        self.recorder.lock().event_log.clone()
    }

    /// Returns the invariant violations, each as `invariant: detail`.
    pub fn list_violations(&self) -> Vec<String> {
        self.recorder.lock().checker.violations.clone()
    }

    fn log_line(&self, line: String) {
        self.recorder.lock().event_log.push(line);
    }

    fn run_manager(&mut self) -> ManagerExit {
        self.state.faults.writes_until_kill =
            (self.remaining_kill_count > 0).then(|| self.state.rng.u32(1..80));
        self.remaining_kill_count = self.remaining_kill_count.saturating_sub(1);
        self.state.management.close_watches();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(async {
            let recorder = self.recorder.clone();
            let simulator = Simulator::new(self.state.clone(), move |state, event| {
                recorder.lock().record(state, event)
            });
            let registry = build_registry(&*self.fixture, &simulator);
            let client = KubeClient::new(FuzzingTransport(simulator.create_transport()));
            let exit = tokio::select! {
                biased;
                () = simulator.wait_until_killed() => ManagerExit::Killed { downtime_seconds: 0 },
                never = Manager::run(client, registry, simulator.clone()) => match never {},
                exit = self.run_clock(&simulator) => exit,
            };
            self.state = simulator.with_state(|state| state.clone());
            exit
        })
    }

    async fn run_clock(&mut self, simulator: &Simulator) -> ManagerExit {
        loop {
            if let Some(exit) = simulator.with_state(|state| self.simulate_second(state)) {
                return exit;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn simulate_second(&mut self, state: &mut SimulationState) -> Option<ManagerExit> {
        self.fixture.sync_instances(state);
        apply_defects(state);
        state.tick();
        if self.collected_version != state.management.resource_version()
            && !state.management.collect_garbage()
        {
            self.collected_version = state.management.resource_version();
        }
        let downtime_seconds = self.apply_due_events(state);
        let checker = &mut self.recorder.lock().checker;
        checker.observe_second(state);
        checker.violations.extend(self.fixture.take_violations());
        if state.write_count != self.write_count {
            self.write_count = state.write_count;
            self.last_write_at = state.elapsed_seconds;
        }
        if self
            .stop_at
            .is_some_and(|stop_at| state.elapsed_seconds >= stop_at)
        {
            return Some(ManagerExit::Finished);
        }
        if let Some(downtime_seconds) = downtime_seconds {
            return Some(ManagerExit::Killed { downtime_seconds });
        }
        let seconds_since_event = state.elapsed_seconds - self.last_event_at;
        if !self.pending_events.is_empty()
            || seconds_since_event < FAULT_TAIL_SECONDS
            || self.stop_at.is_some()
        {
            return None;
        }

        state.faults = Faults::default();
        let is_idle = (state.elapsed_seconds - self.last_write_at)
            .min(seconds_since_event - FAULT_TAIL_SECONDS)
            >= IDLE_SECONDS;
        if seconds_since_event >= CONVERGENCE_TIMEOUT_SECONDS {
            checker
                .violations
                .push(match find_divergence(state, &*self.fixture) {
                    Some(divergence) => format!("convergence: {divergence}"),
                    None => "no writes after convergence".into(),
                });
        } else if is_unrecoverable(state)
            && is_idle
            && !get_by_kind(state, &Cluster::KIND).is_null()
        {
            checker.record_teardown();
            for object in self.fixture.get_manifest() {
                let _ = state.management.delete(
                    &ObjectKey::from_object(object),
                    None,
                    PropagationPolicy::Background,
                );
            }
        }
        let is_converged = is_idle
            && state.elapsed_seconds.is_multiple_of(10)
            && find_divergence(state, &*self.fixture).is_none();
        (is_converged || !checker.violations.is_empty()).then_some(ManagerExit::Finished)
    }

    /// Returns the manager's downtime in seconds if an event kills it.
    fn apply_due_events(&mut self, state: &mut SimulationState) -> Option<u64> {
        while let Some((_, event)) = self
            .pending_events
            .pop_front_if(|(delay, _)| state.elapsed_seconds >= self.last_event_at + *delay)
        {
            self.last_event_at = state.elapsed_seconds;
            self.log_line(format!("{} {event:?}", state.elapsed_seconds));
            match event {
                Event::FailInstance(_) | Event::SuspendKubelet(_) | Event::DeleteMachine(_) => {
                    self.recorder.lock().checker.record_disruption()
                }
                Event::DeleteObject { .. } => self.recorder.lock().checker.record_teardown(),
                _ => {}
            }
            if let Some(downtime_seconds) = event.apply(state) {
                return Some(downtime_seconds);
            }
        }
        None
    }
}

impl Recorder {
    fn record(&mut self, state: &SimulationState, event: &SimulationEvent) {
        self.checker.observe_event(state, event);
        let description = match event {
            SimulationEvent::ObjectWritten {
                key: object_key,
                before,
            } => {
                let operation = match (before, state.management.get(object_key)) {
                    (None, Some(_)) => "create",
                    (Some(before), after)
                        if !is_deleting(before) && after.is_none_or(is_deleting) =>
                    {
                        "delete"
                    }
                    (Some(_), None) => "finish",
                    _ => "write",
                };
                format!(
                    "{operation} {} {}",
                    object_key.resource.split('.').next().unwrap(),
                    object_key.name
                )
            }
            SimulationEvent::InstanceLaunched(instance) => {
                format!(
                    "launch {} {:?} {}",
                    instance.name, instance.bootstrap.role, instance.version
                )
            }
            SimulationEvent::ClusterInitialized(instance) => format!("init {}", instance.name),
            SimulationEvent::InstanceDestroyed { instance, .. } => {
                format!("destroy {}", instance.name)
            }
            SimulationEvent::MemberRemoved { name, .. } => format!("remove member {name}"),
        };
        self.event_log
            .push(format!("{} {description}", state.elapsed_seconds));
    }
}

/// Returns the core controllers and those of `fixture`, connected to `simulator`.
pub(crate) fn build_registry(fixture: &dyn ProviderFixture, simulator: &Simulator) -> Registry {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    capyard_topology::register(&mut registry);
    fixture.register_controllers(&mut registry, simulator);
    registry.scheme = Scheme::clone(&fixture.get_scheme());
    registry
}
