//! kubeadm's cluster-wide settings.

use std::collections::BTreeMap;

use capyard_api::model;
use capyard_pki::KeyAlgorithm;

use super::EnvVar;

/// kubeadm's ClusterConfiguration. The version, the name and the networks come from the Cluster and
/// the Machine.
#[model(non_empty)]
pub struct ClusterConfiguration {
    pub etcd: Etcd,
    /// The address at which Nodes reach the API server, as host:port. The default is the Cluster's
    /// endpoint.
    #[field(len = 1..=512)]
    pub control_plane_endpoint: Option<String>,
    pub api_server: ApiServer,
    /// Settings of kube-controller-manager.
    pub controller_manager: Component,
    /// Settings of kube-scheduler.
    pub scheduler: Component,
    pub dns: Dns,
    /// The directory for certificates and keys. The default is /etc/kubernetes/pki.
    #[field(len = 1..=512)]
    pub certificates_dir: Option<String>,
    /// The registry and path of the control plane's images.
    #[field(len = 1..=512)]
    pub image_repository: Option<String>,
    /// kubeadm's feature gates.
    pub feature_gates: BTreeMap<String, bool>,
    /// The validity period of each machine's certificates, in days. The default is 365.
    #[field(range = 1..=1095)]
    pub certificate_validity_period_days: Option<i32>,
    /// The validity period of the cluster's CA certificates, in days. The default is 3650.
    #[field(range = 1..=36500)]
    pub ca_certificate_validity_period_days: Option<i32>,
    /// The key algorithm of certificates. The default is RSA-2048.
    pub encryption_algorithm: Option<EncryptionAlgorithm>,
}

impl ClusterConfiguration {
    /// Returns the key algorithm of the admin kubeconfig. The default is P-256, because one RSA key
    /// costs about a tenth as much CPU time as all other work for a cluster.
    pub fn get_client_key_algorithm(&self) -> KeyAlgorithm {
        self.encryption_algorithm
            .map_or(KeyAlgorithm::EcdsaP256, |_| self.get_key_algorithm())
    }

    /// Returns the key algorithm of the CAs and the service-account key.
    pub fn get_key_algorithm(&self) -> KeyAlgorithm {
        match self.encryption_algorithm {
            None | Some(EncryptionAlgorithm::Rsa2048) => KeyAlgorithm::Rsa2048,
            Some(EncryptionAlgorithm::Rsa3072) => KeyAlgorithm::Rsa3072,
            Some(EncryptionAlgorithm::Rsa4096) => KeyAlgorithm::Rsa4096,
            Some(EncryptionAlgorithm::EcdsaP256) => KeyAlgorithm::EcdsaP256,
            Some(EncryptionAlgorithm::EcdsaP384) => KeyAlgorithm::EcdsaP384,
        }
    }
}

/// The algorithm and size of a private key.
#[model]
pub enum EncryptionAlgorithm {
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
}

/// A command-line flag.
#[model]
pub struct Arg {
    /// The flag's name, without leading dashes.
    #[field(required, len = 1..=256)]
    pub name: String,
    /// The flag's value.
    #[field(required, len = 0..=1024)]
    pub value: String,
}

/// Settings of a control-plane component.
#[model(non_empty)]
pub struct Component {
    /// Flags to add or to override.
    #[field(items = 1..=100, keys = ["name", "value"])]
    pub extra_args: Vec<Arg>,
    /// Host paths to mount in the component's pod.
    #[field(items = 1..=100)]
    pub extra_volumes: Vec<HostPathMount>,
    /// Environment variables to add. Requires Kubernetes 1.31 or later.
    #[field(items = 1..=100)]
    pub extra_envs: Vec<EnvVar>,
}

/// Settings of kube-apiserver.
#[model(non_empty)]
pub struct ApiServer {
    /// Flags to add or to override.
    #[field(items = 1..=100, keys = ["name", "value"])]
    pub extra_args: Vec<Arg>,
    /// Host paths to mount in the component's pod.
    #[field(items = 1..=100)]
    pub extra_volumes: Vec<HostPathMount>,
    /// Environment variables to add. Requires Kubernetes 1.31 or later.
    #[field(items = 1..=100)]
    pub extra_envs: Vec<EnvVar>,
    /// Additional subject alternative names for the serving certificate. The Cluster's endpoint is
    /// always included.
    #[field(rename = "certSANs", items = 1..=100, each = 1..=253)]
    pub cert_sans: Vec<String>,
}

/// A hostPath volume and its mount.
#[model]
pub struct HostPathMount {
    /// The volume's name.
    #[field(required, len = 1..=512)]
    pub name: String,
    /// The path on the machine.
    #[field(required, len = 1..=512)]
    pub host_path: String,
    /// The path in the container.
    #[field(required, len = 1..=512)]
    pub mount_path: String,
    /// Whether the mount is read-only.
    pub read_only: Option<bool>,
    /// The hostPath type, such as File or DirectoryOrCreate.
    pub path_type: Option<String>,
}

/// The CoreDNS image.
#[model(non_empty)]
pub struct Dns {
    /// The registry and path. The default is the cluster's imageRepository.
    #[field(len = 1..=512)]
    pub image_repository: Option<String>,
    /// The image tag. The default is chosen by kubeadm.
    #[field(len = 1..=256)]
    pub image_tag: Option<String>,
}

/// The cluster's etcd. The default is one member on each control-plane machine.
#[model(non_empty)]
pub struct Etcd {
    pub local: LocalEtcd,
    pub external: Option<ExternalEtcd>,
}

/// Settings of the etcd member on each control-plane machine.
#[model(non_empty)]
pub struct LocalEtcd {
    /// The registry and path of the etcd image. The default is the cluster's imageRepository.
    #[field(len = 1..=512)]
    pub image_repository: Option<String>,
    /// The tag of the etcd image. kubeadm also selects etcd's flags by this version.
    #[field(len = 1..=256)]
    pub image_tag: Option<String>,
    /// etcd's data directory. The default is /var/lib/etcd.
    #[field(len = 1..=512)]
    pub data_dir: Option<String>,
    /// Flags to add or to override.
    #[field(items = 1..=100, keys = ["name", "value"])]
    pub extra_args: Vec<Arg>,
    /// Environment variables to add. Requires Kubernetes 1.31 or later.
    #[field(items = 1..=100)]
    pub extra_envs: Vec<EnvVar>,
    /// Additional subject alternative names for the serving certificate.
    #[field(rename = "serverCertSANs", items = 1..=100, each = 1..=253)]
    pub server_cert_sans: Vec<String>,
    /// Additional subject alternative names for the peer certificate.
    #[field(rename = "peerCertSANs", items = 1..=100, each = 1..=253)]
    pub peer_cert_sans: Vec<String>,
}

/// An external etcd cluster. Requires the Secrets `<cluster>-etcd` and
/// `<cluster>-apiserver-etcd-client`.
#[model]
pub struct ExternalEtcd {
    /// The client URLs of the etcd members.
    #[field(required, items = 1..=50, each = 1..=512)]
    pub endpoints: Vec<String>,
    /// The path of etcd's CA certificate on the machine.
    #[field(required, len = 1..=512)]
    pub ca_file: String,
    /// The path of the client certificate on the machine.
    #[field(required, len = 1..=512)]
    pub cert_file: String,
    /// The path of the client key on the machine.
    #[field(required, len = 1..=512)]
    pub key_file: String,
}
