//! Converts Ironic's inspection inventory to `Hardware`. Any field may be absent, null or of an
//! unexpected type, and then gets its default.

use std::time::Duration;

use capyard_api::json::iter_items;
use capyard_findings::Failure;
use capyard_runtime::Query;
use serde_json::Value;

use super::ironic::IronicClient;
use super::node::Node;
use crate::api::{
    Accelerator, Bios, Cpu, Disk, DiskIdentity, Firmware, Hardware, Nic, SwitchPort, SystemVendor,
    Vlan,
};

/// Gets the result of a node's last inspection.
pub(crate) struct InventoryQuery {
    pub ironic: IronicClient,
    pub node: Node,
}

impl Query for InventoryQuery {
    type Output = Option<Hardware>;

    const TIMEOUT: Duration = Duration::from_secs(40);

    fn format_id(&self) -> String {
        format!(
            "ironic/inventory/{}@{:?}",
            self.node.uuid, self.node.inspection_finished_at
        )
    }

    fn get_refresh_interval(&self, _: &Self::Output) -> Option<Duration> {
        None
    }

    async fn fetch(&self) -> Result<Self::Output, Failure> {
        let path = format!("nodes/{}/inventory", self.node.uuid);
        let body = self
            .ironic
            .get_json::<Value>(path, "get the inventory")
            .await?;
        Ok(body.map(|body| {
            parse_hardware(
                &body["inventory"],
                &body["plugin_data"],
                &self.node.properties,
            )
        }))
    }
}

