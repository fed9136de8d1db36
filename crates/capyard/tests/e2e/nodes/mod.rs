//! Clusters on real nodes.

mod long;
mod maas;
mod vm;

use capyard_testkit::{BUSYBOX, HostState, Kubectl, Sandbox, wait_until};
use serde_json::json;

use crate::CAPYARD;

const WORKERS: &str = "nodes -l !node-role.kubernetes.io/control-plane";

#[test]
fn default_cluster_runs_pods_scales_and_cleans_up() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    let host = HostState::take_snapshot();
    assert!(
        sandbox
            .run("up")
            .assert_success()
            .contains("capyard kubeconfig demo")
    );
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    assert_eq!(cluster.count_ready("nodes"), 2);
    assert_eq!(
        cluster.list_names("nodes"),
        management.list_names("machines")
    );

    sandbox.load_busybox("demo");
    assert_service_reachable_by_name(&cluster);
    assert_eq!(
        cluster.get("pod/web")["spec"]["nodeName"],
        cluster.list_names(WORKERS)[0]
    );

    wait_until(
        "a converged cluster and a second `up` cause no write",
        || {
            let list_resource_versions =
                || management.list_metadata_values("cluster-api,secrets", "resourceVersion");
            let before = list_resource_versions();
            assert!(sandbox.run("up").stderr.starts_with("Nothing to change"));
            list_resource_versions() == before
        },
    );

    management
        .run("scale machinedeployment demo-workers --replicas=2")
        .assert_success();
    wait_until("there are two workers", || {
        cluster.count_ready(WORKERS) == 2
    });
    cluster.run("delete pod web client --now").assert_success();
    sandbox.run("up").assert_success();
    assert_eq!(
        (
            cluster.list_names(WORKERS).len(),
            management.list_names("machines").len()
        ),
        (1, 2)
    );

    sandbox.run("plane stop").assert_success();
    assert_eq!(
        sandbox
            .connect_workload_cluster("demo")
            .count_ready("nodes"),
        2,
        "the cluster and its kubeconfig must work without the management cluster"
    );
    sandbox.run("down demo --yes").assert_success();
    assert_eq!(
        sandbox
            .start_management_cluster()
            .list_names("cluster-api,secrets,configmaps"),
        [""; 0]
    );
    sandbox.run("plane stop").assert_success();
    host.assert_restored();
}

/// Runs an HTTP server on a worker, and fetches a page by Service name from a control-plane node.
fn assert_service_reachable_by_name(cluster: &Kubectl) {
    let build_pod = |name: &str, script: &str| {
        let container = json!({ "name": name, "image": BUSYBOX, "imagePullPolicy": "Never", "args": ["sh", "-c", script] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "labels": { "app": name } }, "spec": { "containers": [container] } })
    };
    let web = build_pod(
        "web",
        "echo served by $HOSTNAME > /index.html; exec /busybox httpd -f -p 8080 -h /",
    );
    let mut client = build_pod(
        "client",
        "until /busybox wget -T 2 -qO- http://web; do /busybox sleep 1; done; /busybox sleep 999",
    );
    client["spec"]["nodeSelector"] = json!({ "node-role.kubernetes.io/control-plane": "" });
    client["spec"]["tolerations"] = json!([{ "operator": "Exists" }]);
    for pod in [web, client] {
        // The namespace's default ServiceAccount is created shortly after the nodes are ready.
        wait_until("the pod is accepted", || cluster.apply(&pod).status == 0);
    }
    cluster
        .run("expose pod web --port=80 --target-port=8080")
        .assert_success();
    wait_until("the client has fetched the page", || {
        cluster.run("logs client").stdout.contains("served by web")
    });
}
