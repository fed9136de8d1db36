//! Validation for BareMetalHost.

use capyard_api::{FieldPath, Resource};
use capyard_findings::Finding;
use capyard_manifest::codes::{INVALID_VALUE, UNSUPPORTED};
use capyard_manifest::{ObjectKey, ValidationContext};

use super::host_annotations::check_annotations;
use super::image::{check_image, report_ignored_config_drive};
use super::references::check_same_namespace;
use crate::api::{
    BareMetalHost, BootMode, HostSpec, HostState, Image, ProvisioningStatus, Raid, annotation,
};
use crate::client::bmc::Bmc;
use crate::controllers::host::{
    HARDWARE_CONFIG_UNSUPPORTED, SWITCH_CONFIG_FIX, SWITCH_CONFIG_UNSUPPORTED,
    find_unsupported_field, root_device,
};

const HARDWARE_VOLUMES_PATH: &str = "spec.raid.hardwareRAIDVolumes";

pub(super) fn check_host(host: &BareMetalHost, context: &mut ValidationContext) {
    let spec = &host.spec;
    let previous = context
        .previous()
        .and_then(|previous| previous.parse::<BareMetalHost>());
    let hex_digit_count = host.name().chars().filter(char::is_ascii_hexdigit).count();
    let group_lengths = Vec::from_iter(host.name().split('-').map(str::len));
    let is_uuid = hex_digit_count == 32 && matches!(group_lengths[..], [32] | [8, 4, 4, 4, 12]);
    if is_uuid {
        context.report_invalid(
            "metadata.name",
            "a host's name cannot be a UUID, because Ironic would interpret it as a node ID",
            "set metadata.name to a value that is not a UUID",
        );
    }
    check_bmc(host, context);
    check_raid(context, &spec.raid);
    check_root_volume(context, spec);
    check_annotations(host, context);
    for path in ["spec.userData", "spec.metaData", "spec.networkData"] {
        check_same_namespace(context, &path.into());
    }
    if let Some(image) = spec.image() {
        check_image(context, &"spec.image".into(), image);
    }
    if spec.disable_power_off && !spec.online {
        context.report_invalid(
            "spec.online",
            "a host with disablePowerOff cannot be offline",
            "set online to true",
        );
    }
    check_unsupported_fields(
        context,
        spec,
        &previous.as_ref().unwrap_or(host).status.provisioning,
    );
    check_ignored_fields(context, spec);
    let device_name = spec
        .root_device_hints
        .as_ref()
        .map_or("", |hints| &hints.device_name);
    let is_supported_path = device_name
        .strip_prefix("/dev/")
        .is_some_and(|rest| !rest.trim_start_matches("disk/by-path/").contains('/'));
    if !device_name.is_empty() && !is_supported_path {
        let help = "set deviceName to /dev/NAME or /dev/disk/by-path/NAME, or select the disk by serialNumber or wwn";
        context.report_invalid(
            "spec.rootDeviceHints.deviceName",
            "the ramdisk does not support this deviceName format",
            help,
        );
    }

    let Some(previous) = previous else {
        return check_unique_addresses(context);
    };
    if !previous.spec.boot_mac_address.is_empty()
        && !previous
            .spec
            .boot_mac_address
            .eq_ignore_ascii_case(&spec.boot_mac_address)
    {
        context.check_immutable(
            "spec.bootMACAddress",
            "delete the host, and create it again",
        );
    }
    let is_in_operation = matches!(
        previous.state(),
        HostState::Inspecting
            | HostState::Preparing
            | HostState::Provisioning
            | HostState::Deprovisioning
    );
    if is_in_operation && spec.externally_provisioned && !previous.spec.externally_provisioned {
        let message = format!(
            "externallyProvisioned cannot be enabled while the host is {}",
            previous.state()
        );
        context.report_invalid(
            "spec.externallyProvisioned",
            message,
            "wait until the host is available or provisioned",
        );
    }
    let is_registered = !matches!(
        previous.state(),
        HostState::Unknown | HostState::Unmanaged | HostState::Registering
    );
    if is_registered && previous.status.operational_status != "detached" {
        context.check_immutable(
            "spec.bmc.address",
            &format!(
                "first detach the host, with the annotation {}",
                annotation::DETACHED
            ),
        );
    }
}

