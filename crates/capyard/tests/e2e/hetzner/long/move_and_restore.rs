//! `move` and `restore`: the management cluster changes and the servers are preserved.

use capyard_backup::BackupStore;
use capyard_backup::archive::{self, Encryption, Key};
use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::{CommandOutput, Kubectl, Sandbox, WebhookService, wait_for, wait_until};
use serde_json::json;

use crate::CAPYARD;
use crate::hetzner::EXAMPLE;

fn start_cluster() -> (FakeHetzner, Sandbox) {
    let mut sandbox = Sandbox::new(CAPYARD);
    let hetzner = FakeHetzner::in_sandbox(&mut sandbox);
    sandbox.write_file("cluster.yaml", EXAMPLE);
    sandbox.run("up -f cluster.yaml").assert_success();
    (hetzner, sandbox)
}

fn scale_workers(management: &Kubectl, workload: &Kubectl, workers: usize) {
    let control_plane_count = workload
        .list_names("nodes -l node-role.kubernetes.io/control-plane")
        .len();
    management
        .run(&format!(
            "scale machinedeployment --all --replicas={workers}"
        ))
        .assert_success();
    wait_until("each worker has joined", || {
        management.count_ready("machines") == control_plane_count + workers
    });
}

#[test]
fn moves_to_self_hosted_upgrades_and_moves_back() {
    let (hetzner, sandbox) = start_cluster();
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("my-cluster"),
    );
    let (kubeconfig_flag, move_command) = (
        "--kubeconfig my-cluster.kubeconfig",
        "move --to-kubeconfig my-cluster.kubeconfig --yes",
    );
    let capture_state = |kubectl: &Kubectl| {
        (
            kubectl.list_names("machines"),
            kubectl.get("secret/my-cluster-ca")["data"].take(),
            hetzner.lock_project().list_resources(),
        )
    };
    let before = capture_state(&management);
    let refused = sandbox.run(move_command);
    assert!(
        refused.status == 1 && refused.stderr.contains("does not serve"),
        "{refused}"
    );

    // No pod backs the webhook, so the copy fails and the source cluster resumes.
    sandbox
        .run(&format!("install {kubeconfig_flag} --timeout 0s"))
        .assert_success();
    let failed = sandbox.run(move_command);
    assert!(
        failed.status == 1 && failed.stderr.contains("The source still manages"),
        "{failed}"
    );
    assert!(
        !management
            .get("cluster-api,secrets")
            .to_string()
            .contains("capyard.io/held")
    );

    let address =
        cluster.get("service/capyard-webhook -n capyard-system")["spec"]["clusterIP"].take();
    CommandOutput::capture(&mut sandbox.build_busybox_command(&format!(
        "ip address add {}/32 dev lo",
        address.as_str().unwrap()
    )))
    .assert_success();
    let service = WebhookService::new(&sandbox, &cluster);
    let _pod = service.start_replica(&sandbox, &cluster, "capyard");
    let mut killed = sandbox.build_command(move_command).spawn().unwrap();
    wait_until("the source Cluster is paused", || {
        management.get("cluster/my-cluster")["spec"]["paused"] == true
    });
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(
        sandbox
            .run("resume my-cluster")
            .stderr
            .contains("part of a move")
    );
    sandbox.run(move_command).assert_success();
    assert_eq!(management.list_names("cluster-api"), [""; 0]);
    sandbox.run("plane stop").assert_success();
    assert!(
        sandbox
            .run(&format!("up -f cluster.yaml {kubeconfig_flag}"))
            .stderr
            .contains("Nothing to change")
    );
    assert_eq!(capture_state(&cluster), before);

    let upgraded_manifest = regex::Regex::new(r"version: v1\.\d+\.\d+")
        .unwrap()
        .replace_all(EXAMPLE, "version: v1.34.9");
    sandbox.write_file("cluster.yaml", &*upgraded_manifest);
    sandbox
        .run(&format!("up -f cluster.yaml {kubeconfig_flag} --yes"))
        .assert_success();
    assert!(
        cluster
            .list("nodes")
            .iter()
            .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.9")
    );

    let upgraded = capture_state(&cluster);
    sandbox
        .run(&format!("move {kubeconfig_flag} --to-plane --yes"))
        .assert_success();
    let management = sandbox.start_management_cluster();
    assert_eq!(
        (
            capture_state(&management),
            cluster.list_names("cluster-api")
        ),
        (upgraded, Vec::new())
    );
    scale_workers(&management, &cluster, 2);
    assert_eq!(hetzner.talos.bootstrapped.lock().len(), 1);
    sandbox.run("down my-cluster --yes").assert_success();
    assert_eq!(hetzner.lock_project().list_resources(), [""; 0]);
}

