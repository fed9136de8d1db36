//! Applies a class's inline patches to one template.

use capyard_api::{
    ClassNames, ClassPatch, ClusterClass, FieldPath, JsonPatch, PatchOperation, PatchSelector,
    PathSegment, TemplateSource,
};
use capyard_findings::{Finding, Source};
use capyard_go_template::sprig;
use capyard_manifest::codes::{MISSING_FIELD, UNKNOWN_FIELD};
use capyard_manifest::parse_values_leniently;
use serde_json::{Value, json};

use crate::codes::{PATCH_FAILED, VARIABLE_MISSING};
use crate::error::{FieldLocation, TopologyError};

/// The component of a cluster that a template is used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TemplateRole<'a> {
    Infrastructure,
    ControlPlane,
    /// A MachineDeployment, with the name of its worker class.
    Deployment(&'a str),
    /// A MachinePool, with the name of its worker class.
    Pool(&'a str),
}

impl TemplateRole<'_> {
    pub(crate) fn is_selected_by(
        self,
        selector: &PatchSelector,
        template: &TemplateSource,
    ) -> bool {
        let contains_class = |classes: &Option<ClassNames>, class| {
            classes
                .iter()
                .flat_map(|classes| &classes.names)
                .any(|pattern| matches_class_pattern(pattern, class))
        };
        let targets = &selector.match_resources;
        (selector.api_version == template.api_version && selector.kind == template.kind)
            && match self {
                Self::Infrastructure => targets.infrastructure_cluster == Some(true),
                Self::ControlPlane => targets.control_plane == Some(true),
                Self::Deployment(class) => contains_class(&targets.machine_deployment_class, class),
                Self::Pool(class) => contains_class(&targets.machine_pool_class, class),
            }
    }
}

fn matches_class_pattern(pattern: &str, class: &str) -> bool {
    pattern == class
        || pattern
            .strip_prefix('*')
            .is_some_and(|end| class.ends_with(end))
        || pattern
            .strip_suffix('*')
            .is_some_and(|start| class.starts_with(start))
}

/// The variables that are available to a patch.
#[derive(Clone)]
pub(crate) struct VariableScope {
    pub values: Value,
    /// The location of each variable in the Cluster. A later entry overrides an earlier one.
    pub locations: Vec<(String, FieldLocation)>,
}

impl VariableScope {
    fn find_location(&self, name: &str) -> Option<&FieldLocation> {
        self.locations
            .iter()
            .rev()
            .find(|(variable_name, _)| variable_name == name)
            .map(|(_, location)| location)
    }
}

/// The source of a desired object's field, used to report errors where the user can fix them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FieldOrigin {
    pub field: FieldPath,
    pub location: FieldLocation,
    /// Whether the value is a verbatim copy of the one at `location`, so that nested paths
    /// correspond.
    pub is_copy: bool,
    pub related: Vec<(FieldLocation, String)>,
    /// The location of the `path` of the patch that set the field.
    pub patch_path: Option<FieldLocation>,
}

impl FieldOrigin {
    pub(crate) fn from_copy(field: impl Into<FieldPath>, location: FieldLocation) -> Self {
        Self {
            field: field.into(),
            location,
            is_copy: true,
            related: Vec::new(),
            patch_path: None,
        }
    }

    /// Attributes a finding about `field` to the last of `origins` that set it.
    pub(crate) fn attribute_finding(
        origins: &[Self],
        field: &FieldPath,
        finding: Finding,
    ) -> Option<TopologyError> {
        let (origin, relative_path) = origins
            .iter()
            .rev()
            .find_map(|origin| Some((origin, field.strip_prefix(&origin.field)?)))?;
        let is_misplaced = relative_path.0.is_empty()
            && (finding.code == UNKNOWN_FIELD || finding.code == MISSING_FIELD);
        if let Some(pointer) = origin.patch_path.clone().filter(|_| is_misplaced) {
            return Some(TopologyError::from_finding(pointer, finding));
        }
        let location = if origin.is_copy {
            origin.location.join(&relative_path)
        } else {
            origin.location.clone()
        };
        Some(TopologyError {
            finding,
            location,
            related: origin.related.clone(),
        })
    }
}

/// Applies patches to one template, and records the origin of each patched field.
pub(crate) struct TemplatePatcher<'a> {
    pub source: &'a TemplateSource<'a>,
    /// The template, in the API version of `source`.
    pub template: Value,
    /// Whether the template has been converted, which drops fields that were written with an empty
    /// value.
    pub is_converted: bool,
    pub origins: Vec<FieldOrigin>,
    pub warnings: Vec<TopologyError>,
}

