//! Hetzner tests of the `full` profile.

mod move_and_restore;
mod troubleshooting;

use std::process::Command;

use base64::Engine;
use capyard_hetzner_fake::FakeHetzner;
use capyard_testkit::{CommandOutput, Kubectl, Sandbox, wait_for, wait_until};
use serde_json::{Value, json};

use super::{EXAMPLE, HetznerFixture, render_report_manifest};
use crate::CAPYARD;
use crate::health_check::{UnhealthyCondition, build_health_check};

const IMAGE: Option<&str> = Some("talos-v1.10");
const CONTROL_PLANE: &str = "machines -l cluster.x-k8s.io/control-plane";

impl HetznerFixture {
    /// Asserts that the etcd members are exactly the control-plane Machines. Returns their names.
    #[track_caller]
    fn assert_etcd_members(&self) -> Vec<String> {
        let (machines, member_list) = (
            self.management.list_names(CONTROL_PLANE),
            self.run_talosctl(&format!(
                "-e {0} -n {0} etcd members",
                self.list_control_plane_addresses()[0]
            ))
            .assert_success(),
        );
        assert!(
            member_list.lines().count() == machines.len() + 1
                && machines.iter().all(|name| member_list.contains(name)),
            "{member_list}"
        );
        machines
    }
}

