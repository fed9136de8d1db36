//! Validates a Cluster's references, network ranges and endpoint.

use std::net::IpAddr;

use capyard_api::names::group;
use capyard_api::syntax::is_label_value;
use capyard_api::{Cluster, FieldPath, NetworkRanges, Resource};
use capyard_controller_util::codes::RANGE_OVERLAP;
use capyard_controller_util::validation::{check_host, check_version};
use capyard_findings::Finding;
use capyard_manifest::codes::MISSING_FIELD;
use capyard_manifest::{Object, ValidationContext};
use capyard_pki::Host;
use ipnet::IpNet;

use crate::codes::ENDPOINT_MISMATCH;

const HOST_PATH: &str = "spec.controlPlaneEndpoint.host";

pub(super) fn check_cluster(cluster: &Cluster, context: &mut ValidationContext) {
    let spec = &cluster.spec;
    if !is_label_value(cluster.name()) {
        context.report_invalid(
            "metadata.name",
            "a Cluster's name must be a valid label value",
            "use at most 63 characters",
        );
    }
    if spec.infrastructure_ref.is_none()
        && spec.control_plane_ref.is_none()
        && spec.topology.is_none()
    {
        let finding = Finding::refusal(
            MISSING_FIELD,
            "the Cluster has no infrastructure and no control plane",
        );
        context.report(
            "spec",
            finding.help("set infrastructureRef and controlPlaneRef"),
        );
    }
    for path in [
        "spec.infrastructureRef",
        "spec.controlPlaneRef",
        "spec.topology",
    ] {
        if context.subject.get(path).is_null() && spec.topology.is_none() {
            context.check_immutable(
                path,
                "restore the field; it can be removed only by deleting the cluster",
            );
        }
    }
    if let Some(topology) = &spec.topology {
        check_version(context, "spec.topology.version", &topology.version);
    }

    let pods = parse_ranges(context, "pods", &spec.cluster_network.pods);
    let services = parse_ranges(context, "services", &spec.cluster_network.services);
    let all_ranges: Vec<_> = pods.iter().chain(&services).collect();
    for (index, range) in all_ranges.iter().enumerate() {
        if let Some(other) = all_ranges[index + 1..]
            .iter()
            .find(|other| other.net.contains(&range.net) || range.net.contains(&other.net))
        {
            let finding = Finding::error(RANGE_OVERLAP, format!("{range} overlaps {other}"));
            let finding = finding.related(context.subject.locate(&other.path), other.to_string());
            context.report(
                &range.path,
                finding.help("choose ranges that do not overlap"),
            );
        }
    }

    let infrastructure = context
        .subject
        .get_reference("spec.infrastructureRef")
        .and_then(|key| context.objects.find(&key));
    for object in [context.subject].into_iter().chain(infrastructure) {
        check_endpoint_is_outside(context, object, &all_ranges);
    }
    if let (Some(cluster_host), Some(other)) = (context.subject.get_str(HOST_PATH), infrastructure)
        && let Some(infrastructure_host) = other
            .get_str(HOST_PATH)
            .filter(|infrastructure_host| !infrastructure_host.eq_ignore_ascii_case(cluster_host))
    {
        let message = format!(
            "the Cluster's endpoint is {cluster_host}, and that of {} is {infrastructure_host}",
            other.document.display_name()
        );
        let finding = Finding::warning(ENDPOINT_MISMATCH, message).related(
            other.locate(HOST_PATH),
            "the infrastructure cluster's endpoint",
        );
        context.report(
            HOST_PATH,
            finding.help("the Cluster's endpoint takes precedence; remove spec.controlPlaneEndpoint unless it forwards to the other endpoint"),
        );
    }
}

struct NetworkRange {
    purpose: &'static str,
    net: IpNet,
    path: FieldPath,
}

impl std::fmt::Display for NetworkRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "the {} range {}",
            self.purpose.trim_end_matches('s'),
            self.net
        )
    }
}

fn parse_ranges(
    context: &mut ValidationContext,
    purpose: &'static str,
    ranges: &NetworkRanges,
) -> Vec<NetworkRange> {
    let list_path = FieldPath::from("spec.clusterNetwork")
        .key(purpose)
        .key("cidrBlocks");
    let parse_range = |(index, text): (usize, &String)| {
        let (path, net) = (list_path.index(index), text.parse::<IpNet>().ok());
        if net.is_none() {
            context.report_invalid(
                &path,
                format!("{text:?} is not a CIDR range"),
                "use CIDR notation, such as 10.244.0.0/16",
            );
        }
        Some(NetworkRange {
            purpose,
            net: net?,
            path,
        })
    };
    ranges
        .cidr_blocks
        .iter()
        .enumerate()
        .filter_map(parse_range)
        .collect()
}

/// Reports each of `ranges` that contains the endpoint of `object`, and so overlaps the node
/// network.
fn check_endpoint_is_outside(
    context: &mut ValidationContext,
    object: &Object,
    ranges: &[&NetworkRange],
) {
    let Some(address) = object
        .get_str(HOST_PATH)
        .and_then(|host| host.parse::<IpAddr>().ok())
    else {
        return;
    };
    for range in ranges.iter().filter(|range| range.net.contains(&address)) {
        let finding = Finding::error(
            RANGE_OVERLAP,
            format!("{range} contains the endpoint {address}"),
        );
        let finding = finding.related(object.locate(HOST_PATH), "the endpoint");
        context.report(
            &range.path,
            finding.help("choose a range that does not overlap the node network"),
        );
    }
}

pub(super) fn check_endpoint(context: &mut ValidationContext) {
    let subject = context.subject;
    for path in [HOST_PATH, "spec.template.spec.controlPlaneEndpoint.host"] {
        if let Some(host) = subject
            .get_str(path)
            .filter(|_| subject.document.group().ends_with(group::CORE))
        {
            check_host(context, path, host, host.parse::<Host>().err());
        }
    }
}
