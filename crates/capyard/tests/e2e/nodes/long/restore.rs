//! Restore after the management cluster is lost while its workload cluster keeps running.

use capyard_testkit::{CommandOutput, Sandbox, wait_until};

use crate::CAPYARD;

#[test]
fn restore_preserves_machines_and_allows_scaling() {
    let mut sandbox = Sandbox::with_nodes(CAPYARD);
    sandbox
        .variables
        .push(("CAPYARD_BACKUP_PASSPHRASE", "a long passphrase".into()));
    sandbox.run("up").assert_success();
    let (machines, cluster) = (
        sandbox.start_management_cluster().list_names("machines"),
        sandbox.connect_workload_cluster("demo"),
    );
    let node_uids = cluster.list_metadata_values("nodes", "uid");
    assert!(
        sandbox
            .run("backup fleet.backup")
            .assert_success()
            .contains("no workload data")
    );
    sandbox.run("plane stop").assert_success();
    std::fs::remove_dir_all(sandbox.get_path("home")).unwrap();

    let wrong_passphrase = CommandOutput::capture(
        sandbox
            .build_command("restore fleet.backup --yes")
            .env("CAPYARD_BACKUP_PASSPHRASE", "another"),
    );
    assert!(
        wrong_passphrase.status == 1
            && wrong_passphrase
                .stderr
                .contains("the passphrase does not decrypt the file"),
        "{wrong_passphrase}"
    );
    assert!(!sandbox.get_path("home").exists());
    let management = sandbox.start_management_cluster();
    assert!(
        sandbox
            .run_on_terminal("restore fleet.backup", "n\n")
            .assert_success()
            .contains("Nothing is resumed")
    );
    assert_eq!(management.get("cluster/demo")["spec"]["paused"], true);
    let prune = sandbox.run("local prune --yes");
    assert!(
        prune.status == 0 && prune.stderr.contains("Kept cluster demo"),
        "`local prune` must keep a restored cluster that has not resumed: {prune}"
    );

    assert_eq!(
        sandbox.run("restore fleet.backup --yes").assert_success(),
        "Cluster demo is resumed.\n"
    );
    let up = sandbox.run("up");
    assert!(
        up.status == 0 && up.stderr.starts_with("Nothing to change"),
        "{up}"
    );
    assert_eq!(
        (
            management.list_names("machines"),
            cluster.list_metadata_values("nodes", "uid")
        ),
        (machines, node_uids)
    );
    assert_eq!(
        sandbox.run("local list --format json").parse_json()["clusters"][0]["orphaned"],
        false
    );
    management
        .run("scale machinedeployment demo-workers --replicas=2")
        .assert_success();
    wait_until("a new worker has joined", || {
        cluster.count_ready("nodes") == 3
    });
    sandbox.run("down demo --yes").assert_success();
    wait_until("all dependent objects are garbage-collected", || {
        management.list_names("cluster-api,secrets").is_empty()
    });
}
