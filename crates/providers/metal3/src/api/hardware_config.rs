//! The RAID and firmware settings of a BareMetalHost.

use capyard_api::model;

use super::hardware::RootDeviceHints;

/// RAID volumes. capyard does not configure them.
#[model]
pub struct Raid {
    /// The volumes of a hardware RAID controller.
    #[field(rename = "hardwareRAIDVolumes")]
    pub hardware: Option<Vec<HardwareVolume>>,
    /// The software RAID volumes.
    #[field(rename = "softwareRAIDVolumes")]
    pub software: Option<Vec<SoftwareVolume>>,
}

/// A volume of a RAID controller.
#[model]
pub struct HardwareVolume {
    /// The volume's name.
    pub name: String,
    /// The RAID level, such as 1 or 5+0.
    #[field(required)]
    pub level: String,
    /// The volume's size in GiB.
    pub size_gibibytes: Option<i64>,
    /// The RAID controller's name.
    pub controller: String,
    /// The names of the member disks.
    pub physical_disks: Vec<String>,
    /// The number of member disks.
    pub number_of_physical_disks: Option<i64>,
    /// True selects rotational disks, and false solid-state disks.
    pub rotational: Option<bool>,
}

/// A software RAID volume.
#[model]
pub struct SoftwareVolume {
    /// The RAID level: 0, 1 or 1+0.
    #[field(required)]
    pub level: String,
    /// The volume's size in GiB.
    pub size_gibibytes: Option<i64>,
    /// The hints that select the member disks.
    pub physical_disks: Vec<RootDeviceHints>,
    /// If true, the image is written to this volume.
    #[field(default = false)]
    pub root_volume: bool,
}

/// Firmware settings. capyard does not change them.
#[model]
pub struct BiosSettings {
    /// Enables simultaneous multithreading.
    pub simultaneous_multithreading_enabled: Option<bool>,
    /// Enables SR-IOV.
    pub sriov_enabled: Option<bool>,
    /// Enables hardware virtualization.
    pub virtualization_enabled: Option<bool>,
}
