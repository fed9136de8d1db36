//! Lists the leaf fields of each kind's spec and generates values for them, from the schemas alone.

use std::sync::{Arc, LazyLock};

use capyard_api::crd::CrdDefinition;
use capyard_api::json::iter_items;
use capyard_api::names::fnv32;
use capyard_api::{FieldPath, PathSegment};
use capyard_manifest::Scheme;
use capyard_simulation_harness::build_scheme;
use serde_json::{Value, json};

/// The prefix of each generated string, which identifies the string wherever it is copied.
pub(super) const MARKER_PREFIX: &str = "zq";

/// The kinds of every provider and distribution that runs in the simulator.
pub(super) static FULL_SCHEME: LazyLock<Arc<Scheme>> = LazyLock::new(|| {
    build_scheme(|registry| {
        capyard_maas_simulation::register_kinds(registry);
        capyard_hetzner_simulation::register_kinds(registry);
        capyard_metal3_simulation::register_kinds(registry);
    })
});

/// Every upstream kind, which excludes those of the `local` provider.
pub(super) static UPSTREAM_SCHEME: LazyLock<Scheme> = LazyLock::new(|| {
    let mut scheme = Scheme::clone(&FULL_SCHEME);
    scheme.add_kinds(capyard_kops::api::definitions());
    scheme.retain_kinds(|kind| !kind.name.starts_with("Local"));
    scheme
});

/// Regex replacements, applied in order, that name a leaf after the field to which it is copied.
const LEAF_ALIASES: [(&str, &str); 7] = [
    (
        r"^\w+Template spec\.template\.metadata",
        "Template spec.template.metadata",
    ),
    (r"Template spec\.template\.spec", " spec"),
    (
        r"KubeadmControlPlane spec\.kubeadmConfigSpec",
        "KubeadmConfig spec",
    ),
    (r"CK8sControlPlane spec\.spec", "CK8sConfig spec"),
    (
        r"TalosControlPlane spec\.controlPlaneConfig\.\w+",
        "TalosConfig spec",
    ),
    (r"MachineSet spec", "MachineDeployment spec"),
    // `providerID` is the only Machine field that is not copied from the template.
    (
        r"MachineDeployment spec\.template\.spec\.([^p]|p[^r])",
        "Machine spec.$1",
    ),
];

pub(super) struct Leaf {
    /// Such as `BareMetalHost spec.taints[].key`.
    pub name: String,
    pub path: FieldPath,
    pub schema: Value,
    pub value: Value,
}

/// Returns the kind's name, with the group for the two kinds named IPAddress.
pub(super) fn get_kind_label(CrdDefinition { kind, .. }: &CrdDefinition) -> String {
    if kind.name == "IPAddress" {
        format!("{}.{}", kind.name, kind.group)
    } else {
        kind.name.to_string()
    }
}

/// Returns the spec leaves that `object` sets.
pub(super) fn list_leaves(kind_label: &str, schema: &Value, object: &Value) -> Vec<Leaf> {
    static ALIAS_PATTERNS: LazyLock<[(regex::Regex, &str); 7]> =
        LazyLock::new(|| LEAF_ALIASES.map(|(from, to)| (regex::Regex::new(from).unwrap(), to)));
    let mut leaves = Vec::new();
    let mut pending_schemas = vec![(
        format!("{kind_label} spec"),
        FieldPath::from("spec"),
        &schema["properties"]["spec"],
    )];
    while let Some((name, path, schema)) = pending_schemas.pop() {
        let value = path.get(object);
        let keys = value
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys());
        if let Some(item) = schema.get("items") {
            pending_schemas.extend(
                (0..iter_items(value).len())
                    .map(|index| (format!("{name}[]"), path.index(index), item)),
            );
        } else if let Some(entry) = schema.get("additionalProperties") {
            pending_schemas.extend(keys.map(|key| (format!("{name}{{}}"), path.key(key), entry)));
        } else if schema["type"] == "object"
            && schema["x-kubernetes-preserve-unknown-fields"] != true
        {
            pending_schemas.extend(keys.map(|key| {
                (
                    format!("{name}.{key}"),
                    path.key(key),
                    &schema["properties"][key],
                )
            }));
        } else if !value.is_null() {
            let name = ALIAS_PATTERNS
                .iter()
                .fold(name, |name, (from, to)| from.replace(&name, *to).into());
            leaves.push(Leaf {
                name,
                path,
                schema: schema.clone(),
                value: value.clone(),
            });
        }
    }
    leaves
}

/// Returns a value that sets every leaf of `schema`. Its strings are unique to `path_prefix`.
pub(super) fn generate_value(schema: &Value, path_prefix: &str) -> Value {
    let marker = format!("{MARKER_PREFIX}{:08x}", fnv32(path_prefix.as_bytes()));
    match schema["type"].as_str().unwrap_or_default() {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "array" => json!([generate_value(&schema["items"], path_prefix)]),
        "object" => match schema.get("additionalProperties") {
            Some(entry) => json!({ &marker: generate_value(entry, &marker) }),
            None => {
                let fields = schema["properties"].as_object().into_iter().flatten();
                fields
                    .map(|(name, field)| {
                        (
                            name,
                            generate_value(field, &format!("{path_prefix}.{name}")),
                        )
                    })
                    .collect()
            }
        },
        "boolean" => true.into(),
        "integer" | "number" => {
            let get_bound = |keyword: &str| schema[keyword].as_f64().map(|bound| bound as i64);
            40.clamp(
                get_bound("minimum").unwrap_or(0),
                get_bound("maximum").unwrap_or(i64::MAX),
            )
            .into()
        }
        _ if schema["x-kubernetes-int-or-string"] == true => 1.into(),
        _ if schema["format"] == "date-time" => "2040-01-01T00:00:00Z".into(),
        _ => marker.into(),
    }
}

/// Returns `value` with only the required fields and the fields on `path`.
pub(super) fn prune_to_path(value: &Value, schema: &Value, path: &[PathSegment]) -> Value {
    let rest = path.get(1..).unwrap_or_default();
    match value {
        Value::Array(list) => list
            .iter()
            .map(|item| prune_to_path(item, &schema["items"], rest))
            .collect(),
        Value::Object(fields) => Value::from_iter(fields.iter().filter_map(|(name, field)| {
            let is_on_path = path.first() == Some(&PathSegment::Key(name.clone()));
            let is_retained = is_on_path
                || iter_items(&schema["required"]).any(|required_name| required_name == name);
            is_retained.then(|| {
                (
                    name,
                    prune_to_path(
                        field,
                        &schema["properties"][name],
                        if is_on_path { rest } else { &[] },
                    ),
                )
            })
        })),
        scalar => scalar.clone(),
    }
}

impl Leaf {
    /// Returns other values to try for this leaf. Null omits the field.
    pub(super) fn list_alternatives(&self) -> Vec<Value> {
        let other_values = match &self.value {
            _ if self.schema["enum"].is_array() => {
                iter_items(&self.schema["enum"]).cloned().collect()
            }
            _ if self.schema["format"] == "date-time" => vec![json!("2041-01-01T00:00:00Z")],
            Value::Bool(flag) => vec![json!(!flag)],
            Value::Number(number) => [2 * number.as_i64().unwrap() + 1, 0]
                .map(Value::from)
                .into(),
            Value::String(text) => vec![json!(format!("{text}0")), json!(format!("x{text}"))],
            _ => Vec::new(),
        };
        other_values
            .into_iter()
            .chain([Value::Null])
            .filter(|other| *other != self.value)
            .collect()
    }
}
