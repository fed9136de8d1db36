//! A fake of Ironic's provisioning state machine and of its servers, on the simulated clock. The
//! end-to-end tests use the real Ironic.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

pub(crate) struct IronicRequest {
    pub method: http::Method,
    /// The path relative to `/v1/`, with the query string.
    pub path: String,
    pub body: Value,
}

pub(crate) struct IronicResponse {
    pub status: u16,
    pub body: String,
}

/// The duration of each transient provision state.
const TRANSITION_SECONDS: u64 = 2;

/// The physical server behind an Ironic node. It survives the loss of Ironic's database.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FakeServer {
    pub is_on: bool,
    pub boot_count: u32,
    /// The config drive that was written with the image. `None` if no image is on the disk.
    pub config_drive: Option<Value>,
    /// Each `inspect`, `inspect through BMC`, `erase` and `write`, in order.
    pub operations: Vec<&'static str>,
    /// Makes every deployment fail.
    pub is_faulty: bool,
    /// Overrides the `last_error` of a failed deployment.
    pub deploy_error: Option<&'static str>,
}

#[derive(Clone)]
struct Node {
    fields: Value,
    /// The remaining provision states of the current transition.
    pending_states: VecDeque<&'static str>,
    /// The simulated second of the latest provision or power state change.
    changed_at: u64,
    /// The config drive of the deployment in progress.
    config_drive: Value,
}

/// An Ironic API with its servers. A host's index identifies both its node and its server.
#[derive(Clone, Default)]
pub struct FakeIronic {
    /// The servers by host index.
    pub servers: BTreeMap<usize, FakeServer>,
    /// The nodes by host index, which is also the suffix of each node's UUID.
    nodes: BTreeMap<usize, Node>,
    elapsed_seconds: u64,
    /// Part of each node's UUID, so that a node from another database has another UUID.
    database_id: u32,
    /// Whether Ironic has no route to the BMCs.
    pub is_isolated: bool,
    /// The number of received requests other than GET.
    pub write_count: usize,
}

/// Returns the boot MAC address of the host with `index`.
pub fn format_mac_address(index: usize) -> String {
    format!("52:54:00:00:{:02x}:{:02x}", index >> 8, index & 255)
}

fn build_error_response(status: u16, message: &str) -> (u16, Value) {
    (
        status,
        json!({ "error_message": json!({ "faultstring": message }).to_string() }),
    )
}

impl FakeIronic {
    /// Deletes every node, and leaves the servers unchanged.
    pub fn drop_database(&mut self) {
        self.nodes.clear();
        self.database_id += 1;
    }

    /// Returns the Ironic of another site, whose nodes have the same names and BMC addresses but
    /// different MAC addresses.
    pub fn clone_for_other_site(&self) -> Self {
        let mut other = Self {
            database_id: self.database_id + 1,
            write_count: 0,
            ..self.clone()
        };
        for (index, node) in &mut other.nodes {
            node.fields["uuid"] = format!("node-{}-{index}", other.database_id).into();
            node.fields["port_address"] = "02:00:00:00:00:01".into();
        }
        other
    }

    /// Sets a node's provision state, as an operator's request or a failure would.
    pub fn set_provision_state(
        &mut self,
        index: usize,
        provision_state: &str,
        last_error: Option<&str>,
    ) {
        let fields = &mut self.nodes.get_mut(&index).unwrap().fields;
        fields["provision_state"] = provision_state.into();
        fields["last_error"] = last_error.into();
    }

    /// Marks every node `available`, as restoring a backup from before all deployments would.
    pub fn restore_outdated_database(&mut self) {
        for node in self.nodes.values_mut() {
            node.fields["provision_state"] = "available".into();
        }
    }

    /// Returns each node's provision state, in the order of the host indexes.
    pub fn list_provision_states(&self) -> Vec<&str> {
        self.nodes
            .values()
            .map(|node| node.fields["provision_state"].as_str().unwrap())
            .collect()
    }

