//! A simulated virtual machine or server.

use crate::faults::InstanceFaults;

/// A simulated virtual machine or server.
#[derive(Clone, Debug)]
pub struct Instance {
    /// The name of the instance, its Node and its etcd member.
    pub name: String,
    /// The host of its cluster's control-plane endpoint.
    pub endpoint_host: String,
    /// Its IPv4 address.
    pub address: String,
    /// Its Kubernetes version.
    pub version: String,
    /// The settings from its bootstrap data.
    pub bootstrap: BootstrapInfo,
    /// Its lifecycle state.
    pub state: InstanceState,
    /// The value of `SimulationState::elapsed_seconds` when `state` was last set.
    pub state_changed_at: u64,
    /// Whether it is a backend of the control-plane endpoint.
    pub is_attached: bool,
    /// The faults that a test has injected.
    pub faults: InstanceFaults,
}

impl Instance {
    /// Returns the simulated log of the service or pod named `component`.
    pub fn read_log(&self, component: &str) -> String {
        let mut log = format!("starting {component}\n");
        self.faults.append_log_error(&mut log);
        log
    }
}

/// The lifecycle state of an instance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceState {
    /// Booting, or waiting until it can join the cluster.
    Booting,
    /// Its etcd member is a learner.
    EtcdLearner,
    /// Its etcd member is a voter, but its Node has not registered.
    EtcdVoter,
    /// Its Node has registered and is ready.
    Running,
    /// It runs, but its kubelet sends no heartbeats.
    KubeletUnresponsive,
    /// Its bootstrap failed, or it crashed.
    Stopped,
}

/// The settings that the simulator needs from an instance's bootstrap data.
#[derive(Clone, Debug)]
pub struct BootstrapInfo {
    /// The role of the instance's Node.
    pub role: NodeRole,
    /// Whether a control-plane node runs an etcd member.
    pub has_etcd: bool,
    /// The join token, or empty if the distribution checks none.
    pub token: String,
}

/// The role of a node in its cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeRole {
    /// The control-plane node that initializes the cluster.
    Init,
    /// A control-plane node that joins an existing cluster.
    ControlPlane,
    /// A worker node.
    Worker,
}
