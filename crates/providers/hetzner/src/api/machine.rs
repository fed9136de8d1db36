//! HCloudMachine and HCloudMachineTemplate.

use std::collections::BTreeMap;

use capyard_api::conditions::LegacyCondition;
use capyard_api::conditions::legacy::V1Beta2Status;
use capyard_api::conditions::names::READY;
use capyard_api::names::group;
use capyard_api::{IntOrString, MachineAddress, ObjectMeta, TemplateSpec, model, resource};
use jiff::Timestamp;

use super::{Region, SshKey};

/// One Hetzner Cloud server.
#[model]
pub struct HCloudMachine {
    pub metadata: ObjectMeta,
    pub spec: HCloudMachineSpec,
    pub status: HCloudMachineStatus,
}
resource!(
    HCloudMachine,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hcloudmachines",
    older_contract,
    &[(READY, &[READY])]
);

/// The desired state of the server.
#[model]
pub struct HCloudMachineSpec {
    /// The server type, such as cx23.
    #[field(required, rename = "type")]
    pub kind: String,
    /// The name of a system image, the label caph-image-name of a snapshot, or an image's ID.
    #[field(len = 1..)]
    pub image_name: Option<String>,
    /// An image to write from the rescue system, which capyard does not support.
    #[field(rename = "imageURL", len = 1..)]
    pub image_url: Option<String>,
    /// The command that installs imageURL, which capyard does not support.
    #[field(rename = "imageURLCommand")]
    pub image_url_command: String,
    /// One of the HetznerCluster's placement groups.
    pub placement_group_name: Option<String>,
    pub public_network: Option<PublicNetwork>,
    /// The server's SSH keys. Defaults to the HetznerCluster's spec.sshKeys.hcloud.
    pub ssh_keys: Vec<SshKey>,
    /// The ID that links the server to its Node. Set by the controller.
    #[field(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// The server's public addresses.
#[model]
pub struct PublicNetwork {
    /// Whether the server has a public IPv4 address. Without a private network it always has one.
    #[field(rename = "enableIPv4", default = true)]
    pub enable_ipv4: bool,
    /// Whether the server has a public IPv6 range.
    #[field(rename = "enableIPv6", default = true)]
    pub enable_ipv6: bool,
}

/// The observed state of the server.
#[model]
pub struct HCloudMachineStatus {
    /// Whether the server has started.
    pub ready: bool,
    /// The server's public addresses, followed by its private address.
    pub addresses: Vec<MachineAddress>,
    /// The server's location.
    pub region: Option<Region>,
    /// The server's status in the Hetzner API, such as running.
    pub instance_state: String,
    /// The phase of the server's first boot.
    pub boot_state: String,
    /// When bootState last changed.
    pub boot_state_since: Option<Timestamp>,
    /// The SSH keys that the server was created with.
    pub ssh_keys: Vec<SshKey>,
    /// When a remediation last rebooted the server.
    pub last_remediated_at: Option<Timestamp>,
    #[field(rename = "externalIDs")]
    pub external_ids: ExternalIds,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    pub failure_message: Option<String>,
    /// Conditions in the v1beta1 form.
    pub conditions: Vec<LegacyCondition>,
    pub v1beta2: V1Beta2Status,
}

/// The IDs of the Hetzner actions that upstream polls. capyard reads the server's status instead.
#[model]
pub struct ExternalIds {
    /// The ID of the action that creates the server.
    pub action_id_create_server: i64,
    /// The ID of the action that enables the rescue system.
    pub action_id_enable_rescue_system: i64,
}

/// A template from which each Machine of a set or a control plane gets its HCloudMachine.
#[model]
pub struct HCloudMachineTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<HCloudMachineSpec>,
    pub status: HCloudMachineTemplateStatus,
}
resource!(
    HCloudMachineTemplate,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hcloudmachinetemplates",
    older_contract,
    &[(READY, &[READY])]
);

/// The properties of the servers that are created from the template.
#[model]
pub struct HCloudMachineTemplateStatus {
    /// The CPU count and memory of each server, which the autoscaler needs to scale from zero.
    pub capacity: BTreeMap<String, IntOrString>,
    /// The kind of the template's owner.
    pub owner_type: String,
    /// Conditions in the v1beta1 form.
    pub conditions: Vec<LegacyCondition>,
    pub v1beta2: V1Beta2Status,
}
