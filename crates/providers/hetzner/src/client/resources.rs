//! The API's resource types, with only the fields that capyard reads.

use capyard_api::StringMap;
use capyard_api::names::annotation::OWNER_ID;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A resource type that has a collection in the API.
pub(crate) trait ListableResource:
    DeserializeOwned + Clone + PartialEq + Send + Sync + 'static
{
    /// The collection's path segment, and its field in a list response.
    const PLURAL: &'static str;

    /// Returns the refresh interval of a query that returned `items`. The default suits lookups by
    /// name: it is short while the name is missing or ambiguous, which a user may be correcting.
    fn get_refresh_seconds(items: &[Self]) -> u64 {
        if items.len() == 1 { 300 } else { 30 }
    }
}

/// A resource type with an ID, a name and labels, which can belong to a cluster.
pub(crate) trait LabelledResource: ListableResource {
    /// The type's name in messages, such as `load balancer`.
    const TYPE_NAME: &'static str;

    fn metadata(&self) -> &ResourceMetadata;

    /// The type and the name, for messages.
    fn display_name(&self) -> String {
        format!("{} {}", Self::TYPE_NAME, self.metadata().name)
    }

    /// The resource's path, relative to `/v1`.
    fn api_path(&self) -> String {
        format!("/{}/{}", Self::PLURAL, self.metadata().id)
    }

    /// The value of the owner ID label. `None` if upstream or a user created the resource.
    fn get_owner_id(&self) -> Option<&str> {
        self.metadata().labels.get(OWNER_ID).map(String::as_str)
    }
}

macro_rules! impl_labelled_resource {
    ($type:ident, $plural:literal, $type_name:literal, $get_refresh_seconds:expr) => {
        impl ListableResource for $type {
            const PLURAL: &'static str = $plural;

            fn get_refresh_seconds(items: &[Self]) -> u64 {
                let get_seconds: fn(&[Self]) -> u64 = $get_refresh_seconds;
                get_seconds(items)
            }
        }

        impl LabelledResource for $type {
            const TYPE_NAME: &'static str = $type_name;

            fn metadata(&self) -> &ResourceMetadata {
                &self.metadata
            }
        }
    };
}

// With these refresh intervals, a converged cluster of up to 50 servers sends 114 requests per
// hour.
impl_labelled_resource!(Server, "servers", "server", |servers| if servers
    .iter()
    .any(Server::is_starting)
{
    5
} else {
    60
});
impl_labelled_resource!(
    LoadBalancer,
    "load_balancers",
    "load balancer",
    |load_balancers| if load_balancers.iter().any(LoadBalancer::is_starting) {
        10
    } else {
        120
    }
);
impl_labelled_resource!(Network, "networks", "network", |_| 300);
impl_labelled_resource!(
    PlacementGroup,
    "placement_groups",
    "placement group",
    |_| 300
);
impl_labelled_resource!(Volume, "volumes", "volume", |_| 300);

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct ResourceMetadata {
    pub id: i64,
    pub name: String,
    pub labels: StringMap,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Server {
    #[serde(flatten)]
    pub metadata: ResourceMetadata,
    pub status: String,
    pub created: Timestamp,
    pub public_net: PublicNet,
    pub private_net: Vec<PrivateNet>,
    pub location: Option<NameRef>,
    pub placement_group: Option<IdRef>,
}

impl Server {
    fn is_starting(&self) -> bool {
        ["initializing", "starting"].contains(&self.status.as_str())
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct LoadBalancer {
    #[serde(flatten)]
    pub metadata: ResourceMetadata,
    pub public_net: PublicNet,
    pub private_net: Vec<PrivateNet>,
    pub load_balancer_type: NameRef,
    pub algorithm: Value,
    pub protection: Protection,
    pub services: Vec<Value>,
    pub targets: Vec<Target>,
}

impl LoadBalancer {
    fn is_starting(&self) -> bool {
        self.public_net.ipv4().is_none() && !self.public_net.is_disabled()
    }

    /// Whether `server` is one of the load balancer's targets.
    pub(crate) fn has_target(&self, server: &Server) -> bool {
        self.targets.iter().any(|target| {
            target.server
                == Some(IdRef {
                    id: server.metadata.id,
                })
        })
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Target {
    #[serde(rename = "type")]
    pub kind: String,
    pub server: Option<IdRef>,
    pub ip: Option<Ip>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Network {
    #[serde(flatten)]
    pub metadata: ResourceMetadata,
    pub subnets: Vec<Subnet>,
    pub servers: Vec<i64>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Subnet {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub ip_range: String,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct PlacementGroup {
    #[serde(flatten)]
    pub metadata: ResourceMetadata,
    #[serde(rename = "type")]
    pub kind: String,
    pub servers: Vec<i64>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Volume {
    #[serde(flatten)]
    pub metadata: ResourceMetadata,
    /// The volume's size in GB.
    pub size: u64,
    /// Deprecated in favour of `assignee`.
    server: Option<i64>,
    assignee: Option<Assignee>,
}

impl Volume {
    /// The ID of the server that the volume is attached to.
    pub(crate) fn get_server_id(&self) -> Option<i64> {
        self.assignee
            .as_ref()
            .filter(|assignee| assignee.kind == "server")
            .map(|server| server.id)
            .or(self.server)
    }

    pub(crate) fn is_attached(&self) -> bool {
        self.assignee.is_some() || self.server.is_some()
    }
}

#[derive(Clone, PartialEq, Deserialize)]
struct Assignee {
    id: i64,
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Image {
    pub id: i64,
    pub architecture: String,
    pub status: String,
}

impl ListableResource for Image {
    const PLURAL: &'static str = "images";
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct ServerType {
    pub cores: u32,
    /// The memory size in GB.
    pub memory: f64,
    pub architecture: String,
    /// The locations that support this type.
    pub locations: Vec<ServerTypeLocation>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct ServerTypeLocation {
    pub name: String,
    /// False during a temporary capacity shortage. It is only a hint: a create request may succeed
    /// or fail regardless.
    #[serde(default)]
    pub available: bool,
    #[serde(default)]
    pub recommended: bool,
    pub deprecation: Option<Deprecation>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Deprecation {
    pub unavailable_after: Timestamp,
}

impl ListableResource for ServerType {
    const PLURAL: &'static str = "server_types";
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct SshKey {
    pub id: i64,
}

impl ListableResource for SshKey {
    const PLURAL: &'static str = "ssh_keys";
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct PublicNet {
    /// Whether the public interface is enabled. Only load balancers have this field.
    enabled: Option<bool>,
    ipv4: Option<Ip>,
    ipv6: Option<Ip>,
}

impl PublicNet {
    /// A load balancer reports its public addresses even when this is true.
    pub(crate) fn is_disabled(&self) -> bool {
        self.enabled == Some(false)
    }

    pub(crate) fn ipv4(&self) -> Option<&str> {
        self.ipv4.as_ref()?.ip.as_deref()
    }

    /// The address of a load balancer, or the /64 range of a server.
    pub(crate) fn ipv6(&self) -> Option<&str> {
        self.ipv6.as_ref()?.ip.as_deref()
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct PrivateNet {
    #[serde(default)]
    pub network: i64,
    pub ip: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Protection {
    pub delete: bool,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Ip {
    pub ip: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct IdRef {
    pub id: i64,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct NameRef {
    pub name: String,
}
