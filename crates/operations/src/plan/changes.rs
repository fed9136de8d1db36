//! The result of planning: the changes to each cluster.

use anyhow::Result;
use capyard_api::contract::ContractObject;
use capyard_api::{Cluster, Machine, Resource};
use capyard_findings::Finding;
use capyard_simulation::dry_run::ChangeAction;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::error::user_error;
use crate::fleet::ClusterId;

/// The changes that an apply or a takeover causes.
#[derive(Default)]
pub struct Plan {
    /// One section for each cluster, after one for the objects that belong to no cluster.
    pub sections: Vec<PlanSection>,
    /// The previously applied objects that the manifests no longer contain.
    pub stale_objects: Vec<ContractObject>,
    /// Whether the apply deletes `stale_objects`. If so, they are also among the changes.
    pub is_pruning: bool,
}

/// The changes to one cluster.
#[derive(Default)]
pub struct PlanSection {
    /// `None` for the objects that belong to no cluster.
    pub cluster_id: Option<ClusterId>,
    /// The changes in execution order.
    pub changes: Vec<PlannedChange>,
    /// Descriptions of the effects that the simulation cannot predict.
    pub unknown_effects: Vec<String>,
    /// The blockers that the cluster has after the changes.
    pub blockers: Vec<Finding>,
    /// The subset of `blockers` that the cluster would not have without the changes.
    pub caused_blockers: Vec<Finding>,
    /// Whether all infrastructure objects belong to the local provider.
    pub is_local: bool,
    /// Whether the Cluster is paused, which defers the changes.
    pub is_paused: bool,
}

/// The change to one object.
#[derive(PartialEq)]
pub struct PlannedChange {
    pub action: ChangeAction,
    pub kind: String,
    pub name: String,
    /// The paths of the fields whose change causes `action`.
    pub changed_fields: Vec<String>,
}

impl Plan {
    /// Returns whether the plan has no change, unknown effect or blocker.
    pub fn is_empty(&self) -> bool {
        self.sections.iter().all(PlanSection::is_empty)
    }

    /// Returns the objects that the apply deletes, which is none without `--prune`.
    pub fn list_pruned_objects(&self) -> &[ContractObject] {
        if self.is_pruning {
            &self.stale_objects
        } else {
            &[]
        }
    }

    /// Fails if the changes cause a blocker. The message includes `consequence`, such as
    /// `nothing was applied`.
    pub fn check_blockers(&self, consequence: &str) -> Result<()> {
        for section in &self.sections {
            if let Some((id, blocker)) = section
                .cluster_id
                .as_ref()
                .zip(section.caused_blockers.first())
            {
                return Err(user_error(
                    format!(
                        "this change would block cluster {id}, so {consequence}: {} [{}]",
                        blocker.message, blocker.code
                    ),
                    blocker.help.as_deref().unwrap_or("correct the input files"),
                ));
            }
        }
        Ok(())
    }
}

impl Serialize for Plan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut changes = Vec::new();
        let mut unknown_effects = Vec::new();
        let mut blockers = Vec::new();
        for section in &self.sections {
            let cluster = section.cluster_id.as_ref().map(ToString::to_string);
            for change in &section.changes {
                changes.push(json!({
                    "action": change.action,
                    "object": format!("{}/{}", change.kind, change.name),
                    "because": change.changed_fields,
                    "cluster": cluster,
                }));
            }
            for message in &section.unknown_effects {
                unknown_effects.push(json!({ "message": message, "cluster": cluster }));
            }
            for blocker in &section.blockers {
                let mut entry = blocker.to_json();
                entry["causedByChange"] = section.caused_blockers.contains(blocker).into();
                blockers.push(entry);
            }
        }
        let stale_names: Vec<_> = self
            .stale_objects
            .iter()
            .map(|object| format!("{}/{}", object.kind, object.name()))
            .collect();
        json!({ "changes": changes, "unknown": unknown_effects, "blockers": blockers, "stale": stale_names })
            .serialize(serializer)
    }
}

impl PlanSection {
    /// Returns whether the section has no change, unknown effect or blocker.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.unknown_effects.is_empty() && self.blockers.is_empty()
    }

    /// Returns whether a Machine is deleted or replaced, or may be through an unknown effect.
    pub fn is_destructive(&self) -> bool {
        let deletes_machine = self.changes.iter().any(|change| {
            change.kind == Machine::KIND.name
                && matches!(change.action, ChangeAction::Replace | ChangeAction::Delete)
        });
        let creates_cluster = self.changes.iter().any(|change| {
            change.kind == Cluster::KIND.name && change.action == ChangeAction::Create
        });
        deletes_machine || !self.unknown_effects.is_empty() && !creates_cluster
    }
}
