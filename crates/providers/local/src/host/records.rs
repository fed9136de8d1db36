//! The stored records of networks and machines, and the state that is derived from them.

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fs_err as fs;
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::guest::{self, BootstrapResult};
use crate::host::netlink::open_current_namespace;
use crate::protocol::{MachineState, NetworkSpec, NetworkState, OwnerId, Stage};
use crate::system::process::Process;
use crate::system::store::{self, ignore_not_found};

pub(super) const LINK_PREFIX: &str = "cy-";
/// The last octet of the first machine's address.
pub(super) const FIRST_HOST_NUMBER: u8 = 10;

/// The content of a network's `record.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Network {
    pub spec: NetworkSpec,
    pub subnet: Ipv4Net,
    /// The UID of the user who owns the network.
    pub user: u32,
    /// The inode number of the host's network namespace.
    #[serde(rename = "host")]
    pub host_namespace_id: u64,
    /// Whether the hub has been fully configured for `spec`.
    pub is_complete: bool,
    /// The most recently allocated host number. Allocation continues from it, which delays the
    /// reuse of a deleted machine's address.
    pub last_number: u8,
}

impl Network {
    pub(super) fn load(id: &OwnerId) -> Result<Option<Self>> {
        store::read_json(&get_network_directory(id)?.join("record.json"))
    }

    pub(super) fn load_required_record(id: &OwnerId) -> Result<Self> {
        Self::load(id)?.context("the cluster's network does not exist on this host")
    }

    pub(super) fn list_all() -> Result<Vec<Self>> {
        store::list_records("networks")
    }

    pub(super) fn directory(&self) -> Result<PathBuf> {
        get_network_directory(&self.spec.id)
    }

    pub(super) fn save(&self) -> Result<()> {
        store::write_json(&self.directory()?.join("record.json"), self)
    }

    pub(super) fn get_state(&self) -> Result<NetworkState> {
        let is_running =
            self.is_complete && Process::load_running_process(&self.directory()?)?.is_some();
        Ok(NetworkState {
            spec: self.spec.clone(),
            balancer: self.get_address(1).addr(),
            is_running,
        })
    }

    pub(super) fn list_machines(&self) -> Result<Vec<Machine>> {
        Ok(Machine::list_all()?
            .into_iter()
            .filter(|machine| machine.network == self.spec.id)
            .collect())
    }

    /// Returns whether the hub and every machine have exited, as after a reboot. The kernel's boot
    /// ID cannot detect this, because it does not change when the host is a container that
    /// restarts.
    pub(super) fn has_no_running_process(&self) -> Result<bool> {
        if Process::load_running_process(&self.directory()?)?.is_some() {
            return Ok(false);
        }
        let processes = self
            .list_machines()?
            .iter()
            .map(Machine::get_process)
            .collect::<Result<Vec<_>>>()?;
        Ok(processes.iter().all(Option::is_none))
    }

    pub(super) fn is_in_current_namespace(&self) -> bool {
        get_namespace_id().is_ok_and(|id| id == self.host_namespace_id)
    }

    /// Returns the name of the network's link on the host. The kernel allows at most 15 characters.
    pub(super) fn link_name(&self) -> String {
        format!("{LINK_PREFIX}{}", self.spec.id)
    }

    /// Returns the address in the subnet whose last octet is `number`.
    pub(super) fn get_address(&self, number: u8) -> Ipv4Net {
        let [first, second, third, _] = self.subnet.addr().octets();
        Ipv4Net::new_assert(Ipv4Addr::new(first, second, third, number), 24)
    }

    /// Returns the part of the pod CIDR that is assigned to the machine with host number `number`.
    pub(super) fn get_pod_cidr(&self, number: u8) -> Option<Ipv4Net> {
        let prefix_length = (self.spec.pods.prefix_len() + 4).clamp(24, 28);
        self.spec
            .pods
            .subnets(prefix_length)
            .ok()?
            .nth(number.checked_sub(FIRST_HOST_NUMBER)?.into())
    }

