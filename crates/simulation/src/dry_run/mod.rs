//! Predicts what the controllers will do to a cluster's objects if every operation succeeds, by
//! running them in the simulator.

mod change;
mod change_recorder;
mod fake_provider;
mod topology_changes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use capyard_api::builtin::CustomResourceDefinition;
use capyard_api::conditions::names::{BLOCKED, ROLLING_OUT, SCALING_DOWN};
use capyard_api::contract::ContractObject;
use capyard_api::names::group;
use capyard_api::{Kind, Machine, MachinePool, ObjectMeta, Resource};
use capyard_findings::{Blocker, Finding};
use capyard_manifest::Scheme;
use capyard_runtime::{Manager, Registry, select_contract_version};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

pub use self::change::{ChangeAction, PlannedChange};
use self::change_recorder::ChangeRecorder;
use self::fake_provider::{FakeProviderController, PermissiveBootstrap};
use self::topology_changes::{diff_objects, list_topology_objects};
use crate::adapter::SimulatorAdapter;
use crate::bootstrap::BootstrapSimulator;
use crate::simulator::Simulator;
use crate::state::SimulationState;
use crate::store::{ObjectKey, PropagationPolicy, Store};

/// The simulated time without a write after which the cluster has converged. It exceeds the
/// refresh interval of every query.
const CONVERGENCE_IDLE_SECONDS: u64 = 30;
/// The limit on one dry run, in real time.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(120);

/// Computes the plan for a cluster by running the controllers in the simulator.
pub struct Planner {
    /// Holds only the CRDs. Each dry run starts from a copy.
    initial_store: Store,
    scheme: Arc<Scheme>,
    bootstrap_simulator: Arc<dyn BootstrapSimulator>,
    register_core: fn(&mut Registry),
    adapters: Vec<SimulatorAdapter>,
}

/// The result of one dry run.
#[derive(Debug, Default)]
pub struct SimulatedPlan {
    /// The changes to objects that are generated from a ClusterClass.
    pub topology_changes: Vec<(Kind, PlannedChange)>,
    /// The changes to Machines, in the order in which they happen.
    pub machine_changes: Vec<PlannedChange>,
    /// The blockers that remain at the end.
    pub blockers: Vec<Finding>,
    /// Whether the dry run timed out, or stalled during a rollout or scale-down.
    pub is_partial: bool,
}

impl Planner {
    /// Creates a planner that runs the controllers of `register_core` and of `adapters`. A fake
    /// controller reconciles every other provider kind.
    pub fn new(
        scheme: Arc<Scheme>,
        register_core: fn(&mut Registry),
        adapters: Vec<SimulatorAdapter>,
    ) -> Self {
        let bootstrap_simulators = adapters
            .iter()
            .map(|adapter| adapter.bootstrap_simulator.clone())
            .collect();
        Self {
            initial_store: Store::with_crds(scheme.clone()),
            scheme,
            bootstrap_simulator: Arc::new(PermissiveBootstrap(bootstrap_simulators)),
            register_core,
            adapters,
        }
    }

    /// Deletes the objects in `deleted_keys` and runs the controllers until they converge.
    /// `objects` are one cluster's objects after the manifests are applied, with its Secrets and
    /// the providers' CRDs.
    ///
    /// It starts its own tokio runtime, so it must not be called from within one.
    pub fn compute_plan(
        &self,
        objects: Vec<Value>,
        deleted_keys: &[ObjectKey],
        now: Timestamp,
    ) -> std::io::Result<SimulatedPlan> {
        let mut state = SimulationState::new(
            self.initial_store.clone(),
            self.bootstrap_simulator.clone(),
            now,
        );
        let object_uids = objects
            .iter()
            .filter_map(|object| Some(object["metadata"]["uid"].as_str()?.to_owned()));
        let object_uids = BTreeSet::from_iter(object_uids);
        // Add-ons do not affect which machines are created or deleted.
        let is_add_on = |object: &Value| {
            ObjectKey::from_object(object)
                .resource
                .ends_with(group::ADDONS)
        };
        for mut object in objects.into_iter().filter(|object| !is_add_on(object)) {
            // The garbage collector would delete an object whose owner, such as a SealedSecret, is
            // not in the store.
            if let Some(owners) = object
                .pointer_mut("/metadata/ownerReferences")
                .and_then(Value::as_array_mut)
            {
                owners.retain(|owner| is_simulated_owner(owner, &object_uids));
            }
            state.management.put(object);
        }
        let provider_crd_names = list_provider_crd_names(
            state
                .management
                .list_by_kind(&CustomResourceDefinition::KIND),
        );
        let initial_topology = list_topology_objects(&state.management);
        let recorder = Arc::new(Mutex::new(ChangeRecorder::new(&state.management)));

        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        Ok(runtime.block_on(async {
            let observer = recorder.clone();
            let simulator =
                Simulator::new(state, move |state, event| observer.lock().record_event(&state.management, event));
            let mut registry = Registry::default();
            (self.register_core)(&mut registry);
            for adapter in &self.adapters {
                (adapter.register_controllers)(&mut registry, &simulator);
            }
            registry.scheme = Scheme::clone(&self.scheme);
            let fake_provider = FakeProviderController {
                registered_kinds: registry.list_reconciled_kinds(),
                provider_crd_names,
                member_removal_hooks: registry.member_removal_hooks.clone(),
            };
            simulator.with_state(|state| {
                fake_provider.initialize_state(state);
                for key in deleted_keys {
                    let _ = state.management.delete(key, None, PropagationPolicy::Background);
                }
            });

            let has_converged = tokio::select! {
                biased;
                never = Manager::run(simulator.create_client(), registry, simulator.clone()) => match never {},
                has_converged = run_until_converged(&simulator, &fake_provider) => has_converged,
            };
            let store = simulator.with_state(|state| state.management.clone());
            SimulatedPlan {
                topology_changes: diff_objects(&initial_topology, &list_topology_objects(&store), &self.adapters),
                machine_changes: recorder.lock().build_changes(&store),
                blockers: list_blockers(&store),
                is_partial: !has_converged || store.list_all().any(has_pending_machine_deletions),
            }
        }))
    }
}

