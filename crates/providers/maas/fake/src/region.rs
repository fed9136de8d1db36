//! A MAAS region as a state machine. It has no sockets, so the simulator runs it too.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_testkit_guest::Guest;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

#[derive(Clone)]
pub(super) struct Record {
    pub name: String,
    /// An entry is `None` if its machine has been released.
    pub addresses: Vec<Option<Ipv4Addr>>,
}

/// The query and body parameters of a request.
pub type Form = [(String, String)];
/// An HTTP status, and a text or JSON body.
pub(super) type ErrorResponse = (u16, Value);

pub(super) const READY: u32 = 4;
const DEPLOYED: u32 = 6;
const DEPLOYING: u32 = 9;
const ALLOCATED: u32 = 10;
const FAILED_DEPLOYMENT: u32 = 11;
const RELEASING: u32 = 12;

const IMAGES: [&str; 3] = ["ubuntu/jammy", "ubuntu/noble", "custom/kubeadm-v1.34.3"];

/// One machine in the region.
#[derive(Clone)]
pub struct Machine {
    pub hostname: String,
    /// MAAS's numeric node status.
    pub status: u32,
    pub agent_name: String,
    pub tags: Vec<&'static str>,
    pub zone: &'static str,
    pub is_on: bool,
    /// If true, every deployment fails.
    pub is_faulty: bool,
    /// Refuses every edit with 403.
    pub is_locked: bool,
    /// The power-off of a release fails.
    pub has_failed_bmc: bool,
    /// What the metadata service returns. Every start replaces it.
    pub user_data: Option<String>,
    /// The time at which another agent takes over the machine.
    pub takeover_time: Option<Timestamp>,
    /// The deployed system, if any.
    pub guest: Option<Guest>,
    /// An address that is listed before the guest's, like that of a PXE interface.
    pub other_address: Option<Ipv4Addr>,
    memory: u64,
    has_swap: bool,
    is_ephemeral: bool,
    /// Set by a deployment and emptied by a release.
    osystem: &'static str,
    status_changed_at: Timestamp,
}

/// The machines and DNS records of a fake region.
#[derive(Clone)]
pub struct Region {
    pub machines: Vec<Machine>,
    /// The method, path and operation of each request.
    pub log: Vec<String>,
    /// Each pattern matches once: the next request whose log line contains it is executed but gets
    /// no response.
    pub dropped_responses: Vec<&'static str>,
    /// The address of the next deployed machine.
    pub next_address: Ipv4Addr,
    /// The duration of a deployment.
    pub deploy_seconds: i64,
    pub(super) records: BTreeMap<u64, Record>,
    pub(super) serial: u64,
    /// The HTTPS URL, if TLS is enabled and requests arrive on the HTTP port.
    pub tls_endpoint: Option<&'static str>,
    pub(super) other_region: Option<Box<Region>>,
    pub(super) now: Timestamp,
}

pub(super) fn get_field<'a>(form: &'a Form, name: &str) -> Option<&'a str> {
    form.iter()
        .rfind(|(key, _)| key == name)
        .map(|(_, value)| value.as_str())
}

pub(super) fn reject_field<T>(name: &str, message: &str) -> Result<T, ErrorResponse> {
    Err((400, json!({ name: [message] })))
}

impl Region {
    /// Eight machines are tagged `controlplane`, and eight `worker`, in the zones `default` and
    /// `west`.
    pub fn new(now: Timestamp) -> Self {
        let machine = |number: usize| Machine {
            hostname: format!("rack-{number}"),
            status: READY,
            agent_name: String::new(),
            tags: vec![
                if number < 8 { "controlplane" } else { "worker" },
                if number % 4 == 3 { "ssd" } else { "hdd" },
            ],
            zone: if number % 8 < 6 { "default" } else { "west" },
            is_on: false,
            is_faulty: false,
            is_locked: false,
            has_failed_bmc: false,
            user_data: None,
            takeover_time: None,
            guest: None,
            other_address: None,
            memory: 8192,
            has_swap: true,
            is_ephemeral: false,
            osystem: "",
            status_changed_at: now,
        };
        let (log, lost_replies, records) = Default::default();
        let next_address = Ipv4Addr::new(10, 9, 0, 1);
        Self {
            machines: (0..16).map(machine).collect(),
            log,
            dropped_responses: lost_replies,
            next_address,
            deploy_seconds: 3,
            records,
            serial: 0,
            tls_endpoint: None,
            other_region: None,
            now,
        }
    }

