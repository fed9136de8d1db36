//! The server endpoints of the fake API.

use capyard_api::syntax::is_dns_subdomain;
use capyard_testkit_guest::Guest;
use serde_json::{Value, json};

use super::{ApiResult, ErrorResponse, Project, iter_items, require};

/// Updates the power state and boot count of `guest` after `command` has completed on `server`.
pub(super) fn apply_action(guest: &mut Guest, command: &str, server: &Value) {
    let was_on = std::mem::replace(&mut guest.is_on, server["status"] == "running");
    guest.boot_count +=
        u32::from(guest.is_on && (!was_on || ["reboot", "reset"].contains(&command)));
}

impl Project {
    /// Iterates over the guests of all servers, powered on or off.
    pub fn iter_guests(&self) -> impl Iterator<Item = &Guest> {
        self.guests.values()
    }

    pub(super) fn create_server(&mut self, body: &Value) -> ApiResult {
        let name = body["name"].as_str().unwrap_or_default();
        let user_data = body["user_data"].as_str().unwrap_or_default();
        require(
            is_dns_subdomain(&name.to_lowercase()),
            "name",
            "must be a host name",
        )?;
        require(
            user_data.len() <= 32 << 10,
            "user_data",
            "is longer than 32768 bytes",
        )?;
        let server_type =
            self.find_resource("server_types", "server_type", &body["server_type"])?;
        let location = self.find_resource("locations", "location", &body["location"])?;
        let is_supported =
            |entry: &Value| entry["name"] == location["name"] && entry["deprecation"].is_null();
        require(
            iter_items(&server_type["locations"]).any(is_supported),
            "location",
            "unsupported location for server type",
        )?;
        let image = self.find_resource("images", "image", &body["image"])?;
        require(
            image["architecture"] == server_type["architecture"],
            "image",
            "has another architecture than the server type",
        )?;
        iter_items(&body["ssh_keys"])
            .try_for_each(|key| self.find_resource("ssh_keys", "ssh_keys", key).map(drop))?;
        let private_net = iter_items(&body["networks"])
            .map(|network| self.build_network_attachment(network, &location))
            .collect::<ApiResult<Vec<_>>>()?;
        let [has_ipv4, has_ipv6] =
            ["enable_ipv4", "enable_ipv6"].map(|field| body["public_net"][field] != false);
        require(
            has_ipv4 || has_ipv6 || !private_net.is_empty(),
            "public_net",
            "a server needs a network",
        )?;

        let group = body
            .get("placement_group")
            .map(|group| self.find_resource("placement_groups", "placement_group", group))
            .transpose()?;
        if group.as_ref().is_some_and(|group| {
            iter_items(&self.format_resource("placement_groups", group)["servers"]).count() >= 10
        }) {
            return Err(ErrorResponse(
                422,
                "service_error",
                "placement group contains already 10 servers".into(),
            ));
        } else if self.iter_resources("servers").count() >= self.server_limit {
            return Err(ErrorResponse(
                403,
                "resource_limit_exceeded",
                "server limit reached".into(),
            ));
        } else if !self.is_available(&server_type, &location) {
            return Err(ErrorResponse(
                412,
                "resource_unavailable",
                "this type is not available in this location".into(),
            ));
        }

        let address = self.allocate_address(0);
        let public_net = json!({
            "ipv4": has_ipv4.then(|| json!({ "ip": address })),
            "ipv6": has_ipv6.then(|| json!({ "ip": format!("2001:db8:{:x}::/64", address.to_bits() & 0xffff) })),
        });
        let server = json!({
            "status": "initializing",
            "server_type": server_type,
            "image": image,
            "location": location,
            "public_net": public_net,
            "private_net": private_net,
            "placement_group": group,
        });
        let server = self.create_resource("servers", body, server)?;
        let id = server["id"].as_i64().unwrap();
        self.guests.insert(
            id,
            Guest {
                id,
                name: name.into(),
                address,
                user_data: user_data.into(),
                is_on: false,
                boot_count: 0,
            },
        );

        let status = if body["start_after_create"] == false {
            "off"
        } else {
            "running"
        };
        let action = self.start_action(
            "create_server",
            "servers",
            &server,
            Some(json!({ "status": status })),
        );
        Ok((
            201,
            json!({ "server": server, "action": action, "next_actions": [], "root_password": null }),
        ))
    }

    /// Validates the action `command`, and returns the fields that it sets on `server`.
    pub(super) fn plan_server_action(
        &self,
        server: &Value,
        command: &str,
        body: &Value,
    ) -> ApiResult<Value> {
        Ok(match command {
            "poweron" => json!({ "status": "running" }),
            "poweroff" | "shutdown" => json!({ "status": "off" }),
            "reboot" | "reset" => json!({}),
            "attach_to_network"
                if iter_items(&server["private_net"])
                    .any(|attachment| attachment["network"] == body["network"]) =>
            {
                return Err(ErrorResponse(
                    409,
                    "server_already_attached",
                    "the server is already attached to this network".into(),
                ));
            }
            "attach_to_network" => {
                json!({ "private_net": [self.build_network_attachment(&body["network"], &server["location"])?] })
            }
            _ => return Self::not_found("action"),
        })
    }
}
