//! Renders a KubeadmConfig as an Ignition config of specification 2.3.0, and validates the fields
//! that this format restricts.

mod constraints;
mod entries;
mod generator;
mod spec_rules;
#[cfg(test)]
mod tests;
mod transpiler;

use capyard_api::json::remove_all_nulls;
use capyard_findings::Finding;
use capyard_manifest::codes::UNSUPPORTED;
use capyard_runtime::ReconcileError;
use serde_json::Value;

pub(crate) use self::entries::decode_files;
pub(crate) use self::generator::KubeadmInvocation;
use crate::api::KubeadmConfigSpec;

/// Returns the findings of a `spec` whose format is `ignition`. Their paths are relative to `spec`.
/// A location refers to the text of `additionalConfig`.
pub(crate) fn validate_spec(spec: &KubeadmConfigSpec) -> Vec<Finding> {
    let mut findings = spec_rules::validate_fields(spec);
    findings.extend(transpiler::transpile(&spec.ignition.container_linux_config).findings);
    findings
}

/// Blocks on the first error or unsupported feature in `spec`.
pub(crate) fn ensure_valid_spec(spec: &KubeadmConfigSpec) -> Result<(), ReconcileError> {
    let mut findings = validate_spec(spec).into_iter();
    let Some(finding) = findings.find(|finding| finding.is_error() || finding.code == UNSUPPORTED)
    else {
        return Ok(());
    };
    Err(ReconcileError::blocked(
        finding.code.clone(),
        format!(
            "spec.{}: {}",
            finding.path.clone().unwrap_or_default(),
            finding.message
        ),
        finding.help.clone().unwrap_or_default(),
    ))
}

/// Renders the Ignition config. `spec` must have passed [`ensure_valid_spec`].
pub(crate) fn render_config(
    spec: &KubeadmConfigSpec,
    kubeadm: &KubeadmInvocation,
) -> Result<String, ReconcileError> {
    let mut config = generator::generate_config(spec, kubeadm)?;
    append_config(
        &mut config,
        transpiler::transpile(&spec.ignition.container_linux_config).config,
    );
    remove_all_nulls(&mut config);
    Ok(config.to_string())
}

/// Merges by the rule of Ignition 2: lists are concatenated, and other values are replaced.
fn append_config(base: &mut Value, addition: Value) {
    match (base, addition) {
        (_, Value::Null) => {}
        (Value::Array(items), Value::Array(added_items)) => items.extend(added_items),
        (Value::Object(fields), Value::Object(added_fields)) => {
            for (name, value) in added_fields {
                append_config(fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, addition) => *base = addition,
    }
}
