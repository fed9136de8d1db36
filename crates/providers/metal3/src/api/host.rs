//! BareMetalHost.

use std::fmt;

use capyard_api::builtin::Taint;
use capyard_api::{Conditions, ObjectMeta, model, resource};
use jiff::Timestamp;

use super::hardware::{Hardware, RootDeviceHints};
use super::hardware_config::{BiosSettings, Raid};
use super::names::{HOST_GROUP, annotation};
use super::references::{NameRef, ObjectRef};
use super::switch_port::{AppliedAttachment, HostNetworkInterface};

/// A physical server that is managed through its BMC.
#[model]
pub struct BareMetalHost {
    pub metadata: ObjectMeta,
    pub spec: HostSpec,
    pub status: HostStatus,
}
resource!(BareMetalHost, HOST_GROUP, "v1alpha1", "baremetalhosts", conditions_in conditions, |_| ());

impl BareMetalHost {
    /// Returns `status.provisioning.state`.
    pub fn state(&self) -> HostState {
        self.status.provisioning.state
    }

    /// Returns the name of the Metal3Machine that has claimed the host.
    pub(crate) fn get_machine_name(&self) -> Option<&str> {
        let consumer = &self.spec.consumer_ref;
        let is_same_namespace =
            consumer.namespace.is_empty() || consumer.namespace == self.metadata.namespace;
        (consumer.kind == "Metal3Machine" && is_same_namespace).then_some(&consumer.name)
    }

    /// Returns `spec.bootMACAddress`, or else the MAC address of the interface that the ramdisk
    /// booted from.
    pub(crate) fn get_boot_mac(&self) -> &str {
        let pxe_nic = self
            .status
            .hardware
            .iter()
            .flat_map(|hardware| &hardware.nics)
            .find(|nic| nic.pxe);
        match (self.spec.boot_mac_address.as_str(), pxe_nic) {
            ("", Some(nic)) => &nic.mac,
            (configured_mac, _) => configured_mac,
        }
    }

    pub(crate) fn may_be_running_os(&self) -> bool {
        matches!(
            self.state(),
            HostState::Provisioning | HostState::Provisioned | HostState::Deprovisioning
        )
    }

    pub(crate) fn is_inspection_enabled(&self) -> bool {
        self.spec.inspection_mode != Some(InspectionMode::Disabled)
            && self.metadata.annotation(annotation::INSPECT) != Some("disabled")
    }
}

/// The host's BMC, and what to install on the host.
#[model]
pub struct HostSpec {
    pub bmc: Option<BmcDetails>,
    /// The MAC address of the interface that the host boots from.
    #[field(
        rename = "bootMACAddress",
        pattern = "^([0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5})?$"
    )]
    pub boot_mac_address: String,
    /// The firmware boot mode. The default is UEFI.
    pub boot_mode: Option<BootMode>,
    /// The CPU architecture, such as x86_64 or aarch64. The default is the inspected one.
    pub architecture: String,
    /// True if the host should be powered on.
    #[field(required)]
    pub online: bool,
    /// If true, the host may be rebooted but is never powered off.
    pub disable_power_off: bool,
    /// The object that has claimed the host. No other object may claim it.
    pub consumer_ref: ObjectRef,
    /// The image to write to the root disk. Removing this field deprovisions the host.
    pub image: Option<Image>,
    pub custom_deploy: Option<CustomDeploy>,
    /// Selects the disk that the image is written to. The default is /dev/sda.
    pub root_device_hints: Option<RootDeviceHints>,
    /// The Secret with the config drive's user data, under the key userData or value.
    pub user_data: NameRef,
    /// The Secret with the config drive's metadata, under the key metaData or value.
    pub meta_data: NameRef,
    /// The Secret with the config drive's network data, under the key networkData or value.
    pub network_data: NameRef,
    /// A Secret with network data, used if networkData is unset. The ramdisk does not get it.
    pub preprovisioning_network_data_name: String,
    /// Whether to erase the disks' partition tables before and after use.
    #[field(default = "metadata")]
    pub automated_cleaning_mode: Option<AutomatedCleaningMode>,
    /// How to inspect the hardware: agent, the default, boots the ramdisk, and fast queries the BMC.
    pub inspection_mode: Option<InspectionMode>,
    /// If true, another tool has provisioned the host, and only its power state is managed.
    pub externally_provisioned: bool,
    pub raid: Raid,
    pub firmware: BiosSettings,
    /// The switch port configuration of each interface. capyard does not apply it.
    pub network_interfaces: Vec<HostNetworkInterface>,
    /// Selects the default root disk: libvirt, dell, dell-raid, openstack, or empty for no hints.
    pub hardware_profile: String,
    /// A free-form description. The controllers do not use it.
    pub description: String,
    /// Ignored, as in upstream's operator.
    pub taints: Vec<Taint>,
}

