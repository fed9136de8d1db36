//! The machine API: gRPC on port 50000.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use capyard_pki::{CertificateAuthority, Credential};
use futures::stream::{self, FuturesUnordered, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::protobuf::MessageBuilder;
use super::{
    Machine, create_one_year_validity, generate_key, issue_server_certificate, sleep_poll_interval,
};

/// A gRPC status code, and its message.
pub(super) type ErrorResponse = (u32, String);

pub(super) const UNKNOWN: u32 = 2;
pub(super) const NOT_FOUND: u32 = 5;
pub(super) const ALREADY_EXISTS: u32 = 6;
const PERMISSION_DENIED: u32 = 7;
const FAILED_PRECONDITION: u32 = 9;
const UNIMPLEMENTED: u32 = 12;

const READ_ONLY_METHODS: [&str; 5] = [
    "Version",
    "ServiceList",
    "List",
    "EtcdMemberList",
    "EtcdStatus",
];

pub(super) async fn serve_machine_api(machine: &Arc<Machine>) {
    let acceptor = create_acceptor(machine).await;
    // After a reboot, the previous boot's socket may still be bound.
    let listener = loop {
        match TcpListener::bind((machine.address, 50000)).await {
            Ok(listener) => break listener,
            Err(_) => sleep_poll_interval().await,
        }
    };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept() => connections.push(serve_connection(machine.clone(), acceptor.clone(), stream)),
            Some(_) = connections.next() => {}
        }
    }
}

async fn create_acceptor(machine: &Machine) -> TlsAcceptor {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let names = machine.build_serving_names(machine.config.list_talos_sans());
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .unwrap();
    let (builder, authority) = if machine.is_in_maintenance_mode() {
        (
            builder.with_no_client_auth(),
            CertificateAuthority::new("maintenance", generate_key(), create_one_year_validity())
                .unwrap(),
        )
    } else {
        // A worker gets its certificate from a control-plane machine that knows its token.
        let authority = loop {
            match machine
                .list_peers()
                .iter()
                .find(|peer| peer.is_control_plane())
            {
                Some(signer) => break signer.config.load_talos_authority(),
                None => sleep_poll_interval().await,
            }
        };
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(authority.certificate().pem().as_bytes()).unwrap())
            .unwrap();
        (
            builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                    .build()
                    .unwrap(),
            ),
            authority,
        )
    };
    let Credential { certificate, key } = issue_server_certificate(&authority, &names);
    let chain = vec![CertificateDer::from_pem_slice(certificate.pem().as_bytes()).unwrap()];
    let mut config = builder
        .with_single_cert(
            chain,
            PrivateKeyDer::from_pem_slice(key.to_pem().as_bytes()).unwrap(),
        )
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    Arc::new(config).into()
}

async fn serve_connection(
    machine: Arc<Machine>,
    acceptor: TlsAcceptor,
    stream: TcpStream,
) -> Option<()> {
    let stream = acceptor.accept(stream).await.ok()?;
    let mut roles = Vec::new();
    if let Some([client, ..]) = stream.get_ref().1.peer_certificates() {
        let (_, client) = x509_parser::parse_x509_certificate(client).ok()?;
        client
            .extended_key_usage()
            .ok()?
            .filter(|usage| usage.value.client_auth && !usage.value.server_auth)?;
        roles.extend(
            client
                .subject()
                .iter_organization()
                .filter_map(|role| Some(role.as_str().ok()?.to_owned())),
        );
    }
    let service =
        service_fn(move |request| handle_request(machine.clone(), roles.clone(), request));
    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok()
}

