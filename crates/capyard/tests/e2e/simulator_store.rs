//! Differential test of the simulator's store against a real API server: the same calls must
//! produce the same objects.

use std::sync::Arc;

use capyard_api::{Kind, MachineSet, Resource};
use capyard_kube_client::{ApiError, ApplyOptions, KubeClient, ListParams, ObjectRef};
use capyard_kubeadm::simulation::KubeadmBootstrapSimulator;
use capyard_runtime::Registry;
use capyard_simulation::{SimulationState, Simulator, Store};
use capyard_testkit::{Sandbox, wait_until};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::CAPYARD;

/// A kind with maps, sets, keyed lists, atomic fields, defaults and a status. No controller
/// modifies it while it is paused.
const KIND: Kind = MachineSet::KIND;
const NAMES: [&str; 2] = ["one", "two"];

#[derive(Debug)]
enum Call {
    Create(Value),
    Apply(&'static str, Value),
    Merge {
        subresource: &'static str,
        patch: Value,
        is_stale: bool,
    },
    Delete,
}

fn choose_subset<'a>(rng: &mut Rng, candidates: &[&'a str]) -> Vec<&'a str> {
    candidates.iter().copied().filter(|_| rng.bool()).collect()
}

fn generate_object(name: &str, rng: &mut Rng) -> Value {
    let labels: Map<_, _> = choose_subset(rng, &["a", "b"])
        .into_iter()
        .map(|key| (key.into(), rng.u8(..2).to_string().into()))
        .collect();
    let gates = Value::from_iter(
        choose_subset(rng, &["A", "B"])
            .into_iter()
            .map(|name| json!({ "conditionType": name })),
    );
    let mut object = json!({
        "apiVersion": KIND.api_version(), "kind": KIND.name,
        "metadata": { "namespace": "default", "name": name, "annotations": { "cluster.x-k8s.io/paused": "" } },
        "spec": {
            "clusterName": "c", "replicas": rng.u8(..2), "selector": { "matchLabels": { "pool": "p" } },
            "template": { "metadata": { "labels": { "pool": "p" } }, "spec": {
                "clusterName": "c", "bootstrap": { "dataSecretName": "d" },
                "infrastructureRef": { "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "ATemplate", "name": "t" },
            } },
        },
    });
    let optional = [
        ("/metadata", "labels", labels.into()),
        (
            "/metadata",
            "finalizers",
            json!(choose_subset(rng, &["a.io/a", "b.io/b"])),
        ),
        ("/spec/template/spec", "readinessGates", gates),
    ];
    for (pointer, name, value) in optional
        .into_iter()
        .filter(|(.., value)| *value != json!([]) && *value != json!({}))
    {
        object.pointer_mut(pointer).unwrap()[name] = value;
    }
    object
}

impl Call {
    fn generate(name: &str, rng: &mut Rng) -> Self {
        let mut merge = |subresource, patch| Self::Merge {
            subresource,
            patch,
            is_stale: rng.u8(..5) == 0,
        };
        let merges = [
            merge(
                "",
                json!({ "metadata": { "labels": { "a": "merged", "b": null } }, "status": { "replicas": 9 } }),
            ),
            merge("", json!({ "metadata": { "finalizers": null } })),
            merge(
                "/status",
                json!({ "spec": { "replicas": 9 }, "status": { "replicas": 3 } }),
            ),
        ];
        let others = [
            Self::Create(generate_object(name, rng)),
            Self::Apply("first", generate_object(name, rng)),
            Self::Apply("first", generate_object(name, rng)),
            Self::Apply("second", generate_object(name, rng)),
            Self::Delete,
        ];
        rng.choice(Vec::from_iter(merges.into_iter().chain(others)))
            .unwrap()
    }

    async fn execute(&self, api: &KubeClient, target: &ObjectRef) -> Result<(), ApiError> {
        match self {
            Self::Create(object) => api.create(target, object).await.map(drop),
            Self::Apply(manager, object) => api
                .apply(
                    target,
                    object,
                    ApplyOptions {
                        field_manager: manager,
                        ..ApplyOptions::default()
                    },
                )
                .await
                .map(drop),
            Self::Merge {
                subresource,
                patch,
                is_stale,
            } => {
                let mut patch = patch.clone();
                if *is_stale {
                    patch["metadata"]["resourceVersion"] = "1".into();
                }
                api.merge_patch(target, subresource, &patch).await.map(drop)
            }
            Self::Delete => api.delete(target, "").await.map(drop),
        }
    }
}

/// Returns the fields that a controller can observe. Sets and keyed lists are sorted, because their
/// order is insignificant.
async fn observe_object(api: &KubeClient, target: &ObjectRef) -> Option<Value> {
    let object = api.get(target).await.unwrap()?;
    let sort_items = |list: &Value| {
        let mut items = Vec::from_iter(list.as_array().into_iter().flatten().map(Value::to_string));
        items.sort();
        items
    };
    let (meta, spec) = (&object["metadata"], &object["spec"]);
    Some(json!({
        "labels": meta["labels"], "finalizers": sort_items(&meta["finalizers"]), "isDeleting": meta["deletionTimestamp"].is_string(),
        "replicas": [spec["replicas"], object["status"]["replicas"]], "deletion": spec["deletion"],
        "gates": sort_items(&spec["template"]["spec"]["readinessGates"]),
    }))
}

fn start_simulator(sandbox: &Sandbox) -> Simulator {
    let mut registry = Registry::default();
    capyard_core_controllers::register(&mut registry);
    let world = SimulationState::new(
        Store::with_crds(registry.scheme.into()),
        Arc::new(KubeadmBootstrapSimulator),
        Default::default(),
    );
    sandbox.block_on(async { Simulator::new(world, |_, _| ()) })
}

#[test]
fn store_matches_real_api_server() {
    let sandbox = Sandbox::new(CAPYARD);
    let (simulator, mut rng) = (start_simulator(&sandbox), Rng::with_seed(1));
    let (real, simulated) = (
        sandbox.connect_management_cluster(),
        simulator.create_client(),
    );
    let mut history = Vec::new();
    for _ in 0..400 {
        let target = ObjectRef::new(KIND, "default", rng.choice(NAMES).unwrap());
        let call = Call::generate(&target.name, &mut rng);
        let [real, simulated] = [&real, &simulated].map(|api| {
            sandbox.block_on(async {
                (
                    call.execute(api, &target)
                        .await
                        .map_err(|error| error.code()),
                    observe_object(api, &target).await,
                )
            })
        });
        history.push(format!("{} {call:?}", target.name));
        assert_eq!(
            real,
            simulated,
            "after:\n{}",
            history[history.len().saturating_sub(12)..].join("\n")
        );
    }

    let config_maps = ListParams {
        namespace: "default".into(),
        ..ListParams::all(capyard_api::builtin::ConfigMap::KIND)
    };
    let list_remaining = |api: &KubeClient| {
        simulator.with_state(|world| world.management.collect_garbage());
        let items = sandbox.block_on(api.list(&config_maps)).unwrap().items;
        Vec::from_iter(
            items
                .iter()
                .map(|item| item["metadata"]["name"].as_str().unwrap().to_owned()),
        )
    };
    for api in [&real, &simulated] {
        let create = |name: &str, owners: &[&Value]| {
            let metadata =
                json!({ "namespace": "default", "name": name, "ownerReferences": owners });
            let object = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
            let created = sandbox
                .block_on(api.create(
                    &ObjectRef::new(config_maps.kind.clone(), "default", name),
                    &object,
                ))
                .unwrap();
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": created["metadata"]["uid"] })
        };
        let (deleted_owner, retained_owner) = (create("deleted", &[]), create("retained", &[]));
        create("grandchild", &[&create("child", &[&deleted_owner])]);
        create("shared", &[&deleted_owner, &retained_owner]);
        sandbox
            .block_on(api.delete(
                &ObjectRef::new(config_maps.kind.clone(), "default", "deleted"),
                "",
            ))
            .unwrap();
        wait_until("objects without a live owner are garbage-collected", || {
            list_remaining(api) == ["retained", "shared"]
        });
    }
}
