//! Builds the desired control plane, whose field paths depend on the contract version.

use capyard_api::contract::{ContractObject, MACHINE_TEMPLATE_PATHS};
use capyard_api::conversion::format_duration_seconds;
use capyard_api::names::label;
use capyard_api::{FieldPath, Kind, ProviderRef, Resource};
use capyard_manifest::Scheme;
use capyard_manifest::codes::UNSUPPORTED;
use serde_json::{Value, json};

use super::object::{DesiredObject, build_until_names_converge};
use super::settings::Settings;
use super::{CurrentComponent, DesiredComponent, DesiredStateBuilder};
use crate::error::{FieldLocation, TopologyError};
use crate::patch::TemplateRole;

/// Each setting, its field in the contract's v1beta2, and its field in v1beta1.
const SETTING_FIELDS: [[&str; 3]; 7] = [
    ["replicas", "replicas", "replicas"],
    ["rollout.after", "rollout.after", "rolloutAfter"],
    [
        "readinessGates",
        "machineTemplate.spec.readinessGates",
        "machineTemplate.readinessGates",
    ],
    [
        "taints",
        "machineTemplate.spec.taints",
        "machineTemplate.taints",
    ],
    [
        "deletion.nodeDrainTimeoutSeconds",
        "machineTemplate.spec.deletion.nodeDrainTimeoutSeconds",
        "machineTemplate.nodeDrainTimeout",
    ],
    [
        "deletion.nodeVolumeDetachTimeoutSeconds",
        "machineTemplate.spec.deletion.nodeVolumeDetachTimeoutSeconds",
        "machineTemplate.nodeVolumeDetachTimeout",
    ],
    [
        "deletion.nodeDeletionTimeoutSeconds",
        "machineTemplate.spec.deletion.nodeDeletionTimeoutSeconds",
        "machineTemplate.nodeDeletionTimeout",
    ],
];

/// Iterates over the paths, relative to `spec`, that may reference the machine template.
fn iter_machine_template_fields(scheme: &Scheme) -> impl Iterator<Item = &'static str> {
    scheme
        .extensions
        .iter_machine_template_paths()
        .map(strip_spec_prefix)
}

fn strip_spec_prefix(path: &str) -> &str {
    path.strip_prefix("spec.").unwrap_or(path)
}

pub(crate) fn get_machine_template_ref(
    control_plane: &ContractObject,
    scheme: &Scheme,
) -> Option<ProviderRef> {
    iter_machine_template_fields(scheme).find_map(|field| {
        let get_text = |name: &str| FieldPath::from(field).get(&control_plane.spec)[name].as_str();
        let api_group = get_text("apiGroup")
            .or_else(|| Some(Kind::split_api_version(get_text("apiVersion")?).0))?;
        Some(ProviderRef {
            api_group: api_group.into(),
            kind: get_text("kind")?.into(),
            name: get_text("name")?.into(),
        })
    })
}

/// Copies the `apiVersion` of the machine template's reference from `current`. On the v1beta1
/// contract a provider may upgrade it, and the two controllers would overwrite each other forever.
pub(crate) fn keep_reference_version(
    desired: &mut ContractObject,
    current: &ContractObject,
    scheme: &Scheme,
) {
    let get_template_kind = |object: &ContractObject| {
        get_machine_template_ref(object, scheme)
            .map(|reference| (reference.api_group, reference.kind))
    };
    if get_template_kind(desired) == get_template_kind(current) {
        for field in iter_machine_template_fields(scheme) {
            let path = FieldPath::from(field).key("apiVersion");
            if let Some((desired_version, current_version)) = path
                .get_mut(&mut desired.spec)
                .zip(path.get(&current.spec).as_str())
            {
                *desired_version = current_version.into();
            }
        }
    }
}

