//! Runs the real manager and controllers in the simulator, injects seeded faults and checks
//! invariants. Use this crate only as a dev-dependency.
//!
//! A test changes a [`Simulation`] and advances its clock. A provider takes part by implementing
//! [`ProviderFixture`], and then calls [`assert_seeds_hold_invariants`] and
//! [`assert_move_survives_kills`] from its own tests.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod checker;
mod class_fixture;
mod cluster;
mod cluster_move;
mod converged_cache;
mod convergence;
mod defects;
mod fixture;
mod local_fixture;
mod request_log;
mod response_fuzzing;
mod run;
mod script;
mod seeds;
mod simulation;
mod topology;

pub use class_fixture::ClassFixture;
pub use cluster::{
    CONTROL_PLANE_KIND, ClusterSize, ENDPOINT_HOST, NEW_VERSION, OLD_VERSION, WORKERS_KIND,
    build_scheme, get_by_kind, is_deleting, list_machines, parse_manifest, parse_provider_example,
    patch_spec,
};
pub use cluster_move::{SAMPLED_KILL_STRIDE, assert_move_survives_kills};
pub use converged_cache::ConvergedCache;
pub use defects::find_defect;
pub use fixture::ProviderFixture;
pub use local_fixture::LocalFixture;
pub use request_log::{capture_requests, record_request};
pub use response_fuzzing::{ResponseSource, fuzz_response, set_response_mutator};
pub use run::Run;
pub use script::{Event, Script};
pub use seeds::{assert_seeds_hold_invariants, assert_seeds_replay_exactly, run_seed};
pub use simulation::{CreateSimulation, RECOVERY_SECONDS, START_TIME, Simulation};
pub use topology::edit_topology;

/// With the system allocator, a quarter of a run's time is spent allocating.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;
