//! Maps the API's errors to blockers and transient failures. Decisions use only the error code,
//! never the message.

use capyard_api::json::iter_items;
use capyard_controller_util::codes::NAME_TAKEN;
use capyard_findings::{Failure, redact_secrets};
use capyard_kube_client::codes::CREDENTIALS_REFUSED;
use capyard_provider_sdk::codes::{PROVIDER_REFUSED, RATE_LIMITED};
use serde_json::Value;

use crate::codes::{QUOTA_EXCEEDED, SOLD_OUT};

#[derive(Debug)]
pub(crate) struct HetznerError {
    /// Hetzner's error code, or empty if the response had none.
    pub api_code: String,
    message: String,
}

pub(super) const RATE_LIMIT_EXCEEDED: &str = "rate_limit_exceeded";

impl HetznerError {
    pub(super) fn new(api_code: &str, message: impl Into<String>) -> Self {
        Self {
            api_code: api_code.into(),
            message: message.into(),
        }
    }

    /// Parses the `error` field of a response or of an action.
    pub(super) fn from_json(error: &Value, default_message: impl FnOnce() -> String) -> Self {
        let fields = iter_items(&error["details"]["fields"]);
        let details = fields.map(|field| {
            format!(
                "; {}: {}",
                field["name"],
                field["messages"][0].as_str().unwrap_or("invalid")
            )
        });
        let message = error["message"]
            .as_str()
            .map_or_else(default_message, Into::into)
            + &String::from_iter(details);
        Self::new(
            error["code"].as_str().unwrap_or_default(),
            redact_secrets(&message),
        )
    }

    /// Whether the request had no effect and may succeed after a short delay.
    pub(super) fn is_retryable(&self) -> bool {
        matches!(
            self.api_code.as_str(),
            "locked" | "conflict" | RATE_LIMIT_EXCEEDED
        )
    }

    /// Whether the API rejected the request's body, which it checks after authorization.
    pub(super) fn is_invalid_body(&self) -> bool {
        matches!(self.api_code.as_str(), "invalid_input" | "json_error")
    }

    /// `description` completes "cannot …", and `host` is the API's host name.
    pub(super) fn into_failure(self, description: &str, host: &str) -> Failure {
        let cause = format!("cannot {description}: {}", self.message);
        match self.api_code.as_str() {
            // A read-only token gets `forbidden`, which has replaced `token_readonly`.
            "unauthorized" | "forbidden" | "token_readonly" => Failure::blocked(
                CREDENTIALS_REFUSED,
                format!("{host} rejects the token: {}", self.message),
                "put a read and write token of the project into the Secret that hetznerSecretRef names",
            ),
            RATE_LIMIT_EXCEEDED => Failure::blocked(
                RATE_LIMITED,
                "the Hetzner project has exceeded its rate limit of 3,600 requests per hour",
                "reduce other clients' use of the project's API, or use one project per cluster; capyard retries with backoff",
            ),
            "resource_limit_exceeded" => Failure::blocked(
                QUOTA_EXCEEDED,
                cause,
                "request a higher limit in the Hetzner Console, or delete unused resources",
            ),
            "resource_unavailable" => Failure::blocked(
                SOLD_OUT,
                cause,
                "use another server type or region; capyard retries every few minutes",
            ),
            "uniqueness_error" => Failure::blocked(
                NAME_TAKEN,
                cause,
                "the existing resource does not belong to this cluster: rename it or this cluster's resource, or use another project",
            ),
            "deprecated_api_endpoint" => Failure::blocked(
                PROVIDER_REFUSED,
                cause,
                "upgrade capyard: Hetzner has removed this API endpoint",
            ),
            "resource_locked" => Failure::blocked(
                PROVIDER_REFUSED,
                cause,
                "ask Hetzner's support to unlock the resource",
            ),
            "invalid_input"
            | "json_error"
            | "placement_error"
            | "protected"
            | "unsupported_error"
            | "invalid_load_balancer_type"
            | "no_subnet_available"
            | "invalid_server_type"
            | "networks_overlap"
            | "load_balancer_not_attached_to_network"
            | "load_balancer_public_interface_disabled"
            | "resolve_cloud_private_targets_error"
            | "resolve_cloud_public_targets_error" => Failure::blocked(
                PROVIDER_REFUSED,
                cause,
                "correct the field or resource in Hetzner's error, in the manifest or in the project",
            ),
            _ => Failure::Transient(cause),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn maps_permanent_errors_to_blockers() {
        for api_code in [
            "deprecated_api_endpoint",
            "invalid_server_type",
            "load_balancer_public_interface_disabled",
            "networks_overlap",
            "resolve_cloud_private_targets_error",
            "resolve_cloud_public_targets_error",
            "resource_locked",
        ] {
            let failure =
                HetznerError::new(api_code, "refused").into_failure("add a target", "the API");
            assert!(
                matches!(failure, Failure::Blocked(blocker) if blocker.code == PROVIDER_REFUSED),
                "{api_code}"
            );
        }
    }
}
