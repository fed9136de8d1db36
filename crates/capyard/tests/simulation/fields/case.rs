//! Runs a case from `cases.yaml`, either unchanged or with one leaf overridden.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use capyard_api::FieldPath;
use capyard_api::json::{as_str_or_empty, remove_all_nulls};
use capyard_hetzner_simulation::HetznerFixture;
use capyard_maas_simulation::MaasFixture;
use capyard_manifest::Document;
use capyard_metal3_simulation::Metal3Fixture;
use capyard_simulation::{ObjectKey, PropagationPolicy, Store};
use capyard_simulation_harness::{ClassFixture, ENDPOINT_HOST, Event, LocalFixture, Simulation};
use serde::Deserialize;
use serde_json::{Value, json};

use super::effects::collect_effects;
use super::leaf::{
    Leaf, MARKER_PREFIX, UPSTREAM_SCHEME, generate_value, get_kind_label, list_leaves,
};
use super::status_writes::{LeafNames, record_status_writes};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    pub name: String,
    fixture: String,
    /// `Kind path` entries for which a copied value counts as an effect.
    #[serde(default)]
    output_fields: Vec<String>,
    steps: Vec<Value>,
}

/// A leaf that a case sets, with the index of the step and the `Kind name path` key that set it.
pub(super) struct LeafAssignment {
    step: usize,
    target: String,
    pub leaf: Leaf,
    /// Other values that the schema allows. An undecodable object would look like an effect.
    alternatives: Vec<Value>,
}

/// The result of running a case unchanged.
pub(super) struct Baseline<'a> {
    pub case: &'a Case,
    pub assignments: Vec<LeafAssignment>,
    /// The effects observed in each waiting step.
    pub effects: Vec<String>,
    /// The status leaves that controllers wrote.
    pub written: LeafNames,
}

type LeafOverride<'a> = Option<(&'a LeafAssignment, &'a Value)>;

impl Baseline<'_> {
    /// Returns whether the leaf's generated string occurs in the effects, which makes a rerun
    /// unnecessary.
    pub(super) fn has_traced_assignment(
        &self,
        LeafAssignment { leaf, .. }: &LeafAssignment,
    ) -> bool {
        as_str_or_empty(&leaf.value).starts_with(MARKER_PREFIX)
            && self
                .effects
                .iter()
                .any(|effects| effects.contains(as_str_or_empty(&leaf.value)))
    }

    pub(super) fn depends_on(&self, assignment: &LeafAssignment) -> bool {
        assignment
            .alternatives
            .iter()
            .any(|alternative| self.has_different_effects(Some((assignment, alternative))))
    }

    pub(super) fn has_different_effects(&self, leaf_override: LeafOverride) -> bool {
        self.case
            .run_steps(leaf_override, &mut Vec::new(), None)
            .zip(&self.effects)
            .any(|(actual, expected)| actual != *expected)
    }
}

impl Case {
    pub(super) fn run_baseline(&self) -> Baseline<'_> {
        let (mut assignments, mut written_leaves) = (Vec::new(), LeafNames::new());
        let effects = self
            .run_steps(None, &mut assignments, Some(&mut written_leaves))
            .collect();
        Baseline {
            case: self,
            assignments,
            effects,
            written: written_leaves,
        }
    }

    fn create_simulation(&self) -> Simulation {
        match self.fixture.as_str() {
            "local" => LocalFixture::create_applied(1, 1),
            "class" => ClassFixture::create_applied(1, 1),
            "hetzner" => HetznerFixture::create_applied(1, 1),
            "maas" => MaasFixture::create_applied(1, 1),
            "metal3" => Metal3Fixture::create_applied_with_hosts(1, 1, 2),
            other => panic!("case {} has the unknown fixture {other}", self.name),
        }
    }

    /// Yields the effects of each waiting step. Steps run only as the iterator is advanced.
    fn run_steps<'a>(
        &'a self,
        leaf_override: LeafOverride<'a>,
        assignments: &'a mut Vec<LeafAssignment>,
        mut written_leaves: Option<&'a mut LeafNames>,
    ) -> impl Iterator<Item = String> + 'a {
        let mut simulation = self.create_simulation();
        self.steps
            .iter()
            .enumerate()
            .filter_map(move |(step, step_value)| {
                let state = &mut simulation.state;
                match step_value {
                    Value::Number(seconds) => {
                        let before = state.management.clone();
                        let effects = collect_effects(
                            &mut simulation,
                            seconds.as_u64()?,
                            &self.output_fields,
                        );
                        if let Some(written_leaves) = &mut written_leaves {
                            record_status_writes(&before, &simulation.state, written_leaves);
                        }
                        return Some(effects);
                    }
                    Value::String(event) if event == "fail next boot" => {
                        _ = Event::FailNextBoot.apply(state)
                    }
                    Value::String(event) if event == "partition" => {
                        _ = Event::SetPartitioned(true).apply(state)
                    }
                    Value::String(event) if event == "advance clock" => {
                        _ = Event::AdvanceClock { hours: 100 * 24 }.apply(state)
                    }
                    edits => {
                        for (target, patch) in edits.as_object().unwrap() {
                            let (store, object_path) = match target.strip_prefix("workload ") {
                                Some(object_path) => (
                                    &mut state.workload_clusters.get_mut(ENDPOINT_HOST)?.store,
                                    object_path,
                                ),
                                None => (&mut state.management, target.as_str()),
                            };
                            let step_override = leaf_override.filter(|(assignment, _)| {
                                assignment.step == step && assignment.target == *target
                            });
                            let (object, leaves) =
                                apply_patch(store, object_path, patch, step_override);
                            if leaf_override.is_none() {
                                assignments.extend(
                                    leaves.into_iter().map(|leaf| {
                                        LeafAssignment::new(step, target, leaf, &object)
                                    }),
                                );
                            }
                        }
                    }
                }
                None
            })
    }
}

