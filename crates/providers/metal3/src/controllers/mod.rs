//! The controllers of the provider's kinds.

pub(crate) mod cluster;
pub(crate) mod data;
pub(crate) mod host;
mod host_claim;
pub(crate) mod machine;
pub(crate) mod pool;
pub(crate) mod remediation;
