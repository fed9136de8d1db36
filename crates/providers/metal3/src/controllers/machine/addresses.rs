//! A Metal3Machine's `status.addresses`: only dialable addresses, ordered by the reliability of
//! their source.

use capyard_api::builtin::{Node, Secret};
use capyard_api::names::secret::VALUE;
use capyard_api::{AddressKind, MachineAddress, Resource};
use capyard_findings::codes::NO_USABLE_ADDRESS;
use capyard_pki::DialAddress;
use capyard_provider_sdk::MachineScope;
use capyard_runtime::{ReconcileContext, ReconcileError};

use crate::api::{BareMetalHost, Metal3Machine};
use crate::controllers::data::{NETWORK_DATA_KEY, parse_yaml_map};

/// Returns the IP addresses in the host's network data Secret.
pub(super) fn list_static_addresses(
    host: &BareMetalHost,
    cx: &mut ReconcileContext,
) -> Result<Vec<String>, ReconcileError> {
    let Some(name) = host.spec.network_data.name() else {
        return Ok(Vec::new());
    };
    let Some(secret) = cx.get::<Secret>(host.namespace(), name)? else {
        return Ok(Vec::new());
    };
    cx.parse_secret(&secret, "static-addresses", parse_static_addresses)
}

fn parse_static_addresses(secret: &Secret) -> Vec<String> {
    let data = secret
        .get_str(NETWORK_DATA_KEY)
        .or(secret.get_str(VALUE))
        .and_then(parse_yaml_map)
        .unwrap_or_default();
    let networks = data
        .get("networks")
        .and_then(|networks| networks.as_array())
        .into_iter()
        .flatten();
    networks
        .filter_map(|network| {
            Some(
                network["ip_address"]
                    .as_str()?
                    .split('/')
                    .next()?
                    .to_owned(),
            )
        })
        .collect()
}

/// Returns the IP addresses that the ramdisk had during inspection. DHCP may have reassigned them
/// since.
pub(super) fn list_inspected_addresses(host: &BareMetalHost) -> Vec<String> {
    let nics = host
        .status
        .hardware
        .iter()
        .flat_map(|hardware| &hardware.nics);
    nics.map(|nic| nic.ip.clone())
        .filter(|ip| !ip.is_empty())
        .collect()
}

/// Returns the machine's addresses. Also returns a blocker if a control-plane Machine without a
/// Node has IP addresses, but none that is dialable.
pub(super) fn resolve_addresses(
    metal3_machine: &Metal3Machine,
    host: &BareMetalHost,
    MachineScope {
        machine, cluster, ..
    }: &MachineScope,
    cx: &mut ReconcileContext,
) -> Result<(Vec<MachineAddress>, Option<ReconcileError>), ReconcileError> {
    let node = machine.node_name().and_then(|name| {
        cx.get_workload_cluster(cluster)
            .ok()?
            .get_node(cx, name)
            .ok()?
    });
    // The Node's last reported addresses are more recent than those from the inspection.
    if machine.node_name().is_some()
        && node.is_none()
        && !metal3_machine.status.addresses.is_empty()
    {
        let mut addresses = metal3_machine.status.addresses.clone();
        addresses.retain(|entry| !is_ip(entry) || normalize_address(&entry.address).is_ok());
        return Ok((addresses, None));
    }
    let hostname = host
        .status
        .hardware
        .as_ref()
        .map_or("", |hardware| &hardware.hostname);
    let (addresses, errors) = merge_addresses(
        node.as_deref(),
        list_static_addresses(host, cx)?,
        list_inspected_addresses(host),
        hostname,
    );

    if addresses.iter().any(is_ip)
        || errors.is_empty()
        || !machine.is_control_plane()
        || machine.node_name().is_some()
    {
        return Ok((addresses, None));
    }
    let blocker = ReconcileError::blocked(
        NO_USABLE_ADDRESS,
        format!(
            "host {} has no routable address: {}",
            host.name(),
            errors.join("; ")
        ),
        "assign an address from an IPPool through a Metal3DataTemplate, or by DHCP during inspection, and replace the Machine",
    );
    Ok((addresses, Some(blocker)))
}

