//! Helpers that the core controllers share with control planes, providers and distributions.

pub mod bootstrap;
pub mod cluster;
pub mod codes;
pub mod field_diff;
pub mod kubeconfig;
pub mod machine_factory;
pub mod outdated_fields;
pub mod ownership;
pub mod readiness;
pub mod remediation;
pub mod replicas;
pub mod secrets;
pub mod status_debounce;
pub mod template;
pub mod validation;