#[test]
fn report_hetzner_talos_day2_operations() {
    let fixture = HetznerFixture::new();
    let HetznerFixture {
        hetzner,
        management,
        sandbox,
    } = &fixture;
    fixture
        .run_kubectl("apply", &render_report_manifest(IMAGE))
        .assert_success();
    fixture.run_fake_cloud_controller(2);
    let cluster = sandbox.connect_workload_cluster("my-cluster");
    cluster.run("create configmap kept").assert_success();

    management
        .run("scale taloscontrolplane my-cluster-controlplane --replicas=3")
        .assert_success();
    fixture.run_fake_cloud_controller(4);
    let scaled_machines = fixture.assert_etcd_members();

    let upgraded_manifest = render_report_manifest(IMAGE)
        .replace("v1.31.8", "v1.32.3")
        .replacen("replicas: 1", "replicas: 3", 1);
    sandbox.write_file("newer.yaml", &upgraded_manifest);
    let plan = sandbox.run("plan -f newer.yaml --format json").parse_json();
    assert_eq!(
        plan["changes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|change| change["action"] == "replace")
            .count(),
        4,
        "{plan:#}"
    );
    fixture
        .run_kubectl("apply", &upgraded_manifest)
        .assert_success();
    for old_machine in &scaled_machines {
        wait_until("an old Machine is deleted", || {
            fixture.initialize_nodes() > 0
                && !management.list_names(CONTROL_PLANE).contains(old_machine)
        });
        // The rollout must survive a manager crash at any point.
        if let Some(pid) = sandbox.get_process_pid("manager") {
            crate::kill(pid);
        }
    }
    fixture.run_fake_cloud_controller(4);
    let upgraded_machines = fixture.assert_etcd_members();
    assert!(
        cluster
            .list("nodes")
            .iter()
            .all(|node| node["status"]["nodeInfo"]["kubeletVersion"] == "v1.32.3")
    );
    wait_until("kube-proxy has the new version", || {
        let proxy = cluster.get("daemonset/kube-proxy --namespace kube-system");
        proxy["spec"]["template"]["spec"]["containers"][0]["image"]
            == "registry.k8s.io/kube-proxy:v1.32.3"
    });

    management
        .apply(build_health_check(
            "my-cluster",
            UnhealthyCondition::NodeReadyUnknown,
            10,
        ))
        .assert_success();
    let failed_server = hetzner
        .lock_project()
        .list_all("servers")
        .into_iter()
        .find(|server| server["name"] == upgraded_machines[0])
        .unwrap();
    hetzner.lock_project().execute_admin_request(
        "POST",
        &format!("/servers/{}/actions/poweroff", failed_server["id"]),
        Value::Null,
    );
    wait_until("the failed Machine is deleted", || {
        !management
            .list_names(CONTROL_PLANE)
            .contains(&upgraded_machines[0])
    });
    fixture.run_fake_cloud_controller(4);
    assert_eq!(
        (
            fixture.assert_etcd_members().len(),
            hetzner.talos.bootstrapped.lock().len()
        ),
        (3, 1)
    );
    cluster.run("get configmap kept").assert_success();
    assert_stale_alarm_disarmed(&fixture);

    sandbox.run("down my-cluster --yes").assert_success();
    fixture.assert_no_leaks();
}

/// The contract v1.15 has P-384 CAs, so capyard's Talos client authenticates with one.
#[test]
fn talos_1_15_control_plane_scales_to_three() {
    let fixture = HetznerFixture::new();
    let sandbox = &fixture.sandbox;
    let manifest = sandbox
        .run("new my-cluster --provider hetzner --kubernetes v1.34.3 --workers 1")
        .assert_success();
    assert!(manifest.contains("talosVersion: v1.15"), "{manifest}");
    sandbox.write_file("cluster.yaml", manifest);
    sandbox.run("up -f cluster.yaml").assert_success();

    fixture
        .management
        .run("scale taloscontrolplane my-cluster-control-plane --replicas=3")
        .assert_success();
    fixture.run_fake_cloud_controller(4);
    assert_eq!(fixture.assert_etcd_members().len(), 3);
}

fn assert_stale_alarm_disarmed(fixture: &HetznerFixture) {
    // The fake's etcd has a JSON gateway without TLS on port 2378. No member has the ID 7.
    let address = fixture.list_control_plane_addresses().remove(0);
    let alarm = json!({ "action": "ACTIVATE", "memberID": "7", "alarm": "NOSPACE" }).to_string();
    let url = format!("http://{address}:2378/v3/maintenance/alarm");
    assert!(
        CommandOutput::capture(Command::new("curl").args([
            "-sSf",
            "--noproxy",
            "*",
            "-d",
            &alarm,
            &url
        ]))
        .assert_success()
        .contains("NOSPACE")
    );
    wait_until("the alarm of a removed member is disarmed", || {
        !fixture
            .run_talosctl(&format!("-e {address} -n {address} etcd alarm list"))
            .assert_success()
            .contains("NOSPACE")
    });
}

#[test]
fn report_hetzner_talos_endpoint_variants() {
    let fixture = HetznerFixture::new();
    let build_manifest = |endpoint: &str| {
        render_report_manifest(IMAGE).replacen(
            "spec:\n  hcloudNetwork:",
            &format!("spec:\n  controlPlaneEndpoint: {endpoint}\n  hcloudNetwork:"),
            1,
        )
    };
    let get_endpoint = || {
        fixture.management.get("hetznercluster/my-cluster")["spec"]["controlPlaneEndpoint"].clone()
    };

    fixture
        .run_kubectl("apply", &build_manifest(r#"{host: "", port: 443}"#))
        .assert_success();
    fixture.run_fake_cloud_controller(2);
    fixture
        .run_kubectl("apply", &build_manifest(r#"{host: "", port: 443}"#))
        .assert_success();
    assert!(
        fixture
            .sandbox
            .run("up -f cluster.yaml")
            .stderr
            .contains("Nothing to change")
    );
    assert_eq!(get_endpoint(), json!({ "host": "127.2.0.1", "port": 443 }));
    fixture
        .sandbox
        .run("down my-cluster --yes")
        .assert_success();

    // The fake assigns 127.1.0.3 to the next server.
    let without_load_balancer = build_manifest("{host: 127.1.0.3, port: 6443}").replace(
        "controlPlaneLoadBalancer:\n    enabled: true",
        "controlPlaneLoadBalancer:\n    enabled: false",
    );
    fixture
        .run_kubectl("apply", &without_load_balancer)
        .assert_success();
    fixture.run_fake_cloud_controller(2);
    assert_eq!(
        fixture.hetzner.lock_project().list_all("load_balancers"),
        [Value::Null; 0]
    );
}

#[test]
fn cluster_touches_only_its_own_resources() {
    let mut sandbox = Sandbox::new(CAPYARD);
    let hetzner = FakeHetzner::in_sandbox(&mut sandbox);
    // Exceeds 32 KiB, so the user data is compressed.
    let oversized_patch = format!(
        "generateType: worker\n      strategicPatches: ['machine: {{env: {{A: {}}}}}']",
        "a".repeat(40_000)
    );
    sandbox.write_file(
        "cluster.yaml",
        EXAMPLE.replace("generateType: worker", &oversized_patch),
    );
    assert!(
        sandbox
            .run("up -f cluster.yaml")
            .assert_success()
            .contains("Cluster my-cluster is ready")
    );
    let (cluster, inventory) = (
        sandbox.connect_workload_cluster("my-cluster"),
        hetzner.lock_project().list_resources(),
    );
    let servers = hetzner.lock_project().list_all("servers");
    assert_eq!(
        cluster.get(&format!("node/{}", servers[1]["name"].as_str().unwrap()))["spec"]["providerID"],
        format!("hcloud://{}", servers[1]["id"])
    );

    let run_in_other_home = |arguments| {
        CommandOutput::capture(
            sandbox
                .build_command(arguments)
                .env("CAPYARD_HOME", sandbox.get_path("home-elsewhere")),
        )
    };
    let second = run_in_other_home("up -f cluster.yaml");
    assert!(
        second.status == 1 && second.stderr.contains("error[owner-conflict]"),
        "{second}"
    );
    run_in_other_home("down my-cluster --yes").assert_success();
    assert_eq!(hetzner.lock_project().list_resources(), inventory);

    assert_csr_addresses_verified(&sandbox, &cluster, &servers);
    assert_down_lists_workload_resources(&sandbox, &hetzner, &cluster, &servers);
}

/// A kubelet serving CSR is approved only for the Node's own address.
fn assert_csr_addresses_verified(sandbox: &Sandbox, cluster: &Kubectl, servers: &[Value]) {
    let node = servers[1]["name"].as_str().unwrap();
    for (name, address, expected_condition) in [
        ("own", "127.1.0.2", "Approved"),
        ("other", "127.1.0.1", "Denied"),
    ] {
        let as_node = format!("create --as=system:node:{node} --as-group=system:masters -f");
        cluster
            .run(&format!(
                "{as_node} {}",
                sandbox
                    .write_file(
                        "request.json",
                        build_serving_csr(name, node, address).to_string()
                    )
                    .display()
            ))
            .assert_success();
        let condition = wait_for("the CSR is approved or denied", || {
            cluster.get(&format!("csr/{name}"))["status"]["conditions"][0]["type"]
                .as_str()
                .map(String::from)
        });
        assert_eq!(condition, expected_condition);
    }
}

/// `down` lists the volumes and load balancers of this cluster's workloads, and no others.
fn assert_down_lists_workload_resources(
    sandbox: &Sandbox,
    hetzner: &FakeHetzner,
    cluster: &Kubectl,
    servers: &[Value],
) {
    cluster
        .run("create service loadbalancer web --tcp=80")
        .assert_success();
    for (name, uid) in [
        ("web", cluster.get("service/web")["metadata"]["uid"].take()),
        ("unrelated", "another".into()),
    ] {
        let body = json!({ "name": name, "load_balancer_type": "lb11", "location": "fsn1", "labels": { "hcloud-ccm/service-uid": uid } });
        hetzner
            .lock_project()
            .execute_admin_request("POST", "/load_balancers", body);
    }
    let create_volume = |name: &str, server: &Value| {
        hetzner.lock_project().execute_admin_request(
            "POST",
            "/volumes",
            json!({ "name": name, "size": 10, "server": server }),
        )["volume"]
            .take()
    };
    let [_, detached_volume, _] = [
        create_volume("mounted", &servers[1]["id"]),
        create_volume("idle", &Value::Null),
        create_volume("unrelated", &Value::Null),
    ];
    let spec = json!({ "capacity": { "storage": "10Gi" }, "accessModes": ["ReadWriteOnce"], "csi": { "driver": "csi.hetzner.cloud", "volumeHandle": detached_volume["id"].to_string() } });
    cluster
        .apply(json!({ "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": "idle" }, "spec": spec }))
        .assert_success();

    let output = sandbox.run("down my-cluster --yes").assert_success();
    let listed_resources = Vec::from_iter(
        output
            .lines()
            .filter_map(|line| line.strip_prefix("  ")?.split(" (").next()),
    );
    assert_eq!(
        (
            listed_resources,
            hetzner.lock_project().list_resources().len()
        ),
        (
            vec!["volume mounted", "volume idle", "load balancer web"],
            5
        )
    );
}

fn build_serving_csr(name: &str, node: &str, address: &str) -> Value {
    let mut params = rcgen::CertificateParams::new([node.into(), address.into()]).unwrap();
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, format!("system:node:{node}"));
    params
        .distinguished_name
        .push(rcgen::DnType::OrganizationName, "system:nodes");
    let pem = params
        .serialize_request(&rcgen::KeyPair::generate().unwrap())
        .unwrap()
        .pem()
        .unwrap();
    let spec = json!({ "request": base64::prelude::BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kubelet-serving", "usages": ["digital signature", "server auth"] });
    json!({ "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": { "name": name }, "spec": spec })
}
