//! Validation helpers for the kinds of providers and distributions.

mod addresses;
mod flags;
mod jinja;
mod machines;
mod references;
mod strings;

pub use self::addresses::{check_host, check_ip_address, check_node_addresses};
pub use self::flags::validate_flag_name;
pub use self::jinja::check_jinja;
pub use self::machines::{add_version_prefix, check_naming, check_taints, check_version};
pub use self::references::{
    ReferenceRole, find_cluster, find_config_template, find_machine_template, get_cluster_key,
    is_controlled, list_references,
};
pub use self::strings::{find_strings, read_secret_value};
