//! Simulates API servers, instances and etcd, so that the real manager and controllers run without
//! I/O.
//!
//! ```text
//! Manager ── Simulator ── SimulationState ─┬─ Store of the management cluster
//!                                          ├─ instances
//!                                          └─ workload clusters: etcd members and a Store each
//! ```
//!
//! Time comes from tokio and randomness from one seeded generator, so a seed replays exactly on a
//! runtime with a paused clock.
//!
//! `capyard plan` uses [`dry_run`]. The cargo feature `fault-injection` adds what only tests and
//! benchmarks need: injected faults, instance lifecycle events and the simulated provider.

mod adapter;
mod api_server;
mod bootstrap;
mod distribution;
pub mod dry_run;
mod environment;
mod event;
mod faults;
mod instance;
#[cfg(feature = "fault-injection")]
mod provider;
mod simulator;
mod state;
mod store;
#[cfg(feature = "fault-injection")]
mod test_support;
mod workload_cluster;

pub use self::adapter::SimulatorAdapter;
pub use self::bootstrap::BootstrapSimulator;
pub use self::distribution::SimulatedDistribution;
pub use self::event::SimulationEvent;
pub use self::faults::{ClusterFaults, Faults, InstanceFaults};
pub use self::instance::{BootstrapInfo, Instance, InstanceState, NodeRole};
pub use self::simulator::Simulator;
pub use self::state::SimulationState;
pub use self::store::{ObjectKey, PropagationPolicy, Store};
pub use self::workload_cluster::WorkloadCluster;
#[cfg(feature = "fault-injection")]
pub use self::{faults::Defect, provider::SimulatedProvider};
