//! The Secrets that cannot be regenerated for a running cluster.

use std::collections::{BTreeMap, BTreeSet};

use capyard_api::builtin::Secret;
use capyard_api::json::as_str_or_empty;
use capyard_api::names::{annotation, label};
use capyard_api::{Machine, Resource};
use capyard_kube_client::ObjectRef;
use capyard_runtime::{ClusterSecrets, MoveHints};

use crate::cluster_identity::find_shared_clusters;
use crate::{Item, Snapshot};

/// A cluster that has booted a control-plane machine, and whose key Secrets are not all present.
#[derive(Debug, PartialEq)]
pub struct IncompleteCluster {
    /// The Cluster's namespace and name.
    pub cluster: ObjectRef,
    /// The names of the absent Secrets.
    pub missing_secrets: Vec<String>,
}

/// One entry of a key Secret: the Secret, the entry's name and its value.
pub(crate) type KeyEntry = (ObjectRef, String, String);

impl Snapshot {
    /// Returns the booted clusters that lack a key Secret which their control-plane kind requires.
    pub fn find_incomplete_clusters(&self, move_hints: &MoveHints) -> Vec<IncompleteCluster> {
        let by_name = BTreeMap::from_iter(self.items.iter().map(|item| {
            let ObjectRef {
                kind,
                namespace,
                name,
            } = &item.target;
            ((namespace.as_str(), &*kind.name, name.as_str()), item)
        }));
        let machine_kind = Machine::KIND;
        let control_plane_machines = self
            .list_by_kind(&machine_kind)
            .filter(|item| item.get_label(label::CONTROL_PLANE).is_some());
        let booted_clusters = BTreeSet::from_iter(
            control_plane_machines
                .filter(|machine| machine.object["spec"]["providerID"].is_string())
                .map(|machine| {
                    (
                        machine.target.namespace.as_str(),
                        as_str_or_empty(&machine.object["spec"]["clusterName"]),
                    )
                }),
        );
        let check_cluster = |cluster: &Item| {
            let namespace = cluster.target.namespace.as_str();
            let name = cluster.target.name.as_str();
            let reference = &cluster.object["spec"]["controlPlaneRef"];
            let mut has_booted = booted_clusters.contains(&(namespace, name));
            let suffixes = if reference.is_object() {
                let control_plane = by_name.get(&(
                    namespace,
                    as_str_or_empty(&reference["kind"]),
                    as_str_or_empty(&reference["name"]),
                ))?;
                has_booted |= control_plane
                    .get_annotation(annotation::INITIALIZED)
                    .is_some();
                let (_, list_suffixes) = move_hints
                    .required_keys
                    .iter()
                    .find(|(kind, _)| control_plane.is_kind(kind))?;
                list_suffixes(&control_plane.object["spec"])
            } else {
                // Without a control-plane object, only the CA that every distribution uses is
                // known.
                &["ca"]
            };
            let mut missing_secrets =
                Vec::from_iter(suffixes.iter().map(|suffix| format!("{name}-{suffix}")));
            missing_secrets.retain(|secret_name| {
                !by_name.contains_key(&(namespace, "Secret", secret_name.as_str()))
            });
            (has_booted && !missing_secrets.is_empty()).then(|| IncompleteCluster {
                cluster: cluster.target.clone(),
                missing_secrets,
            })
        };
        self.list_clusters()
            .filter(|cluster| !cluster.is_deleting())
            .filter_map(check_cluster)
            .collect()
    }

    /// Returns this snapshot's key material for the clusters that still exist in `live`.
    pub(crate) fn collect_live_keys(
        &self,
        live: &Self,
        cluster_secrets: &ClusterSecrets,
    ) -> BTreeSet<KeyEntry> {
        let key_secrets =
            BTreeSet::from_iter(find_shared_clusters(self, live).into_iter().flat_map(
                |(namespace, name)| {
                    cluster_secrets.key_suffixes.iter().map(move |suffix| {
                        ObjectRef::new(Secret::KIND, namespace, &format!("{name}-{suffix}"))
                    })
                },
            ));
        let mut entries = BTreeSet::new();
        for item in self
            .items
            .iter()
            .filter(|item| key_secrets.contains(&item.target))
        {
            let data = item.object["data"].as_object().into_iter().flatten();
            let keys = data.filter(|(name, _)| !cluster_secrets.is_machine_entry(name));
            entries.extend(keys.map(|(name, value)| {
                (
                    item.target.clone(),
                    name.clone(),
                    as_str_or_empty(value).to_owned(),
                )
            }));
        }
        entries
    }
}
