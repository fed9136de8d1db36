//! Tests a move between two management clusters, killing the mover after a given number of writes.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use capyard_api::builtin::Namespace;
use capyard_api::json::iter_items;
use capyard_api::names::annotation::PAUSE_OWNER;
use capyard_api::{Cluster, Resource};
use capyard_backup::{Move, Stage, TransferError};
use capyard_kube_client::{ApiError, Body, KubeClient, Transport};
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_runtime::Manager;
use capyard_simulation::{ObjectKey, PropagationPolicy, SimulationState, Simulator, Store};
use futures::future::{BoxFuture, pending};
use http::{Method, Request, Response};
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::cluster::{get_by_kind, list_machines};
use crate::run::build_registry;
use crate::script::Event;
use crate::simulation::{CreateSimulation, Simulation};

/// The `stride` of [`assert_move_survives_kills`] in the first test tier. The long tests use 1.
pub const SAMPLED_KILL_STRIDE: usize = 23;

/// Counts writes across the mover's two connections.
#[derive(Default)]
struct KillSwitch {
    remaining_write_count: AtomicUsize,
    triggered: Notify,
}

/// Performs the last allowed write, and never returns its response.
struct KillableTransport<T> {
    inner: T,
    kill_switch: Arc<KillSwitch>,
}

