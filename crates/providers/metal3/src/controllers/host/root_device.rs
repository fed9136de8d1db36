//! Root device hints, which select the disk that the image is written to.

use capyard_findings::Blocker;
use serde_json::{Map, Value};

use crate::api::{BareMetalHost, Disk, DiskIdentity, RootDeviceHints};
use crate::codes::ROOT_DISK_MISSING;

const GIB: i64 = 1 << 30;

/// Returns `spec.rootDeviceHints`, or else the hints of the host's hardware profile. A host with a
/// software RAID root volume has no hints.
pub(crate) fn get_hints(host: &BareMetalHost) -> RootDeviceHints {
    if host
        .spec
        .raid
        .software
        .iter()
        .flatten()
        .any(|volume| volume.root_volume)
    {
        return RootDeviceHints::default();
    }
    host.spec
        .root_device_hints
        .clone()
        .or_else(|| get_profile_hints(get_profile_name(host)))
        .or_else(|| get_profile_hints("unknown"))
        .unwrap_or_default()
}

/// Returns the default hints of the hardware profile named `profile`, or `None` if it is unknown.
pub(crate) fn get_profile_hints(profile: &str) -> Option<RootDeviceHints> {
    let match_device_name = |name: &str| RootDeviceHints {
        device_name: name.into(),
        ..RootDeviceHints::default()
    };
    let match_hctl = |hctl: &str| RootDeviceHints {
        identity: DiskIdentity {
            hctl: hctl.into(),
            ..Default::default()
        },
        ..Default::default()
    };
    Some(match profile {
        "libvirt" => match_device_name("/dev/vda"),
        "openstack" => match_device_name("/dev/vdb"),
        "dell" => match_hctl("0:0:0:0"),
        "dell-raid" => match_hctl("0:2:0:0"),
        "empty" => RootDeviceHints::default(),
        "unknown" => match_device_name("/dev/sda"),
        _ => return None,
    })
}

pub(super) fn get_profile_name(host: &BareMetalHost) -> &str {
    match host.spec.hardware_profile.as_str() {
        "" if host
            .spec
            .bmc
            .as_ref()
            .is_some_and(|bmc| bmc.address.starts_with("libvirt")) =>
        {
            "libvirt"
        }
        "" => "unknown",
        profile => profile,
    }
}

/// Returns Ironic's hint name, the operator and the value of each field. `s==` is an exact match,
/// and `<in>` a substring match.
fn list_identity_fields(identity: &DiskIdentity) -> [(&'static str, &'static str, &str); 7] {
    [
        ("model", "<in>", &identity.model),
        ("vendor", "<in>", &identity.vendor),
        ("serial", "s==", &identity.serial_number),
        ("hctl", "s==", &identity.hctl),
        ("wwn", "s==", &identity.wwn),
        ("wwn_with_extension", "s==", &identity.wwn_with_extension),
        (
            "wwn_vendor_extension",
            "s==",
            &identity.wwn_vendor_extension,
        ),
    ]
}

/// Converts `hints` to the format of Ironic's `root_device`.
pub(super) fn to_ironic_hints(hints: &RootDeviceHints) -> Map<String, Value> {
    let device_key = if hints.device_name.starts_with("/dev/disk/by-path/") {
        "by_path"
    } else {
        "name"
    };
    let mut root_device = Map::new();
    for (key, operator, value) in list_identity_fields(&hints.identity).into_iter().chain([(
        device_key,
        "s==",
        hints.device_name.as_str(),
    )]) {
        if !value.is_empty() {
            root_device.insert(key.into(), format!("{operator} {value}").into());
        }
    }
    if hints.min_size_gigabytes > 0 {
        root_device.insert(
            "size".into(),
            format!(">= {}", hints.min_size_gigabytes).into(),
        );
    }
    if let Some(rotational) = hints.rotational {
        root_device.insert("rotational".into(), rotational.to_string().into());
    }
    root_device
}

/// Returns whether `disk` matches all `hints`. It ignores case, as the ramdisk does.
fn matches_hints(disk: &Disk, hints: &RootDeviceHints) -> bool {
    let mut field_pairs = list_identity_fields(&hints.identity)
        .into_iter()
        .zip(list_identity_fields(&disk.identity));
    let matches_identity = field_pairs.all(|((_, operator, hint), (_, _, actual))| {
        let hint = hint.trim().to_lowercase();
        let actual = actual.trim().to_lowercase();
        hint.is_empty()
            || if operator == "<in>" {
                actual.contains(&hint)
            } else {
                actual == hint
            }
    });
    let matches_name = disk
        .alternate_names
        .iter()
        .chain([&disk.name])
        .any(|name| name.eq_ignore_ascii_case(&hints.device_name));
    (matches_name || hints.device_name.is_empty())
        && disk.size_bytes / GIB >= hints.min_size_gigabytes
        && hints
            .rotational
            .is_none_or(|rotational| rotational == disk.rotational)
        && matches_identity
}

