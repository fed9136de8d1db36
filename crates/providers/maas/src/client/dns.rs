//! MAAS's DNS records, and the query for one.

use std::collections::BTreeSet;
use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::Query;
use serde::Deserialize;

use super::hosts::HostQuery;
use super::region::RegionClient;

/// The state of one DNS name in MAAS.
#[derive(Clone, PartialEq)]
pub(crate) enum DnsRecord {
    /// MAAS does not manage the name's domain.
    NoSuchDomain,
    /// The domain has no record with this name.
    Absent,
    /// The name is a machine's host name or a CNAME.
    Conflicting,
    /// The name has an address record.
    Present {
        id: i64,
        addresses: BTreeSet<String>,
        /// Whether the record has entries of released machines. MAAS fills those with the machine's
        /// address again when it is next allocated, to any user.
        has_empty_entries: bool,
    },
}

impl DnsRecord {
    pub(crate) fn contains_address(&self, address: &str) -> bool {
        matches!(self, Self::Present { addresses, .. } if addresses.contains(address))
    }
}

/// Reads the DNS record of the fully qualified `name`.
#[derive(Clone)]
pub(crate) struct DnsRecordQuery {
    pub region: RegionClient,
    pub name: String,
}

impl Query for DnsRecordQuery {
    type Output = DnsRecord;

    const TIMEOUT: Duration = HostQuery::TIMEOUT;
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);

    fn format_id(&self) -> String {
        format!("maas/{}/record/{}", self.region.fingerprint, self.name)
    }

    fn get_refresh_interval(&self, _: &DnsRecord) -> Option<Duration> {
        Some(Duration::from_secs(30))
    }

    async fn fetch(&self) -> Result<DnsRecord, Failure> {
        let Some(mut resources) = self.list_resources(None).await? else {
            // A wrong endpoint URL also returns 404, so rule that out.
            HostQuery::for_connectivity_check(self.region.clone())
                .fetch()
                .await?;
            return Ok(DnsRecord::NoSuchDomain);
        };
        let Some(DnsResource {
            id,
            ip_addresses,
            resource_records,
        }) = resources.pop()
        else {
            let implicit_resources = self
                .list_resources(Some(("all", "true".into())))
                .await?
                .unwrap_or_default();
            return Ok(
                if implicit_resources.iter().any(|resource| resource.id < 0) {
                    DnsRecord::Conflicting
                } else {
                    DnsRecord::Absent
                },
            );
        };
        if resource_records
            .iter()
            .flatten()
            .any(|record| record.rrtype == "CNAME")
        {
            return Ok(DnsRecord::Conflicting);
        }
        let entries = ip_addresses.unwrap_or_default();
        let has_empty_entries = entries.iter().any(|entry| entry.ip.is_none());
        Ok(DnsRecord::Present {
            id,
            has_empty_entries,
            addresses: entries.into_iter().filter_map(|entry| entry.ip).collect(),
        })
    }
}

impl DnsRecordQuery {
    async fn list_resources(
        &self,
        extra_parameter: Option<(&'static str, String)>,
    ) -> Result<Option<Vec<DnsResource>>, Failure> {
        let filter = [("fqdn", self.name.clone())]
            .into_iter()
            .chain(extra_parameter)
            .collect();
        self.region
            .get_json("dnsresources/", filter, "read the DNS record")
            .await
    }
}

#[derive(Deserialize)]
struct DnsResource {
    /// Negative for the implicit record of a machine's host name.
    id: i64,
    ip_addresses: Option<Vec<DnsAddress>>,
    resource_records: Option<Vec<ResourceRecord>>,
}

#[derive(Deserialize)]
struct DnsAddress {
    /// Null once the address's machine is released.
    ip: Option<String>,
}

#[derive(Deserialize)]
struct ResourceRecord {
    rrtype: String,
}
