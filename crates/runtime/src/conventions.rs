//! The Secret names and deletion hooks that distributions add to those of Cluster API.

use capyard_api::names::annotation::KCP_CLEANUP_HOOK;

/// The Secrets `<cluster>-<suffix>` that belong to a cluster by name alone. The default has those
/// that Cluster API itself defines.
#[derive(Clone, Debug)]
pub struct ClusterSecrets {
    /// The suffixes of the Secrets that cannot be regenerated for a running cluster.
    pub key_suffixes: Vec<&'static str>,
    /// The suffixes of the Secrets with client credentials, which are issued from those keys.
    pub credential_suffixes: Vec<&'static str>,
    /// The prefixes of the per-machine entries in a key Secret's `data`. These entries change with
    /// every rollout, so they do not count as key material.
    pub machine_entry_prefixes: Vec<&'static str>,
}

impl Default for ClusterSecrets {
    fn default() -> Self {
        Self {
            key_suffixes: vec!["ca", "etcd", "proxy", "sa", "apiserver-etcd-client"],
            credential_suffixes: vec!["kubeconfig"],
            machine_entry_prefixes: Vec::new(),
        }
    }
}

impl ClusterSecrets {
    /// Lists the key suffixes, and then the credential suffixes.
    pub fn list_suffixes(&self) -> impl Iterator<Item = &'static str> {
        self.key_suffixes
            .iter()
            .chain(&self.credential_suffixes)
            .copied()
    }

    /// Whether the entry `name` of a key Secret's `data` belongs to one machine.
    pub fn is_machine_entry(&self, name: &str) -> bool {
        self.machine_entry_prefixes
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }
}

/// The pre-terminate hooks with which control planes block a Machine's deletion until its etcd
/// member is removed. The default has Cluster API's own.
#[derive(Clone, Debug)]
pub struct MemberRemovalHooks(Vec<&'static str>);

impl Default for MemberRemovalHooks {
    fn default() -> Self {
        Self(vec![KCP_CLEANUP_HOOK])
    }
}

impl MemberRemovalHooks {
    /// Adds the hook whose annotation has `key`.
    pub fn insert(&mut self, key: &'static str) {
        self.0.push(key);
    }

    /// Whether the annotation `key` is one of the hooks.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains(&key)
    }
}
