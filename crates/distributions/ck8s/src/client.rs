//! The client of k8sd, the snap's daemon on each Node.
//!
//! k8sd's certificate is not signed by a known CA, so requests go through the node proxy of the
//! workload cluster's API server. Unlike upstream's proxy pods, this needs no pod network and no
//! container image.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::{Machine, Resource};
use capyard_findings::{Failure, redact_secrets};
use capyard_kube_client::KubeClient;
use capyard_runtime::{ReconcileContext, ReconcileError};
use futures::future::BoxFuture;
use http::{Method, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::api::{CK8sConfig, CK8sConfigSpec};
use crate::codes::K8SD_REFUSED;

/// The name of the join token that is requested only to read the member addresses.
pub(crate) const MEMBER_LIST_TOKEN_NAME: &str = "capyard-roster";
/// Part of microcluster's error after a machine fails during a join or a removal. The error has no
/// distinct code.
const INCONSISTENT_MEMBERSHIP: &str = "membership is inconsistent";
/// Part of k8sd's error for the removal of a Node that has no etcd member, in releases 1.36 and
/// 1.37. The error has no distinct code. Later builds skip the member and return no error.
const ETCD_MEMBER_MISSING: &str = "no etcd member found with name: ";

/// Returns whether k8sd aborted a Node's removal because the Node has no etcd member.
pub(crate) fn is_etcd_member_missing(failure: &Failure) -> bool {
    failure.cause().contains(ETCD_MEMBER_MISSING)
}

/// The members of the control plane.
pub(crate) struct MemberList {
    pub addresses: Vec<String>,
    /// Whether microcluster's database, truststore and dqlite list the same members.
    pub is_consistent: bool,
}

/// Sends an HTTP request to k8sd on a Node, and returns the status code and body. The simulator has
/// its own implementation.
pub(crate) trait K8sdTransport: Send + Sync + 'static {
    fn send<'a>(
        &'a self,
        client: &'a K8sdClient,
        request: Request<Vec<u8>>,
    ) -> BoxFuture<'a, Result<(u16, Vec<u8>), Failure>>;
}

/// The transport through the API server's node proxy.
pub(crate) struct NodeProxy;

impl K8sdTransport for NodeProxy {
    fn send<'a>(
        &'a self,
        client: &'a K8sdClient,
        request: Request<Vec<u8>>,
    ) -> BoxFuture<'a, Result<(u16, Vec<u8>), Failure>> {
        Box::pin(async {
            Ok(client
                .api
                .proxy_to_node(&client.node, client.port, request)
                .await?)
        })
    }
}

