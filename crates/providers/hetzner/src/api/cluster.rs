//! HetznerCluster and HetznerClusterTemplate.

use std::collections::BTreeMap;

use capyard_api::conditions::LegacyCondition;
use capyard_api::conditions::legacy::V1Beta2Status;
use capyard_api::conditions::names::READY;
use capyard_api::names::group;
use capyard_api::{ApiEndpoint, ObjectMeta, Resource, StringMap, TemplateSpec, model, resource};

use super::{LoadBalancerSpec, LoadBalancerStatus, NetworkZone, Region, SshKey};

/// A cluster's network, load balancer and placement groups in a Hetzner Cloud project.
#[model]
pub struct HetznerCluster {
    pub metadata: ObjectMeta,
    pub spec: HetznerClusterSpec,
    pub status: HetznerClusterStatus,
}
resource!(
    HetznerCluster,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hetznerclusters",
    older_contract,
    &[(READY, &[READY])]
);

impl HetznerCluster {
    /// Returns the name in the project of the placement group that the spec calls `name`.
    pub(crate) fn qualify_group_name(&self, name: &str) -> String {
        format!("{}-{name}", self.name())
    }
}

/// A template from which a ClusterClass creates each cluster's HetznerCluster.
#[model]
pub struct HetznerClusterTemplate {
    pub metadata: ObjectMeta,
    pub spec: TemplateSpec<HetznerClusterSpec>,
}
resource!(
    HetznerClusterTemplate,
    group::INFRASTRUCTURE,
    "v1beta1",
    "hetznerclustertemplates"
);

/// The desired network, load balancer and placement groups.
#[model]
pub struct HetznerClusterSpec {
    #[schemars(with = "PartialEndpoint")]
    pub control_plane_endpoint: ApiEndpoint,
    pub control_plane_load_balancer: LoadBalancerSpec,
    /// The locations to spread machines over. They must be in one network zone.
    #[field(required)]
    pub control_plane_regions: Vec<Region>,
    pub hcloud_network: NetworkSpec,
    /// Placement groups, which spread servers over different physical hosts. Each holds at most ten
    /// servers.
    pub hcloud_placement_groups: Vec<PlacementGroupSpec>,
    #[field(required)]
    pub hetzner_secret_ref: HetznerSecretRef,
    /// Does not copy the token to the workload cluster, where a cloud controller manager or a CSI
    /// driver reads it.
    pub skip_creating_hetzner_secret_in_workload_cluster: bool,
    #[field(required)]
    pub ssh_keys: ClusterSshKeys,
}

/// The API server endpoint. Omitted fields are taken from the load balancer.
#[model]
struct PartialEndpoint {
    /// A DNS name or an IP address. The default is the load balancer's IPv4 address.
    #[field(len = ..=512)]
    host: String,
    /// The port that the load balancer listens on. Defaults to controlPlaneLoadBalancer.port.
    port: i32,
}

/// A private network for the servers and the load balancer.
#[model]
pub struct NetworkSpec {
    /// Whether the cluster has a private network.
    #[field(required)]
    pub enabled: bool,
    /// The network's IP range, in CIDR notation.
    #[field(default = "10.0.0.0/16")]
    pub cidr_block: String,
    /// The subnet of cidrBlock from which servers get their addresses.
    #[field(default = "10.0.0.0/24")]
    pub subnet_cidr_block: String,
    /// The network zone, which must contain the cluster's regions.
    #[field(default = "eu-central")]
    pub network_zone: NetworkZone,
}

/// A placement group to create.
#[model]
pub struct PlacementGroupSpec {
    /// The name that machines reference. In the project it is prefixed with the HetznerCluster's
    /// name.
    #[field(required, len = 1..)]
    pub name: String,
    /// The placement group type. Only spread exists.
    #[field(rename = "type", default = "spread")]
    pub kind: Option<PlacementGroupType>,
}

#[model]
#[serde(rename_all = "lowercase")]
pub enum PlacementGroupType {
    Spread,
}

/// A reference to the Secret with the project's API token.
#[model]
pub struct HetznerSecretRef {
    /// The Secret's name.
    #[field(required, default = "hetzner")]
    pub name: String,
    #[field(required)]
    pub key: HetznerSecretKeys,
}

/// The data keys of the Secret.
#[model]
pub struct HetznerSecretKeys {
    /// The key of an API token with read and write permission.
    #[field(required)]
    pub hcloud_token: String,
    /// The key of a Robot username. It is only copied to the workload cluster.
    #[field(default = "hetzner-robot-user")]
    pub hetzner_robot_user: String,
    /// The key of the Robot user's password.
    #[field(default = "hetzner-robot-password")]
    pub hetzner_robot_password: String,
    /// The key whose value names an additional SSH key for every server.
    #[field(default = "hcloud-ssh-key-name")]
    pub ssh_key: String,
}

/// The SSH keys of the cluster's servers.
#[model]
pub struct ClusterSshKeys {
    /// The default keys, for machines whose spec.sshKeys is empty.
    pub hcloud: Vec<SshKey>,
    pub robot_rescue_secret_ref: Option<RescueSecretRef>,
}

/// Only for dedicated servers, which capyard does not support.
#[model]
pub struct RescueSecretRef {
    /// The name of a Secret.
    #[field(required)]
    pub name: String,
    #[field(required)]
    pub key: RescueSecretKeys,
}

/// The data keys of the Secret.
#[model]
pub struct RescueSecretKeys {
    /// The key of the SSH key's name.
    #[field(required)]
    pub name: String,
    /// The key of the SSH private key.
    #[field(required)]
    pub private_key: String,
    /// The key of the SSH public key.
    #[field(required)]
    pub public_key: String,
}

/// The observed state of the cluster's resources in the project.
#[model]
pub struct HetznerClusterStatus {
    /// Whether the infrastructure is provisioned, so that machines can be created.
    #[field(default = false)]
    pub ready: bool,
    pub control_plane_load_balancer: Option<LoadBalancerStatus>,
    pub network_status: Option<NetworkStatus>,
    /// The placement groups.
    pub hcloud_placement_groups: Vec<PlacementGroupStatus>,
    /// The failure domains, one for each region.
    pub failure_domains: BTreeMap<String, FailureDomainSpec>,
    /// Conditions in the v1beta1 form.
    pub conditions: Vec<LegacyCondition>,
    pub v1beta2: V1Beta2Status,
}

/// The private network.
#[model]
pub struct NetworkStatus {
    /// The network's ID.
    pub id: i64,
    /// The IDs of the servers that are attached to the network.
    pub attached_servers: Vec<i64>,
}

/// The observed state of a placement group.
#[model]
pub struct PlacementGroupStatus {
    /// The placement group's ID.
    pub id: i64,
    /// The name in spec.hcloudPlacementGroups.
    pub name: String,
    /// The IDs of the servers in the placement group.
    pub servers: Vec<i64>,
    /// The placement group type.
    #[field(rename = "type")]
    pub kind: String,
}

/// The properties of a failure domain.
#[model]
pub struct FailureDomainSpec {
    /// Whether control-plane machines can be created in this failure domain.
    pub control_plane: Option<bool>,
    /// Unused.
    pub attributes: StringMap,
}
