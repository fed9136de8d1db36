//! The controllers of kOps's Cluster and of KopsConfig.

mod addresses;
pub(crate) mod bootstrap;
pub(crate) mod cluster;