impl LeafAssignment {
    fn new(step: usize, target: &str, leaf: Leaf, object: &Value) -> Self {
        let count_schema_errors = |value: &Value| {
            let mut object = object.clone();
            if let Some(field) = leaf.path.get_mut(&mut object) {
                *field = value.clone();
            }
            UPSTREAM_SCHEME
                .validate_schema(
                    &UPSTREAM_SCHEME
                        .load_object(Document::from_value(object), None)
                        .0,
                )
                .len()
        };
        let max_error_count = count_schema_errors(&leaf.value);
        let alternatives = leaf
            .list_alternatives()
            .into_iter()
            .filter(|alternative| count_schema_errors(alternative) <= max_error_count)
            .collect();
        Self {
            step,
            target: target.into(),
            leaf,
            alternatives,
        }
    }
}

/// Applies one patch of a case. Returns the patched object, and the leaves that the patch sets.
fn apply_patch(
    store: &mut Store,
    target: &str,
    case_value: &Value,
    leaf_override: LeafOverride,
) -> (Value, Vec<Leaf>) {
    let [kind, name, path] =
        [0, 1, 2].map(|index| target.split(' ').nth(index).unwrap_or_default());
    let definition = UPSTREAM_SCHEME
        .definitions()
        .find(|definition| get_kind_label(definition) == kind);
    let (kind, schema) = definition.map_or((kind, &Value::Null), |definition| {
        (&definition.kind.name, definition.schema())
    });
    let is_target = |object: &&Value| {
        object["kind"] == kind && as_str_or_empty(&object["metadata"]["name"]).starts_with(name)
    };
    let stored_object = store.list_all().find(is_target).cloned();
    if case_value.is_null() {
        if let Some(stored_object) = &stored_object {
            let _ = store.delete(
                &ObjectKey::from_object(stored_object),
                None,
                PropagationPolicy::Background,
            );
        }
        return Default::default();
    }
    let mut object = stored_object.clone().unwrap_or_else(|| {
        let api_version = definition.map_or("v1".into(), |definition| definition.kind.api_version());
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "namespace": "default", "name": name } })
    });

    let mut patch = json!({});
    FieldPath::from(path).set(&mut patch, case_value.clone());
    let mut patch = expand_keywords(&patch, schema, &object, kind);
    let leaves = definition.map_or(Vec::new(), |definition| {
        list_leaves(&get_kind_label(definition), schema, &patch)
    });
    if let Some((assignment, alternative)) = leaf_override
        && let Some(field) = assignment.leaf.path.get_mut(&mut patch)
    {
        *field = alternative.clone();
    }
    if kind == "Secret"
        && let Some(data) = patch.get_mut("data").and_then(Value::as_object_mut)
    {
        for value in data.values_mut() {
            *value = BASE64_STANDARD.encode(as_str_or_empty(value)).into();
        }
    }

    json_patch::merge(&mut object, &patch);
    remove_all_nulls(&mut object);
    if stored_object.is_some() {
        store
            .merge_patch(
                &ObjectKey::from_object(&object),
                path.starts_with("status"),
                patch,
            )
            .unwrap();
    } else {
        store.put(
            UPSTREAM_SCHEME
                .load_object(Document::from_value(object.clone()), None)
                .0
                .value,
        );
    }
    (object, leaves)
}

/// Replaces the keywords `fill`, `keep` and `...` in `case_value`, as `cases.yaml` describes them.
fn expand_keywords(case_value: &Value, schema: &Value, stored: &Value, path_prefix: &str) -> Value {
    match case_value {
        Value::String(word) if word == "fill" => generate_value(schema, path_prefix),
        Value::String(word) if word == "keep" => stored.clone(),
        Value::Array(list) => Value::from_iter(list.iter().enumerate().map(|(index, item)| {
            expand_keywords(
                item,
                &schema["items"],
                &stored[index],
                &format!("{path_prefix}[{index}]"),
            )
        })),
        Value::Object(fields) => {
            let mut value = fields.get("...").map_or(json!({}), |rest| {
                expand_keywords(rest, schema, stored, path_prefix)
            });
            for (name, field) in fields.iter().filter(|(name, _)| *name != "...") {
                let schema = schema["properties"]
                    .get(name)
                    .unwrap_or(&schema["additionalProperties"]);
                value[name] = expand_keywords(
                    field,
                    schema,
                    &stored[name],
                    &format!("{path_prefix}.{name}"),
                );
            }
            value
        }
        scalar => scalar.clone(),
    }
}
