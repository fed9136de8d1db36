//! A move to another management cluster, interrupted by killing the mover.

use capyard_hetzner_simulation::HetznerFixture;
use capyard_simulation_harness::{SAMPLED_KILL_STRIDE, assert_move_survives_kills};

#[test]
fn survives_kills_after_sampled_writes() {
    assert_move_survives_kills(HetznerFixture::create_converged, SAMPLED_KILL_STRIDE);
}

mod long {
    use super::*;

    #[test]
    fn survives_kill_after_each_write() {
        assert_move_survives_kills(HetznerFixture::create_converged, 1);
    }
}