impl HostSpec {
    /// Returns `spec.image`, unless its URL is empty.
    pub(crate) fn image(&self) -> Option<&Image> {
        self.image.as_ref().filter(|image| !image.url.is_empty())
    }

    /// Returns the name of the custom deploy step, unless it is empty.
    pub(crate) fn get_deploy_step(&self) -> Option<&str> {
        self.custom_deploy
            .as_ref()
            .map(|custom_deploy| custom_deploy.method.as_str())
            .filter(|method| !method.is_empty())
    }

    /// Returns whether inspection queries the BMC instead of booting the ramdisk.
    pub(crate) fn uses_fast_inspection(&self) -> bool {
        self.inspection_mode == Some(InspectionMode::Fast)
    }

    pub(crate) fn boot_mode(&self) -> BootMode {
        self.boot_mode.unwrap_or(BootMode::Uefi)
    }

    /// Returns whether the spec has an image or a custom deploy step.
    pub(crate) fn specifies_os(&self) -> bool {
        self.image().is_some() || self.get_deploy_step().is_some()
    }
}

/// The host's baseboard management controller (BMC).
#[model]
pub struct BmcDetails {
    /// The BMC's URL, such as redfish://10.0.0.21/redfish/v1/Systems/1 or ipmi://10.0.0.21.
    #[field(required)]
    pub address: String,
    /// The Secret with the keys username and password.
    #[field(required)]
    pub credentials_name: String,
    /// If true, the BMC's TLS certificate is not verified.
    pub disable_certificate_verification: bool,
}

/// A firmware boot mode.
#[model]
pub enum BootMode {
    #[serde(rename = "UEFI")]
    Uefi,
    #[serde(rename = "UEFISecureBoot")]
    SecureBoot,
    #[serde(rename = "legacy")]
    Legacy,
}

/// Whether Ironic erases the disks' partition tables before and after use.
#[model]
#[serde(rename_all = "lowercase")]
pub enum AutomatedCleaningMode {
    Metadata,
    Disabled,
}

/// Whether and how Ironic inspects the hardware.
#[model]
#[serde(rename_all = "lowercase")]
pub enum InspectionMode {
    Disabled,
    Agent,
    Fast,
}

/// The format of an image file.
#[model]
#[serde(rename_all = "kebab-case")]
pub enum DiskFormat {
    Raw,
    Qcow2,
    Vdi,
    Vmdk,
    LiveIso,
}

/// An operating system image.
#[model]
pub struct Image {
    /// The URL from which the host downloads the image.
    #[field(required)]
    pub url: String,
    /// The image's checksum, or the URL of a checksum file. Optional for live ISOs and OCI images.
    pub checksum: String,
    /// The checksum algorithm: md5, sha256, sha512 or auto. The default is auto.
    pub checksum_type: String,
    /// The image's disk format. A live ISO is booted directly, and gets no config drive.
    pub format: Option<DiskFormat>,
    /// A Secret of the type dockerconfigjson, for an oci:// URL.
    pub oci_auth_secret_name: String,
}

impl Image {
    pub(crate) fn is_live_iso(&self) -> bool {
        self.format == Some(DiskFormat::LiveIso)
    }

    pub(crate) fn lacks_checksum(&self) -> bool {
        self.checksum.is_empty() && !self.is_live_iso() && !self.is_oci()
    }

