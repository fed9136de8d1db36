//! Discovers the API server's addresses without calling the cloud provider.

use std::collections::BTreeSet;

use capyard_api::Resource;
use capyard_findings::codes::NO_USABLE_ADDRESS;
use capyard_manifest::codes::INVALID_VALUE;
use capyard_pki::Host;
use capyard_runtime::{ReconcileContext, ReconcileError};
use ipnet::IpNet;

use crate::api::SystemEndpoint;
use crate::api::external_types::{Cluster, EndpointSlice};

/// An annotation on the kOps Cluster: a comma-separated list of IP addresses or DNS names.
const API_ADDRESSES_ANNOTATION: &str = "capyard.io/api-addresses";
const API_ADDRESSES_FIX: &str = "list the addresses of the API server's load balancers in the annotation capyard.io/api-addresses";

/// Returns a kops-controller and a kube-apiserver endpoint for each API server address.
pub(crate) fn build_system_endpoints(
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<Vec<SystemEndpoint>, ReconcileError> {
    let hosts = match cluster.metadata.annotation(API_ADDRESSES_ANNOTATION) {
        Some(list) => parse_annotated_hosts(list)?,
        None => list_published_hosts(cx)?,
    };
    let is_internal = |host: &Host| match host {
        Host::Address(address) => {
            address.is_internal()
                || parse_subnets(cluster).any(|subnet| subnet.contains(&address.ip()))
        }
        Host::Name(_) => false,
    };
    let build_endpoints = |service: &'static str| {
        hosts.iter().map(move |host| SystemEndpoint {
            service: service.into(),
            endpoint: host.to_string(),
            scope: if is_internal(host) {
                "internal"
            } else {
                "external"
            }
            .into(),
        })
    };
    Ok(["kops-controller", "kube-apiserver"]
        .into_iter()
        .flat_map(build_endpoints)
        .collect())
}

fn parse_annotated_hosts(list: &str) -> Result<Vec<Host>, ReconcileError> {
    let parse_host = |text: &str| {
        text.trim().parse().map_err(|error| {
            ReconcileError::blocked(
                INVALID_VALUE,
                format!("in {API_ADDRESSES_ANNOTATION}: {error}"),
                API_ADDRESSES_FIX,
            )
        })
    };
    list.split(',').map(parse_host).collect()
}

/// Lists the addresses that the API servers publish in the EndpointSlice `default/kubernetes`.
fn list_published_hosts(cx: &mut ReconcileContext) -> Result<Vec<Host>, ReconcileError> {
    let slice = cx.get::<EndpointSlice>("default", "kubernetes")?;
    let endpoints = slice
        .iter()
        .flat_map(|slice| slice.endpoints.iter().flatten());
    let sorted_addresses = BTreeSet::from_iter(endpoints.flat_map(|endpoint| &endpoint.addresses));
    let hosts: Vec<Host> = sorted_addresses
        .into_iter()
        .filter_map(|address| address.parse().ok())
        .collect();
    if hosts.is_empty() {
        return Err(ReconcileError::blocked(
            NO_USABLE_ADDRESS,
            "the Service default/kubernetes has no endpoint",
            API_ADDRESSES_FIX,
        ));
    }
    Ok(hosts)
}

fn parse_subnets(cluster: &Cluster) -> impl Iterator<Item = IpNet> {
    cluster
        .spec
        .subnets
        .iter()
        .filter_map(|subnet| subnet.cidr.parse().ok())
}

/// Returns the API server addresses that a worker uses instead of DNS. The list is empty unless
/// `spec.topology.dns.type` is `None`.
pub(crate) fn get_worker_api_addresses(
    cluster: &Cluster,
    endpoints: &[SystemEndpoint],
) -> Result<Vec<Host>, ReconcileError> {
    if cluster.spec.topology.dns.kind != "None" {
        return Ok(Vec::new());
    }
    // Require the annotation: a worker stores these addresses permanently, and the published
    // addresses change whenever a control-plane machine is replaced.
    if cluster
        .metadata
        .annotation(API_ADDRESSES_ANNOTATION)
        .is_none()
    {
        let cause = format!(
            "{} has no DNS, so its workers need a stable API server address",
            cluster.name()
        );
        return Err(ReconcileError::blocked(
            NO_USABLE_ADDRESS,
            cause,
            API_ADDRESSES_FIX,
        ));
    }
    // kOps fills in the subnet CIDRs in a copy of the spec, so the user's spec may have none.
    let is_in_subnet = |host: &Host| match host {
        Host::Address(address) => {
            parse_subnets(cluster).next().is_none()
                || parse_subnets(cluster).any(|subnet| subnet.contains(&address.ip()))
        }
        Host::Name(_) => false,
    };
    let internal_endpoints = endpoints
        .iter()
        .filter(|endpoint| endpoint.service == "kube-apiserver" && endpoint.scope == "internal");
    let hosts: Vec<Host> = internal_endpoints
        .filter_map(|endpoint| endpoint.endpoint.parse().ok())
        .filter(is_in_subnet)
        .collect();
    if hosts.is_empty() {
        let cause = format!(
            "{} has no DNS, and no API server address is in spec.subnets",
            cluster.name()
        );
        return Err(ReconcileError::blocked(
            NO_USABLE_ADDRESS,
            cause,
            API_ADDRESSES_FIX,
        ));
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn get_addresses(
        dns_type: &str,
        annotations: serde_json::Value,
    ) -> Result<Vec<String>, ReconcileError> {
        let endpoints = ["10.0.16.2", "10.9.0.1"].map(|address| SystemEndpoint {
            service: "kube-apiserver".into(),
            endpoint: address.into(),
            scope: "internal".into(),
        });
        let spec = json!({ "topology": { "dns": { "type": dns_type } }, "subnets": [{ "cidr": "10.0.16.0/20" }] });
        let cluster = serde_json::from_value(
            json!({ "metadata": { "annotations": annotations }, "spec": spec }),
        )
        .unwrap();
        Ok(get_worker_api_addresses(&cluster, &endpoints)?
            .iter()
            .map(Host::to_string)
            .collect())
    }

    #[test]
    fn returns_no_addresses_when_cluster_has_dns() {
        assert!(get_addresses("Public", json!({})).unwrap().is_empty());
    }

    #[test]
    fn requires_annotation_when_cluster_has_no_dns() {
        assert!(get_addresses("None", json!({})).is_err());
    }

    #[test]
    fn returns_only_addresses_in_cluster_subnets() {
        let annotations = json!({ API_ADDRESSES_ANNOTATION: "10.0.16.2" });
        assert_eq!(get_addresses("None", annotations).unwrap(), ["10.0.16.2"]);
    }
}
