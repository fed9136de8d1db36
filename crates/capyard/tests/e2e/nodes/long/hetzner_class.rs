//! A kubeadm ClusterClass on the fake Hetzner API, whose servers are real nodes.

use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::Sandbox;
use serde_json::json;

use crate::CAPYARD;

#[test]
fn report_hetzner_class() {
    let mut sandbox = Sandbox::with_nodes(CAPYARD);
    let hetzner = FakeHetzner::with_real_nodes(&mut sandbox);
    hetzner
        .lock_project()
        .add_snapshot("kubeadm-v1.34.3", "x86");
    sandbox.write_file("class.yaml", include_str!("hetzner-class.yaml"));
    sandbox.run("up -f class.yaml").assert_success();

    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    assert_eq!(cluster.count_ready("nodes"), 2);
    let balancer = hetzner.lock_project().list_all("load_balancers").remove(0);
    let endpoint = json!({ "host": balancer["public_net"]["ipv4"]["ip"], "port": 6443 });
    assert_eq!(
        management.get("cluster/demo")["spec"]["controlPlaneEndpoint"],
        endpoint
    );
    for server in hetzner.lock_project().list_all("servers") {
        let text = server.to_string();
        assert!(
            server["server_type"]["name"] == "cx23" && text.contains("nbg1"),
            "{server}"
        );
    }
    assert!(
        cluster
            .get("pods -n kube-system -l component=kube-apiserver")
            .to_string()
            .contains("--event-ttl=2h")
    );
    assert!(
        sandbox
            .run("up -f class.yaml")
            .stderr
            .starts_with("Nothing to change")
    );

    sandbox.run("down demo --yes").assert_success();
    assert_eq!(hetzner.lock_project().list_resources(), [""; 0]);
    assert_eq!(
        management.list_names("cluster-api"),
        ["hetzner"; 5],
        "the ClusterClass and its templates must remain"
    );
}
