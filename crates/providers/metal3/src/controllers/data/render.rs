//! Renders a Metal3DataTemplate's metadata for one machine on one host.

use capyard_api::{Machine, ObjectMeta, ProviderRef, Resource, StringMap};
use capyard_runtime::ReconcileError;
use serde_json::{Value, json};

use crate::api::{
    BareMetalHost, FromIndex, FromPool, IPAM_GROUP, IPPool, MetaData, Metal3Machine, SourceObject,
};
use crate::codes::DATA_TEMPLATE_FAILED;
use crate::controllers::pool::AllocatedAddress;

pub(super) struct Renderer<'a> {
    pub metal3_machine: &'a Metal3Machine,
    pub machine: &'a Machine,
    pub host: &'a BareMetalHost,
    /// The machine's index in the template.
    pub index: i32,
    /// Returns the machine's address from a pool. A machine has one address for each pool.
    pub claim_address: &'a mut dyn FnMut(&ProviderRef) -> Result<AllocatedAddress, ReconcileError>,
}

/// Returns a reference to the pool `name`. An unset or empty `api_group` or `kind` defaults to
/// IPPool's.
pub(super) fn build_pool_ref(
    name: &str,
    api_group: Option<&str>,
    kind: Option<&str>,
) -> ProviderRef {
    ProviderRef {
        api_group: api_group
            .filter(|api_group| !api_group.is_empty())
            .unwrap_or(IPAM_GROUP)
            .into(),
        kind: kind
            .filter(|kind| !kind.is_empty())
            .unwrap_or(&IPPool::KIND.name)
            .into(),
        name: name.into(),
    }
}

pub(super) fn build_render_error(cause: String) -> ReconcileError {
    ReconcileError::blocked(
        DATA_TEMPLATE_FAILED,
        cause,
        "correct the BareMetalHost, or switch to a new Metal3DataTemplate",
    )
}

impl Renderer<'_> {
    /// Returns the metadata map. The sources are applied in upstream's order, and a later one
    /// overwrites an earlier one with the same key.
    pub(super) fn render_meta_data(
        &mut self,
        template: &MetaData,
    ) -> Result<Value, ReconcileError> {
        let namespace = self.metal3_machine.namespace();
        let mut meta_data = StringMap::new();
        let mut set_entry = |key: &str, value: &str| {
            meta_data.insert(key.into(), value.into());
        };
        for entry in &template.from_host_interfaces {
            if entry.from_boot_mac == Some(true) {
                set_entry(&entry.key, &self.host.spec.boot_mac_address);
            } else {
                set_entry(&entry.key, &self.get_interface_mac(&entry.interface)?);
            }
        }
        type FieldSelector = fn(AllocatedAddress) -> String;
        let pool_sources: [(_, FieldSelector); 4] = [
            (&template.ip_addresses_from_pool, |allocation| {
                allocation.address
            }),
            (&template.prefixes_from_pool, |allocation| {
                allocation.prefix.to_string()
            }),
            (&template.gateways_from_pool, |allocation| {
                allocation.gateway
            }),
            (&template.dns_servers_from_pool, |allocation| {
                allocation.dns_servers.join(",")
            }),
        ];
        for (entries, select_field) in pool_sources {
            for FromPool {
                key,
                name,
                api_group,
                kind,
            } in entries
            {
                let pool = build_pool_ref(name, api_group.as_deref(), kind.as_deref());
                let allocation = (self.claim_address)(&pool)?;
                set_entry(key, &select_field(allocation));
            }
        }
        for FromIndex {
            key,
            offset,
            step,
            prefix,
            suffix,
        } in &template.indexes
        {
            let number =
                i64::from(offset.unwrap_or(0)) + i64::from(self.index) * i64::from(*step.max(&1));
            set_entry(key, &format!("{prefix}{number}{suffix}"));
        }
        for entry in &template.namespaces {
            set_entry(&entry.key, namespace);
        }
        for entry in &template.object_names {
            set_entry(&entry.key, &self.get_object_metadata(entry.object).name);
        }
        for entry in &template.from_labels {
            set_entry(
                &entry.key,
                self.get_object_metadata(entry.object)
                    .label(&entry.label)
                    .unwrap_or_default(),
            );
        }
        for entry in &template.from_annotations {
            set_entry(
                &entry.key,
                self.get_object_metadata(entry.object)
                    .annotation(&entry.annotation)
                    .unwrap_or_default(),
            );
        }
        for entry in &template.strings {
            set_entry(&entry.key, &entry.value);
        }
        set_entry(
            "providerid",
            &format!(
                "{namespace}/{}/{}",
                self.host.name(),
                self.metal3_machine.name()
            ),
        );
        Ok(json!(meta_data))
    }

    pub(super) fn get_object_metadata(&self, source: SourceObject) -> &ObjectMeta {
        match source {
            SourceObject::Machine => self.machine.meta(),
            SourceObject::Metal3Machine => self.metal3_machine.meta(),
            SourceObject::BareMetalHost => self.host.meta(),
        }
    }

    /// Returns the MAC address of the inspected network interface named `interface`.
    pub(super) fn get_interface_mac(&self, interface: &str) -> Result<String, ReconcileError> {
        let nics = self
            .host
            .status
            .hardware
            .as_ref()
            .map_or(&[][..], |hardware| &hardware.nics);
        if let Some(nic) = nics.iter().find(|nic| nic.name == interface) {
            return Ok(nic.mac.clone());
        }
        let mut names = Vec::from_iter(nics.iter().map(|nic| nic.name.as_str()));
        names.dedup();
        let name_list = if names.is_empty() {
            "no inspected interfaces".into()
        } else {
            names.join(", ")
        };
        Err(build_render_error(format!(
            "the data template references the interface {interface}, but host {} has {name_list}",
            self.host.name()
        )))
    }
}

