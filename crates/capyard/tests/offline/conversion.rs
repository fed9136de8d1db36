//! Round-trip conversion between the API versions of each kind, on objects generated from its
//! schemas.

use std::cell::Cell;

use capyard_api::crd::CrdDefinition;
use capyard_api::names::annotation::CONVERSION_DATA;
use capyard_manifest::codes::{UNKNOWN_FIELD, WRONG_TYPE};
use capyard_manifest::{Document, Scheme};
use capyard_runtime::Registry;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Map, Value, json};

const CASES_PER_KIND: u32 = 60;
/// Fails the property tests if the scheme has lost its kinds, so that they cannot pass vacuously.
const MIN_CASE_COUNT: u32 = 10 * CASES_PER_KIND;

fn build_scheme() -> Scheme {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    capyard_kubeadm::register(&mut registry);
    let others = capyard_talos::api::list_definitions()
        .into_iter()
        .chain(capyard_metal3::api::list_crd_definitions());
    registry
        .scheme
        .add_kinds(others.filter(|definition| definition.conversion_table().is_some()));
    registry.scheme
}

/// Generates values that satisfy `schema`. If `is_old_version`, they are in the normalised form that a
/// round trip returns.
fn generate_values(schema: &Value, is_old_version: bool) -> BoxedStrategy<Value> {
    let description = schema["description"].as_str().unwrap_or_default();
    let one_of = |choices: Value| prop::sample::select(choices.as_array().unwrap().clone()).boxed();
    let get_minimum = |keyword: &str| {
        schema[keyword]
            .as_u64()
            .unwrap_or(0)
            .max(is_old_version.into())
    };
    match schema["type"].as_str().unwrap_or_default() {
        _ if schema["enum"].is_array() => one_of(schema["enum"].clone()),
        _ if schema["format"] == "date-time" => Just(json!("2030-01-01T00:00:00Z")).boxed(),
        _ if description.contains("as a duration") => one_of(json!(["0s", "59s", "1m30s", "26h0m1s"])),
        "object" if schema["properties"]["fieldPath"]["description"] == "Ignored." => {
            Just(if description.contains("Node") {
                json!({ "apiVersion": "v1", "kind": "Node", "name": "a" })
            } else {
                json!({ "apiVersion": "example.com/v7", "kind": "Thing", "name": "a", "namespace": "team" })
            })
            .boxed()
        }
        "object" if schema["properties"].is_object() => generate_objects(schema, is_old_version),
        "object" if schema["additionalProperties"].is_object() => {
            let map =
                prop::collection::btree_map("[a-c]", generate_values(&schema["additionalProperties"], is_old_version), 1..3);
            map.prop_map(Value::from_iter).boxed()
        }
        "array" => {
            prop::collection::vec(generate_values(&schema["items"], is_old_version), get_minimum("minItems") as usize..3)
                .prop_map(Value::from)
                .boxed()
        }
        "boolean" => any::<bool>().prop_map(Value::from).boxed(),
        "integer" => (get_minimum("minimum")..100_000).prop_map(Value::from).boxed(),
        "number" => Just(json!(1.5)).boxed(),
        "string" => "[a-c]".prop_map(Value::from).boxed(),
        _ if is_old_version => one_of(json!(["1", "25%"])),
        _ => one_of(json!([1, "25%"])),
    }
}

fn generate_objects(schema: &Value, is_old_version: bool) -> BoxedStrategy<Value> {
    let is_required = |name: &String| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)))
    };
    let is_kept = |field: &Value| {
        let description = field["description"].as_str().unwrap_or_default();
        !description.starts_with("Ignored") && !description.ends_with("which replaces this field.")
    };
    let fields = schema["properties"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, field)| is_kept(field))
        .map(|(name, field)| {
            let is_present = if is_required(name) {
                Just(true).boxed()
            } else {
                prop::bool::weighted(0.7).boxed()
            };
            (
                Just(name.clone()),
                generate_values(field, is_old_version),
                is_present,
            )
        });
    let build_object = |mut fields: Vec<(String, Value, bool)>| {
        // Most object schemas require at least one property.
        fields[0].2 |= fields.iter().all(|field| !field.2);
        fields
            .into_iter()
            .filter(|field| field.2)
            .map(|(name, value, _)| (name, value))
            .collect::<Map<_, _>>()
            .into()
    };
    fields.collect::<Vec<_>>().prop_map(build_object).boxed()
}

