//! The handle through which a test changes a simulated cluster, runs it and inspects the result.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::json::{as_str_or_empty, iter_items, remove_all_nulls};
use capyard_api::{Machine, MachineHealthCheck, Resource};
use capyard_simulation::{
    BootstrapSimulator, ObjectKey, PropagationPolicy, SimulationState, Store,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::cluster::{ClusterSize, format_conditions, list_machines};
use crate::convergence::find_divergence;
use crate::fixture::ProviderFixture;
use crate::run::Run;
use crate::script::{Event, Script};

/// The simulated time at which each simulation starts.
pub const START_TIME: &str = "2030-01-01T00:00:00Z";

/// Simulated seconds that suffice to detect, remediate and replace a failed machine.
pub const RECOVERY_SECONDS: u64 = 200;

/// Creates a simulation from a control-plane machine count and a worker count.
pub type CreateSimulation = fn(u8, u8) -> Simulation;

/// A simulated cluster between runs. Each run starts a new manager.
pub struct Simulation {
    /// The management cluster, the workload cluster and the instances.
    pub state: SimulationState,
    /// The provider under test.
    pub fixture: Arc<dyn ProviderFixture>,
    /// The script, then one line for each event and each write of the latest run.
    pub event_log: Vec<String>,
}

impl Simulation {
    /// Continues from `state`, which must match the fake API in `fixture`.
    pub fn new(state: SimulationState, fixture: impl ProviderFixture) -> Self {
        Self {
            state,
            fixture: Arc::new(fixture),
            event_log: Vec::new(),
        }
    }

    /// Applies the fixture's manifest, scaled to `size`, to an empty management cluster.
    pub fn apply_manifest(
        fixture: impl ProviderFixture,
        bootstrap: Arc<dyn BootstrapSimulator>,
        size: ClusterSize,
    ) -> Self {
        let mut state = SimulationState::new(
            get_empty_store(&fixture),
            bootstrap,
            START_TIME.parse().unwrap(),
        );
        for object in fixture.get_manifest() {
            state.management.apply("user", object.clone()).unwrap();
        }
        size.apply(&mut state);
        Self::new(state, fixture)
    }

    /// Returns the fixture as its concrete type. Panics if it has another type.
    #[track_caller]
    pub fn get_fixture<F: ProviderFixture>(&self) -> &F {
        let fixture: &dyn Any = &*self.fixture;
        fixture.downcast_ref().unwrap()
    }

    /// Runs `script` on a copy of the state until it converges. Asserts nothing.
    pub fn run_script(&self, script: &Script, seed: u64) -> Run {
        Run::execute(self.state.clone(), self.fixture.clone(), script, seed, None)
    }

    /// Runs for `seconds` and asserts every invariant. Each of `events` has its delay in seconds
    /// after the previous one.
    #[track_caller]
    pub fn run_for(&mut self, seconds: u64, events: &[(u64, Event)]) {
        self.run_ignoring_invariants(&[], seconds, events);
    }

    /// Like [`Self::run_for`], for a spec that requests what `ignored_invariants` forbid.
    #[track_caller]
    pub fn run_ignoring_invariants(
        &mut self,
        ignored_invariants: &[&str],
        seconds: u64,
        events: &[(u64, Event)],
    ) {
        let seed = self.state.elapsed_seconds;
        let stop_at = self.state.elapsed_seconds + seconds;
        let script = Script::without_faults(events);
        let run = Run::execute(
            self.state.clone(),
            self.fixture.clone(),
            &script,
            seed,
            Some(stop_at),
        );
        self.finish_run(run, ignored_invariants);
    }

    /// Runs until the cluster matches its spec, and asserts every invariant.
    #[track_caller]
    pub fn run_until_converged(&mut self) {
        let run = self.run_script(&Script::without_faults(&[]), self.state.elapsed_seconds);
        self.finish_run(run, &[]);
    }

    #[track_caller]
    fn finish_run(&mut self, run: Run, ignored_invariants: &[&str]) {
        let mut violations = run.list_violations();
        violations.retain(|violation| {
            !ignored_invariants
                .iter()
                .any(|invariant| violation.starts_with(invariant))
        });
        self.event_log = run.get_event_log();
        self.state = run.state;
        assert_eq!(
            violations,
            [""; 0],
            "{}\n{}",
            self.event_log.join("\n"),
            format_conditions(&self.state)
        );
    }

    /// Returns the names of the control-plane Machines, sorted.
    pub fn list_control_plane_names(&self) -> Vec<String> {
        let machines = list_machines(&self.state)
            .into_iter()
            .filter(|machine| machine.is_control_plane());
        machines.map(|machine| machine.metadata.name).collect()
    }

    /// Returns the names of the worker Machines, sorted.
    pub fn list_worker_names(&self) -> Vec<String> {
        let machines = list_machines(&self.state)
            .into_iter()
            .filter(|machine| !machine.is_control_plane());
        machines.map(|machine| machine.metadata.name).collect()
    }

    /// Returns the Machine `name`. Panics if it does not exist.
    pub fn get_machine(&self, name: &str) -> Machine {
        list_machines(&self.state)
            .into_iter()
            .find(|machine| machine.name() == name)
            .unwrap()
    }

    /// Returns the operations on Machines in the latest run, such as `create delete finish`.
    /// `delete` sets the deletionTimestamp, and `finish` removes the object.
    pub fn format_machine_operations(&self) -> String {
        let mut operations = Vec::new();
        for line in &self.event_log {
            let words = Vec::from_iter(line.split(' '));
            if let [
                _,
                operation @ ("create" | "delete" | "finish"),
                "machines",
                ..,
            ] = words[..]
            {
                operations.push(operation);
            }
        }
        operations.join(" ")
    }

    /// Creates or updates `object` in the `default` namespace.
    pub fn apply_object(&mut self, mut object: Value) {
        object["metadata"]["namespace"] = "default".into();
        self.state.management.apply("user", object).unwrap();
    }

    /// Applies a merge patch to the object with `kind` and `name`.
    pub fn patch_object(&mut self, kind: &str, name: &str, patch: Value) {
        let store = &mut self.state.management;
        let object = store
            .list_all()
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        let key = ObjectKey::from_object(object.unwrap());
        store.merge_patch(&key, false, patch).unwrap();
    }

    /// Merges `metadata` into the metadata of the Machine `name`.
    pub fn patch_machine_metadata(&mut self, name: &str, metadata: Value) {
        self.patch_object("Machine", name, json!({ "metadata": metadata }));
    }

    /// Sets `key` of the Secret `name` to the plain text `value`.
    pub fn set_secret_value(&mut self, name: &str, key: &str, value: &str) {
        self.patch_object(
            "Secret",
            name,
            json!({ "data": { key: BASE64_STANDARD.encode(value) } }),
        );
    }

    /// Removes every `capyard.io/` annotation, so that the objects look as if upstream created
    /// them.
    pub fn remove_capyard_annotations(&mut self) {
        for mut object in Vec::from_iter(self.state.management.list_all().cloned()) {
            if let Some(annotations) = object["metadata"]["annotations"].as_object_mut() {
                annotations.retain(|key, _| !key.starts_with("capyard.io/"));
            }
            remove_all_nulls(&mut object["metadata"]);
            self.state.management.put(object);
        }
    }

    /// Deletes an object with background propagation. Panics if it does not exist.
    pub fn delete_object(&mut self, key: &ObjectKey) {
        self.state
            .management
            .delete(key, None, PropagationPolicy::Background)
            .unwrap();
    }

    /// Deletes the MachineHealthCheck, so that failed machines are not remediated.
    pub fn delete_health_check(&mut self) {
        self.delete_object(&ObjectKey::new(
            &MachineHealthCheck::KIND,
            "default",
            "demo",
        ));
    }

    /// Deletes each object of the manifest that still exists.
    pub fn delete_manifest(&mut self) {
        for object in self.fixture.get_manifest() {
            let _ = self.state.management.delete(
                &ObjectKey::from_object(object),
                None,
                PropagationPolicy::Background,
            );
        }
    }

    /// Deletes the manifest, and asserts that no object or provider resource remains.
    #[track_caller]
    pub fn assert_clean_deletion(&mut self) {
        self.delete_manifest();
        self.run_for(600, &[]);
        assert_eq!(
            find_divergence(&self.state, &*self.fixture),
            None,
            "{}",
            format_conditions(&self.state)
        );
    }

    /// Returns the reason of each `Blocked` condition, in the order of the objects.
    pub fn list_blocker_reasons(&self) -> Vec<&str> {
        self.list_blocked_conditions()
            .filter_map(|condition| condition["reason"].as_str())
            .collect()
    }

    /// Returns the distinct reasons of all `Blocked` conditions, sorted.
    pub fn list_distinct_blocker_reasons(&self) -> Vec<&str> {
        BTreeSet::from_iter(self.list_blocker_reasons())
            .into_iter()
            .collect()
    }

    /// Returns the message of the first `Blocked` condition with `reason`. Panics if there is none.
    #[track_caller]
    pub fn get_blocker_message(&self, reason: &str) -> String {
        let Some(blocker) = self
            .list_blocked_conditions()
            .find(|condition| condition["reason"] == reason)
        else {
            panic!(
                "no blocker has the reason {reason}; found {:?}",
                self.list_blocker_reasons()
            );
        };
        as_str_or_empty(&blocker["message"]).into()
    }

    /// Asserts that a `Blocked` condition has `reason` and a message containing `expected_text`.
    #[track_caller]
    pub fn assert_blocker(&self, reason: &str, expected_text: &str) {
        let is_match = |condition: &Value| {
            condition["reason"] == reason
                && as_str_or_empty(&condition["message"]).contains(expected_text)
        };
        assert!(
            self.list_blocked_conditions().any(is_match),
            "{}",
            format_conditions(&self.state)
        );
    }

    /// Sets on the `kind` named `demo` the annotation that the fix of `credentials-mismatch`
    /// prints.
    pub fn accept_mismatched_credentials(&mut self, kind: &str) {
        let message = self.get_blocker_message("CredentialsMismatch");
        let (_, assignment) = message
            .split_once(&format!(" {} demo ", kind.to_lowercase()))
            .unwrap();
        let (key, value) = assignment.trim_end_matches('`').split_once('=').unwrap();
        self.patch_object(
            kind,
            "demo",
            json!({ "metadata": { "annotations": { key: value } } }),
        );
    }

    fn list_blocked_conditions(&self) -> impl Iterator<Item = &Value> {
        let statuses = self
            .state
            .management
            .list_all()
            .flat_map(|object| [&object["status"], &object["status"]["v1beta2"]]);
        statuses
            .flat_map(|status| iter_items(&status["conditions"]))
            .filter(|condition| condition["type"] == "Blocked")
    }
}

/// Returns a store that has only the CRDs of `fixture`. Cached, because generating CRDs is slow.
fn get_empty_store<F: ProviderFixture>(fixture: &F) -> Store {
    static CACHE: Mutex<BTreeMap<TypeId, Store>> = Mutex::new(BTreeMap::new());
    CACHE
        .lock()
        .entry(TypeId::of::<F>())
        .or_insert_with(|| Store::with_crds(fixture.get_scheme()))
        .clone()
}
