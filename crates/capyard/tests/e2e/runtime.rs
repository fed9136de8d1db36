//! Guarantees of the controller runtime, tested with a purpose-built controller on a real API
//! server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use capyard_api::builtin::{ConfigMap, Secret, Service};
use capyard_api::crd::CrdDefinition;
use capyard_api::{Conditions, ObjectMeta, Resource, model, resource};
use capyard_kube_client::ObjectRef;
use capyard_runtime::{
    Access, Controller, Manager, ReconcileContext, ReconcileError, Registry, SystemEnvironment,
};
use capyard_testkit::{CommandOutput, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use crate::CAPYARD;

/// A test resource whose controller copies the ConfigMap named by `spec.source`.
#[model]
pub(crate) struct Copier {
    pub metadata: ObjectMeta,
    pub spec: CopierSpec,
    pub status: CopierStatus,
}

#[model]
pub(crate) struct CopierSpec {
    pub source: String,
}

#[model]
pub(crate) struct CopierStatus {
    pub conditions: Conditions,
    pub observed_generation: i64,
}

resource!(Copier, "test.capyard.io", "v1", "copiers", reconciled);

struct CopierReconciler {
    reconcile_count: Arc<AtomicUsize>,
}

impl Controller for CopierReconciler {
    type Object = Copier;
    type Output = ();

    fn declare_access(&self) -> Access {
        Access::default().manage::<ConfigMap>().read::<Secret>()
    }

    fn reconcile(&self, copier: &Copier, cx: &mut ReconcileContext) -> Result<(), ReconcileError> {
        self.reconcile_count.fetch_add(1, Ordering::SeqCst);
        let source = cx.get_required::<ConfigMap>(copier.namespace(), &copier.spec.source)?;
        let metadata = ObjectMeta::new(copier.namespace(), &format!("copy-{}", copier.name()));
        match copier.name() {
            "undeclared-read" => drop(cx.get::<Service>(copier.namespace(), "anything")?),
            "cross-namespace" => drop(cx.get::<Secret>("kube-system", "anything")?),
            _ => {}
        }
        cx.apply(
            "test",
            &ConfigMap {
                metadata,
                data: source.data.clone(),
            },
        );
        assert_ne!(copier.name(), "panicker", "a bug");
        Ok(())
    }
}

fn build_copier(name: &str) -> Value {
    let kind = Copier::KIND;
    json!({ "apiVersion": kind.api_version(), "kind": kind.name, "metadata": { "name": name }, "spec": { "source": "original" } })
}

#[test]
fn requeues_on_dependency_change_and_isolates_failures() {
    let sandbox = Sandbox::new(CAPYARD);
    let (management, reconcile_count, mut registry) = (
        sandbox.start_management_cluster(),
        Arc::new(AtomicUsize::new(0)),
        Registry::default(),
    );
    management
        .apply(CrdDefinition::for_resource::<Copier>().to_crd(&json!(null)))
        .assert_success();
    management.wait_for_crds();
    for name in ["good", "panicker", "undeclared-read", "cross-namespace"] {
        management.apply(build_copier(name)).assert_success();
    }
    registry.add_controller(
        "test",
        CopierReconciler {
            reconcile_count: reconcile_count.clone(),
        },
    );
    sandbox.runtime().spawn(Manager::run(
        sandbox.connect_management_cluster(),
        registry,
        SystemEnvironment,
    ));

    let get_blocked_condition =
        |name: &str| management.get_condition(&format!("copier/{name}"), "Blocked");
    let message = wait_for("the missing source is reported", || {
        get_blocked_condition("good")["message"]
            .as_str()
            .map(String::from)
    });
    assert!(
        message.starts_with("ConfigMap original does not exist"),
        "{message}"
    );
    wait_until("an Event reports the missing source", || {
        management
            .run("get events")
            .stdout
            .contains("ConfigMap original does not exist")
    });

    management
        .run("create configmap original --from-literal=word=one")
        .assert_success();
    wait_until("the blocker is cleared", || {
        get_blocked_condition("good").is_null()
    });
    wait_until("the panic is reported", || {
        get_blocked_condition("panicker")["reason"] == "InternalError"
    });
    wait_until("the undeclared read is reported", || {
        get_blocked_condition("undeclared-read")["reason"] == "UndeclaredAccess"
    });
    wait_until("another namespace's Secret is refused", || {
        get_blocked_condition("cross-namespace")["reason"] == "ReferenceNamespace"
    });

    management
        .patch("configmap/original", &json!({ "data": { "word": "two" } }))
        .assert_success();
    wait_until("the copy is updated", || {
        management.get("configmap/copy-good")["data"]["word"] == "two"
    });
    assert_eq!(
        management.list_names("configmaps"),
        ["copy-good", "original"],
        "effects of a failed reconcile must not be applied"
    );

    management
        .run("delete copier panicker undeclared-read cross-namespace")
        .assert_success();
    wait_until("unrelated changes trigger no reconcile", || {
        let before = reconcile_count.load(Ordering::SeqCst);
        management
            .run("create configmap unrelated")
            .assert_success();
        management
            .run("delete configmap unrelated")
            .assert_success();
        reconcile_count.load(Ordering::SeqCst) == before
    });
}

/// The manager runs in the test's process, so its cache outlives the restore.
#[test]
fn cache_recovers_after_etcd_is_restored_from_snapshot() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    management
        .apply(CrdDefinition::for_resource::<Copier>().to_crd(&json!(null)))
        .assert_success();
    management.wait_for_crds();
    management.apply(build_copier("test")).assert_success();
    management
        .run("create configmap original --from-literal=word=snapshot")
        .assert_success();
    let (data_directory, snapshot_directory) = (
        sandbox.get_path("home/plane/etcd"),
        sandbox.get_path("snapshot"),
    );
    sandbox.run("plane stop").assert_success();
    CommandOutput::capture(
        sandbox
            .build_busybox_command("cp -a")
            .arg(&data_directory)
            .arg(&snapshot_directory),
    )
    .assert_success();

    let mut registry = Registry::default();
    registry.add_controller(
        "test",
        CopierReconciler {
            reconcile_count: Arc::default(),
        },
    );
    sandbox.runtime().spawn(Manager::run(
        sandbox.connect_management_cluster(),
        registry,
        SystemEnvironment,
    ));
    let wait_for_copy = |expected: &str| {
        let get_word = || {
            management
                .run("get configmap copy-test -o jsonpath={.data.word}")
                .stdout
        };
        wait_until(&format!("the copy has the word {expected}"), || {
            get_word() == expected
        });
    };
    // Raises the resource version far above what the restored API server reaches during this test.
    let (api, original) = (
        sandbox.connect_management_cluster(),
        ObjectRef::new(ConfigMap::KIND, "default", "original"),
    );
    for index in 0..=500 {
        sandbox
            .block_on(api.merge_patch(
                &original,
                "",
                &json!({ "data": { "word": format!("v{index}") } }),
            ))
            .unwrap();
    }
    wait_for_copy("v500");

    sandbox.run("plane stop").assert_success();
    std::fs::remove_dir_all(&data_directory).unwrap();
    std::fs::rename(snapshot_directory, data_directory).unwrap();
    sandbox.run("plane start").assert_success();
    wait_for_copy("snapshot");
    management
        .patch(
            "configmap/original",
            &json!({ "data": { "word": "restored" } }),
        )
        .assert_success();
    wait_for_copy("restored");
}
