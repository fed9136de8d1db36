//! Compatibility with data that earlier releases stored. Fixtures are immutable, and each new
//! format adds one.

use std::path::Path;

use capyard_testkit::{CommandOutput, Kubectl, Sandbox};
use serde_json::{Value, json};

use crate::CAPYARD;

/// Returns each object's kind, name, finalizers, owner names, spec and data.
fn capture_objects(management: &Kubectl) -> Vec<Value> {
    let objects = management.list("cluster-api,secrets");
    let find_owner_name = |owner: &Value| {
        objects
            .iter()
            .find(|object| object["metadata"]["uid"] == owner["uid"])
            .map(|object| &object["metadata"]["name"])
    };
    let extract_fields = |object: &Value| {
        let owners = Vec::from_iter(
            object["metadata"]["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .map(find_owner_name),
        );
        json!([
            object["kind"],
            object["metadata"]["name"],
            object["metadata"]["finalizers"],
            owners,
            object["spec"],
            object["data"]
        ])
    };
    objects.iter().map(extract_fields).collect()
}

/// Both fixtures contain the demo cluster, which is paused.
#[test]
fn format_1_backup_matches_format_1_home() {
    let mut sandbox = Sandbox::new(CAPYARD);
    sandbox
        .variables
        .push(("CAPYARD_BACKUP_PASSPHRASE", "fixture".into()));
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released");
    let backup = std::fs::read(fixtures.join("format-1.backup")).unwrap();
    std::fs::create_dir(sandbox.get_path("home")).unwrap();
    CommandOutput::capture(
        sandbox
            .build_busybox_command("tar -xJf")
            .arg(fixtures.join("plane-1.tar.xz"))
            .arg("-C")
            .arg(sandbox.get_path("home")),
    )
    .assert_success();
    let stored = capture_objects(&sandbox.start_management_cluster());
    assert_eq!(
        stored
            .iter()
            .filter(|fields| fields[0] == "Machine")
            .count(),
        2
    );
    assert!(
        sandbox
            .run("kubeconfig demo")
            .assert_success()
            .contains("client-key-data")
    );
    let plan = sandbox.run("plan --format json").assert_success();
    assert!(
        !plan.contains("clusterConfiguration"),
        "the demo manifest changes the stored image tags: {plan}"
    );
    sandbox.write_file("mine.yaml", "a manifest");
    assert_eq!(sandbox.run("backup mine.yaml").status, 2);
    sandbox.run("plane stop").assert_success();

    sandbox.variables.push((
        "CAPYARD_HOME",
        sandbox.get_path("home-new").display().to_string(),
    ));
    sandbox.write_file("backup", &backup[..backup.len() - 1]);
    let truncated = sandbox.run("restore backup --yes");
    assert!(
        truncated.status == 1
            && truncated.stderr.contains("damaged")
            && !sandbox.get_path("home-new").exists(),
        "{truncated}"
    );

    sandbox.write_file("backup", backup);
    let management = sandbox.start_management_cluster();
    management
        .run("create secret generic demo-ca --from-literal=tls.crt=another")
        .assert_success();
    let conflict = sandbox.run("restore backup --yes");
    assert!(
        conflict
            .stderr
            .contains("already has Secret default/demo-ca")
            && management.list_names("cluster-api").is_empty(),
        "{conflict}"
    );
    management.run("delete secret demo-ca").assert_success();

    let restored = sandbox.run("restore backup --yes");
    assert!(
        restored.status == 1 && restored.stdout.contains("Cluster demo is unreachable"),
        "{restored}"
    );
    assert_eq!(capture_objects(&management), stored);
}

mod long {
    use capyard_kube_client::StorageMigration;
    use capyard_testkit::wait_until;

    use super::*;

    const V1ALPHA3_OBJECTS: &str = "
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlane
metadata: {name: lab}
spec:
  version: v1.34.3
  infrastructureTemplate: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: HCloudMachineTemplate, name: lab}
  controlPlaneConfig: {controlplane: {generateType: controlplane, talosVersion: v1.12}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha3
kind: TalosControlPlaneTemplate
metadata: {name: lab}
spec: {template: {spec: {controlPlaneConfig: {controlplane: {generateType: controlplane, talosVersion: v1.12}}}}}
";

    #[test]
    fn restart_migrates_talos_objects_stored_as_v1alpha3() {
        let sandbox = Sandbox::new(CAPYARD);
        let management = sandbox.start_management_cluster();
        let crds = ["taloscontrolplanes", "taloscontrolplanetemplates"]
            .map(|plural| format!("crd/{plural}.controlplane.cluster.x-k8s.io"));
        for crd in &crds {
            let mut versions = management.get(crd)["spec"]["versions"].take();
            for version in versions.as_array_mut().unwrap() {
                version["storage"] = (version["name"] == "v1alpha3").into();
            }
            let patch = sandbox.write_file(
                "patch.json",
                json!({ "spec": { "versions": versions } }).to_string(),
            );
            management
                .run(&format!(
                    "patch {crd} --type merge --patch-file {}",
                    patch.display()
                ))
                .assert_success();
        }
        std::thread::sleep(StorageMigration::PROPAGATION_DELAY);
        let manifest = sandbox.write_file("old.yaml", V1ALPHA3_OBJECTS);
        let apply_command = format!("apply --server-side -f {}", manifest.display());
        management.run(&apply_command).assert_success();
        sandbox.run("plane stop").assert_success();

        let management = sandbox.start_management_cluster();
        wait_until("only v1beta1 is stored", || {
            crds.iter()
                .all(|crd| management.get(crd)["status"]["storedVersions"] == json!(["v1beta1"]))
        });
        management.run(&apply_command).assert_success();
        let control_plane =
            management.get("taloscontrolplanes.v1beta1.controlplane.cluster.x-k8s.io/lab");
        assert_eq!(control_plane["metadata"]["generation"], 1);
        assert_eq!(
            control_plane["spec"]["machineTemplate"]["spec"]["infrastructureRef"],
            json!({ "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "HCloudMachineTemplate", "name": "lab" })
        );
    }
}