/// Returns a blocker if no inspected disk matches the host's hints. The check is left to the
/// ramdisk if no disks are recorded, or if they are from the BMC, which knows no device paths.
pub(crate) fn check_hints(host: &BareMetalHost) -> Result<(), Blocker> {
    let disks = host
        .status
        .hardware
        .as_ref()
        .map_or(&[][..], |hardware| &hardware.storage);
    let hints = get_hints(host);
    if disks.is_empty()
        || host.spec.uses_fast_inspection()
        || disks.iter().any(|disk| matches_hints(disk, &hints))
    {
        return Ok(());
    }
    let hints_label = if host.spec.root_device_hints.is_some() {
        "hints"
    } else {
        "default hints"
    };
    let disk_list = Vec::from_iter(disks.iter().map(format_disk)).join(", ");
    let cause = format!(
        "no disk matches the {hints_label} {}; the host has {disk_list}",
        serde_json::json!(hints)
    );
    Err(Blocker::new(
        ROOT_DISK_MISSING,
        cause,
        "select one of these disks in the host's spec.rootDeviceHints",
    ))
}

fn format_disk(disk: &Disk) -> String {
    let size = format!("{} GiB", disk.size_bytes / GIB);
    let mut attributes = vec![
        size.as_str(),
        &disk.kind,
        &disk.identity.model,
        &disk.identity.serial_number,
    ];
    attributes.retain(|attribute| !attribute.is_empty());
    let name = disk.alternate_names.first().unwrap_or(&disk.name);
    format!("{name} ({})", attributes.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Builds a host with a 100 GiB NVMe disk and a 2000 GiB rotational disk.
    fn build_host(hints: Value) -> BareMetalHost {
        let storage = json!([
            {
                "name": "/dev/disk/by-path/pci-1",
                "alternateNames": ["/dev/nvme0n1", "/dev/disk/by-path/pci-1"],
                "type": "NVME",
                "sizeBytes": 100 * GIB,
                "model": "Fast Drive",
                "serialNumber": "S1",
            },
            { "name": "/dev/sdb", "type": "HDD", "rotational": true, "sizeBytes": 2000 * GIB },
        ]);
        serde_json::from_value(json!({
            "spec": { "online": false, "rootDeviceHints": hints },
            "status": { "hardware": { "storage": storage } },
        }))
        .unwrap()
    }

    #[test]
    fn accepts_hints_that_match_one_disk() {
        for hints in [
            json!({ "deviceName": "/dev/nvme0n1" }),
            json!({ "model": "fast", "minSizeGigabytes": 100 }),
            json!({}),
        ] {
            assert_eq!(check_hints(&build_host(hints)), Ok(()));
        }
    }

    #[test]
    fn rejects_hints_that_match_different_disks() {
        assert!(
            check_hints(&build_host(
                json!({ "rotational": false, "minSizeGigabytes": 101 })
            ))
            .is_err()
        );
    }

    #[test]
    fn skips_check_after_fast_inspection() {
        let mut host = build_host(json!({ "deviceName": "/dev/sda" }));
        host.spec.inspection_mode = Some(crate::api::InspectionMode::Fast);
        assert_eq!(check_hints(&host), Ok(()));
    }

    #[test]
    fn root_volume_disables_default_hints() {
        let mut host = build_host(Value::Null);
        let raid = json!({ "softwareRAIDVolumes": [{ "level": "1", "rootVolume": true }] });
        host.spec.raid = serde_json::from_value(raid).unwrap();
        assert_eq!(get_hints(&host), RootDeviceHints::default());
    }

    #[test]
    fn rejects_partial_serial_number() {
        assert!(check_hints(&build_host(json!({ "serialNumber": "S" }))).is_err());
    }

    #[test]
    fn lists_disks_when_default_hints_do_not_match() {
        assert_eq!(
            check_hints(&build_host(Value::Null)).unwrap_err().cause,
            "no disk matches the default hints {\"deviceName\":\"/dev/sda\"}; the host has \
             /dev/nvme0n1 (100 GiB, NVME, Fast Drive, S1), /dev/sdb (2000 GiB, HDD)"
        );
    }

    #[test]
    fn converts_hints_to_ironic_operators() {
        let host = build_host(json!({
            "deviceName": "/dev/disk/by-path/pci-1",
            "vendor": "ATA",
            "wwn": "0x5",
            "minSizeGigabytes": 9,
            "rotational": false,
        }));
        let expected = json!({
            "by_path": "s== /dev/disk/by-path/pci-1",
            "vendor": "<in> ATA",
            "wwn": "s== 0x5",
            "size": ">= 9",
            "rotational": "false",
        });
        assert_eq!(Value::from(to_ironic_hints(&get_hints(&host))), expected);
    }
}
