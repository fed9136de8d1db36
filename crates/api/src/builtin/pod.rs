//! The partial Pod type.

use super::CoreCondition;
use crate::{ConditionStatus, ObjectMeta, model, resource};

/// A partial `core/v1` Pod.
#[model]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodSpec,
    pub status: PodStatus,
}

resource!(Pod, "", "v1", "pods");

impl Pod {
    /// Returns whether the `Ready` condition is true.
    pub fn is_ready(&self) -> bool {
        self.status
            .conditions
            .iter()
            .any(|condition| condition.name == "Ready" && condition.status == ConditionStatus::True)
    }

    /// Returns whether the phase is `Succeeded` or `Failed`.
    pub fn has_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

/// The Node, network mode and volumes of a Pod.
#[model]
pub struct PodSpec {
    pub node_name: String,
    pub host_network: bool,
    pub volumes: Vec<PodVolume>,
}

/// A volume of a Pod. Only a PersistentVolumeClaim source is decoded.
#[model]
pub struct PodVolume {
    pub persistent_volume_claim: ClaimVolumeSource,
}

/// A reference to a PersistentVolumeClaim in the Pod's namespace.
#[model]
pub struct ClaimVolumeSource {
    pub claim_name: String,
}

/// The status that the kubelet reports for a Pod.
#[model]
pub struct PodStatus {
    pub phase: String,
    pub conditions: Vec<CoreCondition>,
    pub container_statuses: Vec<ContainerStatus>,
}

/// The current and previous state of one container.
#[model]
pub struct ContainerStatus {
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: i32,
}

/// The state of a container. Both fields are `None` while it is running.
#[model]
pub struct ContainerState {
    pub waiting: Option<ContainerStateDetail>,
    pub terminated: Option<ContainerStateDetail>,
}

/// The reason that a container is waiting or has terminated.
#[model]
pub struct ContainerStateDetail {
    pub reason: String,
    pub message: String,
}
