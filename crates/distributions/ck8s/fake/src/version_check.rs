//! k8sd's version check at a control plane join. Its rejection during an unfinished in-place
//! upgrade is covered only as far as the Nodes' versions differ.

use std::collections::BTreeSet;
use std::sync::Arc;

use capyard_api::KubernetesVersion;

use super::{Cluster, FakeSnaps, Machine};

/// The cluster annotation whose presence, with any value, disables the check.
pub(super) const SKIP_ANNOTATION: &str = "k8sd/v1alpha/lifecycle/disable-separate-feature-upgrades";

impl FakeSnaps {
    /// Returns whether the cluster checks versions. Panics if no cluster exists.
    pub fn is_version_check_enabled(&self) -> bool {
        !self
            .find_cluster()
            .unwrap()
            .records
            .lock()
            .skips_version_check
    }

    /// Sets or removes the cluster's annotation, as `k8s set` does. Panics if no cluster exists.
    pub fn set_version_check_enabled(&self, is_enabled: bool) {
        self.find_cluster()
            .unwrap()
            .records
            .lock()
            .skips_version_check = !is_enabled;
    }

    /// Returns k8sd's error if it rejects the version of the joining control plane `machine`.
    pub(super) fn check_join_version(
        &self,
        machine: &Machine,
        cluster: &Arc<Cluster>,
    ) -> Result<(), String> {
        let get_version =
            |machine: &Machine| machine.state.lock().version.clone().unwrap_or_default();
        let parse_minor =
            |version: &str| version.parse::<KubernetesVersion>().unwrap().major_minor();
        let is_member = |other: &&Arc<Machine>| {
            other
                .get_membership()
                .is_ok_and(|membership| Arc::ptr_eq(&membership.cluster, cluster))
        };
        let node_versions = BTreeSet::from_iter(
            self.machines
                .lock()
                .values()
                .filter(is_member)
                .map(|other| get_version(other)),
        );
        let version = get_version(machine);
        let mut records = cluster.records.lock();
        records.is_rolling_upgrade &= node_versions.len() > 1;
        let error = match Vec::from_iter(&node_versions).as_slice() {
            _ if records.skips_version_check => return Ok(()),
            [.., highest] if records.is_rolling_upgrade && version >= **highest => return Ok(()),
            _ if records.is_rolling_upgrade => {
                "joining node version needs to match highest version"
            }
            [only] if version == **only => return Ok(()),
            [only] if parse_minor(&version) != parse_minor(only) => {
                records.is_rolling_upgrade = true;
                return Ok(());
            }
            [_] => "the joining node has a different patch version than cluster nodes",
            _ => "the cluster has nodes with different Kubernetes versions",
        };
        Err(format!("failed to handle rollout-upgrade: {error}"))
    }
}
