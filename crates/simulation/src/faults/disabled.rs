//! No-op fault hooks, for builds without the `fault-injection` feature. `enabled.rs` documents the
//! methods.

use std::time::Duration;

use capyard_etcd::Alarm;
use fastrand::Rng;
use serde_json::Value;

/// Faults in controllers' calls. Empty without the `fault-injection` feature.
#[derive(Clone, Copy, Default)]
pub struct Faults {}

impl Faults {
    pub(crate) fn inject_request_loss(&self, _: &mut Rng) -> Result<(), &'static str> {
        Ok(())
    }

    pub(crate) fn inject_response_loss(&self, _: &mut Rng) -> Result<(), &'static str> {
        Ok(())
    }

    pub(crate) fn should_inject(&self, _: &mut Rng) -> bool {
        false
    }

    pub(crate) fn sample_watch_delay(&self, _: &mut Rng) -> Option<Duration> {
        None
    }

    pub(crate) fn count_write(&mut self) {}
}

#[derive(Clone, Default)]
pub(crate) struct KillSignal {}

impl KillSignal {
    pub(crate) async fn block_if_killed(&self, _: Faults) {}
}

/// Faults of one instance. Empty without the `fault-injection` feature.
#[derive(Clone, Debug, Default)]
pub struct InstanceFaults {}

impl InstanceFaults {
    /// Returns `false`: health queries never time out.
    pub fn is_slow(&self) -> bool {
        false
    }

    pub(crate) fn fails_bootstrap(&self) -> bool {
        false
    }

    pub(crate) fn has_defect(&self) -> bool {
        false
    }

    pub(crate) fn blocks_learner_start(&self) -> bool {
        false
    }

    pub(crate) fn blocks_node_registration(&self) -> bool {
        false
    }

    pub(crate) fn append_log_error(&self, _: &mut String) {}

    pub(crate) fn inject_crash_loop(&self, _: &mut Value, _: impl FnOnce() -> String) {}
}

/// Faults of one workload cluster. Empty without the `fault-injection` feature.
#[derive(Clone, Default)]
pub struct ClusterFaults {}

impl ClusterFaults {
    pub(crate) fn is_unreachable(&self) -> bool {
        false
    }

    pub(crate) fn alarms(&self) -> &[Alarm] {
        &[]
    }

    pub(crate) fn disarm_alarms(&mut self, _: &[Alarm]) {}
}
