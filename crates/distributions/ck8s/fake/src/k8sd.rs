//! k8sd's API for Cluster API: HTTPS with a self-signed certificate, and tokens in headers.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use capyard_api::Resource;
use capyard_api::builtin::Node;
use capyard_kube_client::ObjectRef;
use capyard_pki::{CertificateAuthority, Validity};
use capyard_testkit::node::{create_one_year_validity, generate_key, sleep_poll_interval};
use http::{Request, Response};
use jiff::{SignedDuration, Timestamp};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::config::to_strings;
use super::{FakeSnaps, Machine, Membership};

/// Each endpoint's path, whether it requires the cluster token instead of the node token, and its
/// request fields.
const ENDPOINTS: [(&str, bool, &str); 8] = [
    ("x/capi/generate-join-token", true, "name worker ttl"),
    ("x/capi/remove-node", true, "name force timeout"),
    ("x/capi/refresh-certs/approve", true, "seed"),
    ("x/capi/certificates-expiry", false, ""),
    ("x/capi/refresh-certs/plan", false, "certificates"),
    (
        "x/capi/refresh-certs/run",
        false,
        "seed expiration-seconds extra-sans certificates",
    ),
    ("snap/refresh", false, "channel revision localPath"),
    ("snap/refresh-status", false, "changeId"),
];

type ErrorResponse = (u16, String);

impl FakeSnaps {
    pub(super) async fn serve_k8sd(
        self: Arc<Self>,
        machine: Arc<Machine>,
        listener: std::net::TcpListener,
    ) {
        let authority =
            CertificateAuthority::new("k8sd", generate_key(), create_one_year_validity()).unwrap();
        let chain =
            vec![CertificateDer::from_pem_slice(authority.certificate().pem().as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(authority.key().to_pem().as_bytes()).unwrap();
        let builder = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions();
        let acceptor = TlsAcceptor::from(Arc::new(
            builder
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, key)
                .unwrap(),
        ));
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            let snaps = self.clone();
            let machine = machine.clone();
            let handshake = acceptor.accept(stream);
            let handler = move |request| snaps.clone().handle_request(machine.clone(), request);
            connections.spawn(async {
                if let Ok(stream) = handshake.await {
                    capyard_testkit::http_server::serve_connection(stream, handler).await;
                }
            });
        }
    }

    async fn handle_request(
        self: Arc<Self>,
        machine: Arc<Machine>,
        request: Request<Bytes>,
    ) -> io::Result<Response<String>> {
        let (status, body) = match self.authorize_and_dispatch(&machine, &request).await {
            Ok(result) => (
                200,
                json!({ "type": "sync", "error": "", "metadata": result }),
            ),
            Err((status, message)) => (
                status,
                json!({ "type": "error", "error": message, "metadata": null }),
            ),
        };
        Response::builder()
            .status(status)
            .header("content-type", "application/json")
            .body(body.to_string())
            .map_err(io::Error::other)
    }

    async fn authorize_and_dispatch(
        &self,
        machine: &Machine,
        request: &Request<Bytes>,
    ) -> Result<Value, ErrorResponse> {
        if request.uri().path() == "/" {
            return Ok(json!(["/1.0"]));
        }
        let call = ENDPOINTS.iter().find(|(path, ..)| {
            request.method() == "POST" && request.uri().path() == format!("/1.0/{path}")
        });
        let (path, requires_cluster_token, fields) = call.ok_or((404, "not found".into()))?;
        let membership = machine.get_membership().map_err(|error| (503, error))?;
        if *requires_cluster_token && membership.is_worker {
            return Err((403, "this action is restricted on workers".into()));
        }
        let (header, token) = if *requires_cluster_token {
            (
                "capi-auth-token",
                membership.cluster.records.lock().auth_token.clone(),
            )
        } else {
            ("node-token", machine.state.lock().node_token.clone())
        };
        if token.is_empty()
            || request
                .headers()
                .get(header)
                .is_none_or(|header_value| *header_value != token)
        {
            return Err((401, "invalid token".into()));
        }
        let body: serde_json::Map<_, _> =
            serde_json::from_slice(request.body()).map_err(|error| (400, error.to_string()))?;
        match body
            .keys()
            .find(|key| fields.split(' ').all(|field| field != *key))
        {
            Some(key) => Err((400, format!("json: unknown field {key:?}"))),
            None => {
                self.call_endpoint(
                    machine,
                    membership,
                    path.rsplit('/').next().unwrap(),
                    body.into(),
                )
                .await
            }
        }
    }

