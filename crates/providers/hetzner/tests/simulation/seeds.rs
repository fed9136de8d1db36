//! Seeded scripts with fault injection. The first test tier runs a tenth of the seeds.

use capyard_hetzner_simulation::HetznerFixture;
use capyard_simulation_harness::{assert_seeds_hold_invariants, assert_seeds_replay_exactly};

#[test]
fn holds_invariants() {
    assert_seeds_hold_invariants(0..20, HetznerFixture::run_seed);
}

#[test]
fn replays_exactly() {
    assert_seeds_replay_exactly(&[2, 7], HetznerFixture::run_seed);
}

mod long {
    use super::*;

    #[test]
    fn holds_invariants() {
        assert_seeds_hold_invariants(20..200, HetznerFixture::run_seed);
    }
}
