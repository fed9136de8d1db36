//! Validates a class's patches without a Cluster.

use capyard_api::{
    ClusterClass, FieldPath, JsonPatch, PatchOperation, PatchSelector, PatchTargets, TemplateSource,
};
use capyard_findings::Finding;
use capyard_go_template::sprig;
use capyard_manifest::find_closest_match;

use crate::codes::{PATCH_INVALID, VARIABLE_UNKNOWN};
use crate::error::{FieldLocation, TopologyError};
use crate::patch::TemplateRole;
use crate::worker_groups::WorkerKind;

const CLUSTER_FIELDS: &str = "name namespace uid metadata.labels metadata.annotations topology.version topology.class \
    topology.classNamespace topology.classRef.name topology.classRef.namespace network.pods network.services network.serviceDomain";
const CONTROL_PLANE_FIELDS: &str = "name version replicas metadata.labels metadata.annotations machineTemplate.infrastructureRef.name";
const WORKER_FIELDS: &str = "name topologyName class version replicas metadata.labels metadata.annotations bootstrap.configRef.name \
    infrastructureRef.name";
/// The top-level keys of `builtin`, each with its fields.
const BUILTIN_VARIABLES: [(&str, &str); 4] = [
    ("cluster", CLUSTER_FIELDS),
    ("controlPlane", CONTROL_PLANE_FIELDS),
    ("machineDeployment", WORKER_FIELDS),
    ("machinePool", WORKER_FIELDS),
];

pub(super) fn check_patches(class: &ClusterClass) -> Vec<TopologyError> {
    let mut errors = Vec::new();
    for (index, patch) in class.spec.patches.iter().enumerate() {
        let path_in_class = FieldPath::from("spec.patches").index(index);
        let mut problems = Vec::from_iter(check_template_syntax(
            &patch.enabled_if,
            path_in_class.key("enabledIf"),
        ));
        if class.spec.patches[..index]
            .iter()
            .any(|other| other.name == patch.name)
            || patch.name == "inline"
        {
            problems.push((
                path_in_class.key("name"),
                "has a duplicate or reserved name".into(),
                "rename the patch".into(),
            ));
        }
        if patch.definitions.is_empty() != patch.external.is_some() {
            problems.push((
                path_in_class.key("name"),
                "needs either definitions or external".into(),
                "set `definitions` on the patch".into(),
            ));
        }
        for (index, definition) in patch.definitions.iter().enumerate() {
            let path_in_class = path_in_class.key("definitions").index(index);
            problems.extend(check_selector(
                class,
                &definition.selector,
                &path_in_class.key("selector"),
            ));
            for (index, json_patch) in definition.json_patches.iter().enumerate() {
                problems.extend(check_json_patch(
                    class,
                    json_patch,
                    &path_in_class.key("jsonPatches").index(index),
                ));
            }
        }
        errors.extend(problems.into_iter().map(|(path, problem, fix)| {
            TopologyError::new(
                PATCH_INVALID,
                FieldLocation::Class(path),
                format!("the patch {} {problem}", patch.name),
                fix,
            )
        }));
    }
    errors
}

/// A path in the class, the text that completes "the patch …", and the fix.
type PatchProblem = (FieldPath, String, String);

fn check_template_syntax(text: &str, path_in_class: FieldPath) -> Option<PatchProblem> {
    let reason = sprig::parse_template(text).err()?;
    let fix = if reason.contains("not defined") {
        "use a function of Go or sprig; `capyard explain patch-invalid` lists the exceptions"
    } else {
        "correct the template"
    };
    Some((
        path_in_class,
        format!("has a template that cannot be parsed: {reason}"),
        fix.into(),
    ))
}

/// Checks that `selector` matches a template in every component that it names.
fn check_selector(
    class: &ClusterClass,
    selector: &PatchSelector,
    path_in_class: &FieldPath,
) -> Option<PatchProblem> {
    let mut templates = vec![
        (
            TemplateRole::Infrastructure,
            class.get_infrastructure_template(),
        ),
        (
            TemplateRole::ControlPlane,
            class.get_control_plane_template(),
        ),
    ];
    templates.extend(
        class
            .get_control_plane_machine_template()
            .map(|template| (TemplateRole::ControlPlane, template)),
    );
    for kind in WorkerKind::ALL {
        templates.extend(
            kind.list_classes(class)
                .into_iter()
                .flat_map(|worker_class| {
                    let role = kind.to_role(worker_class.name);
                    [
                        (role, worker_class.bootstrap),
                        (role, worker_class.infrastructure),
                    ]
                }),
        );
    }
    let single_targets = split_targets(&selector.match_resources);
    if single_targets.is_empty() {
        return Some((
            path_in_class.key("matchResources"),
            "selects no component of a cluster".into(),
            "set at least one field of matchResources".into(),
        ));
    }
    single_targets
        .into_iter()
        .find_map(|(path, match_resources)| {
            let narrowed_selector = PatchSelector {
                match_resources,
                ..selector.clone()
            };
            let retarget = |template: &TemplateSource| PatchSelector {
                api_version: template.api_version.into(),
                kind: template.kind.into(),
                ..narrowed_selector.clone()
            };
            let available = templates
                .iter()
                .filter(|(role, template)| role.is_selected_by(&retarget(template), template));
            let fix = match Vec::from_iter(
                available
                    .map(|(_, template)| format!("{} in {}", template.kind, template.api_version)),
            )
            .as_slice()
            {
                [] => "name a worker class that this ClusterClass defines".into(),
                available => format!("the selected component has {}", available.join(" and ")),
            };
            let problem = format!(
                "selects no template: there is no {} in {}",
                selector.kind, selector.api_version
            );
            (!templates
                .iter()
                .any(|(role, template)| role.is_selected_by(&narrowed_selector, template)))
            .then(|| {
                (
                    path_in_class.key("matchResources").join(&path),
                    problem,
                    fix,
                )
            })
        })
}

