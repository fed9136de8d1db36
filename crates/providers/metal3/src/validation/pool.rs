//! Validation for IPPool, IPClaim and IPAddress.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use capyard_api::syntax::is_dns_subdomain;
use capyard_api::{Cluster, FieldPath};
use capyard_controller_util::codes::RANGE_OVERLAP;
use capyard_controller_util::validation::{check_ip_address, check_node_addresses};
use capyard_findings::Finding;
use capyard_manifest::codes::{INVALID_VALUE, UNSUPPORTED};
use capyard_manifest::{ObjectKey, ValidationContext};

use super::references::check_has_name;
use crate::api::{IPAddress, IPClaim, IPPool, IPPoolSpec};
use crate::controllers::pool::{AddressRange, REQUESTED_ADDRESS_ANNOTATION, RangeError};

pub(super) fn check_pool(IPPool { spec, .. }: &IPPool, context: &mut ValidationContext) {
    context.check_immutable("spec.namePrefix", "create a pool with a new name");
    if !is_dns_subdomain(&format!("{}-0", spec.name_prefix)) {
        context.report_invalid(
            "spec.namePrefix",
            "namePrefix is not a valid prefix for an object name",
            "use lowercase letters, digits and dashes",
        );
    }
    check_ip_address(context, "spec.gateway");
    check_dns_servers(context, &"spec".into(), spec.dns_servers.len());
    let mut ranges = Vec::new();
    for (index, range) in spec.pools.iter().enumerate() {
        let path = FieldPath::from("spec.pools").index(index);
        check_dns_servers(context, &path, range.dns_servers.len());
        match AddressRange::parse(range, spec) {
            Ok(range) => {
                check_range(&range, spec, path, context);
                ranges.push(range);
            }
            Err(RangeError {
                field,
                message,
                fix,
            }) => context.report_invalid(path.key(field), message, fix),
        }
    }

    check_pool_update(
        context,
        (ranges.len() == spec.pools.len()).then_some(&ranges),
    );
    if !spec.cluster_name.is_empty()
        && let Some(cluster) = context.objects.find(&ObjectKey::for_resource::<Cluster>(
            context.namespace(),
            &spec.cluster_name,
        ))
    {
        for (index, addresses) in get_allocatable_ranges(spec) {
            check_node_addresses(
                context,
                &FieldPath::from("spec.pools").index(index),
                &addresses,
                cluster,
            );
        }
    }

    let mut claims_by_address = BTreeMap::new();
    for (claim, address) in spec
        .pre_allocations
        .iter()
        .filter(|_| ranges.len() == spec.pools.len())
    {
        let path = FieldPath::from("spec.preAllocations").key(claim);
        match address
            .parse()
            .ok()
            .filter(|ip| ranges.iter().any(|range| range.is_allocatable(*ip)))
        {
            None => context.report_invalid(
                path,
                format!("{address} is not allocatable in any range of spec.pools"),
                "add a range that contains the address to spec.pools",
            ),
            Some(ip) => {
                if let Some(other) = claims_by_address.insert(ip, claim) {
                    context.report_invalid(
                        path,
                        format!("{ip} is also preallocated to {other}"),
                        "preallocate a different address to each claim",
                    );
                }
            }
        }
    }
}

fn check_range(
    range: &AddressRange,
    pool_spec: &IPPoolSpec,
    path: FieldPath,
    context: &mut ValidationContext,
) {
    if !range.has_prefix() {
        let finding = Finding::warning(
            INVALID_VALUE,
            "the range has no prefix, so its addresses would get the netmask /0",
        );
        context.report(
            path.clone(),
            finding.help("set the pool's prefix, or the range's subnet"),
        );
    }
    // Pools with the same `namePrefix` use the same object name for an address, which prevents a
    // double allocation.
    let key = context.subject.document.key();
    let objects = context.objects;
    for other in objects
        .list_by_kind("IPPool")
        .take_while(|other| other.document.key() != key)
    {
        let Some(IPPool { spec, .. }) = other.parse() else {
            continue;
        };
        let is_independent = spec.name_prefix != pool_spec.name_prefix
            || other.document.namespace() != context.namespace();
        let mut other_ranges = spec
            .pools
            .iter()
            .flat_map(|other_range| AddressRange::parse(other_range, &spec));
        if is_independent && other_ranges.any(|other_range| other_range.overlaps(range)) {
            let message = format!(
                "this range overlaps a range of IPPool {}",
                other.document.name()
            );
            let finding = Finding::warning(RANGE_OVERLAP, message)
                .related(other.locate("spec.pools"), "here");
            context.report(
                path.clone(),
                finding.help("use disjoint ranges for pools on the same network"),
            );
        }
    }
}