impl TemplatePatcher<'_> {
    pub(crate) fn apply_patches(
        &mut self,
        class: &ClusterClass,
        role: TemplateRole,
        scope: &VariableScope,
    ) -> Result<(), TopologyError> {
        for (index, patch) in class.spec.patches.iter().enumerate() {
            let path_in_class = FieldPath::from("spec.patches").index(index);
            let selected_definitions = patch
                .definitions
                .iter()
                .enumerate()
                .filter(|(_, definition)| role.is_selected_by(&definition.selector, self.source));
            let selected_definitions = Vec::from_iter(selected_definitions);
            if selected_definitions.is_empty() || !is_enabled(patch, &path_in_class, scope)? {
                continue;
            }
            for (index, definition) in selected_definitions {
                let path_in_class = path_in_class
                    .key("definitions")
                    .index(index)
                    .key("jsonPatches");
                for (index, json_patch) in definition.json_patches.iter().enumerate() {
                    self.apply_json_patch(
                        &patch.name,
                        json_patch,
                        &path_in_class.index(index),
                        scope,
                    )?;
                }
            }
        }
        Ok(())
    }

    fn apply_json_patch(
        &mut self,
        patch_name: &str,
        json_patch: &JsonPatch,
        path_in_class: &FieldPath,
        scope: &VariableScope,
    ) -> Result<(), TopologyError> {
        let (value, origin) = self.resolve_value(patch_name, json_patch, path_in_class, scope)?;
        let operation = match json_patch.op {
            PatchOperation::Replace
                if self.is_converted && self.template.pointer(&json_patch.path).is_none() =>
            {
                PatchOperation::Add
            }
            operation => operation,
        };
        if operation == PatchOperation::Add {
            let missing_parent = json_patch
                .path
                .match_indices('/')
                .map(|(end, _)| &json_patch.path[..end])
                .find(|parent| self.template.pointer(parent).is_none());
            let parent_origin = missing_parent.map(|parent| {
                FieldOrigin::from_copy(
                    resolve_pointer(&self.template, parent),
                    FieldLocation::Class(path_in_class.key("path")),
                )
            });
            self.origins.extend(parent_origin.map(|origin| FieldOrigin {
                is_copy: false,
                ..origin
            }));
            create_parents(&mut self.template, &json_patch.path);
        }
        let field = resolve_pointer(&self.template, &json_patch.path);
        let parsed_patch = serde_json::from_value::<json_patch::PatchOperation>(
            json!({ "op": operation, "path": json_patch.path, "value": value }),
        );
        if parsed_patch.ok().is_none_or(|parsed_patch| {
            json_patch::patch_unsafe(&mut self.template, &[parsed_patch]).is_err()
        }) {
            let cause = format!(
                "the patch {patch_name} cannot be applied: {} has no {}",
                self.source, json_patch.path
            );
            let fix = match json_patch.op {
                PatchOperation::Replace => {
                    "correct the path, or use `op: add` for a field that the template may lack"
                }
                _ => "correct the path, or add that field to the template",
            };
            let error = TopologyError::new(
                PATCH_FAILED,
                FieldLocation::Class(path_in_class.key("path")),
                cause,
                fix,
            );
            return Err(error.with_related(
                FieldLocation::from_template(self.source, "metadata.name".into()),
                "the template",
            ));
        }
        self.origins.push(FieldOrigin { field, ..origin });
        Ok(())
    }

    fn resolve_value(
        &mut self,
        patch_name: &str,
        json_patch: &JsonPatch,
        path_in_class: &FieldPath,
        scope: &VariableScope,
    ) -> Result<(Value, FieldOrigin), TopologyError> {
        let build_origin = |location, is_copy, related| FieldOrigin {
            field: FieldPath::default(),
            location,
            is_copy,
            related,
            patch_path: Some(FieldLocation::Class(path_in_class.key("path"))),
        };
        let build_label = || {
            format!(
                "the patch {patch_name} writes this value to {}",
                self.source
            )
        };
        let Some(source) = json_patch
            .value_from
            .as_ref()
            .filter(|_| json_patch.op != PatchOperation::Remove)
        else {
            let value = json_patch.value.clone().unwrap_or_default().0;
            return Ok((
                value,
                build_origin(
                    FieldLocation::Class(path_in_class.key("value")),
                    true,
                    vec![(
                        FieldLocation::Class(path_in_class.key("path")),
                        build_label(),
                    )],
                ),
            ));
        };
        if !source.variable.is_empty() {
            let (path, location) = (
                FieldPath::from(&*source.variable),
                FieldLocation::Class(path_in_class.join("valueFrom.variable")),
            );
            let value = path.get(&scope.values).clone();
            if value.is_null() {
                let cause = format!(
                    "the patch {patch_name} needs the variable {}, which has no value",
                    source.variable
                );
                let fix = if source.variable.starts_with("builtin.") {
                    "select only templates of a component that has this variable, or guard the patch with enabledIf"
                } else {
                    "set the variable in the Cluster, define a default, or guard the patch with enabledIf"
                };
                return Err(TopologyError::new(VARIABLE_MISSING, location, cause, fix));
            }
            let variable_location = match path.0.split_first() {
                Some((PathSegment::Key(name), relative_steps)) => scope
                    .find_location(name)
                    .map(|location| location.join(&FieldPath(relative_steps.into()))),
                _ => None,
            };
            return Ok((
                value,
                match variable_location {
                    Some(variable_location) => {
                        build_origin(variable_location, true, vec![(location, build_label())])
                    }
                    None => build_origin(location, false, Vec::new()),
                },
            ));
        }

        let location = FieldLocation::Class(path_in_class.join("valueFrom.template"));
        let variable_names = sprig::find_variables(&source.template);
        let used_locations = scope
            .locations
            .iter()
            .filter(|(name, _)| variable_names.contains(name));
        let related_locations = Vec::from_iter(used_locations.filter_map(|(name, _)| {
            Some((
                scope.find_location(name)?.clone(),
                format!("the template uses {name}"),
            ))
        }));
        let to_error = |finding| TopologyError {
            finding,
            location: location.clone(),
            related: related_locations.clone(),
        };
        let to_failure = |reason| {
            to_error(
                Finding::error(
                    PATCH_FAILED,
                    format!("the template of the patch {patch_name} fails: {reason}"),
                )
                .help(TEMPLATE_FIX),
            )
        };
        let text = sprig::render_template(&source.template, &scope.values).map_err(to_failure)?;
        if text.contains(sprig::NO_VALUE) {
            let message = format!(
                "the patch {patch_name} writes `{}`, since it uses a variable that is not set",
                sprig::NO_VALUE
            );
            self.warnings.push(to_error(
                Finding::warning(VARIABLE_MISSING, message)
                    .help("set that variable, or use `default`"),
            ));
        }
        Ok((
            parse_yaml(&text).map_err(to_failure)?,
            build_origin(location.clone(), false, related_locations.clone()),
        ))
    }
}

