//! A Hetzner Cloud project as a state machine, without I/O or a clock. It rejects the requests that
//! the real API's documentation says it rejects.

mod balancers;
mod lists;
mod seed_data;
mod servers;
mod tokens;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use capyard_api::syntax::{is_label_key, is_label_value};
use capyard_testkit_guest::Guest;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub use self::tokens::{OTHER_PROJECT_TOKEN, READ_ONLY_TOKEN, ROTATED_TOKEN, TOKEN};

pub(super) const REQUESTS_PER_HOUR: u32 = 3600;

/// The duration of an action, during which its resource is locked.
const ACTION_DURATION: SignedDuration = SignedDuration::from_secs(1);

/// The resources, rate limit and injected faults of a fake project.
#[derive(Clone)]
pub struct Project {
    /// Indexed by plural resource name, then by ID.
    resources: BTreeMap<String, BTreeMap<i64, Value>>,
    guests: BTreeMap<i64, Guest>,
    running: Vec<RunningAction>,
    last_id: i64,
    now: Timestamp,
    /// The addresses that the next server and the next load balancer get.
    pub(super) next_addresses: [Ipv4Addr; 2],
    /// The number of requests that the rate limit still allows.
    pub remaining_requests: f64,
    /// The maximum number of servers.
    pub server_limit: usize,
    /// Server types that are unavailable in every location.
    pub unavailable_server_types: Vec<&'static str>,
    /// Locations that accept no new servers.
    pub closed_locations: Vec<&'static str>,
    /// Omits a volume's deprecated `server` field, as the API eventually will.
    pub omits_deprecated_fields: bool,
    other_project: Option<Box<Project>>,
    /// Each fault applies once, to the next request whose method and path contain its pattern.
    pub faults: Vec<(&'static str, Fault)>,
    /// The method and the path of each request.
    pub log: Vec<String>,
}

/// A failure to inject into one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Responds with 429.
    TooManyRequests,
    /// Responds with 423.
    Locked,
    /// Accepts the request, and fails its action.
    FailedAction,
    /// Executes the request, and closes the connection without a response.
    DroppedResponse,
}

#[derive(Clone)]
struct RunningAction {
    action: i64,
    plural: String,
    id: i64,
    end: Timestamp,
    /// The fields to set on the resource on completion. `None` deletes the resource.
    fields: Option<Value>,
    fails: bool,
}

/// A response of the fake API.
pub struct ApiResponse {
    pub status: u16,
    /// The value of the `RateLimit-Remaining` header.
    pub remaining: u32,
    pub body: Value,
}

