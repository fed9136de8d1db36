//! A move to another management cluster, interrupted by killing the mover.

use capyard_maas_simulation::MaasFixture;
use capyard_simulation_harness::{SAMPLED_KILL_STRIDE, assert_move_survives_kills};

#[test]
fn survives_kills_after_sampled_writes() {
    assert_move_survives_kills(MaasFixture::create_converged, SAMPLED_KILL_STRIDE);
}

mod long {
    use super::*;

    #[test]
    fn survives_kill_after_each_write() {
        assert_move_survives_kills(MaasFixture::create_converged, 1);
    }
}
