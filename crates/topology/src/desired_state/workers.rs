//! Builds the desired MachineDeployments, which reference copies of templates, and MachinePools,
//! which reference instances.

use capyard_api::names::label;
use capyard_api::{Resource, TemplateMeta};
use capyard_controller_util::machine_factory::append_suffix;
use serde_json::json;

use super::object::{DesiredObject, build_until_names_converge};
use super::settings::Settings;
use super::{CurrentComponent, DesiredComponent, DesiredStateBuilder};
use crate::error::TopologyError;
use crate::worker_groups::{WorkerGroup, WorkerKind};

/// Each setting and its path in the spec. A kind that lacks the field also lacks the setting.
const SETTING_FIELDS: [(&str, &str); 13] = [
    ("replicas", "replicas"),
    ("failureDomains", "failureDomains"),
    ("rollout.after", "rollout.after"),
    ("rollout.strategy", "rollout.strategy"),
    ("deletion.order", "deletion.order"),
    (
        "healthCheck.remediation.maxInFlight",
        "remediation.maxInFlight",
    ),
    ("failureDomain", "template.spec.failureDomain"),
    ("minReadySeconds", "template.spec.minReadySeconds"),
    ("readinessGates", "template.spec.readinessGates"),
    ("taints", "template.spec.taints"),
    (
        "deletion.nodeDrainTimeoutSeconds",
        "template.spec.deletion.nodeDrainTimeoutSeconds",
    ),
    (
        "deletion.nodeVolumeDetachTimeoutSeconds",
        "template.spec.deletion.nodeVolumeDetachTimeoutSeconds",
    ),
    (
        "deletion.nodeDeletionTimeoutSeconds",
        "template.spec.deletion.nodeDeletionTimeoutSeconds",
    ),
];

impl DesiredStateBuilder<'_> {
    pub(super) fn build_worker_group(
        &self,
        group: &WorkerGroup,
        current_component: &CurrentComponent,
    ) -> Result<DesiredComponent, TopologyError> {
        let (kind, class) = (group.kind, group.find_class(&self.blueprint.class)?);
        let settings = Settings::new(&group.settings, &group.path, &class.settings, &class.path);
        let name = current_component.name.clone().map_or_else(
            || self.generate_name(class.naming, class.path.clone(), Some((kind, group.name))),
            Ok,
        )?;
        let metadata = self
            .build_owned_metadata(&name, settings.merge_metadata())
            .with_label(kind.name_label(), group.name);
        let propagated_metadata = TemplateMeta {
            labels: metadata.labels.clone(),
            annotations: metadata.annotations.clone(),
        };

        let prefix = format!("{}-{}", self.cluster.name(), group.name);
        let current = [
            &current_component.bootstrap,
            &current_component.infrastructure,
        ]
        .map(Option::as_deref);
        let names = current.map(|object| object.map_or(&*prefix, Resource::name).to_owned());
        let [bootstrap, infrastructure] =
            build_until_names_converge(names, |[bootstrap, infrastructure]| {
                let builtin = json!({
                    "name": name,
                    "topologyName": group.name,
                    "class": group.class,
                    "version": current_component.version,
                    "replicas": group.settings["replicas"],
                    "metadata": propagated_metadata,
                    "bootstrap": { "configRef": { "name": bootstrap } },
                    "infrastructureRef": { "name": infrastructure },
                });
                let scope = self.build_scope(
                    group.overrides,
                    &group.path.join("variables.overrides"),
                    json!({ kind.variable_name(): builtin }),
                );
                let build_object = |template, current: Option<&_>, purpose| {
                    let patched_template =
                        self.patch_template(template, kind.to_role(group.class), &scope)?;
                    let purpose = format!("{}/{}/{purpose}", kind.variable_name(), group.name);
                    let mut desired = match kind {
                        WorkerKind::Deployment => {
                            self.copy_template(patched_template, current, &prefix, &purpose)
                        }
                        WorkerKind::Pool => self.instantiate_template(
                            patched_template,
                            &current.map_or_else(
                                || append_suffix(&prefix, &self.generate_suffix(json!(purpose))),
                                |current| current.name().into(),
                            ),
                        ),
                    };
                    desired
                        .object
                        .metadata
                        .labels
                        .insert(kind.name_label().into(), group.name.into());
                    Ok::<_, TopologyError>(desired)
                };
                Ok([
                    build_object(&class.bootstrap, current[0], "bootstrap")?,
                    build_object(&class.infrastructure, current[1], "infrastructure")?,
                ])
            })?;

        let machine_spec = json!({
            "clusterName": self.cluster.name(),
            "bootstrap": { "configRef": bootstrap.to_reference() },
            "infrastructureRef": infrastructure.to_reference(),
        });
        let spec = json!({ "clusterName": self.cluster.name(), "template": { "metadata": propagated_metadata, "spec": machine_spec } });
        let mut primary_object = DesiredObject::new(
            kind.kind(),
            metadata,
            spec,
            settings.get_topology_location(),
        );
        primary_object.set_spec_field(
            "template.spec.version",
            &*current_component.version,
            group.locate_version(),
        );
        settings.copy_to_object(&mut primary_object, &SETTING_FIELDS);
        if kind == WorkerKind::Deployment {
            let labels = json!({ label::CLUSTER_NAME: self.cluster.name(), label::TOPOLOGY_OWNED: "", kind.name_label(): group.name });
            primary_object.object.spec["selector"] = json!({ "matchLabels": labels });
        }
        let health_check =
            self.build_health_check(&settings, &name, (kind.name_label(), group.name))?;
        Ok(DesiredComponent {
            dependencies: vec![bootstrap, infrastructure],
            main: primary_object,
            health_check,
        })
    }
}
