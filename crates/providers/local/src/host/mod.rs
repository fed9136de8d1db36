//! The root helper, which creates networks, machines and machine images on the host.

mod balancer;
mod egress;
mod firewall;
mod hub;
mod image;
mod libraries;
mod machine;
mod namespaces;
mod netlink;
mod network;
mod records;
mod root;
mod server;

pub(crate) use self::balancer::run_hub;
pub(crate) use self::machine::run_shell;
pub(crate) use self::namespaces::{boot_machine, enter_machine};
pub(crate) use self::server::{run_helper, start_helper};
