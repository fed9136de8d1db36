//! Plans the load balancer and its services. The machine provider manages its targets.

use std::collections::BTreeSet;

use capyard_api::json::{iter_items, remove_all_nulls};
use capyard_api::names::annotation::OWNER_ID;
use capyard_api::names::label;
use capyard_api::{Cluster, Resource};
use capyard_provider_sdk::codes::PROVIDER_REFUSED;
use capyard_runtime::codes::REFERENCE_MISSING;
use capyard_runtime::{Query, ReconcileContext, ReconcileError};
use serde_json::{Value, json};

use super::adoption::build_adoption;
use super::context::{ClusterPlanner, NextMutation, get_at_most_one_resource};
use crate::api::constraints::CLUSTER_LABEL_PREFIX;
use crate::api::{
    HCloudMachine, HealthCheck, HetznerClusterSpec, LoadBalancerSpec, Protocol, to_wire_name,
};
use crate::client::resources::{LabelledResource, LoadBalancer};
use crate::client::{ListQuery, MutationRequest};
use crate::codes::LOAD_BALANCER_LOST;
use crate::controllers::scope::{ClusterScope, build_owner_conflict};

// A control-plane machine declares with these annotations that it supports a load balancer setting
// which would otherwise make it unreachable.
const PROXY_PROTOCOL_READY_ANNOTATION: &str =
    "capi.syself.com/proxy-protocol-for-controlplane-loadbalancer";
const HTTP_CHECK_READY_ANNOTATION: &str =
    "capi.syself.com/http-health-check-for-controlplane-loadbalancer";

/// Returns the endpoint port of the HetznerCluster or the Cluster, or else the API servers' port.
pub(super) fn get_listen_port(spec: &HetznerClusterSpec, cluster: &Cluster) -> i32 {
    let configured_ports = [
        spec.control_plane_endpoint.port,
        cluster.spec.control_plane_endpoint.port,
    ];
    configured_ports
        .into_iter()
        .find(|port| *port != 0)
        .unwrap_or(spec.control_plane_load_balancer.port)
}

impl ClusterPlanner<'_> {
    /// Plans the creation, adoption or next update of the load balancer.
    pub(super) fn plan_load_balancer(
        &self,
        cluster: &Cluster,
        listen_port: i32,
        cx: &mut ReconcileContext,
    ) -> NextMutation {
        let scope = self.scope;
        let spec = &scope.hetzner_cluster.spec.control_plane_load_balancer;
        if !spec.enabled {
            return Ok(None);
        }
        let mut services = build_services(spec, listen_port);
        let network_id = self
            .owned
            .networks
            .first()
            .map(|network| network.metadata.id);
        let Some(load_balancer) = get_at_most_one_resource(&self.owned.load_balancers)? else {
            if let Some(name) = &spec.name {
                return self.plan_adoption_by_name(name, cx);
            }
            // The name is derived from the owner ID, so the API rejects a duplicate request.
            let name =
                format_name_prefix(scope) + &String::from_iter(self.owner_id.chars().take(5));
            let mut body = json!({
                "name": name,
                "load_balancer_type": spec.kind,
                "location": spec.region,
                "algorithm": { "type": spec.algorithm },
                "network": network_id,
                "public_interface": true,
                "services": services,
            });
            remove_all_nulls(&mut body);
            return self.plan_creation::<LoadBalancer>(body);
        };

        if network_id.is_some_and(|id| {
            load_balancer
                .private_net
                .iter()
                .any(|interface| interface.network != id)
        }) {
            let cause = format!(
                "{} is in another network, and can be in only one",
                load_balancer.display_name()
            );
            return Err(ReconcileError::blocked(
                PROVIDER_REFUSED,
                cause,
                "detach the load balancer from that network in the Hetzner Console",
            ));
        }
        if let Some(current) = find_service_on_same_port(load_balancer, &services[0]) {
            services[0]["health_check"] = build_health_check(spec, &current["health_check"]);
            defer_unsupported_changes(&mut services[0], current, cluster, cx)?;
        }
        Ok(
            build_update_request(spec, load_balancer, network_id, &services)
                .map(|request| scope.build_mutation::<LoadBalancer>(request)),
        )
    }

    /// Fails if the load balancer that provided the endpoint was deleted. A new one would not have
    /// the address that the machines and the certificates use.
    pub(super) fn check_load_balancer_exists(&self) -> Result<(), ReconcileError> {
        let object = &self.scope.hetzner_cluster;
        let host = &object.spec.control_plane_endpoint.host;
        let was_endpoint = object
            .status
            .control_plane_load_balancer
            .as_ref()
            .is_some_and(|status| status.ipv4 == *host);
        if was_endpoint && !host.is_empty() && self.owned.load_balancers.is_empty() {
            self.owned.check_no_conflict()?;
            let cause = format!(
                "the cluster's load balancer, which had the endpoint address {host}, no longer exists"
            );
            let fix =
                "create the cluster again; `capyard explain load-balancer-lost` has the details";
            return Err(ReconcileError::blocked(LOAD_BALANCER_LOST, cause, fix));
        }
        Ok(())
    }

    fn plan_adoption_by_name(&self, name: &str, cx: &mut ReconcileContext) -> NextMutation {
        self.owned.check_no_conflict()?;
        let query = ListQuery::<LoadBalancer>::by_name(&self.scope.client, name);
        let query_key = query.query_key();
        match cx.run_query(query)??.first() {
            None => {
                let fix = "create the load balancer, or remove controlPlaneLoadBalancer.name so that capyard creates one";
                Err(ReconcileError::blocked(
                    REFERENCE_MISSING,
                    format!("the project has no load balancer {name}"),
                    fix,
                ))
            }
            Some(load_balancer)
                if load_balancer
                    .metadata
                    .labels
                    .keys()
                    .any(|key| key.starts_with(CLUSTER_LABEL_PREFIX)) =>
            {
                Err(build_owner_conflict(load_balancer, self.owner_id))
            }
            Some(load_balancer) => {
                let mut mutation = build_adoption(self.scope, load_balancer, self.owner_id);
                mutation.invalidated_keys.push(query_key);
                Ok(Some(mutation))
            }
        }
    }
}

