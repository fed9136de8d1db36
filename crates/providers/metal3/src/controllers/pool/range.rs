//! The address ranges of an IPPool.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::api::{IPPoolSpec, PoolRange};

/// An allocated IP address with the settings of its network.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AllocatedAddress {
    pub address: String,
    pub prefix: i32,
    pub gateway: String,
    pub dns_servers: Vec<String>,
}

/// A validation error in one entry of `spec.pools`.
#[derive(Debug, PartialEq)]
pub(crate) struct RangeError {
    pub field: &'static str,
    pub message: String,
    pub fix: &'static str,
}

/// A validated range, with the network settings that it inherits from its pool.
#[derive(Debug)]
pub(crate) struct AddressRange {
    first: IpAddr,
    last: IpAddr,
    /// The network settings of each allocation. Its `address` is empty.
    settings: AllocatedAddress,
}

impl AddressRange {
    pub(crate) fn parse(range: &PoolRange, pool: &IPPoolSpec) -> Result<Self, RangeError> {
        let build_error = |field, message, fix| RangeError {
            field,
            message,
            fix,
        };
        let subnet = match range.subnet.as_str() {
            "" => None,
            text => Some(text.parse::<IpNet>().map_err(|_| {
                build_error(
                    "subnet",
                    format!("{text} is not a valid CIDR block"),
                    "set subnet to a CIDR such as 10.0.0.0/24",
                )
            })?),
        };
        let parse_bound = |field, text: &str| match (text.parse::<IpAddr>(), subnet) {
            _ if text.is_empty() => Ok(None),
            (Err(_), _) => Err(build_error(
                field,
                format!("{text} is not an IP address"),
                "set start and end to IP addresses such as 10.0.0.100",
            )),
            (Ok(ip), Some(subnet)) if !subnet.contains(&ip) => Err(build_error(
                field,
                format!("the range's {field}, {ip}, is outside its subnet {subnet}"),
                "correct the address or the subnet",
            )),
            (Ok(ip), _) => Ok(Some(ip)),
        };
        let start = parse_bound("start", &range.start)?;
        let end = parse_bound("end", &range.end)?;
        let Some(first) = start.or(subnet.map(|subnet| subnet.network())) else {
            return Err(build_error(
                "start",
                "the range has neither start nor subnet".into(),
                "set start or subnet",
            ));
        };

        let explicit_prefix = [range.prefix, pool.prefix]
            .into_iter()
            .find(|prefix| *prefix != 0);
        let prefix = explicit_prefix
            .or(subnet.map(|subnet| subnet.prefix_len().into()))
            .unwrap_or(0);
        let Some(network) = u8::try_from(prefix)
            .ok()
            .and_then(|prefix| IpNet::new(first, prefix).ok())
        else {
            return Err(build_error(
                "prefix",
                format!("{first} cannot have a prefix of {prefix}"),
                "set prefix to at most 32",
            ));
        };
        let last = end.unwrap_or(subnet.unwrap_or(network).broadcast());
        if first.is_ipv4() != last.is_ipv4() {
            let message = format!("{first} and {last} are in different address families");
            return Err(build_error(
                "end",
                message,
                "use a separate pool for each address family",
            ));
        }
        if last < first {
            let message = format!("the range ends at {last}, before its start at {first}");
            return Err(build_error("end", message, "swap start and end"));
        }
        let gateway = if range.gateway.is_empty() {
            &pool.gateway
        } else {
            &range.gateway
        }
        .clone();
        if !range.gateway.is_empty() && range.gateway.parse::<IpAddr>().is_err() {
            return Err(build_error(
                "gateway",
                format!("{gateway} is not an IP address"),
                "set gateway to an IP address such as 10.0.0.1",
            ));
        }
        let dns_servers = if range.dns_servers.is_empty() {
            &pool.dns_servers
        } else {
            &range.dns_servers
        }
        .clone();
        Ok(Self {
            first,
            last,
            settings: AllocatedAddress {
                address: String::new(),
                prefix,
                gateway,
                dns_servers,
            },
        })
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub(crate) fn get_bounds(&self) -> RangeInclusive<IpAddr> {
        self.first..=self.last
    }

    pub(crate) fn has_prefix(&self) -> bool {
        self.settings.prefix != 0
    }

    /// Returns whether `ip` is in the range, and is not the gateway, network or broadcast address.
    pub(crate) fn is_allocatable(&self, ip: IpAddr) -> bool {
        self.is_host_address(ip) && self.settings.gateway.parse() != Ok(ip)
    }

    /// Returns whether `ip` is in the range, and is not a network or broadcast address.
    fn is_host_address(&self, ip: IpAddr) -> bool {
        let is_network_or_broadcast = self.get_host_mask().is_some_and(|mask| {
            let host_part = to_bits(ip) & mask;
            host_part == 0 || (ip.is_ipv4() && host_part == mask)
        });
        self.get_bounds().contains(&ip) && !is_network_or_broadcast
    }

    /// Returns the mask of an address's host bits, or `None` for a network of one or two addresses,
    /// which reserves none of them.
    fn get_host_mask(&self) -> Option<u128> {
        let network = IpNet::new(self.first, u8::try_from(self.settings.prefix).ok()?).ok()?;
        Some(to_bits(network.hostmask())).filter(|mask| *mask > 1)
    }

    /// Returns the number of allocatable addresses.
    pub(super) fn count_addresses(&self) -> u128 {
        let (first, last) = (to_bits(self.first), to_bits(self.last));
        let mut reserved_count = 0;
        if let Some(mask) = self.get_host_mask() {
            // The range may span several networks.
            let get_network_index = |bits: u128| bits.unbounded_shr(mask.count_ones());
            let boundary_count = get_network_index(last) - get_network_index(first);
            reserved_count += boundary_count + u128::from(first & mask == 0);
            if self.first.is_ipv4() {
                reserved_count += boundary_count + u128::from(last & mask == mask);
            }
        }
        let gateway = self.settings.gateway.parse();
        reserved_count += u128::from(gateway.is_ok_and(|ip| self.is_host_address(ip)));
        (last - first).saturating_add(1) - reserved_count
    }

    /// Iterates over the allocatable addresses in ascending order. It starts at `start_offset`
    /// modulo the range's size, and wraps around.
    pub(super) fn iter_addresses(&self, start_offset: u128) -> impl Iterator<Item = IpAddr> {
        let (first, last) = (to_bits(self.first), to_bits(self.last));
        let start = first + start_offset % (last - first).saturating_add(1);
        (start..=last)
            .chain(first..start)
            .map(|bits| match self.first {
                IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from_bits(bits as u32)),
                IpAddr::V6(_) => IpAddr::from(Ipv6Addr::from_bits(bits)),
            })
            .filter(|ip| self.is_allocatable(*ip))
    }

