//! The CK8sConfig and CK8sConfigTemplate kinds.

use capyard_api::conditions::{LegacyCondition, legacy};
use capyard_api::names::group;
use capyard_api::parts::{Encoding, SecretSource};
use capyard_api::{Conditions, ObjectMeta, StringMap, model, resource};

/// The bootstrap configuration of one machine, which installs the k8s snap and initializes or joins
/// a cluster.
#[model]
pub struct CK8sConfig {
    pub metadata: ObjectMeta,
    pub spec: CK8sConfigSpec,
    pub status: CK8sConfigStatus,
}
resource!(
    CK8sConfig,
    group::BOOTSTRAP,
    "v1beta2",
    "ck8sconfigs",
    reconciled
);

/// The desired bootstrap configuration.
#[model]
pub struct CK8sConfigSpec {
    /// Ignored in favour of the Machine's version. A different minor version causes a warning.
    pub version: String,
    /// The snap channel. Defaults to the channel of the Machine's minor version, such as
    /// 1.34-classic/stable.
    pub channel: String,
    /// The snap revision to install instead of a channel.
    pub revision: String,
    /// The path of a snap, or of a directory of snaps and assertions, to install instead of a
    /// channel.
    pub local_path: String,
    /// Skips the snap installation. The image or preRunCommands must provide the snap.
    pub air_gapped: bool,
    /// The host name of a snap store proxy.
    pub snapstore_proxy_domain: String,
    /// The store ID of the snap store proxy.
    pub snapstore_proxy_id: String,
    /// The URL scheme of the snap store proxy.
    #[field(default = "http")]
    pub snapstore_proxy_scheme: Option<Scheme>,
    /// The http_proxy value for /etc/environment.
    pub http_proxy: String,
    /// The https_proxy value for /etc/environment.
    pub https_proxy: String,
    /// The no_proxy value for /etc/environment.
    pub no_proxy: String,
    /// The Node name, which may be a cloud-init Jinja template. Defaults to the host name.
    pub node_name: String,
    /// Files to write on the machine.
    pub files: Vec<File>,
    /// Commands to run early in every boot.
    pub boot_commands: Vec<String>,
    /// Commands to run before the snap is installed. A failed command aborts the bootstrap.
    pub pre_run_commands: Vec<String>,
    /// Commands to run after the machine has joined the cluster.
    pub post_run_commands: Vec<String>,
    /// Additional top-level cloud-config sections. Each value is YAML.
    pub additional_user_data: StringMap,
    pub bootstrap_config: BootstrapConfig,
    pub init_config: InitConfig,
    pub control_plane: ControlPlaneConfig,
    /// Flags for the kubelet.
    pub extra_kubelet_args: StringMap,
    /// Flags for kube-proxy.
    pub extra_kube_proxy_args: StringMap,
    /// Flags for containerd.
    pub extra_containerd_args: StringMap,
    /// Flags for k8s-apiserver-proxy, which runs on workers.
    #[field(rename = "ExtraK8sAPIServerProxyArgs")]
    pub extra_api_server_proxy_args: StringMap,
}

/// A URL scheme.
#[model]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    Http,
    Https,
}

/// A file on the machine.
#[model]
pub struct File {
    /// The absolute path of the file.
    #[field(required)]
    pub path: String,
    /// The owner and group, such as root:root.
    pub owner: Option<String>,
    /// The mode in octal, such as "0640".
    pub permissions: Option<String>,
    /// The encoding of the content.
    pub encoding: Option<Encoding>,
    /// The inline content of the file.
    pub content: String,
    pub content_from: Option<SecretSource>,
}

/// YAML for `k8s bootstrap`, which is merged with the settings from the rest of the spec and from
/// the Cluster.
#[model]
pub struct BootstrapConfig {
    /// The inline YAML.
    pub content: String,
    pub content_from: Option<SecretSource>,
}