/// The prefix of a generated load balancer name. Upstream truncates it to leave room for a
/// five-character suffix.
fn format_name_prefix(scope: &ClusterScope) -> String {
    format!("{}-kube-apiserver-", scope.hetzner_cluster.name())
        .chars()
        .take(58)
        .collect()
}

/// Deletes a load balancer that capyard or upstream created. One that is protected or was adopted
/// by name only has the cluster's labels removed, even if the spec no longer names it.
pub(super) fn build_removal_request(
    scope: &ClusterScope,
    load_balancer: &LoadBalancer,
) -> MutationRequest {
    let is_adopted = scope
        .hetzner_cluster
        .spec
        .control_plane_load_balancer
        .name
        .is_some()
        || !load_balancer
            .metadata
            .name
            .starts_with(&format_name_prefix(scope));
    if !is_adopted && !load_balancer.protection.delete {
        return MutationRequest::delete(load_balancer);
    }
    let mut labels = load_balancer.metadata.labels.clone();
    labels.retain(|key, _| key != OWNER_ID && *key != scope.get_cluster_label());
    MutationRequest::update(load_balancer, json!({ "labels": labels }))
}

/// Builds the desired services. The first is the API server's.
fn build_services(spec: &LoadBalancerSpec, listen_port: i32) -> Vec<Value> {
    let mut api_server_service = build_service(Protocol::Tcp, listen_port, spec.port);
    let default_check = json!({ "protocol": "tcp", "port": spec.port, "interval": 15, "timeout": 10, "retries": 3 });
    api_server_service["health_check"] = build_health_check(spec, &default_check);
    api_server_service["proxyprotocol"] = spec.enable_proxy_protocol.into();
    let extra_services = spec.extra_services.iter().map(|service| {
        build_service(
            service.protocol,
            service.listen_port,
            service.destination_port,
        )
    });
    [api_server_service]
        .into_iter()
        .chain(extra_services)
        .collect()
}

fn build_service(protocol: Protocol, listen_port: i32, destination_port: i32) -> Value {
    json!({
        "protocol": protocol,
        "listen_port": listen_port,
        "destination_port": destination_port,
        "proxyprotocol": false,
    })
}

/// Overlays `base` with the fields that `spec.healthCheck` sets. `base` is the existing check, or
/// the defaults for a new service.
fn build_health_check(spec: &LoadBalancerSpec, base: &Value) -> Value {
    let mut fields = base.as_object().cloned().unwrap_or_default();
    if let Some(check) = &spec.health_check {
        let http =
            (check.protocol != Protocol::Tcp).then(|| build_http_check(check, &base["http"]));
        fields.insert(
            "protocol".into(),
            if http.is_some() { "http" } else { "tcp" }.into(),
        );
        fields.insert("port".into(), check.port.unwrap_or(spec.port).into());
        fields.insert("http".into(), http.into());
        let timings = [
            ("interval", check.interval_seconds),
            ("timeout", check.timeout_seconds),
            ("retries", check.retries),
        ];
        fields.extend(
            timings
                .into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?.into()))),
        );
    }
    fields.retain(|_, value| !value.is_null());
    fields.into()
}