/// Reports the settings that capyard does not implement, unless `applied_status` shows that they
/// are already in effect.
fn check_unsupported_fields(
    context: &mut ValidationContext,
    spec: &HostSpec,
    applied_status: &ProvisioningStatus,
) {
    if spec.firmware != Default::default() && spec.firmware != applied_status.firmware {
        let finding = Finding::refusal(UNSUPPORTED, HARDWARE_CONFIG_UNSUPPORTED)
            .help("apply the settings through the BMC, and remove spec.firmware");
        context.report("spec.firmware", finding);
    }
    if let Some(field) =
        find_unsupported_field(spec, applied_status).filter(|field| *field != "spec.firmware")
    {
        context.report_unsupported(
            field,
            HARDWARE_CONFIG_UNSUPPORTED,
            "create the volumes through the BMC, and remove spec.raid",
        );
    } else if spec.raid.hardware.as_ref().is_some_and(Vec::is_empty)
        && spec.raid.hardware != applied_status.raid.hardware
    {
        let help = "delete the volumes through the BMC, and remove hardwareRAIDVolumes";
        context.report_unsupported(
            HARDWARE_VOLUMES_PATH,
            "capyard does not remove RAID volumes",
            help,
        );
    }
    if !spec.network_interfaces.is_empty() {
        context.report_unsupported(
            "spec.networkInterfaces",
            SWITCH_CONFIG_UNSUPPORTED,
            SWITCH_CONFIG_FIX,
        );
    }
    if !spec.preprovisioning_network_data_name.is_empty() {
        context.report_unsupported(
            "spec.preprovisioningNetworkDataName",
            "capyard passes no network data to the ramdisk, so the ramdisk needs DHCP",
            "enable DHCP on the provisioning network; the installed system still receives this Secret",
        );
    }
}

fn check_ignored_fields(context: &mut ValidationContext, spec: &HostSpec) {
    let help = "set the Machine's spec.taints, or those of the bootstrap config";
    context.warn_if_ignored(
        "spec.taints",
        "a host's taints are not applied to any Node",
        help,
    );
    if root_device::get_profile_hints(&spec.hardware_profile).is_none() {
        context.warn_if_ignored(
            "spec.hardwareProfile",
            "spec.hardwareProfile is not a known profile",
            "select the disk with rootDeviceHints",
        );
    }
    if spec.image().is_some_and(|image| !image.is_oci()) {
        context.warn_if_ignored(
            "spec.image.ociAuthSecretName",
            "only an oci:// image uses registry credentials",
            "remove ociAuthSecretName",
        );
    }
    // The fields that a Metal3Machine sets on its host have been validated on the Metal3Machine.
    if spec.image().is_some_and(Image::is_live_iso) && spec.consumer_ref.name.is_empty() {
        for path in ["spec.userData", "spec.metaData", "spec.networkData"] {
            report_ignored_config_drive(context, path.into());
        }
        context.warn_if_ignored(
            "spec.rootDeviceHints",
            "a live ISO is not written to a disk",
            "remove rootDeviceHints, or use a disk image",
        );
    }
}

fn check_bmc(host: &BareMetalHost, context: &mut ValidationContext) {
    let Some(details) = host.spec.bmc.as_ref().filter(|bmc| !bmc.address.is_empty()) else {
        return;
    };
    context.require_secret_key(
        "spec.bmc.credentialsName",
        &details.credentials_name,
        "username",
    );
    if context
        .objects
        .get_input(&ObjectKey::new(
            "",
            "Secret",
            context.namespace(),
            &details.credentials_name,
        ))
        .is_some()
    {
        context.require_secret_key(
            "spec.bmc.credentialsName",
            &details.credentials_name,
            "password",
        );
    }
    let bmc = Bmc::parse(&details.address);
    if let Err(blocker) = &bmc {
        let mut finding = Finding::error(blocker.code.clone(), &blocker.cause).help(&blocker.fix);
        finding.is_refused = true;
        context.report("spec.bmc.address", finding);
    }
    if host.spec.uses_fast_inspection()
        && let Ok(bmc) = &bmc
        && let Err(blocker) = bmc.get_fast_inspect_interface()
    {
        context.report_invalid("spec.inspectionMode", blocker.cause, &blocker.fix);
    }
    if bmc.as_ref().is_ok_and(Bmc::is_ipmi) {
        if host.spec.boot_mode() == BootMode::SecureBoot {
            context.report_invalid(
                "spec.bootMode",
                "IPMI cannot enable secure boot",
                "use UEFI, or a Redfish address",
            );
        }
        if context.subject.is_set(HARDWARE_VOLUMES_PATH) {
            context.report_invalid(
                HARDWARE_VOLUMES_PATH,
                "IPMI cannot configure hardware RAID",
                "remove hardwareRAIDVolumes",
            );
        }
    }
    if host.spec.boot_mac_address.is_empty()
        && (bmc.is_ok_and(|bmc| bmc.scheme == "libvirt") || !host.is_inspection_enabled())
    {
        context.report_invalid(
            "spec",
            "bootMACAddress is required with the libvirt scheme, or if inspection is disabled",
            "set bootMACAddress",
        );
    }
}