fn read_string(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn read_integer(value: &Value) -> i64 {
    value.as_i64().unwrap_or_default()
}

fn parse_hardware(inventory: &Value, plugin_data: &Value, node_properties: &Value) -> Hardware {
    let system = &inventory["system_vendor"];
    let cpu = &inventory["cpu"];
    let bios = &system["firmware"];
    let mut flags = Vec::from_iter(iter_items(&cpu["flags"]).map(read_string));
    flags.sort();
    Hardware {
        hostname: read_string(&inventory["hostname"]),
        system_vendor: SystemVendor {
            manufacturer: read_string(&system["manufacturer"]),
            product_name: read_string(&system["product_name"]),
            serial_number: read_string(&system["serial_number"]),
        },
        firmware: Firmware {
            bios: Bios {
                vendor: read_string(&bios["vendor"]),
                version: read_string(&bios["version"]),
                date: read_string(&bios["build_date"]),
            },
        },
        cpu: Cpu {
            arch: read_string(&cpu["architecture"]),
            model: read_string(&cpu["model_name"]),
            clock_megahertz: read_string(&cpu["frequency"])
                .parse::<f64>()
                .ok()
                .filter(|frequency| frequency.is_finite())
                .unwrap_or_default()
                .round(),
            count: cpu["thread_count"]
                .as_i64()
                .filter(|count| *count > 0)
                .unwrap_or_else(|| read_integer(&cpu["count"])),
            flags,
        },
        ram_mebibytes: read_integer(&inventory["memory"]["physical_mb"]),
        nics: iter_items(&inventory["interfaces"])
            .flat_map(|interface| parse_nics(interface, plugin_data))
            .collect(),
        storage: iter_items(&inventory["disks"]).map(parse_disk).collect(),
        accelerators: iter_items(&node_properties["accelerators"])
            .filter(|device| device.is_object())
            .map(parse_accelerator)
            .collect(),
    }
}

/// Parses an entry that Ironic's `accelerators` inspection hook has written.
fn parse_accelerator(device: &Value) -> Accelerator {
    Accelerator {
        kind: read_string(&device["type"]),
        vendor_id: read_string(&device["vendor_id"]),
        device_id: read_string(&device["device_id"]),
        device_info: read_string(&device["device_info"]),
        pci_address: read_string(&device["pci_address"]),
    }
}

/// Returns one `Nic` for each IP address of `interface`, as upstream does. Unusable addresses are
/// kept here, and are filtered out of the Machine's status.
fn parse_nics(interface: &Value, plugin_data: &Value) -> Vec<Nic> {
    let name = read_string(&interface["name"]);
    let lldp = &plugin_data["parsed_lldp"][&name];
    let nic = Nic {
        model: format!(
            "{} {}",
            read_string(&interface["vendor"]),
            read_string(&interface["product"])
        )
        .trim_start()
        .into(),
        mac: read_string(&interface["mac_address"]),
        ip: String::new(),
        speed_gbps: read_integer(&interface["speed_mbps"]) / 1000,
        pci_address: read_string(&interface["pci_address"]),
        infiniband_client_id: read_string(&interface["client_id"]),
        pxe: plugin_data["all_interfaces"][&name]["pxe_enabled"] == true,
        vlan_id: read_integer(&lldp["switch_port_untagged_vlan_id"]),
        vlans: iter_items(&lldp["switch_port_vlans"])
            .map(|vlan| Vlan {
                id: read_integer(&vlan["id"]),
                name: read_string(&vlan["name"]),
            })
            .collect(),
        lldp: SwitchPort {
            switch_id: read_string(&lldp["switch_chassis_id"]),
            switch_system_name: read_string(&lldp["switch_system_name"]),
            port_id: read_string(&lldp["switch_port_id"]),
        },
        name,
    };
    let addresses = ["ipv4_address", "ipv6_address"].map(|family| read_string(&interface[family]));
    let nics = Vec::from_iter(
        addresses
            .into_iter()
            .filter(|ip| !ip.is_empty())
            .map(|ip| Nic { ip, ..nic.clone() }),
    );
    if nics.is_empty() { vec![nic] } else { nics }
}

fn parse_disk(disk: &Value) -> Disk {
    let names = Vec::from_iter(
        [read_string(&disk["name"]), read_string(&disk["by_path"])]
            .into_iter()
            .filter(|name| !name.is_empty()),
    );
    let rotational = disk["rotational"] == true;
    let kind = match names.first() {
        _ if rotational => "HDD",
        Some(name) if name.starts_with("/dev/nvme") => "NVME",
        _ => "SSD",
    };
    Disk {
        name: names.last().cloned().unwrap_or_default(),
        alternate_names: names,
        kind: kind.into(),
        rotational,
        size_bytes: read_integer(&disk["size"]),
        identity: DiskIdentity {
            vendor: read_string(&disk["vendor"]),
            model: read_string(&disk["model"]),
            serial_number: read_string(&disk["serial"]),
            hctl: read_string(&disk["hctl"]),
            wwn: read_string(&disk["wwn"]),
            wwn_vendor_extension: read_string(&disk["wwn_vendor_extension"]),
            wwn_with_extension: read_string(&disk["wwn_with_extension"]),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cpu_count_prefers_thread_count_to_deprecated_count() {
        let count_cpus = |cpu: Value| {
            parse_hardware(&json!({ "cpu": cpu }), &Value::Null, &Value::Null)
                .cpu
                .count
        };
        assert_eq!(count_cpus(json!({ "thread_count": 16 })), 16);
        assert_eq!(count_cpus(json!({ "thread_count": 16, "count": 8 })), 16);
        assert_eq!(count_cpus(json!({ "thread_count": null, "count": 8 })), 8);
    }

    #[test]
    fn reads_accelerators_from_node_properties() {
        let device = json!({ "vendor_id": "10de", "device_id": "1eb8", "type": "GPU", "device_info": "Tesla T4", "pci_address": "0000:3b:00.0" });
        let properties = json!({ "accelerators": ["invalid", device] });
        let hardware = parse_hardware(&Value::Null, &Value::Null, &properties);
        assert_eq!(
            json!(hardware.accelerators),
            json!([{ "vendorID": "10de", "deviceID": "1eb8", "type": "GPU", "deviceInfo": "Tesla T4", "pciAddress": "0000:3b:00.0" }])
        );
    }

    #[test]
    fn reads_infiniband_client_id() {
        let nics = parse_nics(
            &json!({ "name": "ib0", "client_id": "ff:00:01" }),
            &Value::Null,
        );
        assert_eq!(
            json!(nics),
            json!([{ "name": "ib0", "infinibandClientID": "ff:00:01" }])
        );
    }
}
