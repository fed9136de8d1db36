//! Validation of hosts, IP addresses and address ranges.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use capyard_api::FieldPath;
use capyard_api::json::iter_items;
use capyard_findings::Finding;
use capyard_manifest::{Object, ValidationContext};
use capyard_pki::{Endpoint, InvalidEndpoint};
use ipnet::IpNet;

use crate::codes::{ENDPOINT_INVALID, RANGE_OVERLAP};

/// Reports `error`, the result of parsing `host`, at `path`, with a suggested correction.
pub fn check_host(
    context: &mut ValidationContext,
    path: impl Into<FieldPath>,
    host: &str,
    error: Option<InvalidEndpoint>,
) {
    let Some(error) = error else { return };
    let authority = host
        .rsplit("://")
        .next()
        .unwrap_or_default()
        .split('/')
        .next()
        .unwrap_or_default();
    let help = match (&error, Endpoint::parse(authority, 1)) {
        (InvalidEndpoint::Address(_), _) => "use an address that every machine can reach".into(),
        (_, Ok(endpoint)) => format!("write the host as {}", endpoint.host()),
        _ => "use a DNS name or an IP address".into(),
    };
    context.report(
        path,
        Finding::error(ENDPOINT_INVALID, error.to_string()).help(help),
    );
}

/// Reports, at `path` of the subject, each pod or service CIDR of `cluster` that overlaps
/// `node_addresses`.
pub fn check_node_addresses(
    context: &mut ValidationContext,
    path: &FieldPath,
    node_addresses: &RangeInclusive<IpAddr>,
    cluster: &Object,
) {
    let (first, last) = (*node_addresses.start(), *node_addresses.end());
    for (field, purpose) in [("pods", "pod"), ("services", "service")] {
        let list_path = FieldPath::from("spec.clusterNetwork")
            .key(field)
            .key("cidrBlocks");
        for (index, block) in iter_items(cluster.get(&list_path)).enumerate() {
            let Some(cidr) = block.as_str().and_then(|text| text.parse::<IpNet>().ok()) else {
                continue;
            };
            if first <= cidr.broadcast() && cidr.network() <= last {
                let message = format!(
                    "the node addresses {first} to {last} overlap the {purpose} CIDR {cidr}"
                );
                let finding = Finding::error(RANGE_OVERLAP, message).related(
                    cluster.locate(list_path.index(index)),
                    format!("the {purpose} CIDR"),
                );
                context.report(path, finding.help("choose ranges that do not overlap"));
            }
        }
    }
}

/// Refuses a value at `path` that is set and is not an IP address.
pub fn check_ip_address(context: &mut ValidationContext, path: impl Into<FieldPath>) {
    let path = path.into();
    if let Some(text) = context
        .subject
        .get_str(&path)
        .filter(|text| text.parse::<IpAddr>().is_err())
    {
        context.report_invalid(
            path,
            format!("{text:?} is not an IP address"),
            "use an address such as 10.0.0.1 or fd00::1",
        );
    }
}
