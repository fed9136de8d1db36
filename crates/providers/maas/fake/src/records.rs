//! A region's DNS records.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::region::{ErrorResponse, Form, Record, Region, get_field, reject_field};

const DOMAINS: [&str; 2] = ["maas", "default.model"];

fn format_record(id: u64, Record { name, addresses }: &Record) -> Value {
    json!({ "id": id, "fqdn": name, "address_ttl": 10, "resource_records": [], "ip_addresses": Value::from_iter(addresses.iter().map(|address| json!({ "ip": address }))) })
}

impl Region {
    /// Returns the A records for `name`.
    pub fn resolve_name(&self, name: &str) -> Vec<Ipv4Addr> {
        let listed = self
            .records
            .values()
            .filter(|record| record.name == name)
            .flat_map(|record| record.addresses.iter().flatten().copied());
        listed
            .chain(
                self.list_guests()
                    .iter()
                    .filter(|guest| guest.name == name)
                    .map(|guest| guest.address),
            )
            .collect()
    }

    pub(super) fn route_records(
        &mut self,
        method: &str,
        id: Option<&str>,
        form: &Form,
    ) -> Result<Value, ErrorResponse> {
        let addresses = || {
            let listed = get_field(form, "ip_addresses")
                .unwrap_or_default()
                .split_whitespace();
            listed
                .map(|text| {
                    text.parse()
                        .map(Some)
                        .or_else(|_| reject_field("ip_addresses", "Invalid IP address."))
                })
                .collect::<Result<Vec<_>, _>>()
        };
        let Some(id) = id else {
            let name = get_field(form, "fqdn").unwrap_or_default();
            if name
                .split_once('.')
                .is_none_or(|(_, domain)| !DOMAINS.contains(&domain))
            {
                return Err((404, "No Domain matches the given query.".into()));
            }
            let found = Value::from_iter(
                self.records
                    .iter()
                    .filter(|(_, record)| record.name == name)
                    .map(|(id, record)| format_record(*id, record)),
            );
            let is_machine_name = self
                .machines
                .iter()
                .filter_map(|machine| machine.guest.as_ref())
                .any(|guest| guest.name == name);
            return match method {
                "GET" if is_machine_name && get_field(form, "all") == Some("true") => Ok(
                    json!([{ "id": -1, "fqdn": name, "ip_addresses": null, "resource_records": [{ "rrtype": "A" }] }]),
                ),
                "GET" => Ok(found),
                _ if found != json!([]) => {
                    reject_field("__all__", "Labels must be unique within their zone.")
                }
                _ => {
                    self.serial += 1;
                    Ok(format_record(
                        self.serial,
                        self.records.entry(self.serial).or_insert(Record {
                            name: name.into(),
                            addresses: addresses()?,
                        }),
                    ))
                }
            };
        };
        let id = id
            .parse()
            .ok()
            .filter(|id| self.records.contains_key(id))
            .ok_or((404, "No DNSResource matches the given query.".into()))?;
        match method {
            "DELETE" => {
                self.records.remove(&id);
                Ok(Value::Null)
            }
            _ => {
                let record = self.records.get_mut(&id).unwrap();
                if method == "PUT" {
                    record.addresses = addresses()?;
                }
                Ok(format_record(id, record))
            }
        }
    }
}