/// The name and value of an authentication header.
#[derive(Clone)]
pub(crate) struct Token(&'static str, String);

impl Token {
    /// Creates a token for cluster-wide calls, which any control-plane Node accepts.
    pub(crate) fn for_cluster(value: String) -> Self {
        Self("capi-auth-token", value)
    }

    /// Creates a token for calls that affect one Node.
    pub(crate) fn for_node(value: String) -> Self {
        Self("node-token", value)
    }
}

pub(crate) fn get_k8sd_port(spec: &CK8sConfigSpec) -> u16 {
    spec.control_plane
        .microcluster_port
        .try_into()
        .ok()
        .filter(|port| *port != 0)
        .unwrap_or(2380)
}

/// A client of the k8sd on one Node.
#[derive(Clone)]
pub(crate) struct K8sdClient {
    pub transport: Arc<dyn K8sdTransport>,
    pub api: KubeClient,
    pub node: String,
    pub port: u16,
    pub token: Token,
}

impl K8sdClient {
    const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

    pub(crate) async fn ping(&self) -> Result<(), Failure> {
        self.send_request(Method::GET, "/", Vec::new(), Duration::from_secs(6))
            .await
            .map(drop)
    }

    /// Posts `body` to `/1.0/<path>` and decodes the response's `metadata`.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        body: Value,
    ) -> Result<T, Failure> {
        let result = self
            .send_request(
                Method::POST,
                &format!("/1.0/{path}"),
                body.to_string().into(),
                Self::REQUEST_TIMEOUT,
            )
            .await?;
        serde_json::from_value(result).map_err(|_| {
            Failure::Transient(format!(
                "cannot decode the response to {path} from k8sd on {}",
                self.node
            ))
        })
    }

    async fn send_request(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        timeout: Duration,
    ) -> Result<Value, Failure> {
        let Self {
            node,
            token: Token(header, token),
            ..
        } = self;
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(*header, token)
            .header("content-type", "application/json")
            .body(body)?;
        let response = tokio::time::timeout(timeout, self.transport.send(self, request)).await;
        let (status, body) = response.map_err(|_| {
            Failure::Transient(format!("the request to k8sd on {node} timed out"))
        })??;
        let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (
            status,
            body["error"]
                .as_str()
                .filter(|message| !message.is_empty())
                .map(redact_secrets),
        ) {
            (200, None) => Ok(body
                .get_mut("metadata")
                .map(Value::take)
                .unwrap_or_default()),
            (400, Some(message)) => Err(Failure::blocked(
                K8SD_REFUSED,
                format!("k8sd on {node} rejected {path}: {message}"),
                "see `capyard explain k8sd-refused`",
            )),
            // A new Node stores its tokens only after it has registered, so 401 is also transient.
            (_, Some(message)) => Err(Failure::Transient(format!(
                "k8sd on {node} returned an error for {path}: {message}"
            ))),
            (_, None) => {
                let detail = body["message"]
                    .as_str()
                    .map_or_else(|| format!("HTTP status {status}"), redact_secrets);
                Err(Failure::Transient(format!(
                    "the API server cannot reach k8sd on {node}: {detail}"
                )))
            }
        }
    }

    /// Creates a join token. A worker token with an empty `name` is valid for any host.
    pub(crate) async fn create_join_token(
        &self,
        name: &str,
        is_worker: bool,
        lifetime: Duration,
    ) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Response {
            token: String,
        }
        let request =
            json!({ "name": name, "worker": is_worker, "ttl": lifetime.as_secs() * 1_000_000_000 });
        Ok(self
            .call::<Response>("x/capi/generate-join-token", request)
            .await?
            .token)
    }

    /// Lists the addresses of the control-plane members. k8sd has no endpoint for this, so they are
    /// decoded from a join token.
    pub(crate) async fn list_members(&self) -> Result<MemberList, Failure> {
        #[derive(Deserialize)]
        struct TokenContents {
            join_addresses: Vec<SocketAddr>,
        }
        let request_token = |is_worker| {
            self.create_join_token(MEMBER_LIST_TOKEN_NAME, is_worker, Duration::from_secs(1))
        };
        // A worker token does not require consistent membership. It is only the fallback, because
        // k8sd never purges unused worker tokens.
        let (token, inconsistency) = match request_token(false).await {
            Err(failure) if failure.cause().contains(INCONSISTENT_MEMBERSHIP) => {
                (request_token(true).await?, Some(failure))
            }
            token => (token?, None),
        };
        let token = BASE64_STANDARD.decode(token).unwrap_or_default();
        let contents = serde_json::from_slice::<TokenContents>(&token).map_err(|_| {
            Failure::Transient(format!(
                "k8sd on {} returned a join token without member addresses",
                self.node
            ))
        })?;
        // The token contains only the truststore's addresses. k8sd's error also lists those of the
        // database and dqlite.
        let words = inconsistency
            .iter()
            .flat_map(|failure| failure.cause().split([' ', '(', ')']));
        let listed_addresses = words.filter_map(|word| {
            let word = word.trim_end_matches(']');
            word.parse::<SocketAddr>()
                .ok()
                .or_else(|| word.strip_prefix('[')?.parse().ok())
        });
        let addresses = contents
            .join_addresses
            .into_iter()
            .chain(listed_addresses)
            .map(|address| address.ip().to_string())
            .collect();
        Ok(MemberList {
            addresses,
            is_consistent: inconsistency.is_none(),
        })
    }
}

/// The clients of the control-plane Nodes, any of which can serve a cluster-wide call.
pub(crate) struct ControlPlaneClients(pub Vec<K8sdClient>);

impl ControlPlaneClients {
    /// Creates a client for each control-plane Machine that has a Node. Deleting Machines are
    /// ordered last.
    pub(crate) fn from_machines(
        transport: &Arc<dyn K8sdTransport>,
        api: &KubeClient,
        token: &Token,
        machines: &[Arc<Machine>],
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let mut servers = Vec::new();
        for machine in machines.iter().filter(|machine| machine.is_control_plane()) {
            if let Some(node) = machine.node_name() {
                let port = get_k8sd_port(
                    &cx.get_bootstrap_config::<CK8sConfig>(machine)?
                        .unwrap_or_default()
                        .spec,
                );
                servers.push((
                    machine.is_deleting(),
                    K8sdClient {
                        transport: transport.clone(),
                        api: api.clone(),
                        node: node.into(),
                        port,
                        token: token.clone(),
                    },
                ));
            }
        }
        servers.sort_by_key(|(is_deleting, _)| *is_deleting);
        Ok(Self(
            servers.into_iter().map(|(_, server)| server).collect(),
        ))
    }

    /// Returns the first client that responds to a ping.
    pub(crate) async fn find_reachable(&self) -> Result<&K8sdClient, Failure> {
        let mut failure = Failure::Transient("no control-plane machine has a Node".into());
        for server in &self.0 {
            match server.ping().await {
                Ok(()) => return Ok(server),
                Err(ping_failure) => failure = ping_failure,
            }
        }
        Err(failure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recognizes_missing_etcd_member() {
        let error = "failed to delete node from datastore: failed to remove node from etcd cluster: \
            failed to remove node cp-1 from etcd cluster: no etcd member found with name: cp-1";
        assert!(is_etcd_member_missing(&Failure::Transient(error.into())));
    }

    #[test]
    fn does_not_treat_other_errors_as_missing_etcd_member() {
        for error in [
            "failed to delete node from microcluster: Found no voters to transfer leadership to",
            r#"No remote found at address "10.0.0.2:2380" to run the post-remove hook"#,
            r#"the API server cannot reach k8sd on cp-0: nodes "cp-0" not found"#,
            "the request to k8sd on foundry-cp-0 timed out",
        ] {
            let failure = Failure::Transient(error.into());
            assert!(!is_etcd_member_missing(&failure), "{error}");
        }
    }
}
