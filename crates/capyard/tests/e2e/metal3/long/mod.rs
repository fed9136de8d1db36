//! Cluster creation and day-2 operations on Metal3.

mod troubleshooting;

use capyard_metal3_fake::{BootState, PASSWORD};
use capyard_testkit::{wait_for, wait_until};
use serde_json::{Value, json};

use super::{
    EXAMPLE, KUBEADM_POOL_EXAMPLE, Metal3Fixture, ROUTABLE_ADDRESS, ZONED_ADDRESS,
    build_report_manifest,
};

/// Returns the Talos example with the IPPool and Metal3DataTemplate of the kubeadm example.
fn build_manifest_with_ip_pool() -> String {
    let is_pool_document = |text: &&str| {
        ["IPPool", "Metal3DataTemplate"]
            .iter()
            .any(|kind| text.contains(&format!("kind: {kind}\n")))
    };
    let cluster = EXAMPLE.replace(
        "      image:\n",
        "      dataTemplate: {name: my-cluster}\n      image:\n",
    );
    Vec::from_iter(
        [cluster.as_str()]
            .into_iter()
            .chain(KUBEADM_POOL_EXAMPLE.split("---\n").filter(is_pool_document)),
    )
    .join("---\n")
}

#[test]
fn report_metal3_talos() {
    let fixture = Metal3Fixture::new(2);
    let Metal3Fixture {
        rack,
        management,
        sandbox,
    } = &fixture;
    fixture.register_hosts();
    fixture.run_up(&build_report_manifest()).assert_success();

    let nics = management.get("hardwaredata/host-0")["spec"]["hardware"]["nics"].take();
    assert_eq!(
        [&nics[0]["ip"], &nics[1]["ip"]],
        [ROUTABLE_ADDRESS, ZONED_ADDRESS]
    );
    let machine = fixture.get_control_plane_machine();
    assert_eq!(
        machine["status"]["addresses"][0],
        json!({ "type": "InternalIP", "address": ROUTABLE_ADDRESS })
    );
    assert!(!machine.to_string().contains("fe80"), "{machine}");
    assert!(
        machine["spec"]["providerID"]
            .as_str()
            .unwrap()
            .starts_with("metal3://default/host-0/")
    );
    fixture.assert_uses_routable_address();
    assert_eq!(
        sandbox
            .connect_workload_cluster("my-cluster")
            .count_ready("nodes"),
        2
    );

    // Reapplying the hosts' manifest, which has `online: false` and no image, must not deprovision
    // them.
    fixture.register_hosts();
    let file = sandbox.write_file(
        "hosts.yaml",
        rack.build_hosts_manifest().split_once("---\n").unwrap().1,
    );
    management
        .run(&format!("replace -f {}", file.display()))
        .assert_success();
    let is_still_provisioned = |host: &Value| {
        host["spec"]["powerState"] == "poweredOn" && host["spec"]["image"].is_object()
    };
    assert!(
        management
            .list("baremetalhosts")
            .iter()
            .all(is_still_provisioned)
    );
    let annotations = management.get("baremetalhost/host-0")["metadata"]["annotations"].take();
    assert!(
        annotations["capyard.io/ironic-endpoint"]
            .as_str()
            .unwrap()
            .starts_with("https://"),
        "{annotations}"
    );

    wait_until("both hosts are provisioned", || {
        fixture.list_host_states() == ["provisioned"; 2]
    });
    for server in rack.lock_servers().iter() {
        assert_eq!(
            (server.boot_state, server.log.as_slice()),
            (BootState::Disk, &["inspect", "erase", "write"][..])
        );
    }
    let output = sandbox.run("plane logs manager").assert_success()
        + &management.get("baremetalhosts,events").to_string();
    assert!(!output.contains(PASSWORD));
}