    /// Sets the clock to `now`, and completes the transitions that are due.
    pub fn advance_clock(&mut self, now: Timestamp) {
        self.now = now;
        for machine in &mut self.machines {
            if machine.takeover_time.take_if(|time| *time <= now).is_some() {
                machine.agent_name = "another-tool".into();
            }
            let has_elapsed = |seconds| {
                now.duration_since(machine.status_changed_at) >= SignedDuration::from_secs(seconds)
            };
            match machine.status {
                DEPLOYING if has_elapsed(self.deploy_seconds) => {
                    machine.status = if machine.is_faulty {
                        FAILED_DEPLOYMENT
                    } else {
                        DEPLOYED
                    }
                }
                RELEASING if has_elapsed(2) && machine.has_failed_bmc => machine.status = DEPLOYED,
                RELEASING if has_elapsed(2) => {
                    (machine.status, machine.is_on, machine.guest) = (READY, false, None)
                }
                _ => {}
            }
        }
    }

    /// Returns the guests that are powered on and deployed without a fault, sorted by address.
    pub fn list_guests(&self) -> Vec<Guest> {
        let running = self
            .machines
            .iter()
            .filter(|machine| !machine.is_faulty && machine.is_on);
        let mut guests = Vec::from_iter(running.filter_map(|machine| machine.guest.clone()));
        guests.sort_by_key(|guest| guest.address);
        guests
    }

    /// Lists the allocated machines and the DNS records.
    pub fn list_resources(&self) -> Vec<String> {
        let allocated = self
            .machines
            .iter()
            .filter(|machine| ![READY, RELEASING].contains(&machine.status))
            .map(|machine| format!("machine {}", machine.hostname));
        allocated
            .chain(
                self.records
                    .values()
                    .map(|record| format!("record {}", record.name)),
            )
            .collect()
    }

    /// Returns the status and body, or `None` for a dropped response. `path` is relative to
    /// `/api/2.0/`, and `form` includes the query parameters.
    pub fn handle_request(
        &mut self,
        key: &str,
        method: &str,
        path: &str,
        form: &Form,
    ) -> Option<(u16, String)> {
        let line = format!(
            "{method} {path} {}",
            get_field(form, "op").unwrap_or_default()
        );
        let outcome = self.route_as(key, method, path, form);
        let lost = self
            .dropped_responses
            .iter()
            .position(|text| line.contains(text))
            .map(|index| self.dropped_responses.remove(index));
        self.log.push(line);
        let (status, body) = outcome.map_or_else(
            |error| error,
            |body| (if body.is_null() { 204 } else { 200 }, body),
        );
        let text = body
            .as_str()
            .map(Into::into)
            .or((!body.is_null()).then(|| body.to_string()));
        lost.is_none().then(|| (status, text.unwrap_or_default()))
    }

    /// Executes a request as an administrator, without logging or faults. Panics if it fails.
    #[track_caller]
    pub fn execute_admin_request(
        &mut self,
        method: &str,
        path: &str,
        form: &[(&str, &str)],
    ) -> Value {
        self.route_request(
            method,
            path,
            &Vec::from_iter(
                form.iter()
                    .map(|(name, value)| (name.to_string(), value.to_string())),
            ),
        )
        .unwrap()
    }