/// Returns the index and the bounds of each valid range. A range without an end and a prefix counts
/// as its start address only.
pub(super) fn get_allocatable_ranges(
    spec: &IPPoolSpec,
) -> impl Iterator<Item = (usize, RangeInclusive<IpAddr>)> {
    spec.pools.iter().enumerate().filter_map(|(index, range)| {
        let parsed_range = AddressRange::parse(range, spec).ok()?;
        let bounds = parsed_range.get_bounds();
        let is_bounded = parsed_range.has_prefix() || !range.end.is_empty();
        Some((
            index,
            if is_bounded {
                bounds
            } else {
                *bounds.start()..=*bounds.start()
            },
        ))
    })
}

fn check_dns_servers(
    context: &mut ValidationContext,
    parent_path: &FieldPath,
    server_count: usize,
) {
    for index in 0..server_count {
        check_ip_address(context, parent_path.key("dnsServers").index(index));
    }
}

/// Rejects a change of `spec.clusterName` or `spec.allocationStrategy`, and a change that removes
/// an allocated address from `ranges`.
///
/// `ranges` is `None` if any range is invalid.
fn check_pool_update(context: &mut ValidationContext, ranges: Option<&[AddressRange]>) {
    let Some(previous) = context
        .previous()
        .and_then(|previous| previous.parse::<IPPool>())
    else {
        return;
    };
    if !previous.spec.cluster_name.is_empty() {
        context.check_immutable("spec.clusterName", "create a pool with a new name");
    }
    context.check_immutable("spec.allocationStrategy", "create a pool with a new name");
    let Some(ranges) = ranges else { return };
    let previous_ranges =
        Vec::from_iter(get_allocatable_ranges(&previous.spec).map(|(_, bounds)| bounds));
    let is_removed = |address: &IpAddr| {
        !ranges
            .iter()
            .any(|range| range.get_bounds().contains(address))
            && previous_ranges
                .iter()
                .any(|bounds| bounds.contains(address))
    };
    for (claim_name, address) in &previous.status.indexes {
        if address.parse().is_ok_and(|address| is_removed(&address)) {
            let message =
                format!("{address} is allocated to {claim_name}, and would be in no range");
            context.report_invalid(
                "spec.pools",
                message,
                "keep a range that contains the address until its claim is deleted",
            );
        }
    }
}

pub(super) fn check_ip_claim(IPClaim { spec, .. }: &IPClaim, context: &mut ValidationContext) {
    context.check_immutable("spec", "create another claim");
    check_has_name(context, &"spec.pool".into());
    if !["", context.namespace()].contains(&spec.pool.namespace.as_str()) {
        let message = "cross-namespace references are not supported, so no pool allocates an address to this claim";
        let finding = Finding::refusal(UNSUPPORTED, message)
            .help("remove the namespace, and create the claim in the pool's namespace");
        context.report("spec.pool.namespace", finding);
    }
    let path = FieldPath::from("metadata.annotations").key(REQUESTED_ADDRESS_ANNOTATION);
    check_ip_address(context, &path);
    if context.subject.is_set(&path)
        && context
            .previous()
            .is_some_and(|previous| previous.is_set("status.address"))
    {
        context.check_immutable(
            path,
            "the claim already has an address; create another claim",
        );
    }
}

pub(super) fn check_ip_address_object(
    IPAddress { spec, .. }: &IPAddress,
    context: &mut ValidationContext,
) {
    context.check_immutable("spec", "delete the IPClaim, and create the claim again");
    check_has_name(context, &"spec.pool".into());
    check_has_name(context, &"spec.claim".into());
    if spec.address.is_empty() {
        context.report_invalid(
            "spec.address",
            "spec.address is empty",
            "set spec.address to an IP address such as 10.0.0.1",
        );
    }
    check_ip_address(context, "spec.address");
    check_ip_address(
        context,
        FieldPath::from("metadata.annotations").key(REQUESTED_ADDRESS_ANNOTATION),
    );
}