#[test]
fn report_metal3_talos_day2_operations() {
    let (mut fixture, manifest) = (
        Metal3Fixture::new(3),
        build_manifest_with_ip_pool().replace("v1.12", "v1.13"),
    );
    // Without `clusterName`, the IPPool outlives the cluster.
    let manifest = manifest.replace("  clusterName: my-cluster\n  namePrefix", "  namePrefix");
    fixture.register_hosts();
    fixture.run_up(&manifest).assert_success();
    let initial_machines = fixture.management.list_names("machines");
    fixture
        .run_up(&manifest.replace("v1.34.3", "v1.34.4"))
        .assert_success();
    assert!(
        fixture
            .management
            .list_names("machines")
            .iter()
            .all(|name| !initial_machines.contains(name))
    );
    assert_eq!(
        fixture
            .sandbox
            .connect_workload_cluster("my-cluster")
            .list_names("nodes"),
        fixture.management.list_names("machines")
    );
    assert_eq!(
        (
            fixture
                .management
                .list_names("ipaddresses.ipam.metal3.io")
                .len(),
            fixture.rack.talos.bootstrapped.lock().len()
        ),
        (2, 1)
    );

    let capture_server_state = |fixture: &Metal3Fixture| {
        Vec::from_iter(
            fixture
                .rack
                .lock_servers()
                .iter()
                .map(|server| (server.boot_count, server.boot_state, server.log.clone())),
        )
    };
    let before = capture_server_state(&fixture);
    fixture.sandbox.block_on(fixture.rack.reset_database());
    let Metal3Fixture {
        rack,
        management,
        sandbox,
    } = &fixture;
    let count_nodes = |state| {
        sandbox
            .block_on(rack.list_nodes())
            .iter()
            .filter(|node| node.ends_with(state))
            .count()
    };
    wait_until("the hosts are registered in Ironic again", || {
        (count_nodes("active"), count_nodes("manageable")) == (2, 1)
    });
    assert_eq!(capture_server_state(&fixture), before);

    let worker = management
        .list("metal3machines -l cluster.x-k8s.io/deployment-name")
        .remove(0);
    let index: usize = worker["spec"]["providerID"]
        .as_str()
        .unwrap()
        .split('/')
        .nth(3)
        .unwrap()[5..]
        .parse()
        .unwrap();
    management
        .run(&format!(
            r#"annotate baremetalhost/host-{index} reboot.metal3.io="#
        ))
        .assert_success();
    let (boots, _, log) = before[index].clone();
    wait_until("the worker has booted again", || {
        capture_server_state(&fixture)[index] == (boots + 1, BootState::Disk, log.clone())
    });

    sandbox.run("down my-cluster --yes").assert_success();
    assert_eq!(fixture.list_host_states(), ["available"; 3]);
    assert!(
        rack.lock_servers()
            .iter()
            .all(|server| server.system.is_none() && server.boot_state == BootState::PoweredOff)
    );
    assert!(
        management
            .list("baremetalhosts")
            .iter()
            .all(|host| host["spec"]["consumerRef"].is_null())
    );
    assert_eq!(
        management
            .list_names("ipclaims,ipaddresses.ipam.metal3.io,metal3datas,metal3dataclaims,secrets"),
        ["bmc"]
    );
    assert_eq!(
        management.get("ippool/my-cluster")["status"]["indexes"],
        json!(null)
    );

    assert_hosts_unregister(&fixture);
}

/// Deleting the hosts removes their Ironic nodes and releases the BMC Secret.
fn assert_hosts_unregister(fixture: &Metal3Fixture) {
    let Metal3Fixture {
        rack,
        management,
        sandbox,
    } = fixture;
    management
        .run("delete baremetalhosts --all")
        .assert_success();
    assert_eq!(sandbox.block_on(rack.list_nodes()), [""; 0]);
    management
        .run("delete secret/bmc --timeout=60s")
        .assert_success();
}