    pub(super) fn build_allocation(&self, ip: IpAddr) -> AllocatedAddress {
        AllocatedAddress {
            address: ip.to_string(),
            ..self.settings.clone()
        }
    }
}

fn to_bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Parses `range` in a pool whose gateway is 10.0.0.2.
    fn parse_range(range: Value) -> Result<AddressRange, RangeError> {
        let pool = IPPoolSpec {
            gateway: "10.0.0.2".into(),
            ..Default::default()
        };
        AddressRange::parse(&serde_json::from_value(range).unwrap(), &pool)
    }

    /// Returns at most six addresses.
    fn list_first_addresses(range: Value) -> Vec<String> {
        parse_range(range)
            .unwrap()
            .iter_addresses(0)
            .take(6)
            .map(|ip| ip.to_string())
            .collect()
    }

    fn get_invalid_field(range: Value) -> &'static str {
        parse_range(range).unwrap_err().field
    }

    #[test]
    fn skips_gateway_network_and_broadcast_addresses() {
        assert_eq!(
            list_first_addresses(json!({ "subnet": "10.0.0.0/29" })),
            ["10.0.0.1", "10.0.0.3", "10.0.0.4", "10.0.0.5", "10.0.0.6"]
        );
    }

    #[test]
    fn allocates_across_octet_boundary_within_prefix() {
        assert_eq!(
            list_first_addresses(json!({ "start": "10.0.0.254", "end": "10.0.1.1", "prefix": 23 })),
            ["10.0.0.254", "10.0.0.255", "10.0.1.0", "10.0.1.1"]
        );
    }

    #[test]
    fn allocates_both_addresses_of_point_to_point_subnet() {
        assert_eq!(
            list_first_addresses(json!({ "subnet": "10.0.0.8/31" })),
            ["10.0.0.8", "10.0.0.9"]
        );
    }

    #[test]
    fn skips_ipv6_network_address() {
        assert_eq!(
            list_first_addresses(json!({ "subnet": "fd00::/64" }))[0],
            "fd00::1"
        );
    }

    #[test]
    fn stops_at_end_of_address_space() {
        assert_eq!(
            list_first_addresses(json!({ "start": "255.255.255.254" })),
            ["255.255.255.254"]
        );
    }

    #[test]
    fn wraps_around_from_start_offset() {
        let range = parse_range(json!({ "start": "10.0.0.10", "end": "10.0.0.12" })).unwrap();
        assert_eq!(
            Vec::from_iter(range.iter_addresses(5).map(|ip| ip.to_string())),
            ["10.0.0.12", "10.0.0.10", "10.0.0.11"]
        );
    }

    #[test]
    fn address_count_equals_number_of_allocatable_addresses() {
        for range in [
            json!({ "subnet": "10.0.0.0/29" }),
            json!({ "subnet": "10.0.0.8/31" }),
            json!({ "subnet": "fd00::/120" }),
            json!({ "start": "10.0.0.255", "end": "10.0.3.0", "prefix": 24 }),
            json!({ "start": "10.0.0.0", "end": "10.0.0.0", "prefix": 24, "gateway": "10.0.0.0" }),
            json!({ "start": "255.255.255.254" }),
            json!({ "start": "fd00::", "end": "fd00::5" }),
        ] {
            let range = parse_range(range).unwrap();
            let expected = range.iter_addresses(0).count() as u128;
            assert_eq!(range.count_addresses(), expected, "{range:?}");
        }
    }

    #[test]
    fn rejects_start_outside_subnet() {
        assert_eq!(
            get_invalid_field(json!({ "start": "10.0.3.1", "subnet": "10.0.30.0/24" })),
            "start"
        );
    }

    #[test]
    fn rejects_end_before_start() {
        assert_eq!(
            get_invalid_field(json!({ "start": "10.0.0.9", "end": "10.0.0.3" })),
            "end"
        );
    }

    #[test]
    fn rejects_mixed_address_families() {
        assert_eq!(
            get_invalid_field(json!({ "start": "10.0.0.9", "end": "fd00::1" })),
            "end"
        );
    }

    #[test]
    fn rejects_ipv4_prefix_above_32() {
        assert_eq!(
            get_invalid_field(json!({ "start": "10.0.0.9", "prefix": 64 })),
            "prefix"
        );
    }

    #[test]
    fn rejects_range_without_start_or_subnet() {
        assert_eq!(get_invalid_field(json!({ "end": "10.0.0.9" })), "start");
    }
}
