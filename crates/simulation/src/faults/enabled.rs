//! The faults that tests can inject into calls, instances and workload clusters.

use std::sync::Arc;
use std::time::Duration;

use capyard_etcd::Alarm;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::sync::Notify;

const MAX_WATCH_DELAY_MILLISECONDS: u64 = 5000;

/// Faults in controllers' calls to API servers, etcd and providers.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The probability, from 0 to 1, of each of these: a lost request, a lost response, a patch
    /// conflict and a delayed watch event.
    pub probability: f64,
    /// The number of writes and actions after which the manager is killed. It does not receive the
    /// result of the last one.
    pub writes_until_kill: Option<u32>,
}

impl Faults {
    /// Randomly returns the error of a request that did not reach the server.
    pub(crate) fn inject_request_loss(&self, rng: &mut Rng) -> Result<(), &'static str> {
        if self.should_inject(rng) {
            Err("injected fault: request lost")
        } else {
            Ok(())
        }
    }

    /// Randomly returns the error of a response that did not reach the client.
    pub(crate) fn inject_response_loss(&self, rng: &mut Rng) -> Result<(), &'static str> {
        if self.should_inject(rng) {
            Err("injected fault: response lost")
        } else {
            Ok(())
        }
    }

    /// Returns `true` with the configured probability. Does not advance `rng` if that is 0.
    pub(crate) fn should_inject(&self, rng: &mut Rng) -> bool {
        self.probability > 0. && rng.f64() < self.probability
    }

    /// Randomly returns a delay for one watch event.
    pub(crate) fn sample_watch_delay(&self, rng: &mut Rng) -> Option<Duration> {
        self.should_inject(rng)
            .then(|| Duration::from_millis(rng.u64(..MAX_WATCH_DELAY_MILLISECONDS)))
    }

    /// Decrements `writes_until_kill`, if it is set.
    pub(crate) fn count_write(&mut self) {
        if let Some(remaining_writes) = &mut self.writes_until_kill {
            *remaining_writes -= 1;
        }
    }
}

/// Notifies the test that it must drop the manager.
#[derive(Clone, Default)]
pub(crate) struct KillSignal(Arc<Notify>);

impl KillSignal {
    /// Sends the signal and never returns if `faults.writes_until_kill` has reached 0.
    pub(crate) async fn block_if_killed(&self, faults: Faults) {
        if faults.writes_until_kill == Some(0) {
            self.0.notify_one();
            std::future::pending::<()>().await;
        }
    }

    pub(crate) async fn wait_until_killed(&self) {
        self.0.notified().await;
    }
}

/// The effect of an invalid setting on a joining control-plane machine. Its instance keeps running.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The etcd member is added but never starts, so it has no name. An invalid kubelet or etcd
    /// flag causes this.
    UnstartedLearner,
    /// The etcd member becomes a voter, but no Node registers. An invalid kube-apiserver flag
    /// causes this if the kubelet registers through its local API server.
    VoterWithoutNode,
    /// The Node registers, but its kube-apiserver is in `CrashLoopBackOff`. An invalid
    /// kube-apiserver flag causes this if the kubelet registers through another API server.
    CrashLoopingApiServer,
}

impl Defect {
    /// Every variant.
    pub const ALL: [Self; 3] = [
        Self::UnstartedLearner,
        Self::VoterWithoutNode,
        Self::CrashLoopingApiServer,
    ];
}

/// Faults of one instance.
#[derive(Clone, Debug, Default)]
pub struct InstanceFaults {
    /// The instance stops at the end of its boot, before it joins a cluster.
    pub fails_bootstrap: bool,
    /// The effect of an invalid setting in the instance's bootstrap config.
    pub defect: Option<Defect>,
    /// Health queries time out, although the instance's etcd member still counts toward quorum.
    pub is_slow: bool,
}

impl InstanceFaults {
    /// Returns whether health queries to the instance time out.
    pub fn is_slow(&self) -> bool {
        self.is_slow
    }

    pub(crate) fn fails_bootstrap(&self) -> bool {
        self.fails_bootstrap
    }

    pub(crate) fn has_defect(&self) -> bool {
        self.defect.is_some()
    }

    pub(crate) fn blocks_learner_start(&self) -> bool {
        self.defect == Some(Defect::UnstartedLearner)
    }

    pub(crate) fn blocks_node_registration(&self) -> bool {
        self.defect == Some(Defect::VoterWithoutNode)
    }

    /// Appends an error line that names the defect, if there is one, to `log`.
    pub(crate) fn append_log_error(&self, log: &mut String) {
        if let Some(defect) = self.defect {
            log.push_str(&format!("Error: unknown flag: --{defect:?}\n"));
        }
    }

    /// Sets the status of `api_server_pod` to `CrashLoopBackOff` if the instance has that defect.
    pub(crate) fn inject_crash_loop(
        &self,
        api_server_pod: &mut Value,
        read_log: impl FnOnce() -> String,
    ) {
        if self.defect == Some(Defect::CrashLoopingApiServer) {
            let container = json!({ "restartCount": 5, "state": { "waiting": { "reason": "CrashLoopBackOff" } } });
            api_server_pod["status"] =
                json!({ "containerStatuses": [container], "log": read_log() });
        }
    }
}

/// Faults of one workload cluster.
#[derive(Clone, Default)]
pub struct ClusterFaults {
    /// The cluster runs, but the manager cannot connect to it.
    pub is_unreachable: bool,
    /// Active etcd alarms. The API server rejects writes while there is one.
    pub alarms: Vec<Alarm>,
}

impl ClusterFaults {
    pub(crate) fn is_unreachable(&self) -> bool {
        self.is_unreachable
    }

    pub(crate) fn alarms(&self) -> &[Alarm] {
        &self.alarms
    }

    pub(crate) fn disarm_alarms(&mut self, alarms: &[Alarm]) {
        self.alarms.retain(|alarm| !alarms.contains(alarm));
    }
}
