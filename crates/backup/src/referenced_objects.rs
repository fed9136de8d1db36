//! Selects the Secrets and ConfigMaps that Cluster API objects use. A management cluster may have
//! many others.

use std::collections::BTreeSet;

use capyard_api::names::label;
use capyard_runtime::MoveHints;
use serde_json::Value;

use crate::Item;
use crate::crds::CLUSTERCTL_GROUP;

/// The maximum length of a Kubernetes object name.
const MAX_NAME_LENGTH: usize = 253;

/// The names, owners and cluster labels by which a Secret or a ConfigMap counts as referenced.
#[derive(Default)]
pub(crate) struct ReferencedObjects {
    /// The namespace and name of each possible reference.
    names: BTreeSet<(String, String)>,
    /// The UIDs of the possible owners.
    owners: BTreeSet<String>,
    /// The namespace and name of each Cluster.
    clusters: BTreeSet<(String, String)>,
}

impl ReferencedObjects {
    pub(crate) fn from_items<'a>(
        items: impl IntoIterator<Item = &'a Item>,
        move_hints: &MoveHints,
    ) -> Self {
        let mut referenced = Self::default();
        for item in items {
            let namespace = &item.target.namespace;
            let name = &item.target.name;
            referenced.owners.insert(item.uid().into());
            referenced.collect_names(&item.object["spec"], namespace);
            if item.is_cluster() {
                let implied_names = move_hints
                    .implicit_secret_names
                    .iter()
                    .map(ToString::to_string);
                // A user-supplied Secret has neither a label nor an owner.
                let suffixes = move_hints.cluster_secrets.list_suffixes();
                let names = suffixes
                    .map(|suffix| format!("{name}-{suffix}"))
                    .chain(implied_names);
                referenced
                    .names
                    .extend(names.map(|name| (namespace.clone(), name)));
                referenced
                    .clusters
                    .insert((namespace.clone(), name.clone()));
            }
        }
        referenced
    }

    /// Treats every string in `value` as a name, because providers share no reference format.
    fn collect_names(&mut self, value: &Value, namespace: &str) {
        match value {
            Value::String(text) if text.len() <= MAX_NAME_LENGTH => {
                self.names.insert((namespace.into(), text.clone()));
            }
            Value::Array(elements) => {
                for element in elements {
                    self.collect_names(element, namespace);
                }
            }
            Value::Object(fields) => {
                if let (Some(explicit_namespace), Some(name)) =
                    (value["namespace"].as_str(), value["name"].as_str())
                {
                    self.names.insert((explicit_namespace.into(), name.into()));
                }
                for field in fields.values() {
                    self.collect_names(field, namespace);
                }
            }
            _ => {}
        }
    }

    /// Whether a spec or a naming convention names `candidate`.
    pub(crate) fn is_named(&self, candidate: &Item) -> bool {
        self.names.contains(&(
            candidate.target.namespace.clone(),
            candidate.target.name.clone(),
        ))
    }

    /// Whether `candidate` is named, has a cluster's label or owner, or has a clusterctl move
    /// label.
    pub(crate) fn contains(&self, candidate: &Item) -> bool {
        let with_namespace = |name: &str| (candidate.target.namespace.clone(), name.to_owned());
        self.is_named(candidate)
            || candidate
                .get_label(label::CLUSTER_NAME)
                .is_some_and(|name| self.clusters.contains(&with_namespace(name)))
            || candidate
                .owner_references()
                .iter()
                .filter_map(|owner| owner["uid"].as_str())
                .any(|uid| self.owners.contains(uid))
            || ["move", "move-hierarchy"].iter().any(|suffix| {
                candidate
                    .get_label(&format!("{CLUSTERCTL_GROUP}/{suffix}"))
                    .is_some()
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::build_item;

    /// Whether the Cluster `default/demo` references a Secret with `metadata` in `namespace`.
    fn is_referenced(namespace: &str, metadata: Value) -> bool {
        let cluster = build_item(json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Cluster",
            "metadata": { "name": "demo", "uid": "1" },
            "spec": {
                "files": [{ "secret": { "name": "named" } }],
                "identity": { "namespace": "other", "name": "cross-namespace" },
            },
        }));
        let move_hints = MoveHints {
            implicit_secret_names: vec!["implied"],
            ..MoveHints::default()
        };
        let mut secret =
            build_item(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata }));
        secret.target.namespace = namespace.into();
        ReferencedObjects::from_items(&[cluster], &move_hints).contains(&secret)
    }

    fn build_labelled_metadata(key: &str, value: &str) -> Value {
        json!({ "name": "a", "labels": { key: value } })
    }

    #[test]
    fn matches_names_and_cluster_label_only_in_same_namespace() {
        for metadata in [
            json!({ "name": "named" }),
            json!({ "name": "implied" }),
            json!({ "name": "demo-ca" }),
            build_labelled_metadata(label::CLUSTER_NAME, "demo"),
        ] {
            assert!(is_referenced("default", metadata.clone()), "{metadata}");
            assert!(!is_referenced("other", metadata.clone()), "{metadata}");
        }
    }

    #[test]
    fn matches_qualified_reference_owner_and_move_label_in_other_namespace() {
        for metadata in [
            json!({ "name": "cross-namespace" }),
            json!({ "name": "a", "ownerReferences": [{ "uid": "1" }] }),
            build_labelled_metadata("clusterctl.cluster.x-k8s.io/move", ""),
        ] {
            assert!(is_referenced("other", metadata.clone()), "{metadata}");
        }
    }

    #[test]
    fn ignores_unrelated_secrets() {
        assert!(!is_referenced(
            "default",
            json!({ "name": "demo-database" })
        ));
        assert!(!is_referenced(
            "default",
            build_labelled_metadata(label::CLUSTER_NAME, "other")
        ));
    }
}
