//! Measures the reconcilers' compute time in the simulator, while creating a fleet of demo clusters
//! and after a manager restart.
//!
//! Each argument is a fleet size.
#![expect(clippy::print_stdout, clippy::unwrap_used)]

use std::sync::Arc;
use std::time::{Duration, Instant};

use capyard_api::conditions::names::AVAILABLE;
use capyard_api::{Cluster, HasConditions, Resource};
use capyard_findings::Source;
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_manifest::parse_values;
use capyard_runtime::{Manager, Registry, metrics};
use capyard_simulation::{SimulationState, Simulator, Store};
use serde::Deserialize;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

const DEMO_MANIFEST: &str = include_str!("../../../examples/demo.yaml");
/// Simulated seconds without writes that count as converged. Exceeds the status debounce delay.
const IDLE_SECONDS: u32 = 15;

fn main() {
    let sizes: Vec<usize> = std::env::args()
        .filter_map(|argument| argument.parse().ok())
        .collect();
    println!(
        "| Clusters | Phase | Reconciles | In reconcilers, s | Per cluster, ms | Writes and actions | With the simulator, s |"
    );
    println!("|---|---|---|---|---|---|---|");
    for cluster_count in if sizes.is_empty() {
        vec![1_000, 10_000]
    } else {
        sizes
    } {
        let mut state = apply_fleet(cluster_count);
        for phase in ["create", "restart"] {
            let (reconciles_before, seconds_before) = read_reconcile_metrics();
            let writes_before = state.write_count;
            let started_at = Instant::now();
            state = run_until_converged(state);
            let total_seconds = started_at.elapsed().as_secs_f64();
            let (reconciles_after, seconds_after) = read_reconcile_metrics();
            let reconcile_count = reconciles_after - reconciles_before;
            let seconds = seconds_after - seconds_before;
            let write_count = state.write_count - writes_before;
            let ms_per_cluster = 1000. * seconds / cluster_count as f64;
            println!(
                "| {cluster_count} | {phase} | {reconcile_count} | {seconds:.1} | {ms_per_cluster:.2} | {write_count} | {total_seconds:.0} |"
            );
        }
    }
}

fn apply_fleet(cluster_count: usize) -> SimulationState {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    capyard_kubeadm::register(&mut registry);
    registry.scheme.add_kinds(capyard_local::api::definitions());
    let mut state = create_state(Store::with_crds(registry.scheme.into()));
    for index in 0..cluster_count {
        for mut object in parse_values(&Source::new(
            "",
            DEMO_MANIFEST.replace("demo", &format!("demo-{index}")),
        ))
        .unwrap()
        {
            object["metadata"]["namespace"] = "default".into();
            state.management.apply("user", object).unwrap();
        }
    }
    state
}

fn create_state(store: Store) -> SimulationState {
    SimulationState::new(
        store,
        Arc::new(KubeadmBootstrapSimulator),
        "2030-01-01T00:00:00Z".parse().unwrap(),
    )
}

/// Runs one manager until every Cluster is available and no more writes occur.
fn run_until_converged(state: SimulationState) -> SimulationState {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let (simulator, mut registry) = (Simulator::new(state, |_, _| {}), Registry::default());
        capyard_core_controllers::register(&mut registry);
        capyard_kubeadm::simulation::register(&mut registry, &simulator);
        capyard_local::simulation::register(&mut registry, &simulator);
        tokio::select! {
            never = Manager::run(simulator.create_client(), registry, simulator.clone()) => match never {},
            () = run_clock(&simulator) => simulator.with_state(|state| std::mem::replace(state, create_state(Store::default()))),
        }
    })
}

async fn run_clock(simulator: &Simulator) {
    let mut write_count = 0;
    let mut idle_seconds = 0;
    while idle_seconds < IDLE_SECONDS || !simulator.with_state(|state| is_available(state)) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        simulator.with_state(|state| {
            state.tick();
            state.management.compact();
            idle_seconds = if state.write_count == write_count {
                idle_seconds + 1
            } else {
                0
            };
            write_count = state.write_count;
        });
        assert!(
            idle_seconds < 20 * IDLE_SECONDS,
            "no writes for {idle_seconds} s, and a Cluster is still unavailable"
        );
    }
}

fn is_available(state: &SimulationState) -> bool {
    let mut clusters = state
        .management
        .list_by_kind(&Cluster::KIND)
        .map(|object| Cluster::deserialize(object).unwrap());
    clusters.all(|cluster| cluster.conditions().is_true(AVAILABLE))
}

/// Returns the total reconcile count, and the total seconds spent in reconcilers.
fn read_reconcile_metrics() -> (f64, f64) {
    let text = metrics::encode_metrics();
    let sum_samples = |name: &str| {
        let samples = text.lines().filter(|line| line.starts_with(name));
        samples
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    };
    (
        sum_samples("capyard_reconciles_total"),
        sum_samples("capyard_deciding_seconds_total"),
    )
}
