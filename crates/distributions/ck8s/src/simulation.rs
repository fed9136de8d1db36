//! Simulates the k8s snap and k8sd on a simulated instance.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_etcd::Member;
use capyard_findings::Failure;
use capyard_runtime::Registry;
use capyard_simulation::{
    BootstrapInfo, BootstrapSimulator, Instance, InstanceState, NodeRole, SimulationState,
    Simulator, Store,
};
use futures::future::BoxFuture;
use http::Request;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::client::{K8sdClient, K8sdTransport, MEMBER_LIST_TOKEN_NAME};

/// Registers the controllers with the simulator as their k8sd transport.
pub fn register(registry: &mut Registry, model: &Simulator) {
    crate::controllers::register(registry, Arc::new(model.clone()));
}

/// Simulates how the k8s snap bootstraps an instance.
pub struct Ck8sBootstrapSimulator;

impl BootstrapSimulator for Ck8sBootstrapSimulator {
    fn parse_bootstrap_data(&self, data: &[u8]) -> BootstrapInfo {
        let text = String::from_utf8_lossy(data);
        let role = match (
            text.contains("/bootstrap.sh"),
            text.contains("/wait-apiserver-ready.sh"),
        ) {
            (true, _) => NodeRole::Init,
            (false, true) => NodeRole::ControlPlane,
            (false, false) => NodeRole::Worker,
        };
        let token = text.split_once("until-").and_then(|(_, rest)| {
            rest.split(|character: char| !character.is_ascii_digit())
                .next()
        });
        BootstrapInfo {
            role,
            has_etcd: role != NodeRole::Worker,
            token: token.unwrap_or_default().into(),
        }
    }

    /// A simulated worker token contains its expiry time, in Unix seconds.
    fn can_join(&self, instance: &Instance, _: &Store, now: Timestamp) -> bool {
        instance
            .bootstrap
            .token
            .parse()
            .ok()
            .is_none_or(|expires_at: i64| now.as_second() < expires_at)
    }

    fn build_cluster_objects(&self, _: &Instance) -> Vec<Value> {
        vec![
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "namespace": "kube-system", "name": "k8sd-config" } }),
        ]
    }

    fn build_static_pods(&self, _: &Instance) -> Vec<Value> {
        Vec::new()
    }
}

impl K8sdTransport for Simulator {
    fn send<'a>(
        &'a self,
        client: &'a K8sdClient,
        request: Request<Vec<u8>>,
    ) -> BoxFuture<'a, Result<(u16, Vec<u8>), Failure>> {
        Box::pin(async move {
            let endpoint = request.uri().path().rsplit('/').next().unwrap_or_default();
            let body = serde_json::from_slice(request.body()).unwrap_or_default();
            let is_mutation = ["remove-node", "refresh", "run"].contains(&endpoint);
            let respond = |state: &mut SimulationState| {
                Ok(
                    match find_inconsistency(state, &client.node, endpoint, &body) {
                        Some(error) => (500, json!({ "error": error })),
                        None => (
                            200,
                            json!({ "metadata": handle_request(state, &client.node, endpoint, &body)? }),
                        ),
                    },
                )
            };
            let (status, response) = self.simulate_call(is_mutation, respond).await?;
            Ok((status, response.to_string().into()))
        })
    }
}

/// Returns microcluster's error if a machine failed during its join, and so is in dqlite but not in
/// the truststore. microcluster then rejects control-plane token requests, and removals without
/// `force`.
fn find_inconsistency(
    state: &SimulationState,
    node: &str,
    endpoint: &str,
    body: &Value,
) -> Option<String> {
    let is_checked = endpoint == "generate-join-token" && body["worker"] != true
        || endpoint == "remove-node" && body["force"] != true;
    let members = &state
        .workload_clusters
        .get(
            &state
                .get_instance(node)
                .filter(|_| is_checked)?
                .endpoint_host,
        )?
        .members;
    members
        .iter()
        .find(|member| is_partially_joined(state, member))?;
    let all_addresses = list_addresses(members.iter()).join(" ");
    let trusted_addresses = list_addresses(
        members
            .iter()
            .filter(|member| !is_partially_joined(state, member)),
    )
    .join(" ");
    Some(format!(
        "failed to create token: Microcluster node membership is inconsistent across core_cluster_members ([{all_addresses}]), \
         truststore ([{trusted_addresses}]) and dqlite ([{all_addresses}])"
    ))
}

fn is_partially_joined(state: &SimulationState, member: &Member) -> bool {
    member.is_learner
        && state
            .get_instance(&member.name)
            .is_none_or(|instance| instance.state == InstanceState::Stopped)
}

fn list_addresses<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<String> {
    members
        .flat_map(|member| &member.peer_hosts)
        .map(|host| format!("{host}:2380"))
        .collect()
}

fn handle_request(
    state: &mut SimulationState,
    node: &str,
    endpoint: &str,
    body: &Value,
) -> Result<Value, &'static str> {
    let instance = state.get_instance(node).filter(|instance| {
        matches!(
            instance.state,
            InstanceState::Running | InstanceState::KubeletUnresponsive
        ) && !instance.faults.is_slow()
    });
    let host = instance.ok_or("connection refused")?.endpoint_host.clone();
    let now = state.now().as_second();
    let members = state
        .get_reachable_cluster(&host)
        .ok_or("connection refused")?
        .members
        .clone();
    let compute_deadline = |field: &str, unit: i64| now + body[field].as_i64().unwrap_or(0) / unit;
    Ok(match endpoint {
        "generate-join-token"
            if body["worker"] == true && body["name"] != MEMBER_LIST_TOKEN_NAME =>
        {
            json!({ "token": format!("until-{}", compute_deadline("ttl", 1_000_000_000)) })
        }
        "generate-join-token" => {
            let addresses = list_addresses(
                members
                    .iter()
                    .filter(|member| !is_partially_joined(state, member)),
            );
            json!({ "token": BASE64_STANDARD.encode(json!({ "join_addresses": addresses }).to_string()) })
        }
        "remove-node" => {
            for member in members.iter().filter(|member| body["name"] == member.name) {
                state.remove_member(&host, member.id);
            }
            Value::Null
        }
        "certificates-expiry" => {
            json!({ "expiry-date": Timestamp::from_second(now + 20 * 365 * 86400).ok() })
        }
        "plan" => json!({ "seconds": 1 }),
        "run" => json!({ "expiration-seconds": compute_deadline("expiration-seconds", 1) }),
        // A simulated refresh takes 10 s and fails for revision 0. The change ID is its completion
        // time.
        "refresh" => {
            json!({ "changeId": if body["revision"] == "0" { 0 } else { now + 10 }.to_string() })
        }
        "refresh-status" => match body["changeId"]
            .as_str()
            .and_then(|id| id.parse().ok())
            .unwrap_or(0)
        {
            0 => {
                json!({ "status": "Error", "completed": true, "errorMessage": "no such revision" })
            }
            completes_at if now >= completes_at => json!({ "status": "Done", "completed": true }),
            _ => json!({ "status": "Doing" }),
        },
        _ => Value::Null,
    })
}