#[test]
fn restore_reports_drift_since_backup() {
    let (hetzner, sandbox) = start_cluster();
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("my-cluster"),
    );
    let initial_machines = management.list_names("machines");
    let backup = wait_for("an automatic backup contains every Machine", || {
        let latest_path = BackupStore::from_home(&sandbox.get_path("home")).find_newest_file()?;
        std::fs::copy(latest_path, sandbox.get_path("old.backup")).ok()?;
        let key =
            Key::parse(&std::fs::read_to_string(sandbox.get_path("home/backup.key")).ok()?).ok()?;
        let file = std::fs::read(sandbox.get_path("old.backup")).ok()?;
        let snapshot = archive::decode_snapshot(&file, Encryption::Key(key)).unwrap();
        (snapshot
            .items
            .iter()
            .filter(|item| item.target.kind.name == "Machine")
            .count()
            == initial_machines.len())
        .then_some("old.backup")
    });
    scale_workers(&management, &cluster, 2);
    let added_machine = management
        .list_names("machines")
        .into_iter()
        .find(|name| !initial_machines.contains(name))
        .unwrap();
    sandbox.run("plane stop").assert_success();
    let servers = hetzner.lock_project().list_resources();

    let run_in_new_home = |arguments: &str| {
        CommandOutput::capture(
            sandbox
                .build_command(arguments)
                .env("CAPYARD_HOME", sandbox.get_path("home-new")),
        )
    };
    let restore = format!("restore {backup} --identity home/backup.key");
    assert!(
        run_in_new_home(&restore)
            .assert_success()
            .contains(&format!("Node {added_machine} hcloud://"))
    );
    let management = sandbox.create_kubectl(
        &sandbox.write_file("new", run_in_new_home("plane kubeconfig").assert_success()),
    );
    assert_eq!(management.get("cluster/my-cluster")["spec"]["paused"], true);

    // A Machine whose Node is missing would be recreated from a possibly stale spec, so the cluster
    // stays paused.
    let worker = management
        .list_names("machines -l !cluster.x-k8s.io/control-plane")
        .remove(0);
    let node = cluster.get(&format!("node/{worker}"));
    cluster
        .run(&format!("delete node {worker}"))
        .assert_success();
    let paused_restore = run_in_new_home(&format!("{restore} --yes"));
    assert!(
        paused_restore.status == 1 && paused_restore.stdout.contains(&format!("Machine {worker}")),
        "{paused_restore}"
    );
    assert_eq!(management.get("cluster/my-cluster")["spec"]["paused"], true);

    let recreated_node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": worker }, "spec": node["spec"], "status": node["status"] });
    cluster
        .run(&format!(
            "create -f {}",
            sandbox
                .write_file("node.json", recreated_node.to_string())
                .display()
        ))
        .assert_success();
    assert!(
        run_in_new_home(&format!("{restore} --yes"))
            .assert_success()
            .contains("Cluster my-cluster is resumed")
    );
    assert!(
        run_in_new_home("up -f cluster.yaml")
            .stderr
            .contains("Nothing to change")
    );
    assert_eq!(
        (
            management.list_names("machines"),
            hetzner.lock_project().list_resources()
        ),
        (initial_machines, servers)
    );
    scale_workers(&management, &cluster, 2);
    assert!(
        cluster.list_names("nodes").contains(&added_machine)
            && hetzner.talos.bootstrapped.lock().len() == 1
    );
}
