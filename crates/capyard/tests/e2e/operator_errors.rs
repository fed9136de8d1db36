//! Destructive edits, concurrent runs and lost keys, on a real API server. The provider has no
//! controller, so no instance is created.

use std::process::Stdio;
use std::time::Duration;

use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::third_party::{self, build_machine_deployment};
use crate::{CAPYARD, DEMO};

/// Starts the management cluster with the provisioned cluster `prod`, and returns its manifest.
fn provision_hosted_cluster(sandbox: &Sandbox) -> (Kubectl, String) {
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management
        .run("create secret generic boot --from-literal=value=data")
        .assert_success();
    let manifest = third_party::build_cluster("prod", json!({ "ready": true }), true);
    assert_applied(&run_up(sandbox, &manifest));
    wait_until("the control plane is initialized", || {
        management.get("cluster/prod")["status"]["initialization"]["controlPlaneInitialized"]
            == true
    });
    (management, manifest)
}

fn run_up(sandbox: &Sandbox, manifest: &str) -> CommandOutput {
    sandbox.write_file("next.yaml", manifest);
    sandbox.run("up -f next.yaml --prune --yes --timeout 0s")
}

#[track_caller]
fn assert_applied(result: &CommandOutput) {
    assert!(result.stderr.contains("Applied"), "{result}");
}

#[track_caller]
fn assert_fails_with(result: &CommandOutput, expected_message: &str) {
    assert!(
        result.status == 1 && result.stderr.contains(expected_message),
        "{result}"
    );
}

#[test]
fn refuses_rename_and_prune_but_finishes_full_deletion() {
    let sandbox = Sandbox::new(CAPYARD);
    let (management, manifest) = provision_hosted_cluster(&sandbox);
    for (kind, field) in [
        ("AcmeControlPlane", "controlPlaneRef"),
        ("AcmeCluster", "infrastructureRef"),
    ] {
        let renamed = ["name", r#"metadata":{"name"#]
            .iter()
            .fold(manifest.clone(), |text, key| {
                text.replace(
                    &format!(r#""{kind}","{key}":"prod""#),
                    &format!(r#""{kind}","{key}":"renamed""#),
                )
            });
        assert_eq!(renamed.matches("renamed").count(), 2, "{renamed}");
        assert_fails_with(&run_up(&sandbox, &renamed), "immutable-field");

        // A GitOps tool updates the Cluster, and prunes the old object even if that was refused.
        let patch = json!({ "spec": { field: { "name": "renamed" } } });
        assert_fails_with(&management.patch("cluster/prod", &patch), "immutable-field");
        assert_fails_with(
            &management.run(&format!("delete {kind} prod")),
            "is in use by the provisioned Cluster prod",
        );
    }
    assert_fails_with(
        &management.run("delete crd clusters.cluster.x-k8s.io"),
        "would delete Cluster default/prod",
    );
    assert_eq!(
        management.list_names("acmeclusters,acmecontrolplanes"),
        ["prod", "prod"]
    );

    // The manifest lists the Cluster last.
    management.run(&format!(
        "delete -f {}",
        sandbox.write_file("all.yaml", manifest).display()
    ));
    wait_until("every object is deleted", || {
        management
            .list_names("clusters,acmeclusters,acmecontrolplanes")
            .is_empty()
    });
}

#[test]
fn refuses_blocking_change_and_accepts_fix() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    let manifest = build_kubeadm_manifest();
    assert_applied(&run_up(&sandbox, &manifest));
    let file =
        "    files: [{path: /etc/license, contentFrom: {secret: {name: license, key: text}}}]\n";
    let broken = manifest.replacen(
        "    initConfiguration:",
        &format!("{file}    initConfiguration:"),
        1,
    );
    let get_generation = || {
        management.get("kubeadmcontrolplane/demo-control-plane")["metadata"]["generation"].take()
    };
    let initial_generation = get_generation();

    assert_fails_with(
        &run_up(&sandbox, &broken),
        "this change would block cluster demo",
    );
    assert_eq!(get_generation(), initial_generation);
    let plan = sandbox.run("plan -f next.yaml --format json");
    assert_eq!(
        (
            plan.status,
            &plan.parse_json()["blockers"][0]["causedByChange"]
        ),
        (1, &json!(true)),
        "{plan}"
    );

    management.apply(&broken).assert_success();
    assert_applied(&run_up(
        &sandbox,
        &broken.replace(
            "  name: demo\nspec:\n  clusterNetwork",
            "  name: demo\n  labels: {a: b}\nspec:\n  clusterNetwork",
        ),
    ));

    // The dry run does not simulate the owner, and must not garbage-collect the Secret.
    let owner = management
        .run("create configmap source -o json")
        .parse_json()["metadata"]["uid"]
        .take();
    let owners =
        json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "source", "uid": owner }]);
    let metadata = json!({ "name": "license", "ownerReferences": owners });
    management
        .apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "text": "a" } }))
        .assert_success();
    assert_eq!(
        sandbox.run("plan -f next.yaml --format json").parse_json()["blockers"],
        json!([])
    );
}