#[cfg(test)]
mod tests {
    use capyard_manifest::to_yaml;

    use super::*;
    use crate::api::DataTemplateSpec;
    use crate::controllers::data::parse_yaml_map;

    const TEMPLATE: &str = "
clusterName: racks
metaData:
  fromHostInterfaces: [{key: mac, interface: eno2}, {key: boot, fromBootMAC: true}]
  ipAddressesFromPool: [{key: ip, name: four}, {key: overwritten, name: four}]
  prefixesFromPool: [{key: prefix, name: six, apiGroup: example.org, kind: OtherPool}]
  gatewaysFromPool: [{key: gateway, name: four}]
  indexes: [{key: index, offset: 10, step: 2, prefix: node-, suffix: x}]
  namespaces: [{key: namespace}]
  objectNames: [{key: name, object: machine}, {key: host, object: baremetalhost}]
  fromLabels: [{key: absent, object: metal3machine, label: none}]
  fromAnnotations: [{key: noted, object: baremetalhost, annotation: pool}]
  strings: [{key: overwritten, value: 'yes: # no'}, {key: providerid, value: mine}]
networkData:
  links:
    ethernets: [{id: eno1, type: phy, macAddress: {fromHostInterface: eno1}}]
    bonds:
      - {id: bond0, bondMode: 802.3ad, bondLinks: [eno1], mtu: 9000, macAddress: {string: '02:00:00:00:00:09'},
         parameters: [{name: miimon, value: 100}]}
    vlans: [{id: vlan7, name: seven, vlanID: 7, vlanLink: bond0, macAddress: {fromHostInterface: eno2}}]
  networks:
    ipv4:
      - id: nodes
        link: bond0
        fromPoolAnnotation: {object: baremetalhost, annotation: pool}
        routes: [{network: 0.0.0.0, gateway: {fromIPPool: four}, services: {dnsFromIPPool: four}}]
    ipv6: [{id: six, link: vlan7, ipAddressFromIPPool: six}]
    ipv4DHCP: [{id: provisioning, link: eno1, routes: [{network: 10.9.0.0, prefix: 16, gateway: {string: 10.0.0.2}}]}]
  services: {dns: [9.9.9.9]}
";

    fn render_template(template: &str) -> Result<String, ReconcileError> {
        let template: DataTemplateSpec =
            serde_json::from_value(parse_yaml_map(template).unwrap().into()).unwrap();
        let nics = json!([{ "name": "eno1", "mac": "02:00:00:00:00:01" }, { "name": "eno2", "mac": "02:00:00:00:00:02" }]);
        let host = json!({
            "metadata": { "name": "rack-1", "annotations": { "pool": "four" } },
            "spec": { "online": true, "bootMACAddress": "02:00:00:00:00:01" },
            "status": { "hardware": { "nics": nics } },
        });
        let mut claim_address = |pool: &ProviderRef| {
            let (address, prefix) = if pool.name == "four" {
                ("10.0.0.7", 24)
            } else {
                ("fd00::7", 64)
            };
            Ok(AllocatedAddress {
                address: address.into(),
                prefix,
                gateway: "10.0.0.1".into(),
                dns_servers: vec!["10.0.0.53".into()],
            })
        };
        let mut renderer = Renderer {
            metal3_machine: &Metal3Machine {
                metadata: ObjectMeta::new("racks", "own"),
                ..Default::default()
            },
            machine: &Machine {
                metadata: ObjectMeta::new("racks", "machine"),
                ..Default::default()
            },
            host: &serde_json::from_value(host).unwrap(),
            index: 3,
            claim_address: &mut claim_address,
        };
        let meta_data = renderer.render_meta_data(&template.meta_data.unwrap())?;
        let network_data = renderer.render_network_data(&template.network_data.unwrap())?;
        Ok(to_yaml(
            &json!({ "metaData": meta_data, "networkData": network_data }),
        ))
    }

    #[test]
    fn renders_every_source_in_upstream_format() {
        insta::assert_snapshot!(render_template(TEMPLATE).unwrap());
    }

    #[test]
    fn rejects_unknown_host_interface() {
        let template = TEMPLATE.replace("interface: eno2", "interface: eth0");
        assert_eq!(
            render_template(&template).unwrap_err().to_string(),
            "the data template references the interface eth0, but host rack-1 has eno1, eno2"
        );
    }

    #[test]
    fn rejects_ipv4_pool_for_ipv6_network() {
        let template = TEMPLATE.replace("ipAddressFromIPPool: six", "ipAddressFromIPPool: four");
        assert_eq!(
            render_template(&template).unwrap_err().to_string(),
            "the network six is ipv6, but its pool allocated 10.0.0.7"
        );
    }
}
