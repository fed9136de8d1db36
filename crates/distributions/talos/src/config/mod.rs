//! Builds a machine config from a TalosConfig's spec, as `talosctl` does. Performs no I/O.

mod bundle;
mod contract;
mod error;
mod generate;
mod inputs;
mod merge;
mod min_version;
mod parse;
mod patch;
mod releases;
mod schema;
mod settings;
#[cfg(test)]
mod tests;
mod unknown;
mod validate;

use capyard_api::FieldPath;
use capyard_manifest::to_yaml;
use serde_json::{Value, json};

pub use self::bundle::Bundle;
pub(crate) use self::bundle::{Certificates, KeyPair};
pub use self::contract::VersionContract;
use self::error::config_error;
pub use self::error::{ConfigError, SpecError};
use self::generate::generate_config;
pub use self::inputs::ConfigInputs;
pub(crate) use self::patch::Patch;
pub(crate) use self::releases::{Feature, RELEASES, list_releases};
pub(crate) use self::unknown::UnknownName;
use crate::api::TalosConfigSpec;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MachineType {
    Init,
    ControlPlane,
    Worker,
}

impl MachineType {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        match name {
            "init" => Some(Self::Init),
            "controlplane" => Some(Self::ControlPlane),
            "worker" | "join" | "" => Some(Self::Worker),
            _ => None,
        }
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Init => "init",
            Self::ControlPlane => "controlplane",
            Self::Worker => "worker",
        }
    }
}

impl TalosConfigSpec {
    /// Whether `data` holds a complete user-supplied config, including its keys.
    pub(crate) fn is_user_supplied(&self) -> bool {
        self.generate_type == "none"
    }

    /// Parses `talosVersion`. Returns `None` if it is empty or invalid.
    pub(crate) fn parse_contract(&self) -> Option<VersionContract> {
        self.talos_version.parse().ok()
    }

    /// Returns the contract for inspecting this spec without a cluster: `talosVersion`, or else the
    /// newest known release. It is never older than the oldest supported release.
    pub(crate) fn get_sample_contract(&self) -> VersionContract {
        self.parse_contract()
            .unwrap_or(VersionContract::MAX_SUPPORTED)
            .max(VersionContract::MIN_SUPPORTED)
    }
}

/// A machine config: the main document, which has no `kind`, and any additional documents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineConfig(Vec<Value>);

impl MachineConfig {
    /// Generates the config, applies the patches, sets the hostname, and validates the result.
    pub fn build(spec: &TalosConfigSpec, inputs: &ConfigInputs) -> Result<Self, SpecError> {
        let error_at = |field: &str| {
            let field = FieldPath::from(field);
            move |error| SpecError { field, error }
        };
        let (mut config, base_field) = match MachineType::parse(&spec.generate_type) {
            Some(machine_type) => (generate_config(machine_type, inputs), "generateType"),
            None if spec.is_user_supplied() => (
                Self::parse(&spec.data, inputs.contract).map_err(error_at("data"))?,
                "data",
            ),
            None => {
                let cause = format!("unknown generateType {:?}", spec.generate_type);
                return config_error(cause, "use controlplane, worker, init or none")
                    .map_err(error_at("generateType"));
            }
        };

        // Without `talosVersion`, the keys of a user-supplied config determine its contract, so that
        // the result of its patches does not depend on capyard's version.
        let contract = if spec.is_user_supplied() && spec.talos_version.is_empty() {
            config
                .find_newest_key()
                .map_or(VersionContract::MIN_SUPPORTED, |(release, _)| release)
        } else {
            inputs.contract
        };

        // A later patch may correct an earlier one, so only an error that remains after the last
        // patch is returned. It is attributed to the field that introduced it.
        let mut result = validate::validate_config(&config, contract).map_err(error_at(base_field));
        let mut revalidate = |config: &Self, field: &str| match (
            validate::validate_config(config, contract),
            &result,
        ) {
            (Err(error), Err(previous)) if error == previous.error => {}
            (current, _) => result = current.map_err(error_at(field)),
        };
        for (field, patch) in Patch::parse_spec_patches(spec, contract) {
            patch
                .and_then(|patch| patch.apply(&mut config, contract))
                .map_err(error_at(&field))?;
            revalidate(&config, &field);
        }
        if let Some(name) = inputs
            .resolve_hostname(&spec.hostname.source)
            .map_err(error_at("hostname.source"))?
        {
            config.set_hostname(name);
            revalidate(&config, "hostname.source");
        }
        result.map(|()| config)
    }

