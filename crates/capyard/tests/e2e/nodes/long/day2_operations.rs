//! Scaling, upgrades and remediation on real nodes.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;

use capyard_testkit::{BUSYBOX, Kubectl, Sandbox, wait_until};
use serde_json::{Value, json};

use super::build_single_node_manifest;
use crate::health_check::{UnhealthyCondition, build_health_check};
use crate::nodes::WORKERS;
use crate::{CAPYARD, DEMO, kill};

pub(super) const CONTROL_PLANE: &str = "machines -l cluster.x-k8s.io/control-plane";
const NODE_TIMEOUT_SECONDS: u32 = 15;

/// Writes a ConfigMap that `assert_canary_exists` reads back to detect etcd data loss.
pub(super) fn create_canary(cluster: &Kubectl) {
    cluster
        .run("create configmap canary --from-literal=kept=yes")
        .assert_success();
}

#[track_caller]
pub(super) fn assert_canary_exists(cluster: &Kubectl) {
    wait_until("the API server responds", || {
        cluster.run("get configmaps --request-timeout=5s").status == 0
    });
    assert_eq!(cluster.get("configmap/canary")["data"]["kept"], "yes");
}

fn wait_until_replaced(sandbox: &Sandbox, failed_machines: &[String]) {
    let management = sandbox.start_management_cluster();
    wait_until("the failed Machines are deleted", || {
        management
            .list_names("machines")
            .iter()
            .all(|name| !failed_machines.contains(name))
    });
    sandbox.run("up -f demo.yaml").assert_success();
}

#[test]
fn control_plane_scales_and_recovers_quorum() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let scale_control_plane = |replicas: usize| {
        let manifest = build_single_node_manifest("demo")
            .replace("replicas: 1", &format!("replicas: {replicas}"));
        sandbox.write_file(
            "demo.yaml",
            manifest
                + &build_health_check(
                    "demo",
                    UnhealthyCondition::NodeReadyUnknown,
                    NODE_TIMEOUT_SECONDS,
                ),
        );
        sandbox.run("up -f demo.yaml").assert_success();
    };
    scale_control_plane(1);
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    let assert_healthy = |member_count: usize| {
        assert_canary_exists(&cluster);
        assert_eq!(
            cluster.list_names("nodes"),
            management.list_names(CONTROL_PLANE)
        );
        assert_eq!(cluster.count_ready("nodes"), member_count);
        assert_eq!(
            management.get_condition(
                "kubeadmcontrolplane/demo-control-plane",
                "EtcdClusterHealthy"
            )["status"],
            "True"
        );
    };
    create_canary(&cluster);
    let initial_machines = management.list_names(CONTROL_PLANE);
    scale_control_plane(3);
    assert_healthy(3);

    kill(sandbox.get_machine_pid(&initial_machines[0]));
    wait_until_replaced(&sandbox, &initial_machines);
    assert_healthy(3);

    let machines = management.list_names(CONTROL_PLANE);
    let (survivor, failed_machines) = machines.split_first().unwrap();
    for machine in failed_machines {
        kill(sandbox.get_machine_pid(machine));
    }
    wait_until("`status` reports quorum-lost", || {
        sandbox.run("status demo --format json").parse_json()["blockers"][0]["code"]
            == "quorum-lost"
    });
    assert_eq!(
        management.list_names(CONTROL_PLANE),
        machines,
        "nothing may be deleted without a quorum"
    );
    recover_quorum(&sandbox, &cluster, survivor);
    wait_until_replaced(&sandbox, failed_machines);
    assert_healthy(3);

    scale_control_plane(1);
    assert_healthy(1);
    assert!(
        sandbox.run("status demo --format json").parse_json()["certificatesExpire"].is_string()
    );
    sandbox.run("down demo --yes").assert_success();
}

/// Follows the steps of `capyard explain quorum-lost`.
fn recover_quorum(sandbox: &Sandbox, cluster: &Kubectl, survivor: &str) {
    sandbox.run("pause demo").assert_success();
    let path = format!(
        "/proc/{}/root/etc/kubernetes/manifests/etcd.yaml",
        sandbox.get_machine_pid(survivor)
    );
    let manifest = fs::read_to_string(&path).unwrap();
    let wait_for_etcd = |is_forced: bool| {
        wait_until("etcd has restarted", || {
            let pod = cluster.run(&format!(
                "get pod -n kube-system etcd-{survivor} -o json --request-timeout=5s"
            ));
            pod.status == 0
                && pod.stdout.contains("--force-new-cluster") == is_forced
                && cluster.count_ready("pods -n kube-system -l component=etcd") > 0
        });
    };
    fs::write(
        &path,
        manifest.replace("    - etcd\n", "    - etcd\n    - --force-new-cluster\n"),
    )
    .unwrap();
    wait_for_etcd(true);
    fs::write(&path, manifest).unwrap();
    wait_for_etcd(false);
    sandbox.run("resume demo").assert_success();
}

