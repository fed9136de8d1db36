//! Interprets the error responses of the MAAS API.

use capyard_findings::{Failure, redact_secrets};
use capyard_provider_sdk::codes::PROVIDER_REFUSED;
use capyard_provider_sdk::transport::Response;
use serde_json::Value;

const MAX_MESSAGE_LENGTH: usize = 400;

/// Returns a redacted, truncated message for `response`. MAAS reports form errors as a JSON object
/// by field, and other errors as text. An HTML page, which a proxy sends, is reduced to its status.
pub(crate) fn extract_error_message(response: &Response) -> String {
    let body = response.body.trim();
    let message = match serde_json::from_str::<Value>(&response.body) {
        Ok(Value::Object(fields)) => {
            let field_errors = fields.iter().map(|(field, errors)| {
                format!("{field}: {}", errors[0].as_str().unwrap_or("invalid"))
            });
            Vec::from_iter(field_errors).join("; ")
        }
        _ if body.is_empty() || body.starts_with('<') => format!("HTTP status {}", response.status),
        _ => body.into(),
    };
    redact_secrets(&message)
        .chars()
        .take(MAX_MESSAGE_LENGTH)
        .collect()
}

/// Maps a 4xx `response` to a failure. `description` completes "cannot …".
pub(super) fn map_client_error(response: &Response, description: &str) -> Failure {
    let cause = format!("cannot {description}: {}", extract_error_message(response));
    match response.status {
        // The machine's status has changed since it was read, or is in transition.
        409 => Failure::Transient(cause),
        _ => Failure::blocked(
            PROVIDER_REFUSED,
            cause,
            "correct the field or resource in MAAS's error, in the manifest or in the region",
        ),
    }
}
