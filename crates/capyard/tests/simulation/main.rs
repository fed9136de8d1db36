//! Simulation tests of the core controllers and kubeadm, and tests that span providers. Each
//! provider's own tests are in `crates/providers/NAME/tests/simulation`.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cluster_class;
mod cluster_move;
mod dry_run;
mod fields;
mod health_expressions;
mod ignition;
mod keys;
mod machine_pool;
mod naming;
mod node_deletion;
mod overload;
mod releases;
mod resource_set;
mod response_fuzzing;
mod rollouts;
mod scenarios;
mod seeds;
mod talos;
mod write_budget;