/// Splits `targets` into one entry for each component, with its path below `matchResources`.
fn split_targets(targets: &PatchTargets) -> Vec<(String, PatchTargets)> {
    let create_empty = PatchTargets::default;
    let mut single_targets = Vec::new();
    if targets.infrastructure_cluster == Some(true) {
        single_targets.push((
            "infrastructureCluster".into(),
            PatchTargets {
                infrastructure_cluster: Some(true),
                ..create_empty()
            },
        ));
    }
    if targets.control_plane == Some(true) {
        single_targets.push((
            "controlPlane".into(),
            PatchTargets {
                control_plane: Some(true),
                ..create_empty()
            },
        ));
    }
    let split_names = |classes: &Option<capyard_api::ClassNames>| {
        Vec::from_iter(
            classes
                .iter()
                .flat_map(|classes| &classes.names)
                .map(|name| {
                    Some(capyard_api::ClassNames {
                        names: vec![name.clone()],
                    })
                })
                .enumerate(),
        )
    };
    for (index, machine_deployment_class) in split_names(&targets.machine_deployment_class) {
        single_targets.push((
            format!("machineDeploymentClass.names[{index}]"),
            PatchTargets {
                machine_deployment_class,
                ..create_empty()
            },
        ));
    }
    for (index, machine_pool_class) in split_names(&targets.machine_pool_class) {
        single_targets.push((
            format!("machinePoolClass.names[{index}]"),
            PatchTargets {
                machine_pool_class,
                ..create_empty()
            },
        ));
    }
    single_targets
}

fn check_json_patch(
    class: &ClusterClass,
    json_patch: &JsonPatch,
    path_in_class: &FieldPath,
) -> Option<PatchProblem> {
    let build_problem = |field, problem: &str, fix: &str| {
        Some((path_in_class.join(field), problem.into(), fix.into()))
    };
    let source = json_patch.value_from.clone().unwrap_or_default();
    let values = [
        json_patch.value.is_some(),
        !source.variable.is_empty(),
        !source.template.is_empty(),
    ];
    if !json_patch.path.starts_with("/spec/") && json_patch.path != "/spec" {
        build_problem(
            "path",
            "has a path outside the template's spec",
            "start the path with /spec/template/spec/",
        )
    } else if json_patch.op != PatchOperation::Remove
        && values.iter().filter(|is_set| **is_set).count() != 1
    {
        build_problem(
            "op",
            "needs exactly one value source",
            "set exactly one of value, valueFrom.variable or valueFrom.template",
        )
    } else if source.variable.is_empty() {
        check_template_syntax(&source.template, path_in_class.join("valueFrom.template"))
    } else {
        let (problem, fix) = check_variable_is_defined(class, &source.variable)?;
        build_problem("valueFrom.variable", &problem, &fix)
    }
}

fn check_variable_is_defined(class: &ClusterClass, variable: &str) -> Option<(String, String)> {
    let builtin = BUILTIN_VARIABLES.iter().flat_map(|(key, fields)| {
        fields
            .split(' ')
            .map(move |field| format!("builtin.{key}.{field}"))
    });
    let defined_names = Vec::from_iter(
        class
            .spec
            .variables
            .iter()
            .map(|variable| variable.name.clone())
            .chain(builtin),
    );
    let path = FieldPath::from(variable);
    if defined_names
        .iter()
        .any(|name| FieldPath::from(&**name).overlaps(&path))
    {
        return None;
    }
    let name = if variable.starts_with("builtin.") {
        variable
    } else {
        variable.split(['.', '[']).next().unwrap_or_default()
    };
    let fix = find_closest_match(name, defined_names.iter().map(String::as_str))
        .map_or("define the variable in spec.variables".into(), |name| {
            format!("did you mean {name}?")
        });
    Some((
        format!("uses the variable {variable}, which is not defined"),
        fix,
    ))
}

/// Warns about undefined variables in Go templates. They evaluate as absent, so a typo would
/// silently disable a patch.
pub(super) fn check_template_variables(class: &ClusterClass) -> Vec<TopologyError> {
    let mut errors = Vec::new();
    for (index, patch) in class.spec.patches.iter().enumerate() {
        let path_in_class = FieldPath::from("spec.patches").index(index);
        let mut templates = vec![(path_in_class.key("enabledIf"), &patch.enabled_if)];
        for (index, definition) in patch.definitions.iter().enumerate() {
            let (path_in_class, steps) = (
                path_in_class
                    .key("definitions")
                    .index(index)
                    .key("jsonPatches"),
                definition.json_patches.iter().enumerate(),
            );
            templates.extend(steps.filter_map(|(index, json_patch)| {
                Some((
                    path_in_class.index(index).join("valueFrom.template"),
                    &json_patch.value_from.as_ref()?.template,
                ))
            }));
        }
        errors.extend(templates.into_iter().filter_map(|(path_in_class, text)| {
            let (problem, fix) = sprig::find_variables(text)
                .iter()
                .find_map(|name| check_variable_is_defined(class, name))?;
            Some(TopologyError::from_finding(
                FieldLocation::Class(path_in_class),
                Finding::warning(
                    VARIABLE_UNKNOWN,
                    format!("the patch {} {problem}", patch.name),
                )
                .help(fix),
            ))
        }));
    }
    errors
}