/// The built-in features of a new cluster. If bootstrapConfig is set, the defaults below do not
/// apply.
#[model]
pub struct InitConfig {
    /// Annotations for k8sd's cluster configuration.
    pub annotations: StringMap,
    /// Enables the built-in CNI. Defaults to true.
    pub enable_default_network: Option<bool>,
    /// Enables CoreDNS. Defaults to true.
    #[field(rename = "enableDefaultDNS")]
    pub enable_default_dns: Option<bool>,
    /// Enables volumes on the Nodes' local disks. Defaults to true.
    pub enable_default_local_storage: Option<bool>,
    /// Enables the metrics server. Defaults to true.
    pub enable_default_metrics_server: Option<bool>,
    /// Enables Services of type LoadBalancer. Defaults to enableDefaultNetwork.
    pub enable_default_load_balancer: Option<bool>,
    /// Enables the Gateway API. Defaults to enableDefaultNetwork.
    pub enable_default_gateway: Option<bool>,
    /// Enables the Ingress controller. Defaults to enableDefaultNetwork.
    pub enable_default_ingress: Option<bool>,
}

/// Settings for control-plane machines.
#[model]
pub struct ControlPlaneConfig {
    /// Additional SANs for the API server's certificate. The endpoint's host is always included.
    #[field(rename = "extraSANs")]
    pub extra_sans: Vec<String>,
    /// Taints for the Node, each as key=value:Effect.
    pub node_taints: Vec<String>,
    /// Set to `external` to use a cloud controller manager.
    pub cloud_provider: String,
    /// The datastore: etcd (the default) or k8s-dqlite. Any other value selects an external etcd.
    pub datastore_type: String,
    pub datastore_servers_secret_ref: Option<ServersRef>,
    /// The etcd client port. Defaults to 2379.
    pub etcd_port: i32,
    /// The etcd peer port. Defaults to 2381.
    pub etcd_peer_port: i32,
    /// The dqlite port. Defaults to 2379.
    #[field(rename = "k8sDqlitePort")]
    pub dqlite_port: i32,
    /// The address that k8sd listens on, or a CIDR that contains it. It must be the Node's address.
    pub microcluster_address: String,
    /// The k8sd port. Defaults to 2380.
    pub microcluster_port: i32,
    /// Flags for kube-apiserver.
    #[field(rename = "extraKubeAPIServerArgs")]
    pub extra_api_server_args: StringMap,
    /// Flags for kube-controller-manager.
    pub extra_kube_controller_manager_args: StringMap,
    /// Flags for kube-scheduler.
    pub extra_kube_scheduler_args: StringMap,
    /// Flags for dqlite.
    #[field(rename = "ExtraK8sDqliteArgs")]
    pub extra_dqlite_args: StringMap,
}

/// A reference to a Secret key that holds the comma-separated URLs of an external datastore.
#[model]
pub struct ServersRef {
    /// The Secret's name.
    #[field(required)]
    pub name: String,
    /// The key in the Secret's data. Defaults to `value`.
    pub key: Option<String>,
}

/// The observed state of a CK8sConfig.
#[model]
pub struct CK8sConfigStatus {
    /// The current conditions of the object.
    #[serde(
        serialize_with = "legacy::serialize",
        deserialize_with = "legacy::deserialize"
    )]
    #[schemars(with = "Vec<LegacyCondition>")]
    pub conditions: Conditions,
    /// The generation of the spec that this status describes.
    pub observed_generation: i64,
    /// A machine-readable reason for a terminal failure.
    pub failure_reason: Option<String>,
    /// A human-readable description of a terminal failure.
    pub failure_message: Option<String>,
    /// Whether the bootstrap data Secret has been created.
    pub ready: bool,
    /// The name of the bootstrap data Secret.
    pub data_secret_name: Option<String>,
    /// Never set, because the bootstrap data contains the cluster's private keys.
    #[field(format = "byte")]
    pub bootstrap_data: String,
}

/// A template for the CK8sConfigs of a MachineDeployment or MachineSet.
#[model]
pub struct CK8sConfigTemplate {
    pub metadata: ObjectMeta,
    pub spec: CK8sConfigTemplateSpec,
}
resource!(
    CK8sConfigTemplate,
    group::BOOTSTRAP,
    "v1beta2",
    "ck8sconfigtemplates"
);

/// The spec of the template.
#[model]
pub struct CK8sConfigTemplateSpec {
    #[field(required)]
    pub template: ConfigTemplate,
}

/// The spec of each CK8sConfig that is created from the template.
#[model]
pub struct ConfigTemplate {
    pub spec: CK8sConfigSpec,
}
