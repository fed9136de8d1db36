//! The partial Node type.

use jiff::Timestamp;

use super::CoreCondition;
use crate::{AddressKind, ConditionStatus, MachineAddress, ObjectMeta, model, resource};

/// A partial `core/v1` Node.
#[model]
pub struct Node {
    pub metadata: ObjectMeta,
    pub spec: NodeSpec,
    pub status: NodeStatus,
}

resource!(Node, "", "v1", "nodes");

impl Node {
    /// Returns the condition whose type is `name`.
    pub fn condition(&self, name: &str) -> Option<&CoreCondition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.name == name)
    }

    /// Returns whether the Node is waiting for a cloud controller manager to initialize it and set
    /// `spec.providerID`.
    pub fn is_uninitialized(&self) -> bool {
        self.spec
            .taints
            .iter()
            .any(|taint| taint.key == "node.cloudprovider.kubernetes.io/uninitialized")
    }

    /// Returns whether `spec.providerID` is empty and no cloud controller manager will set it.
    pub fn needs_provider_id(&self) -> bool {
        self.spec.provider_id.is_empty() && !self.is_uninitialized()
    }

    /// Returns whether one of `addresses` is an IP address of the Node, or a host name equal to the
    /// Node's name.
    pub fn matches_addresses(&self, addresses: &[MachineAddress]) -> bool {
        addresses
            .iter()
            .any(|MachineAddress { kind, address }| match kind {
                AddressKind::InternalIP | AddressKind::ExternalIP => self
                    .status
                    .addresses
                    .iter()
                    .any(|node_address| node_address.address == *address),
                _ => self.metadata.name.eq_ignore_ascii_case(address),
            })
    }

    /// Returns whether the `Ready` condition is true.
    pub fn is_ready(&self) -> bool {
        self.condition("Ready")
            .is_some_and(|ready| ready.status == ConditionStatus::True)
    }
}

/// The provider ID and the scheduling settings of a Node.
#[model]
pub struct NodeSpec {
    #[field(rename = "providerID")]
    pub provider_id: String,
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
}

/// Prevents pods that lack a matching toleration from running on a Node.
#[model]
pub struct Taint {
    /// The taint's key.
    #[field(required)]
    pub key: String,
    /// The taint's value.
    pub value: Option<String>,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    #[field(required)]
    pub effect: String,
    /// The time at which a NoExecute taint was added.
    pub time_added: Option<Timestamp>,
}

/// The status that the kubelet reports for a Node.
#[model]
pub struct NodeStatus {
    pub conditions: Vec<CoreCondition>,
    pub addresses: Vec<NodeAddress>,
    pub node_info: Option<NodeSystemInfo>,
    pub volumes_attached: Vec<AttachedVolume>,
}

/// An IP address or host name of a Node.
#[model]
pub struct NodeAddress {
    #[field(rename = "type")]
    pub kind: String,
    pub address: String,
}

/// A volume that is attached to a Node.
#[model]
pub struct AttachedVolume {
    pub name: String,
}

/// System information that the kubelet reports.
#[model]
pub struct NodeSystemInfo {
    /// The content of /etc/machine-id.
    #[field(required, rename = "machineID")]
    pub machine_id: String,
    /// The system UUID from the firmware.
    #[field(required, rename = "systemUUID")]
    pub system_uuid: String,
    /// The boot ID from the kernel.
    #[field(required, rename = "bootID")]
    pub boot_id: String,
    /// The kernel release, as in `uname -r`.
    #[field(required)]
    pub kernel_version: String,
    /// The name of the operating system's distribution.
    #[field(required)]
    pub os_image: String,
    /// The container runtime and its version.
    #[field(required)]
    pub container_runtime_version: String,
    /// The kubelet's version.
    #[field(required)]
    pub kubelet_version: String,
    /// The kube-proxy version. Deprecated: the kubelet no longer reports it.
    #[field(required)]
    pub kube_proxy_version: String,
    /// The operating system, such as linux.
    #[field(required)]
    pub operating_system: String,
    /// The CPU architecture, such as amd64.
    #[field(required)]
    pub architecture: String,
    pub swap: Option<NodeSwap>,
    /// Whether the Node's components run in a user namespace.
    pub running_in_user_namespace: Option<bool>,
}

/// The swap space of the Node.
#[model]
pub struct NodeSwap {
    /// The swap capacity in bytes.
    pub capacity: Option<i64>,
}