    /// Allocates the last octet of a machine's address. The caller must hold the `networks` lock
    /// until it has saved the machine's record.
    pub(super) fn allocate_host_number(
        &mut self,
        requested_address: Option<Ipv4Addr>,
    ) -> Result<u8> {
        let used_numbers: Vec<u8> = self
            .list_machines()?
            .iter()
            .map(|machine| machine.number)
            .collect();
        let mut candidates =
            (self.last_number.saturating_add(1)..255).chain(FIRST_HOST_NUMBER..255);
        let matches_request = |number| {
            requested_address.is_none_or(|requested_address| {
                self.get_address(number).addr() == requested_address
            })
        };
        let free_number = candidates.find(|&number| {
            !used_numbers.contains(&number)
                && self.get_pod_cidr(number).is_some()
                && matches_request(number)
        });
        self.last_number = free_number.with_context(|| {
            format!(
                "the pod range {} and the subnet {} have no free address for another machine",
                self.spec.pods, self.subnet
            )
        })?;
        self.save()?;
        Ok(self.last_number)
    }
}

fn get_network_directory(id: &OwnerId) -> Result<PathBuf> {
    Ok(store::ensure_directory("networks")?.join(id.to_string()))
}

pub(super) fn get_namespace_id() -> Result<u64> {
    Ok(open_current_namespace()?.metadata()?.ino())
}

/// The content of a machine's `record.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Machine {
    pub id: OwnerId,
    pub network: OwnerId,
    /// The last octet of the machine's address.
    pub number: u8,
    /// The directory of the machine's image.
    pub image: PathBuf,
    pub name: String,
    pub address: Ipv4Addr,
}

impl Machine {
    pub(super) fn load(id: &OwnerId) -> Result<Option<Self>> {
        store::read_json(&machine_directory(id)?.join("record.json"))
    }

    pub(super) fn list_all() -> Result<Vec<Self>> {
        store::list_records("machines")
    }

    pub(super) fn get_process(&self) -> Result<Option<Process>> {
        Process::load_running_process(&machine_directory(&self.id)?)
    }

    /// Returns `None` for a partially created machine, which stays idle until its metadata file
    /// exists.
    pub(super) fn get_state(&self) -> Result<Option<MachineState>> {
        let root = machine_directory(&self.id)?.join("root");
        if !root.join(guest::METADATA_PATH).exists() {
            return Ok(None);
        }
        // Read in the order in which a restart changes them, so that no intermediate state looks
        // like `Stopped`.
        let is_pending = Network::load(&self.network)?
            .map_or(Ok(false), |network| network.has_no_running_process())?
            || root.join(guest::RESTART_PENDING_PATH).exists();
        let process = self.get_process()?;
        let stage = match store::read_json(&root.join(guest::BOOTSTRAP_RESULT_PATH))? {
            _ if is_pending => Stage::RestartPending,
            _ if process.is_none() => Stage::Stopped,
            None => Stage::Bootstrapping,
            Some(BootstrapResult { failure: None })
                if root.join(guest::RESTARTING_PATH).exists() =>
            {
                Stage::Restarting
            }
            Some(BootstrapResult { failure: None }) => Stage::Running,
            Some(BootstrapResult {
                failure: Some(cause),
            }) => Stage::Failed(cause),
        };
        Ok(Some(MachineState {
            id: self.id.clone(),
            name: self.name.clone(),
            address: self.address,
            stage,
            is_attached: self.backend_file()?.exists(),
            pid: process.map(|process| process.pid),
        }))
    }

    /// Marks the machine for a restart. A partially created machine is skipped, because the next
    /// launch recreates it.
    pub(super) fn schedule_restart(&self) -> Result<()> {
        let root = machine_directory(&self.id)?.join("root");
        if root.join(guest::METADATA_PATH).exists() {
            ignore_not_found(fs::write(root.join(guest::RESTART_PENDING_PATH), ""))?;
        }
        Ok(())
    }

    /// Returns the path of the file whose existence makes the machine a load balancer backend.
    pub(super) fn backend_file(&self) -> Result<PathBuf> {
        Ok(store::ensure_directory("networks")?
            .join(format!("{}/backends/{}", self.network, self.address)))
    }
}

pub(super) fn machine_directory(id: &OwnerId) -> Result<PathBuf> {
    Ok(store::ensure_directory("machines")?.join(id.to_string()))
}
