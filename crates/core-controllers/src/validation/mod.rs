//! The defaults and validation rules of the core kinds, and the contract rules that apply to every
//! provider's kinds.

mod cluster;
mod defaults;
mod destructive_edits;
mod ipam;
mod limits;
mod machines;
mod placeholders;
mod policies;
mod references;
mod replica_limits;
mod resource_sets;
mod selectors;

use capyard_manifest::Scheme;

pub use self::limits::{check_autoscaler_sizes, check_count_or_percentage, check_rolling_update};
pub use self::machines::check_pool_taints;
pub use self::policies::check_health_settings;
pub use self::references::{check_namespace, report_missing_object};

pub(crate) fn register(scheme: &mut Scheme) {
    scheme.add_defaulter(defaults::default_cluster);
    scheme.add_defaulter(defaults::default_machine);
    scheme.add_defaulter(defaults::default_machine_set);
    scheme.add_defaulter(defaults::default_machine_deployment);
    scheme.add_defaulter(defaults::default_machine_pool);
    scheme.add_defaulter(defaults::default_machine_health_check);
    scheme.add_defaulter(defaults::default_cluster_resource_set);

    scheme.add_validator(cluster::check_cluster);
    scheme.add_validator(machines::check_machine);
    scheme.add_validator(machines::check_machine_set);
    scheme.add_validator(machines::check_machine_deployment);
    scheme.add_validator(machines::check_machine_pool);
    scheme.add_validator(resource_sets::check_cluster_resource_set);
    scheme.add_validator(resource_sets::check_binding);
    scheme.add_validator(policies::check_machine_health_check);
    scheme.add_validator(policies::check_drain_rule);
    scheme.add_validator(ipam::check_address_claim);
    scheme.add_validator(ipam::check_allocated_address);

    scheme.add_validator(destructive_edits::check_cluster);
    scheme.add_validator(destructive_edits::check_machine);
    scheme.add_contract_validator(destructive_edits::check_control_plane);

    scheme.add_contract_validator(cluster::check_endpoint);
    scheme.add_contract_validator(limits::check_negative_integers);
    scheme.add_contract_validator(machines::check_version_skew);
    scheme.add_contract_validator(placeholders::check_credentials);
    scheme.add_contract_validator(replica_limits::check_replica_limits);
    scheme.add_contract_validator(references::check_cluster_membership);
    scheme.add_contract_validator(references::check_references);
}
