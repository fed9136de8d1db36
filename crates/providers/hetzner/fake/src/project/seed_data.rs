//! A project's seed data (locations, types, images and an SSH key), and its network endpoints.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{ApiResult, ErrorResponse, Project, iter_items, reject_field, require};

impl Project {
    pub(super) fn add_seed_data(&mut self) {
        for plural in [
            "actions",
            "servers",
            "load_balancers",
            "networks",
            "placement_groups",
            "volumes",
        ] {
            self.resources.entry(plural.into()).or_default();
        }
        let zones = [
            ("eu-central", &["fsn1", "nbg1", "hel1"][..]),
            ("us-east", &["ash"]),
            ("us-west", &["hil"]),
            ("ap-southeast", &["sin"]),
        ];
        for (zone, name) in zones
            .into_iter()
            .flat_map(|(zone, names)| names.iter().map(move |name| (zone, name)))
        {
            self.store_resource("locations", json!({ "name": name, "network_zone": zone }));
        }
        for (name, cores, memory, architecture) in [
            ("cx23", 2, 4., "x86"),
            ("cpx21", 3, 4., "x86"),
            ("cpx32", 4, 8., "x86"),
            ("cax11", 2, 4., "arm"),
            ("cax21", 4, 8., "arm"),
        ] {
            let locations = self.list_type_locations(name);
            self.store_resource(
                "server_types",
                json!({ "name": name, "cores": cores, "memory": memory, "architecture": architecture, "locations": locations }),
            );
        }
        for (name, services) in [("lb11", 5), ("lb21", 15), ("lb31", 30)] {
            self.store_resource(
                "load_balancer_types",
                json!({ "name": name, "max_services": services }),
            );
        }
        self.store_resource(
            "ssh_keys",
            json!({ "name": "cluster", "fingerprint": "00:11", "labels": {} }),
        );
        for architecture in ["x86", "arm"] {
            self.store_resource("images", json!({ "name": "ubuntu-24.04", "type": "system", "status": "available", "architecture": architecture, "labels": {} }));
            for name in ["talos-v1.10", "talos-v1.12", "talos-v1.15"] {
                self.add_snapshot(name, architecture);
            }
        }
    }

    /// `cpx21` is deprecated outside the US. The other types exist only in `eu-central`.
    fn list_type_locations(&self, type_name: &str) -> Vec<Value> {
        let is_legacy = type_name == "cpx21";
        let locations = self
            .iter_resources("locations")
            .filter(|location| is_legacy || location["network_zone"] == "eu-central");
        let to_entry = |location: &Value| {
            let is_deprecated = is_legacy && location["name"] != "ash" && location["name"] != "hil";
            let deprecation = json!({ "announced": "1969-01-01T00:00:00Z", "unavailable_after": "1969-04-01T00:00:00Z" });
            json!({
                "id": location["id"],
                "name": location["name"],
                "recommended": location["name"] == "hel1",
                "deprecation": is_deprecated.then_some(deprecation),
            })
        };
        locations.map(to_entry).collect()
    }

    pub(super) fn is_available(&self, server_type: &Value, location: &Value) -> bool {
        self.unavailable_server_types
            .iter()
            .all(|name| server_type["name"] != *name)
            && self
                .closed_locations
                .iter()
                .all(|name| location["name"] != *name)
    }

    /// Adds a snapshot and returns its ID. Snapshots have no name, so `name` is stored in the label
    /// `caph-image-name`.
    pub fn add_snapshot(&mut self, name: &str, architecture: &str) -> i64 {
        let image = json!({ "name": null, "type": "snapshot", "status": "available", "architecture": architecture, "labels": { "caph-image-name": name } });
        self.store_resource("images", image)["id"].as_i64().unwrap()
    }

    pub(super) fn create_network(&mut self, body: &Value) -> ApiResult {
        let range = |object: &Value| {
            object["ip_range"]
                .as_str()
                .and_then(|text| text.parse::<Ipv4Net>().ok())
        };
        let Some(network_range) =
            range(body).filter(|cidr| cidr.addr().is_private() && cidr.prefix_len() <= 24)
        else {
            return reject_field("ip_range", "must be a private range of /24 or larger");
        };
        for subnet in iter_items(&body["subnets"]) {
            require(
                range(subnet).is_some_and(|cidr| network_range.contains(&cidr)),
                "subnets",
                "must lie in the network",
            )?;
            require(
                self.iter_resources("locations")
                    .any(|location| location["network_zone"] == subnet["network_zone"]),
                "subnets",
                "unknown zone",
            )?;
        }
        let network = json!({ "ip_range": body["ip_range"], "subnets": Vec::from_iter(iter_items(&body["subnets"])), "routes": [], "servers": [] });
        Ok((
            201,
            json!({ "network": self.create_resource("networks", body, network)? }),
        ))
    }

    /// Returns a `private_net` entry with a free address of `network` in the zone of `location`.
    pub(super) fn build_network_attachment(
        &self,
        network: &Value,
        location: &Value,
    ) -> ApiResult<Value> {
        let network = self.find_resource("networks", "network", network)?;
        let subnet = iter_items(&network["subnets"])
            .find(|subnet| subnet["network_zone"] == location["network_zone"]);
        let subnet = subnet.ok_or_else(|| {
            ErrorResponse(422, "no_subnet_available", "no subnet in this zone".into())
        })?;
        let members = ["servers", "load_balancers"]
            .into_iter()
            .flat_map(|plural| self.iter_resources(plural))
            .flat_map(|member| iter_items(&member["private_net"]));
        let used_addresses = Vec::from_iter(
            members
                .filter(|member| member["network"] == network["id"])
                .map(|member| member["ip"].as_str().unwrap().parse::<Ipv4Addr>().unwrap()),
        );
        let free_address = subnet["ip_range"]
            .as_str()
            .unwrap()
            .parse::<Ipv4Net>()
            .unwrap()
            .hosts()
            .skip(1)
            .find(|address| !used_addresses.contains(address));
        Ok(json!({ "network": network["id"], "ip": free_address.unwrap() }))
    }

    /// Allocates the next public address. `pool` is 0 for servers and 1 for load balancers.
    pub(super) fn allocate_address(&mut self, pool: usize) -> Ipv4Addr {
        let address = self.next_addresses[pool];
        self.next_addresses[pool] = Ipv4Addr::from_bits(address.to_bits() + 1);
        address
    }
}
