//! The reconcilers of the Hetzner kinds, and the cluster scope and lookups that they share.

pub(crate) mod cluster;
pub(crate) mod machine;
pub(crate) mod machine_template;
pub(crate) mod ownership;
pub(crate) mod remediation;
pub(crate) mod scope;
mod server_inputs;
pub(crate) mod servers;