fn is_ip(address: &MachineAddress) -> bool {
    matches!(
        address.kind,
        AddressKind::InternalIP | AddressKind::ExternalIP
    )
}

/// Returns the canonical form of the IP address `text`, or the reason why it cannot be dialled.
fn normalize_address(text: &str) -> Result<String, String> {
    match text.parse::<DialAddress>() {
        Ok(address) if address.ip().is_loopback() => {
            Err(format!("{address} is a loopback address"))
        }
        Ok(address) => Ok(address.to_string()),
        Err(error) => Err(error.to_string()),
    }
}

/// Returns the dialable addresses without duplicates, followed by the hostname, and one error for
/// each rejected address. `inspected_addresses` are used only if `node` reports no IP address.
fn merge_addresses(
    node: Option<&Node>,
    static_addresses: Vec<String>,
    inspected_addresses: Vec<String>,
    hostname: &str,
) -> (Vec<MachineAddress>, Vec<String>) {
    use AddressKind::{ExternalIP, Hostname, InternalDNS, InternalIP};
    let mut candidates: Vec<_> = node
        .iter()
        .flat_map(|node| &node.status.addresses)
        .filter_map(|entry| match entry.kind.as_str() {
            "InternalIP" => Some((InternalIP, entry.address.clone())),
            "ExternalIP" => Some((ExternalIP, entry.address.clone())),
            _ => None,
        })
        .collect();
    let fallback_addresses = if candidates.is_empty() {
        inspected_addresses
    } else {
        Vec::new()
    };
    candidates.extend(
        static_addresses
            .into_iter()
            .chain(fallback_addresses)
            .map(|address| (InternalIP, address)),
    );

    let mut addresses = Vec::<MachineAddress>::new();
    let mut errors = Vec::new();
    for (kind, candidate) in candidates {
        match normalize_address(&candidate) {
            Ok(address) if addresses.iter().any(|entry| entry.address == address) => {}
            Ok(address) => addresses.push(MachineAddress { kind, address }),
            Err(error) => errors.push(error),
        }
    }
    let name = node.map_or(hostname, Resource::name);
    if !name.is_empty() && name.split('.').next() != Some("localhost") {
        addresses.extend([Hostname, InternalDNS].map(|kind| MachineAddress {
            kind,
            address: name.into(),
        }));
    }
    (addresses, errors)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STATIC_ADDRESS: &str = "fd00::5";
    /// Three addresses that cannot be dialled, a duplicate, and another spelling of
    /// `STATIC_ADDRESS`.
    const INSPECTED_ADDRESSES: [&str; 6] = [
        "fe80::5054:ff:fe07:37d1%enp1s0",
        "10.0.0.9",
        "127.0.0.1",
        "169.254.0.7",
        "FD00::0:5",
        "10.0.0.9",
    ];

    /// Returns the merged addresses and the number of rejected ones.
    fn merge_with_node(node: Option<&Node>) -> (Vec<String>, usize) {
        let inspected_addresses = INSPECTED_ADDRESSES.map(String::from).into();
        let (addresses, errors) = merge_addresses(
            node,
            vec![STATIC_ADDRESS.into()],
            inspected_addresses,
            "localhost.localdomain",
        );
        (
            addresses.into_iter().map(|entry| entry.address).collect(),
            errors.len(),
        )
    }

    #[test]
    fn omits_undialable_and_duplicate_addresses() {
        let (addresses, rejected_count) = merge_with_node(None);
        assert_eq!(addresses, [STATIC_ADDRESS, "10.0.0.9"]);
        assert_eq!(rejected_count, 3);
    }

    #[test]
    fn prefers_node_addresses_to_inspected_addresses() {
        let node_addresses = json!([{ "type": "InternalIP", "address": "10.0.0.2" }, { "type": "InternalIP", "address": "fe80::1" }]);
        let node =
            json!({ "metadata": { "name": "node-1" }, "status": { "addresses": node_addresses } });
        let (addresses, _) = merge_with_node(Some(&serde_json::from_value(node).unwrap()));
        assert_eq!(addresses, ["10.0.0.2", STATIC_ADDRESS, "node-1", "node-1"]);
    }
}