/// Returns the names of those `crds` that have a Cluster API contract label, in any API group.
pub fn list_provider_crd_names<'a>(crds: impl IntoIterator<Item = &'a Value>) -> BTreeSet<String> {
    let crds = crds
        .into_iter()
        .filter_map(|crd| ObjectMeta::deserialize(&crd["metadata"]).ok());
    crds.filter(|crd| select_contract_version(crd).is_some())
        .map(|crd| crd.name)
        .collect()
}

/// Returns whether `owner` is in `object_uids`, or is a controller reference to a core or
/// control-plane kind. Such an owner is absent only if it has been deleted.
fn is_simulated_owner(owner: &Value, object_uids: &BTreeSet<String>) -> bool {
    let api_group = Kind::split_api_version(owner["apiVersion"].as_str().unwrap_or_default()).0;
    let is_core_controller =
        owner["controller"] == true && [group::CORE, group::CONTROL_PLANE].contains(&api_group);
    is_core_controller
        || owner["uid"]
            .as_str()
            .is_some_and(|uid| object_uids.contains(uid))
}

/// Ticks the simulation until the controllers are idle. Returns `false` after `DRY_RUN_TIMEOUT`.
async fn run_until_converged(
    simulator: &Simulator,
    fake_provider: &FakeProviderController,
) -> bool {
    let started_at = Instant::now();
    let mut last_version = 0;
    let mut idle_seconds = 0;
    while started_at.elapsed() < DRY_RUN_TIMEOUT {
        let has_converged = simulator.with_state(|state| {
            state.tick();
            fake_provider.set_node_provider_ids(state);
            if last_version != state.management.resource_version() {
                last_version = state.management.resource_version();
                idle_seconds = 0;
                fake_provider.reconcile_all(state);
                state.management.collect_garbage();
            }
            idle_seconds += 1;
            // The first comparison avoids a scan of the Machines on most ticks.
            if idle_seconds <= CONVERGENCE_IDLE_SECONDS
                || idle_seconds
                    <= CONVERGENCE_IDLE_SECONDS + get_longest_min_ready_seconds(&state.management)
            {
                return false;
            }
            !list_blockers(&state.management).is_empty()
                || !fake_provider.remove_deletion_hooks(state)
        });
        if has_converged {
            return true;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    false
}

/// Returns whether `object` has replicas and is still scaling down or rolling out.
fn has_pending_machine_deletions(object: &Value) -> bool {
    // No MachinePool provider is simulated, so a MachinePool makes no progress.
    if !object["spec"]["replicas"].is_number() || object["kind"] == *MachinePool::KIND.name {
        return false;
    }
    let Ok(pool) = ContractObject::deserialize(object) else {
        return false;
    };
    let is_true = |name| {
        pool.condition(name)
            .is_some_and(|condition| condition.is_true())
    };
    is_true(SCALING_DOWN) || (is_true(ROLLING_OUT) && pool.has_automatic_rollout())
}

fn get_longest_min_ready_seconds(store: &Store) -> u64 {
    store
        .list_by_kind(&Machine::KIND)
        .filter_map(|machine| machine["spec"]["minReadySeconds"].as_u64())
        .max()
        .unwrap_or(0)
}

fn list_blockers(store: &Store) -> Vec<Finding> {
    let read_blocker = |object: &Value| {
        let mut contract_object = ContractObject::deserialize(object).ok()?;
        contract_object.kind.name = object["kind"].as_str()?.to_owned().into();
        Some(
            Blocker::from_condition(&contract_object.condition(BLOCKED)?)
                .to_finding(&contract_object),
        )
    };
    store
        .list_all()
        .filter(|object| object["status"].is_object())
        .filter_map(read_blocker)
        .collect()
}