fn check_raid(context: &mut ValidationContext, raid: &Raid) {
    let hardware_volumes = raid.hardware.as_deref().unwrap_or_default();
    if let Some(first_volume) = raid.software.iter().flatten().next() {
        if !hardware_volumes.is_empty() {
            let message = "hardwareRAIDVolumes and softwareRAIDVolumes are mutually exclusive";
            context.report_invalid(
                "spec.raid.softwareRAIDVolumes",
                message,
                "remove hardwareRAIDVolumes or softwareRAIDVolumes",
            );
        }
        if first_volume.level != "1" {
            let message =
                "the first software RAID volume is the boot volume, and must have level 1";
            context.report_invalid(
                "spec.raid.softwareRAIDVolumes[0].level",
                message,
                "use the level \"1\"",
            );
        }
    }
    for (index, volume) in hardware_volumes
        .iter()
        .enumerate()
        .filter(|(_, volume)| !volume.physical_disks.is_empty())
    {
        let path = FieldPath::from(HARDWARE_VOLUMES_PATH).index(index);
        let disk_count = volume.physical_disks.len();
        if volume.controller.is_empty() {
            context.report_invalid(
                path.key("physicalDisks"),
                "physicalDisks requires a controller",
                "set controller",
            );
        }
        if volume
            .number_of_physical_disks
            .is_some_and(|count| usize::try_from(count) != Ok(disk_count))
        {
            let message = format!(
                "numberOfPhysicalDisks differs from the {disk_count} items of physicalDisks"
            );
            context.report_invalid(
                path.key("numberOfPhysicalDisks"),
                message,
                "remove numberOfPhysicalDisks",
            );
        }
    }
}

/// Allows `rootVolume` on one software RAID volume of level 1, and not with `rootDeviceHints`.
fn check_root_volume(context: &mut ValidationContext, spec: &HostSpec) {
    let volumes = spec.raid.software.iter().flatten().enumerate();
    let root_volumes = volumes.filter(|(_, volume)| volume.root_volume);
    for (previous_count, (index, volume)) in root_volumes.enumerate() {
        let message = if previous_count > 0 {
            "only one volume can have rootVolume"
        } else if spec.root_device_hints.is_some() {
            "rootVolume and rootDeviceHints are mutually exclusive"
        } else if volume.level != "1" {
            "the root volume must have level 1"
        } else {
            continue;
        };
        let path = FieldPath::from("spec.raid.softwareRAIDVolumes").index(index);
        context.report_invalid(path.key("rootVolume"), message, "remove rootVolume");
    }
}

/// Rejects a host whose boot MAC or BMC address duplicates another host's, because both would
/// manage the same server.
fn check_unique_addresses(context: &mut ValidationContext) {
    for field in ["spec.bootMACAddress", "spec.bmc.address"] {
        let Some(address) = context
            .subject
            .get_str(field)
            .filter(|text| !text.is_empty())
        else {
            continue;
        };
        let first_match = context
            .objects
            .find_by_field("BareMetalHost", field, address, 1)
            .pop();
        if let Some(other) =
            first_match.filter(|other| other.document.key() != context.subject.document.key())
        {
            let finding = Finding::error(
                INVALID_VALUE,
                format!("host {} has the same address", other.document.name()),
            );
            context.report(
                field,
                finding
                    .related(other.locate(field), "here")
                    .help("set a unique address for each host"),
            );
        }
    }
}
