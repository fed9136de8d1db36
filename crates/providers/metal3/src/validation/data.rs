//! Validation for Metal3DataTemplate, Metal3DataClaim and Metal3Data.

use std::collections::BTreeSet;

use capyard_api::json::as_str_or_empty;
use capyard_api::{Cluster, FieldPath, Resource};
use capyard_controller_util::validation::check_node_addresses;
use capyard_findings::Finding;
use capyard_manifest::codes::{IGNORED_FIELD, INVALID_VALUE};
use capyard_manifest::{ObjectKey, ValidationContext};

use super::pool::get_allocatable_ranges;
use super::references::{check_has_name, check_same_namespace};
use crate::api::{
    IPPool, Metal3Data, Metal3DataClaim, Metal3DataTemplate, NetworkData, StaticNetwork,
};

pub(super) fn check_data_template(template: &Metal3DataTemplate, context: &mut ValidationContext) {
    // A machine's data is rendered once, so a change would apply only to later machines.
    for field in ["spec.metaData", "spec.networkData"] {
        context.check_immutable(field, "create a template with a new name");
    }
    check_host_interfaces(template, context);
    check_static_networks(template, context);
    check_link_references(template, context);
}

/// Rejects each network whose `link` is not the ID of a link.
fn check_link_references(template: &Metal3DataTemplate, context: &mut ValidationContext) {
    let Some(NetworkData {
        links, networks, ..
    }) = &template.spec.network_data
    else {
        return;
    };
    let mut link_ids = BTreeSet::new();
    link_ids.extend(
        links
            .ethernets
            .iter()
            .map(|ethernet| &ethernet.interface.id),
    );
    link_ids.extend(links.bonds.iter().map(|bond| &bond.interface.id));
    link_ids.extend(links.vlans.iter().map(|vlan| &vlan.interface.id));
    let networks_by_field = [
        (
            "ipv4",
            Vec::from_iter(networks.ipv4.iter().map(|entry| &entry.network)),
        ),
        (
            "ipv6",
            Vec::from_iter(networks.ipv6.iter().map(|entry| &entry.network)),
        ),
        ("ipv4DHCP", Vec::from_iter(&networks.ipv4_dhcp)),
        ("ipv6DHCP", Vec::from_iter(&networks.ipv6_dhcp)),
        ("ipv6SLAAC", Vec::from_iter(&networks.ipv6_slaac)),
    ];
    for (field, networks) in networks_by_field {
        for (index, network) in networks.into_iter().enumerate() {
            if !link_ids.contains(&network.link) {
                let path = FieldPath::from("spec.networkData.networks")
                    .key(field)
                    .index(index)
                    .key("link");
                let finding = Finding::error(
                    INVALID_VALUE,
                    format!("no link has the id {}", network.link),
                );
                context.report(path, finding.help("add the link to spec.networkData.links"));
            }
        }
    }
}

pub(super) fn check_data(data: &Metal3Data, context: &mut ValidationContext) {
    const TEMPLATE_REFERENCE_PATH: &str = "spec.templateReference";
    check_same_namespace(context, &"spec.template".into());
    for field in ["spec.template", "spec.claim"] {
        context.check_immutable(
            field,
            "delete the Metal3DataClaim, and create the claim again",
        );
    }
    // v1beta1 omits an index of 0.
    if context.previous().is_some_and(|previous| {
        previous.get("spec.index").as_i64().unwrap_or(0) != i64::from(data.spec.index.unwrap_or(0))
    }) {
        context.check_immutable(
            "spec.index",
            "delete the Metal3DataClaim, and create the claim again",
        );
    }
    if let Some((template_name, index)) = data.spec.template.name().zip(data.spec.index)
        && let expected_name = format!("{template_name}-{index}")
        && data.name() != expected_name
    {
        let message = "the name of a Metal3Data must be its template's name and its index";
        context.report_invalid(
            "metadata.name",
            message,
            format!("set metadata.name to {expected_name}"),
        );
    }
    // Upstream's controller copies this field from the template, where it is already reported.
    if data.metadata.controller().is_none()
        && !as_str_or_empty(context.subject.get_document_value(TEMPLATE_REFERENCE_PATH)).is_empty()
    {
        let finding = Finding::warning(
            IGNORED_FIELD,
            format!("`{TEMPLATE_REFERENCE_PATH}` has no effect"),
        );
        context.report(
            TEMPLATE_REFERENCE_PATH,
            finding.help("remove spec.templateReference: the indexes of each template start at 0"),
        );
    }
}

