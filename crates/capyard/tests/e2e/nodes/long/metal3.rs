//! kubeadm on Metal3, whose hosts are real nodes.

use capyard_metal3_fake::FakeRack;
use capyard_testkit::{Sandbox, wait_until};

use crate::CAPYARD;
use crate::metal3::KUBEADM_POOL_EXAMPLE;

#[test]
fn kubeadm_runs_pods_with_static_addresses() {
    let (python, mut sandbox) = (
        capyard_metal3_fake::fetch_ironic(),
        Sandbox::with_nodes(CAPYARD),
    );
    let rack = FakeRack::with_real_nodes(&mut sandbox, &python, 2);
    // The nodes have no registry, so they need the tags of the preloaded images.
    let images = "  kubeadmConfigSpec:\n    clusterConfiguration: {etcd: {local: {imageTag: 3.5.16-0}}, dns: {imageTag: v1.8.4}}\n";
    let manifest = KUBEADM_POOL_EXAMPLE
        .replace(
            "192.168.122.",
            rack.network.to_string().strip_suffix('0').unwrap(),
        )
        .replace("  kubeadmConfigSpec:\n", images)
        .replace(
            r#"name: "{{ ds.meta_data.name }}""#,
            r#"{name: "{{ ds.meta_data.name }}", imagePullPolicy: Never}"#,
        );
    sandbox.write_file(
        "lab.yaml",
        format!("{}---\n{manifest}", rack.build_hosts_manifest()),
    );
    sandbox.run("up -f lab.yaml --timeout 10m").assert_success();

    let (management, cluster) = (
        sandbox.start_management_cluster(),
        sandbox.connect_workload_cluster("my-cluster"),
    );
    assert_eq!(
        (cluster.count_ready("nodes"), cluster.list_names("nodes")),
        (2, management.list_names("machines"))
    );
    for (kubectl, kind) in [(&cluster, "nodes"), (&management, "machines")] {
        let addresses = kubectl
            .run(&format!(
                "get {kind} -o jsonpath={{.items[*].status.addresses[0].address}}"
            ))
            .assert_success();
        assert_eq!(
            addresses,
            format!("{} {}", rack.get_address(100), rack.get_address(101))
        );
    }
    wait_until("CoreDNS runs", || {
        cluster.count_ready("pods -n kube-system -l k8s-app=kube-dns") == 2
    });

    sandbox.run("down my-cluster --yes").assert_success();
    assert!(
        rack.lock_servers()
            .iter()
            .all(|server| server.log == ["inspect", "erase", "write", "erase"])
    );
    wait_until("the IPPool is deleted with its cluster", || {
        management
            .list_names("ippools,ipaddresses.ipam.metal3.io")
            .is_empty()
    });
}
