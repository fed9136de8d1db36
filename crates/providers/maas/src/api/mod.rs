//! The provider's kinds.

pub(crate) mod annotations;

use capyard_api::conditions::names::READY;
use capyard_api::crd::CrdDefinition;
use capyard_api::names::group;
use capyard_api::{
    ApiEndpoint, Condition, Conditions, FailureDomain, MachineAddress, ObjectMeta, StringMap,
    model, resource,
};

/// Returns the CRDs of the provider's kinds.
pub fn build_crd_definitions() -> [CrdDefinition; 3] {
    [
        CrdDefinition::for_resource::<MaasCluster>()
            .cluster_column()
            .condition_column("Ready", READY)
            .string_column("Endpoint", ".spec.controlPlaneEndpoint.host"),
        CrdDefinition::for_resource::<MaasMachine>()
            .cluster_column()
            .condition_column("Ready", READY)
            .string_column("Host", ".status.hostname")
            .string_column("State", ".status.machineState"),
        CrdDefinition::for_resource::<MaasMachineTemplate>().with_empty_status(),
    ]
}

/// A cluster's endpoint: a record in MAAS's DNS, with an address for each control-plane machine.
#[model]
pub struct MaasCluster {
    pub metadata: ObjectMeta,
    pub spec: MaasClusterSpec,
    pub status: MaasClusterStatus,
}
resource!(MaasCluster, group::INFRASTRUCTURE, "v1beta1", "maasclusters", conditions_in conditions, add_cluster_condition_aliases);

fn add_cluster_condition_aliases(cluster: &mut MaasCluster) {
    cluster
        .status
        .conditions
        .set_aliases(&[("LoadBalancerReady", READY)]);
}

/// The desired DNS record and failure domains.
#[model]
pub struct MaasClusterSpec {
    /// The MAAS domain in which the DNS record is created.
    #[field(required, len = 1..)]
    pub dns_domain: String,
    /// The DNS record's name and the port of the API servers. The controller sets omitted fields.
    pub control_plane_endpoint: ApiEndpoint,
    /// The zones to spread the control plane over.
    pub failure_domains: Vec<String>,
    pub lxd_config: Option<LxdHostConfig>,
}

/// The configuration of machines as LXD hosts, which capyard does not support.
#[model]
pub struct LxdHostConfig {
    /// Whether machines are configured as LXD hosts.
    #[field(default = false)]
    pub enabled: bool,
    /// The network bridge for guests.
    pub network_bridge: String,
    /// The host interface that the guests' interfaces attach to.
    pub nic_parent: String,
    /// The type of the guests' interfaces.
    pub nic_type: Option<NicType>,
    /// The resource pool of the LXD hosts.
    pub resource_pool: String,
    /// Does not update an existing LXD network.
    #[field(default = true)]
    pub skip_network_update: Option<bool>,
    /// The driver of the storage pool.
    #[field(default = "zfs")]
    pub storage_backend: String,
    /// The size of the storage pool in GB.
    #[field(default = "50")]
    pub storage_size: String,
    /// The zone of the LXD hosts.
    pub zone: String,
}

#[model]
#[serde(rename_all = "lowercase")]
pub enum NicType {
    Bridge,
    Macvlan,
}

/// The observed state of the cluster's DNS record.
#[model]
pub struct MaasClusterStatus {
    /// The conditions of this object.
    #[schemars(with = "Vec<Condition>")]
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// Whether the endpoint is provisioned.
    #[field(default = false)]
    pub ready: bool,
    /// The zones in which machines can be allocated.
    pub failure_domains: Vec<FailureDomain>,
    pub network: Network,
}

/// The completed steps of the initial provisioning.
#[model]
pub struct Initialization {
    /// Whether the resource has been provisioned in MAAS.
    pub provisioned: Option<bool>,
}

/// The cluster's network status.
#[model]
pub struct Network {
    /// The name of the endpoint's DNS record.
    pub dns_name: String,
}

/// A machine that MAAS allocates and deploys.
#[model]
pub struct MaasMachine {
    pub metadata: ObjectMeta,
    pub spec: MaasMachineSpec,
    pub status: MaasMachineStatus,
}
resource!(MaasMachine, group::INFRASTRUCTURE, "v1beta1", "maasmachines", conditions_in conditions, add_machine_condition_aliases);

