//! The defaults and validation rules of HetznerCluster and HetznerClusterTemplate.

use capyard_api::json::iter_items;
use capyard_api::{FieldPath, Resource};
use capyard_controller_util::codes::RANGE_OVERLAP;
use capyard_findings::Finding;
use capyard_manifest::ValidationContext;
use capyard_manifest::codes::{INVALID_VALUE, MISSING_FIELD};
use ipnet::{IpNet, Ipv4Net};

use super::common::{ROBOT_UNSUPPORTED_MESSAGE, check_ssh_keys, check_template_unchanged};
use crate::api::constraints::{InvalidName, validate_cluster_name};
use crate::api::{
    HetznerCluster, HetznerClusterSpec, HetznerClusterTemplate, HetznerSecretRef, Protocol,
    to_wire_name,
};

/// Makes the endpoint and the regions optional, for an externally hosted control plane.
const ALLOW_EMPTY_ENDPOINT_ANNOTATION: &str = "capi.syself.com/allow-empty-control-plane-address";

/// Keeps the host and port that the controller has set when a manifest with empty ones is
/// reapplied.
pub(super) fn preserve_endpoint(object: &mut HetznerCluster, previous: Option<&HetznerCluster>) {
    let Some(previous) = previous else { return };
    let previous_endpoint = &previous.spec.control_plane_endpoint;
    let endpoint = &mut object.spec.control_plane_endpoint;
    if endpoint.host.is_empty() {
        endpoint.host.clone_from(&previous_endpoint.host);
    }
    if endpoint.port == 0 {
        endpoint.port = previous_endpoint.port;
    }
}

pub(super) fn validate_cluster(object: &HetznerCluster, context: &mut ValidationContext) {
    let spec = &object.spec;
    let load_balancer = &spec.control_plane_load_balancer;
    if let Err(InvalidName { cause, fix }) = validate_cluster_name(object.name()) {
        context.report(
            "metadata.name",
            Finding::error(INVALID_VALUE, cause).help(fix),
        );
    }
    let mut report_missing_reference = |path: &str, message: &str, help: &str| {
        context.report(path, Finding::refusal(MISSING_FIELD, message).help(help))
    };
    if object.metadata.annotation(ALLOW_EMPTY_ENDPOINT_ANNOTATION) != Some("true") {
        if spec.control_plane_regions.is_empty() {
            report_missing_reference(
                "spec.controlPlaneRegions",
                "spec.controlPlaneRegions is empty",
                "add a region, such as nbg1",
            );
        }
        if !load_balancer.enabled && !spec.control_plane_endpoint.is_set() {
            let help = "enable the load balancer and set its region, or set the host and port of spec.controlPlaneEndpoint";
            report_missing_reference(
                "spec.controlPlaneLoadBalancer.enabled",
                "the load balancer is disabled, so the API server has no endpoint",
                help,
            );
        }
    }
    if load_balancer.enabled && load_balancer.region.is_none() {
        report_missing_reference(
            "spec.controlPlaneLoadBalancer.region",
            "the load balancer has no region",
            "set controlPlaneLoadBalancer.region",
        );
    }
    match &spec.hetzner_secret_ref {
        HetznerSecretRef { key, .. }
            if key.hcloud_token.is_empty()
                && (key.hetzner_robot_user.is_empty() || key.hetzner_robot_password.is_empty()) =>
        {
            let help = "set hcloudToken to the Secret key that contains a Cloud API token";
            context.report_invalid(
                "spec.hetznerSecretRef.key",
                "neither hcloudToken nor the Robot credential keys are set",
                help,
            );
        }
        reference if reference.key.hcloud_token.is_empty() => {
            let help = "set hcloudToken to the Secret key that contains a Cloud API token";
            context.report_unsupported(
                "spec.hetznerSecretRef.key",
                ROBOT_UNSUPPORTED_MESSAGE,
                help,
            );
        }
        reference => context.require_secret_key(
            "spec.hetznerSecretRef.name",
            &reference.name,
            &reference.key.hcloud_token,
        ),
    }
    check_ignored_fields(context, &"spec".into());
    check_zones(context, spec);
    check_network(context, spec);
    check_services(context, spec);

    for field in [
        "hcloudNetwork",
        "controlPlaneLoadBalancer.enabled",
        "controlPlaneLoadBalancer.port",
        "controlPlaneLoadBalancer.region",
    ] {
        // Upstream's webhook expands an absent section to a disabled one with defaults, so the two
        // count as equal.
        let section = FieldPath::from("spec").key(field.split('.').next().unwrap_or(field));
        let versions = || [context.subject].into_iter().chain(context.previous());
        let is_disabled = versions().all(|object| object.get(section.key("enabled")) != true);
        if !(is_disabled && versions().any(|object| object.get(&section).is_null())) {
            context.check_immutable(
                FieldPath::from("spec").join(field),
                "restore the previous value, or create a new cluster",
            );
        }
    }
    const PROXY_PROTOCOL_PATH: &str = "spec.controlPlaneLoadBalancer.enableProxyProtocol";
    if context
        .previous()
        .is_some_and(|previous| previous.get(PROXY_PROTOCOL_PATH) == true)
    {
        context.check_immutable(
            PROXY_PROTOCOL_PATH,
            "keep enableProxyProtocol set to true: the API servers expect the PROXY protocol",
        );
    }
}

