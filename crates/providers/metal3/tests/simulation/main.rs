//! kubeadm on Metal3 in the simulator, with the real provider and a fake Ironic.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod addresses;
mod binding;
mod cluster_move;
mod deployment_attempts;
mod failure_domains;
mod helpers;
mod hosts;
mod inspection;
mod machines;
mod node_states;
mod seeds;