    async fn call_endpoint(
        &self,
        machine: &Machine,
        Membership {
            cluster, is_worker, ..
        }: Membership,
        call: &str,
        body: Value,
    ) -> Result<Value, ErrorResponse> {
        let name = body["name"].as_str().unwrap_or_default();
        let seed = body["seed"].as_u64().unwrap_or(0);
        Ok(match call {
            "generate-join-token"
                if name.is_empty()
                    && (body["worker"] != true || *self.requires_worker_name.lock()) =>
            {
                return Err((
                    400,
                    "invalid hostname: resource name may not be empty".into(),
                ));
            }
            "generate-join-token" => {
                let mut records = cluster.records.lock();
                let is_for_worker = body["worker"] == true;
                let lifetime = body["ttl"]
                    .as_i64()
                    .map_or(SignedDuration::from_hours(24), SignedDuration::from_nanos);
                let existing_secret = records
                    .join_tokens
                    .iter()
                    .find(|(_, token)| !is_for_worker && token.0 == name)
                    .map(|(secret, _)| secret.clone());
                let secret =
                    existing_secret.unwrap_or_else(|| Timestamp::now().as_nanosecond().to_string());
                records.join_tokens.entry(secret.clone()).or_insert((
                    name.into(),
                    is_for_worker,
                    Timestamp::now() + lifetime,
                ));
                let addresses = Vec::from_iter(
                    records
                        .members
                        .values()
                        .map(|address| format!("{address}:2380")),
                );
                json!({ "token": BASE64_STANDARD.encode(json!({ "secret": secret, "join_addresses": addresses }).to_string()) })
            }
            "remove-node" => {
                let is_skipped = |step: &str| {
                    cluster.config["cluster-config"]["annotations"]
                        [format!("k8sd/v1alpha/lifecycle/skip-{step}-on-remove")]
                        == "true"
                };
                if !is_skipped("cleanup-kubernetes-node") {
                    let _ = self
                        .create_admin_client(machine)
                        .await
                        .map_err(|error| (500, error))?
                        .delete(&ObjectRef::new(Node::KIND, "", name), "")
                        .await;
                }
                let address = cluster.records.lock().members.remove(name);
                let removed_machine =
                    address.and_then(|address| self.machines.lock().get(&address).cloned());
                if let Some(removed_machine) = removed_machine
                    && !is_skipped("stop-services")
                {
                    removed_machine.state.lock().services.clear();
                }
                Value::Null
            }
            "certificates-expiry" => {
                json!({ "expiry-date": cluster.created_at + SignedDuration::from_hours(20 * 365 * 24) })
            }
            "plan" => {
                json!({ "seconds": Timestamp::now().subsec_nanosecond(), "certificate-signing-requests": [] })
            }
            "approve" => {
                cluster.records.lock().approved_seeds.push(seed);
                Value::Null
            }
            "run" => {
                let seconds = body["expiration-seconds"].as_i64().unwrap_or(0);
                while is_worker && !cluster.records.lock().approved_seeds.contains(&seed) {
                    sleep_poll_interval().await;
                }
                if !is_worker {
                    machine.write_serving_certificate(
                        &cluster,
                        &to_strings(&body["extra-sans"]),
                        Validity::from_days((seconds / 86400) as i32, Timestamp::now()),
                    );
                }
                json!({ "expiration-seconds": Timestamp::now().as_second() + seconds })
            }
            "refresh" if body.as_object().unwrap().len() != 1 => {
                return Err((400, "exactly one of channel, revision and localPath".into()));
            }
            "refresh" => {
                let source = body
                    .as_object()
                    .unwrap()
                    .values()
                    .next()
                    .and_then(Value::as_str)
                    .unwrap_or_default();
                self.history
                    .lock()
                    .push(format!("{} snap refresh {source}", machine.guest.name));
                if self
                    .resolve_channel_version(source)
                    .is_ok_and(|version| machine.state.lock().version == Some(version))
                {
                    return Ok(json!({ "changeId": "" }));
                }
                let error = self
                    .resolve_channel_version(source)
                    .map(|version| machine.state.lock().version = Some(version))
                    .err();
                self.report_node_status(machine)
                    .await
                    .map_err(|error| (500, error))?;
                let mut state = machine.state.lock();
                state.changes.push(error.unwrap_or_default());
                json!({ "changeId": (state.changes.len() - 1).to_string() })
            }
            _ => {
                let error = body["changeId"].as_str().and_then(|id| {
                    machine
                        .state
                        .lock()
                        .changes
                        .get(id.parse::<usize>().ok()?)
                        .cloned()
                });
                let Some(error) = error else {
                    return Ok(json!({ "status": "", "completed": false }));
                };
                json!({ "status": if error.is_empty() { "Done" } else { "Error" }, "completed": true, "errorMessage": error })
            }
        })
    }
}
