//! Runs seeded scripts in parallel, and replays single seeds.
//!
//! `CAPYARD_SEED=17` replays one seed and prints its event log. `CAPYARD_SEEDS=5000` runs the seeds
//! `0..5000` instead of the test's own range.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::Value;

use crate::cluster::format_conditions;
use crate::run::Run;
use crate::script::Script;
use crate::simulation::CreateSimulation;

/// Runs the script of `seed` with stacked etcd. The script selects one of the two constructors.
pub fn run_seed(
    seed: u64,
    manifest: &[Value],
    create_converged: CreateSimulation,
    create_applied: CreateSimulation,
) -> Run {
    let mut script = Script::from_seed(seed, manifest);
    script.size.is_etcd_external = false;
    let create_simulation = if script.starts_converged {
        create_converged
    } else {
        create_applied
    };
    create_simulation(script.size.control_plane_count, script.size.worker_count)
        .run_script(&script, seed)
}

/// Calls `run_seed` for each of `seeds` on all cores, and panics if any run violates an invariant.
#[expect(clippy::print_stdout, reason = "a replay prints its event log")]
pub fn assert_seeds_hold_invariants(seeds: Range<u64>, run_seed: fn(u64) -> Run) {
    if let Ok(seed) = std::env::var("CAPYARD_SEED") {
        let run = run_seed(seed.parse().unwrap());
        println!(
            "{}\n{}",
            run.get_event_log().join("\n"),
            format_conditions(&run.state)
        );
        assert_eq!(run.list_violations(), [""; 0]);
        return;
    }
    let seeds = std::env::var("CAPYARD_SEEDS").map_or(seeds, |count| 0..count.parse().unwrap());
    let next_seed = AtomicU64::new(seeds.start);
    let failures = Mutex::new(Vec::new());
    let run_remaining_seeds = || loop {
        let seed = next_seed.fetch_add(1, Ordering::Relaxed);
        if seed >= seeds.end {
            break;
        }
        if let Some(violation) = run_seed(seed).list_violations().first() {
            failures.lock().push(format!("seed {seed}: {violation}"));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(run_remaining_seeds);
        }
    });
    let failures = failures.into_inner();
    assert!(
        failures.is_empty(),
        "{} of the seeds {seeds:?} failed; set CAPYARD_SEED to replay one\n{}",
        failures.len(),
        failures.join("\n")
    );
}

/// Runs each of `seeds` twice, and panics if the two event logs differ.
pub fn assert_seeds_replay_exactly(seeds: &[u64], run_seed: fn(u64) -> Run) {
    for &seed in seeds {
        let first_log = run_seed(seed).get_event_log();
        let second_log = run_seed(seed).get_event_log();
        assert!(
            first_log == second_log && !first_log.is_empty(),
            "seed {seed} is not deterministic"
        );
    }
}