impl<T: Transport> Transport for KillableTransport<T> {
    fn send(&self, request: Request<Vec<u8>>) -> BoxFuture<'_, Result<Response<Body>, ApiError>> {
        Box::pin(async {
            let is_write = request.method() != Method::GET;
            let response = self.inner.send(request).await;
            if is_write
                && self
                    .kill_switch
                    .remaining_write_count
                    .fetch_sub(1, Ordering::Relaxed)
                    == 1
            {
                self.kill_switch.triggered.notify_one();
                pending::<()>().await;
            }
            response
        })
    }

    fn forward_port<'a>(
        &'a self,
        namespace: &'a str,
        pod: &'a str,
        port: u16,
    ) -> BoxFuture<'a, Result<DuplexStream, ApiError>> {
        self.inner.forward_port(namespace, pod, port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum MoveOutcome {
    NotKilled,
    Resumed,
    RolledBack,
}

/// Returns whether the Cluster exists and is not paused.
fn is_reconciled(state: &SimulationState) -> bool {
    let cluster = get_by_kind(state, &Cluster::KIND);
    !cluster.is_null() && cluster["spec"]["paused"] != true
}

/// Returns each object's key with its spec, data, owner names and finalizers. Panics if an object
/// is still marked as paused by the move.
fn snapshot_objects(store: &Store) -> Vec<(ObjectKey, Value)> {
    let mut snapshot = Vec::new();
    for object in store.list_all() {
        if ["CustomResourceDefinition", "Event", "Namespace"]
            .iter()
            .any(|kind| object["kind"] == *kind)
        {
            continue;
        }
        assert!(
            object["metadata"]["annotations"].get(PAUSE_OWNER).is_none(),
            "{object}"
        );
        let get_owner_name = |reference: &Value| {
            ObjectKey::from_object(
                store
                    .list_all()
                    .find(|owner| owner["metadata"]["uid"] == reference["uid"])
                    .unwrap(),
            )
            .name
        };
        let owner_names =
            Vec::from_iter(iter_items(&object["metadata"]["ownerReferences"]).map(get_owner_name));
        let fields = json!([
            object["spec"],
            object["data"],
            owner_names,
            object["metadata"]["finalizers"]
        ]);
        snapshot.push((ObjectKey::from_object(object), fields));
    }
    snapshot
}

/// Moves the cluster, kills the mover after `write_count` writes, and then resumes or rolls back.
/// Afterwards `simulation` has the management cluster that owns the objects.
fn move_cluster(
    simulation: &mut Simulation,
    write_count: usize,
    should_roll_back: bool,
) -> MoveOutcome {
    let fixture = simulation.fixture.clone();
    let destination_store = Store::with_crds(fixture.get_scheme());
    let mut destination_state = SimulationState::new(
        destination_store,
        Arc::new(KubeadmBootstrapSimulator),
        simulation.state.now(),
    );
    for (state, uid) in [
        (&mut simulation.state, "source"),
        (&mut destination_state, "destination"),
    ] {
        state.management.close_watches();
        let metadata = json!({ "name": "kube-system", "uid": uid });
        state
            .management
            .put(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    let (outcome, [source_state, mut other_state]) = runtime.block_on(async {
        let simulators = [simulation.state.clone(), destination_state].map(|state| Simulator::new(state, |_, _| {}));
        let run_manager =
            |simulator: &Simulator| Manager::run(simulator.create_client(), build_registry(&*fixture, simulator), simulator.clone());
        let registry = build_registry(&*fixture, &simulators[0]);
        let (scheme, move_hints) = (registry.scheme, registry.move_hints);
        let is_committed = Cell::new(false);
        let report_stage = |stage| is_committed.set(is_committed.get() || stage == Stage::Resuming);
        // The destination's state has no instances, so its manager must stop before it is unpaused.
        let destination_manager = async {
            let wait_until_committed = async {
                while !is_committed.get() {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            tokio::select! {
                never = run_manager(&simulators[1]) => match never {},
                () = wait_until_committed => pending::<()>().await,
            }
        };
        let exclusion_check = async {
            loop {
                let is_active = simulators.each_ref().map(|simulator| {
                    simulator.with_state(|state| {
                        state.management.collect_garbage();
                        is_reconciled(state)
                    })
                });
                assert_ne!(is_active, [true; 2], "the Cluster is unpaused in both management clusters");
                sleep(Duration::from_millis(100)).await;
            }
        };
        let mover = async {
            let kill_switch =
                Arc::new(KillSwitch { remaining_write_count: write_count.into(), ..KillSwitch::default() });
            let [source, destination] = simulators.each_ref().map(|simulator| {
                KubeClient::new(KillableTransport { inner: simulator.create_transport(), kill_switch: kill_switch.clone() })
            });
            let first_attempt = Move::new(&source, &destination, &scheme, &move_hints, &report_stage).await.unwrap();
            tokio::select! {
                result = first_attempt.run() => return result.map(|()| MoveOutcome::NotKilled).unwrap(),
                () = kill_switch.triggered.notified() => sleep(Duration::from_secs(3)).await,
            }
            let second_attempt = Move::new(&source, &destination, &scheme, &move_hints, &report_stage).await.unwrap();
            if !second_attempt.is_in_progress().await.unwrap() {
                return MoveOutcome::Resumed;
            } else if should_roll_back {
                match second_attempt.abort().await {
                    Err(TransferError::Committed) => {}
                    result => return result.map(|()| MoveOutcome::RolledBack).unwrap(),
                }
            }
            second_attempt.run().await.map(|()| MoveOutcome::Resumed).unwrap()
        };
        let outcome = tokio::select! {
            biased;
            never = run_manager(&simulators[0]) => match never {},
            () = destination_manager => unreachable!(),
            never = exclusion_check => never,
            outcome = mover => outcome,
        };
        (outcome, simulators.map(|simulator| simulator.with_state(|state| state.clone())))
    });
    assert!(other_state.instances.is_empty() && other_state.networks.is_empty());
    simulation.state = source_state;
    if outcome != MoveOutcome::RolledBack {
        std::mem::swap(
            &mut simulation.state.management,
            &mut other_state.management,
        );
    }
    while other_state.management.collect_garbage() {}
    // Credentials that the cluster only references may remain in the other management cluster.
    let mut remaining_keys = Vec::from_iter(
        snapshot_objects(&other_state.management)
            .into_iter()
            .map(|(key, _)| key),
    );
    remaining_keys.retain(|key| key.resource != "secrets." || key.name.starts_with("demo"));
    assert_eq!(remaining_keys, [], "after {write_count} writes");
    for name in ["kube-system", "default"] {
        let key = ObjectKey::new(&Namespace::KIND, "", name);
        let _ = simulation
            .state
            .management
            .delete(&key, None, PropagationPolicy::Background);
    }
    outcome
}

/// Kills a move after every `stride`th write, once to roll it back and once to resume it. Asserts
/// that no object or provider resource changes, and that the cluster can be scaled afterwards.
pub fn assert_move_survives_kills(create_converged: CreateSimulation, stride: usize) {
    let snapshot_resources = |state: &SimulationState| {
        let instances = state
            .instances
            .iter()
            .map(|(id, instance)| (id.clone(), instance.state));
        (Vec::from_iter(instances), state.networks.clone())
    };
    let mut outcomes = Vec::new();
    for (write_count, should_roll_back) in (1..)
        .step_by(stride)
        .flat_map(|write_count| [(write_count, true), (write_count, false)])
    {
        if !should_roll_back && outcomes.last() != Some(&MoveOutcome::RolledBack) {
            continue;
        }
        let mut simulation = create_converged(1, 1);
        let before = (
            snapshot_objects(&simulation.state.management),
            snapshot_resources(&simulation.state),
        );
        let outcome = move_cluster(&mut simulation, write_count, should_roll_back);
        simulation.run_for(30, &[]);
        assert_eq!(
            (
                snapshot_objects(&simulation.state.management),
                snapshot_resources(&simulation.state)
            ),
            before,
            "{outcome:?} after {write_count} writes"
        );
        assert!(
            is_reconciled(&simulation.state)
                && simulation.list_blocker_reasons().is_empty()
                && simulation.format_machine_operations().is_empty(),
            "{:#?}",
            simulation.event_log
        );
        outcomes.push(outcome);
        if outcome == MoveOutcome::NotKilled {
            simulation.run_for(1, &[(0, Event::ScaleWorkers(2))]);
            simulation.run_until_converged();
            assert_eq!(list_machines(&simulation.state).len(), 3);
            break;
        }
    }
    assert!(
        outcomes.contains(&MoveOutcome::Resumed) && outcomes.contains(&MoveOutcome::RolledBack),
        "{outcomes:?}"
    );
}
