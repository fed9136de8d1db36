//! Seeded scripts with fault injection. The first test tier runs a tenth of the seeds.

use capyard_simulation_harness::{
    ClassFixture, LocalFixture, assert_seeds_hold_invariants, assert_seeds_replay_exactly,
};

#[test]
fn holds_invariants() {
    assert_seeds_hold_invariants(0..100, LocalFixture::run_seed);
}

#[test]
fn holds_invariants_with_cluster_class() {
    assert_seeds_hold_invariants(0..20, ClassFixture::run_seed);
}

#[test]
fn replays_exactly() {
    assert_seeds_replay_exactly(&[0, 5], LocalFixture::run_seed);
    assert_seeds_replay_exactly(&[1, 6], ClassFixture::run_seed);
}

mod long {
    use super::*;

    #[test]
    fn holds_invariants() {
        assert_seeds_hold_invariants(100..1000, LocalFixture::run_seed);
    }

    #[test]
    fn holds_invariants_with_cluster_class() {
        assert_seeds_hold_invariants(20..200, ClassFixture::run_seed);
    }
}
