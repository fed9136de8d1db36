//! MAAS's machines, with only the fields that capyard reads, and the queries for them.

use std::time::Duration;

use capyard_findings::Failure;
use capyard_runtime::Query;
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::region::RegionClient;
use super::request::{ApiCall, Form, percent_encode};

// Values of MAAS's `NODE_STATUS` enum.
const RELEASING: u32 = 12;
const FAILED_RELEASING: u32 = 13;
const FAILED_DISK_ERASING: u32 = 15;

/// A machine in MAAS. It is called a host to distinguish it from Cluster API's Machine.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Host {
    pub system_id: String,
    pub hostname: String,
    pub fqdn: String,
    status: u32,
    pub status_name: String,
    pub status_message: Option<String>,
    power_state: String,
    pub ip_addresses: Vec<String>,
    pub zone: Zone,
    /// MAAS rejects every edit of a locked machine with status 403, even from an administrator.
    #[serde(default)]
    pub locked: bool,
    /// Whether the machine was deployed in memory.
    #[serde(default)]
    pub ephemeral_deploy: bool,
    /// Set by a deployment and emptied by a release.
    osystem: Option<String>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct Zone {
    pub name: String,
}

/// MAAS's machine statuses, grouped by how the provider handles them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HostStatus {
    Allocated,
    Deploying,
    Deployed,
    /// The deployment has failed, or a user has marked the machine as broken.
    Failed,
    /// The machine is not allocated, or is being released.
    Released,
    /// Any other status, such as rescue mode.
    Other,
}

impl Host {
    pub(crate) fn get_status(&self) -> HostStatus {
        match self.status {
            10 => HostStatus::Allocated,
            9 => HostStatus::Deploying,
            6 => HostStatus::Deployed,
            8 | 11 => HostStatus::Failed,
            0..=2 | 4 | 7 | RELEASING..=15 => HostStatus::Released,
            _ => HostStatus::Other,
        }
    }

    /// If the power-off of a release fails, MAAS restores the previous status, but not `osystem` or
    /// the agent name.
    pub(crate) fn has_failed_release(&self) -> bool {
        let is_reverted =
            self.get_status() == HostStatus::Deployed && self.osystem.as_deref() == Some("");
        is_reverted || [FAILED_RELEASING, FAILED_DISK_ERASING].contains(&self.status)
    }

    /// Whether the BMC reports the machine as off. An unreachable BMC does not count.
    pub(crate) fn is_off(&self) -> bool {
        self.power_state == "off"
    }

    /// The machine's path, relative to `/api/2.0/`.
    pub(crate) fn api_path(&self) -> String {
        format_machine_path(&self.system_id)
    }

    /// Builds the call that runs the operation `name`, such as `deploy`, on this machine.
    pub(crate) fn build_operation(&self, name: &str, form: Form) -> ApiCall {
        ApiCall {
            method: Method::POST,
            path: format!("{}?op={name}", self.api_path()),
            form,
        }
    }
}

/// Lists the machines that are allocated under one agent name, excluding released ones.
#[derive(Clone)]
pub(crate) struct HostQuery {
    pub region: RegionClient,
    /// Empty for a machine that upstream allocated, which is then matched by `system_id` alone.
    pub agent_name: String,
    /// The system ID in `spec.providerID`, if that is set.
    pub system_id: Option<String>,
}

impl HostQuery {
    /// A query that matches no machine, and so only checks that the API is reachable.
    pub(crate) fn for_connectivity_check(region: RegionClient) -> Self {
        Self {
            region,
            agent_name: "capyard".into(),
            system_id: None,
        }
    }

    /// The `agent_name` form parameter.
    pub(crate) fn to_agent_parameter(&self) -> (&'static str, String) {
        ("agent_name", self.agent_name.clone())
    }
}

fn format_machine_path(system_id: &str) -> String {
    format!("machines/{}/", percent_encode(system_id))
}

impl Query for HostQuery {
    type Output = Vec<Host>;

    const TIMEOUT: Duration = Duration::from_secs(40);
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);

    fn format_id(&self) -> String {
        format!(
            "maas/{}/machines/{}/{}",
            self.region.fingerprint,
            self.agent_name,
            self.system_id.as_deref().unwrap_or_default()
        )
    }

    fn get_refresh_interval(&self, hosts: &Vec<Host>) -> Option<Duration> {
        let is_stable = |host: &Host| {
            [HostStatus::Deployed, HostStatus::Failed].contains(&host.get_status())
                && !host.is_off()
        };
        Some(Duration::from_secs(
            if hosts.first().is_some_and(is_stable) {
                60
            } else {
                5
            },
        ))
    }

    async fn fetch(&self) -> Result<Vec<Host>, Failure> {
        let exact_system_id = self
            .system_id
            .as_ref()
            .filter(|_| self.agent_name.is_empty());
        let mut filter = vec![self.to_agent_parameter()];
        filter.extend(exact_system_id.map(|id| ("id", id.clone())));
        let listed_hosts = self
            .region
            .get_json::<Vec<Host>>("machines/", filter, "list machines")
            .await?;
        let mut hosts = listed_hosts.ok_or_else(|| self.region.build_invalid_api_failure())?;
        if let Some(id) = self.system_id.as_ref().filter(|_| hosts.is_empty()) {
            // A list omits the machines that the key may not read, whereas a get fails with 403.
            self.region
                .get_json::<IgnoredAny>(&format_machine_path(id), Vec::new(), "read a machine")
                .await?;
        }
        hosts.retain(|host| {
            host.get_status() != HostStatus::Released
                && exact_system_id.is_none_or(|id| host.system_id == *id)
        });
        Ok(hosts)
    }
}

/// The progress of a machine's release.
#[derive(Clone, PartialEq)]
pub(crate) enum ReleaseState {
    PoweringOff,
    /// The machine is still allocated, and may be running.
    Failed {
        hostname: String,
        status_name: String,
    },
    Complete,
}

/// Reads the progress of a release. It uses the system ID, because a release clears the agent name.
pub(crate) struct ReleaseQuery {
    pub region: RegionClient,
    pub system_id: String,
}

impl Query for ReleaseQuery {
    type Output = ReleaseState;

    const TIMEOUT: Duration = HostQuery::TIMEOUT;
    const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);

    fn format_id(&self) -> String {
        format!(
            "maas/{}/shutdown/{}",
            self.region.fingerprint, self.system_id
        )
    }

    fn get_refresh_interval(&self, state: &ReleaseState) -> Option<Duration> {
        Some(Duration::from_secs(
            if *state == ReleaseState::PoweringOff {
                2
            } else {
                15
            },
        ))
    }

    async fn fetch(&self) -> Result<ReleaseState, Failure> {
        let host = self
            .region
            .get_json::<Host>(
                &format_machine_path(&self.system_id),
                Vec::new(),
                "read a machine",
            )
            .await?;
        Ok(match host {
            Some(host) if host.status == RELEASING && !host.is_off() => ReleaseState::PoweringOff,
            Some(host) if host.has_failed_release() => ReleaseState::Failed {
                hostname: host.hostname,
                status_name: host.status_name,
            },
            _ => ReleaseState::Complete,
        })
    }
}