const TEMPLATE_FIX: &str =
    "correct or simplify the template, or correct the variables that it uses";

fn is_enabled(
    patch: &ClassPatch,
    path_in_class: &FieldPath,
    scope: &VariableScope,
) -> Result<bool, TopologyError> {
    if patch.enabled_if.is_empty() {
        return Ok(true);
    }
    let result =
        sprig::render_template(&patch.enabled_if, &scope.values).and_then(|text| parse_yaml(&text));
    result.map(|result| result == true).map_err(|reason| {
        let cause = format!("the enabledIf of the patch {} fails: {reason}", patch.name);
        TopologyError::new(
            PATCH_FAILED,
            FieldLocation::Class(path_in_class.key("enabledIf")),
            cause,
            TEMPLATE_FIX,
        )
    })
}

fn split_pointer(pointer: &str) -> impl Iterator<Item = String> {
    pointer
        .split('/')
        .skip(1)
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
}

/// Creates the missing parents of `pointer`. A stored template has no empty objects or lists,
/// although the template that a patch was written for may have had them.
fn create_parents(template: &mut Value, pointer: &str) {
    let (tokens, mut parent) = (Vec::from_iter(split_pointer(pointer)), template);
    for pair in tokens.windows(2) {
        let create_empty = || {
            if pair[1] == "-" || pair[1] == "0" {
                json!([])
            } else {
                json!({})
            }
        };
        parent = match parent {
            Value::Object(fields) => fields.entry(&pair[0]).or_insert_with(create_empty),
            Value::Array(items) => match pair[0]
                .parse()
                .ok()
                .and_then(|index: usize| items.get_mut(index))
            {
                Some(item) => item,
                None => return,
            },
            _ => return,
        };
    }
}

/// Returns the path of the field that the JSON `pointer` refers to, or will after it is added.
fn resolve_pointer(template: &Value, pointer: &str) -> FieldPath {
    split_pointer(pointer).fold(FieldPath::default(), |path, token| {
        match path.get(template) {
            Value::Array(items) => path.index(token.parse().unwrap_or(items.len())),
            _ => path.key(&token),
        }
    })
}

/// Parses the output of a template as YAML. Empty output is null.
fn parse_yaml(text: &str) -> Result<Value, String> {
    let values = parse_values_leniently(&Source::new("", text)).map_err(|finding| {
        let line = finding
            .location
            .as_ref()
            .map(|location| format!(", at line {}", location.line()))
            .unwrap_or_default();
        format!(
            "the template's output is not YAML{line}: {}",
            finding.message
        )
    })?;
    Ok(values.into_iter().next().unwrap_or_default())
}
