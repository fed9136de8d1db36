//! HardwareData, the inspected hardware of a host, and root device hints.

use capyard_api::{ObjectMeta, model, resource};

use super::names::HOST_GROUP;

/// The inspection result of the BareMetalHost of the same name. It survives a move.
#[model]
pub struct HardwareData {
    pub metadata: ObjectMeta,
    pub spec: HardwareDataSpec,
}
resource!(HardwareData, HOST_GROUP, "v1alpha1", "hardwaredata");

/// The stored inspection result.
#[model]
pub struct HardwareDataSpec {
    pub hardware: Option<Hardware>,
}

/// The host's hardware, as reported by the inspection ramdisk.
#[model]
pub struct Hardware {
    /// The hostname that the ramdisk had.
    pub hostname: String,
    pub system_vendor: SystemVendor,
    pub firmware: Firmware,
    pub cpu: Cpu,
    /// The memory size in MiB.
    pub ram_mebibytes: i64,
    /// The network interfaces, with one entry for each address family.
    pub nics: Vec<Nic>,
    /// The storage devices.
    pub storage: Vec<Disk>,
    /// The GPUs and other accelerators that Ironic recognizes.
    pub accelerators: Vec<Accelerator>,
}

/// A GPU or another PCI accelerator.
#[model]
pub struct Accelerator {
    /// The accelerator's type, such as GPU.
    #[field(rename = "type")]
    pub kind: String,
    /// The PCI vendor ID.
    #[field(rename = "vendorID")]
    pub vendor_id: String,
    /// The PCI device ID.
    #[field(rename = "deviceID")]
    pub device_id: String,
    /// A description of the device.
    pub device_info: String,
    /// The PCI address.
    pub pci_address: String,
}

/// The server's manufacturer and model.
#[model]
pub struct SystemVendor {
    /// The manufacturer's name.
    pub manufacturer: String,
    /// The product name.
    pub product_name: String,
    /// The server's serial number.
    pub serial_number: String,
}

/// The host's firmware.
#[model]
pub struct Firmware {
    pub bios: Bios,
}

/// The host's BIOS or UEFI firmware.
#[model]
pub struct Bios {
    /// The firmware vendor.
    pub vendor: String,
    /// The firmware version.
    pub version: String,
    /// The firmware's build date.
    pub date: String,
}

/// The host's processors.
#[model]
pub struct Cpu {
    /// The CPU architecture, such as x86_64.
    pub arch: String,
    /// The CPU model name.
    pub model: String,
    /// The clock frequency in MHz.
    pub clock_megahertz: f64,
    /// The total number of hardware threads.
    pub count: i64,
    /// The CPU feature flags.
    pub flags: Vec<String>,
}

/// A network interface.
#[model]
pub struct Nic {
    /// The interface name in the ramdisk.
    pub name: String,
    /// The vendor ID and the product ID.
    pub model: String,
    /// The interface's MAC address.
    pub mac: String,
    /// The IP address that the ramdisk reported. The installed system may have a different one.
    pub ip: String,
    /// The link speed in Gbit/s.
    pub speed_gbps: i64,
    /// The PCI address.
    pub pci_address: String,
    /// The client ID of an InfiniBand interface.
    #[field(rename = "infinibandClientID")]
    pub infiniband_client_id: String,
    /// True if the host boots from this interface.
    pub pxe: bool,
    /// The switch port's untagged VLAN.
    pub vlan_id: i64,
    /// The switch port's VLANs.
    pub vlans: Vec<Vlan>,
    pub lldp: SwitchPort,
}

/// A VLAN.
#[model]
pub struct Vlan {
    /// The VLAN ID.
    pub id: i64,
    /// The VLAN name.
    pub name: String,
}

/// The connected switch port, as reported by LLDP.
#[model]
pub struct SwitchPort {
    /// The switch's chassis ID.
    #[field(rename = "switchID")]
    pub switch_id: String,
    /// The switch's system name.
    pub switch_system_name: String,
    /// The switch port's ID.
    #[field(rename = "portID")]
    pub port_id: String,
}

/// A disk.
#[model]
pub struct Disk {
    /// The by-path device path if the disk has one, and otherwise its device name.
    pub name: String,
    /// All device paths of the disk.
    pub alternate_names: Vec<String>,
    /// The disk type: HDD, SSD or NVME.
    #[field(rename = "type")]
    pub kind: String,
    /// True for a rotational disk.
    pub rotational: bool,
    /// The disk size in bytes.
    pub size_bytes: i64,
    #[serde(flatten)]
    #[field(required)]
    pub identity: DiskIdentity,
}

/// The attributes that identify a disk.
#[model]
pub struct DiskIdentity {
    /// The disk's vendor. A root device hint matches a substring.
    pub vendor: String,
    /// The disk's model. A root device hint matches a substring.
    pub model: String,
    /// The disk's serial number.
    pub serial_number: String,
    /// The SCSI address, such as 0:0:0:0.
    pub hctl: String,
    /// The World Wide Name (WWN).
    pub wwn: String,
    /// The vendor extension of the WWN.
    pub wwn_vendor_extension: String,
    /// The WWN followed by its vendor extension.
    pub wwn_with_extension: String,
}

/// Selects the root disk. The disk must match every hint that is set.
#[model]
pub struct RootDeviceHints {
    /// The device path, such as /dev/sda or a path under /dev/disk/by-path.
    pub device_name: String,
    /// The minimum disk size in GiB.
    #[field(range = 0..)]
    pub min_size_gigabytes: i64,
    /// True selects a rotational disk, and false a solid-state disk.
    pub rotational: Option<bool>,
    #[serde(flatten)]
    #[field(required)]
    pub identity: DiskIdentity,
}
