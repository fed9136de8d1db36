//! Defaults and validates the values that a Cluster gives to its class's variables.

use capyard_api::json::{apply_defaults, remove_nulls};
use capyard_api::{AnyJson, ClusterClass, FieldPath, Resource, Topology, Variable};
use capyard_findings::Finding;
use capyard_manifest::{find_closest_match, validate_value};
use serde_json::{Value, json};

use crate::cel;
use crate::codes::{VARIABLE_INVALID, VARIABLE_MISSING, VARIABLE_UNKNOWN};
use crate::error::{FieldLocation, TopologyError};

pub(crate) const VARIABLES_PATH: &str = "spec.topology.variables";

/// Returns `topology` with the defaults of `class`. As in upstream, they are stored in the Cluster,
/// so that a changed default does not affect existing clusters.
pub(crate) fn apply_variable_defaults(topology: &Topology, class: &ClusterClass) -> Topology {
    let mut topology = topology.clone();
    for definition in &class.spec.variables {
        if topology
            .variables
            .iter()
            .all(|variable| variable.name != definition.name)
        {
            let default = definition.schema.open_api.default.clone();
            topology.variables.extend(default.map(|value| Variable {
                name: definition.name.clone(),
                value,
            }));
        }
    }
    let Topology {
        variables,
        control_plane,
        workers,
        ..
    } = &mut topology;
    let deployments = workers
        .machine_deployments
        .iter_mut()
        .map(|group| &mut group.variables);
    let overrides = deployments
        .chain(
            workers
                .machine_pools
                .iter_mut()
                .map(|group| &mut group.variables),
        )
        .chain([&mut control_plane.variables]);
    for Variable {
        name,
        value: AnyJson(value),
    } in overrides
        .flat_map(|variables| &mut variables.overrides)
        .chain(variables)
    {
        if let Some((_, schema)) = find_definition(class, name) {
            apply_defaults(value, &schema);
        }
    }
    topology
}

/// Returns the location of the variable `name` in `class`, and its normalized schema.
pub(crate) fn find_definition(class: &ClusterClass, name: &str) -> Option<(FieldLocation, Value)> {
    let (index, definition) = class
        .spec
        .variables
        .iter()
        .enumerate()
        .find(|(_, variable)| variable.name == name)?;
    Some((
        FieldLocation::Class(FieldPath::from("spec.variables").index(index).key("name")),
        normalize_schema(&json!(definition.schema.open_api)),
    ))
}

/// Lists each set of variable values with its path, and an ID that is stable when worker groups are
/// reordered.
fn list_variable_sets(topology: &Topology) -> Vec<(FieldPath, String, &[Variable])> {
    let workers = &topology.workers;
    let deployments = workers
        .machine_deployments
        .iter()
        .enumerate()
        .map(|(index, group)| ("machineDeployments", index, &group.name, &group.variables));
    let pools = workers
        .machine_pools
        .iter()
        .enumerate()
        .map(|(index, group)| ("machinePools", index, &group.name, &group.variables));
    let worker_lists = deployments
        .chain(pools)
        .map(|(list, index, name, variables)| {
            let path = FieldPath::from("spec.topology.workers")
                .key(list)
                .index(index)
                .join("variables.overrides");
            (path, format!("{list}/{name}"), &*variables.overrides)
        });
    let control_plane = &*topology.control_plane.variables.overrides;
    let cluster_lists = [
        (VARIABLES_PATH, &*topology.variables),
        (
            "spec.topology.controlPlane.variables.overrides",
            control_plane,
        ),
    ];
    cluster_lists
        .into_iter()
        .map(|(path, list)| (path.into(), path.into(), list))
        .chain(worker_lists)
        .collect()
}

