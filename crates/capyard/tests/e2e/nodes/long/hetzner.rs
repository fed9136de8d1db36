//! kubeadm on the fake Hetzner API, whose servers are real nodes.

use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::{Sandbox, wait_until};

use crate::CAPYARD;

#[test]
fn kubeadm_runs_pods_and_updates_load_balancer() {
    let mut sandbox = Sandbox::with_nodes(CAPYARD);
    let hetzner = FakeHetzner::with_real_nodes(&mut sandbox);
    hetzner
        .lock_project()
        .add_snapshot("kubeadm-v1.34.3", "x86");

    let generated_manifest = sandbox
        .run("new demo --provider hetzner --kubernetes v1.34.3 --distribution kubeadm")
        .assert_success();
    sandbox.write_file(
        "demo.yaml",
        super::use_demo_kubeadm_config(&generated_manifest, "HCloudMachineTemplate"),
    );
    sandbox.run("up -f demo.yaml").assert_success();
    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("demo"),
    );
    assert_eq!(cluster.count_ready("nodes"), 2);
    wait_until("CoreDNS runs", || {
        cluster.count_ready("pods -n kube-system -l k8s-app=kube-dns") == 2
    });

    sandbox
        .run(&format!(
            "replace {} --yes",
            management.list_names("machines -l cluster.x-k8s.io/control-plane")[0]
        ))
        .assert_success();
    let targets = hetzner.lock_project().list_all("load_balancers")[0]["targets"].take();
    let servers = hetzner.lock_project().list_all("servers");
    assert_eq!(
        (
            targets.as_array().unwrap().len(),
            &targets[0]["server"]["id"]
        ),
        (1, &servers[1]["id"])
    );
    assert_eq!(cluster.count_ready("nodes"), 2);

    sandbox.run("down demo --yes").assert_success();
    assert_eq!(hetzner.lock_project().list_resources(), [""; 0]);
}
