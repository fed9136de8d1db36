//! The semantic checks that Talos applies to a config. A machine with a config that fails them
//! stays in maintenance mode.

mod conflicts;
mod documents;
mod settings;
mod subnets;

use serde_json::Value;

use super::error::config_error;
use super::{ConfigError, MachineConfig, VersionContract, get_document_id};

pub(super) fn validate_config(
    config: &MachineConfig,
    contract: VersionContract,
) -> Result<(), ConfigError> {
    check_unique_documents(&config.0)?;
    conflicts::check_conflicts(config, contract)?;
    settings::check_settings(config, contract)?;
    documents::check_documents(config, contract)?;
    subnets::check_subnets(config)
}

pub(super) fn check_unique_documents<'a>(
    documents: impl IntoIterator<Item = &'a Value>,
) -> Result<(), ConfigError> {
    let names = Vec::from_iter(documents.into_iter().map(get_document_id));
    match names
        .iter()
        .enumerate()
        .find(|(index, name)| names[..*index].contains(name))
    {
        Some((_, ("", _))) => config_error(
            "there are two documents with no kind",
            "merge `machine` and `cluster` into one document",
        ),
        Some((_, (kind, _))) => config_error(
            format!("there are two {kind} documents with the same name"),
            "remove one of the two documents",
        ),
        None => Ok(()),
    }
}

fn is_set(value: &Value) -> bool {
    !(value.is_null()
        || value == ""
        || value == false
        || value.as_array().is_some_and(Vec::is_empty))
}

impl MachineConfig {
    fn is_set(&self, path: &str) -> bool {
        is_set(self.get(path))
    }
}
