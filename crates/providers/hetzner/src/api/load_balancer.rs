//! The spec and status of a HetznerCluster's control-plane load balancer.

use capyard_api::model;

use super::Region;

/// The load balancer for the API servers. If this field is omitted, none is created.
#[model]
pub struct LoadBalancerSpec {
    /// Whether the cluster has a load balancer.
    #[field(default = true)]
    pub enabled: bool,
    /// The name of an existing load balancer to adopt instead of creating one. It is kept when the
    /// cluster is deleted.
    pub name: Option<String>,
    /// The location of the load balancer.
    pub region: Option<Region>,
    /// The load balancer type, which determines its limits.
    #[field(rename = "type", default = "lb11")]
    pub kind: LoadBalancerType,
    /// The algorithm that selects a target for each connection.
    #[field(default = "round_robin")]
    pub algorithm: Algorithm,
    /// The port of the API servers.
    #[field(default = 6443, range = 1..=65535)]
    pub port: i32,
    /// Uses the PROXY protocol to the API servers. Enabling it later waits for an annotation on
    /// each control-plane machine.
    pub enable_proxy_protocol: bool,
    pub health_check: Option<HealthCheck>,
    /// Additional ports to forward to the control-plane machines.
    pub extra_services: Vec<ExtraService>,
    /// Only for dedicated servers, which capyard does not support.
    pub target_address_family: Option<AddressFamily>,
}

#[model]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum LoadBalancerType {
    #[default]
    Lb11,
    Lb21,
    Lb31,
}

#[model]
#[derive(Default)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    #[default]
    RoundRobin,
    LeastConnections,
}

#[model]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Http,
    Https,
}

#[model]
#[serde(rename_all = "lowercase")]
pub enum AddressFamily {
    Ipv4,
    Ipv6,
    Dualstack,
}

/// The load balancer's health check of the API servers. An existing check keeps its values for
/// omitted fields.
#[model]
pub struct HealthCheck {
    /// The protocol: tcp opens a connection, http and https send a request.
    #[field(default = "tcp")]
    pub protocol: Protocol,
    /// The port to check. Defaults to the port of the API servers.
    #[field(range = 1..=65535)]
    pub port: Option<i32>,
    /// The interval between checks, in seconds. Defaults to 15.
    #[field(range = 3..=60)]
    pub interval_seconds: Option<i32>,
    /// The timeout of a check, in seconds. Defaults to 10.
    #[field(range = 1..=60)]
    pub timeout_seconds: Option<i32>,
    /// The number of consecutive failures after which a target is unhealthy. Defaults to 3.
    #[field(range = 1..=5)]
    pub retries: Option<i32>,
    /// The request's Host header.
    pub domain: Option<String>,
    /// The request's path, such as /readyz.
    pub path: Option<String>,
    /// A string that the response body must contain.
    pub response: Option<String>,
    /// The HTTP status codes that count as healthy, such as 2??.
    pub status_codes: Vec<String>,
}

/// A port that the load balancer forwards to the control-plane machines.
#[model]
pub struct ExtraService {
    /// The service's protocol. Defaults to tcp.
    pub protocol: Protocol,
    /// The port that the load balancer listens on.
    #[field(range = 1..=65535)]
    pub listen_port: i32,
    /// The destination port on the machines.
    #[field(range = 1..=65535)]
    pub destination_port: i32,
}

/// The observed state of the load balancer.
#[model]
pub struct LoadBalancerStatus {
    /// The load balancer's ID.
    pub id: i64,
    /// The public IPv4 address.
    pub ipv4: String,
    /// The public IPv6 address.
    pub ipv6: String,
    /// The IP address in the private network.
    #[field(rename = "internalIP")]
    pub internal_ip: String,
    /// Whether deletion protection is enabled. A protected load balancer is kept when the cluster
    /// is deleted.
    pub protected: bool,
    /// Whether the API server service uses the PROXY protocol.
    pub proxy_protocol_enabled: bool,
    /// The targets that the load balancer forwards to.
    pub targets: Vec<TargetStatus>,
}

/// A target of the load balancer.
#[model]
pub struct TargetStatus {
    /// The target type: server or ip.
    #[field(required, rename = "type")]
    pub kind: String,
    /// The server's ID, if the type is server.
    #[field(rename = "serverID")]
    pub server_id: i64,
    /// The IP address, if the type is ip.
    pub ip: String,
}
