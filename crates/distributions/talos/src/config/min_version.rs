//! Determines the minimum Talos version that a config's keys require.

use serde_json::Value;

use super::releases::RELEASES;
use super::{MachineConfig, VersionContract, get_document_kind};

/// Lists each document kind or key path that is newer than the oldest supported release, with the
/// release that added it.
fn list_key_releases() -> impl Iterator<Item = (VersionContract, &'static str)> {
    RELEASES.iter().flat_map(|release| {
        let keys = release.keys.split_whitespace();
        keys.map(|key| (release.contract, key))
    })
}

/// Lists each role of the Talos API, with the first supported release that has it.
pub(super) fn list_role_releases() -> impl Iterator<Item = (VersionContract, &'static str)> {
    RELEASES
        .iter()
        .flat_map(|release| release.roles.iter().map(|role| (release.contract, *role)))
}

/// Returns the first supported release that has `name`, a kind or a key path in the table.
pub(super) fn get_min_release(name: &str) -> VersionContract {
    list_key_releases()
        .find(|(_, key)| *key == name)
        .map_or(VersionContract::MIN_SUPPORTED, |(release, _)| release)
}

impl MachineConfig {
    /// Returns the most recently added key or role in the config, and the release that added it.
    pub(crate) fn find_newest_key(&self) -> Option<(VersionContract, &'static str)> {
        let has_key = |path: &str| {
            let steps = Vec::from_iter(path.split('.'));
            self.0.iter().any(
                |document| match (get_document_kind(document), steps.as_slice()) {
                    ("", steps) => has_path(document, steps),
                    (kind, [first, rest @ ..]) => kind == *first && has_path(document, rest),
                    (_, []) => false,
                },
            )
        };
        let roles = list_role_releases()
            .filter(|(_, role)| self.list_allowed_roles().any(|allowed| allowed == *role));
        list_key_releases()
            .filter(|(_, path)| has_key(path))
            .chain(roles)
            .max_by_key(|(contract, _)| *contract)
    }
}

/// Whether `value` has the path `steps`. Lists are searched item by item, unless the step `[]`
/// matches the list itself. `*` matches any key.
fn has_path(value: &Value, steps: &[&str]) -> bool {
    match (value, steps) {
        (_, []) | (Value::Array(_), ["[]"]) => true,
        (Value::Array(items), _) => items.iter().any(|item| has_path(item, steps)),
        (Value::Object(fields), [step, rest @ ..]) => fields
            .iter()
            .any(|(key, field)| ["*", key].contains(step) && has_path(field, rest)),
        _ => false,
    }
}