pub(super) fn check_data_claim(_: &Metal3DataClaim, context: &mut ValidationContext) {
    let path = FieldPath::from("spec.template");
    check_has_name(context, &path);
    check_same_namespace(context, &path);
    context.check_immutable(path, "create another claim");
}

fn check_host_interfaces(template: &Metal3DataTemplate, context: &mut ValidationContext) {
    let interfaces = template
        .spec
        .meta_data
        .iter()
        .flat_map(|meta_data| &meta_data.from_host_interfaces);
    for (index, source) in interfaces.enumerate() {
        if source.interface.is_empty() != (source.from_boot_mac == Some(true)) {
            let path = FieldPath::from("spec.metaData.fromHostInterfaces").index(index);
            context.report_invalid(
                path,
                "exactly one of interface and fromBootMAC must be set",
                "set either interface or fromBootMAC",
            );
        }
    }
}

/// Validates the pool from which each static network allocates node addresses.
fn check_static_networks(template: &Metal3DataTemplate, context: &mut ValidationContext) {
    let Some(networks) = template
        .spec
        .network_data
        .as_ref()
        .map(|data| &data.networks)
    else {
        return;
    };
    let objects = context.objects;
    let cluster_name = &template.spec.cluster_name;
    let mut checked_pools = BTreeSet::new();
    for (field, networks) in [("ipv4", &networks.ipv4), ("ipv6", &networks.ipv6)] {
        for (index, network) in networks.iter().enumerate() {
            let path = FieldPath::from("spec.networkData.networks")
                .key(field)
                .index(index);
            let Some(key) = get_pool_key(network, context.namespace()) else {
                if network.from_pool_annotation.is_none() {
                    let help = "set fromPoolRef, ipAddressFromIPPool or fromPoolAnnotation";
                    context.report_invalid(path, "this network references no pool", help);
                }
                continue;
            };
            // A pool in the same input whose `spec.clusterName` is this cluster reports the overlap
            // itself.
            let is_reported = objects
                .get_input(&key)
                .is_some_and(|pool| pool.get_str("spec.clusterName") == Some(cluster_name));
            if key.has_kind(&IPPool::KIND)
                && !is_reported
                && checked_pools.insert(key.clone())
                && let Some(pool) = objects.find(&key).and_then(|pool| pool.parse::<IPPool>())
                && let Some(cluster) = objects.find(&ObjectKey::for_resource::<Cluster>(
                    context.namespace(),
                    cluster_name,
                ))
            {
                for (_, addresses) in get_allocatable_ranges(&pool.spec) {
                    check_node_addresses(context, &path, &addresses, cluster);
                }
            }
        }
    }
}

fn get_pool_key(network: &StaticNetwork, namespace: &str) -> Option<ObjectKey> {
    let reference = network
        .from_pool_ref
        .as_ref()
        .filter(|reference| !reference.name.is_empty());
    let name = reference.map_or(&network.ip_address_from_ip_pool, |reference| {
        &reference.name
    });
    let mut key = ObjectKey::for_resource::<IPPool>(namespace, name);
    if let Some(kind) = reference
        .and_then(|reference| reference.kind.clone())
        .filter(|kind| !kind.is_empty())
    {
        key.kind = kind;
    }
    (!name.is_empty()).then_some(key)
}
