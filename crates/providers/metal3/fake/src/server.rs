//! A fake bare-metal server: its boot state and disk contents.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_testkit::CommandOutput;
use capyard_testkit_guest::Guest;
use serde_json::{Value, json};

/// What a server has booted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BootState {
    PoweredOff,
    Ramdisk,
    Disk,
}

/// The state of one fake server.
#[derive(Clone)]
pub struct Server {
    pub(super) number: u8,
    /// The IPv4 address in the ramdisk's inventory.
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: String,
    /// If true, the ramdisk cannot reach Ironic.
    pub is_disconnected: bool,
    /// While true, the installed system does not start.
    pub is_boot_delayed: bool,
    pub boot_state: BootState,
    /// The number of times that it has been powered on.
    pub boot_count: u32,
    /// The system on its disk.
    pub system: Option<InstalledSystem>,
    /// The ramdisk operations so far: `inspect`, `erase` or `write`.
    pub log: Vec<&'static str>,
    /// The command results of the current ramdisk boot.
    pub(super) commands: Vec<Value>,
}

/// An image on a disk, with the files of its config drive.
#[derive(Clone, Debug, PartialEq)]
pub struct InstalledSystem {
    pub image: String,
    pub meta_data: Value,
    pub network_data: Value,
    pub user_data: String,
}

impl Server {
    /// Server 0 has the addresses of the host in the Metal3 bug report that the tests reproduce.
    pub(super) fn new(number: u8, network: Ipv4Addr) -> Self {
        Self {
            number,
            ipv4: Some(Ipv4Addr::from_bits(
                network.to_bits() + 29 + u32::from(number),
            )),
            ipv6: format!("fe80::5054:ff:fe07:37{:x}%enp1s0", 0xd1 + number),
            is_disconnected: false,
            is_boot_delayed: false,
            boot_state: BootState::PoweredOff,
            boot_count: 0,
            system: None,
            log: Vec::new(),
            commands: Vec::new(),
        }
    }

    /// Returns the name of its BareMetalHost.
    pub fn get_name(&self) -> String {
        format!("host-{}", self.number)
    }

    pub(super) fn get_uuid(&self) -> String {
        format!("00000000-0000-4000-8000-{:012}", self.number)
    }

    pub(super) fn get_mac_address(&self) -> String {
        format!("52:54:00:07:37:{:x}", 0xd1 + self.number)
    }

    pub(super) fn build_inventory(&self) -> Value {
        let nic = json!({ "name": "enp1s0", "mac_address": self.get_mac_address(), "ipv4_address": self.ipv4, "ipv6_address": self.ipv6 });
        json!({
            "hostname": "localhost.localdomain",
            "interfaces": [nic],
            "cpu": { "architecture": "x86_64", "count": 4, "frequency": "2400.0000" },
            "memory": { "physical_mb": 8192 },
            "disks": [{ "name": "/dev/sda", "size": 240_057_409_536_u64, "model": "Fake SSD", "rotational": false }],
        })
    }

    /// Updates the boot state from `bmc`, the emulator's record of this server.
    pub(super) fn apply_bmc_state(&mut self, bmc: &Value) {
        if bmc["power_state"] != "On" {
            self.boot_state = BootState::PoweredOff;
        } else if self.boot_state == BootState::PoweredOff {
            let has_disc = bmc["boot_device"] == "Cd" && bmc["boot_image"]["Cd"][2] == true;
            self.boot_state = if has_disc {
                BootState::Ramdisk
            } else {
                BootState::Disk
            };
            self.boot_count += 1;
            self.commands = Vec::new();
        }
    }

    /// Returns the installed system if it is running. Its address comes from its network data, or
    /// else from DHCP.
    pub(super) fn get_guest(&self) -> Option<Guest> {
        let InstalledSystem {
            meta_data,
            network_data,
            user_data,
            ..
        } = self
            .system
            .as_ref()
            .filter(|_| self.boot_state == BootState::Disk && !self.is_boot_delayed)?;
        let configured = network_data["networks"][0]["ip_address"]
            .as_str()
            .map(|address| address.parse().unwrap());
        let substitute_metadata = |text: String, (key, value): (&String, &Value)| {
            text.replace(
                &format!("{{{{ ds.meta_data.{key} }}}}"),
                value.as_str().unwrap_or_default(),
            )
        };
        Some(Guest {
            id: i64::from(self.number) << 16 | self.log.len() as i64,
            name: meta_data["local-hostname"].as_str().unwrap().into(),
            address: configured.or(self.ipv4)?,
            user_data: meta_data
                .as_object()
                .unwrap()
                .iter()
                .fold(user_data.clone(), substitute_metadata),
            is_on: true,
            boot_count: self.boot_count,
        })
    }
}

impl InstalledSystem {
    /// `drive` is the ISO image as Ironic sends it.
    pub(super) fn new(image: &str, drive: &str) -> Self {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut iso = Vec::new();
        flate2::read::GzDecoder::new(BASE64_STANDARD.decode(drive).unwrap().as_slice())
            .read_to_end(&mut iso)
            .unwrap();
        file.write_all(&iso).unwrap();
        let isoinfo = |arguments: &[&str]| {
            CommandOutput::capture(
                Command::new("isoinfo")
                    .arg("-i")
                    .arg(file.path())
                    .args(arguments),
            )
            .assert_success()
        };
        assert!(
            isoinfo(&["-d"]).contains("Volume id: config-2"),
            "the config drive's volume label must be config-2"
        );
        let read = |name: &str| isoinfo(&["-R", "-x", &format!("/openstack/latest/{name}")]);
        let parse = |name| serde_json::from_str(&read(name)).unwrap_or_default();
        Self {
            image: image.into(),
            meta_data: parse("meta_data.json"),
            network_data: parse("network_data.json"),
            user_data: read("user_data"),
        }
    }
}
