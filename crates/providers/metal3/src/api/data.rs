//! Metal3DataTemplate, Metal3DataClaim and Metal3Data.

use capyard_api::names::group;
use capyard_api::{Conditions, ObjectMeta, model, resource};
use jiff::Timestamp;

use super::network::NetworkData;
use super::references::{NameRef, SourceObject};

/// A template from which each machine's metadata and network data are rendered.
#[model]
pub struct Metal3DataTemplate {
    pub metadata: ObjectMeta,
    pub spec: DataTemplateSpec,
    pub status: DataTemplateStatus,
    #[serde(skip)]
    conditions: Conditions,
}
resource!(
    Metal3DataTemplate,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3datatemplates",
    without_conditions
);

/// The templates for the config drive's metadata and network data.
#[model]
pub struct DataTemplateSpec {
    /// The Cluster that owns the template, and whose deletion also deletes it. Omit it to share the
    /// template between clusters.
    pub cluster_name: String,
    pub meta_data: Option<MetaData>,
    pub network_data: Option<NetworkData>,
}

/// The indexes that are in use.
#[model]
pub struct DataTemplateStatus {
    /// The index of each claim.
    #[field(keys = ["index"])]
    pub indexes: Vec<ClaimIndex>,
    /// The time at which indexes last changed.
    pub last_updated: Option<Timestamp>,
}

/// An index that is in use.
#[model]
pub struct ClaimIndex {
    /// The name of the Metal3DataClaim that uses the index.
    #[field(required)]
    pub name: String,
    /// The index.
    #[field(required, range = 0..)]
    pub index: i32,
}

/// The sources of the metadata. If two sources set one key, the later one in upstream's order wins.
#[model]
pub struct MetaData {
    /// Entries whose value is a MAC address of the host.
    #[field(keys = ["key"])]
    pub from_host_interfaces: Vec<FromInterface>,
    /// Entries whose value is an address allocated from a pool.
    #[field(keys = ["key"])]
    pub ip_addresses_from_pool: Vec<FromPool>,
    /// Entries whose value is a pool's prefix length.
    #[field(keys = ["key"])]
    pub prefixes_from_pool: Vec<FromPool>,
    /// Entries whose value is a pool's gateway.
    #[field(keys = ["key"])]
    pub gateways_from_pool: Vec<FromPool>,
    /// Entries whose value is a pool's DNS servers, separated by commas.
    #[field(keys = ["key"])]
    pub dns_servers_from_pool: Vec<FromPool>,
    /// Entries whose value is derived from the machine's index.
    #[field(keys = ["key"])]
    pub indexes: Vec<FromIndex>,
    /// Entries whose value is the machine's namespace.
    #[field(keys = ["key"])]
    pub namespaces: Vec<FromNamespace>,
    /// Entries whose value is an object's name.
    #[field(keys = ["key"])]
    pub object_names: Vec<FromName>,
    /// Entries whose value is an object's label. A missing label gives an empty string.
    #[field(keys = ["key"])]
    pub from_labels: Vec<FromLabel>,
    /// Entries whose value is an object's annotation. A missing annotation gives an empty string.
    #[field(keys = ["key"])]
    pub from_annotations: Vec<FromAnnotation>,
    /// Entries with a literal value.
    #[field(keys = ["key"])]
    pub strings: Vec<FromString>,
}

/// The MAC address of an interface.
#[model]
pub struct FromInterface {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    /// The name of an inspected network interface.
    pub interface: String,
    /// If true, uses the host's bootMACAddress instead of interface.
    #[field(rename = "fromBootMAC")]
    pub from_boot_mac: Option<bool>,
}

/// An entry whose value comes from the machine's allocation in a pool.
#[model]
pub struct FromPool {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    /// The pool's name.
    #[field(required)]
    pub name: String,
    /// The pool's API group.
    #[field(default = "ipam.metal3.io")]
    pub api_group: Option<String>,
    /// The pool's kind.
    #[field(default = "IPPool")]
    pub kind: Option<String>,
}

/// An entry whose value is prefix, then the number offset + index × step, then suffix.
#[model]
pub struct FromIndex {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    /// The number for the machine with index 0.
    #[field(range = 0..)]
    pub offset: Option<i32>,
    /// The increment between consecutive indexes.
    #[field(default = 1, range = 1..)]
    pub step: i32,
    /// The string before the number.
    pub prefix: String,
    /// The string after the number.
    pub suffix: String,
}

/// The machine's namespace.
#[model]
pub struct FromNamespace {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
}

/// An object's name.
#[model]
pub struct FromName {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    #[field(required)]
    pub object: SourceObject,
}

/// An object's label.
#[model]
pub struct FromLabel {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    #[field(required)]
    pub object: SourceObject,
    /// The label's key.
    #[field(required)]
    pub label: String,
}

/// An object's annotation.
#[model]
pub struct FromAnnotation {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    #[field(required)]
    pub object: SourceObject,
    /// The annotation's key.
    #[field(required)]
    pub annotation: String,
}

/// An entry with a literal value.
#[model]
pub struct FromString {
    /// The key in the metadata.
    #[field(required)]
    pub key: String,
    /// The literal value.
    #[field(required)]
    pub value: String,
}

/// A Metal3Machine's request for rendered data.
#[model]
pub struct Metal3DataClaim {
    pub metadata: ObjectMeta,
    pub spec: DataClaimSpec,
    pub status: DataClaimStatus,
}
resource!(
    Metal3DataClaim,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3dataclaims"
);

/// The template that the claim requests.
#[model]
pub struct DataClaimSpec {
    /// The Metal3DataTemplate to render.
    pub template: NameRef,
}

/// The result of the claim.
#[model]
pub struct DataClaimStatus {
    /// The Metal3Data that was created for the claim.
    pub rendered_data: NameRef,
    /// Unused. Errors are reported on the Metal3Machine.
    pub error_message: String,
}

/// One machine's index in a template. It owns the machine's address claims and rendered Secrets.
#[model]
pub struct Metal3Data {
    pub metadata: ObjectMeta,
    pub spec: DataSpec,
    pub status: DataStatus,
}
resource!(Metal3Data, group::INFRASTRUCTURE, "v1beta2", "metal3datas");

/// The claim, template, index and Secrets of one machine's data.
#[model]
pub struct DataSpec {
    /// The Metal3DataClaim that the data was created for.
    pub claim: NameRef,
    /// The Metal3DataTemplate that the data is rendered from.
    pub template: NameRef,
    /// The lowest index that was free in the template when the data was created.
    #[field(range = 0..)]
    pub index: Option<i32>,
    /// The Secret with the metadata.
    pub meta_data: NameRef,
    /// The Secret with the network data.
    pub network_data: NameRef,
}

/// The rendering status.
#[model]
pub struct DataStatus {
    /// True once the Secrets exist.
    pub ready: bool,
    /// Unused. Errors are reported on the Metal3Machine.
    pub error_message: String,
}
