//! Checks the pod and service subnets of KubeNetworkConfig.

use capyard_api::json::iter_items;
use ipnet::IpNet;
use serde_json::Value;

use crate::config::error::{config_error, reject_if};
use crate::config::{ConfigError, MachineConfig};

const MIN_HOST_BITS: u8 = 4;
const MAX_SERVICE_HOST_BITS: u8 = 20;
/// The maximum difference between the prefix lengths of a Node's range and of the pod subnet.
const MAX_NODE_BITS: u64 = 16;

pub(super) fn check_subnets(config: &MachineConfig) -> Result<(), ConfigError> {
    let Some(network) = config.find_document("KubeNetworkConfig") else {
        return Ok(());
    };
    let pod_subnets = parse_subnets(network, "podSubnets")?;
    let service_subnets = parse_subnets(network, "serviceSubnets")?;
    reject_if(
        pod_subnets.len() != service_subnets.len(),
        "KubeNetworkConfig has different numbers of pod and service subnets",
        "for dual stack, set an IPv4 and an IPv6 subnet for both pods and services",
    )?;
    reject_if(
        service_subnets
            .iter()
            .any(|subnet| count_host_bits(subnet) > MAX_SERVICE_HOST_BITS),
        "`KubeNetworkConfig.serviceSubnets` has a subnet that is too large",
        "use a prefix length of at least 12 for IPv4, and 108 for IPv6",
    )?;
    pod_subnets
        .iter()
        .try_for_each(|subnet| check_node_mask(network, subnet))
}

fn count_host_bits(subnet: &IpNet) -> u8 {
    subnet.max_prefix_len() - subnet.prefix_len()
}

fn parse_subnets(network: &Value, key: &str) -> Result<Vec<IpNet>, ConfigError> {
    let parse_subnet = |item: &Value| {
        let subnet = item.as_str()?.parse::<IpNet>().ok()?;
        (subnet == subnet.trunc() && count_host_bits(&subnet) >= MIN_HOST_BITS).then_some(subnet)
    };
    let Some(subnets) = iter_items(&network[key])
        .map(parse_subnet)
        .collect::<Option<Vec<_>>>()
    else {
        return config_error(
            format!("`KubeNetworkConfig.{key}` has an invalid subnet"),
            "use a CIDR with at least 16 addresses and no host bits set, such as 10.96.0.0/16",
        );
    };
    let has_one_per_family = matches!(
        subnets.as_slice(),
        [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)]
    );
    reject_if(
        !has_one_per_family,
        format!("`KubeNetworkConfig.{key}` needs one subnet, or one of each IP family"),
        "set one subnet, or an IPv4 and an IPv6 subnet",
    )?;
    Ok(subnets)
}

fn check_node_mask(network: &Value, pod_subnet: &IpNet) -> Result<(), ConfigError> {
    let (key, default_size) = match pod_subnet {
        IpNet::V4(_) => ("nodeCIDRMaskSizeIPv4", 24),
        IpNet::V6(_) => ("nodeCIDRMaskSizeIPv6", 64),
    };
    let mask_size = network[key]
        .as_u64()
        .filter(|size| *size != 0)
        .unwrap_or(default_size);
    let min_size = u64::from(pod_subnet.prefix_len());
    let max_size = (min_size + MAX_NODE_BITS).min(pod_subnet.max_prefix_len().into());
    reject_if(
        !(min_size..=max_size).contains(&mask_size),
        "a pod subnet is too small or too large for the range of each Node",
        format!(
            "change the pod subnet, or set `KubeNetworkConfig.{key}` to between {min_size} and {max_size}"
        ),
    )
}
