//! A ClusterClass on real local nodes.

use std::process::Stdio;

use capyard_testkit::{Sandbox, wait_until};
use serde_json::{Value, json};

use crate::nodes::WORKERS;
use crate::{CAPYARD, CLASS, RESOURCE_SET};

#[test]
fn upgrades_topology_and_applies_resource_set() {
    let sandbox = Sandbox::with_nodes(CAPYARD);
    sandbox.write_file(
        "class.yaml",
        CLASS.replace("version: v1.34.3", "version: v1.33.4"),
    );
    sandbox.run("up -f class.yaml").assert_success();
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    let worker = cluster.list(WORKERS).remove(0);
    assert!(
        worker["status"]["capacity"]["pods"] == "50"
            && worker["metadata"]["labels"]["example.com/workers"] == "workers"
    );

    // The ClusterClass is already stored, so the manifest needs only the Cluster.
    let cluster_document = CLASS.split("---\n").next().unwrap();
    sandbox.write_file("demo.yaml", cluster_document);
    let mut up = sandbox
        .build_command("up -f demo.yaml")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let list_versions = |machines| {
        Value::from_iter(
            management
                .list(machines)
                .iter()
                .map(|machine| machine["spec"]["version"].clone()),
        )
    };
    wait_until("the MachineDeployment has the new version", || {
        management.list("machinedeployments")[0]["spec"]["template"]["spec"]["version"] == "v1.34.3"
    });
    assert_eq!(
        list_versions("machines -l cluster.x-k8s.io/control-plane"),
        json!(["v1.34.3"])
    );
    assert!(up.wait().unwrap().success());
    let nodes = cluster.list("nodes");
    assert!(
        nodes.len() == 2
            && nodes
                .iter()
                .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.34.3")
    );

    let machines = management.list_names("machines");
    sandbox.write_file(
        "demo.yaml",
        cluster_document.replace("name: demo\n", "name: demo\n  labels: {add-ons: base}\n")
            + "---\n"
            + RESOURCE_SET,
    );
    sandbox.run("up -f demo.yaml").assert_success();
    assert_eq!(
        cluster.get("resourcequota/limits -n shop")["spec"]["hard"]["pods"],
        "20"
    );
    assert_eq!(management.list_names("machines"), machines);

    sandbox.run("down demo --yes").assert_success();
    assert_eq!(
        management.list_names("cluster-api"),
        ["base", "lab", "lab", "lab", "lab", "lab"]
    );
}