/// The demo cluster on the third-party provider, whose infrastructure is not ready.
fn build_kubeadm_manifest() -> String {
    DEMO.replace("kind: Local", "kind: Acme").replace(
        "infrastructure.cluster.x-k8s.io/v1alpha1",
        "infrastructure.cluster.x-k8s.io/v1",
    )
}

#[test]
fn reports_concurrent_up() {
    let sandbox = Sandbox::new(CAPYARD);
    let (management, manifest) = provision_hosted_cluster(&sandbox);
    let [first_manifest, second_manifest] = [1, 2]
        .map(|replicas| manifest.clone() + &build_machine_deployment("prod", "web", replicas));
    sandbox.write_file("first.yaml", first_manifest);
    let spawn_first = || {
        sandbox
            .build_command("up -f first.yaml --yes")
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let get_replicas = || {
        management
            .list("machinedeployments")
            .first()
            .map(|object| object["spec"]["replicas"].clone())
    };

    // The second run overwrites the first while that waits for its machines.
    let waiting_run = spawn_first();
    wait_until("the first run has applied", || {
        get_replicas() == Some(json!(1))
    });
    assert_applied(&run_up(&sandbox, &second_manifest));
    sandbox.run("pause prod").assert_success();
    assert_fails_with(
        &waiting_run.wait_with_output().unwrap().into(),
        "has changed or deleted MachineDeployment web",
    );

    // Another Lease holder writes while the first run, which has computed its plan, waits for the
    // Lease.
    let set_holder = |holder: Value| {
        management
            .patch(
                "lease/capyard-up",
                &json!({ "spec": { "holderIdentity": holder, "leaseDurationSeconds": 600 } }),
            )
            .assert_success()
    };
    set_holder("other".into());
    let mut queued_run = spawn_first();
    let mut lines =
        std::io::BufRead::lines(std::io::BufReader::new(queued_run.stderr.take().unwrap()))
            .map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Waiting for another `up`")));
    let third_path = sandbox.write_file("third.yaml", build_machine_deployment("prod", "web", 3));
    management
        .run(&format!(
            "apply --server-side --field-manager=capyard-up -f {}",
            third_path.display()
        ))
        .assert_success();
    set_holder(Value::Null);
    assert!(lines.any(|line| line.contains("since this plan was made, so nothing was applied")));
    assert_eq!(
        (queued_run.wait().unwrap().code(), get_replicas()),
        (Some(1), Some(json!(3)))
    );
}

#[test]
fn restores_deleted_keys_from_automatic_backup() {
    const KEY_SECRETS: &str = "demo-ca demo-etcd demo-proxy demo-sa";
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    third_party::install(&management);
    management.apply(build_kubeadm_manifest()).assert_success();
    wait_until("the keys are generated", || {
        management.list_names("secrets").len() == 4
    });
    management
        .run("annotate kubeadmcontrolplane demo-control-plane capyard.io/initialized=")
        .assert_success();
    let get_keys = || {
        let secrets = management.list(&format!("secrets {KEY_SECRETS}"));
        Vec::from_iter(
            secrets
                .iter()
                .map(|secret| json!([secret["data"], secret["metadata"]["ownerReferences"]])),
        )
    };
    let expected_keys = get_keys();
    sandbox
        .run("backup fleet.backup --no-encrypt")
        .assert_success();
    let complete_backup = std::fs::read(sandbox.get_path("fleet.backup")).unwrap();
    sandbox.run("plane back-up").assert_success();

    management
        .run(&format!("delete secret {KEY_SECRETS}"))
        .assert_success();
    management
        .run("delete machinedeployment demo-workers")
        .assert_success();
    for index in 0..4 {
        // File names have a resolution of one second.
        std::thread::sleep(Duration::from_secs(1));
        management
            .run(&format!("label cluster demo --overwrite index={index}"))
            .assert_success();
        sandbox.run("plane back-up").assert_success();
    }
    assert_fails_with(
        &sandbox.run("backup fleet.backup --no-encrypt"),
        "cluster demo has no Secret demo-ca",
    );
    assert_eq!(
        std::fs::read(sandbox.get_path("fleet.backup")).unwrap(),
        complete_backup
    );
    assert_fails_with(
        &sandbox.run("restore --only-missing --yes fleet.backup.incomplete"),
        "keys are still missing",
    );
    assert_eq!(
        sandbox.run("restore --only-missing").status,
        2,
        "it needs a terminal or --yes"
    );

    assert_eq!(
        sandbox.run("restore --only-missing --yes").assert_success(),
        "Restored 4 objects.\n"
    );
    assert_eq!(
        (
            get_keys(),
            management.list_names("machinedeployments").len()
        ),
        (expected_keys, 0)
    );
    assert!(
        sandbox
            .run("restore --only-missing --yes fleet.backup")
            .assert_success()
            .starts_with("Nothing to restore")
    );
}

#[test]
fn backup_preserves_file_with_other_passphrase() {
    let mut sandbox = Sandbox::new(CAPYARD);
    provision_hosted_cluster(&sandbox);
    let rename_notices = ["first", "first", "second"].map(|passphrase| {
        sandbox.variables.push((
            "CAPYARD_BACKUP_PASSPHRASE",
            format!("{passphrase} passphrase"),
        ));
        let result = sandbox.run("backup fleet.backup");
        assert_eq!(result.status, 0, "{result}");
        result
            .stderr
            .contains("Renamed fleet.backup to fleet.backup.")
    });
    assert_eq!(rename_notices, [false, false, true]);
}

mod long {
    use super::*;

    #[test]
    fn move_refuses_gitops_managed_cluster() {
        let mut sandbox = Sandbox::new(CAPYARD);
        let (management, _) = provision_hosted_cluster(&sandbox);
        management
        .run("annotate cluster prod argocd.argoproj.io/tracking-id=fleet:cluster.x-k8s.io/Cluster:default/prod")
        .assert_success();
        std::fs::copy(
            sandbox.get_path("plane.kubeconfig"),
            sandbox.get_path("source.kubeconfig"),
        )
        .unwrap();
        sandbox.variables.push((
            "CAPYARD_HOME",
            sandbox.get_path("home-destination").display().to_string(),
        ));
        let destination = sandbox.start_management_cluster();
        third_party::install(&destination);
        assert_fails_with(
            &sandbox.run("move --kubeconfig source.kubeconfig --to-plane --yes"),
            "would-return",
        );
        assert_eq!(destination.list_names("clusters"), [""; 0]);
    }
}