    pub(crate) fn is_oci(&self) -> bool {
        self.url.starts_with("oci://")
    }
}

/// Provisions the host with a deploy step from a custom ramdisk.
#[model]
pub struct CustomDeploy {
    /// The name of the deploy step.
    #[field(required)]
    pub method: String,
}

/// The observed state of a BareMetalHost.
#[model]
pub struct HostStatus {
    pub conditions: Conditions,
    pub provisioning: ProvisioningStatus,
    /// The operational status: OK, discovered, error, delayed or detached.
    pub operational_status: String,
    /// The category of the current error, such as registration error.
    pub error_type: String,
    /// The message of the current error.
    pub error_message: String,
    /// The number of consecutive failures. Each one doubles the backoff before the next retry.
    #[field(default = 0)]
    pub error_count: i32,
    /// The number of consecutive failed deployments of lastAttemptedImage. At 5, retries stop.
    #[field(default = 0)]
    pub provisioning_fail_count: i32,
    /// The image of the latest deployment attempt.
    pub last_attempted_image: Option<Image>,
    /// The switch port configuration that upstream's operator applied.
    pub applied_network_attachment_configs: Vec<AppliedAttachment>,
    /// The time of the last state change, failure or retry.
    pub last_updated: Option<Timestamp>,
    /// True if the host is powered on.
    pub powered_on: Option<bool>,
    pub hardware: Option<Hardware>,
    /// The hardware profile that selects the default root disk.
    pub hardware_profile: String,
    /// The credentials that were last sent to Ironic.
    pub tried_credentials: CredentialsStatus,
    /// The credentials that the BMC last accepted.
    pub good_credentials: CredentialsStatus,
    pub operation_history: OperationHistory,
}

/// The host's provisioning state, and what is installed or being installed.
#[model]
pub struct ProvisioningStatus {
    /// The provisioning state, such as inspecting, available or provisioned.
    #[schemars(with = "String")]
    pub state: HostState,
    /// The UUID of the host's Ironic node.
    #[field(rename = "ID")]
    pub id: String,
    /// The boot mode that the host was provisioned with.
    pub boot_mode: Option<BootMode>,
    pub image: Option<Image>,
    pub custom_deploy: Option<CustomDeploy>,
    pub root_device_hints: Option<RootDeviceHints>,
    pub raid: Raid,
    pub firmware: BiosSettings,
}

/// The lifecycle state of a BareMetalHost.
#[model]
#[derive(Default)]
#[serde(rename_all = "lowercase")]
pub enum HostState {
    Unmanaged,
    Registering,
    Inspecting,
    Preparing,
    #[serde(alias = "ready")]
    Available,
    Provisioning,
    Provisioned,
    #[serde(rename = "externally provisioned")]
    ExternallyProvisioned,
    Deprovisioning,
    #[serde(rename = "powering off before delete")]
    PoweringOff,
    Deleting,
    /// The host is new, or has lost its status.
    #[default]
    #[serde(rename = "", other)]
    Unknown,
}

impl fmt::Display for HostState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            serde_json::json!(self)
                .as_str()
                .filter(|name| !name.is_empty())
                .unwrap_or("new"),
        )
    }
}

/// Identifies one version of a credentials Secret.
#[model]
pub struct CredentialsStatus {
    /// The Secret.
    pub credentials: NameRef,
    /// The Secret's resource version.
    pub credentials_version: String,
}

/// The start and end time of the latest run of each operation.
#[model]
pub struct OperationHistory {
    /// The latest registration.
    pub register: OperationPeriod,
    /// The latest inspection.
    pub inspect: OperationPeriod,
    /// The latest provisioning.
    pub provision: OperationPeriod,
    /// The latest deprovisioning.
    pub deprovision: OperationPeriod,
}

/// The time interval of one operation.
#[model]
pub struct OperationPeriod {
    /// The start time.
    #[schemars(extend("nullable" = true))]
    pub start: Option<Timestamp>,
    /// The time at which the operation ended or its last attempt failed. It is unset while it runs.
    #[schemars(extend("nullable" = true))]
    pub end: Option<Timestamp>,
}
