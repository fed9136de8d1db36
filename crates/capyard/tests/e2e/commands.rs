//! Error output of the commands. No Machine is created.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use capyard_testkit::{Sandbox, wait_until};
use insta::assert_snapshot;
use nix::sys::signal::{SIGINT, kill};
use nix::unistd::Pid;

use crate::{CAPYARD, DEMO, mask_volatile_values};

/// A Cluster with no control plane and externally managed infrastructure. It never becomes ready.
const NEVER_READY_CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: idle, namespace: team}
spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: LocalCluster, name: idle}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LocalCluster
metadata: {name: idle, namespace: team, annotations: {cluster.x-k8s.io/managed-by: nobody}}
";

#[test]
fn commands_print_fix_without_management_cluster() {
    let sandbox = Sandbox::new(CAPYARD);
    sandbox.write_file(
        "typo.yaml",
        DEMO.replace("  replicas: 1\n  version", "  replica: 1\n  version"),
    );
    let commands = [
        "status",
        "kubeconfig demo",
        "down demo",
        "down --all",
        "plane status",
        "up -f absent.yaml",
        "up -f typo.yaml",
    ];
    assert_snapshot!(
        commands
            .map(|arguments| format!("$ capyard {arguments}\n{}", sandbox.run(arguments)))
            .join("\n")
    );
    assert!(!sandbox.get_path("home").exists());
}

#[test]
fn up_survives_rejection_timeout_and_interrupt() {
    let sandbox = Sandbox::new(CAPYARD);
    let management = sandbox.start_management_cluster();
    sandbox.write_file("idle.yaml", NEVER_READY_CLUSTER);
    sandbox.write_file("bad.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {no key: hunter2}\n---\napiVersion: v1\nkind: Service\nmetadata:\n  name: Not_A_Name\nspec: {clusterIP: None}\n");
    let refused = sandbox.run("up -f idle.yaml bad.yaml");
    assert_eq!(refused.status, 1);
    assert!(
        refused.stderr.contains("bad.yaml:9:9")
            && refused.stderr.contains("2 errors, so nothing was applied"),
        "{refused}"
    );
    assert!(!refused.stderr.contains("hunter2"), "{refused}");
    assert!(
        management.list("clusters -A").is_empty()
            && !management.list_names("namespaces").contains(&"team".into())
    );

    let timed_out = sandbox.run("up -f idle.yaml --timeout 2s");
    assert_eq!(timed_out.status, 1);
    assert!(
        timed_out
            .stderr
            .contains("timed out after 2s\n  - LocalCluster idle: The annotation"),
        "{timed_out}"
    );

    let mut up = sandbox
        .build_command("up -f idle.yaml")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(up.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "Nothing to change in 2 objects");
    assert!(lines.next().unwrap().contains("Cluster idle"));
    kill(Pid::from_raw(up.id().try_into().unwrap()), SIGINT).unwrap();
    assert!(lines.any(|line| line.contains("no data was lost")));
    assert_eq!(up.wait().unwrap().code(), Some(1));

    assert_eq!(
        sandbox.run("down idle").status,
        2,
        "`down` must require confirmation"
    );
    assert_eq!(
        sandbox.run("status idle --format json").parse_json()["ready"],
        false
    );
    sandbox.run("down team/idle --yes").assert_success();
    assert!(management.list("clusters -A").is_empty());
}

#[test]
fn blocker_aborts_up_and_leads_status() {
    let sandbox = Sandbox::new(CAPYARD);
    sandbox.write_file("cluster.yaml", DEMO.split("---").next().unwrap());
    let management = sandbox.start_management_cluster();
    management
        .run(&format!(
            "apply -f {}",
            sandbox.get_path("cluster.yaml").display()
        ))
        .assert_success();
    wait_until("the cluster is blocked", || {
        sandbox.run("status demo").status == 1
    });
    assert_snapshot!(mask_volatile_values(
        &sandbox.run("status demo").to_string()
    ));

    sandbox.write_file(
        "label.yaml",
        DEMO.split("---").nth(5).unwrap().replace(
            "metadata:",
            "metadata:\n  labels: {cluster.x-k8s.io/cluster-name: demo}",
        ),
    );
    let up = sandbox.run("up -f label.yaml");
    assert!(
        up.status == 1
            && up.stderr.contains("LocalCluster demo does not exist")
            && up.stderr.contains("requires manual action"),
        "{up}"
    );
}