fn add_machine_condition_aliases(machine: &mut MaasMachine) {
    machine
        .status
        .conditions
        .set_aliases(&[("MachineDeployed", READY)]);
}

/// The image to deploy, and the constraints by which MAAS allocates a machine.
#[model]
pub struct MaasMachineSpec {
    /// The image to deploy, such as ubuntu/noble or custom/my-image.
    #[field(required, len = 1..)]
    pub image: String,
    /// The minimum number of CPU cores.
    #[field(required, range = 0.., rename = "minCPU")]
    pub min_cpu: i64,
    /// The minimum memory size, in MiB.
    #[field(required, range = 0..)]
    pub min_memory: i64,
    /// The minimum root disk size, in GB.
    #[field(range = 0..)]
    pub min_disk_size: Option<i64>,
    /// The zone to allocate from. Defaults to the Machine's failure domain.
    pub failure_domain: String,
    /// The resource pool to allocate from. Nullable, because published templates set it to null.
    #[schemars(extend("nullable" = true))]
    pub resource_pool: Option<String>,
    /// The tags that the machine must all have.
    pub tags: Vec<String>,
    /// Runs the image from memory, without writing to the disks.
    #[field(default = false)]
    pub deploy_in_memory: bool,
    /// The machine's system ID in MAAS. Set it to request a specific machine; otherwise the
    /// controller sets it.
    #[field(rename = "systemID")]
    pub system_id: String,
    /// The ID that links the machine to its Node. Set by the controller.
    #[field(rename = "providerID")]
    pub provider_id: Option<String>,
    /// The LXD host on which to create the machine, which capyard does not support.
    pub parent: String,
    pub lxd: Option<LxdGuestConfig>,
}

impl MaasMachineSpec {
    /// Returns the path of the field that requests an LXD guest, if one is set.
    pub(crate) fn find_lxd_field(&self) -> Option<&'static str> {
        if self.lxd.as_ref().is_some_and(|lxd| lxd.enabled) {
            Some("lxd.enabled")
        } else if !self.parent.is_empty() {
            Some("parent")
        } else {
            None
        }
    }
}

/// The configuration of the machine as an LXD guest, which capyard does not support.
#[model]
pub struct LxdGuestConfig {
    /// Whether the machine is created as an LXD guest.
    #[field(default = false)]
    pub enabled: bool,
    pub vm_config: Option<LxdVmConfig>,
}

/// The guest's disk and network configuration.
#[model]
pub struct LxdVmConfig {
    /// Whether the guest starts when its host boots.
    #[field(default = true)]
    pub auto_start: Option<bool>,
    /// The guest's disk size in GB.
    #[field(default = 60)]
    pub disk_size: Option<i64>,
    /// The address assignment mode of each interface.
    pub interface_link_modes: StringMap,
    /// The guest's subnets.
    pub network: String,
    /// The storage pool of the guest's disk.
    pub storage_pool: String,
}

/// The observed state of the machine.
#[model]
pub struct MaasMachineStatus {
    /// The conditions of this object.
    #[schemars(with = "Vec<Condition>")]
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// Whether the machine's deployment has started.
    #[field(default = false)]
    pub ready: bool,
    /// The machine's IP addresses and DNS names.
    pub addresses: Vec<MachineAddress>,
    /// The machine's host name in MAAS.
    pub hostname: String,
    /// The machine's status in MAAS, such as Deployed.
    pub machine_state: String,
    /// False if MAAS reports the machine as powered off.
    pub machine_powered: bool,
    /// Whether the machine's address is in the cluster's DNS record.
    pub dns_attached: bool,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    pub failure_message: Option<String>,
}

/// A template from which each Machine of a set or a control plane gets its MaasMachine.
#[model]
pub struct MaasMachineTemplate {
    pub metadata: ObjectMeta,
    pub spec: MaasMachineTemplateSpec,
}
resource!(
    MaasMachineTemplate,
    group::INFRASTRUCTURE,
    "v1beta1",
    "maasmachinetemplates"
);

/// The spec of the template.
#[model]
pub struct MaasMachineTemplateSpec {
    #[field(required)]
    pub template: MaasMachineTemplateResource,
}

/// The content of each MaasMachine that is created from the template.
#[model]
pub struct MaasMachineTemplateResource {
    #[field(required)]
    pub spec: MaasMachineSpec,
}
