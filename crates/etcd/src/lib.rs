//! The etcd of a workload cluster: its client, member list, quorum arithmetic and health.
//!
//! A distribution supplies an `EtcdClient`. `EtcdHealthQuery` uses that client to build
//! [`Members`], to remove a member, and to disarm stale alarms. [`StaticPodClient`] is the client
//! for etcd's own gRPC API. [`grpc`] and [`tls`] are its transport, and also serve clients that
//! reach etcd through another gRPC API.

mod client;
pub mod codes;
mod diagnostics;
pub mod grpc;
mod health;
mod members;
mod static_pod;
pub mod tls;

pub use client::{EtcdClient, MemberStatus};
pub use diagnostics::check_etcd_health;
pub use health::EtcdHealthQuery;
pub use members::{Alarm, Member, Members};
pub use static_pod::StaticPodClient;
