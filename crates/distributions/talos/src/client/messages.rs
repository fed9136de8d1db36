//! The subset of the messages and fields of Talos's machine API that the client uses.

use capyard_etcd::Alarm;
use prost::Message;

/// A unary response, which has one encoded item for each node that the request addressed.
#[derive(Clone, PartialEq, Message)]
pub(super) struct UnaryResponse {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub items: Vec<Vec<u8>>,
}

/// The field that every item of a unary response starts with.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ResponseItem {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Metadata {
    /// A per-node error in a response whose gRPC status is OK.
    #[prost(string, tag = "2")]
    pub error: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ListRequest {
    #[prost(string, tag = "1")]
    pub root: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct File {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "7")]
    pub error: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RemoveRequest {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberListRequest {
    /// If false, Talos queries any member that it knows, even one that is down.
    #[prost(bool, tag = "1")]
    pub query_local: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberList {
    #[prost(message, repeated, tag = "3")]
    pub members: Vec<EtcdMember>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct EtcdMember {
    #[prost(uint64, tag = "2")]
    pub id: u64,
    #[prost(string, tag = "3")]
    pub hostname: String,
    #[prost(string, repeated, tag = "4")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "6")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct EtcdStatus {
    #[prost(message, optional, tag = "2")]
    pub member: Option<MemberStatus>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct MemberStatus {
    /// The member's etcd version.
    #[prost(string, tag = "1")]
    pub protocol_version: String,
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(bool, tag = "9")]
    pub is_learner: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct AlarmList {
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<Alarm>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct LogsRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub id: String,
    #[prost(int32, tag = "5")]
    pub tail_lines: i32,
}

/// A chunk of a log.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Data {
    #[prost(bytes = "vec", tag = "2")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ServiceList {
    #[prost(message, repeated, tag = "2")]
    pub services: Vec<Service>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Service {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub state: String,
    #[prost(message, optional, tag = "4")]
    pub health: Option<Health>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Health {
    #[prost(bool, tag = "1")]
    pub unknown: bool,
    #[prost(bool, tag = "2")]
    pub healthy: bool,
}