#[test]
fn upgrades_in_order_and_remediates_worker() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let management = sandbox.start_management_cluster();
    let _unresponsive_listener = add_unresponsive_cluster(&management);
    let health_check = build_health_check(
        "demo",
        UnhealthyCondition::NodeReadyUnknown,
        NODE_TIMEOUT_SECONDS,
    );
    sandbox.write_file(
        "demo.yaml",
        DEMO.replace("v1.34.3", "v1.33.4") + &health_check,
    );
    sandbox.run("up -f demo.yaml").assert_success();
    let cluster = sandbox.connect_workload_cluster("demo");
    create_canary(&cluster);
    sandbox.load_busybox("demo");
    run_pod_with_disruption_budget(&cluster);

    sandbox.write_file("demo.yaml", DEMO.to_owned() + &health_check);
    let mut up = sandbox
        .build_command("up -f demo.yaml")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let list_versions = |machines: &str| {
        Value::from_iter(
            management
                .list(machines)
                .iter()
                .map(|machine| machine["spec"]["version"].clone()),
        )
    };
    let workers = "machines -l !cluster.x-k8s.io/control-plane";
    wait_until("a new worker is created", || {
        list_versions(workers) != json!(["v1.33.4"])
    });
    assert_eq!(list_versions(CONTROL_PLANE), json!(["v1.34.3"]));

    wait_until("`status` names the PodDisruptionBudget", || {
        sandbox.run("status demo").stdout.contains("keep-guarded")
    });
    assert_eq!(cluster.count_ready("pods"), 1);
    cluster
        .run("delete poddisruptionbudget keep-guarded")
        .assert_success();
    assert!(up.wait().unwrap().success());
    assert!(
        cluster
            .list("nodes")
            .iter()
            .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3")
    );
    let stored =
        cluster.get("configmap/kubeadm-config -n kube-system")["data"]["ClusterConfiguration"]
            .take();
    assert!(
        stored
            .as_str()
            .unwrap()
            .contains("kubernetesVersion: v1.34.3"),
        "{stored}"
    );
    wait_until("kube-proxy is upgraded", || {
        let proxies = "pods -n kube-system -l k8s-app=kube-proxy";
        cluster.count_ready(proxies) == 2
            && !cluster
                .get(proxies)
                .to_string()
                .contains("kube-proxy:v1.33")
    });

    let failed_machines = management.list_names(workers);
    kill(sandbox.get_machine_pid(&failed_machines[0]));
    wait_until_replaced(&sandbox, &failed_machines);
    let replacements = management.list_names(workers);
    assert_eq!(
        (cluster.list_names(WORKERS), cluster.count_ready("nodes")),
        (replacements.clone(), 2)
    );

    sandbox
        .run(&format!("replace {} --yes", replacements[0]))
        .assert_success();
    assert!(cluster.count_ready(WORKERS) == 1 && cluster.list_names(WORKERS) != replacements);
    assert_canary_exists(&cluster);
    sandbox.run("down --all --yes").assert_success();
}

fn run_pod_with_disruption_budget(cluster: &Kubectl) {
    let container = json!({ "name": "a", "image": BUSYBOX, "imagePullPolicy": "Never", "args": ["sleep", "9999"] });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "guarded", "labels": { "app": "guarded" } },
        "spec": { "containers": [container], "terminationGracePeriodSeconds": 1 },
    });
    wait_until("the pod is accepted", || cluster.apply(&pod).status == 0);
    cluster
        .run("create poddisruptionbudget keep-guarded --selector=app=guarded --min-available=1")
        .assert_success();
    wait_until("the pod runs", || cluster.count_ready("pods") == 1);
}

/// Adds a Cluster whose endpoint accepts connections and never responds, which blocks a client for
/// longer than a refused connection does.
fn add_unresponsive_cluster(management: &Kubectl) -> TcpListener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let kubeconfig = json!({
        "current-context": "c", "contexts": [{ "name": "c", "context": { "cluster": "c", "user": "u" } }],
        "clusters": [{ "name": "c", "cluster": { "server": format!("https://{address}"), "insecure-skip-tls-verify": true } }],
        "users": [{ "name": "u", "user": { "token": "t" } }],
    });
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "silent-kubeconfig" },
        "stringData": { "value": kubeconfig.to_string() },
    });
    let cluster = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": { "name": "silent" },
        "spec": {
            "controlPlaneEndpoint": { "host": "127.0.0.1", "port": address.port() },
            "infrastructureRef": { "apiGroup": "infrastructure.cluster.x-k8s.io", "kind": "LocalCluster", "name": "absent" },
        },
    });
    management.apply(secret).assert_success();
    management.apply(cluster).assert_success();
    listener
}