struct ErrorResponse(u16, &'static str, String);

type ApiResult<T = (u16, Value)> = Result<T, ErrorResponse>;

fn reject_field<T>(field: &str, reason: &str) -> ApiResult<T> {
    Err(ErrorResponse(
        422,
        "invalid_input",
        format!("invalid input in field '{field}': {reason}"),
    ))
}

fn require(condition: bool, field: &str, reason: &str) -> ApiResult<()> {
    if condition {
        Ok(())
    } else {
        reject_field(field, reason)
    }
}

fn to_singular(plural: &str) -> &str {
    plural.trim_end_matches('s')
}

fn iter_items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

impl Project {
    /// Creates a project with the seed data, whose clock starts at `now`.
    pub fn new(now: Timestamp) -> Self {
        let mut project = Self {
            resources: BTreeMap::new(),
            guests: BTreeMap::new(),
            running: Vec::new(),
            // IDs need more than 32 bits.
            last_id: 5_000_000_000,
            now,
            next_addresses: [Ipv4Addr::new(127, 1, 0, 1), Ipv4Addr::new(127, 2, 0, 1)],
            remaining_requests: REQUESTS_PER_HOUR.into(),
            server_limit: 100,
            unavailable_server_types: Vec::new(),
            closed_locations: Vec::new(),
            omits_deprecated_fields: false,
            other_project: None,
            faults: Vec::new(),
            log: Vec::new(),
        };
        project.add_seed_data();
        project
    }

    /// Handles one request. `target` is the path and query relative to `/v1`. Returns `None` for a
    /// dropped response.
    pub fn handle_request(
        &mut self,
        token: &str,
        method: &str,
        target: &str,
        body: &Value,
    ) -> Option<ApiResponse> {
        if token == OTHER_PROJECT_TOKEN {
            return self
                .get_other_project()
                .handle_request(TOKEN, method, target, body);
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let line = format!("{method} {path}");
        let fault = self
            .faults
            .iter()
            .position(|(text, _)| line.contains(text))
            .map(|index| self.faults.remove(index).1);
        self.log.push(line);

        let action_count = self.running.len();
        let outcome = tokens::authorize(token, method).and_then(|()| match fault {
            _ if self.remaining_requests < 1. || fault == Some(Fault::TooManyRequests) => Err(
                ErrorResponse(429, "rate_limit_exceeded", "limit reached".into()),
            ),
            Some(Fault::Locked) => Err(ErrorResponse(
                423,
                "locked",
                "there is already an action running".into(),
            )),
            _ => {
                self.remaining_requests -= 1.;
                self.route_request(method, path, query, body)
            }
        });
        for started in &mut self.running[action_count..] {
            started.fails = fault == Some(Fault::FailedAction);
        }
        let (status, body) = outcome.unwrap_or_else(|ErrorResponse(status, code, message)| {
            let field = message
                .split('\'')
                .nth(1)
                .filter(|_| code == "invalid_input");
            let details = field
                .map(|name| json!({ "fields": [{ "name": name, "messages": ["is invalid"] }] }));
            (
                status,
                json!({ "error": { "code": code, "message": message, "details": details } }),
            )
        });
        (fault != Some(Fault::DroppedResponse)).then_some(ApiResponse {
            status,
            remaining: self.remaining_requests as u32,
            body,
        })
    }

    /// Executes a request as another API user, and completes its action immediately. Panics if it
    /// fails.
    #[track_caller]
    pub fn execute_admin_request(&mut self, method: &str, path: &str, body: Value) -> Value {
        let action_count = self.running.len();
        let (_, reply) = self
            .route_request(method, path, "", &body)
            .unwrap_or_else(|ErrorResponse(_, _, message)| panic!("{method} {path}: {message}"));
        for running in self.running.split_off(action_count) {
            self.finish_action(running);
        }
        reply
    }

    /// Returns all resources of the type `plural`, such as `servers`, in their API representation.
    pub fn list_all(&self, plural: &str) -> Vec<Value> {
        self.iter_resources(plural)
            .map(|resource| self.format_resource(plural, resource))
            .collect()
    }

    /// Lists the type and name of each resource that an API client has created.
    pub fn list_resources(&self) -> Vec<String> {
        let list_names = |plural| {
            self.iter_resources(plural).map(move |resource| {
                format!(
                    "{} {}",
                    to_singular(plural),
                    resource["name"].as_str().unwrap()
                )
            })
        };
        [
            "servers",
            "load_balancers",
            "networks",
            "placement_groups",
            "volumes",
        ]
        .into_iter()
        .flat_map(list_names)
        .collect()
    }

    /// Sets the clock to `now`, refills the rate limit, and completes the actions that are due.
    pub fn advance_clock(&mut self, now: Timestamp) {
        self.remaining_requests = (self.remaining_requests
            + now.duration_since(self.now).as_secs_f64().max(0.))
        .min(REQUESTS_PER_HOUR.into());
        self.now = now;
        if let Some(project) = &mut self.other_project {
            project.advance_clock(now);
        }
        let due_actions = Vec::from_iter(self.running.extract_if(.., |action| action.end <= now));
        for action in due_actions {
            self.finish_action(action);
        }
    }

    fn route_request(&mut self, method: &str, path: &str, query: &str, body: &Value) -> ApiResult {
        let parts = Vec::from_iter(path.split('/').skip(1));
        let Some(plural) = parts
            .first()
            .copied()
            .filter(|plural| self.resources.contains_key(*plural))
        else {
            return Self::not_found("route");
        };
        if let Some(labels) = body["labels"].as_object() {
            let is_valid = |(key, value): (&String, &Value)| {
                is_label_key(key)
                    && !key.starts_with("hetzner.cloud/")
                    && value.as_str().is_some_and(is_label_value)
            };
            require(labels.iter().all(is_valid), "labels", "invalid label")?;
        }
        let id = parts.get(1).map(|id| id.parse().unwrap_or(0));
        let resource = id
            .map(|id| {
                self.resources[plural]
                    .get(&id)
                    .cloned()
                    .map_or_else(|| Self::not_found(to_singular(plural)), Ok)
            })
            .transpose()?;
        if body["name"].is_string()
            && self
                .iter_resources(plural)
                .any(|resource| resource["name"] == body["name"] && resource["id"].as_i64() != id)
        {
            return Err(ErrorResponse(
                409,
                "uniqueness_error",
                "name is already used".into(),
            ));
        } else if method != "GET" && self.running.iter().any(|action| Some(action.id) == id) {
            return Err(ErrorResponse(
                423,
                "locked",
                "there is already an action running".into(),
            ));
        }

        match (method, plural, resource, parts.get(2..).unwrap_or_default()) {
            ("GET", _, None, []) => self.list(plural, query),
            ("GET", _, Some(resource), []) => Ok((
                200,
                json!({ to_singular(plural): self.format_resource(plural, &resource) }),
            )),
            ("POST", "servers", None, []) => self.create_server(body),
            ("POST", "load_balancers", None, []) => self.create_balancer(body),
            ("POST", "networks", None, []) => self.create_network(body),
            ("POST", "placement_groups", None, []) => {
                require(body["type"] == "spread", "type", "must be spread")?;
                Ok((
                    201,
                    json!({ "placement_group": self.create_resource(plural, body, json!({ "type": "spread", "servers": [] }))?, "action": null }),
                ))
            }
            ("POST", "volumes", None, []) => Ok((
                201,
                json!({ "volume": self.create_resource(plural, body, json!({ "size": body["size"], "server": body["server"] }))? }),
            )),
            ("POST", _, Some(resource), ["actions", command]) => {
                let fields = match (plural, *command) {
                    (_, "change_protection") => {
                        json!({ "protection": { "delete": body["delete"] } })
                    }
                    ("servers", _) => self.plan_server_action(&resource, command, body)?,
                    ("load_balancers", _) => self.plan_balancer_action(&resource, command, body)?,
                    ("networks", "add_subnet") => {
                        json!({ "subnets": Vec::from_iter(iter_items(&resource["subnets"]).chain([body])) })
                    }
                    _ => return Self::not_found("action"),
                };
                Ok((
                    201,
                    json!({ "action": self.start_action(command, plural, &resource, Some(fields)) }),
                ))
            }
            ("PUT", _, Some(mut resource), []) => {
                for field in ["name", "labels"]
                    .into_iter()
                    .filter(|field| !body[field].is_null())
                {
                    resource[field] = body[field].clone();
                }
                Ok((
                    200,
                    json!({ to_singular(plural): self.store_resource(plural, resource) }),
                ))
            }
            ("DELETE", _, Some(resource), []) if resource["protection"]["delete"] == true => Err(
                ErrorResponse(423, "protected", "the resource is protected".into()),
            ),
            ("DELETE", "servers", Some(mut server), []) => {
                server["status"] = "deleting".into();
                let server = self.store_resource(plural, server);
                Ok((
                    200,
                    json!({ "action": self.start_action("delete_server", plural, &server, None) }),
                ))
            }
            ("DELETE", _, Some(resource), []) => {
                self.remove_resource(plural, resource["id"].as_i64().unwrap());
                Ok((204, Value::Null))
            }
            _ => Self::not_found("route"),
        }
    }

    fn not_found<T>(name: &str) -> ApiResult<T> {
        Err(ErrorResponse(404, "not_found", format!("{name} not found")))
    }

    fn iter_resources(&self, plural: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.resources[plural].values()
    }

    /// Finds a resource by `reference`, which is an ID or a name. An error names `field`.
    fn find_resource(&self, plural: &str, field: &str, reference: &Value) -> ApiResult<Value> {
        let matches_reference = |resource: &&Value| {
            !reference.is_null()
                && (resource["id"] == *reference
                    || resource["name"] == *reference
                    || reference.as_str() == Some(&resource["id"].to_string()))
        };
        self.iter_resources(plural)
            .find(matches_reference)
            .cloned()
            .map_or_else(|| reject_field(field, "not found"), Ok)
    }

    fn store_resource(&mut self, plural: &str, mut resource: Value) -> Value {
        if resource["id"].is_null() {
            self.last_id += 1;
            resource["id"] = self.last_id.into();
        }
        self.resources
            .entry(plural.into())
            .or_default()
            .insert(resource["id"].as_i64().unwrap(), resource.clone());
        resource
    }

    /// Stores `resource` with the common fields: name, labels, creation time and protection.
    fn create_resource(
        &mut self,
        plural: &str,
        body: &Value,
        mut resource: Value,
    ) -> ApiResult<Value> {
        require(
            body["name"].as_str().is_some_and(|name| !name.is_empty()),
            "name",
            "missing",
        )?;
        resource["labels"] = body["labels"]
            .as_object()
            .cloned()
            .unwrap_or_default()
            .into();
        resource["name"] = body["name"].clone();
        resource["created"] = json!(self.now);
        resource["protection"] = json!({ "delete": false });
        Ok(self.store_resource(plural, resource))
    }

    fn start_action(
        &mut self,
        command: &str,
        plural: &str,
        resource: &Value,
        fields: Option<Value>,
    ) -> Value {
        let resources = json!([{ "id": resource["id"], "type": to_singular(plural) }]);
        let action = json!({ "command": command, "status": "running", "progress": 0, "started": self.now, "finished": null, "resources": resources, "error": null });
        let action = self.store_resource("actions", action);
        let [action_id, id] = [&action, resource].map(|resource| resource["id"].as_i64().unwrap());
        self.running.push(RunningAction {
            action: action_id,
            plural: plural.into(),
            id,
            end: self.now + ACTION_DURATION,
            fields,
            fails: false,
        });
        action
    }

    fn finish_action(
        &mut self,
        RunningAction {
            action,
            plural,
            id,
            fields,
            fails,
            ..
        }: RunningAction,
    ) {
        let mut action = self.resources["actions"][&action].clone();
        action["status"] = json!(if fails { "error" } else { "success" });
        action["progress"] = json!(100);
        action["finished"] = json!(self.now);
        action["error"] =
            json!(fails.then(|| json!({ "code": "action_failed", "message": "Action failed" })));
        let command = self.store_resource("actions", action)["command"]
            .as_str()
            .unwrap()
            .to_owned();

        match (self.resources[&plural].get(&id).cloned(), fields) {
            // A failed create action rolls back its resource.
            _ if fails && command.starts_with("create_") => self.remove_resource(&plural, id),
            (Some(mut resource), Some(Value::Object(fields))) if !fails => {
                resource.as_object_mut().unwrap().extend(fields);
                let resource = self.store_resource(&plural, resource);
                if let Some(guest) = self.guests.get_mut(&id) {
                    servers::apply_action(guest, &command, &resource);
                }
            }
            (_, None) if !fails => self.remove_resource(&plural, id),
            _ => {}
        }
    }

    fn remove_resource(&mut self, plural: &str, id: i64) {
        self.resources.get_mut(plural).unwrap().remove(&id);
        self.guests.remove(&id);
    }

    /// Returns the API representation of `resource`: with derived fields, and without references to
    /// deleted resources.
    fn format_resource(&self, plural: &str, resource: &Value) -> Value {
        let mut output = resource.clone();
        let exists = |plural: &str, id: &Value| {
            id.as_i64()
                .is_some_and(|id| self.resources[plural].contains_key(&id))
        };
        let servers = |is_in: &dyn Fn(&Value) -> bool| {
            Value::from_iter(
                self.iter_resources("servers")
                    .filter(|resource| is_in(resource))
                    .map(|resource| resource["id"].clone()),
            )
        };
        match plural {
            "networks" => {
                output["servers"] = servers(&|server| {
                    iter_items(&server["private_net"])
                        .any(|attachment| attachment["network"] == resource["id"])
                })
            }
            "placement_groups" => {
                output["servers"] =
                    servers(&|server| server["placement_group"]["id"] == resource["id"])
            }
            "load_balancers" => output["targets"]
                .as_array_mut()
                .unwrap()
                .retain(|target| exists("servers", &target["server"]["id"])),
            "volumes" => {
                let server = Some(&resource["server"]).filter(|id| exists("servers", id));
                output["assignee"] = json!(server.map(|id| json!({ "id": id, "type": "server" })));
                output["server"] = json!(server);
                output
                    .as_object_mut()
                    .unwrap()
                    .retain(|field, _| field != "server" || !self.omits_deprecated_fields);
            }
            "server_types" => {
                for location in output["locations"].as_array_mut().unwrap() {
                    location["available"] = self.is_available(resource, location).into();
                }
            }
            _ => {}
        }
        if let Some(attachments) = output.get_mut("private_net").and_then(Value::as_array_mut) {
            attachments.retain(|attachment| exists("networks", &attachment["network"]));
        }
        output
    }
}
