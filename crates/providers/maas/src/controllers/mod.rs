//! The cluster and machine providers, and the DNS record and lookups that they share.

pub(crate) mod cluster;
mod dns_record;
mod lookup;
pub(crate) mod machine;
pub(crate) mod ownership;
