//! Renders a data template's links, networks and services.

use std::net::IpAddr;

use capyard_runtime::ReconcileError;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::render::{Renderer, build_pool_ref, build_render_error};
use crate::api::{
    AnnotationSource, GatewaySource, Interface, MacSource, Network, NetworkData, PoolRef, Route,
    Services, StaticNetwork,
};
use crate::controllers::pool::AllocatedAddress;

impl Renderer<'_> {
    /// Returns the content of OpenStack's `network_data.json`.
    pub(super) fn render_network_data(
        &mut self,
        NetworkData {
            links,
            networks,
            services,
        }: &NetworkData,
    ) -> Result<Value, ReconcileError> {
        let mut rendered_links = Vec::new();
        for bond in &links.bonds {
            let mut link = self.render_link("bond", &bond.interface)?;
            link["bond_mode"] = json!(bond.bond_mode);
            link["bond_links"] = json!(bond.bond_links);
            if !bond.bond_xmit_hash_policy.is_empty() {
                link["bond_xmit_hash_policy"] = json!(bond.bond_xmit_hash_policy);
            }
            for parameter in &bond.parameters {
                link[format!("bond_{}", parameter.name)] = json!(parameter.value);
            }
            rendered_links.push(link);
        }
        for ethernet in &links.ethernets {
            rendered_links.push(self.render_link(&ethernet.kind, &ethernet.interface)?);
        }
        for vlan in &links.vlans {
            let mut link = self.render_link("vlan", &vlan.interface)?;
            link["vlan_id"] = json!(vlan.vlan_id);
            link["vlan_link"] = json!(vlan.vlan_link);
            rendered_links.push(link);
        }

        let mut rendered_networks = Vec::new();
        for (kind, networks) in [("ipv4", &networks.ipv4), ("ipv6", &networks.ipv6)] {
            for network in networks {
                rendered_networks.push(self.render_static_network(kind, network)?);
            }
        }
        for (kind, networks) in [
            ("ipv4_dhcp", &networks.ipv4_dhcp),
            ("ipv6_dhcp", &networks.ipv6_dhcp),
            ("ipv6_slaac", &networks.ipv6_slaac),
        ] {
            for network in networks {
                rendered_networks.push(self.render_network(kind, network)?);
            }
        }
        let services = self.render_services(services)?;
        Ok(json!({ "links": rendered_links, "networks": rendered_networks, "services": services }))
    }

    fn read_annotation(
        &self,
        AnnotationSource { object, annotation }: &AnnotationSource,
    ) -> Result<String, ReconcileError> {
        let metadata = self.get_object_metadata(*object);
        let value = metadata
            .annotation(annotation)
            .filter(|value| !value.is_empty())
            .map(Into::into);
        value.ok_or_else(|| {
            build_render_error(format!(
                "the data template reads the annotation {annotation}, which is not set on {}",
                metadata.name
            ))
        })
    }

    fn render_link(
        &self,
        kind: &str,
        Interface {
            id,
            name,
            mtu,
            mac_address,
        }: &Interface,
    ) -> Result<Value, ReconcileError> {
        let mut link =
            json!({ "type": kind, "id": id, "mtu": if *mtu == 0 { 1500 } else { *mtu } });
        if !name.is_empty() {
            link["name"] = json!(name);
        }
        let mac = match mac_address {
            MacSource { string, .. } if !string.is_empty() => string.clone(),
            MacSource {
                from_host_interface: interface,
                ..
            } if !interface.is_empty() => self.get_interface_mac(interface)?,
            MacSource {
                from_annotation: Some(source),
                ..
            } => self.read_annotation(source)?,
            _ => {
                return Err(build_render_error(format!(
                    "the link {id} has no macAddress"
                )));
            }
        };
        let mac_key = if kind == "vlan" {
            "vlan_mac_address"
        } else {
            "ethernet_mac_address"
        };
        link[mac_key] = json!(mac);
        Ok(link)
    }

    /// Returns the machine's address from the pool named by `annotation_source`, `pool_ref` or
    /// `pool_name`, in that order of precedence. Returns `None` if all are unset.
    fn resolve_pool_address(
        &mut self,
        pool_name: &str,
        pool_ref: Option<&PoolRef>,
        annotation_source: Option<&AnnotationSource>,
    ) -> Result<Option<AllocatedAddress>, ReconcileError> {
        let pool = match (annotation_source, pool_ref) {
            (Some(source), _) => build_pool_ref(&self.read_annotation(source)?, None, None),
            (
                _,
                Some(PoolRef {
                    name,
                    api_group,
                    kind,
                }),
            ) => build_pool_ref(name, api_group.as_deref(), kind.as_deref()),
            _ if pool_name.is_empty() => return Ok(None),
            _ => build_pool_ref(pool_name, None, None),
        };
        (self.claim_address)(&pool).map(Some)
    }

    fn render_static_network(
        &mut self,
        kind: &str,
        template: &StaticNetwork,
    ) -> Result<Value, ReconcileError> {
        let StaticNetwork {
            network,
            ip_address_from_ip_pool,
            from_pool_ref,
            from_pool_annotation,
        } = template;
        let AllocatedAddress {
            address, prefix, ..
        } = self
            .resolve_pool_address(
                ip_address_from_ip_pool,
                from_pool_ref.as_ref(),
                from_pool_annotation.as_ref(),
            )?
            .ok_or_else(|| {
                build_render_error(format!("the network {} references no pool", network.id))
            })?;
        if address.contains(':') != (kind == "ipv6") {
            return Err(build_render_error(format!(
                "the network {} is {kind}, but its pool allocated {address}",
                network.id
            )));
        }
        let mut rendered_network = self.render_network(kind, network)?;
        rendered_network["netmask"] = format_netmask(&address, prefix)?;
        rendered_network["ip_address"] = address.into();
        Ok(rendered_network)
    }

    fn render_network(
        &mut self,
        kind: &str,
        Network { id, link, routes }: &Network,
    ) -> Result<Value, ReconcileError> {
        let routes = routes
            .iter()
            .map(|route| self.render_route(route))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(json!({ "type": kind, "id": id, "link": link, "routes": routes }))
    }

    fn render_route(
        &mut self,
        Route {
            network,
            prefix,
            gateway,
            services,
        }: &Route,
    ) -> Result<Value, ReconcileError> {
        let GatewaySource {
            string,
            from_ip_pool,
            from_pool_ref,
            from_pool_annotation,
        } = gateway;
        let gateway = if string.is_empty() {
            let allocation = self.resolve_pool_address(
                from_ip_pool,
                from_pool_ref.as_ref(),
                from_pool_annotation.as_ref(),
            )?;
            allocation.unwrap_or_default().gateway
        } else {
            string.clone()
        };
        let netmask = format_netmask(network, prefix.unwrap_or(0))?;
        let services = self.render_services(services)?;
        Ok(
            json!({ "network": network, "netmask": netmask, "gateway": gateway, "services": services }),
        )
    }

    fn render_services(
        &mut self,
        Services {
            dns,
            dns_from_ip_pool,
        }: &Services,
    ) -> Result<Value, ReconcileError> {
        let pool_dns_servers = self
            .resolve_pool_address(dns_from_ip_pool, None, None)?
            .unwrap_or_default()
            .dns_servers;
        Ok(dns
            .iter()
            .chain(&pool_dns_servers)
            .map(|address| json!({ "type": "dns", "address": address }))
            .collect())
    }
}

/// Converts `prefix` to a netmask in the family of `address`. The format uses masks for IPv6 too.
fn format_netmask(address: &str, prefix: i32) -> Result<Value, ReconcileError> {
    if let Ok(ip) = address.parse::<IpAddr>()
        && let Ok(prefix_length) = u8::try_from(prefix)
        && let Ok(network) = IpNet::new(ip, prefix_length)
    {
        return Ok(json!(network.netmask()));
    }
    Err(build_render_error(format!(
        "{address}/{prefix} is not a valid network"
    )))
}
