//! A move to another management cluster, interrupted by killing the mover.

use capyard_simulation_harness::{
    ClassFixture, LocalFixture, SAMPLED_KILL_STRIDE, assert_move_survives_kills,
};

#[test]
fn survives_kills_after_sampled_writes() {
    assert_move_survives_kills(LocalFixture::create_converged, SAMPLED_KILL_STRIDE);
}

#[test]
fn survives_kills_after_sampled_writes_with_cluster_class() {
    assert_move_survives_kills(ClassFixture::create_converged, SAMPLED_KILL_STRIDE);
}

mod long {
    use super::*;

    #[test]
    fn survives_kill_after_each_write() {
        assert_move_survives_kills(LocalFixture::create_converged, 1);
    }

    #[test]
    fn survives_kill_after_each_write_with_cluster_class() {
        assert_move_survives_kills(ClassFixture::create_converged, 1);
    }
}
