//! The errors of building a machine config.

use capyard_api::FieldPath;
use capyard_runtime::ReconcileError;

use crate::codes::TALOS_CONFIG_INVALID;

/// An error in a machine config or a patch. It never quotes a value, because any may be a secret.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigError {
    /// What is invalid.
    pub cause: String,
    /// The action that corrects it.
    pub fix: String,
}

pub(super) fn config_error<T>(
    cause: impl Into<String>,
    fix: impl Into<String>,
) -> Result<T, ConfigError> {
    Err(ConfigError {
        cause: cause.into(),
        fix: fix.into(),
    })
}

/// Returns an error if `is_violated`.
pub(super) fn reject_if(
    is_violated: bool,
    cause: impl Into<String>,
    fix: impl Into<String>,
) -> Result<(), ConfigError> {
    if is_violated {
        config_error(cause, fix)
    } else {
        Ok(())
    }
}

/// A `ConfigError`, with the field of the TalosConfig's spec that caused it.
#[derive(Debug)]
pub struct SpecError {
    /// The field's path relative to the spec, such as `strategicPatches[0]`.
    pub field: FieldPath,
    /// The error that the field causes.
    pub error: ConfigError,
}

impl From<SpecError> for ReconcileError {
    fn from(SpecError { field, error }: SpecError) -> Self {
        let cause = format!(
            "Talos would reject this config, for its {field}: {}",
            error.cause
        );
        Self::blocked(TALOS_CONFIG_INVALID, cause, error.fix)
    }
}
