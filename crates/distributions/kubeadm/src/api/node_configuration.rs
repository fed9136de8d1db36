//! kubeadm's per-node settings, for `kubeadm init` and `kubeadm join`.

use capyard_api::builtin::Taint;
use capyard_api::{StringMap, model};
use jiff::Timestamp;

use super::Arg;

/// kubeadm's InitConfiguration, for the machine that creates the cluster.
#[model(non_empty)]
pub struct InitConfiguration {
    /// Bootstrap tokens that kubeadm init creates.
    #[field(items = 1..=100)]
    pub bootstrap_tokens: Vec<BootstrapToken>,
    pub node_registration: NodeRegistration,
    #[field(rename = "localAPIEndpoint")]
    pub local_api_endpoint: LocalApiEndpoint,
    /// Phases of kubeadm init to skip, such as addon/kube-proxy.
    #[field(items = 1..=50, each = 1..=256)]
    pub skip_phases: Vec<String>,
    pub patches: Patches,
    pub timeouts: Timeouts,
}

/// kubeadm's JoinConfiguration, for each machine that joins the cluster.
#[model(non_empty)]
pub struct JoinConfiguration {
    pub node_registration: NodeRegistration,
    /// The path of the cluster's CA certificate on the machine. The default is
    /// /etc/kubernetes/pki/ca.crt.
    #[field(len = 1..=512)]
    pub ca_cert_path: Option<String>,
    pub discovery: Discovery,
    pub control_plane: Option<JoinControlPlane>,
    /// Phases of kubeadm join to skip.
    #[field(items = 1..=50, each = 1..=256)]
    pub skip_phases: Vec<String>,
    pub patches: Patches,
    pub timeouts: Timeouts,
}

/// Present when the machine joins the control plane.
#[model]
pub struct JoinControlPlane {
    #[field(rename = "localAPIEndpoint")]
    pub local_api_endpoint: LocalApiEndpoint,
}

/// The endpoint of the API server on this machine.
#[model(non_empty)]
pub struct LocalApiEndpoint {
    /// The IP address that the API server advertises. The default is that of the default route's
    /// interface.
    #[field(len = 1..=39)]
    pub advertise_address: Option<String>,
    /// The port that the API server listens on. The default is the Cluster's apiServerPort, or
    /// 6443.
    #[field(range = 1..)]
    pub bind_port: Option<i32>,
}

/// A bootstrap token.
#[model]
pub struct BootstrapToken {
    /// The token, such as abcdef.0123456789abcdef.
    #[field(required, len = 1..=23)]
    pub token: String,
    /// A human-readable description of the token's purpose.
    #[field(len = 1..=512)]
    pub description: Option<String>,
    /// The token's lifetime in seconds. The default is 24 hours.
    #[field(range = 0..)]
    pub ttl_seconds: Option<i32>,
    /// The time at which the token expires, as an alternative to ttlSeconds.
    pub expires: Option<Timestamp>,
    /// The permitted usages of the token: signing, authentication.
    #[field(items = 1..=100, each = 1..=256)]
    pub usages: Vec<String>,
    /// The additional groups that the token authenticates as.
    #[field(items = 1..=100, each = 1..=256)]
    pub groups: Vec<String>,
}

/// How the machine registers as a Node.
#[model(non_empty)]
pub struct NodeRegistration {
    /// The Node's name. The default is the host name.
    #[field(len = 1..=253)]
    pub name: Option<String>,
    /// The container runtime's socket.
    #[field(len = 1..=512)]
    pub cri_socket: Option<String>,
    /// The Node's taints. On a control-plane machine, an empty list removes the default taint.
    #[field(items = 0..=100)]
    pub taints: Option<Vec<Taint>>,
    /// Flags for the kubelet.
    #[field(items = 1..=100, keys = ["name", "value"])]
    pub kubelet_extra_args: Vec<Arg>,
    /// Preflight checks whose failure is only a warning.
    #[field(items = 1..=50, each = 1..=512)]
    pub ignore_preflight_errors: Vec<String>,
    /// When kubeadm pulls its images. The default is IfNotPresent.
    pub image_pull_policy: Option<PullPolicy>,
    /// Whether kubeadm pulls images sequentially. Requires Kubernetes 1.31 or later.
    pub image_pull_serial: Option<bool>,
}

/// An image pull policy.
#[model]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

/// Patches for the manifests and the kubelet configuration that kubeadm generates.
#[model(non_empty)]
pub struct Patches {
    /// The directory on the machine that contains the patch files.
    #[field(len = 1..=512)]
    pub directory: Option<String>,
}

