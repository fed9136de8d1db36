//! Checks that a Cluster can move from one class to another, or to an updated version of its class.

use capyard_api::{ClusterClass, FieldPath, TemplateSource};

use crate::codes::CLASS_INCOMPATIBLE;
use crate::error::{FieldLocation, TopologyError};
use crate::worker_groups::WorkerKind;

/// Reports each template whose kind differs between `old` and `new`. Only bootstrap templates may
/// change their kind. Any template may change between a reference and an inline template.
pub(super) fn check_compatibility(old: &ClusterClass, new: &ClusterClass) -> Vec<TopologyError> {
    let (old_templates, new_templates) = (
        list_fixed_kind_templates(old),
        list_fixed_kind_templates(new),
    );
    let format_kind = |template: &Option<TemplateSource>| {
        template.as_ref().map_or("nothing".into(), |source| {
            format!("{}.{}", source.kind, source.group())
        })
    };
    let find_error = |(description, template): &TemplateEntry| {
        let (_, old_template) = old_templates
            .iter()
            .find(|(candidate, _)| candidate == description)?;
        // `check_template_sources` reports a component without a template.
        if template
            .iter()
            .chain(old_template)
            .any(|source| source.kind.is_empty())
        {
            return None;
        }
        let (old_kind, new_kind) = (format_kind(old_template), format_kind(template));
        let path = template.as_ref().map_or_else(
            || FieldPath::from("spec.controlPlane.machineInfrastructure"),
            |source| source.to_field_path().key("kind"),
        );
        let cause = format!("{description} cannot change from {old_kind} to {new_kind}");
        let fix = "keep the kind, or create a new cluster; for workers, add a worker class with another name";
        (old_kind != new_kind)
            .then(|| TopologyError::new(CLASS_INCOMPATIBLE, FieldLocation::Class(path), cause, fix))
    };
    new_templates.iter().filter_map(find_error).collect()
}

/// A description for messages, and the template. Only the control plane's machines may have none.
type TemplateEntry<'a> = (String, Option<TemplateSource<'a>>);

fn list_fixed_kind_templates(class: &ClusterClass) -> Vec<TemplateEntry<'_>> {
    let mut templates = vec![
        (
            "the infrastructure".into(),
            Some(class.get_infrastructure_template()),
        ),
        (
            "the control plane".into(),
            Some(class.get_control_plane_template()),
        ),
        (
            "the control plane's machines".into(),
            class.get_control_plane_machine_template(),
        ),
    ];
    for kind in WorkerKind::ALL {
        templates.extend(kind.list_classes(class).into_iter().map(|worker_class| {
            (
                format!(
                    "the machines of the {} class {}",
                    kind.kind(),
                    worker_class.name
                ),
                Some(worker_class.infrastructure),
            )
        }));
    }
    templates
}
