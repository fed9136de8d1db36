//! Canonical Kubernetes on MAAS in the simulator, with the real provider and a fake region.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cluster_move;
mod credentials;
mod helpers;
mod in_place;
mod machines;
mod power;
mod seeds;
