//! Builds the support bundle for a bug report. A string is redacted unless its field is in an
//! allowlist.

use capyard_api::contract::ContractObject;
use capyard_findings::{BootstrapCommand, redact_secrets};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::report::DoctorReport;

const FORMAT_VERSION: u32 = 1;
const MAX_LOG_LINE_COUNT: usize = 500;
/// The space-separated names of the fields that never hold a secret.
const ALLOWED_FIELDS: &str = "address apiGroup apiVersion cidrBlocks clusterName code conditionType creationTimestamp \
    dataSecretName deletionTimestamp effect failureDomain failureMessage failureReason finalizers format help host \
    imageTag kind kubeletVersion lastTransitionTime link maxSurge maxUnavailable message name namespace object of order \
    phase providerID reason severity state status type version";

/// Builds a redacted bundle from `report`, the objects of its clusters, and the end of
/// `manager_log`.
pub fn build_bundle(report: &DoctorReport, manager_log: &str) -> Value {
    let members = report.fleet.group_by_cluster();
    let objects = report
        .cluster_ids
        .iter()
        .filter_map(|id| members.get(id))
        .flatten();
    // Skip lines without a timestamp: they continue a message, and may be the output of a command.
    let log_lines: Vec<_> = manager_log
        .lines()
        .filter(|line| starts_with_timestamp(line))
        .collect();
    let recent_lines = &log_lines[log_lines.len().saturating_sub(MAX_LOG_LINE_COUNT)..];
    json!({
        "format": FORMAT_VERSION,
        "capyard": env!("CARGO_PKG_VERSION"),
        "platform": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        "time": Timestamp::now(),
        "doctor": redact_value("", &json!(report)),
        "objects": Vec::from_iter(objects.map(|object| redact_object(object))),
        "managerLog": Vec::from_iter(recent_lines.iter().map(|line| redact_text(line))),
    })
}

fn starts_with_timestamp(line: &str) -> bool {
    line.split(' ')
        .next()
        .is_some_and(|word| word.parse::<Timestamp>().is_ok())
}

fn redact_object(object: &ContractObject) -> Value {
    let mut redacted_object = redact_value("", &json!(object));
    redacted_object["apiVersion"] = json!(object.kind.api_version());
    redacted_object["kind"] = json!(object.kind.name);
    redacted_object["metadata"]["labels"] = json!(object.metadata.labels);
    redacted_object
}

/// Redacts `value`, which is the value of the field `field_name`.
fn redact_value(field_name: &str, value: &Value) -> Value {
    match value {
        Value::String(text)
            if ALLOWED_FIELDS
                .split(' ')
                .any(|allowed| allowed == field_name) =>
        {
            redact_text(text).into()
        }
        Value::String(_) => "<hidden>".into(),
        Value::Array(items) => items
            .iter()
            .map(|item| redact_value(field_name, item))
            .collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (name.clone(), redact_value(name, value)))
            .collect(),
        other => other.clone(),
    }
}

/// Masks known secret patterns, and removes a bootstrap command and its output, which may hold any
/// secret.
fn redact_text(text: &str) -> String {
    match BootstrapCommand::find_preceding_text(text) {
        Some(prefix) => format!("{}{}", redact_secrets(prefix), BootstrapCommand("<hidden>")),
        None => redact_secrets(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_bootstrap_command_and_its_output() {
        let text = format!(
            "Machine a: {} failed:\nhunter2",
            BootstrapCommand("login hunter2")
        );
        assert_eq!(
            redact_text(&text),
            "Machine a: the bootstrap command `<hidden>`"
        );
    }
}
