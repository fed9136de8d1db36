//! Talos on Hetzner in the simulator, with the real provider and a fake Hetzner Cloud API.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod admission;
mod cluster;
mod cluster_move;
mod credentials;
mod helpers;
mod load_balancer;
mod machines;
mod seeds;
