//! An Ironic node, which is Ironic's record of a host, and the requests that change one.

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::sanitize_message;
use super::request::IronicRequest;

/// Ironic's provision states, grouped by how the controller handles them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ProvisionState {
    Enrolled,
    Manageable,
    Available,
    Active,
    /// Any other transitional state. None of them waits for the ramdisk.
    Busy,
    Inspecting,
    Cleaning,
    Deploying,
    InspectFailed,
    CleanFailed,
    DeployFailed,
    AdoptFailed,
    /// Undeploying failed.
    Error,
    /// On hold, in rescue, or after a failed rescue or servicing. Only an operator's request
    /// changes the state.
    Suspended,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub(crate) struct Node {
    pub uuid: String,
    pub name: Option<String>,
    #[serde(default)]
    pub driver: String,
    /// Ironic masks the passwords in this field.
    #[serde(default)]
    pub driver_info: Value,
    pub provision_state: String,
    pub provision_updated_at: Option<Timestamp>,
    pub inspection_finished_at: Option<Timestamp>,
    pub power_state: Option<String>,
    pub target_power_state: Option<String>,
    pub(super) last_error: Option<String>,
    /// The conductor that holds the node's lock. The lock can outlast a state transition.
    pub reservation: Option<String>,
    #[serde(default)]
    pub maintenance: bool,
    pub maintenance_reason: Option<String>,
    pub fault: Option<String>,
    pub instance_uuid: Option<String>,
    pub(super) boot_interface: Option<String>,
    pub inspect_interface: Option<String>,
    #[serde(default)]
    pub properties: Value,
    #[serde(default)]
    pub extra: Value,
    /// Whether a port has the host's boot MAC.
    #[serde(skip)]
    pub has_port: bool,
    /// Whether the node has ports, but none with the host's boot MAC. Only set for a node that the
    /// host has not recorded.
    #[serde(skip)]
    pub has_only_other_ports: bool,
}

impl Node {
    pub(crate) fn get_state(&self) -> ProvisionState {
        match self.provision_state.as_str() {
            "enroll" => ProvisionState::Enrolled,
            "manageable" => ProvisionState::Manageable,
            "available" => ProvisionState::Available,
            "active" => ProvisionState::Active,
            "inspecting" | "inspect wait" => ProvisionState::Inspecting,
            "cleaning" | "clean wait" => ProvisionState::Cleaning,
            "deploying" | "wait call-back" => ProvisionState::Deploying,
            "inspect failed" => ProvisionState::InspectFailed,
            "clean failed" => ProvisionState::CleanFailed,
            "deploy failed" => ProvisionState::DeployFailed,
            "adopt failed" => ProvisionState::AdoptFailed,
            "error" => ProvisionState::Error,
            "deploy hold" | "clean hold" | "service hold" | "service failed" | "rescue"
            | "rescue failed" | "unrescue failed" => ProvisionState::Suspended,
            _ => ProvisionState::Busy,
        }
    }

    /// Returns whether Ironic has not yet verified its access to the node's BMC.
    pub(crate) fn is_unverified(&self) -> bool {
        self.get_state() == ProvisionState::Enrolled || self.provision_state == "verifying"
    }

    pub(crate) fn uses_ramdisk(&self) -> bool {
        matches!(
            self.get_state(),
            ProvisionState::Inspecting | ProvisionState::Cleaning | ProvisionState::Deploying
        )
    }

    /// Returns whether Ironic is waiting for the ramdisk's callback. Such a step can be aborted.
    pub(crate) fn is_waiting_for_ramdisk(&self) -> bool {
        self.uses_ramdisk() && self.provision_state.contains("wait")
    }

    pub(crate) fn is_transitioning(&self) -> bool {
        self.uses_ramdisk() || self.get_state() == ProvisionState::Busy
    }

    pub(crate) fn is_locked(&self) -> bool {
        self.reservation.is_some() || self.target_power_state.is_some()
    }

    /// Returns `None` if Ironic does not know the power state.
    pub(crate) fn is_powered_on(&self) -> Option<bool> {
        match self.power_state.as_deref()? {
            "power on" => Some(true),
            "power off" => Some(false),
            _ => None,
        }
    }

    /// Returns the sanitized `last_error`. It may be stale, because not every step clears it.
    pub(crate) fn get_last_error(&self) -> String {
        sanitize_message(self.last_error.as_deref().unwrap_or_default())
    }

    /// Returns whether `last_error` reports that the ramdisk timed out. Ironic has no error code
    /// for it.
    pub(crate) fn has_ramdisk_timeout(&self) -> bool {
        let message = self.get_last_error().to_lowercase();
        ["timeout reached", "failed to callback"]
            .iter()
            .any(|phrase| message.contains(phrase))
    }

    /// Returns `last_error` without the text that Ironic and its libraries wrap around a BMC's
    /// error.
    pub(crate) fn get_root_error(&self) -> String {
        let last_error = self.last_error.as_deref().unwrap_or_default();
        let message = last_error
            .split(" Extended information:")
            .next()
            .unwrap_or(last_error);
        let mut root_error = message;
        for separator in [". Error: ", " returned ", "(Caused by ", "new connection: "] {
            root_error = root_error.rsplit(separator).next().unwrap_or(root_error);
        }
        if message.contains("(Caused by ") {
            root_error = root_error.trim_end_matches(['"', '\'', ')']);
        }
        sanitize_message(root_error)
    }

    pub(crate) fn build_request(
        &self,
        method: Method,
        subpath: &str,
        body: Value,
    ) -> IronicRequest {
        IronicRequest {
            method,
            path: format!("nodes/{}{subpath}", self.uuid),
            body,
        }
    }

    /// Builds a provision state change. `target` is an Ironic verb, such as `manage` or `deleted`.
    pub(crate) fn build_provision_request(&self, target: &str) -> IronicRequest {
        self.build_request(
            Method::PUT,
            "/states/provision",
            json!({ "target": target }),
        )
    }

    /// Builds a JSON patch from pairs of a path within the node and a value. A null value resets
    /// the field.
    pub(crate) fn build_patch<K: AsRef<str>>(
        &self,
        fields: impl IntoIterator<Item = (K, Value)>,
    ) -> IronicRequest {
        let operations = fields.into_iter().map(|(path, value)| {
            let path = format!("/{}", path.as_ref());
            match value {
                Value::Null => json!({ "op": "remove", "path": path }),
                value => json!({ "op": "add", "path": path, "value": value }),
            }
        });
        self.build_request(Method::PATCH, "", operations.collect())
    }
}