/// Another provider could publish an IPv6 address with a zone ID. The test pauses the Metal3Machine
/// and writes that address to its status.
#[test]
fn report_metal3_talos_ignores_zoned_address() {
    let fixture = Metal3Fixture::new(1);
    let Metal3Fixture {
        rack,
        management,
        sandbox,
    } = &fixture;
    rack.lock_servers()[0].is_boot_delayed = true;
    fixture.register_hosts();
    fixture.apply(&build_report_manifest().replacen("replicas: 1", "replicas: 0", 1));
    let provider_id = wait_for("the host is provisioned", || {
        Some(
            fixture.get_control_plane_machine()["spec"]["providerID"]
                .as_str()?
                .to_owned(),
        )
    });

    let object = format!(
        "metal3machine/{}",
        management.list_names("metal3machines")[0]
    );
    management
        .run(&format!("annotate {object} cluster.x-k8s.io/paused="))
        .assert_success();
    wait_until("the provider is paused", || {
        management.get_condition(&object, "Paused")["status"] == "True"
    });
    let addresses = json!(
        [ZONED_ADDRESS, ROUTABLE_ADDRESS]
            .map(|address| json!({ "type": "InternalIP", "address": address }))
    );
    management
        .patch(
            &format!("{object} --subresource=status"),
            &json!({ "status": { "addresses": addresses } }),
        )
        .assert_success();
    wait_until("the Machine has the zoned address", || {
        fixture.get_control_plane_machine()["status"]["addresses"] == addresses
    });

    rack.lock_servers()[0].is_boot_delayed = false;
    let (cluster, spec) = (
        sandbox.connect_workload_cluster("my-cluster"),
        json!({ "spec": { "providerID": provider_id } }),
    );
    wait_until("the Node has its provider ID", || {
        cluster
            .patch("node/host-0 --request-timeout=5s", &spec)
            .status
            == 0
    });
    wait_until("the cluster is available", || {
        management.get_condition("cluster/my-cluster", "Available")["status"] == "True"
    });
    assert_eq!(
        fixture.get_control_plane_machine()["status"]["addresses"],
        addresses
    );
    fixture.assert_uses_routable_address();
}

#[test]
fn ironic_accepts_every_bmc_scheme() {
    let mut fixture = Metal3Fixture::new(9);
    fixture.sandbox.block_on(fixture.rack.enable_all_drivers());
    let redfish = [
        "redfish",
        "redfish-virtualmedia",
        "redfish-uefihttp",
        "ilo5-redfish",
        "ilo5-virtualmedia",
        "idrac-redfish",
        "idrac-virtualmedia",
    ];
    let schemes = redfish
        .map(|scheme| format!("{scheme}+http"))
        .into_iter()
        .chain(["ipmi", "libvirt"].map(String::from));
    let hosts = fixture
        .rack
        .build_hosts_manifest()
        .replace("redfish-virtualmedia+http", "SCHEME");
    let hosts = schemes.fold(hosts, |text, scheme| text.replacen("SCHEME", &scheme, 1));
    fixture
        .run_up(&hosts.replace(
            "  online: false\n",
            "  online: false\n  inspectionMode: disabled\n",
        ))
        .assert_success();

    wait_until("the Redfish hosts are available", || {
        fixture.list_host_states()[..7] == ["available"; 7]
    });
    for host in ["bmh/host-7", "bmh/host-8"] {
        wait_until("the IPMI host reports BmcUnreachable", || {
            fixture.management.get_condition(host, "Blocked")["reason"] == "BmcUnreachable"
        });
    }

    let address = fixture.management.get("bmh/host-7")["spec"]["bmc"]["address"]
        .as_str()
        .unwrap()
        .replace("ipmi", "redfish+http");
    fixture
        .management
        .patch(
            "bmh/host-7",
            &json!({ "spec": { "bmc": { "address": address } } }),
        )
        .assert_success();
    wait_until("the host with the corrected scheme is available", || {
        fixture.list_host_states()[7] == "available"
    });
}
