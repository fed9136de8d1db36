//! Parses the user's `bootstrapConfig` and checks it for conflicts.

use capyard_api::json::iter_items;
use capyard_findings::Source;
use capyard_manifest::{YamlContent, YamlNode, parse_nodes};
use serde_json::{Value, json};

use super::error::ConfigError;
use super::{DQLITE, EXTRA_SANS_KEY, TAINTS_KEY};
use crate::api::CK8sConfigSpec;

/// The parsed `bootstrapConfig`: a JSON object, which is empty if the field is unset.
pub(crate) struct UserConfig(pub(super) Value);

impl UserConfig {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let documents = parse_nodes(&Source::new("", text)).map_err(|finding| {
            let line = finding
                .location
                .as_ref()
                .map_or(1, |location| location.line());
            // Omit the parser's message, which could quote a CA's private key.
            ConfigError::new(
                format!("the bootstrapConfig is not YAML: syntax error at line {line}"),
                "check the indentation, and put quotes around each {{ template }}",
            )
        })?;
        let user_config = match documents.as_slice() {
            [] => json!({}),
            [document] if matches!(document.content, YamlContent::Map(_)) => {
                to_json(document, false)
            }
            _ => {
                return Err(ConfigError::new(
                    "the bootstrapConfig must be a single map",
                    "write the bootstrapConfig in the format of `k8s bootstrap --file`",
                ));
            }
        };
        let is_string_list = |value: &Value| {
            value.is_null()
                || value
                    .as_array()
                    .is_some_and(|items| items.iter().all(Value::is_string))
        };
        match [EXTRA_SANS_KEY, TAINTS_KEY]
            .into_iter()
            .find(|key| !is_string_list(&user_config[key]))
        {
            Some(key) => Err(ConfigError::new(
                format!("`{key}` in the bootstrapConfig must be a list of strings"),
                "set the key to a list such as [a, b]",
            )),
            None => Ok(Self(user_config)),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0 == json!({})
    }

    pub(crate) fn has_key(&self, key: &str) -> bool {
        !self.0[key].is_null()
    }

    pub(super) fn get_list(&self, key: &str) -> impl Iterator<Item = &str> {
        iter_items(&self.0[key]).filter_map(Value::as_str)
    }

    /// Returns the snap's name for the datastore type: `etcd`, `k8s-dqlite` or `external`.
    pub(crate) fn resolve_datastore<'a>(&'a self, spec: &'a CK8sConfigSpec) -> &'a str {
        match spec.control_plane.datastore_type.as_str() {
            "" => self.0["datastore-type"].as_str().unwrap_or("etcd"),
            known @ ("etcd" | DQLITE) => known,
            _ => "external",
        }
    }

    pub(crate) fn has_external_datastore(&self, spec: &CK8sConfigSpec) -> bool {
        self.resolve_datastore(spec) == "external"
    }

    /// Rejects a setting that differs from `required_config`, or that belongs to another datastore
    /// type.
    pub(super) fn check_conflicts(&self, required_config: &Value) -> Result<(), ConfigError> {
        if let Some(path) = find_contradiction(&self.0, required_config) {
            let (source, fix) = match path.as_str() {
                "datastore-type" => (
                    "controlPlane.datastoreType",
                    "set either `datastore-type` or controlPlane.datastoreType",
                ),
                _ if path.starts_with("datastore-") => (
                    "the datastore's Secrets",
                    "set the value in either the bootstrapConfig or the Secrets",
                ),
                _ if path.contains("ca-") => (
                    "the cluster's CA",
                    "remove the key from the bootstrapConfig; to supply CAs, create the Secrets NAME-ca and NAME-cca",
                ),
                _ => (
                    "the Cluster's clusterNetwork",
                    "remove the key from the bootstrapConfig, because the value from the Cluster is used",
                ),
            };
            return Err(ConfigError::new(
                format!("`{path}` in the bootstrapConfig contradicts {source}"),
                fix,
            ));
        }
        let datastore_by_prefix = [
            ("etcd-", "etcd"),
            ("extra-node-etcd-", "etcd"),
            ("k8s-dqlite-", DQLITE),
            ("extra-node-k8s-dqlite-", DQLITE),
            ("datastore-servers", "external"),
        ];
        let get_datastore = |key: &String| {
            datastore_by_prefix
                .iter()
                .find(|(prefix, _)| key.starts_with(prefix))
                .map(|(_, datastore)| *datastore)
        };
        let mut keys = self
            .0
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        match keys.find_map(|(key, _)| {
            Some((
                key,
                get_datastore(key)
                    .filter(|datastore| required_config["datastore-type"] != *datastore)?,
            ))
        }) {
            Some((key, datastore)) => Err(ConfigError::new(
                format!("`{key}` in the bootstrapConfig is for another datastore"),
                format!("remove `{key}`, or use the datastore {datastore}"),
            )),
            None => Ok(()),
        }
    }
}

/// Converts YAML to JSON. Flag and annotation values are strings to the snap, so scalars such as
/// `1.10` and `off` keep their source text there.
fn to_json(node: &YamlNode, as_string: bool) -> Value {
    match &node.content {
        YamlContent::Map(entries) => {
            let has_string_values =
                |key: &str| as_string || key.ends_with("-args") || key == "annotations";
            entries
                .iter()
                .map(|entry| {
                    (
                        entry.key.clone(),
                        to_json(&entry.value, has_string_values(&entry.key)),
                    )
                })
                .collect()
        }
        YamlContent::List(items) => items.iter().map(|item| to_json(item, as_string)).collect(),
        YamlContent::Scalar(value) => node
            .source_text
            .as_deref()
            .filter(|_| as_string)
            .map_or_else(|| value.clone(), Value::from),
    }
}

/// Returns the path of the first setting in `user_config` that differs from `required_value`.
fn find_contradiction(user_config: &Value, required_value: &Value) -> Option<String> {
    let normalize = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), Into::into)
            .replace([' ', '\n'], "")
    };
    required_value
        .as_object()?
        .iter()
        .filter(|(key, _)| !user_config[key].is_null())
        .find_map(|(key, value)| match value {
            Value::Object(_) => find_contradiction(&user_config[key], value)
                .map(|subpath| format!("{key}.{subpath}")),
            _ => (normalize(value) != normalize(&user_config[key])).then(|| key.clone()),
        })
}
