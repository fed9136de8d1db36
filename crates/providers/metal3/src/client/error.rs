//! Parses and classifies Ironic's error responses.

use capyard_findings::{Failure, redact_secrets};
use capyard_provider_sdk::codes::PROVIDER_REFUSED;
use capyard_provider_sdk::transport::Response;
use serde_json::Value;

const MAX_MESSAGE_LENGTH: usize = 500;

/// Ironic has no error codes. These phrases are the only way to distinguish an invalid request from
/// one that failed because the node is locked or has changed state since the last query.
const TRANSIENT_ERROR_PHRASES: [&str; 4] = [
    "is locked by host",
    "transition is in progress",
    "can not be performed on node",
    "No valid host",
];

/// Returns the message of an error response in Ironic's format, which nests JSON in a JSON string.
pub(super) fn parse_error_message(response: &Response) -> Option<String> {
    let body: Value = serde_json::from_str(&response.body).ok()?;
    let nested_body = body["error_message"]
        .as_str()
        .and_then(|text| serde_json::from_str::<Value>(text).ok());
    let error = nested_body.as_ref().unwrap_or(&body["error_message"]);
    [
        &error["faultstring"],
        &error["description"],
        &body["error"]["message"],
    ]
    .into_iter()
    .find_map(Value::as_str)
    .map(sanitize_message)
}

/// Returns Ironic's error message, or the HTTP status if the response has none.
pub(super) fn format_error(response: &Response) -> String {
    parse_error_message(response).unwrap_or_else(|| format!("HTTP status {}", response.status))
}

/// Converts a 3xx or 4xx `response` to a transient error or a blocker. `operation` is a verb phrase
/// for the message, such as "register the host".
pub(super) fn classify_error(response: &Response, operation: &str) -> Failure {
    let message = format_error(response);
    let is_transient = response.status == 404
        || (TRANSIENT_ERROR_PHRASES
            .iter()
            .any(|phrase| message.contains(phrase))
            && !message.contains("driver"));
    let cause = format!("cannot {operation}: {message}");
    if is_transient {
        return Failure::Transient(cause);
    }
    let fix = "correct the setting in Ironic's error message, in the BareMetalHost or in Ironic's configuration";
    Failure::blocked(PROVIDER_REFUSED, cause, fix)
}

/// Redacts secrets in `text`, collapses whitespace and truncates to `MAX_MESSAGE_LENGTH`
/// characters.
pub(super) fn sanitize_message(text: &str) -> String {
    Vec::from_iter(redact_secrets(text).split_whitespace())
        .join(" ")
        .chars()
        .take(MAX_MESSAGE_LENGTH)
        .collect()
}
