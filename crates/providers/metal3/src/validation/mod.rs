//! The defaulters and validation rules of the provider's kinds.

mod cluster;
mod data;
mod host;
mod host_annotations;
mod host_defaults;
mod image;
mod machine;
mod pool;
mod references;
mod remediation;

use capyard_manifest::Scheme;
use capyard_provider_sdk::preserve_tracking_annotations;

use crate::api::{Metal3Cluster, Metal3Machine};

pub(crate) fn register_rules(scheme: &mut Scheme) {
    scheme.add_defaulter(preserve_tracking_annotations::<Metal3Cluster>);
    scheme.add_defaulter(preserve_tracking_annotations::<Metal3Machine>);
    scheme.add_defaulter(cluster::set_default_port);
    scheme.add_defaulter(host_defaults::preserve_claim);
    scheme.add_defaulter(host_defaults::preserve_ironic_binding);
    scheme.add_validator(host::check_host);
    scheme.add_validator(cluster::check_cluster);
    scheme.add_validator(cluster::check_cluster_template);
    scheme.add_validator(machine::check_machine);
    scheme.add_validator(machine::check_machine_template);
    scheme.add_validator(data::check_data_template);
    scheme.add_validator(data::check_data);
    scheme.add_validator(data::check_data_claim);
    scheme.add_validator(remediation::check_remediation);
    scheme.add_validator(remediation::check_remediation_template);
    scheme.add_validator(pool::check_pool);
    scheme.add_validator(pool::check_ip_claim);
    scheme.add_validator(pool::check_ip_address_object);
}
