//! The client for the API of a MAAS region.

pub(crate) mod credentials;
mod dns;
mod hosts;
mod mutation;
mod region;
mod request;
mod response;

pub(crate) use self::dns::{DnsRecord, DnsRecordQuery};
pub(crate) use self::hosts::{Host, HostQuery, HostStatus, ReleaseQuery, ReleaseState};
pub(crate) use self::mutation::Mutation;
pub use self::region::ClientPool;
pub(crate) use self::region::RegionClient;
pub(crate) use self::request::{ApiCall, Form};
pub(crate) use self::response::extract_error_message;