impl DesiredStateBuilder<'_> {
    pub(super) fn build_control_plane(
        &self,
        current_component: &CurrentComponent,
    ) -> Result<DesiredComponent, TopologyError> {
        let (topology, class) = (
            &self.topology.control_plane,
            &self.blueprint.class.spec.control_plane,
        );
        let (topology_path, class_path) = (
            FieldPath::from("spec.topology.controlPlane"),
            FieldPath::from("spec.controlPlane"),
        );
        let settings = Settings::new(topology, &topology_path, class, &class_path);
        let name = current_component
            .name
            .clone()
            .map_or_else(|| self.generate_name(&class.naming, class_path, None), Ok)?;
        let metadata = self.build_owned_metadata(&name, settings.merge_metadata());
        let build_scope = |template_name: Option<&str>| {
            let builtin = json!({
                "name": name,
                "version": current_component.version,
                "replicas": topology.replicas,
                "metadata": { "labels": metadata.labels, "annotations": metadata.annotations },
                "machineTemplate": { "infrastructureRef": { "name": template_name } },
            });
            self.build_scope(
                &topology.variables.overrides,
                &topology_path.join("variables.overrides"),
                json!({ "controlPlane": builtin }),
            )
        };

        let current = current_component.infrastructure.as_deref();
        let machine_source = self.blueprint.class.get_control_plane_machine_template();
        let machine_template = machine_source.as_ref().map(|source| {
            let [desired] = build_until_names_converge(
                [current.map_or(self.cluster.name(), Resource::name).into()],
                |[name]| {
                    let patched_template = self.patch_template(
                        source,
                        TemplateRole::ControlPlane,
                        &build_scope(Some(name)),
                    )?;
                    Ok([self.copy_template(
                        patched_template,
                        current,
                        self.cluster.name(),
                        "controlPlane",
                    )])
                },
            )?;
            Ok::<_, TopologyError>(desired)
        });
        let machine_template = machine_template.transpose()?;
        let scope = build_scope(
            machine_template
                .as_ref()
                .map(|template| template.object.name()),
        );
        let source = self.blueprint.class.get_control_plane_template();
        let mut control_plane = self.instantiate_template(
            self.patch_template(&source, TemplateRole::ControlPlane, &scope)?,
            &name,
        );
        control_plane
            .object
            .metadata
            .labels
            .extend(metadata.labels.clone());
        control_plane
            .object
            .metadata
            .annotations
            .extend(metadata.annotations.clone());
        control_plane.set_spec_field(
            "version",
            &*current_component.version,
            FieldLocation::Cluster("spec.topology.version".into()),
        );
        self.apply_control_plane_settings(
            &mut control_plane,
            &settings,
            machine_template.as_ref(),
        )?;
        if machine_template.is_some()
            && self.has_field(&control_plane, "machineTemplate.metadata") != Some(false)
        {
            for (field, entries) in [
                ("labels", &metadata.labels),
                ("annotations", &metadata.annotations),
            ] {
                let path = FieldPath::from("machineTemplate.metadata").key(field);
                for (key, value) in entries {
                    path.key(key).set(&mut control_plane.object.spec, &**value);
                }
            }
        }

        // A control plane without `machineTemplate.metadata` cannot put the topology label on its
        // Machines.
        let mut health_check =
            self.build_health_check(&settings, &name, (label::CONTROL_PLANE, ""))?;
        if let Some(check) = health_check
            .as_mut()
            .filter(|_| self.has_field(&control_plane, "machineTemplate.metadata") == Some(false))
        {
            check.object.spec["selector"] = json!({ "matchLabels": { label::CONTROL_PLANE: "" } });
        }
        Ok(DesiredComponent {
            dependencies: Vec::from_iter(machine_template),
            main: control_plane,
            health_check,
        })
    }

    /// Returns whether the spec's schema has `field`, or `None` for a kind that is not built in.
    fn has_field(&self, desired: &DesiredObject, field: &str) -> Option<bool> {
        let definition = self
            .scheme
            .find_definition(&desired.object.kind.group, &desired.object.kind.name)?;
        Some(
            FieldPath::from("spec")
                .join(field)
                .get_schema(definition.schema())
                .is_some(),
        )
    }

    fn apply_control_plane_settings(
        &self,
        control_plane: &mut DesiredObject,
        settings: &Settings,
        machine_template: Option<&DesiredObject>,
    ) -> Result<(), TopologyError> {
        let is_v1beta2 = self
            .has_field(control_plane, "machineTemplate.spec")
            .unwrap_or(!self.blueprint.uses_v1beta1_contract);
        for [setting, v1beta2_field, v1beta1_field] in SETTING_FIELDS {
            let Some((value, location)) = settings.get(setting) else {
                continue;
            };
            let field = if is_v1beta2 {
                v1beta2_field
            } else {
                v1beta1_field
            };
            if self.has_field(control_plane, field) == Some(false) {
                let cause = format!("a {} has no field for {setting}", control_plane.object.kind);
                return Err(TopologyError::new(
                    UNSUPPORTED,
                    location,
                    cause,
                    "remove it",
                ));
            }
            let duration = value
                .as_i64()
                .filter(|_| field.ends_with("Timeout"))
                .map(format_duration_seconds);
            control_plane.set_spec_field(field, duration.map_or(value, Value::from), location);
        }
        if let Some((DesiredObject { object, .. }, source)) =
            machine_template.zip(self.blueprint.class.get_control_plane_machine_template())
        {
            let field = iter_machine_template_fields(self.scheme)
                .find(|field| self.has_field(control_plane, field) == Some(true));
            let reference = if is_v1beta2 {
                json!(ProviderRef::from_object(object))
            } else {
                json!({
"apiVersion": object.kind.api_version(), "kind": object.kind.name, "name": object.name(), "namespace": object.namespace() })
            };
            let location = FieldLocation::Class(source.to_field_path());
            control_plane.set_spec_field(
                field.unwrap_or(strip_spec_prefix(
                    MACHINE_TEMPLATE_PATHS[usize::from(!is_v1beta2)],
                )),
                reference,
                location,
            );
        }
        Ok(())
    }
}
