//! Computes a Cluster's desired objects from its topology and its class.

mod control_plane;
pub(crate) mod names;
mod object;
mod rotation;
mod settings;
mod workers;

use std::sync::Arc;

use capyard_api::contract::ContractObject;
use capyard_api::names::{annotation, label};
use capyard_api::{Cluster, FieldPath, Resource, Topology, Variable};
use capyard_manifest::Scheme;
use serde_json::{Value, json};

pub(crate) use self::control_plane::{get_machine_template_ref, keep_reference_version};
pub(crate) use self::object::DesiredObject;
use crate::blueprint::Blueprint;
use crate::error::{FieldLocation, TopologyError};
use crate::patch::{TemplateRole, VariableScope};
use crate::variables::VARIABLES_PATH;
use crate::worker_groups::WorkerGroup;

/// The existing objects of the control plane or one worker group, and its target version.
#[derive(Clone, Default)]
pub(crate) struct CurrentComponent {
    pub name: Option<String>,
    pub version: String,
    pub bootstrap: Option<Arc<ContractObject>>,
    pub infrastructure: Option<Arc<ContractObject>>,
}

/// The desired objects of the control plane or one worker group.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DesiredComponent {
    /// The objects that `main` references.
    pub dependencies: Vec<DesiredObject>,
    pub main: DesiredObject,
    pub health_check: Option<DesiredObject>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct DesiredState {
    pub infrastructure: DesiredObject,
    pub control_plane: DesiredComponent,
    /// The worker groups, in the order of [`WorkerGroup::list`].
    pub workers: Vec<DesiredComponent>,
}

impl DesiredState {
    pub(crate) fn iter_components(&self) -> impl Iterator<Item = &DesiredComponent> {
        std::iter::once(&self.control_plane).chain(&self.workers)
    }

    pub(crate) fn iter_objects(&self) -> impl Iterator<Item = &DesiredObject> {
        let component_objects = self.iter_components().flat_map(|component| {
            component
                .dependencies
                .iter()
                .chain([&component.main])
                .chain(&component.health_check)
        });
        std::iter::once(&self.infrastructure).chain(component_objects)
    }
}

pub(crate) struct DesiredStateBuilder<'a> {
    pub scheme: &'a Scheme,
    pub blueprint: &'a Blueprint,
    pub cluster: &'a Cluster,
    /// The Cluster's topology, with the defaults of its variables applied.
    pub topology: &'a Topology,
}

impl DesiredStateBuilder<'_> {
    /// `components` has the control plane and then each worker group, and is empty for a new
    /// cluster.
    pub(crate) fn build(
        &self,
        components: &[CurrentComponent],
    ) -> Result<DesiredState, TopologyError> {
        let get_component = |index: usize, pinned_version: Option<&str>| {
            components
                .get(index)
                .cloned()
                .unwrap_or_else(|| CurrentComponent {
                    version: pinned_version.unwrap_or(&self.topology.version).into(),
                    ..CurrentComponent::default()
                })
        };
        let class = &self.blueprint.class.spec.infrastructure;
        let name = match &self.cluster.spec.infrastructure_ref {
            Some(reference) => reference.name.clone(),
            None => self.generate_name(&class.naming, "spec.infrastructure".into(), None)?,
        };
        let scope = self.build_scope(&[], &FieldPath::default(), json!({}));
        let source = self.blueprint.class.get_infrastructure_template();
        let infrastructure = self.patch_template(&source, TemplateRole::Infrastructure, &scope)?;
        let workers =
            WorkerGroup::list(self.topology)
                .into_iter()
                .zip(1..)
                .map(|(group, index)| {
                    self.build_worker_group(&group, &get_component(index, group.pinned_version))
                });
        Ok(DesiredState {
            infrastructure: self.instantiate_template(infrastructure, &name),
            control_plane: self.build_control_plane(&get_component(0, None))?,
            workers: workers.collect::<Result<_, _>>()?,
        })
    }

    /// Builds the variables for patches: the Cluster's, the `overrides` at `path`, and `builtin`
    /// extended with the Cluster's built-in variables.
    fn build_scope(
        &self,
        overrides: &[Variable],
        path: &FieldPath,
        mut builtin: Value,
    ) -> VariableScope {
        let mut scope = VariableScope {
            values: json!({}),
            locations: Vec::new(),
        };
        for (path, variables) in [
            (&VARIABLES_PATH.into(), &*self.topology.variables),
            (path, overrides),
        ] {
            for (index, Variable { name, value }) in variables.iter().enumerate() {
                scope.values[name] = value.0.clone();
                scope.locations.push((
                    name.clone(),
                    FieldLocation::Cluster(path.index(index).key("value")),
                ));
            }
        }
        builtin["cluster"] = self.build_cluster_builtins();
        remove_empty_values(&mut builtin);
        scope.values["builtin"] = builtin;
        scope
    }

    fn build_cluster_builtins(&self) -> Value {
        let (cluster, class) = (self.cluster, &self.blueprint.class);
        // Add the labels that the controller will set, so that a patch gives the same result before
        // and after.
        let mut metadata = cluster
            .metadata
            .clone()
            .with_label(label::CLUSTER_NAME, cluster.name())
            .with_label(label::TOPOLOGY_OWNED, "");
        metadata
            .annotations
            .retain(|key, _| key != annotation::CONVERSION_DATA && key != annotation::LAST_APPLIED);
        let network = &cluster.spec.cluster_network;
        json!({
            "name": metadata.name,
            "namespace": metadata.namespace,
            "uid": metadata.uid,
            "metadata": { "labels": metadata.labels, "annotations": metadata.annotations },
            "topology": {
                "version": self.topology.version,
                "classRef": { "name": class.name(), "namespace": class.namespace() },
                "class": class.name(),
                "classNamespace": class.namespace(),
            },
            "network": {
                "serviceDomain": network.service_domain,
                "services": network.services.cidr_blocks,
                "pods": network.pods.cidr_blocks,
            },
        })
    }
}

/// Removes null values, empty lists and empty objects, so that an unset built-in variable is
/// absent.
fn remove_empty_values(value: &mut Value) {
    if let Value::Object(fields) = value {
        for field in fields.values_mut() {
            remove_empty_values(field);
        }
        fields.retain(|_, field| ![Value::Null, json!([]), json!({})].contains(field));
    }
}