    pub(crate) fn advance_to_second(&mut self, elapsed_seconds: u64) {
        self.elapsed_seconds = elapsed_seconds;
        for (index, node) in &mut self.nodes {
            if elapsed_seconds > node.changed_at {
                node.fields["reservation"] = Value::Null;
            }
            if elapsed_seconds < node.changed_at + TRANSITION_SECONDS {
                continue;
            }
            let Some(mut next_state) = node.pending_states.pop_front() else {
                continue;
            };
            let server = self.servers.entry(*index).or_default();
            match node.fields["provision_state"].as_str().unwrap() {
                "verifying" if self.is_isolated => {
                    next_state = "enroll";
                    node.fields["last_error"] = "no route to the BMC".into();
                }
                state @ ("inspect wait" | "inspecting") => {
                    server.operations.push(if state == "inspecting" {
                        "inspect through BMC"
                    } else {
                        "inspect"
                    });
                    node.fields["inspection_finished_at"] =
                        json!(jiff::Timestamp::from_second(elapsed_seconds as i64).unwrap());
                }
                "clean wait" => {
                    server.config_drive = None;
                    server.operations.push("erase");
                }
                "wait call-back" if server.is_faulty => {
                    next_state = "deploy failed";
                    node.fields["last_error"] =
                        server.deploy_error.unwrap_or("disk I/O error").into();
                }
                "wait call-back" => {
                    server.config_drive = Some(node.config_drive.take());
                    server.is_on = true;
                    server.boot_count += 1;
                    server.operations.push("write");
                }
                _ => {}
            }
            node.fields["provision_state"] = next_state.into();
            node.changed_at = elapsed_seconds;
        }
    }

    pub(crate) fn handle_request(
        &mut self,
        IronicRequest { method, path, body }: &IronicRequest,
    ) -> IronicResponse {
        self.write_count += usize::from(method != http::Method::GET);
        let (status, body) = self
            .route_request(method.as_str(), path, body)
            .unwrap_or_else(|| build_error_response(404, "could not be found"));
        IronicResponse {
            status,
            body: body.to_string(),
        }
    }

    /// Returns the status and the body of the response, or `None` for 404.
    fn route_request(&mut self, method: &str, path: &str, body: &Value) -> Option<(u16, Value)> {
        let parse_index = |text: &str| text.rsplit('-').next()?.parse::<usize>().ok();
        let (path, query) = path.split_once('?').unwrap_or((path, ""));
        let (collection, rest) = path.split_once('/').unwrap_or((path, ""));
        let (id, subresource) = rest.split_once('/').unwrap_or((rest, ""));
        match (method, collection, id) {
            ("GET", "nodes", "") => {
                return Some((
                    200,
                    json!({ "nodes": Vec::from_iter(self.nodes.values().map(|node| &node.fields)) }),
                ));
            }
            ("GET", "ports", _) => {
                let port = match query.split('&').next()?.split_once('=')? {
                    ("node", uuid) => self
                        .nodes
                        .get(&parse_index(uuid)?)
                        .filter(|node| node.fields["port_address"].is_string()),
                    (_, address) => {
                        let index =
                            usize::from_str_radix(&address.get(12..)?.replace(':', ""), 16).ok()?;
                        self.nodes
                            .get(&index)
                            .filter(|node| node.fields["port_address"] == address)
                    }
                };
                return Some((
                    200,
                    json!({ "ports": Vec::from_iter(port.map(|node| json!({ "node_uuid": node.fields["uuid"] }))) }),
                ));
            }
            ("POST", "ports", _) => {
                self.nodes
                    .get_mut(&parse_index(body["node_uuid"].as_str()?)?)?
                    .fields["port_address"] = body["address"].clone();
                return Some((201, json!({})));
            }
            ("POST", "nodes", _) => {
                let (index, mut fields) = (parse_index(body["name"].as_str()?)?, body.clone());
                if self.nodes.contains_key(&index) {
                    return Some(build_error_response(
                        409,
                        "A node with that name already exists",
                    ));
                }
                fields["uuid"] = format!("node-{}-{index}", self.database_id).into();
                fields["provision_state"] = "enroll".into();
                let changed_at = self.elapsed_seconds;
                self.nodes.insert(
                    index,
                    Node {
                        fields,
                        pending_states: VecDeque::new(),
                        changed_at,
                        config_drive: Value::Null,
                    },
                );
                return Some((201, json!({})));
            }
            _ => {}
        }

        let index = parse_index(id)?;
        let (node, server) = (
            self.nodes.get_mut(&index)?,
            self.servers.entry(index).or_default(),
        );
        match (method, subresource) {
            ("GET", "") => {
                let mut fields = node.fields.clone();
                if fields["provision_state"] != "enroll" {
                    fields["power_state"] = if server.is_on {
                        "power on"
                    } else {
                        "power off"
                    }
                    .into();
                }
                return Some((200, fields));
            }
            ("GET", "inventory") if node.fields["inspection_finished_at"].is_string() => {
                let nic = json!({ "name": "enp1s0", "mac_address": format_mac_address(index), "ipv6_address": "fe80::1%enp1s0" });
                return Some((
                    200,
                    json!({ "inventory": { "interfaces": [nic], "disks": [{ "name": "/dev/sda" }] } }),
                ));
            }
            ("PATCH", "")
                if node.fields["provision_state"] == "inspect failed"
                    && body.to_string().contains("/inspect_interface") =>
            {
                return Some(build_error_response(
                    409,
                    "Cannot change interfaces in this state",
                ));
            }
            ("PATCH", "") => {
                for operation in body.as_array()? {
                    let keys = operation["path"].as_str().unwrap().split('/').skip(1);
                    *keys.fold(&mut node.fields, |field, key| &mut field[key]) =
                        operation["value"].clone();
                }
            }
            ("PUT", "states/provision") => {
                node.changed_at = self.elapsed_seconds;
                return Some(node.start_transition(body, server).unwrap_or_else(|| {
                    build_error_response(400, "The action can not be performed on node")
                }));
            }
            ("PUT", "states/power") => {
                let is_on = !body["target"].as_str()?.ends_with("off");
                if is_on && !server.is_on || body["target"] == "rebooting" {
                    server.boot_count += 1;
                }
                server.is_on = is_on;
                node.fields["reservation"] = "conductor".into();
                node.changed_at = self.elapsed_seconds;
            }
            (_, "maintenance") => {
                node.fields["maintenance"] = (method == "PUT").into();
                node.fields["maintenance_reason"] = body["reason"].clone();
            }
            ("DELETE", "") => drop(self.nodes.remove(&index)),
            _ => return None,
        }
        Some((202, json!({})))
    }
}