/// Validates the variables of `topology`. `previous` supplies `oldSelf` for transition rules. Both
/// must have their defaults applied.
pub(crate) fn check_variables(
    topology: &Topology,
    previous: Option<&Topology>,
    class: &ClusterClass,
) -> Vec<TopologyError> {
    let (mut errors, previous_lists) = (
        Vec::new(),
        previous.map(list_variable_sets).unwrap_or_default(),
    );
    let names = || {
        class
            .spec
            .variables
            .iter()
            .map(|variable| variable.name.as_str())
    };
    let mut suggested_names = Vec::new();
    for (path, id, variables) in list_variable_sets(topology) {
        let previous_variables = previous_lists
            .iter()
            .find(|(_, list_id, _)| *list_id == id)
            .map_or(&[][..], |(.., list)| list);
        for (index, Variable { name, value }) in variables.iter().enumerate() {
            let Some((definition_location, schema)) = find_definition(class, name) else {
                let suggestion = find_closest_match(name, names());
                suggested_names.extend(suggestion);
                let fix = suggestion.map_or(
                    "remove the variable, or define it in the ClusterClass".into(),
                    |suggestion| format!("did you mean {suggestion}?"),
                );
                let cause = format!("{} has no variable {name}", class.display_name());
                errors.push(TopologyError::new(
                    VARIABLE_UNKNOWN,
                    FieldLocation::Cluster(path.index(index).key("name")),
                    cause,
                    fix,
                ));
                continue;
            };
            let old = previous_variables
                .iter()
                .find(|variable| variable.name == *name)
                .map(|variable| &variable.value.0);
            errors.extend(
                validate_variable(name, &value.0, old, &schema)
                    .into_iter()
                    .map(|(relative_path, finding)| {
                        let location = FieldLocation::Cluster(
                            path.index(index).key("value").concat(&relative_path),
                        );
                        TopologyError::from_finding(location, finding)
                            .with_related(definition_location.clone(), "the variable's definition")
                    }),
            );
        }
    }
    for (index, definition) in class
        .spec
        .variables
        .iter()
        .enumerate()
        .filter(|(_, variable)| variable.required)
    {
        let name = &definition.name;
        if topology
            .variables
            .iter()
            .all(|variable| variable.name != *name)
            && !suggested_names.contains(&name.as_str())
        {
            let cause = format!(
                "{} requires the variable {name}, and defines no default",
                class.display_name()
            );
            let fix = format!(
                "add `{{name: {name}, value: …}}`. {}",
                definition.schema.open_api.description
            );
            let error = TopologyError::new(
                VARIABLE_MISSING,
                FieldLocation::Cluster(VARIABLES_PATH.into()),
                cause,
                fix.trim_end(),
            );
            errors.push(error.with_related(
                FieldLocation::Class(FieldPath::from("spec.variables").index(index).key("name")),
                "required here",
            ));
        }
    }
    errors
}

/// Returns the errors in `value`, each with its relative path. CEL rules run only if it matches
/// `schema`.
pub(crate) fn validate_variable(
    name: &str,
    value: &Value,
    old: Option<&Value>,
    schema: &Value,
) -> Vec<(FieldPath, Finding)> {
    let mut value = value.clone();
    remove_nulls(&mut value, schema);
    let schema_errors = validate_value(name, &value, schema)
        .into_iter()
        .map(|mut finding| {
            let relative_path = finding
                .path
                .take()
                .map(|path| FieldPath(path.0.into_iter().skip(1).collect()));
            let error = Finding::error(VARIABLE_INVALID, &finding.message);
            (
                relative_path.unwrap_or_default(),
                error.help(finding.help.take().unwrap_or_default()),
            )
        });
    let schema_errors = Vec::from_iter(schema_errors);
    let mut errors = if schema_errors.is_empty() {
        cel::evaluate_rules(schema, &value, old)
    } else {
        schema_errors
    };
    for (_, finding) in &mut errors {
        finding.message = format!("the variable {name} is invalid: {}", finding.message);
    }
    errors
}

/// Removes the keywords that upstream ignores. The CRD validates only the outermost level, so a
/// nested keyword may be empty or unsupported.
pub(crate) fn normalize_schema(schema: &Value) -> Value {
    const IGNORED: [&str; 3] = [
        "x-kubernetes-list-map-keys",
        "x-kubernetes-list-type",
        "x-kubernetes-map-type",
    ];
    let Value::Object(keywords) = schema else {
        return schema.clone();
    };
    let is_set = |(keyword, value): &(&String, &Value)| {
        let is_sample = ["default", "example"].contains(&keyword.as_str());
        !IGNORED.contains(&keyword.as_str())
            && !value.is_null()
            && (is_sample || *value != "" && **value != json!([]))
    };
    let normalize_keyword = |(keyword, value): (&String, &Value)| {
        let value = match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields
                .iter()
                .map(|(name, field)| (name, normalize_schema(field)))
                .collect(),
            ("allOf" | "anyOf" | "oneOf", Value::Array(subschemas)) => {
                subschemas.iter().map(normalize_schema).collect()
            }
            ("items" | "additionalProperties" | "not", _) => normalize_schema(value),
            _ => value.clone(),
        };
        (keyword.clone(), value)
    };
    keywords
        .iter()
        .filter(is_set)
        .map(normalize_keyword)
        .collect()
}
