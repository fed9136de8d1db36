//! The revision of a ClusterClass that has been applied to a Cluster.
//!
//! A change to a class or its templates does not change the Cluster's `metadata.generation`, so
//! `status.observedGeneration` cannot show whether the controller has seen that change.

use std::fmt;

use capyard_api::contract::ContractObject;
use capyard_api::names::fnv32;
use capyard_api::{ClusterClass, Condition, Resource};

/// The type of the Cluster condition whose reason identifies the applied [`ClassRevision`].
///
/// Upstream does not update it, so it must be removed when a Cluster is returned to upstream.
pub const CLASS_REVISION: &str = "ClassRevision";

/// Identifies a ClusterClass and its templates at their current generations.
#[derive(Clone, Debug, PartialEq)]
pub struct ClassRevision {
    class_display_name: String,
    hash: u32,
}

impl ClassRevision {
    /// Computes the revision of `class`. `templates` are the objects that it references, in the
    /// order of [`ClusterClass::list_templates`].
    pub fn new<'a>(
        class: &ClusterClass,
        templates: impl Iterator<Item = &'a ContractObject>,
    ) -> Self {
        let generations = Vec::from_iter(templates.map(|template| template.metadata.generation));
        let hash = fnv32(
            format!(
                "{} {} {generations:?}",
                class.name(),
                class.metadata.generation
            )
            .as_bytes(),
        );
        Self {
            class_display_name: class.display_name(),
            hash,
        }
    }

    pub(crate) fn to_condition(&self) -> Condition {
        Condition::new(CLASS_REVISION, true, &self.to_reason())
    }

    fn to_reason(&self) -> String {
        format!("Revision{:08x}", self.hash)
    }
}

impl fmt::Display for ClassRevision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "Applied {} at revision {:08x}",
            self.class_display_name, self.hash
        )
    }
}

/// Returns whether `cluster` records a class revision other than `current_revision`, which is
/// `None` if the class does not exist. A Cluster that upstream reconciles records no revision.
pub fn has_stale_class_revision(
    cluster: &ContractObject,
    current_revision: Option<&ClassRevision>,
) -> bool {
    let Some(condition) = cluster.condition(CLASS_REVISION) else {
        return false;
    };
    current_revision.is_none_or(|revision| condition.reason != revision.to_reason())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_revision(generation: i64) -> ClassRevision {
        let mut class = ClusterClass::default();
        class.metadata.generation = generation;
        ClassRevision::new(&class, std::iter::empty())
    }

    fn create_cluster(revision: &ClassRevision) -> ContractObject {
        ContractObject {
            status: json!({ "conditions": [revision.to_condition()] }),
            ..ContractObject::default()
        }
    }

    #[test]
    fn accepts_current_revision() {
        assert!(!has_stale_class_revision(
            &create_cluster(&create_revision(1)),
            Some(&create_revision(1))
        ));
    }

    #[test]
    fn detects_changed_or_deleted_class() {
        let cluster = create_cluster(&create_revision(1));
        assert!(has_stale_class_revision(
            &cluster,
            Some(&create_revision(2))
        ));
        assert!(has_stale_class_revision(&cluster, None));
    }

    #[test]
    fn accepts_cluster_without_recorded_revision() {
        assert!(!has_stale_class_revision(
            &ContractObject::default(),
            Some(&create_revision(1))
        ));
    }
}