impl Node {
    /// Starts the transition to the `target` of `request`. Returns `None` if the state forbids it.
    fn start_transition(
        &mut self,
        request: &Value,
        server: &mut FakeServer,
    ) -> Option<(u16, Value)> {
        let is_cleaning_enabled = self.fields["automated_clean"] == true;
        let states: &[&str] = match (
            request["target"].as_str()?,
            self.fields["provision_state"].as_str()?,
        ) {
            ("manage", "enroll") => &["verifying", "manageable"],
            ("manage", "available" | "inspect failed") => &["manageable"],
            ("inspect", "manageable" | "inspect failed")
                if self.fields["inspect_interface"] == "redfish" =>
            {
                &["inspecting", "manageable"]
            }
            ("inspect", "manageable" | "inspect failed") => &["inspect wait", "manageable"],
            ("abort", "inspect wait") => &["inspect failed"],
            ("adopt", "manageable") => &["adopting", "active"],
            ("provide", "manageable") if is_cleaning_enabled => &["clean wait", "available"],
            ("provide", "manageable") => &["available"],
            ("active", "available" | "deploy failed") => &["wait call-back", "active"],
            ("deleted", "active" | "wait call-back" | "deploy failed") if is_cleaning_enabled => {
                &["deleting", "clean wait", "available"]
            }
            ("deleted", "active" | "wait call-back" | "deploy failed") => {
                &["deleting", "available"]
            }
            _ => return None,
        };
        // Booting a ramdisk or undeploying stops the operating system on the server.
        server.is_on &= !states
            .iter()
            .any(|state| state.contains("wait") || *state == "deleting");
        if states[0] == "deleting" {
            self.fields["instance_uuid"].take();
        }
        self.fields["provision_state"] = states[0].into();
        self.pending_states = states[1..].iter().copied().collect();
        self.config_drive = request["configdrive"].clone();
        Some((202, json!({})))
    }
}
