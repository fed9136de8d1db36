//! The requests and responses of the root helper. Serialized names are part of the wire format and
//! of the stored state.

use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use capyard_binary_cache::ProgramPaths;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_runtime::ReconcileError;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub(crate) const BALANCER_PORT: u16 = 6443;

/// Increment it whenever a manifest or a request needs behaviour that a running helper may lack.
pub(crate) const HELPER_REVISION: u32 = 1;

/// Returns the abstract socket name of the helper for `uid`. An abstract socket leaves no file, and
/// is visible in only one network namespace, so machines cannot connect to it.
#[cfg(target_os = "linux")]
pub(crate) fn socket_name(uid: u32) -> String {
    format!("capyard/helper/v1/{uid}")
}

/// A request to the helper. Each mutating request is idempotent and returns `()`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Returns an `Option<NetworkState>`.
    Network(OwnerId),
    /// Creates the network, or restarts its hub if that has exited or the spec has changed.
    EnsureNetwork(NetworkSpec, ProgramPaths),
    /// Removes the network and all its machines.
    RemoveNetwork(OwnerId),
    /// Returns an `Option<MachineState>`.
    Machine(OwnerId),
    /// Creates and boots a machine, unless it exists.
    Launch(MachineSpec, ProgramPaths),
    /// Boots a machine from its existing disk, if its stage is `RestartPending`.
    Restart(OwnerId),
    /// Adds the machine to the load balancer (`true`) or removes it (`false`).
    Attach(OwnerId, bool),
    /// Stops the machine and deletes its files.
    RemoveMachine(OwnerId),
    /// Returns a `Vec<NetworkListing>` of the user's networks.
    List,
    /// Imports an image archive into each running machine of a network.
    LoadImage(OwnerId, PathBuf),
    /// Removes the machine images that no machine uses, and returns their number.
    RemoveUnusedImages,
    /// Reads a machine's log by name, from a byte offset. Returns the complete lines and the next
    /// offset.
    ReadLog(OwnerId, String, u64),
    /// Returns the helper's revision, a `u32`.
    Revision,
}

impl Request {
    /// Returns the response timeout. It is long for mutating requests, which may first build a
    /// machine image.
    pub(super) fn timeout(&self) -> Duration {
        match self {
            Self::Network(_)
            | Self::Machine(_)
            | Self::List
            | Self::ReadLog(..)
            | Self::Revision => Duration::from_secs(60),
            _ => Duration::from_mins(30),
        }
    }
}

/// An owner ID of exactly 12 hexadecimal digits. The format is enforced because root builds file
/// paths and link names from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct OwnerId(String);

impl OwnerId {
    pub(crate) fn from_annotation(owner_id: &str) -> Result<Self, ReconcileError> {
        Self::try_from(owner_id.to_owned()).map_err(|error| {
            ReconcileError::blocked(
                INVALID_VALUE,
                error,
                "restore the original value of the annotation capyard.io/owner-id",
            )
        })
    }
}

impl TryFrom<String> for OwnerId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_valid {
            Ok(Self(text))
        } else {
            Err(format!("{text:?} is not an owner ID"))
        }
    }
}

impl fmt::Display for OwnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Identifies the embedded management cluster that owns a network. That cluster exists as long as
/// `file` contains `id`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManagementClusterRef {
    /// The management cluster's `CAPYARD_HOME`.
    pub home: PathBuf,
    /// The path of its ID file.
    pub file: PathBuf,
    /// Its ID when the network was created or last updated.
    pub id: String,
}

impl ManagementClusterRef {
    /// Returns whether the ID file is missing or has another ID. An unreadable file, as in another
    /// user's home, does not count as deleted.
    pub fn is_deleted(&self) -> bool {
        match std::fs::read_to_string(&self.file) {
            Ok(id) => id.trim() != self.id,
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    }
}

/// The desired state of a cluster's network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkSpec {
    /// The owner ID of the LocalCluster.
    pub id: OwnerId,
    /// The owning management cluster, if it is an embedded one.
    #[serde(rename = "plane")]
    pub management_cluster: Option<ManagementClusterRef>,
    /// The namespace of the Cluster.
    pub namespace: String,
    /// The name of the Cluster.
    pub cluster: String,
    /// The pod CIDR.
    pub pods: Ipv4Net,
    /// The Service CIDR.
    pub services: Ipv4Net,
    /// The API server port that the load balancer forwards to.
    pub api_port: u16,
    /// Whether the hub routes each machine's pod CIDR, so that no CNI add-on is needed.
    pub routes_pods: bool,
    /// Whether machines have outbound access through NAT.
    pub egress: bool,
}

/// The observed state of a network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetworkState {
    /// The spec that was last applied.
    pub spec: NetworkSpec,
    /// The load balancer's address.
    pub balancer: Ipv4Addr,
    /// Whether the hub is fully configured and its process is running.
    pub is_running: bool,
}

/// The parameters for creating a machine.
#[derive(Debug, Serialize, Deserialize)]
pub struct MachineSpec {
    /// The owner ID of the LocalMachine.
    pub id: OwnerId,
    /// The ID of the network to connect the machine to.
    pub network: OwnerId,
    /// The host name, of at most 63 characters.
    pub name: String,
    /// The cloud-config to run at the first boot.
    pub user_data: UserData,
    /// A host directory to hide from the machine.
    #[serde(rename = "private")]
    pub private_directory: PathBuf,
    /// A DNS name that the machine resolves to the load balancer.
    #[serde(default)]
    pub endpoint_name: Option<String>,
    /// A specific address in the network's subnet. `None` selects the next free address.
    #[serde(default)]
    pub address: Option<Ipv4Addr>,
}

/// Bootstrap data. `Debug` omits the content, which includes keys and tokens.
#[derive(Serialize, Deserialize)]
pub struct UserData(pub(crate) String);

impl From<String> for UserData {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for UserData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<user data>")
    }
}

/// The observed state of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineState {
    /// The owner ID of the LocalMachine.
    pub id: OwnerId,
    /// The host name.
    pub name: String,
    /// The address on the cluster's network.
    pub address: Ipv4Addr,
    /// The lifecycle stage.
    pub stage: Stage,
    /// Whether the machine is a backend of the load balancer.
    pub is_attached: bool,
    /// The host PID of the machine's init process, if it is running.
    pub pid: Option<i32>,
}

/// The lifecycle stage of a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// The user data is still running.
    Bootstrapping,
    /// The bootstrap succeeded and the init process is running.
    Running,
    /// The bootstrap failed with this message.
    Failed(String),
    /// The machine's processes exited while the hub or another machine kept running. It is not
    /// restarted.
    Stopped,
    /// Every process of the network has exited, as after a host reboot. The machine waits for
    /// `Request::Restart`.
    RestartPending,
    /// The machine has rebooted, and its kubelet has not yet reached the API server.
    Restarting,
}

/// A network and its machines, as returned by `Request::List`.
#[derive(Debug, Serialize, Deserialize)]
pub struct NetworkListing {
    pub network: NetworkState,
    pub machines: Vec<MachineState>,
}