/// kubeadm's timeouts, in seconds.
#[model(non_empty)]
pub struct Timeouts {
    /// The timeout for the control-plane components to become healthy.
    #[field(range = 0..)]
    pub control_plane_component_health_check_seconds: Option<i32>,
    /// The timeout for the kubelet to become healthy.
    #[field(range = 0..)]
    pub kubelet_health_check_seconds: Option<i32>,
    /// The timeout for a call to the API server.
    #[field(rename = "kubernetesAPICallSeconds", range = 0..)]
    pub kubernetes_api_call_seconds: Option<i32>,
    /// The timeout for a call to etcd.
    #[field(rename = "etcdAPICallSeconds", range = 0..)]
    pub etcd_api_call_seconds: Option<i32>,
    /// The timeout for the kubelet's TLS bootstrap.
    #[field(range = 0..)]
    pub tls_bootstrap_seconds: Option<i32>,
    /// The timeout for cluster discovery.
    #[field(range = 0..)]
    pub discovery_seconds: Option<i32>,
}

/// How the machine discovers the cluster and authenticates. If unset, capyard generates a
/// short-lived bootstrap token.
#[model(non_empty)]
pub struct Discovery {
    pub bootstrap_token: TokenDiscovery,
    pub file: Option<FileDiscovery>,
    /// The token for the kubelet's TLS bootstrap, if it differs from the discovery token.
    #[field(len = 1..=512)]
    pub tls_bootstrap_token: Option<String>,
}

/// Discovery with a bootstrap token. capyard sets the fields that are unset.
#[model(non_empty)]
pub struct TokenDiscovery {
    /// The bootstrap token, such as abcdef.0123456789abcdef.
    #[field(len = 1..=512)]
    pub token: Option<String>,
    /// The API server, as host:port.
    #[field(len = 1..=512)]
    pub api_server_endpoint: Option<String>,
    /// Pins of the CA's public key, as sha256:hex.
    #[field(items = 1..=100, each = 1..=512)]
    pub ca_cert_hashes: Vec<String>,
    /// Skips CA verification, which lets any host on the network impersonate the cluster.
    #[field(rename = "unsafeSkipCAVerification")]
    pub unsafe_skip_ca_verification: Option<bool>,
}

/// Discovery with a kubeconfig.
#[model]
pub struct FileDiscovery {
    /// The kubeconfig's path on the machine, or its URL.
    #[field(required, len = 1..=512)]
    pub kube_config_path: String,
    pub kube_config: Option<DiscoveryKubeconfig>,
}

/// A kubeconfig to generate at kubeConfigPath.
#[model]
pub struct DiscoveryKubeconfig {
    pub cluster: KubeconfigCluster,
    #[field(required)]
    pub user: KubeconfigUser,
}

/// The kubeconfig's cluster entry. The server and the CA default to the Cluster's.
#[model(non_empty)]
pub struct KubeconfigCluster {
    /// The API server's URL.
    #[field(len = 1..=512)]
    pub server: Option<String>,
    /// The name to verify the serving certificate against.
    #[field(len = 1..=512)]
    pub tls_server_name: Option<String>,
    /// Skips verification of the serving certificate.
    #[field(rename = "insecureSkipTLSVerify")]
    pub insecure_skip_tls_verify: Option<bool>,
    /// The base64-encoded CA certificate in PEM format.
    #[field(len = 1..=51200, format = "byte")]
    pub certificate_authority_data: Option<String>,
    /// The URL of a proxy for requests to the API server.
    #[field(rename = "proxyURL", len = 1..=512)]
    pub proxy_url: Option<String>,
}

/// The kubeconfig's user entry, which supplies the credentials.
#[model(non_empty)]
pub struct KubeconfigUser {
    pub auth_provider: Option<AuthProvider>,
    pub exec: Option<Exec>,
}

/// An authentication plugin that is built into the client.
#[model]
pub struct AuthProvider {
    /// The plugin's name.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// The plugin's configuration.
    pub config: StringMap,
}

/// An exec credential plugin.
#[model]
pub struct Exec {
    /// The command to execute.
    #[field(required, len = 1..=1024)]
    pub command: String,
    /// The command's arguments.
    #[field(items = 1..=100, each = 1..=512)]
    pub args: Vec<String>,
    /// Environment variables to set for the command.
    #[field(items = 1..=100)]
    pub env: Vec<ExecEnv>,
    /// The API version of the ExecCredential. The default is client.authentication.k8s.io/v1.
    #[field(len = 1..=512)]
    pub api_version: Option<String>,
    /// Whether the cluster's information is passed to the command in KUBERNETES_EXEC_INFO.
    pub provide_cluster_info: Option<bool>,
}

/// An environment variable of an exec credential plugin.
#[model]
pub struct ExecEnv {
    /// The variable's name.
    #[field(required, len = 1..=512)]
    pub name: String,
    /// The variable's value.
    #[field(required, len = 1..=512)]
    pub value: String,
}