    /// Builds the config for a placeholder cluster, so that `spec` can be inspected without one.
    pub(crate) fn build_sample(spec: &TalosConfigSpec) -> Result<Self, SpecError> {
        Self::build(
            spec,
            &ConfigInputs::build_sample(spec.get_sample_contract()),
        )
    }

    /// Builds the sample config for the newest contract up to `max_contract` that accepts it.
    pub(crate) fn build_newest_valid_sample(
        spec: &TalosConfigSpec,
        max_contract: VersionContract,
    ) -> Option<(VersionContract, Self)> {
        let contracts = RELEASES.iter().rev().map(|release| release.contract);
        contracts
            .filter(|contract| *contract <= max_contract)
            .find_map(|contract| {
                Some((
                    contract,
                    Self::build(spec, &ConfigInputs::build_sample(contract)).ok()?,
                ))
            })
    }

    /// Builds the sample config. If `talosVersion` is unset, the cluster may have recorded any
    /// contract, so uses the newest for which the config is valid.
    pub(crate) fn build_sample_with_fallback(spec: &TalosConfigSpec) -> Option<Self> {
        if spec.talos_version.is_empty() {
            Self::build_newest_valid_sample(spec, VersionContract::MAX_SUPPORTED)
                .map(|(_, config)| config)
        } else {
            Self::build_sample(spec).ok()
        }
    }

    /// Parses a complete config, and checks its keys and types against the schema. Unknown keys are
    /// accepted only if `contract` is newer than the schema.
    pub fn parse(text: &str, contract: VersionContract) -> Result<Self, ConfigError> {
        let documents = parse::parse_documents(text, contract)?;
        if documents
            .iter()
            .any(|document| !document.deletions.is_empty())
        {
            return config_error(
                "`$patch: delete` is valid only in a patch",
                "remove `$patch: delete`",
            );
        }
        Ok(Self(
            documents
                .into_iter()
                .map(|document| document.value)
                .collect(),
        ))
    }

    /// Serializes the config as multi-document YAML.
    pub fn to_yaml(&self) -> String {
        Vec::from_iter(self.0.iter().map(to_yaml)).join("---\n")
    }

    /// Returns the value at the dotted `path`, or null. The path is in the main document, unless it
    /// starts with a document's kind, as `KubeletConfig.image` does.
    pub fn get(&self, path: &str) -> &Value {
        let (kind, path) = split_kind(path);
        FieldPath::from(path).get(self.find_document(kind).unwrap_or(&Value::Null))
    }

    pub(crate) fn get_machine_type(&self) -> Option<MachineType> {
        MachineType::parse(self.get("machine.type").as_str().unwrap_or_default())
    }

    pub(crate) fn has_fixed_hostname(&self) -> bool {
        let hostname = self
            .find_document("HostnameConfig")
            .map(|document| &document["hostname"]);
        hostname
            .unwrap_or_else(|| self.get("machine.network.hostname"))
            .as_str()
            .is_some_and(|name| !name.is_empty())
    }

    fn find_document(&self, kind: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|document| get_document_kind(document) == kind)
    }

    fn list_documents(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0
            .iter()
            .filter(move |document| get_document_kind(document) == kind)
    }

    /// Sets the hostname in HostnameConfig if that exists, and otherwise in the main document.
    /// Talos rejects a config that sets both.
    fn set_hostname(&mut self, name: &str) {
        let (kind, patch) = match self.find_document("HostnameConfig") {
            Some(_) => ("HostnameConfig", json!({ "hostname": name, "auto": "off" })),
            None => (
                "",
                json!({ "machine": { "network": { "hostname": name } } }),
            ),
        };
        for document in self
            .0
            .iter_mut()
            .filter(|document| get_document_kind(document) == kind)
        {
            json_patch::merge(document, &patch);
        }
    }
}

/// Splits `path` into a document's kind, which is empty for the main document, and the rest.
fn split_kind(path: &str) -> (&str, &str) {
    if path.starts_with(char::is_uppercase) {
        path.split_once('.').unwrap_or((path, ""))
    } else {
        ("", path)
    }
}

fn get_document_kind(document: &Value) -> &str {
    document["kind"].as_str().unwrap_or_default()
}

/// Returns the kind and name, which identify a document within a config.
fn get_document_id(document: &Value) -> (&str, &Value) {
    (get_document_kind(document), &document["name"])
}
