//! The load balancer endpoints of the fake API.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{ApiResult, ErrorResponse, Project, iter_items, reject_field, require};

impl Project {
    /// Maps each load balancer's listen addresses to its target addresses.
    pub fn get_routes(&self) -> BTreeMap<SocketAddr, Vec<SocketAddr>> {
        let mut routes = BTreeMap::new();
        for balancer in self.iter_resources("load_balancers") {
            let address = balancer["public_net"]["ipv4"]["ip"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap();
            let guests = iter_items(&balancer["targets"])
                .filter_map(|target| self.guests.get(&target["server"]["id"].as_i64()?));
            for service in iter_items(&balancer["services"]) {
                let [listen, destination] = ["listen_port", "destination_port"]
                    .map(|field| service[field].as_u64().unwrap() as u16);
                routes.insert(
                    SocketAddr::new(address, listen),
                    guests
                        .clone()
                        .map(|guest| (guest.address, destination).into())
                        .collect(),
                );
            }
        }
        routes
    }

    pub(super) fn create_balancer(&mut self, body: &Value) -> ApiResult {
        let location = self.find_resource("locations", "location", &body["location"])?;
        let mut balancer = json!({
            "load_balancer_type": self.find_resource("load_balancer_types", "load_balancer_type", &body["load_balancer_type"])?,
            "algorithm": { "type": body["algorithm"]["type"].as_str().unwrap_or("round_robin") },
            "private_net": Vec::from_iter(body.get("network").map(|network| self.build_network_attachment(network, &location)).transpose()?),
            "location": location,
            "services": [],
            "targets": [],
        });
        for service in iter_items(&body["services"]) {
            balancer["services"] =
                self.plan_balancer_action(&balancer, "add_service", service)?["services"].take();
        }
        balancer["public_net"] = json!({ "enabled": true, "ipv4": { "ip": self.allocate_address(1) }, "ipv6": { "ip": "2001:db8:ffff::1" } });
        let balancer = self.create_resource("load_balancers", body, balancer)?;
        let action = self.start_action(
            "create_load_balancer",
            "load_balancers",
            &balancer,
            Some(json!({})),
        );
        Ok((201, json!({ "load_balancer": balancer, "action": action })))
    }

    /// Validates the action `command`, and returns the fields that it sets on `balancer`.
    pub(super) fn plan_balancer_action(
        &self,
        balancer: &Value,
        command: &str,
        body: &Value,
    ) -> ApiResult<Value> {
        let reject = |code, message: &str| Err(ErrorResponse(422, code, message.into()));
        let (same_port, mut services): (Vec<_>, Vec<_>) = iter_items(&balancer["services"])
            .cloned()
            .partition(|service| service["listen_port"] == body["listen_port"]);
        let (same_server, mut targets): (Vec<_>, Vec<_>) = iter_items(&balancer["targets"])
            .cloned()
            .partition(|target| target["server"] == body["server"]);
        match command {
            "add_service" if !same_port.is_empty() => {
                reject("source_port_already_used", "listen_port is already in use")
            }
            "update_service" | "delete_service" if same_port.is_empty() => {
                reject_field("listen_port", "no such service")
            }
            "add_service" | "update_service" => {
                // An update keeps the fields that it omits.
                let mut fields = same_port
                    .first()
                    .and_then(Value::as_object)
                    .cloned()
                    .unwrap_or_default();
                fields.extend(body.as_object().cloned().unwrap_or_default());
                services.push(parse_service(&fields.into())?);
                require(
                    balancer["load_balancer_type"]["max_services"].as_u64()
                        >= Some(services.len() as u64),
                    "services",
                    "too many",
                )?;
                Ok(json!({ "services": services }))
            }
            "delete_service" => Ok(json!({ "services": services })),
            "add_target" if !same_server.is_empty() => {
                reject("target_already_defined", "the server is already a target")
            }
            "add_target" => {
                let server = self.find_resource("servers", "server", &body["server"]["id"])?;
                let shares_network = iter_items(&server["private_net"]).any(|attachment| {
                    iter_items(&balancer["private_net"])
                        .any(|other| other["network"] == attachment["network"])
                });
                if body["use_private_ip"] == true && !shares_network {
                    return reject(
                        "resolve_cloud_private_targets_error",
                        "the server and the load balancer share no network",
                    );
                } else if body["use_private_ip"] != true && server["public_net"]["ipv4"].is_null() {
                    return reject(
                        "resolve_cloud_public_targets_error",
                        "the server has no public IPv4 address",
                    );
                } else if body["use_private_ip"] != true
                    && balancer["public_net"]["enabled"] == false
                {
                    return reject(
                        "load_balancer_public_interface_disabled",
                        "the public interface is disabled",
                    );
                }
                targets.push(json!({ "type": "server", "server": body["server"], "use_private_ip": body["use_private_ip"] == true, "health_status": [] }));
                Ok(json!({ "targets": targets }))
            }
            "remove_target" if same_server.is_empty() => reject_field("server", "target not found"),
            "remove_target" => Ok(json!({ "targets": targets })),
            "attach_to_network" if iter_items(&balancer["private_net"]).next().is_some() => reject(
                "load_balancer_already_attached",
                "the load balancer is already attached to a network",
            ),
            "attach_to_network" => Ok(
                json!({ "private_net": [self.build_network_attachment(&body["network"], &balancer["location"])?] }),
            ),
            "change_type" => Ok(
                json!({ "load_balancer_type": self.find_resource("load_balancer_types", "load_balancer_type", &body["load_balancer_type"])? }),
            ),
            "disable_public_interface" => {
                // The addresses are still reported.
                let mut public_net = balancer["public_net"].clone();
                public_net["enabled"] = false.into();
                Ok(json!({ "public_net": public_net }))
            }
            "change_algorithm" => Ok(json!({ "algorithm": { "type": body["type"] } })),
            _ => Self::not_found("action"),
        }
    }
}

fn parse_service(body: &Value) -> ApiResult<Value> {
    for field in ["listen_port", "destination_port"] {
        require(
            body[field]
                .as_u64()
                .is_some_and(|port| (1..=65535).contains(&port)),
            field,
            "must be a port",
        )?;
    }
    let default = json!({ "protocol": "tcp", "port": body["destination_port"], "interval": 15, "timeout": 10, "retries": 3 });
    let check = body.get("health_check").unwrap_or(&default);
    require(
        check["protocol"] == "tcp" || check["protocol"] == "http",
        "health_check.protocol",
        "must be tcp or http",
    )?;
    let mut service = body.clone();
    service["health_check"] = check.clone();
    service["proxyprotocol"] = (body["proxyprotocol"] == true).into();
    Ok(service)
}
