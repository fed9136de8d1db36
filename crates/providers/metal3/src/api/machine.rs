//! Metal3Machine and Metal3MachineTemplate.

use capyard_api::conditions::legacy::update_legacy_conditions;
use capyard_api::conditions::names::READY;
use capyard_api::names::group;
use capyard_api::{
    Conditions, Deprecated, LegacyStatus, MachineAddress, ObjectMeta, StringMap, Template, model,
    resource,
};
use jiff::Timestamp;

use super::cluster::Initialization;
use super::host::{AutomatedCleaningMode, CustomDeploy, DiskFormat, Image};
use super::references::NameRef;

/// The condition that is true once the machine has claimed a host.
pub(crate) const HOST_ASSOCIATED: &str = "AssociateBareMetalHost";
/// The condition that is true once the host has its image and its data Secrets.
pub(crate) const DATA_READY: &str = "Metal3DataReady";

/// The infrastructure of a Machine that runs on a BareMetalHost.
#[model]
pub struct Metal3Machine {
    pub metadata: ObjectMeta,
    pub spec: Metal3MachineSpec,
    pub status: Metal3MachineStatus,
}
resource!(Metal3Machine, group::INFRASTRUCTURE, "v1beta2", "metal3machines", conditions_in conditions, derive_legacy_status);

fn derive_legacy_status(Metal3Machine { status, .. }: &mut Metal3Machine) {
    status
        .conditions
        .set_aliases(&[("AssociateMetal3MachineMetaData", DATA_READY)]);
    update_legacy_conditions(
        &mut status.deprecated.v1beta1.conditions,
        &status.conditions,
        &[
            (READY, &[READY]),
            ("AssociateBMH", &[HOST_ASSOCIATED]),
            (DATA_READY, &[DATA_READY]),
        ],
    );
}

/// Which host to claim, and what to install on it.
#[model]
pub struct Metal3MachineSpec {
    pub image: Option<MachineImage>,
    pub custom_deploy: Option<CustomDeploy>,
    pub host_selector: HostSelector,
    /// Hosts in this failure domain are preferred. The default is the Machine's failure domain.
    pub failure_domain: String,
    /// Whether to erase the partition tables before and after use. The default is the host's mode.
    pub automated_cleaning_mode: Option<AutomatedCleaningMode>,
    /// The Metal3DataTemplate from which the metadata and network data are rendered.
    pub data_template: NameRef,
    /// A Secret that overrides the rendered metadata.
    pub meta_data: NameRef,
    /// A Secret that overrides the rendered network data.
    pub network_data: NameRef,
    /// A Secret that overrides the Machine's bootstrap data.
    pub user_data: NameRef,
    /// The provider ID of the machine's Node. The controller sets it.
    #[field(rename = "providerID")]
    pub provider_id: String,
}

/// The image to write to the host's disk.
#[model]
pub struct MachineImage {
    /// The URL from which the host downloads the image.
    #[field(required)]
    pub url: String,
    /// The image's checksum, or the URL of a checksum file. Optional for live ISOs and OCI images.
    pub checksum: String,
    /// The checksum algorithm: md5, sha256 or sha512. By default it is inferred from the length.
    pub checksum_type: String,
    /// The image's disk format.
    pub disk_format: Option<DiskFormat>,
}

impl MachineImage {
    /// Converts to a BareMetalHost's image. Returns `None` if `url` is empty.
    pub(crate) fn to_host_image(&self) -> Option<Image> {
        let Self {
            url,
            checksum,
            checksum_type,
            disk_format: format,
        } = self.clone();
        (!url.is_empty()).then(|| Image {
            url,
            checksum,
            checksum_type,
            format,
            ..Image::default()
        })
    }
}

/// Selects hosts by their labels. A host must satisfy every requirement.
#[model]
pub struct HostSelector {
    /// Labels that a host must have, with these values.
    pub match_labels: StringMap,
    /// Further requirements on a host's labels.
    #[field(keys = ["key"])]
    pub match_expressions: Vec<HostRequirement>,
}

/// A requirement on one label.
#[model]
pub struct HostRequirement {
    /// The label's key.
    #[field(required)]
    pub key: String,
    /// The operator: in, notin, =, ==, !=, exists, !, gt or lt.
    #[field(required)]
    pub operator: String,
    /// The values that the label's value is compared with.
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub values: Vec<String>,
}

impl HostSelector {
    pub(crate) fn matches(&self, labels: &StringMap) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels) == Some(true))
    }
}

impl HostRequirement {
    /// Returns whether `labels` satisfy the requirement, or `None` if the operator is unknown.
    pub(crate) fn matches(&self, labels: &StringMap) -> Option<bool> {
        let value = labels.get(&self.key);
        let is_in_values = value.is_some_and(|value| self.values.contains(value));
        let parse_integer = |text: Option<&String>| text?.parse::<i64>().ok();
        let operands = parse_integer(value).zip(parse_integer(self.values.first()));
        Some(match self.operator.to_lowercase().as_str() {
            "in" | "=" | "==" => is_in_values,
            "notin" | "!=" => !is_in_values,
            "exists" => value.is_some(),
            "!" | "doesnotexist" => value.is_none(),
            "gt" => operands.is_some_and(|(label_value, bound)| label_value > bound),
            "lt" => operands.is_some_and(|(label_value, bound)| label_value < bound),
            _ => return None,
        })
    }
}

/// The observed state of a Metal3Machine.
#[model]
pub struct Metal3MachineStatus {
    pub conditions: Conditions,
    pub initialization: Initialization,
    /// The dialable IP addresses, ordered by the reliability of their source, and the hostname.
    pub addresses: Vec<MachineAddress>,
    /// The failure domain in the label of the machine's host.
    pub failure_domain: String,
    /// The machine's Metal3Data.
    pub rendered_data: NameRef,
    /// The Secret with the host's metadata.
    pub meta_data: NameRef,
    /// The Secret with the host's network data.
    pub network_data: NameRef,
    /// The Secret with the host's user data.
    pub user_data: NameRef,
    /// Unused. Each condition has its own lastTransitionTime.
    pub last_updated: Option<Timestamp>,
    pub deprecated: Deprecated<LegacyStatus>,
}

/// A template from which a MachineSet or a control plane creates each Metal3Machine.
#[model]
pub struct Metal3MachineTemplate {
    pub metadata: ObjectMeta,
    pub spec: Metal3MachineTemplateSpec,
}
resource!(
    Metal3MachineTemplate,
    group::INFRASTRUCTURE,
    "v1beta2",
    "metal3machinetemplates"
);

/// The spec of a Metal3MachineTemplate.
#[model]
pub struct Metal3MachineTemplateSpec {
    #[field(required)]
    pub template: Template<Metal3MachineSpec>,
    /// Reserves a released host for the next Machine of the same deployment or control plane.
    #[field(default = false)]
    pub node_reuse: bool,
    /// Overrides dataTemplate by failure domain. A machine with a listed failure domain claims only
    /// a host in that domain.
    #[field(keys = ["failureDomain"], items = ..=32)]
    pub failure_domain_data_templates: Vec<FailureDomainDataTemplate>,
}

/// The data template for the machines of one failure domain.
#[model]
pub struct FailureDomainDataTemplate {
    /// The name of the failure domain.
    #[field(required, len = 1..=63)]
    pub failure_domain: String,
    /// The Metal3DataTemplate.
    #[field(required)]
    pub data_template: NameRef,
}