fn build_http_check(check: &HealthCheck, base: &Value) -> Value {
    // The order of status codes is not significant.
    let expected_codes = BTreeSet::from_iter(check.status_codes.iter().map(String::as_str));
    let base_codes =
        BTreeSet::from_iter(iter_items(&base["status_codes"]).filter_map(Value::as_str));
    let keeps_base_codes = expected_codes.is_empty() || expected_codes == base_codes;
    let mut http = json!({
        "path": check.path.as_deref().or(base["path"].as_str()).unwrap_or("/"),
        "response": check.response.as_deref().or(base["response"].as_str()),
        "status_codes": if keeps_base_codes { base["status_codes"].clone() } else { json!(check.status_codes) },
        "tls": check.protocol == Protocol::Https,
    });
    remove_all_nulls(&mut http);
    // The API requires `domain` even when it is null.
    http["domain"] = json!(check.domain.as_deref().or(base["domain"].as_str()));
    http
}

/// Resets the PROXY protocol and the HTTP health check in `desired` to their `current` values until
/// every control-plane machine has the annotation that declares support for them.
fn defer_unsupported_changes(
    desired: &mut Value,
    current: &Value,
    cluster: &Cluster,
    cx: &mut ReconcileContext,
) -> Result<(), ReconcileError> {
    let is_http = |service: &Value| service["health_check"]["protocol"] == "http";
    let changes = [
        (
            "proxyprotocol",
            desired["proxyprotocol"] == true && current["proxyprotocol"] != true,
            PROXY_PROTOCOL_READY_ANNOTATION,
        ),
        (
            "health_check",
            is_http(desired) && !is_http(current),
            HTTP_CHECK_READY_ANNOTATION,
        ),
    ];
    for (field, _, annotation) in changes.into_iter().filter(|(_, is_new, _)| *is_new) {
        let machines = cx.list_by_cluster::<HCloudMachine>(cluster)?;
        let mut control_plane_machines = machines
            .iter()
            .filter(|machine| machine.metadata.label(label::CONTROL_PLANE).is_some());
        if control_plane_machines.any(|machine| {
            machine
                .metadata
                .annotation(annotation)
                .is_none_or(|value| value == "false")
        }) {
            desired[field] = current[field].clone();
        }
    }
    Ok(())
}

fn find_service_on_same_port<'a>(
    load_balancer: &'a LoadBalancer,
    desired: &Value,
) -> Option<&'a Value> {
    load_balancer
        .services
        .iter()
        .find(|service| service["listen_port"] == desired["listen_port"])
}

/// Builds the request that corrects the first difference between `load_balancer` and the spec.
fn build_update_request(
    spec: &LoadBalancerSpec,
    load_balancer: &LoadBalancer,
    network_id: Option<i64>,
    services: &[Value],
) -> Option<MutationRequest> {
    let build_action =
        |action, body| Some(MutationRequest::start_action(load_balancer, action, body));
    let is_desired = |current: &Value| {
        services
            .iter()
            .any(|desired| desired["listen_port"] == current["listen_port"])
    };

    if let Some(network_id) = network_id
        && load_balancer
            .private_net
            .iter()
            .all(|interface| interface.network != network_id)
    {
        return build_action("attach_to_network", json!({ "network": network_id }));
    }
    if load_balancer.load_balancer_type.name != to_wire_name(spec.kind) {
        return build_action("change_type", json!({ "load_balancer_type": spec.kind }));
    }
    if load_balancer.algorithm["type"] != to_wire_name(spec.algorithm) {
        return build_action("change_algorithm", json!({ "type": spec.algorithm }));
    }
    if let Some(name) = spec
        .name
        .as_ref()
        .filter(|name| **name != load_balancer.metadata.name)
    {
        return Some(MutationRequest::update(
            load_balancer,
            json!({ "name": name }),
        ));
    }
    // Delete services before adding any, because each load balancer type limits their number.
    if let Some(obsolete_service) = load_balancer
        .services
        .iter()
        .find(|current| !is_desired(current))
    {
        return build_action(
            "delete_service",
            json!({ "listen_port": obsolete_service["listen_port"] }),
        );
    }
    services.iter().find_map(
        |desired| match find_service_on_same_port(load_balancer, desired) {
            None => build_action("add_service", desired.clone()),
            Some(current) if !is_json_subset(desired, current) => {
                build_action("update_service", desired.clone())
            }
            Some(_) => None,
        },
    )
}

/// Whether `superset` has every field of `subset`. A null in `subset` also matches an empty string.
fn is_json_subset(subset: &Value, superset: &Value) -> bool {
    match subset {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, field)| is_json_subset(field, &superset[name])),
        Value::Null => superset.is_null() || superset == "",
        _ => subset == superset,
    }
}