pub(super) fn validate_cluster_template(
    _: &HetznerClusterTemplate,
    context: &mut ValidationContext,
) {
    context.check_labels("spec.template.metadata");
    check_template_unchanged(context);
    check_ignored_fields(context, &"spec.template.spec".into());
}

fn check_ignored_fields(context: &mut ValidationContext, base_path: &FieldPath) {
    for (field, help) in [
        (
            "sshKeys.robotRescueSecretRef",
            "remove sshKeys.robotRescueSecretRef: Cloud servers do not use the Robot rescue system",
        ),
        (
            "controlPlaneLoadBalancer.targetAddressFamily",
            "remove targetAddressFamily: Cloud servers are added as targets by ID",
        ),
    ] {
        context.warn_if_ignored(
            base_path.join(field),
            "this field applies only to dedicated (Robot) servers",
            help,
        );
    }
    check_ssh_keys(context, &base_path.join("sshKeys.hcloud"));
}

/// Checks that all regions are in one network zone: a network and a load balancer can connect only
/// to servers in their own zone.
fn check_zones(context: &mut ValidationContext, spec: &HetznerClusterSpec) {
    const REGIONS_PATH: &str = "spec.controlPlaneRegions";
    const LOAD_BALANCER_REGION_PATH: &str = "spec.controlPlaneLoadBalancer.region";
    let network = &spec.hcloud_network;
    let load_balancer = &spec.control_plane_load_balancer;
    // With a network, upstream's webhook compares the zones only on an update.
    let rejects_regions = !network.enabled
        || context.previous().is_some_and(|previous| {
            previous.get(REGIONS_PATH) != context.subject.get(REGIONS_PATH)
        });
    let (zone, source_path, source_name) = match spec.control_plane_regions.first() {
        _ if network.enabled => (
            network.network_zone,
            "spec.hcloudNetwork.networkZone",
            "the network",
        ),
        Some(first) => (
            first.zone(),
            "spec.controlPlaneRegions[0]",
            "the first region",
        ),
        None => return,
    };
    let regions = spec
        .control_plane_regions
        .iter()
        .enumerate()
        .map(|(index, region)| (FieldPath::from(REGIONS_PATH).index(index), *region));
    let regions = regions.chain(
        load_balancer
            .region
            .filter(|_| load_balancer.enabled)
            .map(|region| (LOAD_BALANCER_REGION_PATH.into(), region)),
    );
    for (path, region) in regions.filter(|(_, region)| region.zone() != zone) {
        let message = format!(
            "{} is in the zone {}, and {source_name} is in {}",
            to_wire_name(region),
            to_wire_name(region.zone()),
            to_wire_name(zone)
        );
        let mut finding = Finding::error(INVALID_VALUE, message)
            .related(context.subject.locate(source_path), source_name);
        finding.is_refused = rejects_regions && path != FieldPath::from(LOAD_BALANCER_REGION_PATH);
        context.report(
            path,
            finding.help("keep the regions, the load balancer and the network in one zone"),
        );
    }
}

