//! Validation of the annotations that pass commands or data to a BareMetalHost.

use capyard_api::{FieldPath, Resource};
use capyard_manifest::{ValidationContext, validate_value};
use serde::Deserialize;
use serde_json::Value;

use crate::api::{BareMetalHost, HostStatus, InspectionMode, annotation};

const OPERATIONAL_STATUSES: [&str; 7] = [
    "",
    "OK",
    "discovered",
    "error",
    "delayed",
    "detached",
    "servicing",
];

const ERROR_TYPES: [&str; 10] = [
    "",
    "provisioned registration error",
    "registration error",
    "inspection error",
    "preparation error",
    "provisioning error",
    "power management error",
    "detach error",
    "servicing error",
    "secret access error",
];

#[derive(Deserialize)]
struct RebootArguments {
    mode: Option<String>,
    #[serde(rename = "force")]
    _force: Option<bool>,
}

pub(super) fn check_annotations(host: &BareMetalHost, context: &mut ValidationContext) {
    for (key, value) in host
        .metadata
        .annotations
        .iter()
        .filter(|(_, value)| !value.is_empty())
    {
        let (result, help) = match key.as_str() {
            annotation::STATUS => (
                validate_status(value),
                "set the annotation to JSON in the format of a host's status",
            ),
            annotation::INSPECT => (
                validate_inspect(host, value),
                "remove the annotation, and set spec.inspectionMode",
            ),
            annotation::HARDWARE => (
                validate_hardware(host, value, context),
                "set the annotation to JSON in the format of a host's status.hardware, and set spec.inspectionMode to disabled",
            ),
            _ if key.split('/').next() == Some(annotation::REBOOT) => (
                validate_reboot(value),
                r#"set the annotation to an empty string, {"mode":"hard"} or {"mode":"soft"}"#,
            ),
            _ => continue,
        };
        if let Err(cause) = result {
            let path = FieldPath::from("metadata.annotations").key(key);
            context.report_invalid(
                path,
                format!("the annotation {key} is invalid: {cause}"),
                help,
            );
        }
    }
}

/// Accepts unknown fields, since a newer upstream machine controller writes this annotation during
/// a move.
fn validate_status(text: &str) -> Result<(), String> {
    let status: HostStatus = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if !OPERATIONAL_STATUSES.contains(&status.operational_status.as_str()) {
        return Err(format!(
            "unknown operationalStatus {:?}",
            status.operational_status
        ));
    }
    if !ERROR_TYPES.contains(&status.error_type.as_str()) {
        return Err(format!("unknown errorType {:?}", status.error_type));
    }
    Ok(())
}

fn validate_inspect(host: &BareMetalHost, text: &str) -> Result<(), String> {
    match (text, host.spec.inspection_mode) {
        ("disabled", Some(InspectionMode::Agent | InspectionMode::Fast)) => {
            Err("the value contradicts spec.inspectionMode".into())
        }
        ("disabled", _) => Ok(()),
        _ => Err(format!(
            "the value must be empty or \"disabled\", and is {text:?}"
        )),
    }
}

fn validate_hardware(
    host: &BareMetalHost,
    text: &str,
    context: &ValidationContext,
) -> Result<(), String> {
    if host.is_inspection_enabled() {
        return Err("inspection must be disabled".into());
    }
    let hardware: Value = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let definition = context
        .scheme
        .find_definition(&BareMetalHost::KIND.group, &BareMetalHost::KIND.name);
    let schema = definition
        .and_then(|definition| FieldPath::from("status.hardware").get_schema(definition.schema()));
    let findings = schema
        .map(|schema| validate_value("hardware", &hardware, schema))
        .unwrap_or_default();
    findings
        .first()
        .map_or(Ok(()), |finding| Err(finding.message.clone()))
}

fn validate_reboot(text: &str) -> Result<(), String> {
    let arguments: RebootArguments =
        serde_json::from_str(text).map_err(|error| error.to_string())?;
    match arguments.mode.as_deref() {
        None | Some("" | "hard" | "soft") => Ok(()),
        Some(mode) => Err(format!("unknown mode {mode:?}")),
    }
}