    pub(super) fn route_request(
        &mut self,
        method: &str,
        path: &str,
        form: &Form,
    ) -> Result<Value, ErrorResponse> {
        let mut parts = Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty()));
        let operation = parts
            .pop_if(|last| last.starts_with("op-"))
            .map(|segment| &segment[3..])
            .or(get_field(form, "op"));
        let find = |id: &str| {
            (0..self.machines.len())
                .find(|index| format_system_id(*index) == id)
                .ok_or((404, "No Machine matches the given query.".into()))
        };
        let index = match (method, parts.as_slice(), operation) {
            (_, ["dnsresources", rest @ ..], None) => {
                return self.route_records(method, rest.first().copied(), form);
            }
            ("GET", ["machines"], None) => {
                let matches_filter = |index: &usize| {
                    let machine = &self.machines[*index];
                    let filters = [
                        ("agent_name", &machine.agent_name),
                        ("id", &format_system_id(*index)),
                        ("hostname", &machine.hostname),
                    ];
                    filters.iter().all(|(name, value)| {
                        get_field(form, name).is_none()
                            || form
                                .iter()
                                .any(|(key, requested)| key == name && requested == *value)
                    })
                };
                return Ok((0..self.machines.len())
                    .filter(matches_filter)
                    .map(|index| self.format_machine(index))
                    .collect());
            }
            ("POST", ["machines"], Some("allocate")) => self.allocate_machine(form)?,
            ("GET", ["machines", id], None) => find(id)?,
            (_, ["machines", id], _) if self.machines[find(id)?].is_locked => {
                return Err((403, "Forbidden".into()));
            }
            ("PUT", ["machines", id], None) => {
                let index = find(id)?;
                self.machines[index].has_swap &= get_field(form, "swap_size") != Some("0");
                index
            }
            ("POST", ["machines", id], Some(operation)) => {
                let index = find(id)?;
                self.apply_operation(index, operation, form)
                    .map(|()| index)?
            }
            (_, ["machines", ..], _) => return Err((400, "Unrecognised signature".into())),
            _ => return Err((404, "Unknown API endpoint".into())),
        };
        Ok(self.format_machine(index))
    }

    /// Like MAAS, it does not check whether `agent_name` already has a machine.
    fn allocate_machine(&mut self, form: &Form) -> Result<usize, ErrorResponse> {
        const KNOWN_PARAMETERS: [&str; 10] = [
            "op",
            "cpu_count",
            "mem",
            "storage",
            "zone",
            "pool",
            "tags",
            "system_id",
            "agent_name",
            "comment",
        ];
        let tags = Vec::from_iter(
            form.iter()
                .filter(|(name, _)| name == "tags")
                .flat_map(|(_, list)| list.split(',')),
        );
        if let Some((name, _)) = form
            .iter()
            .find(|(name, _)| !KNOWN_PARAMETERS.contains(&name.as_str()))
        {
            return reject_field(name, "No such constraint.");
        } else if let Some(tag) = tags.iter().find(|tag| {
            self.machines
                .iter()
                .all(|machine| !machine.tags.contains(tag))
        }) {
            return reject_field("tags", &format!("No such tag(s): '{tag}'."));
        } else if get_field(form, "zone")
            .is_some_and(|zone| self.machines.iter().all(|machine| machine.zone != zone))
        {
            return reject_field("zone", "No such zone.");
        } else if get_field(form, "pool").is_some_and(|pool| pool != "default") {
            return reject_field("pool", "No such pool.");
        }
        let fits = |name, capacity: u64| {
            get_field(form, name).is_none_or(|requested| {
                requested
                    .parse()
                    .is_ok_and(|requested: u64| requested <= capacity)
            })
        };
        let matches = |(index, machine): &(usize, &Machine)| {
            machine.status == READY
                && fits("cpu_count", 4)
                && fits("mem", machine.memory)
                && fits("storage", 200)
                && tags.iter().all(|tag| machine.tags.contains(tag))
                && get_field(form, "zone").is_none_or(|zone| zone == machine.zone)
                && get_field(form, "system_id").is_none_or(|id| id == format_system_id(*index))
        };
        let (index, _) = self
            .machines
            .iter()
            .enumerate()
            .find(matches)
            .ok_or((409, "No available machine matches constraints".into()))?;
        self.machines[index].status = ALLOCATED;
        self.machines[index].agent_name = get_field(form, "agent_name").unwrap_or_default().into();
        Ok(index)
    }

    fn apply_operation(
        &mut self,
        index: usize,
        operation: &str,
        form: &Form,
    ) -> Result<(), ErrorResponse> {
        let machine = &mut self.machines[index];
        match (operation, machine.status) {
            ("deploy", READY | ALLOCATED) => {
                let image = get_field(form, "distro_series").unwrap_or("ubuntu");
                if !IMAGES.iter().any(|known| {
                    *known == image || known.split('/').any(|component| component == image)
                }) {
                    return reject_field(
                        "distro_series",
                        &format!("'{image}' is not a valid distro_series."),
                    );
                }
                machine.user_data = decode_user_data(form)?;
                machine.osystem = "ubuntu";
                machine.is_ephemeral = get_field(form, "ephemeral_deploy") == Some("true");
                if machine.status == READY {
                    machine.agent_name = get_field(form, "agent_name").unwrap_or_default().into();
                }
                self.serial += 1;
                let name = format!("{}.maas", machine.hostname);
                let user_data = machine.user_data.clone().unwrap_or_default();
                machine.guest = Some(Guest {
                    id: self.serial as i64,
                    name,
                    address: self.next_address,
                    user_data,
                    is_on: true,
                    boot_count: 1,
                });
                self.next_address = Ipv4Addr::from_bits(self.next_address.to_bits() + 1);
                machine.status = DEPLOYING;
                machine.is_on = true;
                machine.status_changed_at = self.now;
            }
            ("release", READY | RELEASING) => {}
            ("release", 5 | 6 | 8..=11 | 13 | 15) => {
                machine.status = RELEASING;
                machine.agent_name = String::new();
                machine.status_changed_at = self.now;
                machine.osystem = "";
                let freed = machine.guest.as_ref().map(|guest| guest.address);
                for address in self
                    .records
                    .values_mut()
                    .flat_map(|record| &mut record.addresses)
                {
                    if *address == freed {
                        *address = None;
                    }
                }
            }
            ("power_on", status) if status != READY => {
                machine.is_on = true;
                machine.user_data = decode_user_data(form)?;
                // A machine that is deployed in memory is deployed again, with the new user data.
                if let Some(guest) = machine.guest.as_mut().filter(|_| machine.is_ephemeral) {
                    guest.user_data = machine.user_data.clone().unwrap_or_default();
                    machine.status = DEPLOYING;
                    machine.status_changed_at = self.now;
                }
            }
            ("deploy" | "release" | "power_on", _) => {
                return Err((
                    409,
                    format!("Cannot {operation} the machine in its present state.").into(),
                ));
            }
            _ => return Err((400, "Unrecognised signature".into())),
        }
        Ok(())
    }

    fn format_machine(&self, index: usize) -> Value {
        let machine = &self.machines[index];
        let names = [
            (READY, "Ready"),
            (DEPLOYED, "Deployed"),
            (DEPLOYING, "Deploying"),
            (ALLOCATED, "Allocated"),
            (FAILED_DEPLOYMENT, "Failed deployment"),
            (RELEASING, "Releasing"),
        ];
        let name = names
            .iter()
            .find(|(status, _)| *status == machine.status)
            .map_or("Rescue mode", |(_, name)| name);
        let message = match machine.status {
            FAILED_DEPLOYMENT => {
                "Installation failed (refer to the installation log for more information)."
            }
            DEPLOYING => "Installing OS",
            _ => name,
        };
        json!({
            "system_id": format_system_id(index),
            "hostname": machine.hostname,
            "fqdn": format!("{}.maas", machine.hostname),
            "status": machine.status,
            "owner": (machine.status != READY).then_some("admin"),
            "locked": machine.is_locked,
            "osystem": machine.osystem,
            "ephemeral_deploy": machine.is_ephemeral,
            "status_name": name,
            "status_message": message,
            "power_state": if machine.is_on { "on" } else { "off" },
            "ip_addresses": Vec::from_iter(machine.other_address.into_iter().chain(machine.guest.as_ref().map(|guest| guest.address))),
            "zone": { "id": 1, "name": machine.zone },
            "pool": { "id": 0, "name": "default" },
            "tag_names": machine.tags,
            "swap_size": (!machine.has_swap).then_some(0),
            "resource_uri": format!("/MAAS/api/2.0/machines/{}/", format_system_id(index)),
        })
    }
}

fn decode_user_data(form: &Form) -> Result<Option<String>, ErrorResponse> {
    let Some(encoded) = get_field(form, "user_data") else {
        return Ok(None);
    };
    let bytes = BASE64_STANDARD
        .decode(encoded)
        .or_else(|_| reject_field("user_data", "Not base64."))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into()))
}

fn format_system_id(index: usize) -> String {
    format!("m4x{index:03}")
}
