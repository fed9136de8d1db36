//! The settings of a control plane or worker group: the topology's if set, or else the class's.

use capyard_api::names::{annotation, label};
use capyard_api::{FieldPath, MachineHealthCheck, Resource, TemplateMeta};
use capyard_manifest::codes::MISSING_FIELD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::DesiredStateBuilder;
use super::object::DesiredObject;
use crate::error::{FieldLocation, TopologyError};

/// The topology's and the class's values, in order of precedence. Both use the same field names.
pub(super) struct Settings {
    layers: [(Value, FieldLocation); 2],
}

impl Settings {
    pub(super) fn new(
        topology: &impl Serialize,
        topology_path: &FieldPath,
        class: &impl Serialize,
        class_path: &FieldPath,
    ) -> Self {
        Self {
            layers: [
                (
                    json!(topology),
                    FieldLocation::Cluster(topology_path.clone()),
                ),
                (json!(class), FieldLocation::Class(class_path.clone())),
            ],
        }
    }

    /// Returns the location of this component in the Cluster's topology.
    pub(super) fn get_topology_location(&self) -> FieldLocation {
        self.layers[0].1.clone()
    }

    pub(super) fn get(&self, setting: &str) -> Option<(Value, FieldLocation)> {
        let path = FieldPath::from(setting);
        let (layer, location) = self
            .layers
            .iter()
            .find(|(layer, _)| !path.get(layer).is_null())?;
        Some((path.get(layer).clone(), location.join(&path)))
    }

    /// Copies settings to `desired`. Each pair in `fields` is a setting and its path in the spec.
    pub(super) fn copy_to_object(&self, desired: &mut DesiredObject, fields: &[(&str, &str)]) {
        for (setting, field) in fields {
            if let Some((value, location)) = self.get(setting) {
                desired.set_spec_field(field, value, location);
            }
        }
    }

    /// Merges the labels and annotations by key, without the annotations that defer or hold an
    /// upgrade.
    pub(super) fn merge_metadata(&self) -> TemplateMeta {
        let mut merged_metadata = TemplateMeta::default();
        for layer_metadata in self
            .layers
            .iter()
            .rev()
            .filter_map(|(layer, _)| TemplateMeta::deserialize(&layer["metadata"]).ok())
        {
            merged_metadata.labels.extend(layer_metadata.labels);
            merged_metadata
                .annotations
                .extend(layer_metadata.annotations);
        }
        merged_metadata
            .annotations
            .retain(|key, _| key != annotation::DEFER_UPGRADE && key != annotation::HOLD_UPGRADE);
        merged_metadata
    }
}

impl DesiredStateBuilder<'_> {
    /// Builds the MachineHealthCheck that selects Machines by `machine_label`, a key and a value.
    /// The topology's definition replaces the class's entirely.
    pub(super) fn build_health_check(
        &self,
        settings: &Settings,
        name: &str,
        machine_label: (&str, &str),
    ) -> Result<Option<DesiredObject>, TopologyError> {
        const FIELDS: [&str; 3] = ["checks", "remediation.triggerIf", "remediation.templateRef"];
        let get_field =
            |layer: &Value, field: &str| FieldPath::from(field).get(&layer["healthCheck"]).clone();
        let defining_layer = settings.layers.iter().find(|(layer, _)| {
            FIELDS
                .iter()
                .any(|field| !get_field(layer, field).is_null())
        });
        let (layer, location) = match (settings.get("healthCheck.enabled"), defining_layer) {
            (Some((Value::Bool(false), _)), _) | (None, None) => return Ok(None),
            (Some((_, location)), None) => {
                let cause = "the health check is enabled, and neither the cluster nor its class defines one";
                return Err(TopologyError::new(
                    MISSING_FIELD,
                    location,
                    cause,
                    "add healthCheck.checks, or remove healthCheck.enabled",
                ));
            }
            (_, Some((layer, location))) => (layer, location.join(&"healthCheck".into())),
        };
        let selector = json!({ "matchLabels": { label::TOPOLOGY_OWNED: "", machine_label.0: machine_label.1 } });
        let spec = json!({ "clusterName": self.cluster.name(), "selector": selector });
        let mut desired = DesiredObject::new(
            MachineHealthCheck::KIND,
            self.build_owned_metadata(name, TemplateMeta::default()),
            spec,
            location.clone(),
        );
        for field in FIELDS {
            desired.set_spec_field(field, get_field(layer, field), location.join(&field.into()));
        }
        Ok(Some(desired))
    }
}
