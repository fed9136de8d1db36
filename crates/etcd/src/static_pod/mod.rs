//! The client for etcd's gRPC API: mutual TLS inside a port-forward to each member's static pod.

mod messages;

use std::sync::Arc;

use capyard_api::Cluster;
use capyard_api::builtin::Secret;
use capyard_api::names::secret;
use capyard_findings::Failure;
use capyard_kube_client::KubeClient;
use capyard_pki::{CertificateAuthority, KeyAlgorithm, PrivateKey, Subject, Validity};
use capyard_runtime::{ReconcileContext, ReconcileError};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};

use self::messages::{
    AlarmRequest, AlarmResponse, MemberId, MemberInfo, MemberListRequest, MemberListResponse,
    StatusResponse,
};
use crate::grpc::{ChannelPool, Dialer, Empty};
use crate::tls::{StaticPod, TlsConnector};
use crate::{Alarm, EtcdClient, Member, MemberStatus};

/// The age at which the client certificate, which is valid for one day, is reissued.
const CERTIFICATE_RENEWAL_AGE: SignedDuration = SignedDuration::from_hours(12);
const ALARM_METHOD: &str = "/etcdserverpb.Maintenance/Alarm";

/// A client for members that run as static pods named `etcd-<node>`. Clones share connections.
#[derive(Clone)]
pub struct StaticPodClient(Arc<ClientState>);

struct ClientState {
    api: KubeClient,
    ca: Arc<Secret>,
    channels: ChannelPool,
    /// The cached connector, and the time at which its client certificate was issued.
    connector: Mutex<Option<(Timestamp, TlsConnector)>>,
}

impl PartialEq for StaticPodClient {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl EtcdClient for StaticPodClient {
    fn cache_key(&self) -> String {
        format!("{:?}@{}", self.0.api, self.0.ca.metadata.resource_version)
    }

    async fn get_status(&self, node: &str) -> Result<MemberStatus, Failure> {
        let StatusResponse {
            version,
            leader,
            errors,
            is_learner,
        } = self
            .call(node, "/etcdserverpb.Maintenance/Status", Empty {})
            .await?;
        Ok(MemberStatus {
            leader,
            is_learner,
            has_errors: !errors.is_empty(),
            health_error: None,
            version: version.parse().ok(),
        })
    }

    async fn list_members(&self, node: &str) -> Result<Vec<Member>, Failure> {
        let request = MemberListRequest { linearizable: true };
        let list: MemberListResponse = self
            .call(node, "/etcdserverpb.Cluster/MemberList", request)
            .await?;

        let to_member = |MemberInfo {
                             id,
                             name,
                             peer_urls,
                             is_learner,
                         }| Member {
            id,
            name,
            is_learner,
            peer_hosts: Member::parse_peer_hosts(&peer_urls),
            ..Member::default()
        };
        Ok(list.members.into_iter().map(to_member).collect())
    }

    async fn move_leader(&self, leader: &str, id: u64) -> Result<(), Failure> {
        self.call(
            leader,
            "/etcdserverpb.Maintenance/MoveLeader",
            MemberId { id },
        )
        .await
        .map(|Empty {}| ())
    }

    async fn remove_member(&self, node: &str, id: u64) -> Result<(), Failure> {
        self.call(node, "/etcdserverpb.Cluster/MemberRemove", MemberId { id })
            .await
            .map(|Empty {}| ())
    }

    async fn list_alarms(&self, node: &str) -> Result<Vec<Alarm>, Failure> {
        let request = AlarmRequest {
            action: AlarmRequest::GET,
            ..AlarmRequest::default()
        };
        self.call(node, ALARM_METHOD, request)
            .await
            .map(|AlarmResponse { alarms }| alarms)
    }

    async fn disarm_alarms(&self, node: &str, alarms: &[Alarm]) -> Result<(), Failure> {
        for &Alarm {
            member_id,
            alarm_type,
        } in alarms
        {
            let request = AlarmRequest {
                action: AlarmRequest::DEACTIVATE,
                member_id,
                alarm_type,
            };
            let Empty {} = self.call(node, ALARM_METHOD, request).await?;
        }
        Ok(())
    }
}

impl StaticPodClient {
    /// Returns the cached client for `cluster` and `ca`, so that connections are reused across
    /// changes to the Machines. A new workload connection or CA Secret creates a new client.
    pub fn get_or_create(
        cluster: &Cluster,
        ca: Arc<Secret>,
        cx: &mut ReconcileContext,
    ) -> Result<Self, ReconcileError> {
        let client = Self::new(cx.get_workload_cluster(cluster)?.client(), ca);
        cx.memoize(format!("etcd/client/{}", client.cache_key()), move || {
            client.clone()
        })
    }

    /// Creates a client. `ca` is the Secret with the certificate and key of etcd's CA.
    pub fn new(api: KubeClient, ca: Arc<Secret>) -> Self {
        Self(Arc::new(ClientState {
            api,
            ca,
            channels: ChannelPool::default(),
            connector: Mutex::default(),
        }))
    }

    /// Returns a connector with a valid client certificate, which is held only in memory. Its key
    /// is always P-256, which is fast to generate, whatever the CA's algorithm is.
    fn get_connector(&self) -> Result<TlsConnector, Failure> {
        let mut cached_connector = self.0.connector.lock();
        let now = Timestamp::now();
        if let Some((issued_at, connector)) = cached_connector.as_ref()
            && (SignedDuration::ZERO..CERTIFICATE_RENEWAL_AGE)
                .contains(&now.duration_since(*issued_at))
        {
            return Ok(connector.clone());
        }
        let ca_certificate = self.0.ca.get_str(secret::CERTIFICATE).unwrap_or_default();
        let ca_key = self.0.ca.get_str(secret::KEY).unwrap_or_default();
        let ca = CertificateAuthority::from_pem(ca_certificate, ca_key)?;
        let client_key = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
        let client = ca.issue_client_certificate(
            Subject {
                user: "capyard",
                group: None,
            },
            client_key,
            Validity::from_days(1, now),
        )?;
        // kubeadm adds `localhost` to every member's serving certificate.
        let connector =
            StaticPod::build_connector(ca_certificate.as_bytes(), Some(&client), &["localhost"])?;
        *cached_connector = Some((now, connector.clone()));
        Ok(connector)
    }

    async fn call<Response: Message + Default + 'static>(
        &self,
        node: &str,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Response, Failure> {
        let dialer = PortForwardDialer {
            client: self.clone(),
            node: node.into(),
        };
        let response = self.0.channels.call(dialer, method, request).await?;
        let mut messages =
            response.map_err(|status| Failure::Transient(status.message().into()))?;
        messages
            .pop()
            .ok_or_else(|| Failure::Transient(format!("etcd on {node} returned an empty response")))
    }
}

#[derive(Clone)]
struct PortForwardDialer {
    client: StaticPodClient,
    node: String,
}

impl Dialer for PortForwardDialer {
    fn display_name(&self) -> String {
        format!("etcd on {}", self.node)
    }

    fn authority(&self) -> String {
        format!("etcd-{}", self.node)
    }

    async fn dial(self) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Failure> {
        // A pooled channel may reconnect after its original client certificate has expired.
        let connector = self.client.get_connector()?;
        StaticPod {
            api: &self.client.0.api,
            name: self.authority(),
            port: 2379,
        }
        .connect(&connector)
        .await
    }
}