async fn handle_request(
    machine: Arc<Machine>,
    roles: Vec<String>,
    request: Request<Incoming>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let method = request
        .uri()
        .path()
        .trim_start_matches("/machine.MachineService/")
        .to_owned();
    let body = request.into_body().collect().await?.to_bytes();
    let may_read = roles
        .iter()
        .any(|role| ["os:reader", "os:operator"].contains(&role.as_str()))
        && READ_ONLY_METHODS.contains(&method.as_str());
    let reply = match method.as_str() {
        _ if machine.is_in_maintenance_mode() => Err((
            UNIMPLEMENTED,
            "API is not implemented in maintenance mode".into(),
        )),
        _ if !may_read && !roles.contains(&"os:admin".into()) => {
            Err((PERMISSION_DENIED, "not authorized".into()))
        }
        _ => {
            machine
                .call_method(&method, body.get(5..).unwrap_or_default())
                .await
        }
    };

    let (code, message) = reply.as_ref().err().cloned().unwrap_or_default();
    let trailers = [("grpc-status", code.to_string()), ("grpc-message", message)];
    let trailers = HeaderMap::from_iter(
        trailers.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    let data = reply.ok().map(|MessageBuilder(message)| {
        Frame::data(
            [&[0][..], &(message.len() as u32).to_be_bytes(), &message]
                .concat()
                .into(),
        )
    });
    let frames = stream::iter(data.into_iter().chain([Frame::trailers(trailers)]).map(Ok));
    Ok(Response::builder()
        .header("content-type", "application/grpc")
        .body(BodyExt::boxed(StreamBody::new(frames)))
        .unwrap())
}

impl Machine {
    async fn call_method(
        &self,
        method: &str,
        request: &[u8],
    ) -> Result<MessageBuilder, ErrorResponse> {
        let item = MessageBuilder::default().message(
            1,
            MessageBuilder::default().text(1, &self.address.to_string()),
        );
        let (number, text) = MessageBuilder::decode_first_field(request);
        let item = match method {
            "Version" => item
                .message(
                    2,
                    MessageBuilder::default()
                        .text(1, self.config.get_talos_version())
                        .text(5, "linux"),
                )
                .message(
                    3,
                    MessageBuilder::default().text(1, "hcloud").text(2, "cloud"),
                ),
            "ServiceList" => self
                .list_services()
                .await
                .into_iter()
                .fold(item, |item, service| item.message(2, service)),
            // A stream's messages are not wrapped.
            "List" if text == "/var/lib/etcd/member" && self.has_etcd_data() => {
                return Ok(item.text(2, &text).number(6, true));
            }
            "List" => return Err((UNKNOWN, format!("lstat {text}: no such file or directory"))),
            "Bootstrap" if !self.is_control_plane() => {
                return Err((
                    FAILED_PRECONDITION,
                    "bootstrap can only be performed on a control plane node".into(),
                ));
            }
            _ if !self.is_control_plane() => {
                return Err((
                    UNIMPLEMENTED,
                    format!("{method} is only available on control plane nodes"),
                ));
            }
            "/cosi.resource.State/List" => {
                return self
                    .list_manifest_resources(request)
                    .ok_or((NOT_FOUND, "the fake has no such resource type".into()));
            }
            "Bootstrap" => self.bootstrap_etcd().map(|()| item)?,
            "EtcdMemberList" => self
                .list_members()
                .await?
                .iter()
                .map(encode_member)
                .fold(item, |item, member| item.message(3, member)),
            "EtcdStatus" => {
                let status = self.get_etcd_status().await?;
                let member_status = MessageBuilder::default()
                    .number(10, parse_id(&status["header"]["member_id"]))
                    .number(4, parse_id(&status["leader"]));
                let errors = status["errors"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str);
                let member_status = errors.fold(member_status, |member_status, error| {
                    member_status.text(8, error)
                });
                item.message(2, member_status.number(9, status["isLearner"] == true))
            }
            "EtcdAlarmList" => self
                .list_alarms()
                .await?
                .iter()
                .map(encode_alarm)
                .fold(item, |item, alarm| item.message(2, alarm)),
            "EtcdAlarmDisarm" => self
                .disarm_alarms()
                .await?
                .iter()
                .map(encode_alarm)
                .fold(item, |item, alarm| item.message(2, alarm)),
            "EtcdForfeitLeadership" => item.text(2, &self.forfeit_leadership().await?),
            "EtcdRemoveMemberByID" => self.remove_member(number).await.map(|()| item)?,
            "EtcdLeaveCluster" => self.leave_etcd_cluster().await.map(|()| item)?,
            _ => return Err((UNIMPLEMENTED, format!("the fake has no method {method}"))),
        };
        Ok(MessageBuilder::default().message(1, item))
    }

    async fn list_services(&self) -> Vec<MessageBuilder> {
        let service = |name: &str, is_healthy: Option<bool>| {
            let state = if is_healthy.is_some() {
                "Running"
            } else {
                "Preparing"
            };
            let health = MessageBuilder::default()
                .number(1, is_healthy.is_none())
                .number(2, is_healthy == Some(true));
            MessageBuilder::default()
                .text(1, name)
                .text(2, state)
                .message(3, MessageBuilder::default())
                .message(4, health)
        };
        let etcd = if self.has_etcd_data() {
            Some(self.get_etcd_status().await.is_ok())
        } else {
            None
        };
        let common_services = ["apid", "kubelet", "machined"].map(|name| service(name, Some(true)));
        common_services
            .into_iter()
            .chain(self.is_control_plane().then(|| service("etcd", etcd)))
            .collect()
    }
}

/// Parses a 64-bit ID, which etcd's JSON encodes as a string. Returns 0 if it is absent.
pub(super) fn parse_id(number: &Value) -> u64 {
    number
        .as_str()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

fn encode_alarm(alarm: &Value) -> MessageBuilder {
    MessageBuilder::default()
        .number(1, parse_id(&alarm["memberID"]))
        .number(2, if alarm["alarm"] == "NOSPACE" { 1_u8 } else { 2 })
}

fn encode_member(member: &Value) -> MessageBuilder {
    let message = MessageBuilder::default()
        .number(2, parse_id(&member["ID"]))
        .text(3, member["name"].as_str().unwrap_or_default());
    message
        .text(4, member["peerURLs"][0].as_str().unwrap_or_default())
        .number(6, member["isLearner"] == true)
}