/// Runs `test` on generated objects of each kind, in the older version if `is_old_version` and otherwise
/// in the storage version. Its last argument is the other `apiVersion`.
fn run_for_generated_objects(is_old_version: bool, test: impl Fn(&CrdDefinition, Value, &str)) {
    let config = ProptestConfig {
        cases: CASES_PER_KIND,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    };
    let case_count = Cell::new(0);
    for definition in build_scheme().definitions() {
        let versions: Vec<_> = definition.versions().collect();
        let [source_version, target_version] = [is_old_version, !is_old_version]
            .map(|is_old_version| versions[usize::from(is_old_version)]);
        let strategy = generate_values(
            definition.get_version_schema(source_version).unwrap(),
            is_old_version,
        );
        let outcome = TestRunner::new(config.clone()).run(&strategy, |mut object| {
            object["apiVersion"] = format!("{}/{source_version}", definition.kind.group).into();
            object["kind"] = definition.kind.name.clone().into();
            object["metadata"] = json!({ "name": "a", "namespace": "team" });
            test(
                definition,
                object,
                &format!("{}/{target_version}", definition.kind.group),
            );
            case_count.set(case_count.get() + 1);
            Ok(())
        });
        assert!(outcome.is_ok(), "{}", definition.kind);
    }
    let case_count = case_count.get();
    assert!(
        case_count >= MIN_CASE_COUNT,
        "{case_count} cases reached their assertions; expected at least {MIN_CASE_COUNT}"
    );
}

fn convert_to_older_version(
    definition: &CrdDefinition,
    stored_object: &Value,
    api_version: &str,
) -> Value {
    definition.convert_to_version(stored_object.clone(), api_version, &|_, _| {
        Some("v7".into())
    })
}

#[test]
fn stored_object_survives_round_trip() {
    run_for_generated_objects(false, |definition, stored, older| {
        let old = convert_to_older_version(definition, &stored, older);
        assert_eq!(
            json_patch::diff(&stored, &definition.convert_to_storage_version(old).0).to_string(),
            "[]"
        );
    });
}

/// The API server would prune a field that the older schema lacks.
#[test]
fn converted_object_satisfies_older_schema() {
    let scheme = build_scheme();
    run_for_generated_objects(false, |definition, stored, older| {
        let old = convert_to_older_version(definition, &stored, older);
        let findings =
            scheme.validate_schema(&scheme.load_object(Document::from_value(old), None).0);
        assert_eq!(
            findings
                .iter()
                .find(|finding| [UNKNOWN_FIELD, WRONG_TYPE].contains(&finding.code)),
            None
        );
    });
}

#[test]
fn older_object_survives_round_trip_except_derived_fields() {
    run_for_generated_objects(true, |definition, old, _| {
        let stored_object = definition.convert_to_storage_version(old.clone()).0;
        let round_trip_object = convert_to_older_version(
            definition,
            &stored_object,
            old["apiVersion"].as_str().unwrap(),
        );
        let mut changes = json_patch::diff(&old, &round_trip_object).0;
        // These fields are derived during conversion, and are not stored.
        let is_derived = |path: &str| {
            path.contains("/controlPlaneEndpoint")
                || path.ends_with("/layout")
                || path == "/metadata/annotations"
                || path == "/status/powerState" && old.pointer(path).is_none()
                || path == "/status/ready" && definition.is_scalable()
        };
        let is_copied = |path: &str| {
            path == "/status/initialization"
                && old["status"]["initialized"].is_boolean()
                && old["status"]["initialization"].is_null()
        };
        // Zero is below this field's minimum, so it means the default.
        let is_unset = |path: &str| {
            path.ends_with("/strategy/timeout") && old.pointer(path) == Some(&json!("0s"))
        };
        changes.retain(|change| {
            let path = change.path().as_str();
            !is_derived(path) && !is_copied(path) && !is_unset(path)
        });
        assert_eq!(changes, []);
    });
}

#[test]
fn older_version_edit_overrides_conversion_data() {
    let scheme = build_scheme();
    let definition = scheme
        .find_definition("bootstrap.cluster.x-k8s.io", "KubeadmConfig")
        .unwrap();
    let spec = |arguments: Value| json!({ "initConfiguration": { "timeouts": { "discoverySeconds": 9 }, "nodeRegistration": { "kubeletExtraArgs": arguments } } });
    let duplicate_arguments = json!([{ "name": "v", "value": "1" }, { "name": "v", "value": "2" }]);
    let stored_object = json!({ "apiVersion": definition.kind.api_version(), "metadata": { "name": "a" }, "spec": spec(duplicate_arguments) });
    let mut old = convert_to_older_version(
        definition,
        &stored_object,
        "bootstrap.cluster.x-k8s.io/v1beta1",
    );
    assert!(old["metadata"]["annotations"][CONVERSION_DATA].is_string());
    old["spec"]["initConfiguration"]["nodeRegistration"]["kubeletExtraArgs"]["v"] = "3".into();
    assert_eq!(
        definition.convert_to_storage_version(old.clone()).0["spec"],
        spec(json!([{ "name": "v", "value": "3" }]))
    );
}

#[test]
fn inverts_no_cloud_provider_flag() {
    let scheme = build_scheme();
    let definition = scheme
        .find_definition("infrastructure.cluster.x-k8s.io", "Metal3Cluster")
        .unwrap();
    let old = json!({ "apiVersion": "infrastructure.cluster.x-k8s.io/v1beta1", "spec": { "noCloudProvider": false } });
    assert_eq!(
        definition.convert_to_storage_version(old.clone()).0["spec"],
        json!({ "cloudProviderEnabled": true })
    );
}
