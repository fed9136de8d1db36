//! The controllers of LocalCluster and LocalMachine. They act only through the root helper.

pub(crate) mod cluster;
pub(crate) mod machine;
mod requests;