fn check_network(
    context: &mut ValidationContext,
    HetznerClusterSpec {
        hcloud_network: spec,
        ..
    }: &HetznerClusterSpec,
) {
    const SUBNET_PATH: &str = "spec.hcloudNetwork.subnetCidrBlock";
    if !spec.enabled {
        return;
    }
    let mut parse_range = |path: &str, text: &str, max_prefix_length| {
        let is_valid = |range: &Ipv4Net| {
            range.addr().is_private()
                && range.broadcast().is_private()
                && range.prefix_len() <= max_prefix_length
                && *range == range.trunc()
        };
        let range = text.parse().ok().filter(is_valid);
        if range.is_none() {
            let finding = Finding::error(
                INVALID_VALUE,
                format!("{text:?} is not a private IPv4 range of /{max_prefix_length} or larger"),
            );
            context.report(
                path,
                finding.help("use a range such as 10.0.0.0/16, with a subnet such as 10.0.0.0/24"),
            );
        }
        range
    };
    let (Some(network_range), Some(subnet)) = (
        parse_range("spec.hcloudNetwork.cidrBlock", &spec.cidr_block, 24),
        parse_range(SUBNET_PATH, &spec.subnet_cidr_block, 30),
    ) else {
        return;
    };
    if !network_range.contains(&subnet) {
        context.report(
            SUBNET_PATH,
            Finding::error(
                INVALID_VALUE,
                format!("the subnet {subnet} is not in the network {network_range}"),
            )
            .help("set subnetCidrBlock to a range within cidrBlock"),
        );
    }

    let Some(cluster) = context
        .objects
        .find_referring_cluster(&context.subject.document.key())
    else {
        return;
    };
    for path in ["pods", "services"].map(|purpose| {
        FieldPath::from("spec.clusterNetwork")
            .key(purpose)
            .key("cidrBlocks")
    }) {
        let ranges = iter_items(cluster.get(&path))
            .filter_map(|range| range.as_str()?.parse::<IpNet>().ok());
        for cluster_range in ranges
            .filter(|range| range.contains(&IpNet::V4(subnet)) || IpNet::V4(subnet).contains(range))
        {
            let finding = Finding::error(
                RANGE_OVERLAP,
                format!("the servers' subnet {subnet} overlaps the cluster's {cluster_range}"),
            );
            context.report(
                SUBNET_PATH,
                finding
                    .related(cluster.locate(&path), "the cluster's range")
                    .help("choose ranges that do not overlap"),
            );
        }
    }
}

fn check_services(context: &mut ValidationContext, spec: &HetznerClusterSpec) {
    let base_path = FieldPath::from("spec.controlPlaneLoadBalancer");
    let load_balancer = &spec.control_plane_load_balancer;
    if load_balancer
        .health_check
        .as_ref()
        .is_some_and(|check| check.protocol == Protocol::Tcp)
    {
        for path in ["domain", "path", "response", "statusCodes"]
            .map(|field| base_path.key("healthCheck").key(field))
        {
            if !context.subject.get(&path).is_null() {
                context.report_invalid(
                    path,
                    "a TCP health check sends no request",
                    "remove this field, or set healthCheck.protocol to https",
                );
            }
        }
    }
    let mut used_ports = vec![if spec.control_plane_endpoint.port == 0 {
        load_balancer.port
    } else {
        spec.control_plane_endpoint.port
    }];
    for (index, service) in load_balancer.extra_services.iter().enumerate() {
        if used_ports.contains(&service.listen_port)
            || service.listen_port == 0
            || service.destination_port == 0
        {
            let finding = Finding::error(
                INVALID_VALUE,
                "each service needs a unique listenPort and a destinationPort",
            );
            let help = "set both ports, with a listenPort that neither the API server nor another service uses";
            context.report(
                base_path.key("extraServices").index(index),
                finding.help(help),
            );
        }
        used_ports.push(service.listen_port);
    }
}
